//! Writing the processor's cache lines back to persistent memory.

/// Whether this processor's way of doing so is known.
pub(super) const IS_SUPPORTED: bool = cfg!(target_arch = "x86_64");

/// Returns once the bytes have left the processor's caches, or `false` if a page has faulted.
///
/// # Safety
/// They must be mapped, and [`prepare`](super::faults::prepare) must have succeeded.
#[cfg(target_arch = "x86_64")]
pub(super) unsafe fn write_back(start: *const u8, len: usize) -> bool {
    use std::arch::x86_64::{__cpuid_count, _mm_sfence};

    use super::faults::guarded;
    use crate::fork::PerProcess;

    const LINE_BYTES: usize = 64;
    const CLFLUSHOPT: u32 = 1 << 23;
    const CLWB: u32 = 1 << 24;
    static FEATURES: PerProcess<u32> = PerProcess::new();
    #[allow(unused_unsafe, reason = "older compilers demand it")]
    let features = *FEATURES.get_or_init(|| {
        // SAFETY: every x86-64 processor has the instruction, and its first leaf counts the others.
        unsafe { if __cpuid_count(0, 0).eax >= 7 { __cpuid_count(7, 0).ebx } else { 0 } }
    });

    let lead = start.addr() % LINE_BYTES;
    let is_whole = (0..lead + len).step_by(LINE_BYTES).all(|offset| {
        let line = start.wrapping_sub(lead).wrapping_add(offset);
        // SAFETY: the processor has the instruction, the line is mapped, and no byte changes.
        unsafe {
            if features & CLWB != 0 {
                guarded!("clwb [rdi]", in("rdi") line)
            } else if features & CLFLUSHOPT != 0 {
                guarded!("clflushopt [rdi]", in("rdi") line)
            } else {
                guarded!("clflush [rdi]", in("rdi") line)
            }
        }
    });
    // SAFETY: every x86-64 processor has it.
    unsafe { _mm_sfence() };
    is_whole
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) unsafe fn write_back(_: *const u8, _: usize) -> bool {
    unreachable!("no mapping is synchronous on this processor");
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_line_beyond_the_end_of_the_file_is_a_failure_and_no_signal() {
    let file = tempfile::tempfile().unwrap();
    file.set_len(4096).unwrap();
    let mapping = memmap2::MmapOptions::new().len(8192).map_raw(&file).unwrap();
    super::faults::prepare().unwrap();
    // SAFETY: the bytes are mapped.
    assert!(unsafe { write_back(mapping.as_ptr(), 4096) && !write_back(mapping.as_ptr(), 4097) });
}
