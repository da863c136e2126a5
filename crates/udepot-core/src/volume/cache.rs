//! The read cache, which keeps whole records in memory.
//!
//! The cache's key is a record's address and its segment's generation. The bytes at such a place
//! never change, so the cache needs no invalidation: the index alone says which record is a key's
//! current record.

use std::sync::Arc;

use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard};
use foldhash::fast::FixedState;
use quick_cache::sync::DefaultLifecycle;
use quick_cache::{OptionsBuilder, Weighter};
use udepot_io::Buffer;
use udepot_log::commit::Commit;
use udepot_log::record::{Kind, Record};
use udepot_log::{Address, CHUNK_POOL, Sequence};

use super::Volume;

/// The memory that an entry takes beside its record: its slot, the slot of a ghost entry that
/// remembers an evicted key, and the slack in their hash tables.
const OVERHEAD_BYTES: u64 = 256;
/// A shard has room for a few of the largest records.
const SHARD_BYTES: u64 = 8 << 20;
const MAX_SHARDS: u64 = 64;
/// The cache remembers evicted keys in proportion to how many records of this size it would hold.
const USUAL_RECORD_BYTES: u64 = 2048;
const SHRINKING_STEPS: u64 = 8;
/// A cache of up to this size is freed quickly: its records are gone before the index or the new
/// cache can grow beside them.
const QUICKLY_FREED_BYTES: u64 = 64 << 20;

type CacheKey = (Sequence, Address);

#[derive(Clone)]
struct RecordWeight;

impl Weighter<CacheKey, Arc<[u8]>> for RecordWeight {
    fn weight(&self, _: &CacheKey, record: &Arc<[u8]>) -> u64 {
        record.len() as u64 + OVERHEAD_BYTES
    }
}

type Records = quick_cache::sync::Cache<CacheKey, Arc<[u8]>, RecordWeight, FixedState>;

pub(crate) struct Cache {
    records: ShardedLock<Records>,
    initial_bytes: u64,
}

fn records(bytes: u64) -> Records {
    let options = OptionsBuilder::new()
        .shards(1 << (bytes / SHARD_BYTES).clamp(1, MAX_SHARDS).ilog2())
        .estimated_items_capacity((bytes / USUAL_RECORD_BYTES).max(1) as usize)
        .weight_capacity(bytes)
        .build()
        .expect("both capacities are set");
    Records::with_options(options, RecordWeight, FixedState::default(), DefaultLifecycle::default())
}

impl Cache {
    pub(crate) fn new(bytes: u64) -> Self {
        Self { records: ShardedLock::new(records(bytes)), initial_bytes: bytes }
    }

    fn records(&self) -> ShardedLockReadGuard<'_, Records> {
        self.records.read().expect("nothing panics under it")
    }

    pub(super) fn get(&self, generation: Sequence, address: Address) -> Option<Buffer> {
        self.records().get(&(generation, address)).map(|record| Buffer::copy_of(&record))
    }

    pub(super) fn insert(&self, generation: Sequence, address: Address, record: &[u8]) {
        self.records().insert((generation, address), record.into());
    }

    pub(super) fn remove(&self, generation: Sequence, address: Address) {
        self.records().remove(&(generation, address));
    }

    /// Shrinks the cache to `bytes` by replacing it with an empty cache. Evicting would leave the
    /// hash tables at their old size, and holes all over the heap. Since a replacement loses every
    /// record, it happens only once the size has fallen by a whole step, or to zero.
    pub(super) fn shrink_to(&self, bytes: u64) {
        let capacity = self.records().capacity();
        let step = self.initial_bytes.div_ceil(SHRINKING_STEPS);
        if bytes + step > capacity && (bytes > 0 || capacity == 0) {
            // When memory is small and the index has most of it, memory that other parts have freed
            // is worth returning to the system too.
            if self.initial_bytes <= QUICKLY_FREED_BYTES && capacity < self.initial_bytes / 2 {
                udepot_io::trim_heap();
            }
            return;
        }
        let new = records(bytes);
        let old =
            std::mem::replace(&mut *self.records.write().expect("nothing panics under it"), new);
        let free = move || {
            drop(old);
            udepot_io::trim_heap();
        };
        // Gigabytes take seconds to free, so another thread frees them. If no thread can be
        // started, the failed spawn frees them here.
        if capacity > QUICKLY_FREED_BYTES {
            drop(std::thread::Builder::new().spawn(free))
        } else {
            free()
        }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.records().weight()
    }
}

impl Volume {
    /// In cache mode, puts a commit's values into the read cache. A cache's users write a key after
    /// a miss, and are likely to ask for the key again soon.
    pub(crate) fn cache_written(&self, commit: &Commit, bytes: &[u8]) {
        let Some(cache) = self.cache.as_ref().filter(|_| self.budget.is_cache()) else { return };
        let mut start = self.geometry.commit_header_bytes();
        while start < commit.bytes as usize {
            let (at, rest) = (commit.at.plus(start), &bytes[start..]);
            let record =
                Record::decode(rest, self.salt, commit.generation, at).expect("it is ours");
            if record.header.kind == Kind::Value && record.header.pool != CHUNK_POOL {
                let address = record.place(&self.geometry, at).address;
                cache.insert(commit.generation, address, &rest[..record.bytes()]);
            }
            start += self.geometry.to_grains(record.bytes());
        }
    }
}
