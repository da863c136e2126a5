//! What a cache knows of reads: which keys had one since they were last spared, and when each
//! segment last had one. It is lost at a restart, and a wrong mark costs only a hit or a copy.

use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use udepot_log::{SegmentId, Sequence};

use super::lazy::LazyArray;

/// The marks start with at most this many words, which are 8 MiB.
const FIRST_WORDS: usize = 1 << 20;
/// They double once they have fewer than four bits for each key.
const KEYS_PER_WORD: u64 = 16;

#[derive(Default)]
struct Visits {
    /// The newest generation at the time. So reads between two openings of a segment share a
    /// stamp, and only the first of them writes here.
    last: AtomicU64,
    /// The reads that set a mark.
    first_reads: AtomicU32,
}

pub(crate) struct Recency {
    /// A bit for each key, by its fingerprint.
    marks: LazyArray<AtomicU64>,
    /// How many words of `marks` are in use. It is a power of two, and so is `max_words`.
    words: AtomicUsize,
    max_words: usize,
    segments: LazyArray<Visits>,
}

impl Recency {
    pub(super) fn new(mark_bytes: u64, segments: u32) -> Self {
        let max_words = 1 << (mark_bytes / 8).ilog2();
        Self {
            marks: LazyArray::new(max_words),
            words: AtomicUsize::new(max_words.min(FIRST_WORDS)),
            max_words,
            segments: LazyArray::new(segments as usize),
        }
    }

    /// Has the marks grow with the keys. Only one thread calls it.
    pub(crate) fn fit(&self, keys: u64) {
        let mut words = self.words.load(Relaxed);
        while words < self.max_words && keys > words as u64 * KEYS_PER_WORD {
            // A key's mark either stays or moves up by `words`, so both places get it.
            for place in 0..words {
                if let Some(word) = self.marks.get(place) {
                    self.marks.touch(words + place).store(word.load(Relaxed), Relaxed);
                }
            }
            words *= 2;
            self.words.store(words, Relaxed);
        }
    }

    /// The word and the bit of a key's mark.
    #[inline]
    fn mark(&self, fingerprint: u64) -> (usize, u64) {
        ((fingerprint >> 6) as usize & (self.words.load(Relaxed) - 1), 1 << (fingerprint & 63))
    }

    #[inline]
    pub(super) fn note_read(&self, fingerprint: u64, segment: SegmentId, now: Sequence) {
        let (place, bit) = self.mark(fingerprint);
        let (word, visits) = (self.marks.touch(place), self.segments.touch(segment.row()));
        if word.load(Relaxed) & bit == 0 {
            word.fetch_or(bit, Relaxed);
            visits.first_reads.fetch_add(1, Relaxed);
        }
        if visits.last.load(Relaxed) < now.0 {
            visits.last.store(now.0, Relaxed);
        }
    }

    /// Clears the key's mark, and returns whether it was set.
    #[inline]
    pub(crate) fn unmark(&self, fingerprint: u64) -> bool {
        let (place, bit) = self.mark(fingerprint);
        let word = self.marks.get(place).filter(|word| word.load(Relaxed) & bit != 0);
        word.is_some_and(|word| word.fetch_and(!bit, Relaxed) & bit != 0)
    }

    pub(super) fn reopen(&self, segment: SegmentId) {
        self.segments.get(segment.row()).inspect(|visits| visits.first_reads.store(0, Relaxed));
    }

    pub(crate) fn last_read(&self, segment: SegmentId) -> Sequence {
        Sequence(self.segments.get(segment.row()).map_or(0, |visits| visits.last.load(Relaxed)))
    }

    /// About how many of the segment's records were read since it was written.
    pub(crate) fn records_read(&self, segment: SegmentId) -> u32 {
        self.segments.get(segment.row()).map_or(0, |visits| visits.first_reads.load(Relaxed))
    }
}

#[test]
fn marks_grow_with_the_keys_and_none_is_lost() {
    let recency = Recency::new(64 << 20, 1);
    // The two share a mark until the marks have doubled twice.
    let (low, high) = (77, 77 + 2 * 64 * FIRST_WORDS as u64);
    let read = |fingerprint| recency.note_read(fingerprint, SegmentId(0), Sequence(1));
    read(low);
    assert!(recency.unmark(high));
    read(high);
    recency.fit(2 * KEYS_PER_WORD * FIRST_WORDS as u64 + 1);
    assert!(recency.unmark(high));
    read(low);
    assert!(!recency.unmark(high));
}
