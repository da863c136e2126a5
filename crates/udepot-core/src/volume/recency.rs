//! What a cache knows of reads: which keys had one since they were last spared, and when each
//! segment last had one. It is lost at a restart, and a wrong mark costs only a hit or a copy.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use udepot_log::{SegmentId, Sequence};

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
    marks: Box<[AtomicU64]>,
    segments: Box<[Visits]>,
}

impl Recency {
    pub(super) fn new(mark_bytes: u64, segments: u32) -> Self {
        Self {
            marks: (0..1u64 << (mark_bytes / 8).ilog2()).map(|_| AtomicU64::new(0)).collect(),
            segments: (0..segments).map(|_| Visits::default()).collect(),
        }
    }

    #[inline]
    fn mark(&self, fingerprint: u64) -> (&AtomicU64, u64) {
        (&self.marks[(fingerprint >> 6) as usize & (self.marks.len() - 1)], 1 << (fingerprint & 63))
    }

    #[inline]
    pub(super) fn note_read(&self, fingerprint: u64, segment: SegmentId, now: Sequence) {
        let (word, bit) = self.mark(fingerprint);
        if word.load(Relaxed) & bit == 0 {
            word.fetch_or(bit, Relaxed);
            self.segments[segment.row()].first_reads.fetch_add(1, Relaxed);
        }
        let last = &self.segments[segment.row()].last;
        if last.load(Relaxed) < now.0 {
            last.store(now.0, Relaxed);
        }
    }

    /// Clears the key's mark, and returns whether it was set.
    #[inline]
    pub(crate) fn unmark(&self, fingerprint: u64) -> bool {
        let (word, bit) = self.mark(fingerprint);
        word.load(Relaxed) & bit != 0 && word.fetch_and(!bit, Relaxed) & bit != 0
    }

    pub(super) fn reopen(&self, segment: SegmentId) {
        self.segments[segment.row()].first_reads.store(0, Relaxed);
    }

    pub(crate) fn last_read(&self, segment: SegmentId) -> Sequence {
        Sequence(self.segments[segment.row()].last.load(Relaxed))
    }

    /// About how many of the segment's records were read since it was written.
    pub(crate) fn records_read(&self, segment: SegmentId) -> u32 {
        self.segments[segment.row()].first_reads.load(Relaxed)
    }
}
