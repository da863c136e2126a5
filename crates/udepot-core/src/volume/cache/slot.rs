//! A slot of a shard's table, which says where in the ring an entry is. The word of the table
//! that holds a slot is its *cell*.

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};

/// The fields of a slot, from the lowest bit: the entry's offset in words, its length in cache lines,
/// the lap of the ring in which it was written, and a tag from its key's hash. Two flags follow.
const LINES_SHIFT: u32 = 32;
const MAX_LINES: usize = 31;
const LAP_SHIFT: u32 = 37;
const TAG_SHIFT: u32 = 53;
const TAG: u64 = WAS_READ - (1 << TAG_SHIFT);
const WAS_READ: u64 = 1 << 62;
const IS_USED: NonZeroU64 = NonZeroU64::new(1 << 63).unwrap();

/// A slot that is in use. An empty slot is zero.
#[derive(Clone, Copy)]
pub(super) struct Slot(NonZeroU64);

impl Slot {
    pub(super) const MAX_OFFSET: usize = (1 << LINES_SHIFT) - 1;

    /// The lap tells this entry from a later entry of the same key at the same offset. It repeats
    /// after 65,536 laps, and a reader that slept through those still checks the record's checksums.
    pub(super) fn new(key_hash: u64, (lap, offset): (usize, usize), lines: usize) -> Self {
        let lap = (lap as u64 % (1 << (TAG_SHIFT - LAP_SHIFT))) << LAP_SHIFT;
        let lines = (lines.min(MAX_LINES) as u64) << LINES_SHIFT;
        Self(IS_USED | key_hash & TAG | lap | lines | offset as u64)
    }

    #[inline]
    pub(super) fn from_bits(bits: u64) -> Option<Self> {
        NonZeroU64::new(bits).map(Self)
    }

    #[inline]
    pub(super) fn bits(self) -> u64 {
        self.0.get()
    }

    #[inline]
    pub(super) fn offset(self) -> usize {
        self.bits() as usize & Self::MAX_OFFSET
    }

    /// How many cache lines of the entry are worth prefetching. The hardware follows on from there.
    #[inline]
    pub(super) fn lines(self) -> usize {
        (self.bits() >> LINES_SHIFT) as usize & MAX_LINES
    }

    /// Whether the slot could be that of a key with this hash.
    #[inline]
    pub(super) fn may_be(self, key_hash: u64) -> bool {
        (self.bits() ^ key_hash) & TAG == 0
    }

    #[inline]
    pub(super) fn was_read(self) -> bool {
        self.bits() & WAS_READ != 0
    }

    /// Whether what has been loaded from the slot's entry so far was whole.
    #[inline]
    pub(super) fn is_still_in(self, cell: &AtomicU64) -> bool {
        fence(Acquire);
        (cell.load(Relaxed) ^ self.bits()) & !WAS_READ == 0
    }

    /// Notes a read, unless the slot has that note already or has changed.
    #[inline]
    pub(super) fn mark_read(self, cell: &AtomicU64) {
        if !self.was_read() {
            _ = cell.compare_exchange(self.bits(), self.bits() | WAS_READ, Relaxed, Relaxed);
        }
    }
}
