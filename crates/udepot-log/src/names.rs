//! The log's identifiers.

/// A segment's number within its store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SegmentId(pub u32);

impl SegmentId {
    /// The segment's row in a table of all segments.
    pub fn row(self) -> usize {
        self.0 as usize
    }
}

/// A position in the order of all writes. Each commit, record and checkpoint draws its own, and
/// none is drawn twice. A segment's generation is the number of its first commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sequence(pub u64);

/// A place in a segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    /// The segment.
    pub segment: SegmentId,
    /// Bytes from its start.
    pub offset: u32,
}

impl Location {
    /// The place `bytes` further on.
    pub fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as u32, ..self }
    }
}

/// A record's location and rounded-up size, packed as the index keeps them. Never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(pub u64);

/// Which open segment a commit goes to. The streams share one order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Users' writes.
    Hot = 0,
    /// The cleaner's, so that data that has outlived a segment gathers apart.
    Cold = 1,
}

impl Stream {
    /// The number of this stream's *lane* on a device: its open segment there, and those after it.
    #[inline]
    pub fn lane(self, device: usize) -> usize {
        2 * device + self as usize
    }
}
