//! The order of a table's entries, and the operations that keep it.
//!
//! An entry lies in its bucket's neighbourhood. Entries are sorted by bucket, and no slot is empty
//! between one and its bucket. So a lookup can stop early, and nearly always reads only 64 bytes.

use std::hint::select_unpredictable;

use crate::Candidates;
use crate::layout::{Layout, NEIGHBOURHOOD};
use crate::prefixes::Prefixes;
use crate::scan::{GLANCE, Scanner};
use crate::sync::atomic::{AtomicU64, Ordering::Relaxed};

const EMPTY: u64 = 0;

/// A reader may run beside a writer. It then gets a wrong answer, and never a panic.
#[derive(Clone, Copy)]
pub(crate) struct Slots<'a> {
    pub(crate) words: &'a [AtomicU64],
    pub(crate) prefixes: Prefixes<'a>,
    pub(crate) layout: &'a Layout,
}

/// How an insert went.
pub(crate) enum Placed {
    Alone,
    Displacing,
    /// Some entry would have left its neighbourhood.
    Not,
}

impl Slots<'_> {
    /// The fingerprint's one payload, or zero for none, if the first few slots settle that.
    ///
    /// No branch that is hard to predict waits for the slots, so the next lookup's cache miss
    /// can overlap this one's.
    #[inline(always)]
    pub(crate) fn find_single(self, scanner: Scanner, fingerprint: u64) -> Option<u64> {
        let (layout, step) = (self.layout, self.layout.step());
        let bucket = layout.bucket(fingerprint);
        self.prefixes.prefetch(bucket);
        let words = self.words[bucket..].first_chunk()?;
        let matches = scanner.matches(words, !(step - 1), layout.entry(fingerprint, 0), step);
        let distance = matches.trailing_zeros() as usize % GLANCE;
        let entry = words[distance].load(Relaxed);
        let goes_on = layout.distance(words[GLANCE - 1].load(Relaxed)) >= GLANCE - 1;
        let is_own = self.prefixes.holds(bucket + distance, layout.prefix(fingerprint));
        let payload = select_unpredictable((matches != 0) & is_own, layout.payload(entry), 0);
        (matches & matches.wrapping_sub(1) == 0 && !goes_on).then_some(payload)
    }

    /// Shows `is_wanted` each payload of `fingerprint`, and stops at the slot of one that it wants.
    #[inline(always)]
    pub(crate) fn find(
        self,
        fingerprint: u64,
        mut is_wanted: impl FnMut(u64) -> bool,
    ) -> Option<usize> {
        let (layout, bucket) = (self.layout, self.layout.bucket(fingerprint));
        let wanted = layout.entry(fingerprint, 0);
        for distance in 0..NEIGHBOURHOOD {
            let entry = self.words[bucket + distance].load(Relaxed);
            if entry == EMPTY || layout.distance(entry) < distance {
                break;
            }
            if entry - layout.payload(entry) == wanted + distance as u64 * layout.step()
                && self.prefixes.holds(bucket + distance, layout.prefix(fingerprint))
                && is_wanted(layout.payload(entry))
            {
                return Some(bucket + distance);
            }
        }
        None
    }

    /// Every payload of `fingerprint`.
    #[inline(always)]
    pub(crate) fn payloads(self, fingerprint: u64) -> Candidates {
        let mut found = Candidates::new();
        self.find(fingerprint, |payload| {
            found.push(payload);
            false
        });
        found
    }

    /// Adds an entry after those of its bucket, and moves the ones that follow up by a slot.
    #[inline(always)]
    pub(crate) fn insert(self, fingerprint: u64, payload: u64) -> Placed {
        let (layout, step) = (*self.layout, self.layout.step());
        let bucket = layout.bucket(fingerprint);
        let words = &self.words[bucket..];
        // The table's last slot is in no neighbourhood, so it stays empty.
        let mut free = 0;
        loop {
            match words[free].load(Relaxed) {
                EMPTY => break,
                entry if layout.distance(entry) == NEIGHBOURHOOD - 1 => return Placed::Not,
                _ => free += 1,
            }
        }
        let mut placed = Placed::Alone;
        while free > 0 {
            let entry = words[free - 1].load(Relaxed);
            if layout.distance(entry) >= free - 1 {
                break;
            }
            words[free].store(entry + step, Relaxed);
            self.prefixes.copy(bucket + free - 1, bucket + free);
            (free, placed) = (free - 1, Placed::Displacing);
        }
        words[free].store(layout.entry(fingerprint, payload) + free as u64 * step, Relaxed);
        self.prefixes.set(bucket + free, layout.prefix(fingerprint));
        placed
    }

    pub(crate) fn set_payload(self, slot: usize, payload: u64) {
        let entry = self.words[slot].load(Relaxed);
        self.words[slot].store(entry - self.layout.payload(entry) + payload, Relaxed);
    }

    /// Removes an entry, and moves the ones that follow down by a slot.
    #[inline(always)]
    pub(crate) fn remove(self, mut slot: usize) {
        loop {
            let next = self.words[slot + 1].load(Relaxed);
            if self.layout.distance(next) == 0 {
                return self.words[slot].store(EMPTY, Relaxed);
            }
            self.words[slot].store(next - self.layout.step(), Relaxed);
            self.prefixes.copy(slot + 1, slot);
            slot += 1;
        }
    }

    /// Shows `visit` each fingerprint and payload of the table that starts at fingerprint `first`.
    #[inline(always)]
    pub(crate) fn for_each(self, first: u64, mut visit: impl FnMut(u64, u64)) {
        let layout = *self.layout;
        for (slot, entry) in self.words.iter().map(|word| word.load(Relaxed)).enumerate() {
            if entry != EMPTY {
                let leading = first | layout.above_bucket(self.prefixes.get(slot), entry);
                let last = layout.last_bits(slot - layout.distance(entry));
                visit(leading | last, layout.payload(entry));
            }
        }
    }

    /// Moves the entries from fingerprint `middle` on to the empty `upper`, and closes the gaps.
    /// Returns how many each half has.
    #[inline(always)]
    pub(crate) fn deal(self, first: u64, middle: u64, upper: Slots<'_>) -> [u16; 2] {
        let layout = *self.layout;
        let (mut ends, mut counts) = ((0, 0), [0; 2]);
        for (slot, word) in self.words.iter().enumerate() {
            let entry = word.load(Relaxed);
            if entry == EMPTY {
                continue;
            }
            word.store(EMPTY, Relaxed);
            let prefix = self.prefixes.get(slot);
            let moves = first | layout.above_bucket(prefix, entry) >= middle;
            let (words, end) =
                select_unpredictable(moves, (upper.words, ends.1), (self.words, ends.0));
            let to = end.max(slot - layout.distance(entry));
            words[to].store(entry - (slot - to) as u64 * layout.step(), Relaxed);
            if !self.prefixes.0.is_empty() {
                select_unpredictable(moves, upper.prefixes, self.prefixes).set(to, prefix);
            }
            ends = select_unpredictable(moves, (ends.0, to + 1), (to + 1, ends.1));
            counts[0] += u16::from(!moves);
            counts[1] += u16::from(moves);
        }
        counts
    }
}
