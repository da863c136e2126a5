//! Proof that a leader still led when it answered a request.
//!
//! A leader that has been replaced does not know it at once. Its writes are never committed, but it can
//! still answer a request that writes nothing, such as one whose condition fails, from outdated keys.
//! If an entry that it made after the request began is committed, no other leader had come before.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// When a request began, as the log counts time.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    tenure: u64,
    appended: u64,
}

#[derive(Default)]
pub(crate) struct Tenure {
    /// Changes whenever the member begins to lead.
    number: AtomicU64,
    /// The last entry in the log.
    appended: AtomicU64,
    /// The last committed entry that this member has made.
    committed: AtomicU64,
    /// The last round of reads in which a majority has confirmed this member as leader.
    confirmed_round: AtomicU64,
}

impl Tenure {
    pub(crate) fn begin(&self) {
        self.number.fetch_add(1, SeqCst);
    }

    pub(crate) fn note_appended(&self, index: u64) {
        self.appended.store(index, SeqCst);
    }

    /// This must come before the entry's writes are answered.
    pub(crate) fn note_committed(&self, index: u64) {
        self.committed.store(index, SeqCst);
    }

    pub(crate) fn note_confirmed(&self, round: u64) {
        self.confirmed_round.store(round, SeqCst);
    }

    pub(crate) fn now(&self) -> Moment {
        Moment { tenure: self.number.load(SeqCst), appended: self.appended.load(SeqCst) }
    }

    pub(crate) fn has_committed_since(&self, start: Moment) -> bool {
        self.committed.load(SeqCst) > start.appended
    }

    /// Whether the member has not begun to lead anew since `start`.
    pub(crate) fn is_unbroken_since(&self, start: Moment) -> bool {
        self.number.load(SeqCst) == start.tenure
    }

    pub(crate) fn was_confirmed_in(&self, round: u64) -> bool {
        self.confirmed_round.load(SeqCst) >= round
    }
}
