//! How the log calls a thread to work.

use std::sync::Arc;
use std::task::Waker;

use futures_util::task::AtomicWaker;
use smallvec::SmallVec;

use crate::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// Names one pump, and tells it that the log has a job for it.
#[derive(Default)]
pub(crate) struct Bell {
    rung: AtomicBool,
    retired: AtomicBool,
    waker: AtomicWaker,
}

impl Bell {
    #[inline]
    pub(super) fn is_rung(&self) -> bool {
        self.rung.load(SeqCst)
    }

    pub(super) fn ring(&self) {
        if !self.rung.swap(true, SeqCst) {
            self.waker.wake();
        }
    }

    /// The pump takes no more jobs.
    pub(super) fn retire(&self) {
        self.retired.store(true, SeqCst);
    }

    /// Whether it has rung since the last call. The next ring wakes `waker`.
    #[inline]
    pub(crate) fn listen(&self, waker: &Waker) -> bool {
        self.waker.register(waker);
        self.is_rung() && self.rung.swap(false, SeqCst)
    }
}

/// The pumps with a caller who waits for a job, the latest last.
#[derive(Clone, Default)]
pub(super) struct Takers(SmallVec<[Arc<Bell>; 2]>);

impl Takers {
    pub(super) fn only(bell: &Arc<Bell>) -> Self {
        Self([bell.clone()].into_iter().collect())
    }

    #[inline]
    pub(super) fn add(&mut self, bell: &Arc<Bell>) {
        match self.0.iter().rposition(|other| Arc::ptr_eq(other, bell)) {
            Some(position) => self.0[position..].rotate_left(1),
            None => self.0.push(bell.clone()),
        }
    }

    pub(super) fn contains(&self, bell: &Arc<Bell>) -> bool {
        self.0.iter().any(|other| Arc::ptr_eq(other, bell))
    }

    pub(super) fn latest(&self) -> Option<&Arc<Bell>> {
        self.0.iter().rfind(|bell| !bell.retired.load(SeqCst))
    }
}
