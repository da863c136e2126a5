//! What each segment holds, as of the last commit that landed.
//!
//! A running store and recovery both bring it up to date by the same calls, in the log's order,
//! so a checkpoint's copy and a replay of the rest give exactly what the store had.

use crate::checkpoint::{ENTRY_BYTES, Summary};
use crate::commit::Commit;
use crate::record::RecordRef;
use crate::{Catalog, Cleared, Effect, Geometry, Location, SegmentId, SegmentTable, Sequence};

/// One segment's row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SegmentUsage {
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
    /// The [`Catalog::bits`] of its records, but for cleared ones.
    pub pools: u64,
    /// The last clear that may have left records in it, if it was not swept since. Otherwise zero.
    pub cleared: Sequence,
    /// What its live records count against the capacity.
    pub live_bytes: u32,
    /// How many live records it has.
    pub records: u32,
    /// How often it was taken, for the log or a checkpoint.
    pub wear: u32,
    /// Whether it is a zone that holds writes which a crash took, and which cannot be overwritten.
    pub is_scarred: bool,
}

/// How much of the store is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Entries in the index.
    pub keys: u64,
    /// The charge of their records.
    pub live_bytes: u64,
    /// The [`Catalog::entries`].
    pub catalog: u64,
}

impl Usage {
    /// The size of a checkpoint, in entries.
    pub fn entries(self) -> u64 {
        self.keys + self.catalog
    }

    /// The charge, and two checkpoints.
    pub fn bytes(self) -> u64 {
        self.live_bytes + self.entries() * 2 * ENTRY_BYTES as u64
    }
}

/// The table of segments, and the end of the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsageTable {
    geometry: Geometry,
    segments: SegmentTable<SegmentUsage>,
    cursors: Vec<Option<Location>>,
    last: Sequence,
    opened: u64,
    usage: Usage,
    catalog: Catalog,
}

impl UsageTable {
    /// The usage table at a checkpoint's cut. Segments without a row are empty.
    pub fn new(
        geometry: Geometry,
        checkpoint: &Summary,
        mut segments: SegmentTable<SegmentUsage>,
        catalog: Catalog,
    ) -> Self {
        segments.resize(geometry.segment_count as usize);
        let usage = Usage {
            keys: segments.iter().map(|row| u64::from(row.records)).sum(),
            live_bytes: segments.iter().map(|row| u64::from(row.live_bytes)).sum(),
            catalog: catalog.entries(),
        };
        let mut cursors = checkpoint.cursors.clone();
        cursors.resize(2 * geometry.spread.devices as usize, None);
        let opened = segments.iter().map(|row| row.ordinal).max().unwrap_or(0);
        Self { geometry, segments, cursors, last: checkpoint.cut, opened, usage, catalog }
    }

    /// The same log with no live record. The pools stay, empty, with their settings.
    pub fn without_records(&self) -> Self {
        let vacate = |row: &SegmentUsage| {
            let SegmentUsage { generation, last_commit, ordinal, wear, is_scarred, .. } = *row;
            SegmentUsage {
                generation,
                last_commit,
                ordinal,
                wear,
                is_scarred,
                ..SegmentUsage::default()
            }
        };
        let catalog = self.catalog.without_records();
        Self {
            segments: self.segments.iter().map(vacate).collect(),
            cursors: self.cursors.clone(),
            usage: Usage { catalog: catalog.entries(), ..Usage::default() },
            catalog,
            ..*self
        }
    }

    /// Adds empty segments, up to `segment_count`.
    pub fn grow(&mut self, segment_count: u32) {
        self.geometry.segment_count = segment_count;
        self.segments.resize(segment_count as usize);
    }

    /// The pools and the orphaned chunks.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// The store's dimensions.
    pub fn geometry(&self) -> &Geometry {
        &self.geometry
    }

    /// Every segment's row.
    pub fn segments(&self) -> &SegmentTable<SegmentUsage> {
        &self.segments
    }

    /// One segment's row.
    pub fn segment(&self, segment: SegmentId) -> &SegmentUsage {
        &self.segments[segment]
    }

