//! The counters behind the store's statistics. They are sharded by thread, so that counting seldom
//! shares a cache line.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

const SHARDS: usize = 32;

#[derive(Clone, Copy)]
pub(crate) enum Count {
    Hits,
    Misses,
    CacheHits,
    Puts,
    PutBytes,
    Deletes,
    Expired,
    Evicted,
    EvictedForMemory,
    SnapshotsEnded,
    Transactions,
    Conflicts,
    Commits,
    Reads,
    ReadBytes,
    Writes,
    WriteBytes,
    Flushes,
    IoErrors,
    RelocatedBytes,
    ClusteredBytes,
    DiscardedBytes,
    Checkpoints,
}

#[derive(Default)]
pub(crate) struct Counters([CachePadded<[AtomicU64; Count::Checkpoints as usize + 1]>; SHARDS]);

impl Counters {
    #[inline]
    pub(crate) fn add(&self, count: Count, amount: usize) {
        self.0[thread_number() % SHARDS][count as usize].fetch_add(amount as u64, Relaxed);
    }

    pub(crate) fn total(&self, count: Count) -> u64 {
        self.0.iter().map(|shard| shard[count as usize].load(Relaxed)).sum()
    }
}

/// The calling thread's number. Threads are numbered in the order of their first calls.
#[inline]
pub(crate) fn thread_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static NUMBER: usize = NEXT.fetch_add(1, Relaxed));
    NUMBER.with(|number| *number)
}
