//! Zeroed memory for tables, cut from huge pages so that lookups seldom miss the TLB.

use crate::sync::atomic::AtomicU64;

/// The slots of one table, all empty at first.
#[cfg(not(shuttle))]
pub(crate) struct Words {
    first: *const AtomicU64,
    count: usize,
    _block: std::sync::Arc<memmap2::MmapRaw>,
}

// SAFETY: the pointer leads only to atomics, in a mapping that `_block` keeps alive.
#[cfg(not(shuttle))]
unsafe impl Send for Words {}
// SAFETY: as for `Send`.
#[cfg(not(shuttle))]
unsafe impl Sync for Words {}

#[cfg(not(shuttle))]
impl std::ops::Deref for Words {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: `allocate` gave this table `count` aligned, zeroed words of the live mapping.
        unsafe { std::slice::from_raw_parts(self.first, self.count) }
    }
}

#[cfg(shuttle)]
pub(crate) type Words = Box<[AtomicU64]>;

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// How many tables to allocate next: as many as exist, up to what fills one huge page.
pub(crate) fn batch(slots: usize, existing: usize) -> usize {
    existing.clamp(1, HUGE_PAGE_BYTES / (slots * 8))
}

/// How many tables fit in `bytes`, with their upkeep and the spare ones of the last batch.
pub(crate) fn tables_within(slots: usize, bytes: u64) -> usize {
    const UPKEEP_BYTES: usize = 512;
    let each = HUGE_PAGE_BYTES / batch(slots, usize::MAX) + UPKEEP_BYTES;
    bytes.saturating_sub(HUGE_PAGE_BYTES as u64) as usize / each
}

/// Maps `tables` tables and touches their pages, so that no insert takes the page faults.
#[cfg(not(shuttle))]
pub(crate) fn allocate(slots: usize, tables: usize) -> Vec<Words> {
    use std::alloc::{Layout, handle_alloc_error};
    use std::sync::atomic::Ordering::Relaxed;

    let needed = slots * 8 * tables;
    // The kernel aligns a mapping to a huge page only if its length is a multiple of one.
    let bytes = if needed > HUGE_PAGE_BYTES * 3 / 4 { HUGE_PAGE_BYTES.max(needed) } else { needed };
    let Ok(block) = memmap2::MmapMut::map_anon(bytes) else {
        handle_alloc_error(Layout::array::<u8>(bytes).expect("a few megabytes"));
    };
    // Only advice: a kernel without huge pages refuses it, and small pages serve.
    let _ = block.advise(memmap2::Advice::HugePage);
    let block = std::sync::Arc::new(memmap2::MmapRaw::from(block));
    let cut = |table: usize| {
        let first = block.as_mut_ptr().cast::<AtomicU64>().wrapping_add(table * slots);
        let table = Words { first, count: slots, _block: block.clone() };
        table.iter().step_by(512).for_each(|slot| slot.store(0, Relaxed));
        table
    };
    (0..tables).map(cut).collect()
}

#[cfg(shuttle)]
pub(crate) fn allocate(slots: usize, tables: usize) -> Vec<Words> {
    (0..tables).map(|_| (0..slots).map(|_| AtomicU64::new(0)).collect()).collect()
}

/// Hints that the cache line at `address`, which need not be valid, is about to be used.
#[inline(always)]
pub(crate) fn prefetch<const WRITES: bool>(address: *const u8) {
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        if WRITES {
            std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        } else {
            std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
