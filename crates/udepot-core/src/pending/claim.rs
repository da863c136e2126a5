//! The state of one key that has writes in flight.
//!
//! While a key is claimed, its entry in the index changes only through the claim. So the key's old
//! record is read once, however many writes follow, and each write can be decided before the one
//! ahead of it is durable.
//!
//! Users' writes take *turns*, in the order of their first polls. The cleaner needs no turn. Both
//! *lock* the key from checking its record until they have published the next one. A user's write
//! never waits for that lock while it holds another, so there is no deadlock.

use std::task::Waker;

use smallvec::SmallVec;
use udepot_log::Sequence;

use super::Staged;
use crate::Error;
use crate::volume::{Stored, Unreadable};

/// What is known of the key's latest record.
#[derive(Clone, Default)]
pub(crate) enum KeyRecord {
    /// The record's header is being read.
    #[default]
    Probing,
    /// The record after every write that was decided. It may have expired.
    Known(Option<Stored>),
    /// The key's record, if the key has one, is damaged beyond correction.
    Unreadable(Unreadable),
    /// The record could not be read.
    Failed(Error),
}

/// What a writer learns by locking a key.
pub(crate) struct LockedKey {
    /// Never [`KeyRecord::Probing`].
    pub(crate) record: KeyRecord,
    /// The number of the key's last record under this claim, or zero.
    pub(crate) last: Sequence,
}

/// Who wrote a record, which says whether readers can tell that it was written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Author {
    User,
    /// A cache drops a live key.
    Eviction,
    /// The cleaner moves a record, or drops one that is already absent to readers.
    Cleaner,
}

/// The last record that was decided for a key, and has not been applied.
#[derive(Clone)]
pub(crate) struct Decided {
    /// `None` if the key was removed.
    pub(crate) record: Option<(Stored, Staged)>,
}

#[derive(Default)]
pub(super) struct ClaimState {
    record: KeyRecord,
    /// The bytes of `record`, if it was written under this claim.
    staged: Option<Staged>,
    last: Sequence,
    last_by_user: Sequence,
    /// The last record that readers can tell from its predecessor.
    last_visible: Sequence,
    turn: u32,
    next_turn: u32,
    is_locked: bool,
    /// A waiter with a turn is woken only when that turn has come.
    waiters: Vec<(Option<u32>, Waker)>,
}

/// Wakers run other people's code, so they are called once the claim's mutex is released.
#[must_use]
#[derive(Default)]
pub(super) struct Wakeups(SmallVec<[Waker; 1]>);

impl Wakeups {
    #[inline]
    pub(super) fn deliver(self) {
        if !self.0.is_empty() {
            self.0.into_iter().for_each(Waker::wake);
        }
    }
}

impl ClaimState {
    #[inline]
    pub(super) fn begin(&mut self, record: KeyRecord) {
        self.record = record;
    }

    /// Readies the state for another key, without rewriting all of its bytes.
    #[inline]
    pub(super) fn clear(&mut self) {
        (self.record, self.staged, self.waiters) = Default::default();
        (self.last, self.last_by_user, self.last_visible) = Default::default();
        (self.turn, self.next_turn, self.is_locked) = Default::default();
    }

    #[inline]
    pub(super) fn record(&self) -> &KeyRecord {
        &self.record
    }

    /// Replaces a failed read with `record`, so that a later write tries again.
    pub(super) fn retry(&mut self, record: KeyRecord) {
        debug_assert!(matches!(self.record, KeyRecord::Failed(_)));
        self.record = record;
    }

    /// Whether the next write will probably have a record to replace.
    pub(super) fn expects_record(&self) -> bool {
        !matches!(self.record, KeyRecord::Known(None)) || self.turn != self.next_turn
    }

    #[inline]
    pub(super) fn is_locked(&self) -> bool {
        self.is_locked
    }

    /// Whether a user's write was decided after `applied`.
    pub(super) fn has_user_write_after(&self, applied: Sequence) -> bool {
        self.last_by_user > applied
    }

    /// Whether a user's write or an eviction was decided after `applied`.
    pub(super) fn has_visible_change_after(&self, applied: Sequence) -> bool {
        self.last_visible > applied
    }

    /// The last record, if it was decided after `applied`.
    pub(super) fn decided_after(&self, applied: Sequence) -> Option<Decided> {
        let KeyRecord::Known(stored) = self.record else { return None };
        (self.last > applied).then(|| Decided { record: stored.zip(self.staged.clone()) })
    }

    pub(super) fn last(&self) -> Sequence {
        self.last
    }

    #[inline]
    pub(super) fn take_turn(&mut self) -> u32 {
        let turn = self.next_turn;
        self.next_turn = turn.wrapping_add(1);
        turn
    }

    /// Whether the write with `turn` can be decided now.
    #[inline]
    pub(super) fn is_ready(&self, turn: u32) -> bool {
        self.turn == turn && !self.is_locked && !matches!(self.record, KeyRecord::Probing)
    }

    #[inline]
    pub(super) fn lock(&mut self) -> LockedKey {
        self.is_locked = true;
        LockedKey { record: self.record.clone(), last: self.last }
    }

    /// Locks the key for the cleaner, which has read the key's latest record itself. Returns the
    /// number of the key's last record under this claim.
    pub(super) fn lock_with(&mut self, stored: Stored) -> Sequence {
        (self.record, self.is_locked) = (KeyRecord::Known(Some(stored)), true);
        self.last
    }

    /// Has `waker` woken when `turn` is ready or, without a turn, at the next change.
    pub(super) fn wait(&mut self, turn: Option<u32>, waker: &Waker) {
        if !self.waiters.iter().any(|other| other.0 == turn && other.1.will_wake(waker)) {
            self.waiters.push((turn, waker.clone()));
        }
    }

    pub(super) fn finish_probe(&mut self, record: KeyRecord) -> Wakeups {
        // The cleaner may have met the key's record meanwhile, and moved it.
        if matches!(self.record, KeyRecord::Probing) {
            self.record = record;
        }
        self.wakeups()
    }

    #[inline]
    pub(super) fn publish(
        &mut self,
        sequence: Sequence,
        record: Option<(Stored, Staged)>,
        author: Author,
    ) {
        let (stored, staged) = record.unzip();
        (self.record, self.staged, self.last) = (KeyRecord::Known(stored), staged, sequence);
        if author == Author::User {
            self.last_by_user = sequence;
        }
        if author != Author::Cleaner {
            self.last_visible = sequence;
        }
    }

    #[inline]
    pub(super) fn unlock(&mut self, ends_turn: bool) -> Wakeups {
        self.is_locked = false;
        self.turn = self.turn.wrapping_add(ends_turn.into());
        self.wakeups()
    }

    /// Wakes every waiter. After a failure, writes are refused whatever their turn.
    pub(super) fn wake_all(&mut self) -> Wakeups {
        Wakeups(self.waiters.drain(..).map(|(_, waker)| waker).collect())
    }

    #[inline]
    fn wakeups(&mut self) -> Wakeups {
        if self.waiters.is_empty() {
            return Wakeups::default();
        }
        let current = self.turn;
        let due = self.waiters.extract_if(.., |(turn, _)| turn.is_none_or(|turn| turn == current));
        Wakeups(due.map(|(_, waker)| waker).collect())
    }
}
