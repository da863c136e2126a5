//! Scans: reading the segments in large pieces, and reporting the records of a snapshot.

use bytes::Bytes;
use udepot_io::{Buffer, position, split_position};
use udepot_log::record::{Header, Kind};
use udepot_log::{Location, Sequence, checksum};
use udepot_types::sync::Mutex;

use super::read::UNREADABLE_VALUE;
use super::{Engine, IoContext, PoolSnapshot, Snapshot};
use crate::generate::Outlet;
use crate::snapshot::{Opening, Purpose, ScannedRecord};
use crate::volume::{Part, ReadAhead, Reader, Stage, Stored, Stretch};
use crate::{Entry, Error, Result, Value};

/// Each read is of another segment.
const READS_IN_FLIGHT: usize = 6;
/// The same for each of several threads that share a scan.
const SHARED_READS_IN_FLIGHT: usize = 3;
/// How many records are checked against the index while commits wait to be applied.
const RECORDS_PER_PAUSE: usize = 512;
const UNREADABLE: &str =
    "records are unreadable, and the scan has missed them; run `udepot repair`";

pub(crate) struct ScanOptions {
    pub(crate) prefix: Vec<u8>,
    pub(crate) checks_values: bool,
}

impl ScanOptions {
    #[inline]
    fn takes(&self, key: &[u8]) -> bool {
        // Comparing with an empty vector's dangling pointer is slow on some processors.
        self.prefix.is_empty() || key.starts_with(&self.prefix)
    }
}

/// A record that a scan has found. Its bytes share the buffer of their read.
pub(crate) struct Item {
    /// The key, and then the value.
    bytes: Bytes,
    pub(crate) stored: Stored,
    /// By the system's clock.
    pub(crate) expiry_ms: u64,
}

impl Item {
    /// The key and the value. A value that is in chunks is empty.
    #[inline]
    pub(crate) fn parts(&self) -> (&[u8], &[u8]) {
        self.bytes.split_at(self.bytes.len() - self.stored.header.value_bytes as usize)
    }

    #[inline]
    pub(crate) fn key(&self) -> &[u8] {
        self.parts().0
    }
}

impl From<Item> for Entry {
    fn from(item @ Item { stored: Stored { header, .. }, expiry_ms, .. }: Item) -> Self {
        let (key, value) = item.parts();
        let value =
            header.large.is_none().then(|| Value::of(&header, Buffer::copy_of(value), expiry_ms));
        Self { key: key.to_vec(), value, value_bytes: header.whole_bytes() }
    }
}

/// The generations of the segments that a scan is reading.
pub(crate) type BusySegments = Mutex<Vec<Sequence>>;

struct Scan<'a> {
    snapshot: &'a Snapshot,
    /// The number under which the snapshots know the scan's cursor.
    number: u64,
    /// The id of the pool, or `None` for every pool.
    pool: Option<u32>,
    options: &'a ScanOptions,
}

impl PoolSnapshot {
    /// Sends what each read finds. Damage is an item, and any other error the end.
    pub(crate) async fn scan(
        &self,
        io: &impl IoContext,
        options: &ScanOptions,
        outlet: Outlet<Vec<Result<Item>>>,
    ) -> Result<()> {
        self.snapshot.scan(io, Some(self.ids.id), options, outlet).await
    }
}

impl Snapshot {
    /// As [`PoolSnapshot::scan`], for the pool with this id, or for every pool.
    pub(crate) async fn scan(
        &self,
        io: &impl IoContext,
        pool: Option<u32>,
        options: &ScanOptions,
        outlet: Outlet<Vec<Result<Item>>>,
    ) -> Result<()> {
        let mut scan = Scan { snapshot: self, number: self.registration.number, pool, options };
        let busy = &BusySegments::default();
        // Any other snapshot was opened for this one scan, and has its cursor already.
        if self.purpose != Purpose::Reads {
            return scan.run(io.overlapping(), busy, READS_IN_FLIGHT, outlet).await;
        }
        self.engine.check_open()?;
        let (_permit, opening) =
            (self.engine.scan_permit()?, Opening::Scan { snapshot: scan.number, pool });
        let registration = self.engine.register(opening, Stage::Applied).await?;
        scan.number = registration.number;
        scan.run(io.overlapping(), busy, READS_IN_FLIGHT, outlet).await
    }

    /// Does part of a backup's scan, beside other threads that have the same `busy`. Each record goes
    /// to one of them.
    pub(crate) async fn share_scan(
        &self,
        io: &impl Reader,
        busy: &BusySegments,
        options: &ScanOptions,
        outlet: Outlet<Vec<Result<Item>>>,
    ) -> Result<()> {
        let scan = Scan { snapshot: self, number: self.registration.number, pool: None, options };
        scan.run(io, busy, SHARED_READS_IN_FLIGHT, outlet).await
    }
}

impl Engine {
    /// Bad sectors are zeros in the result, and so show as damage.
    async fn read_stretch(&self, io: &impl Reader, stretch: Stretch) -> Result<Buffer> {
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
        io: &impl Reader,
        at: Location,
        error: &Error,
    ) -> bool {
        let (drive, _) = split_position(self.volume.placement.position(at));
        let unit = self.volume.geometry.write_unit_bytes as usize;
        matches!(error, Error::Io { .. }) && io.read(position(drive, 0), unit).await.is_ok()
    }
}

