//! Scans: reading the segments in large pieces, and reporting the records that are live.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use udepot_io::{Buffer, position, split_position};
use udepot_log::record::{Header, Kind};
use udepot_log::{Address, Location, checksum};

use super::cursor::ScanCursor;
use super::read::UNREADABLE_VALUE;
use super::{Engine, IoContext};
use crate::generate::Outlet;
use crate::log::{Log, outcome};
use crate::pending::Observer;
use crate::volume::{Part, PoolCell, ReadAhead, Stage, Stretch};
use crate::{Entry, Error, Result, Value, Version};

/// Each read is of another segment.
const READS_IN_FLIGHT: usize = 6;
const LOOKUPS_IN_FLIGHT: usize = 16;
/// How many records are checked against the index while commits wait to be applied.
const RECORDS_PER_PAUSE: usize = 512;
const UNREADABLE: &str =
    "records are unreadable, and the scan has missed them; run `udepot repair`";

pub(crate) struct Scope {
    /// `None` is every pool.
    pub(crate) pool: Option<Arc<PoolCell>>,
    pub(crate) prefix: Vec<u8>,
    pub(crate) checks_values: bool,
}

impl Scope {
    #[inline]
    fn takes(&self, key: &[u8]) -> bool {
        // Comparing with an empty vector's dangling pointer is slow on some processors.
        self.prefix.is_empty() || key.starts_with(&self.prefix)
    }
}

/// A live record. Its bytes share the buffer of their read.
pub(crate) struct Item {
    pub(crate) key: Bytes,
    /// Empty, if it is in chunks.
    pub(crate) value: Bytes,
    pub(crate) header: Header,
    /// By the system's clock.
    pub(crate) expiry_ms: u64,
    pub(crate) at: Location,
}

impl From<Item> for Entry {
    fn from(Item { key, value, header, expiry_ms, .. }: Item) -> Self {
        let value = header.large.is_none().then(|| Value {
            buffer: Buffer::copy_of(&value),
            range: 0..value.len(),
            version: Version::from(header.version()),
            expiry_ms,
            flags: header.flags,
            marks: header.marks,
        });
        Self { key: key.to_vec(), value, value_bytes: header.whole_bytes() }
    }
}

struct Scan<'a> {
    engine: &'a Engine,
    cursor: Arc<ScanCursor>,
    pool: Option<u32>,
    scope: &'a Scope,
    /// Whether deadlines count that the log has not met, since it cannot be written.
    is_overdue: bool,
}

/// A record that was read, and may be live.
struct Candidate {
    fingerprint: u64,
    address: Address,
    header: Header,
    at: Location,
    key: Range<usize>,
}

/// A pool's id, and a key.
type Lookup = (u32, Vec<u8>);

impl Engine {
    /// Sends what each read finds. Damage is an item, and any other error the end.
    pub(crate) async fn scan(
        &self,
        io: &impl IoContext,
        scope: &Scope,
        outlet: Outlet<Vec<Result<Item>>>,
    ) -> Result<()> {
        self.check_open()?;
        let io = io.overlapping();
        let is_due = self.log().peek(|log| log.due_clear(self.stage()).is_some());
        let is_overdue = is_due && !self.meet_deadlines(io).await?;
        if self.stage() == Stage::Decided && !self.log().peek(Log::is_settled) {
            self.log().wait_until_applied().await?;
        }
        let pool = scope.pool.as_ref().map(|pool| pool.id(Stage::Applied)).transpose()?;
        let cursor = ScanCursor::new(self.volume.clone(), pool, self.open_scans.clone())?;
        let scan = Scan { engine: self, cursor, pool, scope, is_overdue };
        outcome(self.log().with(|log| log.subscribe(scan.cursor.clone()))).await?;
        let (mut reads, mut busy, mut lookups) = (ReadAhead::new(), Vec::new(), Vec::new());
        loop {
            self.check_open()?;
            scan.cursor.with(|unvisited| {
                let wanted = LOOKUPS_IN_FLIGHT.saturating_sub(lookups.len());
                lookups.extend(std::iter::from_fn(|| unvisited.next_key()).take(wanted));
                while let Some(stretch) =
                    unvisited.next_stretch(&busy)?.filter(|_| busy.len() < READS_IN_FLIGHT)
                {
                    busy.push(stretch.generation);
                    reads.push(async move { (stretch, self.read_stretch(io, stretch).await) });
                }
                Ok::<_, Error>(())
            })?;
            let items = if lookups.is_empty() {
                let Some((stretch, buffer)) = reads.next().await else { return Ok(()) };
                busy.retain(|&generation| generation != stretch.generation);
                scan.sift(stretch, Bytes::from_owner(buffer?), &mut lookups)
            } else {
                let some = lookups.split_off(lookups.len().saturating_sub(LOOKUPS_IN_FLIGHT));
                let found = join_all(some.into_iter().map(|lookup| scan.look_up(io, lookup))).await;
                found.into_iter().filter_map(Result::transpose).collect()
            };
            outlet.send(items).await;
        }
    }

