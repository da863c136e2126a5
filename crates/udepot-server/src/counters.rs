//! What the server counts, beside what the store does.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use crate::latencies::Latencies;
use crate::pool_requests::PoolRequests;

#[derive(Clone, Copy)]
pub(crate) enum Counter {
    /// Stays first: a reset leaves it.
    OpenConnections,
    TotalConnections,
    RejectedConnections,
    IdleKicks,
    /// Clients that were cut off for the memory that they held.
    SlowKicks,
    /// Requests that the store had no room for, and scans and views that it had no place for.
    RefusedWrites,
    RefusedScans,
    RefusedViews,
    Logins,
    FailedLogins,
    BytesRead,
    BytesWritten,
    GetHits,
    GetMisses,
    Puts,
    DeleteHits,
    DeleteMisses,
    CasHits,
    CasMisses,
    CasConflicts,
    IncrHits,
    IncrMisses,
    DecrHits,
    DecrMisses,
    TouchHits,
    TouchMisses,
    Flushes,
    Metas,
    Stored,
    TooLarge,
    Full,
    /// Stays last: it sizes a tally.
    Failures,
}

/// One worker's counts.
#[derive(Default)]
pub(crate) struct Tally {
    counts: [AtomicU64; Counter::Failures as usize + 1],
    pub(crate) latencies: Latencies,
    pub(crate) pools: PoolRequests,
}

impl Tally {
    pub(crate) fn add(&self, counter: Counter, amount: u64) {
        self.counts[counter as usize].fetch_add(amount, Relaxed);
    }

    pub(crate) fn subtract(&self, counter: Counter, amount: u64) {
        self.counts[counter as usize].fetch_sub(amount, Relaxed);
    }

    pub(crate) fn get(&self, counter: Counter) -> u64 {
        self.counts[counter as usize].load(Relaxed)
    }
}

/// A tally for each worker, on cache lines of its own.
pub(crate) struct Counters {
    started: Instant,
    tallies: Box<[CachePadded<Tally>]>,
}

impl Counters {
    pub(crate) fn new(workers: usize) -> Self {
        let tallies = (0..workers).map(|_| CachePadded::default()).collect();
        Self { started: Instant::now(), tallies }
    }

    pub(crate) fn of(&self, worker: usize) -> &Tally {
        &self.tallies[worker]
    }

    pub(crate) fn tallies(&self) -> impl Iterator<Item = &Tally> {
        self.tallies.iter().map(|tally| &**tally)
    }

    pub(crate) fn total(&self, counter: Counter) -> u64 {
        self.tallies.iter().map(|tally| tally.get(counter)).sum()
    }

    pub(crate) fn reset(&self) {
        let counts = self.tallies.iter().flat_map(|tally| &tally.counts[1..]);
        counts.for_each(|count| count.store(0, Relaxed));
    }

    pub(crate) fn workers(&self) -> usize {
        self.tallies.len()
    }

    pub(crate) fn uptime(&self) -> Duration {
        self.uptime_at(Instant::now())
    }

    #[inline]
    pub(crate) fn uptime_at(&self, time: Instant) -> Duration {
        time - self.started
    }
}

/// The counters, and which of their tallies is one worker's own.
#[derive(Clone)]
pub(crate) struct WorkerCounters {
    all: Arc<Counters>,
    worker: usize,
}

impl WorkerCounters {
    pub(crate) fn new(all: &Arc<Counters>, worker: usize) -> Self {
        Self { all: Arc::clone(all), worker }
    }

    #[inline]
    pub(crate) fn all(&self) -> &Counters {
        &self.all
    }

    #[inline]
    pub(crate) fn own(&self) -> &Tally {
        self.all.of(self.worker)
    }
}
