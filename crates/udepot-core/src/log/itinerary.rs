//! What each scan has yet to visit.
//!
//! A scan starts with every live record, as stretches of segments. Whenever one that it has not
//! reached is replaced, it takes over the successor: a moved record by its new place, and a user's
//! write by its key. So a key is always in exactly one place until it is seen, and nothing is pinned.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use udepot_log::record::RecordRef;
use udepot_log::{CHUNK_POOL, Effect, Location, SegmentId, Sequence, Stream, UNKNOWN_POOL};

use super::Log;
use super::flights::FlightId;
use crate::trace::reached;
use crate::volume::Stretch;
use crate::{Error, Interruption, MAX_SCANS, Result};

/// The most that one scan keeps of keys that were overwritten ahead of it, and of moved records.
/// All of them also share a budget.
const MAX_BYTES: usize = 32 << 20;
/// A stretch, with the slack of its queue.
const EXTENT_BYTES: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct ScanId(usize);

/// A record that a scan has read.
pub(crate) struct Sighting {
    pub(crate) fingerprint: u64,
    pub(crate) place: RecordRef,
}

pub(super) struct Itinerary {
    /// `None` is every pool.
    pool: Option<u32>,
    /// By the segment's generation.
    stops: BTreeMap<Sequence, Stop>,
    /// Keys to look up, each after its pool and its length.
    detours: VecDeque<u8>,
    extents: usize,
    is_overtaken: bool,
}

struct Stop {
    segment: SegmentId,
    /// In order. The live records that start in them are still to be seen.
    extents: VecDeque<Range<u32>>,
    /// How many those are. Any that are left when all has been read are unreadable.
    live: u32,
    /// As in [`Stretch`].
    end: u32,
    last: Sequence,
    needs: usize,
    junk: Option<Location>,
    /// Whether the last record that the cleaner moved here was taken over.
    is_following: bool,
}

impl Stop {
    fn new(segment: SegmentId) -> Self {
        let (extents, last) = Default::default();
        Self { segment, extents, live: 0, end: 0, last, needs: 0, junk: None, is_following: false }
    }

    fn covers(&self, offset: u32) -> bool {
        let position = self.extents.partition_point(|extent| extent.end <= offset);
        self.extents.get(position).is_some_and(|extent| extent.contains(&offset))
    }
}

impl Itinerary {
    fn wants(&self, pool: u32) -> bool {
        pool == UNKNOWN_POOL || self.pool.map_or(pool != CHUNK_POOL, |wanted| wanted == pool)
    }

    /// Strikes off the live record at `offset`. Returns whether it was still to be seen.
    fn strike(&mut self, generation: Sequence, offset: u32) -> bool {
        let stop = self.stops.get_mut(&generation).filter(|stop| stop.covers(offset));
        let Some(stop) = stop else { return false };
        stop.live -= 1;
        if stop.live == 0 {
            self.extents -= stop.extents.len();
            self.stops.remove(&generation);
        }
        true
    }

    /// Notes a record that the cleaner has moved to `at`, and takes it over if it is owed.
    fn arrive(&mut self, generation: Sequence, at: Location, end: u32, is_owed: bool) {
        if !is_owed {
            self.stops.entry(generation).and_modify(|stop| stop.is_following = false);
            return;
        }
        let stop = self.stops.entry(generation).or_insert_with(|| Stop::new(at.segment));
        (stop.live, stop.end, stop.last) = (stop.live + 1, end, Sequence(u64::MAX));
        match stop.extents.back_mut() {
            Some(extent) if stop.is_following => extent.end = at.offset + 1,
            _ => {
                stop.extents.push_back(at.offset..at.offset + 1);
                self.extents += 1;
            }
        }
        stop.is_following = true;
    }
}

impl Log {
    /// Starts a scan of all that has landed in the pool with this id, or in every pool.
    pub(crate) fn begin_scan(&mut self, pool: Option<u32>) -> Result<ScanId> {
        if self.scans.len() >= MAX_SCANS {
            return Err(Error::TooManyScans { limit: MAX_SCANS as u64 });
        }
        let (geometry, bits) = (
            self.usage_table.geometry(),
            pool.map_or(!0, |pool| self.usage_table.catalog().bits(pool)),
        );
        let rows = geometry.segments().zip(self.usage_table.segments().iter());
        let stops: BTreeMap<_, _> = rows
            .filter(|(_, row)| row.records > 0 && row.pools & bits != 0)
            .map(|(segment, row)| {
                let end = self.usage_table.written_bytes(segment);
                let extents = std::iter::once(geometry.first_commit(segment).offset..end).collect();
                let (live, last) = (row.records, row.last_commit);
                (row.generation, Stop { extents, live, end, last, ..Stop::new(segment) })
            })
            .collect();
        Ok(ScanId(self.scans.insert(Itinerary {
            pool,
            extents: stops.len(),
            stops,
            detours: VecDeque::new(),
            is_overtaken: false,
        })))
    }

