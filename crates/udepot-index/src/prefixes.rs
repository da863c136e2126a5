//! The side arrays of a wide table: for each slot, the last bits of its fingerprint's prefix.
//!
//! The table's place in the directory implies the bits before them. The bits of an empty slot mean
//! nothing. As with the entries, a reader beside a writer gets a wrong answer and no panic.

use crate::layout::PREFIX_PART_BITS;
use crate::memory::prefetch;
use crate::pool::Array;
use crate::sync::atomic::{AtomicU16, Ordering::Relaxed};

/// The same 16 bits of each slot's prefix.
pub(crate) type Part = Array<AtomicU16>;

/// The parts that a table needs, the least significant first. Unless the table is wide there are
/// none, and every method does nothing.
#[derive(Clone, Copy)]
pub(crate) struct Prefixes<'a>(pub(crate) &'a [Part]);

impl Prefixes<'_> {
    #[inline(always)]
    pub(crate) fn prefetch(self, slot: usize) {
        for part in self.0 {
            prefetch::<false>(part.as_ptr().wrapping_add(slot).cast());
        }
    }

    #[inline(always)]
    pub(crate) fn get(self, slot: usize) -> u64 {
        let append =
            |high: u64, part: &Part| high << PREFIX_PART_BITS | u64::from(part[slot].load(Relaxed));
        self.0.iter().rfold(0, append)
    }

    /// Whether `slot` agrees with `prefix` in the bits that the table keeps.
    #[inline(always)]
    pub(crate) fn holds(self, slot: usize, prefix: u64) -> bool {
        self.get(slot) == prefix & ((1 << (self.0.len() as u32 * PREFIX_PART_BITS)) - 1)
    }

    #[inline(always)]
    pub(crate) fn set(self, slot: usize, mut prefix: u64) {
        for part in self.0 {
            part[slot].store(prefix as u16, Relaxed);
            prefix >>= PREFIX_PART_BITS;
        }
    }

    #[inline(always)]
    pub(crate) fn copy(self, from: usize, to: usize) {
        self.set(to, self.get(from));
    }
}
