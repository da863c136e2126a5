//! A replica's state, on its way into the superblock.

use udepot_log::superblock::Superblock;
use udepot_types::sync::Mutex;

use crate::{Error, Result};

struct Revisions {
    latest: Vec<u8>,
    /// How often the state has changed, and how many of those changes are durable.
    changes: u64,
    saved: u64,
}

/// The replica changes the state, and maintenance writes it. An event of the log follows each step.
pub(crate) struct ReplicaState {
    revisions: Mutex<Revisions>,
    max_bytes: usize,
}

impl ReplicaState {
    pub(super) fn new(superblock: &Superblock) -> Self {
        let latest = superblock.replica.clone().unwrap_or_default().state;
        let revisions = Mutex::new(Revisions { latest, changes: 0, saved: 0 });
        Self { revisions, max_bytes: superblock.max_replica_state_bytes() }
    }

    pub(crate) fn latest(&self) -> Vec<u8> {
        self.revisions.lock().latest.clone()
    }

    /// Returns the number of the change.
    pub(crate) fn change(&self, state: Vec<u8>) -> Result<u64> {
        if !(1..=self.max_bytes).contains(&state.len()) {
            return Err(Error::invalid(
                "the cluster's list of members does not fit beside so many devices",
            ));
        }
        let mut revisions = self.revisions.lock();
        (revisions.latest, revisions.changes) = (state, revisions.changes + 1);
        Ok(revisions.changes)
    }

    /// The number of the last change and its state, unless that is durable.
    pub(crate) fn unsaved(&self) -> Option<(u64, Vec<u8>)> {
        let Revisions { latest, changes, saved } = &*self.revisions.lock();
        (changes > saved).then(|| (*changes, latest.clone()))
    }

    pub(crate) fn mark_saved(&self, change: u64) {
        self.revisions.lock().saved = change;
    }

    pub(crate) fn is_saved(&self, change: u64) -> bool {
        self.revisions.lock().saved >= change
    }
}