    pub(crate) fn end_scan(&mut self, scan: ScanId) {
        self.scans.remove(scan.0);
    }

    /// Tells every scan of an effect that is about to land.
    pub(super) fn follow(&mut self, effect: &Effect, flight: Option<FlightId>, stream: Stream) {
        let Some(old) = effect.removes else { return };
        let (geometry, usage_table) = (&self.volume.geometry, &self.usage_table);
        let from = geometry.location(old.address);
        let limit = MAX_BYTES.min(self.volume.budget.scan_bytes as usize / self.scans.len());
        for (_, scan) in &mut self.scans {
            let is_owed = scan.strike(usage_table.segment(from.segment).generation, from.offset)
                && scan.wants(effect.pool);
            let Some(new) = effect.adds else { continue };
            if stream == Stream::Cold {
                reached("a scan follows a record that the cleaner moves", || is_owed);
                let to = geometry.location(new.address);
                let end = (to.offset + new.footprint).min(geometry.segment_bytes);
                scan.arrive(usage_table.segment(to.segment).generation, to, end, is_owed);
            } else if is_owed {
                reached("a scan follows a key that is overwritten", || true);
                let key = &self.flights[flight.expect("a user's write has one")].key;
                scan.detours
                    .extend([effect.pool, key.len() as u32].map(u32::to_le_bytes).as_flattened());
                scan.detours.extend(key);
            }
            if scan.detours.capacity() + scan.extents * EXTENT_BYTES > limit {
                (scan.stops, scan.detours) = Default::default();
                (scan.extents, scan.is_overtaken) = (0, true);
            }
        }
    }

    /// The next stretch to read, of a segment whose generation is not among the `busy`.
    pub(crate) fn next_stretch(&self, scan: ScanId, busy: &[Sequence]) -> Result<Option<Stretch>> {
        let scan = &self.scans[scan.0];
        if scan.is_overtaken {
            return Err(Error::Interrupted { cause: Interruption::Overtaken });
        }
        // The oldest are the likeliest to be cleaned next.
        let mut idle = scan.stops.iter().filter(|(generation, _)| !busy.contains(generation));
        Ok(idle.next().map(|(&generation, stop)| {
            let (offset, until) = (stop.extents[0].start, stop.extents[stop.extents.len() - 1].end);
            let Stop { segment, end, last, needs, .. } = *stop;
            Stretch { generation, from: Location { segment, offset }, until, end, last, needs }
        }))
    }

    /// The next key to look up, and its pool.
    pub(crate) fn next_detour(&mut self, scan: ScanId) -> Option<(u32, Vec<u8>)> {
        let detours = &mut self.scans[scan.0].detours;
        let mut word = || {
            let bytes = [
                detours.pop_front()?,
                detours.pop_front()?,
                detours.pop_front()?,
                detours.pop_front()?,
            ];
            Some(u32::from_le_bytes(bytes))
        };
        let (pool, bytes) = (word()?, word()?);
        Some((pool, detours.drain(..bytes as usize).collect()))
    }

    /// Whether a record that was read is the scan's to report. If so, it is not waited for again.
    #[inline]
    pub(crate) fn sight(&mut self, scan: ScanId, generation: Sequence, record: &Sighting) -> bool {
        let Sighting { fingerprint, place: RecordRef { address, .. } } = *record;
        self.volume.is_indexed(fingerprint, address)
            && self.scans[scan.0].strike(generation, self.volume.geometry.location(address).offset)
    }

    /// Strikes off all of a segment that lies before the stretch. If that was all, and live records
    /// are missing, returns where they were likeliest.
    pub(crate) fn pass(
        &mut self,
        scan: ScanId,
        Stretch { generation, from, needs, .. }: Stretch,
        junk: Option<Location>,
    ) -> Option<Location> {
        let scan = &mut self.scans[scan.0];
        let stop = scan.stops.get_mut(&generation)?;
        (stop.needs, stop.junk) = (needs, stop.junk.or(junk));
        let passed = stop.extents.partition_point(|extent| extent.end <= from.offset);
        scan.extents -= stop.extents.drain(..passed).len();
        if let Some(first) = stop.extents.front_mut() {
            first.start = first.start.max(from.offset);
            return None;
        }
        let start = self.volume.geometry.first_commit(from.segment);
        scan.stops.remove(&generation).map(|stop| stop.junk.unwrap_or(start))
    }
}

#[test]
fn moves_to_one_device_do_not_make_a_scan_owe_those_to_another() {
    let (stops, detours) = Default::default();
    let mut scan = Itinerary { pool: None, stops, detours, extents: 0, is_overtaken: false };
    for (segment, offset, is_owed) in [(1, 8, true), (1, 16, false), (2, 8, true), (1, 24, true)] {
        let at = Location { segment: SegmentId(segment), offset };
        scan.arrive(Sequence(segment.into()), at, offset + 8, is_owed);
    }
    assert_eq!(
        [8, 16, 24].map(|offset| scan.stops[&Sequence(1)].covers(offset)),
        [true, false, true]
    );
}
