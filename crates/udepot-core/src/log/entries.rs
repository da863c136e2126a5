//! A replica's *entries*: the commits that are also part of its group's Raft log.
//!
//! An entry starts with a [`Stamp`], and is applied only once it is *released*, which the replica does
//! when the group has committed it. Every later commit waits behind it, so nothing that the group may
//! yet discard is seen by a reader, is in a checkpoint, or frees a segment.
//!
//! A leader learns an entry's id only after it has proposed the entry. So its commit starts with an
//! empty slot, which keeps the commit from being written until the stamp is filled in.

use std::collections::VecDeque;
use std::task::Waker;

use udepot_log::Sequence;
use udepot_log::commit::Commit;
use udepot_log::stamp::{Link, Stamp};

use super::Slot;

/// An entry that is in the store's log.
#[derive(Clone, Debug, Default)]
pub struct Logged {
    /// The entry's stamp.
    pub stamp: Stamp,
    /// Where the entry's commit is.
    pub link: Link,
    /// The end of the commit before it.
    pub(crate) previous: Sequence,
    /// The commit's own number.
    pub(crate) sequence: Sequence,
}

impl Logged {
    pub(crate) fn new(stamp: Stamp, commit: &Commit) -> Self {
        let link = Link { at: commit.at, generation: commit.generation };
        Self { stamp, link, previous: commit.previous, sequence: commit.sequence }
    }

    /// An entry that a checkpoint holds.
    pub(crate) fn checkpointed((stamp, link): (Stamp, Link)) -> Self {
        Self { stamp, link, ..Self::default() }
    }
}

/// The entries that recovery has found.
#[derive(Clone, Default)]
pub struct Recovered {
    /// The last entry that is known to be committed.
    pub committed: Option<Logged>,
    /// The entries after it. The index has them, so nothing may be read until they are released.
    pub tail: VecDeque<Logged>,
}

impl Recovered {
    /// Adds the next entry, whose stamp may tell that earlier ones are committed.
    pub(crate) fn push(&mut self, entry: Logged) {
        while self.tail.front().is_some_and(|first| first.sequence <= entry.stamp.committed) {
            self.committed = self.tail.pop_front();
        }
        self.tail.push_back(entry);
    }
}

/// What a replica does with users' writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It refuses them.
    Follower,
    /// It makes entries of them.
    Leader,
    /// It leads, and has them wait.
    Paused,
}

/// A leader's entry that lacks its id.
pub(super) struct Unstamped {
    pub(super) entry: Logged,
    pub(super) slot: Slot,
}

/// How far entries have come. Whoever waits for them is woken when this changes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Progress {
    pub(super) durable: Sequence,
    pub(super) applied: Sequence,
    pub(super) has_proposal: bool,
    pub(super) gate: Option<Sequence>,
    pub(super) has_failed: bool,
}

pub(super) struct Entries {
    pub(super) role: Role,
    pub(super) recovered: Recovered,
    /// A peer still needs the entries from this number on.
    pub(super) needed_from: Option<Sequence>,
    /// The stamped entries that are not released.
    held: VecDeque<Logged>,
    /// These follow the held entries.
    unstamped: VecDeque<Unstamped>,
    /// How many of the unstamped entries were handed out as proposals.
    proposed: usize,
    /// The released entries from the last that is applied.
    released: VecDeque<Logged>,
    progress: Progress,
    watchers: Vec<Waker>,
}

impl Entries {
    pub(super) fn new(recovered: Recovered) -> Self {
        Self {
            role: Role::Follower,
            held: recovered.tail.clone(),
            unstamped: VecDeque::new(),
            proposed: 0,
            needed_from: None,
            released: recovered.committed.iter().cloned().collect(),
            recovered,
            progress: Progress::default(),
            watchers: Vec::new(),
        }
    }

    fn unreleased(&self) -> impl DoubleEndedIterator<Item = &Logged> {
        self.held.iter().chain(self.unstamped.iter().map(|one| &one.entry))
    }

    /// The log may be applied up to here. `None` is no limit.
    pub(super) fn gate(&self) -> Option<Sequence> {
        self.unreleased().next().map(|entry| entry.previous)
    }

    pub(super) fn last(&self) -> Option<&Logged> {
        self.unreleased().next_back().or(self.released.back())
    }

    pub(super) fn last_released(&self) -> Option<&Logged> {
        self.released.back()
    }

    /// The last entry of a log that is applied up to `applied`, released or not.
    pub(super) fn last_applied(&self, applied: Sequence) -> Option<&Logged> {
        self.released.iter().chain(&self.held).rfind(|entry| entry.sequence <= applied)
    }

    /// Whether the commit with this number is a leader's entry that can take more writes.
    pub(super) fn is_open(&self, commit: Sequence) -> bool {
        self.unstamped.back().is_some_and(|last| last.entry.sequence == commit)
    }

    pub(super) fn unstamped(&self) -> usize {
        self.unstamped.len()
    }

    pub(super) fn push_unstamped(&mut self, entry: Logged, slot: Slot) {
        self.unstamped.push_back(Unstamped { entry, slot });
    }

    /// The first entry that was not handed out as a proposal.
    pub(super) fn next_proposal(&mut self) -> Option<&mut Unstamped> {
        self.unstamped.get_mut(self.proposed)
    }

    pub(super) fn mark_proposed(&mut self) {
        self.proposed += 1;
    }

    /// Takes out the oldest proposal, which must be [pushed](Self::push) again with its id.
    pub(super) fn pop_proposed(&mut self) -> Option<Unstamped> {
        self.proposed = self.proposed.checked_sub(1)?;
        self.unstamped.pop_front()
    }

    pub(super) fn push(&mut self, entry: Logged) {
        self.held.push_back(entry);
    }

    /// Releases the entries up to `last`, in a log that is applied up to `applied`.
    pub(super) fn release(&mut self, last: Sequence, applied: Sequence) {
        let count = self.held.partition_point(|entry| entry.sequence <= last);
        self.released.extend(self.held.drain(..count));
        let done = self.released.partition_point(|entry| entry.sequence <= applied);
        self.released.drain(..done.saturating_sub(1));
    }

    pub(super) fn watch(&mut self, waker: &Waker) {
        if !self.watchers.iter().any(|watcher| watcher.will_wake(waker)) {
            self.watchers.push(waker.clone());
        }
    }

    /// Returns the wakers to wake.
    pub(super) fn note(&mut self, progress: Progress) -> impl Iterator<Item = Waker> {
        let has_changed = std::mem::replace(&mut self.progress, progress) != progress;
        self.watchers.drain(..if has_changed { self.watchers.len() } else { 0 })
    }
}