impl Scan<'_> {
    async fn run(
        &self,
        io: &impl Reader,
        busy: &BusySegments,
        reads_in_flight: usize,
        outlet: Outlet<Vec<Result<Item>>>,
    ) -> Result<()> {
        let (engine, mut reads) = (&*self.snapshot.engine, ReadAhead::new());
        loop {
            engine.check_open()?;
            while reads.len() < reads_in_flight {
                let mut busy = busy.lock();
                let next = engine.writes.snapshots().next_stretch(self.number, &busy);
                let Some(stretch) = next.ok_or_else(|| self.snapshot.ended())? else { break };
                busy.push(stretch.generation);
                reads.push(async move { (stretch, engine.read_stretch(io, stretch).await) });
            }
            let Some((stretch, buffer)) = reads.next().await else { return Ok(()) };
            // The segment stays busy until the cursor has passed this read.
            let items = self.sift(stretch, Bytes::from_owner(buffer?))?;
            busy.lock().retain(|&generation| generation != stretch.generation);
            outlet.send(items).await;
        }
    }

    /// The items in one read.
    fn sift(&self, mut stretch: Stretch, bytes: Bytes) -> Result<Vec<Result<Item>>> {
        let (engine, volume) = (&*self.snapshot.engine, &*self.snapshot.engine.volume);
        let (records, junk) = self.parse(&mut stretch, &bytes);
        let (mut rest, mut found, mut missing) =
            (&records[..], Vec::with_capacity(records.len()), None);
        loop {
            let some = rest.split_off(..rest.len().min(RECORDS_PER_PAUSE)).expect("counted");
            let passed = (
                Stretch { from: rest.first().map_or(stretch.from, |next| next.at), ..stretch },
                junk,
            );
            let visit = engine
                .writes
                .snapshots()
                .visit(self.number, passed, some, |record| found.push(record));
            missing = missing.or(visit.ok_or_else(|| self.snapshot.ended())?);
            if rest.is_empty() {
                break;
            }
        }
        let (mut last_pool, mut doubt) = (None, None);
        let item = |&ScannedRecord { stored, at, ref key, .. }: &ScannedRecord| {
            let header = &stored.header;
            if header.kind == Kind::Lost {
                return Some(Err(volume.damaged(at, UNREADABLE)));
            }
            last_pool = last_pool.filter(|&(id, _)| id == header.pool);
            let (_, is_wanted) =
                *last_pool.get_or_insert_with(|| (header.pool, self.wants(header)));
            (is_wanted && self.options.takes(&bytes[key.clone()])).then_some(())?;
            let Some(expiry_ms) = self.snapshot.expiry_ms(header.expiry_ms) else {
                // A backup must be able to rescue a failed store, so it takes such a write as not made.
                (self.snapshot.purpose != Purpose::Backup).then_some(())?;
                let key = volume.key(header.pool, &bytes[key.clone()]);
                doubt = doubt.take().or_else(|| self.snapshot.check_expired(key).err());
                return None;
            };
            let end = key.end + header.value_bytes as usize;
            if self.options.checks_values
                && (header.is_damaged || checksum(&bytes[key.end..end]) != header.value_checksum)
            {
                return Some(Err(volume.damaged(at, UNREADABLE_VALUE)));
            }
            Some(Ok(Item { bytes: bytes.slice(key.start..end), stored, expiry_ms }))
        };
        let mut items = Vec::with_capacity(found.len());
        items.extend(found.into_iter().filter_map(item));
        items.extend(missing.map(|at| Err(volume.damaged(at, UNREADABLE))));
        doubt.map_or(Ok(items), Err)
    }

    /// Whether the record belongs to a pool that is scanned. Chunks and leaves belong to none.
    fn wants(&self, &Header { pool: id, .. }: &Header) -> bool {
        let pool = self.snapshot.pools.owner(id).filter(|pool| pool.id == id);
        self.pool.is_none_or(|wanted| wanted == id)
            && pool.is_some_and(|pool| !self.snapshot.is_overdue(pool))
    }

    /// Also returns the first place that was unreadable.
    fn parse(&self, stretch: &mut Stretch, bytes: &[u8]) -> (Vec<ScannedRecord>, Option<Location>) {
        let volume = &*self.snapshot.engine.volume;
        let (start, geometry) = (stretch.start(volume).offset, &volume.geometry);
        let (mut records, mut junk, mut end) = (Vec::new(), None, stretch.until as usize);
        stretch.parse(volume, bytes, |part| match part {
            Part::Record(record, at, _)
                if record.header.has_value() || record.header.kind == Kind::Lost =>
            {
                let fingerprint = volume.fingerprint_of(&record);
                let stored = Stored { header: record.header, place: record.place(geometry, at) };
                let value = (at.offset - start) as usize + record.value_range().start;
                end = end.max(at.offset as usize + record.bytes());
                if volume.is_fingerprint(fingerprint) {
                    volume.index.prefetch(fingerprint);
                    records.push(ScannedRecord {
                        fingerprint,
                        stored,
                        at,
                        key: value - record.key.len()..value,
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
        (records, junk)
    }
}
