//! One block of zeroed atomics, in huge pages if it fills one, so that lookups seldom miss the TLB.

use std::ops::Range;

use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::atomic::{AtomicU16, AtomicU64};

pub(crate) const HUGE_PAGE_BYTES: usize = 2 << 20;

/// An atomic integer.
///
/// # Safety
///
/// Zeroed memory must be a valid value, and the type must need no more than a page's alignment.
pub(crate) unsafe trait Cell: Default + Sync {
    const BYTES: usize;

    fn clear(&self);
}

// SAFETY: it has the representation of `u64`. Under shuttle it is made by `Default`.
unsafe impl Cell for AtomicU64 {
    const BYTES: usize = 8;

    fn clear(&self) {
        self.store(0, Relaxed);
    }
}

// SAFETY: as for `AtomicU64`.
unsafe impl Cell for AtomicU16 {
    const BYTES: usize = 2;

    fn clear(&self) {
        self.store(0, Relaxed);
    }
}

#[cfg(not(shuttle))]
pub(crate) struct Mapping<T>(memmap2::MmapRaw, std::marker::PhantomData<T>);

#[cfg(not(shuttle))]
impl<T: Cell> Mapping<T> {
    /// Maps `count` cells and touches their pages, so that no insert takes the page faults.
    pub(crate) fn new(count: usize) -> Option<Self> {
        let map = memmap2::MmapMut::map_anon(count * T::BYTES).ok()?;
        // Only advice: a kernel without huge pages refuses it, and small pages serve.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        let mapping = Self(map.into(), std::marker::PhantomData);
        mapping.cells().iter().step_by(4096 / T::BYTES).for_each(T::clear);
        Some(mapping)
    }

    pub(crate) fn cells(&self) -> &[T] {
        // SAFETY: the mapping is aligned and began zeroed, and only atomics change it.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / T::BYTES) }
    }

    /// Gives the pages that lie wholly in `cells` back to the system. They then read as zeros.
    #[cfg(target_os = "linux")]
    pub(crate) fn discard(&self, cells: Range<usize>) {
        let page = rustix::param::page_size();
        let start = (cells.start * T::BYTES).next_multiple_of(page);
        let end = cells.end * T::BYTES;
        let end = if end == self.0.len() { end } else { end / page * page };
        if start < end {
            // Otherwise khugepaged would fill the hole again. A refusal of either costs only memory.
            let _ = self.0.advise(memmap2::Advice::NoHugePage);
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: the range is in the mapping, and a reader sees what stores of zero would do.
            let _ = unsafe { self.0.unchecked_advise_range(advice, start, end - start) };
        }
    }

    /// Zeroes `cells`. Only Linux promises zeros after giving pages back, so here they stay in memory.
    #[cfg(not(target_os = "linux"))]
    pub(crate) fn discard(&self, cells: Range<usize>) {
        self.cells()[cells].iter().for_each(T::clear);
    }
}

#[cfg(shuttle)]
pub(crate) struct Mapping<T>(Vec<T>);

#[cfg(shuttle)]
impl<T: Cell> Mapping<T> {
    pub(crate) fn new(count: usize) -> Option<Self> {
        Some(Self((0..count).map(|_| T::default()).collect()))
    }

    pub(crate) fn cells(&self) -> &[T] {
        &self.0
    }

    pub(crate) fn discard(&self, cells: Range<usize>) {
        self.0[cells].iter().for_each(T::clear);
    }
}
