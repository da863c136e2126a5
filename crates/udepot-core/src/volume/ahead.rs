//! Read-ahead: keeping several large reads in flight while the caller processes earlier results.

use std::collections::VecDeque;

use futures_lite::future::{poll_once, yield_now};
use futures_util::stream::{FuturesUnordered, StreamExt};

/// A set of reads in flight. A plain `FuturesUnordered` starts a new read only once every finished
/// read has been taken, so the device and the processor would take turns.
pub(crate) struct ReadAhead<F: Future> {
    running: FuturesUnordered<F>,
    finished: VecDeque<F::Output>,
}

impl<F: Future> ReadAhead<F> {
    pub(crate) fn new() -> Self {
        Self { running: FuturesUnordered::new(), finished: VecDeque::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.running.len() + self.finished.len()
    }

    pub(crate) fn push(&mut self, read: F) {
        self.running.push(read);
    }

    /// Starts every read that was pushed, and then returns the result of any finished read.
    pub(crate) async fn next(&mut self) -> Option<F::Output> {
        while let Some(Some(result)) = poll_once(self.running.next()).await {
            self.finished.push_back(result);
        }
        let Some(result) = self.finished.pop_front() else { return self.running.next().await };
        yield_now().await;
        Some(result)
    }
}
