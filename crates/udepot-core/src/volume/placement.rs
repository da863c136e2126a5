//! The map from a location in a segment to a position on a drive.

use udepot_io::position;
use udepot_log::superblock::Superblock;
use udepot_log::{Location, Member, SegmentId};

/// One device's range of segments.
struct Run {
    first: SegmentId,
    /// The position of the segment `first`.
    start: u64,
    stride: u64,
}

/// The range of segments on each device. The last device's range has no end, so growing the store
/// changes nothing here.
pub(crate) struct Placement {
    runs: Box<[Run]>,
    /// The drive of each member.
    pub(crate) drives: Vec<usize>,
}

impl Placement {
    pub(crate) fn new(superblock: &Superblock, drives: Vec<usize>) -> Self {
        let run = |((member, first), &drive): ((&Member, SegmentId), &usize)| Run {
            first,
            start: position(drive, member.room.data_offset()),
            stride: member.room.stride(superblock.geometry.segment_bytes),
        };
        let runs =
            superblock.members.iter().zip(superblock.firsts()).zip(&drives).map(run).collect();
        Self { runs, drives }
    }

    /// The index of the segment's device among the store's members.
    #[inline]
    pub(crate) fn device_of(&self, segment: SegmentId) -> usize {
        self.runs[1..].partition_point(|run| run.first <= segment)
    }

    #[inline]
    pub(crate) fn position(&self, at: Location) -> u64 {
        let run = &self.runs[self.device_of(at.segment)];
        run.start + u64::from(at.segment.0 - run.first.0) * run.stride + u64::from(at.offset)
    }

    pub(crate) fn start(&self, segment: SegmentId) -> u64 {
        self.position(Location { segment, offset: 0 })
    }
}
