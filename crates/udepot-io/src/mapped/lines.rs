//! Writing the processor's cache lines back to persistent memory.

/// Whether this processor's way of doing so is known.
pub(super) const IS_SUPPORTED: bool = cfg!(target_arch = "x86_64");

/// Returns once the bytes have left the processor's caches.
///
/// # Safety
/// They must be mapped.
#[cfg(target_arch = "x86_64")]
pub(super) unsafe fn write_back(start: *const u8, len: usize) {
    use std::arch::asm;
    use std::arch::x86_64::{__cpuid_count, _mm_clflush, _mm_sfence};
    use std::sync::LazyLock;

    const LINE_BYTES: usize = 64;
    const CLFLUSHOPT: u32 = 1 << 23;
    const CLWB: u32 = 1 << 24;
    #[allow(unused_unsafe, reason = "older compilers demand it")]
    static FEATURES: LazyLock<u32> = LazyLock::new(|| {
        // SAFETY: every x86-64 processor has the instruction, and its first leaf counts the others.
        unsafe { if __cpuid_count(0, 0).eax >= 7 { __cpuid_count(7, 0).ebx } else { 0 } }
    });

    let (features, lead) = (*FEATURES, start.addr() % LINE_BYTES);
    for offset in (0..lead + len).step_by(LINE_BYTES) {
        let line = start.wrapping_sub(lead).wrapping_add(offset);
        // SAFETY: the processor has the instruction, the line is mapped, and no byte changes.
        unsafe {
            if features & CLWB != 0 {
                asm!("clwb [{}]", in(reg) line, options(nostack, preserves_flags));
            } else if features & CLFLUSHOPT != 0 {
                asm!("clflushopt [{}]", in(reg) line, options(nostack, preserves_flags));
            } else {
                _mm_clflush(line);
            }
        }
    }
    // SAFETY: every x86-64 processor has it.
    unsafe { _mm_sfence() };
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) unsafe fn write_back(_: *const u8, _: usize) {
    unreachable!("no mapping is synchronous on this processor");
}
