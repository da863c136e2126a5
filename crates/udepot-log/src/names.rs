//! The log's identifiers: segment numbers, sequence numbers, locations, addresses and streams.

/// A segment's number within its store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SegmentId(pub u32);

impl SegmentId {
    /// The segment's row in a table of all segments.
    pub fn row(self) -> usize {
        self.0 as usize
    }
}

/// A sequence number: a position in the order of all writes. Each commit, record and checkpoint
/// takes its own number, and no number is used twice.
///
/// A segment's *generation* is the number of its first commit. The generation tells the segment's
/// current content from what earlier uses left there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sequence(pub u64);

/// A byte position in a segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    /// The segment.
    pub segment: SegmentId,
    /// The offset from the start of the segment.
    pub offset: u32,
}

impl Location {
    /// The location `bytes` further on in the same segment.
    pub fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as u32, ..self }
    }
}

/// A record's location and rounded-up size, packed as the index keeps them. Never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(pub u64);

/// Who wrote a commit. Each stream appends to its own open segments, but all commits share one
/// order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Users' writes.
    Hot = 0,
    /// The cleaner's writes. Keeping them apart gathers long-lived data in segments of its own.
    Cold = 1,
}

impl Stream {
    /// The number of this stream's *lane* on a device. A lane is the stream's open segment on that
    /// device, whichever segment that is at the time.
    #[inline]
    pub fn lane(self, device: usize) -> usize {
        2 * device + self as usize
    }
}