    /// Bad sectors are zeros in the result, and so show as damage.
    async fn read_stretch(&self, io: &impl IoContext, stretch: Stretch) -> Result<Buffer> {
        let volume = &*self.volume;
        let (start, unit) = (stretch.start(volume), volume.geometry.write_unit_bytes as usize);
        match stretch.read(volume, io).await {
            Err(error) if self.is_bad_sector(io, start, &error).await => {}
            other => return other,
        }
        let mut buffer = Buffer::zeroed(stretch.read_bytes(volume));
        for (number, into) in buffer.chunks_mut(unit).enumerate() {
            match volume.read(io, start.plus(number * unit), unit).await {
                Ok(bytes) => into.copy_from_slice(&bytes),
                Err(error) if self.is_bad_sector(io, start, &error).await => {}
                Err(error) => return Err(error),
            }
        }
        Ok(buffer)
    }

    /// Whether a read near `at` has failed on a device that still reads its first
    /// bytes. A device that has gone must end a scan, or a backup would come out empty.
    pub(crate) async fn is_bad_sector(
        &self,
        io: &impl IoContext,
        at: Location,
        error: &Error,
    ) -> bool {
        let (drive, _) = split_position(self.volume.placement.position(at));
        let unit = self.volume.geometry.write_unit_bytes as usize;
        matches!(error, Error::Io { .. }) && io.read(position(drive, 0), unit).await.is_ok()
    }
}

