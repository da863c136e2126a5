//! Instruments for the benchmark: how long store-wide locks are held, and how many bytes of values
//! are copied twice. The totals cover every store in the process. This is not a stable interface.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use crate::volume::thread_number;

const SHARDS: usize = 32;

static TIMES_LOCKS: AtomicBool = AtomicBool::new(false);
static LOCK_NANOSECONDS: Total = Total::new();
static RECOPIED_BYTES: Total = Total::new();

/// Starts or stops the timing of store-wide locks. Timing costs two readings of the clock for each
/// hold, so measure rates with it off. It is off at first.
pub fn time_locks(on: bool) {
    TIMES_LOCKS.store(on, Relaxed);
}

/// How long store-wide locks were held while [`time_locks`] was on, over all threads. Waiting for a
/// lock does not count.
pub fn lock_time() -> Duration {
    Duration::from_nanos(LOCK_NANOSECONDS.sum())
}

/// The bytes of values that had to be copied a second time on their way to a commit.
pub fn recopied_bytes() -> u64 {
    RECOPIED_BYTES.sum()
}

pub(crate) fn count_recopied(bytes: usize) {
    RECOPIED_BYTES.add(bytes as u64);
}

/// Times one hold of a store-wide lock. Start it after locking, and drop it before unlocking.
pub(crate) struct LockTimer(Option<Instant>);

impl LockTimer {
    #[inline]
    pub(crate) fn start() -> Self {
        Self(TIMES_LOCKS.load(Relaxed).then(Instant::now))
    }
}

impl Drop for LockTimer {
    #[inline]
    fn drop(&mut self) {
        if let Some(start) = self.0 {
            LOCK_NANOSECONDS.add(start.elapsed().as_nanos() as u64);
        }
    }
}

/// A sum that every thread adds to without sharing a cache line.
struct Total([CachePadded<AtomicU64>; SHARDS]);

impl Total {
    const fn new() -> Self {
        Self([const { CachePadded::new(AtomicU64::new(0)) }; SHARDS])
    }

    fn add(&self, amount: u64) {
        self.0[thread_number() % SHARDS].fetch_add(amount, Relaxed);
    }

    fn sum(&self) -> u64 {
        self.0.iter().map(|shard| shard.load(Relaxed)).sum()
    }
}
