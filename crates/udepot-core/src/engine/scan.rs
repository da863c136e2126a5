//! Scans: reading the segments in large pieces, and reporting the records that are live.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use udepot_io::{Buffer, position, split_position};
use udepot_log::record::{Header, Kind};
use udepot_log::{Location, checksum};

use super::read::UNREADABLE_VALUE;
use super::{Engine, IoContext};
use crate::generate::Outlet;
use crate::log::{Log, ScanId, Sighting};
use crate::volume::{Part, PoolCell, ReadAhead, Stage, Stretch};
use crate::{Entry, Error, Result, Value, Version};

/// Each is of another segment.
const READS_IN_FLIGHT: usize = 6;
const LOOKUPS_IN_FLIGHT: usize = 16;
/// How many records are checked against the index in one hold of the log's lock.
const RECORDS_PER_LOCK: usize = 512;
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
    id: ScanId,
    pool: Option<u32>,
    scope: &'a Scope,
    /// Whether deadlines count that the log has not met, since it cannot be written.
    is_overdue: bool,
}

/// A record that was read, and may be live.
struct Candidate {
    sighting: Sighting,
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
        let is_due = self.log.lock().due(self.stage()).is_some();
        let is_overdue = is_due && !self.meet_deadlines(io).await?;
        if self.stage() == Stage::Decided && !self.log.lock().is_settled() {
            self.landing().await?;
        }
        let (id, pool) = self.with_log(|log| {
            let pool = scope.pool.as_ref().map(|pool| pool.id(Stage::Landed)).transpose()?;
            log.begin_scan(pool).map(|id| (id, pool))
        })?;
        let scan = Scan { engine: self, id, pool, scope, is_overdue };
        let (mut reads, mut busy, mut lookups) = (ReadAhead::new(), Vec::new(), Vec::new());
        loop {
            self.check_open()?;
            self.with_log(|log| {
                let wanted = LOOKUPS_IN_FLIGHT.saturating_sub(lookups.len());
                lookups.extend(std::iter::from_fn(|| log.next_detour(id)).take(wanted));
                while let Some(stretch) =
                    log.next_stretch(id, &busy)?.filter(|_| busy.len() < READS_IN_FLIGHT)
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
        let snapshot = engine.snapshot(io, engine.volume.key(pool, &key), engine.stage()).await?;
        Ok(snapshot.live.map(|(value, stored)| Item {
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
            let some = rest.split_off(..rest.len().min(RECORDS_PER_LOCK)).expect("counted");
            let from = rest.first().map_or(stretch.from, |next| next.at);
            self.engine.with_log(|log| {
                for candidate in some {
                    if log.sight(self.id, stretch.generation, &candidate.sighting) {
                        let key = &bytes[candidate.key.clone()];
                        let expiry_ms = self.judge(log, &candidate.header, key, lookups);
                        live.extend(expiry_ms.map(|expiry_ms| (candidate, expiry_ms)));
                    }
                }
                missing = missing.or(log.pass(self.id, Stretch { from, ..stretch }, junk));
            });
            if rest.is_empty() {
                break;
            }
        }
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
                let sighting = Sighting { fingerprint, place: record.place(geometry, at) };
                let value = (at.offset - start) as usize + record.value_range().start;
                let key = value - record.key.len()..value;
                end = end.max(at.offset as usize + record.bytes());
                if volume.is_fingerprint(fingerprint) {
                    volume.index.prefetch(fingerprint);
                    candidates.push(Candidate { sighting, header: record.header, at, key });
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

    /// The expiry of a live record, if it is to be reported.
    fn judge(
        &self,
        log: &Log,
        header: &Header,
        key: &[u8],
        lookups: &mut Vec<Lookup>,
    ) -> Option<u64> {
        let volume = &*self.engine.volume;
        if header.kind == Kind::Lost {
            return Some(0);
        }
        let pool = log.usage_table.catalog().pool(header.pool)?;
        if self.pool.is_some_and(|wanted| wanted != header.pool)
            || !self.scope.takes(key)
            || self.is_overdue && volume.clock.has_passed(pool.settings.clear_at_ms)
        {
            return None;
        }
        let expiry_ms = volume.clock.system_expiry_ms(header.expiry_ms);
        // A touch that was decided in time means that it never expired.
        if expiry_ms.is_none() && log.is_pending(volume.key(header.pool, key)) {
            lookups.push((header.pool, key.to_vec()));
        }
        expiry_ms
    }
}

impl Drop for Scan<'_> {
    fn drop(&mut self) {
        self.engine.with_log(|log| log.end_scan(self.id));
    }
}
