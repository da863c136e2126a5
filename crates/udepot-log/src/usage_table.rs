//! The segment usage table: what each segment holds, as of the last commit that was applied.
//!
//! A running store and recovery both update the table in the log's order. So a checkpoint's copy of
//! the table, and a replay of the later commits, give what the store had.

use crate::checkpoint::{Packing, Summary};
use crate::commit::Commit;
use crate::delta::{Added, earlier_expiry};
use crate::{
    Catalog, Cleared, Effect, Geometry, Location, SegmentId, SegmentTable, Sequence, UsageDelta,
};

/// One segment's row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SegmentUsage {
    /// The number of the segment's first commit. Zero if it never had a commit.
    pub generation: Sequence,
    /// The last number in the segment. While that number is above the checkpoint's cut, replay needs the segment.
    pub last_commit: Sequence,
    /// How many segments were opened before this one. Age is measured by the ordinal, because
    /// sequence numbers jump at a restart.
    pub ordinal: u64,
    /// No live record expires before this. Zero if none expires.
    pub earliest_expiry_ms: u64,
    /// No live record that expires does so after this.
    pub latest_expiry_ms: u64,
    /// The [`Catalog::bits`] of the records' pools, without those of cleared records.
    pub pools: u64,
    /// The last clear that may have left records in the segment. Zero once they have been swept.
    pub cleared: Sequence,
    /// What the live records count against the capacity.
    pub live_bytes: u32,
    /// The number of live records.
    pub records: u32,
    /// How often the segment was taken, for the log or a checkpoint.
    pub wear: u32,
    /// Whether the segment is a zone with writes that never counted, because of a crash. A zone
    /// cannot be overwritten, so they stay.
    pub is_scarred: bool,
}

/// How much of the store is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Entries in the index.
    pub keys: u64,
    /// What the entries' records count against the capacity.
    pub live_bytes: u64,
    /// The [`Catalog::checkpoint_bytes`].
    pub catalog_bytes: u64,
}

impl Usage {
    /// The most that the catalog and the index take in a checkpoint.
    #[inline]
    pub fn checkpoint_bytes(self, geometry: &Geometry) -> u64 {
        self.catalog_bytes + Packing::most_bytes(geometry, self.keys)
    }

    /// The live bytes, and room for two checkpoints.
    #[inline]
    pub fn bytes(self, geometry: &Geometry) -> u64 {
        self.live_bytes + 2 * self.checkpoint_bytes(geometry)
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
            catalog_bytes: catalog.checkpoint_bytes(),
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
            usage: Usage { catalog_bytes: catalog.checkpoint_bytes(), ..Usage::default() },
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

    /// As [`Catalog::set_order_bytes`].
    pub fn set_order_bytes(&mut self, bytes: u64) {
        self.catalog.set_order_bytes(bytes);
        self.usage.catalog_bytes = self.catalog.checkpoint_bytes();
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

    /// The [`cursors`](Self::cursors) of the lanes that have an open segment.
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

    /// The last number that was applied.
    pub fn last(&self) -> Sequence {
        self.last
    }

    /// How much is taken.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// As [`Usage::checkpoint_bytes`].
    pub fn checkpoint_bytes(&self) -> u64 {
        self.usage.checkpoint_bytes(&self.geometry)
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

    /// Moves on to the next commit of the chain, whose effects are then applied.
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

    /// Applies an effect of the commit that was begun last.
    #[inline]
    pub fn apply(&mut self, effect: &Effect) {
        if let Some((new, added)) = effect.adds.zip(Added::by(effect, &self.geometry)) {
            let segment = self.geometry.location(new.address).segment;
            self.add(segment, added, self.catalog.bits(effect.pool));
        }
        if let Some(old) = effect.removes {
            let segment = self.geometry.location(old.address).segment;
            self.remove(segment, self.geometry.live_bytes(old.footprint) as u32);
        }
        if let Some(cleared) = self.catalog.apply(effect) {
            mark_cleared(&mut self.segments, cleared, self.last);
        }
        self.usage.catalog_bytes = self.catalog.checkpoint_bytes();
    }

    /// Applies a group of effects of the commit that was begun last, which lies in `segment`.
    pub fn apply_delta(&mut self, segment: SegmentId, delta: &UsageDelta) {
        let pools = delta.written_pools().fold(0, |bits, id| bits | self.catalog.bits(id));
        self.add(segment, delta.added, pools);
        delta.removed.iter().for_each(|&(segment, live_bytes)| self.remove(segment, live_bytes));
        self.catalog
            .apply_delta(delta, |cleared| mark_cleared(&mut self.segments, cleared, self.last));
        self.usage.catalog_bytes = self.catalog.checkpoint_bytes();
    }

    #[inline]
    fn add(&mut self, segment: SegmentId, added: Added, pools: u64) {
        let row = &mut self.segments[segment];
        row.pools |= pools;
        row.records += added.records;
        row.live_bytes += added.live_bytes;
        row.earliest_expiry_ms = earlier_expiry(row.earliest_expiry_ms, added.earliest_expiry_ms);
        row.latest_expiry_ms = row.latest_expiry_ms.max(added.latest_expiry_ms);
        self.usage.keys += u64::from(added.records);
        self.usage.live_bytes += u64::from(added.live_bytes);
    }

    /// The size of an unreadable record is unknown, so its bytes go with the segment's last record.
    #[inline]
    fn remove(&mut self, segment: SegmentId, live_bytes: u32) {
        let row = &mut self.segments[segment];
        row.records -= 1;
        let freed = if row.records == 0 { row.live_bytes } else { row.live_bytes.min(live_bytes) };
        row.live_bytes -= freed;
        self.usage.keys -= 1;
        self.usage.live_bytes -= u64::from(freed);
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

/// Has the cleaner sweep the segments that may hold keys of a pool which was cleared at `sequence`.
fn mark_cleared(segments: &mut SegmentTable<SegmentUsage>, cleared: Cleared, sequence: Sequence) {
    let Cleared { bit, is_alone } = cleared;
    for row in segments.used_mut().filter(|row| row.pools & bit != 0) {
        row.cleared = sequence;
        row.pools &= if is_alone { !bit } else { !0 };
    }
}
