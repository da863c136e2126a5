//! A scan's cursor: what the scan has yet to visit.
//!
//! A scan must return each live record exactly once, and pins nothing. It starts with the extents of
//! all segments that hold live records, and [observes](Observer) the log. When a record that it has
//! not reached is replaced, it takes over the successor: a moved record by its new place, and a
//! user's write by its key. So each key is in exactly one place until the scan has seen it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use udepot_log::commit::Commit;
use udepot_log::{CHUNK_POOL, Location, SegmentId, Sequence, Stream, UNKNOWN_POOL, UsageTable};

use crate::pending::{Change, Observer};
use crate::sync::Mutex;
use crate::trace::reached;
use crate::volume::{Stretch, Volume};
use crate::{Error, Interruption, MAX_SCANS, Result};

/// The most that one scan keeps of keys that were overwritten ahead of it, and of moved records.
/// All scans also share a budget.
const MAX_BYTES: usize = 32 << 20;
/// An extent, with the slack of its queue.
const EXTENT_BYTES: usize = 16;

/// The cursor of one scan, which the scan shares with the threads that apply commits.
pub(super) struct ScanCursor {
    volume: Arc<Volume>,
    /// `None` is every pool.
    pool: Option<u32>,
    /// How many scans the store has, this one included.
    open_scans: Arc<AtomicUsize>,
    unvisited: Mutex<Unvisited>,
}

#[derive(Default)]
pub(super) struct Unvisited {
    /// By the segment's generation.
    segments: BTreeMap<Sequence, SegmentRest>,
    /// Keys to look up, each after its pool and its length.
    keys: VecDeque<u8>,
    extents: usize,
    is_overtaken: bool,
}

/// What is left to visit of one segment.
struct SegmentRest {
    segment: SegmentId,
    /// The live records that start in these extents are still to be seen. The extents are in order.
    extents: VecDeque<Range<u32>>,
    /// The number of those records. Any that are left when all has been read are unreadable.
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

impl Unvisited {
    /// Marks as seen the live record at `offset`. Returns whether it was still to be seen.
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
    fn arrive(&mut self, generation: Sequence, at: Location, end: u32, is_unvisited: bool) {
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
    pub(super) fn next_stretch(&self, busy: &[Sequence]) -> Result<Option<Stretch>> {
        if self.is_overtaken {
            return Err(Error::Interrupted { cause: Interruption::Overtaken });
        }
        // The oldest are the likeliest to be cleaned next.
        let mut idle = self.segments.iter().filter(|(generation, _)| !busy.contains(generation));
        Ok(idle.next().map(|(&generation, rest)| {
            let (offset, until) = (rest.extents[0].start, rest.extents[rest.extents.len() - 1].end);
            let SegmentRest { segment, end, last, needs, .. } = *rest;
            Stretch { generation, from: Location { segment, offset }, until, end, last, needs }
        }))
    }

    /// The next key to look up, and its pool.
    pub(super) fn next_key(&mut self) -> Option<(u32, Vec<u8>)> {
        let keys = &mut self.keys;
        let mut word = || {
            let bytes =
                [keys.pop_front()?, keys.pop_front()?, keys.pop_front()?, keys.pop_front()?];
            Some(u32::from_le_bytes(bytes))
        };
        let (pool, bytes) = (word()?, word()?);
        Some((pool, keys.drain(..bytes as usize).collect()))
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

impl ScanCursor {
    /// A cursor for the pool with this id, or for every pool. It is empty until the log starts it.
    pub(super) fn new(
        volume: Arc<Volume>,
        pool: Option<u32>,
        open_scans: Arc<AtomicUsize>,
    ) -> Result<Arc<Self>> {
        let one_more = |count| (count < MAX_SCANS).then_some(count + 1);
        let too_many = Error::TooManyScans { limit: MAX_SCANS as u64 };
        open_scans.fetch_update(Relaxed, Relaxed, one_more).or(Err(too_many))?;
        Ok(Arc::new(Self { volume, pool, open_scans, unvisited: Mutex::default() }))
    }

    pub(super) fn with<T>(&self, act: impl FnOnce(&mut Unvisited) -> T) -> T {
        act(&mut self.unvisited.lock())
    }

    /// Makes room for another scan.
    pub(super) fn close(&self) {
        self.open_scans.fetch_sub(1, Relaxed);
    }

    fn wants(&self, pool: u32) -> bool {
        pool == UNKNOWN_POOL || self.pool.map_or(pool != CHUNK_POOL, |wanted| wanted == pool)
    }
}

impl Observer for ScanCursor {
    fn start(&self, table: &UsageTable) {
        let geometry = table.geometry();
        let bits = self.pool.map_or(!0, |pool| table.catalog().bits(pool));
        let rows = geometry.segments().zip(table.segments().iter());
        let segments: BTreeMap<_, _> = rows
            .filter(|(_, row)| row.records > 0 && row.pools & bits != 0)
            .map(|(segment, row)| {
                let end = table.written_bytes(segment);
                let extents = std::iter::once(geometry.first_commit(segment).offset..end).collect();
                let (live, last) = (row.records, row.last_commit);
                (
                    row.generation,
                    SegmentRest { extents, live, end, last, ..SegmentRest::new(segment) },
                )
            })
            .collect();
        *self.unvisited.lock() =
            Unvisited { extents: segments.len(), segments, ..Unvisited::default() };
    }

    fn observe(&self, commit: &Commit, changes: &[Change]) {
        let (volume, unvisited) = (&*self.volume, &mut *self.unvisited.lock());
        let share = volume.budget.scan_bytes as usize / self.open_scans.load(Relaxed).max(1);
        for Change { effect, claim, .. } in changes {
            let Some(old) = effect.removes else { continue };
            let from = volume.geometry.location(old.address);
            let is_unvisited = unvisited.mark_seen(volume.generation(from.segment), from.offset)
                && self.wants(effect.pool);
            let Some(new) = effect.adds else { continue };
            if commit.stream == Stream::Cold {
                reached("a scan follows a record that the cleaner moves", || is_unvisited);
                let to = volume.geometry.location(new.address);
                let end = volume.geometry.span(new.address, usize::MAX, 1).end;
                unvisited.arrive(commit.generation, to, end, is_unvisited);
            } else if is_unvisited {
                reached("a scan follows a key that is overwritten", || true);
                let key = claim.as_ref().expect("a user's write has a claim").key().bytes;
                unvisited
                    .keys
                    .extend([effect.pool, key.len() as u32].map(u32::to_le_bytes).as_flattened());
                unvisited.keys.extend(key);
            }
            if unvisited.keys.capacity() + unvisited.extents * EXTENT_BYTES > share.min(MAX_BYTES) {
                *unvisited = Unvisited { is_overtaken: true, ..Unvisited::default() };
            }
        }
    }
}

#[test]
fn moves_to_one_device_do_not_make_a_scan_expect_those_to_another() {
    let mut scan = Unvisited::default();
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
