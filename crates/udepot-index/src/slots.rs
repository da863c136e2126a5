//! The order of a table's entries, and the operations that keep it.
//!
//! An entry lies in its bucket's neighbourhood. Entries are sorted by bucket, and no slot is empty
//! between one and its bucket. So a lookup can stop early, and nearly always reads only 64 bytes.

use std::hint::select_unpredictable;

use crate::layout::{Layout, NEIGHBOURHOOD};
use crate::scan::{GLANCE, Scanner};
use crate::sync::atomic::{AtomicU64, Ordering::Relaxed};

const EMPTY: u64 = 0;

/// A reader may run beside a writer. It then gets a wrong answer, and never a panic.
#[derive(Clone, Copy)]
pub(crate) struct Slots<'a> {
    pub(crate) words: &'a [AtomicU64],
    pub(crate) layout: Layout,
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
    pub(crate) fn glance(self, scanner: Scanner, fingerprint: u64) -> Option<u64> {
        let (layout, step) = (self.layout, self.layout.step());
        let words = self.words[layout.bucket(fingerprint)..].first_chunk()?;
        let matches = scanner.matches(words, !(step - 1), layout.entry(fingerprint, 0), step);
        let entry = words[matches.trailing_zeros() as usize % GLANCE].load(Relaxed);
        let goes_on = layout.distance(words[GLANCE - 1].load(Relaxed)) >= GLANCE - 1;
        let payload = select_unpredictable(matches == 0, 0, layout.payload(entry));
        (matches & matches.wrapping_sub(1) == 0 && !goes_on).then_some(payload)
    }

    /// The slots that hold `fingerprint`, with their payloads.
    pub(crate) fn matching(self, fingerprint: u64) -> impl Iterator<Item = (usize, u64)> {
        let (layout, bucket) = (self.layout, self.layout.bucket(fingerprint));
        let wanted = layout.entry(fingerprint, 0);
        (0..NEIGHBOURHOOD)
            .map(move |distance| (distance, self.words[bucket + distance].load(Relaxed)))
            .take_while(move |&(distance, entry)| {
                entry != EMPTY && layout.distance(entry) >= distance
            })
            .filter(move |&(distance, entry)| {
                entry - layout.payload(entry) == wanted + distance as u64 * layout.step()
            })
            .map(move |(distance, entry)| (bucket + distance, layout.payload(entry)))
    }

    /// Adds an entry after those of its bucket, and moves the ones that follow up by a slot.
    #[inline(always)]
    pub(crate) fn insert(self, fingerprint: u64, payload: u64) -> Placed {
        let (layout, step) = (self.layout, self.layout.step());
        let words = &self.words[layout.bucket(fingerprint)..];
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
            (free, placed) = (free - 1, Placed::Displacing);
        }
        words[free].store(layout.entry(fingerprint, payload) + free as u64 * step, Relaxed);
        placed
    }

    pub(crate) fn set_payload(self, slot: usize, payload: u64) {
        let entry = self.words[slot].load(Relaxed);
        self.words[slot].store(entry - self.layout.payload(entry) + payload, Relaxed);
    }

    /// Removes an entry, and moves the ones that follow down by a slot.
    pub(crate) fn remove(self, mut slot: usize) {
        loop {
            let next = self.words[slot + 1].load(Relaxed);
            if self.layout.distance(next) == 0 {
                return self.words[slot].store(EMPTY, Relaxed);
            }
            self.words[slot].store(next - self.layout.step(), Relaxed);
            slot += 1;
        }
    }

    /// Shows `visit` each fingerprint and payload of the table that starts at fingerprint `first`.
    #[inline]
    pub(crate) fn for_each(self, first: u64, mut visit: impl FnMut(u64, u64)) {
        for (slot, entry) in self.words.iter().map(|word| word.load(Relaxed)).enumerate() {
            if entry != EMPTY {
                visit(self.layout.fingerprint(first, slot, entry), self.layout.payload(entry));
            }
        }
    }

    /// Moves the entries from fingerprint `middle` on to the empty `upper`, and closes the gaps.
    /// Returns how many each half has.
    pub(crate) fn deal(self, first: u64, middle: u64, upper: Self) -> [u32; 2] {
        let layout = self.layout;
        let (mut ends, mut counts) = ((0, 0), [0; 2]);
        for (slot, word) in self.words.iter().enumerate() {
            let entry = word.load(Relaxed);
            if entry == EMPTY {
                continue;
            }
            word.store(EMPTY, Relaxed);
            let moves = layout.fingerprint(first, slot, entry) >= middle;
            let (words, end) =
                select_unpredictable(moves, (upper.words, ends.1), (self.words, ends.0));
            let to = end.max(slot - layout.distance(entry));
            words[to].store(entry - (slot - to) as u64 * layout.step(), Relaxed);
            ends = select_unpredictable(moves, (ends.0, to + 1), (to + 1, ends.1));
            counts[0] += u32::from(!moves);
            counts[1] += u32::from(moves);
        }
        counts
    }
}