    /// Where each [lane](crate::Stream::lane)'s next commit is due.
    pub fn cursors(&self) -> &[Option<Location>] {
        &self.cursors
    }

    /// The same, of the lanes that have a segment.
    pub fn open_ends(&self) -> impl Iterator<Item = Location> {
        self.cursors.iter().flatten().copied()
    }

    /// Has a lane go on at `offset`, behind what a crash left in its zone.
    pub fn skip_to(&mut self, lane: usize, offset: u32) {
        let cursor = self.cursors[lane].as_mut().expect("the lane has a segment");
        cursor.offset = offset;
        self.segments[cursor.segment].is_scarred = true;
    }

    /// Notes that a checkpoint is written to the segment.
    pub fn note_wear(&mut self, segment: SegmentId) {
        let row = &mut self.segments[segment];
        row.wear = row.wear.saturating_add(1);
    }

    /// Lowers the capacity by a zone that has worn out.
    pub(crate) fn retire(&mut self) {
        self.geometry.spread.retired += 1;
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
        let open = self.open_ends().find(|cursor| cursor.segment == segment);
        open.map_or(self.geometry.segment_bytes, |cursor| cursor.offset)
    }

    /// Notes the next commit of the chain. Its records follow through `apply`.
    pub fn begin(&mut self, commit: &Commit) {
        let row = &mut self.segments[commit.at.segment];
        if commit.opens_segment() {
            debug_assert_eq!(row.records, 0, "a segment with live records was reused");
            self.opened += 1;
            *row = SegmentUsage {
                generation: commit.generation,
                ordinal: self.opened,
                wear: row.wear.saturating_add(1),
                ..SegmentUsage::default()
            };
        }
        row.last_commit = commit.last;
        self.cursors[commit.lane()] = Some(commit.end(&self.geometry));
        self.last = commit.last;
    }

    /// Notes an effect of the commit that was begun last.
    #[inline]
    pub fn apply(&mut self, effect: &Effect) {
        effect.adds.inspect(|&new| self.add(new, effect));
        effect.removes.inspect(|&old| self.remove(old));
        if let Some(Cleared { bit, is_alone }) = self.catalog.apply(effect) {
            for row in self.segments.used_mut().filter(|row| row.pools & bit != 0) {
                row.cleared = self.last;
                row.pools &= if is_alone { !bit } else { !0 };
            }
        }
        self.usage.catalog = self.catalog.entries();
    }

    fn add(&mut self, record: RecordRef, &Effect { pool, expiry_ms, .. }: &Effect) {
        let live_bytes = self.geometry.live_bytes(record.footprint);
        let row = &mut self.segments[self.geometry.location(record.address).segment];
        row.pools |= self.catalog.bits(pool);
        row.records += 1;
        row.live_bytes += live_bytes as u32;
        if expiry_ms != 0 {
            if row.earliest_expiry_ms == 0 || expiry_ms < row.earliest_expiry_ms {
                row.earliest_expiry_ms = expiry_ms;
            }
            row.latest_expiry_ms = row.latest_expiry_ms.max(expiry_ms);
        }
        self.usage.keys += 1;
        self.usage.live_bytes += live_bytes;
    }

    /// The charge of a record of unknown size goes with the segment's last.
    fn remove(&mut self, record: RecordRef) {
        let own = self.geometry.live_bytes(record.footprint);
        let row = &mut self.segments[self.geometry.location(record.address).segment];
        row.records -= 1;
        let live_bytes =
            if row.records == 0 { row.live_bytes } else { row.live_bytes.min(own as u32) };
        row.live_bytes -= live_bytes;
        self.usage.keys -= 1;
        self.usage.live_bytes -= u64::from(live_bytes);
    }

    /// Records a sweep of all that the segment held when its row was `before`, and what that found
    /// to expire next.
    pub fn note_sweep(&mut self, segment: SegmentId, before: &SegmentUsage, next_expiry_ms: u64) {
        let row = &mut self.segments[segment];
        if row.last_commit == before.last_commit {
            row.earliest_expiry_ms = next_expiry_ms;
        }
        if row.cleared == before.cleared {
            row.cleared = Sequence(0);
        }
    }
}
