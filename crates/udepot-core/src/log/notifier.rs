//! How the log calls a thread to work.

use std::sync::Arc;
use std::task::Waker;

use futures_util::task::AtomicWaker;
use smallvec::SmallVec;

use crate::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// Wakes the job runner of one thread.
#[derive(Default)]
pub(crate) struct Notifier {
    is_notified: AtomicBool,
    is_stopped: AtomicBool,
    waker: AtomicWaker,
}

impl Notifier {
    /// Whether the runner has a notification that it has not taken.
    #[inline]
    pub(crate) fn is_notified(&self) -> bool {
        self.is_notified.load(SeqCst)
    }

    pub(crate) fn notify(&self) {
        if !self.is_notified.swap(true, SeqCst) {
            self.waker.wake();
        }
    }

    /// Has the next notification wake `waker`.
    #[inline]
    pub(crate) fn register(&self, waker: &Waker) {
        self.waker.register(waker);
    }

    /// Whether there was a notification since the last call.
    #[inline]
    pub(crate) fn take_notification(&self) -> bool {
        self.is_notified() && self.is_notified.swap(false, SeqCst)
    }

    /// Notes that the runner takes no more jobs.
    pub(super) fn stop(&self) {
        self.is_stopped.store(true, SeqCst);
    }

    #[inline]
    pub(crate) fn is_stopped(&self) -> bool {
        self.is_stopped.load(SeqCst)
    }
}

/// The job runners that have a caller who waits for a commit. The latest comes last.
#[derive(Clone, Default)]
pub(super) struct WaitingRunners(SmallVec<[Arc<Notifier>; 2]>);

impl WaitingRunners {
    #[inline]
    pub(super) fn add(&mut self, notifier: &Arc<Notifier>) {
        match self.0.iter().rposition(|other| Arc::ptr_eq(other, notifier)) {
            Some(position) => self.0[position..].rotate_left(1),
            None => self.0.push(notifier.clone()),
        }
    }

    pub(super) fn contains(&self, notifier: &Arc<Notifier>) -> bool {
        self.0.iter().any(|other| Arc::ptr_eq(other, notifier))
    }

    /// The latest runner that still takes jobs.
    pub(super) fn latest(&self) -> Option<&Arc<Notifier>> {
        self.0.iter().rfind(|notifier| !notifier.is_stopped())
    }
}
