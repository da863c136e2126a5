//! Counts blocking reads, to decide who makes each: its caller, or a worker that submits many at once.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The blocking reads in flight for one worker's callers, whether a caller or the worker makes them.
pub(super) struct BlockingReads {
    in_flight: AtomicUsize,
    /// How many of them the callers may make themselves.
    own_reads: usize,
}

/// A blocking read, which counts as in flight until this is dropped.
pub(super) struct BlockingRead<'a> {
    in_flight: &'a AtomicUsize,
    pub(super) is_for_worker: bool,
}

impl BlockingReads {
    pub(super) fn new(own_reads: usize) -> Self {
        Self { in_flight: AtomicUsize::new(0), own_reads }
    }

    /// Counts a read. `may_wait` says whether the calling thread can wait for the worker.
    pub(super) fn begin(&self, may_wait: impl FnOnce() -> bool) -> BlockingRead<'_> {
        let is_crowded = self.in_flight.fetch_add(1, Relaxed) >= self.own_reads;
        BlockingRead { in_flight: &self.in_flight, is_for_worker: is_crowded && may_wait() }
    }
}

impl Drop for BlockingRead<'_> {
    fn drop(&mut self) {
        self.in_flight.fetch_sub(1, Relaxed);
    }
}

#[test]
fn a_crowd_of_reads_goes_to_the_worker_until_it_is_gone() {
    let reads = BlockingReads::new(2);
    let crowd = [(); 3].map(|()| reads.begin(|| true));
    assert_eq!(crowd.each_ref().map(|read| read.is_for_worker), [false, false, true]);
    assert!(!reads.begin(|| false).is_for_worker);
    drop(crowd);
    assert!(!reads.begin(|| true).is_for_worker);
}
