//! What every part of an open store shares without a lock: the devices, the index, the orders and the time.

mod ahead;
mod array;
mod cache;
mod chain;
mod clock;
mod counters;
mod damage;
mod directory;
mod effect;
mod fetch;
mod find;
mod lazy;
mod order;
mod placement;
mod pool;
mod recency;
mod stretch;
mod window;
mod zones;

use std::io;
use std::path::Path;
use std::sync::Arc;

use udepot_index::Index;
use udepot_io::{Buffer, Device, Driver, ZoneState};
use udepot_log::superblock::Superblock;
use udepot_log::{Address, Geometry, Hasher, Location, Salt, SegmentId, Sequence};

use crate::budget::{Budget, out_of_memory};
use crate::sync::atomic::{AtomicU64, Ordering::SeqCst};
use crate::{Error, Result};
pub(crate) use ahead::ReadAhead;
pub(crate) use array::{Array, Drive};
use cache::{Cache, CacheKey};
pub(crate) use chain::Chain;
pub(crate) use clock::{Clock, Now, TimeSource, milliseconds, since_1970, time_of};
pub(crate) use counters::{Count, Counters, thread_number};
pub(crate) use damage::{CORRECTED, UNREADABLE_RECORD, Unreadable};
pub(crate) use directory::{PoolDirectory, PoolTable};
pub(crate) use fetch::{Source, Wanted};
pub(crate) use find::{Candidate, Extent, Found, RecordBytes, RecordSpan, Stored, Verdict};
use lazy::LazyArray;
pub(crate) use order::{
    Leaf, Order, OrderChange, OrderSet, OrderState, OrderTable, Orders, SavedOrders,
};
pub(crate) use placement::Placement;
pub(crate) use pool::{PoolCell, PoolIds, Stage};
pub(crate) use recency::Recency;
pub(crate) use stretch::{Part, Stretch};
pub(crate) use window::Window;

/// A read that is in flight.
pub(crate) trait PendingRead: Future<Output = io::Result<Buffer>> + Unpin {}

impl<F: Future<Output = io::Result<Buffer>> + Unpin> PendingRead for F {}

/// A thread's way to read the devices, by position.
pub(crate) trait Reader {
    /// The call starts the read, so many reads overlap even if they are awaited one by one. A blocking
    /// handle's reader may also finish the read in the call; its `overlapping` context never does.
    fn read(&self, offset: u64, len: usize) -> impl PendingRead;
}

impl Reader for Driver {
    #[inline]
    fn read(&self, offset: u64, len: usize) -> impl PendingRead {
        Driver::read(self, offset, len)
    }
}

impl<T: Reader> Reader for &T {
    #[inline]
    fn read(&self, offset: u64, len: usize) -> impl PendingRead {
        T::read(self, offset, len)
    }
}

/// A key, with its hash and the id of its pool.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key<'a> {
    pub(crate) hash: u64,
    pub(crate) pool: u32,
    pub(crate) bytes: &'a [u8],
}

pub(crate) struct Volume {
    /// The path of the first drive, which names the store.
    pub(crate) path: Arc<Path>,
    pub(crate) array: Arc<Array>,
    pub(crate) placement: Placement,
    /// The geometry when the store was opened. Only the usage table's geometry follows growth.
    pub(crate) geometry: Geometry,
    pub(crate) budget: Budget,
    pub(crate) salt: Salt,
    pub(crate) index: Index,
    pub(crate) orders: Orders,
    pub(crate) clock: Clock,
    pub(crate) counters: Arc<Counters>,
    pub(crate) cache: Option<Cache>,
    /// Which records and segments were read lately. Only a cache keeps this.
    pub(crate) recency: Option<Recency>,
    alignment: usize,
    hasher: Hasher,
    fingerprint_shift: u32,
    /// Each segment's generation. It is set before the segment is written again or emptied, so that
    /// a reader can tell that the segment was reused under its read.
    generations: LazyArray<AtomicU64>,
    newest_generation: AtomicU64,
}

impl Volume {
    pub(crate) fn new(
        array: Arc<Array>,
        (superblock, placement): (&Superblock, Placement),
        (index, budget): (Index, Budget),
        time: TimeSource,
    ) -> Self {
        Self {
            path: array.drives[0].path.clone(),
            alignment: array.devices().map(Device::alignment).max().expect("a store has a device"),
            counters: array.counters.clone(),
            array,
            placement,
            geometry: superblock.geometry,
            budget,
            salt: superblock.salt,
            index,
            orders: Orders::new(budget.leaf_bytes),
            clock: Clock::new(time, superblock.clock),
            cache: Some(budget.cache_bytes_beside(0)).filter(|&bytes| bytes > 0).map(Cache::new),
            recency: budget
                .is_cache()
                .then(|| Recency::new(budget.mark_bytes, superblock.geometry.max_segments)),

            hasher: Hasher { function: superblock.hash, key: superblock.hash_key },
            fingerprint_shift: 64 - superblock.geometry.fingerprint_bits,
            generations: LazyArray::new(superblock.geometry.max_segments as usize),
            newest_generation: AtomicU64::new(0),
        }
    }

