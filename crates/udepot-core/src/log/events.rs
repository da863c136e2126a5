//! How the background tasks wait for the log to change.

use std::task::Waker;

#[derive(Default)]
pub(super) struct Events {
    /// Rises whenever a background task may have something to do.
    count: u64,
    ticks: u64,
    watchers: Vec<Waker>,
}

impl Events {
    pub(super) fn count(&self) -> u64 {
        self.count
    }

    pub(super) fn ticks(&self) -> u64 {
        self.ticks
    }

    pub(super) fn tick(&mut self) {
        self.ticks += 1;
    }

    /// Has `waker` woken at the next event.
    pub(super) fn watch(&mut self, waker: &Waker) {
        if !self.watchers.iter().any(|watcher| watcher.will_wake(waker)) {
            self.watchers.push(waker.clone());
        }
    }

    /// Counts an event. Returns the wakers to wake.
    pub(super) fn raise(&mut self) -> impl Iterator<Item = Waker> {
        self.count += 1;
        self.watchers.drain(..)
    }
}
