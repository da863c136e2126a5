//! What each segment holds, as of the last commit that landed.
//!
//! A running store and recovery both bring it up to date by the same calls, in the log's order,
//! so a checkpoint's copy and a replay of the rest give exactly what the store had.

use crate::checkpoint::{ENTRY_BYTES, Summary};
use crate::commit::Commit;
use crate::record::Replaced;
use crate::{Geometry, Location, SegmentId, Sequence};

/// One segment's row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SegmentUse {
    /// The number of its first commit. Zero if it never had one.
    pub generation: Sequence,
    /// The last number in it. While that is above the checkpoint's cut, replay needs the segment.
    pub last_commit: Sequence,
    /// How many segments were opened before it. Sequence numbers jump at a restart, so age is
    /// measured in this.
    pub ordinal: u64,
    /// No live record expires before this. Zero if none expires.
    pub earliest_expiry_ms: u64,
    /// No live record that expires does so after this.
    pub latest_expiry_ms: u64,
    /// What its live records count against the capacity.
    pub charge: u32,
    /// How many live records it has.
    pub records: u32,
}

/// How much of the store is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Entries in the index.
    pub keys: u64,
    /// The charge of their records.
    pub charge: u64,
}

impl Usage {
    /// The charge, with each key's share of two checkpoints.
    pub fn bytes(self) -> u64 {
        self.charge + self.keys * 2 * ENTRY_BYTES as u64
    }
}

/// The table of segments, and the end of the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ledger {
    geometry: Geometry,
    segments: Vec<SegmentUse>,
    cursors: [Option<Location>; 2],
    last: Sequence,
    opened: u64,
    usage: Usage,
}

impl Ledger {
    /// The ledger at a checkpoint's cut. Segments without a row are empty.
    pub fn new(geometry: Geometry, checkpoint: &Summary, mut segments: Vec<SegmentUse>) -> Self {
        segments.resize(geometry.segment_count as usize, SegmentUse::default());
        let usage = Usage {
            keys: segments.iter().map(|row| u64::from(row.records)).sum(),
            charge: segments.iter().map(|row| u64::from(row.charge)).sum(),
        };
        let opened = segments.iter().map(|row| row.ordinal).max().unwrap_or(0);
        Self {
            geometry,
            segments,
            cursors: checkpoint.cursors,
            last: checkpoint.cut,
            opened,
            usage,
        }
    }

    /// The store's dimensions.
    pub fn geometry(&self) -> &Geometry {
        &self.geometry
    }

    /// Every segment's row.
    pub fn segments(&self) -> &[SegmentUse] {
        &self.segments
    }

    /// One segment's row.
    pub fn segment(&self, segment: SegmentId) -> &SegmentUse {
        &self.segments[segment.row()]
    }

    /// Where each stream's next commit is due.
    pub fn cursors(&self) -> [Option<Location>; 2] {
        self.cursors
    }

    /// The last number that has landed.
    pub fn last(&self) -> Sequence {
        self.last
    }

    /// How much is taken.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// How many segments were opened after this one.
    pub fn age(&self, segment: SegmentId) -> u64 {
        self.opened - self.segment(segment).ordinal
    }

    /// Where a segment's commits end, at the latest.
    pub fn written_bytes(&self, segment: SegmentId) -> u32 {
        let open = self.cursors.into_iter().flatten().find(|cursor| cursor.segment == segment);
        open.map_or(self.geometry.segment_bytes, |cursor| cursor.offset)
    }

    /// Notes the next commit of the chain. Its records follow through `add` and `remove`.
    pub fn begin(&mut self, commit: &Commit) {
        let row = &mut self.segments[commit.at.segment.row()];
        if commit.opens_segment() {
            debug_assert_eq!(row.records, 0, "a segment with live records was reused");
            self.opened += 1;
            *row = SegmentUse {
                generation: commit.generation,
                ordinal: self.opened,
                ..SegmentUse::default()
            };
        }
        row.last_commit = commit.last;
        self.cursors[commit.stream as usize] = Some(commit.end(&self.geometry));
        self.last = commit.last;
    }

    /// Notes a live record.
    pub fn add(&mut self, segment: SegmentId, footprint: u32, expiry_ms: u64) {
        let charge = self.geometry.charge(footprint);
        let row = &mut self.segments[segment.row()];
        row.records += 1;
        row.charge += charge as u32;
        if expiry_ms != 0 {
            if row.earliest_expiry_ms == 0 || expiry_ms < row.earliest_expiry_ms {
                row.earliest_expiry_ms = expiry_ms;
            }
            row.latest_expiry_ms = row.latest_expiry_ms.max(expiry_ms);
        }
        self.usage.keys += 1;
        self.usage.charge += charge;
    }

    /// Notes that a record is dead. The charge of one of unknown size goes with the segment's last.
    pub fn remove(&mut self, record: Replaced) {
        let own = self.geometry.charge(record.footprint);
        let row = &mut self.segments[self.geometry.location(record.address).segment.row()];
        row.records -= 1;
        let charge = if row.records == 0 { row.charge } else { row.charge.min(own as u32) };
        row.charge -= charge;
        self.usage.keys -= 1;
        self.usage.charge -= u64::from(charge);
    }

    /// Records what a sweep of the whole segment found to expire next.
    pub fn set_earliest_expiry(&mut self, segment: SegmentId, expiry_ms: u64) {
        self.segments[segment.row()].earliest_expiry_ms = expiry_ms;
    }
}