    #[inline]
    pub(crate) fn key<'a>(&self, pool: u32, bytes: &'a [u8]) -> Key<'a> {
        Key { pool, bytes, hash: self.hasher.hash(pool, bytes) }
    }

    #[inline]
    pub(crate) fn fingerprint(&self, hash: u64) -> u64 {
        hash >> self.fingerprint_shift
    }

    /// Whether a fingerprint that was read from the device is one that the index takes.
    pub(crate) fn is_fingerprint(&self, fingerprint: u64) -> bool {
        fingerprint.leading_zeros() >= self.fingerprint_shift
    }

    pub(crate) fn is_indexed(&self, fingerprint: u64, address: Address) -> bool {
        self.index.get(fingerprint).contains(&address.0)
    }

    /// Whether the index still leads to `stored`, a record that was read for `key`.
    pub(crate) fn is_current(&self, key: Key<'_>, stored: &Stored) -> bool {
        let address = stored.place.address;
        // In a segment that was reused, the address may belong to another record.
        stored.header.pool == key.pool
            && self.is_indexed(self.fingerprint(key.hash), address)
            && self.generation(self.geometry.location(address).segment) < stored.header.sequence
    }

    #[inline]
    pub(crate) fn generation(&self, segment: SegmentId) -> Sequence {
        Sequence(self.generations.get(segment.row()).map_or(0, |number| number.load(SeqCst)))
    }

    pub(crate) fn set_generation(&self, segment: SegmentId, generation: Sequence) {
        self.generations.touch(segment.row()).store(generation.0, SeqCst);
        self.newest_generation.fetch_max(generation.0, SeqCst);
        self.recency.iter().for_each(|recency| recency.reopen(segment));
    }

    /// The most keys that memory holds: as many as the memory limit allows, or fewer while the
    /// system refuses the index more memory.
    #[inline]
    pub(crate) fn max_keys(&self) -> u64 {
        self.budget.max_keys.min(self.index.room())
    }

    /// Fails if the index has had to drop an entry for lack of memory.
    #[inline]
    pub(crate) fn check_index(&self) -> Result<()> {
        if self.index.is_whole() { Ok(()) } else { Err(out_of_memory(&self.path)) }
    }

    /// Fits the read cache to the memory that the index leaves. An index that the system refuses
    /// memory gets all of the cache's.
    pub(crate) fn fit_cache(&self) {
        let Some(cache) = &self.cache else { return };
        let is_refused = self.index.room() < u64::MAX;
        let bytes = self
            .budget
            .cache_bytes_beside(self.index.memory_bytes() + self.orders.resident_bytes());
        cache.fit(if is_refused { 0 } else { bytes });
    }

    #[inline]
    pub(crate) async fn read(
        &self,
        reader: &impl Reader,
        at: Location,
        len: usize,
    ) -> Result<Buffer> {
        let result = reader.read(self.begin_read(at, len), len).await;
        result.or_else(|cause| self.unreadable(at, len, cause))
    }

    /// Counts a read that is about to be made, and returns its position for the driver.
    #[inline]
    pub(crate) fn begin_read(&self, at: Location, len: usize) -> u64 {
        self.counters.add(Count::Reads, 1);
        self.counters.add(Count::ReadBytes, len);
        self.placement.position(at)
    }

    /// The result of a read that failed. An offline zone will never be readable again, so it reads
    /// as zeros, and shows as damage.
    #[cold]
    pub(crate) fn unreadable(&self, at: Location, len: usize, cause: io::Error) -> Result<Buffer> {
        let start = self.placement.start(at.segment);
        let error = self.array.failed(start, "read", cause);
        let is_offline = self.array.locate(start).0.device.zones().is_some()
            && self.array.zone(start).is_ok_and(|zone| zone.state == ZoneState::Offline);
        if is_offline { Ok(Buffer::zeroed(len)) } else { Err(error) }
    }

    pub(crate) async fn write(
        &self,
        driver: &Driver,
        at: Location,
        buffer: Arc<Buffer>,
    ) -> Result<()> {
        self.array.write(driver, self.placement.position(at), buffer).await
    }

    /// The position of a seal's slot on each drive. `plain_offset` is the slot's offset on a drive
    /// without zones. Every drive has the seals, so that any drive exposes an old copy of another.
    pub(crate) fn seal_slots(&self, plain_offset: u64) -> impl Iterator<Item = u64> {
        self.placement.drives.iter().map(move |&drive| self.array.slot(drive, plain_offset))
    }

    /// Resets the zones of segments that nothing needs, and returns the segments whose zones have
    /// worn out. `number` is a new sequence number. It becomes the segments' generation, which
    /// makes late readers start over.
    pub(crate) async fn recycle(
        &self,
        driver: &Driver,
        segments: &[SegmentId],
        number: Sequence,
    ) -> Result<Vec<SegmentId>> {
        let mut worn = Vec::new();
        for &segment in segments {
            self.set_generation(segment, number);
            let start = self.placement.start(segment);
            if !self.array.reset(driver, start).await? {
                let (drive, offset) = self.array.locate(start);
                tracing::warn!(path = ?drive.path, offset, "a zone has worn out, and is retired");
                worn.push(segment);
            }
        }
        Ok(worn)
    }

    /// One write unit, filled by `encode`.
    pub(crate) fn unit(&self, encode: impl FnOnce(&mut [u8])) -> Arc<Buffer> {
        let mut buffer = Buffer::zeroed(self.geometry.write_unit_bytes as usize);
        encode(&mut buffer);
        Arc::new(buffer)
    }

    #[cold]
    pub(crate) fn damaged(&self, at: Location, what: &'static str) -> Error {
        self.array.damaged(self.placement.position(at), what)
    }
}
