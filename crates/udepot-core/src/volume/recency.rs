//! The record of recent reads that guides a cache's eviction.
//!
//! A *mark* is one bit that says that a key was read since the cleaner last spared the key. Keys
//! may share a mark. Each segment also has a stamp of its last read. All of this is lost at a
//! restart, and a wrong mark costs only a cache hit or a needless copy.

use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use udepot_log::{SegmentId, Sequence};

use super::lazy::LazyArray;

/// The marks start with at most this many words, which take 8 MiB.
const INITIAL_WORDS: usize = 1 << 20;
/// The marks double once there are fewer than four bits for each key.
const KEYS_PER_WORD: u64 = 16;

#[derive(Default)]
struct SegmentReads {
    /// The store's newest generation at the time of the segment's last read. All reads share one
    /// stamp until the log opens another segment, so only the first of those reads writes this
    /// field.
    last: AtomicU64,
    /// How many reads of the segment have set a mark.
    first_reads: AtomicU32,
}

pub(crate) struct Recency {
    /// A bit for each key, indexed by the key's fingerprint.
    marks: LazyArray<AtomicU64>,
    /// How many words of `marks` are in use. This number and `max_words` are powers of two.
    words: AtomicUsize,
    max_words: usize,
    segments: LazyArray<SegmentReads>,
}

impl Recency {
    pub(super) fn new(mark_bytes: u64, segments: u32) -> Self {
        let max_words = 1 << (mark_bytes / 8).ilog2();
        Self {
            marks: LazyArray::new(max_words),
            words: AtomicUsize::new(max_words.min(INITIAL_WORDS)),
            max_words,
            segments: LazyArray::new(segments as usize),
        }
    }

    /// Grows the marks to suit this many keys. Only one thread may call this method.
    pub(crate) fn fit(&self, keys: u64) {
        let mut words = self.words.load(Relaxed);
        while words < self.max_words && keys > words as u64 * KEYS_PER_WORD {
            // A key's mark either stays or moves up by `words`, so both places get a copy.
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
    pub(super) fn prefetch(&self, fingerprint: u64) {
        self.marks.get(self.mark(fingerprint).0).inspect(|&word| udepot_io::prefetch(word));
    }

    #[inline]
    pub(super) fn note_read(&self, fingerprint: u64, segment: SegmentId, now: Sequence) {
        let (place, bit) = self.mark(fingerprint);
        let (word, reads) = (self.marks.touch(place), self.segments.touch(segment.row()));
        if word.load(Relaxed) & bit == 0 {
            word.fetch_or(bit, Relaxed);
            reads.first_reads.fetch_add(1, Relaxed);
        }
        if reads.last.load(Relaxed) < now.0 {
            reads.last.store(now.0, Relaxed);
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
        self.segments.get(segment.row()).inspect(|reads| reads.first_reads.store(0, Relaxed));
    }

    pub(crate) fn last_read(&self, segment: SegmentId) -> Sequence {
        Sequence(self.segments.get(segment.row()).map_or(0, |reads| reads.last.load(Relaxed)))
    }

    /// About how many of the segment's records were read since the segment was written.
    pub(crate) fn records_read(&self, segment: SegmentId) -> u32 {
        self.segments.get(segment.row()).map_or(0, |reads| reads.first_reads.load(Relaxed))
    }
}

#[test]
fn marks_grow_with_the_keys_and_none_is_lost() {
    let recency = Recency::new(64 << 20, 1);
    // The two fingerprints share a mark until the marks have doubled twice.
    let (low, high) = (77, 77 + 2 * 64 * INITIAL_WORDS as u64);
    let read = |fingerprint| recency.note_read(fingerprint, SegmentId(0), Sequence(1));
    read(low);
    assert!(recency.unmark(high));
    read(high);
    recency.fit(2 * KEYS_PER_WORD * INITIAL_WORDS as u64 + 1);
    assert!(recency.unmark(high));
    read(low);
    assert!(!recency.unmark(high));
}
