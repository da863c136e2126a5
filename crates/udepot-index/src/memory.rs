//! Zeroed memory for tables, cut from huge pages so that lookups seldom miss the TLB.

use crate::sync::atomic::AtomicU64;

/// The slots of one table, all empty at first.
#[cfg(not(shuttle))]
pub(crate) struct Slots {
    first: *const AtomicU64,
    count: usize,
    _block: std::sync::Arc<memmap2::MmapRaw>,
}

// SAFETY: the pointer leads only to atomics, in a mapping that `_block` keeps alive.
#[cfg(not(shuttle))]
unsafe impl Send for Slots {}
// SAFETY: as for `Send`.
#[cfg(not(shuttle))]
unsafe impl Sync for Slots {}

#[cfg(not(shuttle))]
impl std::ops::Deref for Slots {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: `allocate` gave this table `count` aligned, zeroed words of the live mapping.
        unsafe { std::slice::from_raw_parts(self.first, self.count) }
    }
}

#[cfg(shuttle)]
pub(crate) type Slots = Box<[AtomicU64]>;

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// How many tables to allocate next: as many as exist, up to what fills one huge page.
pub(crate) fn batch(slots: usize, existing: usize) -> usize {
    existing.clamp(1, HUGE_PAGE_BYTES / (slots * 8))
}

/// Maps `tables` tables and touches their pages, so that no insert takes the page faults.
#[cfg(not(shuttle))]
pub(crate) fn allocate(slots: usize, tables: usize) -> Vec<Slots> {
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
        let table = Slots { first, count: slots, _block: block.clone() };
        table.iter().step_by(512).for_each(|slot| slot.store(0, Relaxed));
        table
    };
    (0..tables).map(cut).collect()
}

#[cfg(shuttle)]
pub(crate) fn allocate(slots: usize, tables: usize) -> Vec<Slots> {
    (0..tables).map(|_| (0..slots).map(|_| AtomicU64::new(0)).collect()).collect()
}
