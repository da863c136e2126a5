//! The limit on requests that are not yet decided.

use crossbeam_utils::CachePadded;

use crate::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The total is exact to this much for each queue.
const REPORTING_STEP_BYTES: u64 = 1 << 20;

/// The bytes in all of a store's queues.
pub(super) struct QueuedBytes {
    total: CachePadded<AtomicU64>,
    limit: u64,
}

impl QueuedBytes {
    pub(super) fn new(limit: u64) -> Self {
        Self { total: CachePadded::default(), limit }
    }

    /// A queue reports its size only once it has grown by this much, so the usual write changes no
    /// shared counter.
    #[inline]
    pub(super) fn reporting_step(&self) -> u64 {
        REPORTING_STEP_BYTES.min(self.limit / 8)
    }

    pub(super) fn add(&self, bytes: u64) {
        self.total.fetch_add(bytes, Relaxed);
    }

    pub(super) fn remove(&self, bytes: u64) {
        self.total.fetch_sub(bytes, Relaxed);
    }

    /// The limit, if it has been reached.
    #[inline]
    pub(super) fn exceeded_limit(&self) -> Option<u64> {
        (self.total.load(Relaxed) >= self.limit).then_some(self.limit)
    }
}
