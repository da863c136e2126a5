//! What the runs have reached. A scenario that they never reach is one that they do not test.

use std::collections::BTreeMap;

/// Every scenario that a long enough series of runs must reach.
const REQUIRED: &[&str] = &[
    "a crash follows the reuse of a tombstone's segment, while the old value's survives",
    "a crash follows the reuse of an expired overwrite's segment, while the old value's survives",
    "a checkpoint's cut falls between a relocation and an overwrite that raced it",
    "a checkpoint's cut falls between a relocation and a delete that raced it",
    "a relocation loses to a user's write",
    "a relocation overtakes a user's write",
    "power is lost after the cleaner passed a record whose overwrite was not durable",
    "a later commit survives and an earlier does not, twice in a row in one segment",
    "recovery meets a commit that an earlier one gave up",
    "recovery meets a torn commit",
    "a crash follows a refused conditional write",
    "a refusal waits for the write that it reveals",
    "a segment is reused under a read",
    "a read meets another key with its fingerprint",
    "a key that shares its fingerprint is overwritten",
    "a key that shares its fingerprint is deleted",
    "a key that shares its fingerprint is replayed",
    "the index grows while keys share a fingerprint",
    "an entry is displaced during a checkpoint's scan",
    "the index grows during a checkpoint's scan",
    "writes are applied during a checkpoint's scan",
    "a segment is reused during a checkpoint's scan",
    "replay removes an entry that the checkpoint lacks",
    "a crash as the index grows",
    "a crash during a checkpoint",
    "a crash during a superblock's write",
    "a crash during recovery",
    "a crash during closing",
    "a full store crashes five times in a row, then deletes and writes again",
    "power is lost after recovery served data that a kill had left unflushed",
    "the clock steps back",
    "the clock steps forward",
    "a step of the clock is recorded",
    "the store's time outlasts a step of the clock",
    "a write waits for a lease",
    "an opening outgrows its leases",
    "an opening in the other mode is refused",
    "a device is formatted over an old store",
    "a write waits for the backlog",
    "a write waits for its key",
    "a segment is cleaned in several parts",
    "several writes share a group",
    "commits are applied in parallel",
    "a task is preempted within a write",
    "a reader waits for a key that is being decided",
    "the cleaner waits for a key that is being decided",
    "a staging buffer is written as it is",
    "a commit is copied together from pieces",
    "a value was staged for a header of another length",
    "a future is dropped at its first poll",
    "a future is dropped at its second poll",
    "a future is dropped at a later poll",
    "a read fails",
    "a write fails with EIO",
    "a write fails with ENOSPC",
    "a flush fails",
    "a transfer is short",
    "a read succeeds after a failed write",
    "a write is misdirected",
    "a bit flips in a value",
    "a bit flips anywhere",
    "recovery meets a damaged value",
    "a damaged value is cleaned",
    "an unreadable record is cleaned",
    "an unreadable record is replaced",
    "a lookup corrects a flipped bit",
    "the cleaner corrects a flipped bit",
    "replay corrects a flipped bit",
    "a flipped bit in a checkpoint is corrected",
    "a damaged store is refused",
    "a batch of several records is logged",
    "a transaction commits writes",
    "a transaction only reads",
    "a transaction meets a conflict",
    "a transaction reads from the write cache",
    "a transaction's read saves its write a probe",
    "a pool is cleared or dropped",
    "a pool is cleared at its deadline",
    "a deadline outlasts a restart",
    "a write is held behind a change to pools",
    "a relocation loses to a clear",
    "a checkpoint's cut falls between a relocation and a clear that raced it",
    "a cleared record is swept",
    "a catalog record is replayed",
    "a quota refuses a write",
    "a large value is abandoned",
    "a chunk is reaped",
    "a chunk is changed under a reader",
    "a reader's pin gives way",
    "part of a value is overwritten",
    "a scan follows a record that the cleaner moves",
    "a scan finds a key that was overwritten ahead of it",
    "snapshots",
    "gets of many keys",
    "a snapshot holds a record that was replaced",
    "a held record passes to an older snapshot",
    "the cleaner moves a record that a snapshot holds",
    "a record becomes held while its segment is cleaned",
    "a snapshot is ended for its memory",
    "a snapshot is ended for its space",
    "ranges",
    "several records share a read",
    "the values of a leaf are clustered",
    "a leaf is split",
    "two leaves are joined",
    "a leaf is folded in its turn",
    "a write waits for a fold",
    "a fold is replayed",
    "an order is loaded from a checkpoint",
    "an order is built while its pool serves",
    "a build looks up a key that has changed",
    "an order is built again",
    "the cleaner takes a key out of an order",
    "a write falls into a range that a transaction has read",
    "a transaction waits for an advisory lock",
    "backups",
    "reads from the cache",
    "the store grows",
    "a crashed store is checked and repaired",
    "a repair corrects a flipped bit",
    "a crash follows the reuse of an evicted overwrite's segment, while the old value's survives",
    "a cache copies in place of evicting",
    "a cache drops a segment whole",
    "a cache evicts for its limit of keys",
    "a record that was read is spared",
    "a large value is evicted",
    "an unreadable record is evicted",
    "a cache starts empty",
    "a cache was down for too long",
    "a failed cache is marked as stale",
    "a cache keeps some keys under a lower limit",
    "a life on several devices",
    "a device joins a store",
    "a crash as a device joins",
    "a commit passes over a device that is less loaded",
    "several devices are cleaned at once",
    "bytes discarded",
    "a write waits for a discard",
    "a life on zones",
    "a commit waits for the one before it in its zone",
    "a lane goes on behind what a crash left in its zone",
    "a torn commit is padded",
    "a zone is retired",
    "a life under sync",
    "a life in which commits are durable writes",
    "a life under write",
    "a life under buffer",
];

/// How often each thing has happened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally(BTreeMap<&'static str, u64>);

impl Tally {
    pub(crate) fn add(&mut self, event: &'static str, count: u64) {
        *self.0.entry(event).or_default() += count;
    }

    pub(crate) fn note(&mut self, event: &'static str, happened: bool) {
        if happened {
            self.add(event, 1);
        }
    }

    /// How often `event` has happened.
    pub fn count(&self, event: &str) -> u64 {
        self.0.get(event).copied().unwrap_or(0)
    }

    /// Kills and power cuts.
    pub fn crashes(&self) -> u64 {
        self.count("kills") + self.count("power cuts")
    }

    /// Adds another's counts.
    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(event, &count)| self.add(event, count));
    }

    /// The required scenarios that were never reached.
    pub fn unreached(&self) -> Vec<&'static str> {
        REQUIRED.iter().copied().filter(|event| self.count(event) == 0).collect()
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.iter().try_for_each(|(event, count)| writeln!(formatter, "{count:>12}  {event}"))
    }
}
