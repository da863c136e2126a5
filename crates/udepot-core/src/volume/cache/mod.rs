//! The read cache, which keeps whole records in memory.
//!
//! The cache's key is a record's address and its segment's generation. The bytes at such a place
//! never change, so the cache needs no invalidation: the index alone says which record is a key's
//! current record.

mod shard;
mod slot;

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;

use crossbeam_utils::CachePadded;
use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard};
use foldhash::quality::FixedState;
use udepot_io::Buffer;
use udepot_log::commit::Commit;
use udepot_log::record::{Kind, Record};
use udepot_log::{Address, CHUNK_POOL, Sequence};
use udepot_types::sync::Mutex;

use self::shard::Shard;
use super::Volume;

/// A shard has room for a few of the largest records.
const SHARD_BYTES: u64 = 8 << 20;
const MAX_SHARDS: u64 = 32;
const SHRINKING_STEPS: u64 = 8;
/// The cache keeps the values of one long run in so many, so that a long range does not push out the
/// values of gets, and a range that is repeated still gets in.
const LONG_RUNS_PER_ADMISSION: u64 = 16;
/// Unmapping more than this could hold up maintenance, so another thread does it.
const QUICKLY_FREED_BYTES: u64 = 64 << 20;

/// Names a record in the cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct CacheKey {
    /// The hash of the record's fingerprint, so that its bucket can be prefetched beside the index.
    /// The low half chooses the bucket, the bits after it the shard, and the high bits are a tag.
    hash: u64,
    generation: u64,
    address: u64,
}

#[inline]
fn spread(fingerprint: u64) -> u64 {
    FixedState::default().hash_one(fingerprint)
}

impl CacheKey {
    #[inline]
    pub(super) fn new(fingerprint: u64, generation: Sequence, address: Address) -> Self {
        Self { hash: spread(fingerprint), generation: generation.0, address: address.0 }
    }
}

/// None, or a power of two.
#[derive(Default)]
struct Shards(Box<[Shard]>);

impl Shards {
    /// Resource limits count a whole mapping at once. So the shards take at most half of what
    /// those leave, and the rest is for the index and the heap.
    fn new(bytes: u64) -> Self {
        let allowance = udepot_io::memory_allowance();
        let left = [allowance.data_left_bytes, allowance.address_space_left_bytes];
        let bytes = left.into_iter().flatten().fold(bytes, |bytes, left| bytes.min(left / 2));
        let count = 1 << (bytes / SHARD_BYTES).clamp(1, MAX_SHARDS).ilog2();
        let shards = (0..count).map(|_| Shard::new((bytes / count) as usize));
        Self(shards.collect::<Result<_, _>>().unwrap_or_else(|error| {
            tracing::warn!(
                "the system refuses a read cache of {bytes} bytes ({error}), so every read goes \
                 to the device: ask for a smaller cache"
            );
            Box::default()
        }))
    }

    #[inline]
    fn of(&self, key_hash: u64) -> Option<&Shard> {
        self.0.get((key_hash >> 32) as usize & self.0.len().wrapping_sub(1))
    }
}

/// What memory the cache has.
enum Size {
    /// It has none. A thread may still be freeing what it had.
    Unmapped(Option<JoinHandle<()>>),
    /// It was mapped for this many bytes.
    Mapped(u64),
}

pub(crate) struct Cache {
    /// Only resizing takes this lock for writing. Readers take a part of it that is chosen by thread.
    shards: ShardedLock<Shards>,
    size: Mutex<Size>,
    max_bytes: u64,
    long_runs: CachePadded<AtomicU64>,
}

impl Cache {
    /// A cache that holds nothing until it is [fitted](Self::fit), so that recovery has the memory.
    pub(crate) fn new(max_bytes: u64) -> Self {
        Self {
            shards: ShardedLock::default(),
            size: Mutex::new(Size::Unmapped(None)),
            max_bytes,
            long_runs: CachePadded::default(),
        }
    }

    /// Whether to take the many records of one read. The choice is pseudo-random, so a run that is read
    /// again and again soon gets in, even as a part of a loop.
    pub(super) fn admits_long_run(&self) -> bool {
        spread(self.long_runs.fetch_add(1, Relaxed)).is_multiple_of(LONG_RUNS_PER_ADMISSION)
    }

    #[inline]
    fn shards(&self) -> ShardedLockReadGuard<'_, Shards> {
        self.shards.read().expect("nothing panics under it")
    }

    /// Starts to load what looking for a record with this fingerprint begins with.
    #[inline]
    pub(super) fn prefetch(&self, fingerprint: u64) {
        let key_hash = spread(fingerprint);
        self.shards().of(key_hash).inspect(|shard| shard.prefetch(key_hash));
    }

    pub(super) fn get(&self, key: CacheKey) -> Option<Buffer> {
        self.shards().of(key.hash)?.get(key)
    }

    pub(super) fn insert(&self, key: CacheKey, record: &[u8]) {
        self.shards().of(key.hash).inspect(|shard| shard.insert(key, record));
    }

    pub(super) fn remove(&self, key: CacheKey) {
        self.shards().of(key.hash).inspect(|shard| shard.remove(key));
    }

    /// Gives the cache its first memory, or shrinks it to `bytes` by starting afresh. Since that loses
    /// every record, it happens only once the size has fallen by a whole step, or to zero. The old
    /// memory goes before the new is mapped, which may take until a later call.
    pub(super) fn fit(&self, bytes: u64) {
        let replace = |shards| {
            std::mem::replace(&mut *self.shards.write().expect("nothing panics under it"), shards)
        };
        let (size, step) = (&mut *self.size.lock(), self.max_bytes.div_ceil(SHRINKING_STEPS));
        if let Size::Mapped(mapped) = *size
            && (bytes + step <= mapped || bytes == 0 && mapped > 0)
        {
            let old = replace(Shards::default());
            // If no thread is started, the old shards are freed here.
            let free = || std::thread::Builder::new().spawn(move || drop(old)).ok();
            *size = Size::Unmapped((mapped > QUICKLY_FREED_BYTES).then(free).flatten());
        }
        if matches!(size, Size::Unmapped(freeing) if freeing.iter().all(JoinHandle::is_finished)) {
            if bytes > 0 {
                replace(Shards::new(bytes));
            }
            *size = Size::Mapped(bytes);
        }
        // When memory is small and the index has most of it, memory that other parts have freed is
        // worth returning to the system too.
        if self.max_bytes <= QUICKLY_FREED_BYTES && bytes < self.max_bytes / 2 {
            udepot_io::trim_heap();
        }
    }

    /// The memory that the cache has used.
    pub(crate) fn bytes(&self) -> u64 {
        self.shards().0.iter().map(|shard| shard.bytes() as u64).sum()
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
                let key = CacheKey::new(self.fingerprint_of(&record), commit.generation, address);
                cache.insert(key, &rest[..record.bytes()]);
            }
            start += self.geometry.to_grains(record.bytes());
        }
    }
}
