//! A scan's cursor: what the scan has yet to visit.
//!
//! A scan must return each record of its snapshot exactly once. It starts with the extents of all
//! segments that have records which are live or held. When the cleaner moves a record that the scan
//! has not reached, the cursor takes over the copy. So each record is in exactly one place until the
//! scan has seen it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use udepot_log::{Location, SegmentId, Sequence, UsageTable};

use super::held::HeldRecords;
use crate::volume::Stretch;

/// An extent, with the slack of its queue.
const EXTENT_BYTES: u64 = 16;

#[derive(Default)]
pub(super) struct ScanCursor {
    /// By the segment's generation.
    segments: BTreeMap<Sequence, SegmentRest>,
    extents: usize,
}

/// What is left to visit of one segment.
struct SegmentRest {
    segment: SegmentId,
    /// The records that start in these extents are still to be seen. The extents are in order.
    extents: VecDeque<Range<u32>>,
    /// How many of those are live or held. Any that are left when all has been read are unreadable.
    live: u32,
    /// As in [`Stretch`].
    end: u32,
    last: Sequence,
    needs: usize,
    junk: Option<Location>,
    /// Whether the last record that the cleaner moved here was taken over.
    is_following: bool,
}

impl SegmentRest {
    fn new(segment: SegmentId) -> Self {
        let (extents, last) = Default::default();
        Self { segment, extents, live: 0, end: 0, last, needs: 0, junk: None, is_following: false }
    }

    fn covers(&self, offset: u32) -> bool {
        let position = self.extents.partition_point(|extent| extent.end <= offset);
        self.extents.get(position).is_some_and(|extent| extent.contains(&offset))
    }
}

impl ScanCursor {
    /// A cursor over the segments that may have records of the pool with this id, or of any pool.
    pub(super) fn new(table: &UsageTable, held: &HeldRecords, pool: Option<u32>) -> Self {
        let geometry = table.geometry();
        // A pool that was cleared since the snapshot has lost its bits.
        let bits = pool.map(|pool| table.catalog().bits(pool)).filter(|&bits| bits != 0);
        let mut segments = BTreeMap::new();
        for (segment, row) in geometry.segments().zip(table.segments().iter()) {
            let held = held.count_in(segment);
            if held > 0 || row.records > 0 && bits.is_none_or(|bits| row.pools & bits != 0) {
                let end = table.written_bytes(segment);
                let extents = std::iter::once(geometry.first_commit(segment).offset..end).collect();
                let (live, last) = (row.records + held, row.last_commit);
                let rest = SegmentRest { extents, live, end, last, ..SegmentRest::new(segment) };
                segments.insert(row.generation, rest);
            }
        }
        Self { extents: segments.len(), segments }
    }

    pub(super) fn resident_bytes(&self) -> u64 {
        self.extents as u64 * EXTENT_BYTES
    }

    /// Whether the record at `offset` is still to be seen.
    pub(super) fn covers(&self, generation: Sequence, offset: u32) -> bool {
        self.segments.get(&generation).is_some_and(|rest| rest.covers(offset))
    }

    /// Marks as seen the live or held record at `offset`. Returns whether it was still to be seen.
    pub(super) fn mark_seen(&mut self, generation: Sequence, offset: u32) -> bool {
        let rest = self.segments.get_mut(&generation).filter(|rest| rest.covers(offset));
        let Some(rest) = rest else { return false };
        rest.live -= 1;
        if rest.live == 0 {
            self.extents -= rest.extents.len();
            self.segments.remove(&generation);
        }
        true
    }

    /// Notes a record that the cleaner has moved to `at`, and takes it over if it is unvisited.
    pub(super) fn arrive(
        &mut self,
        generation: Sequence,
        at: Location,
        end: u32,
        is_unvisited: bool,
    ) {
        if !is_unvisited {
            self.segments.entry(generation).and_modify(|rest| rest.is_following = false);
            return;
        }
        let rest = self.segments.entry(generation).or_insert_with(|| SegmentRest::new(at.segment));
        (rest.live, rest.end, rest.last) = (rest.live + 1, end, Sequence(u64::MAX));
        match rest.extents.back_mut() {
            Some(extent) if rest.is_following => extent.end = at.offset + 1,
            _ => {
                rest.extents.push_back(at.offset..at.offset + 1);
                self.extents += 1;
            }
        }
        rest.is_following = true;
    }

    /// The next stretch to read, of a segment whose generation is not among the `busy`.
    pub(super) fn next_stretch(&self, busy: &[Sequence]) -> Option<Stretch> {
        // The oldest are the likeliest to be cleaned next.
        let mut idle = self.segments.iter().filter(|(generation, _)| !busy.contains(generation));
        idle.next().map(|(&generation, rest)| {
            let (offset, until) = (rest.extents[0].start, rest.extents[rest.extents.len() - 1].end);
            let SegmentRest { segment, end, last, needs, .. } = *rest;
            Stretch { generation, from: Location { segment, offset }, until, end, last, needs }
        })
    }

    /// Marks as seen all of a segment that lies before the stretch. If that was all, and live records
    /// are missing, returns where they were likeliest: at the first junk, or else at the segment's `start`.
    pub(super) fn pass(
        &mut self,
        stretch: Stretch,
        junk: Option<Location>,
        start: Location,
    ) -> Option<Location> {
        let Stretch { generation, from, needs, .. } = stretch;
        let rest = self.segments.get_mut(&generation)?;
        (rest.needs, rest.junk) = (needs, rest.junk.or(junk));
        let passed = rest.extents.partition_point(|extent| extent.end <= from.offset);
        self.extents -= rest.extents.drain(..passed).len();
        if let Some(first) = rest.extents.front_mut() {
            first.start = first.start.max(from.offset);
            return None;
        }

        self.segments.remove(&generation).map(|rest| rest.junk.unwrap_or(start))
    }
}

#[test]
fn moves_to_one_device_do_not_make_a_scan_expect_those_to_another() {
    let mut scan = ScanCursor::default();
    for (segment, offset, is_unvisited) in
        [(1, 8, true), (1, 16, false), (2, 8, true), (1, 24, true)]
    {
        let at = Location { segment: SegmentId(segment), offset };
        scan.arrive(Sequence(segment.into()), at, offset + 8, is_unvisited);
    }
    assert_eq!(
        [8, 16, 24].map(|offset| scan.segments[&Sequence(1)].covers(offset)),
        [true, false, true]
    );
}