impl Scan<'_> {
    async fn look_up(&self, io: &impl IoContext, (pool, key): Lookup) -> Result<Option<Item>> {
        if !self.scope.takes(&key) {
            return Ok(None);
        }
        let engine = self.engine;
        let state = engine.key_state(io, engine.volume.key(pool, &key), engine.stage()).await?;
        Ok(state.live.map(|(value, stored)| Item {
            key: key.into(),
            expiry_ms: value.expiry_ms,
            value: value.into(),
            header: stored.header,
            at: engine.volume.geometry.location(stored.place.address),
        }))
    }

    /// The items in one read.
    fn sift(
        &self,
        mut stretch: Stretch,
        bytes: Bytes,
        lookups: &mut Vec<Lookup>,
    ) -> Vec<Result<Item>> {
        let volume = &*self.engine.volume;
        let (candidates, junk) = self.parse(&mut stretch, &bytes);
        let (mut rest, mut live, mut missing) = (&candidates[..], Vec::new(), None);
        loop {
            let some = rest.split_off(..rest.len().min(RECORDS_PER_PAUSE)).expect("counted");
            let from = rest.first().map_or(stretch.from, |next| next.at);
            let _paused = self.engine.writes.pause_applying();
            self.cursor.with(|unvisited| {
                for candidate in some {
                    if volume.is_indexed(candidate.fingerprint, candidate.address)
                        && unvisited.mark_seen(stretch.generation, candidate.at.offset)
                    {
                        let key = &bytes[candidate.key.clone()];
                        let expiry_ms = self.expiry_if_wanted(&candidate.header, key, lookups);
                        live.extend(expiry_ms.map(|expiry_ms| (candidate, expiry_ms)));
                    }
                }
                let start = volume.geometry.first_commit(from.segment);
                missing = missing.or(unvisited.pass(Stretch { from, ..stretch }, junk, start));
            });
            if rest.is_empty() {
                break;
            }
        }
        let mut pools = BTreeMap::new();
        live.retain(|(Candidate { header, .. }, _)| {
            header.kind == Kind::Lost
                || *pools.entry(header.pool).or_insert_with(|| self.is_live_pool(header.pool))
        });
        let item = |(&Candidate { header, at, ref key, .. }, expiry_ms): (&Candidate, u64)| {
            let value = bytes.slice(key.end..key.end + header.value_bytes as usize);
            if header.kind == Kind::Lost {
                return Err(volume.damaged(at, UNREADABLE));
            }
            if self.scope.checks_values
                && (header.is_damaged || checksum(&value) != header.value_checksum)
            {
                return Err(volume.damaged(at, UNREADABLE_VALUE));
            }
            Ok(Item { key: bytes.slice(key.clone()), value, header, expiry_ms, at })
        };
        live.into_iter()
            .map(item)
            .chain(missing.map(|at| Err(volume.damaged(at, UNREADABLE))))
            .collect()
    }

    /// Also returns the first place that was unreadable.
    fn parse(&self, stretch: &mut Stretch, bytes: &[u8]) -> (Vec<Candidate>, Option<Location>) {
        let volume = &*self.engine.volume;
        let (start, geometry) = (stretch.start(volume).offset, &volume.geometry);
        let (mut candidates, mut junk, mut end) = (Vec::new(), None, stretch.until as usize);
        stretch.parse(volume, bytes, |part| match part {
            Part::Record(record, at, _)
                if matches!(record.header.kind, Kind::Value | Kind::Lost) =>
            {
                let fingerprint = volume.fingerprint_of(&record);
                let address = record.place(geometry, at).address;
                let value = (at.offset - start) as usize + record.value_range().start;
                let key = value - record.key.len()..value;
                end = end.max(at.offset as usize + record.bytes());
                if volume.is_fingerprint(fingerprint) {
                    volume.index.prefetch(fingerprint);
                    candidates.push(Candidate {
                        fingerprint,
                        address,
                        header: record.header,
                        at,
                        key,
                    });
                }
            }
            Part::Junk(at) => junk = junk.or(Some(at)),
            Part::Record(..) | Part::Commit(_) => {}
        });
        if stretch.is_empty() {
            // What lies beyond may have been written after the read.
            stretch.from.offset = geometry.to_grains(end) as u32;
        }
        (candidates, junk)
    }

    /// The expiry of a live record, if the record is to be reported.
    fn expiry_if_wanted(
        &self,
        header: &Header,
        key: &[u8],
        lookups: &mut Vec<Lookup>,
    ) -> Option<u64> {
        let (engine, volume) = (self.engine, &*self.engine.volume);
        if header.kind == Kind::Lost {
            return Some(0);
        }
        if self.pool.is_some_and(|wanted| wanted != header.pool) || !self.scope.takes(key) {
            return None;
        }
        let expiry_ms = volume.clock.system_expiry_ms(header.expiry_ms);
        // If a touch was decided in time, the key never expired.
        if expiry_ms.is_none()
            && engine
                .writes
                .claims()
                .may_have_visible_change(volume.key(header.pool, key), engine.log().applied())
            && self.is_live_pool(header.pool)
        {
            lookups.push((header.pool, key.to_vec()));
        }
        expiry_ms
    }

    /// Whether the pool with this id has not been cleared, and is not the pool of chunks.
    fn is_live_pool(&self, id: u32) -> bool {
        let deadline = |log: &Log| Some(log.catalog(Stage::Applied).pool(id)?.settings.clear_at_ms);
        let is_overdue =
            |clear_at_ms| self.is_overdue && self.engine.volume.clock.has_passed(clear_at_ms);
        self.engine.log().peek(deadline).is_some_and(|clear_at_ms| !is_overdue(clear_at_ms))
    }
}

impl Drop for Scan<'_> {
    fn drop(&mut self) {
        let observer: Arc<dyn Observer> = self.cursor.clone();
        self.engine.log().with(|log| log.unsubscribe(&observer));
        self.cursor.close();
    }
}
