//! Applying a commit to the index, outside the log's lock.
//!
//! The log offers a commit for applying only after the commits that it depends on: those with an
//! earlier record of one of its keys or an earlier write of one of its queues. Others are applied in
//! parallel.

use std::sync::Arc;

use udepot_log::commit::Commit;

use super::WritePath;
use crate::log::Contents;
use crate::pending::{Change, Observer};
use crate::sync::RwLock;
use crate::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use crate::trace::reached;

/// How many changes ahead the index's memory is prefetched.
const PREFETCH_DISTANCE: usize = 8;

/// Lets a reader wait until no commit is half applied. Only commits with a batch, and those that
/// observers follow, pass through the gate.
#[derive(Default)]
pub(super) struct ApplyGate {
    /// Appliers share it, and whoever waits for them takes it alone.
    lock: RwLock<()>,
    batches: AtomicUsize,
}

impl ApplyGate {
    #[inline]
    pub(super) fn wait_for_batches(&self) {
        if self.batches.load(SeqCst) > 0 {
            drop(self.lock.write());
        }
    }

    pub(super) fn pause(&self) -> impl Sized {
        self.lock.write()
    }
}

/// Makes the changes of `commit`, and then releases their claims.
pub(super) fn apply(
    path: &WritePath,
    (commit, contents): (&Commit, &mut Contents),
    has_batch: bool,
    observers: &[Arc<dyn Observer>],
) {
    let passing = (has_batch || !observers.is_empty()).then(|| path.gate.lock.read());
    if has_batch {
        path.gate.batches.fetch_add(1, SeqCst);
    }
    for group in contents.groups() {
        observers.iter().for_each(|observer| observer.observe(commit, &group.changes));
        for (place, change) in group.changes.iter().enumerate() {
            if let Some(later) = group.changes.get(place + PREFETCH_DISTANCE) {
                path.volume.index.prefetch_for_change(later.effect.fingerprint);
            }
            apply_change(path, change);
        }
    }
    if has_batch {
        path.gate.batches.fetch_sub(1, SeqCst);
    }
    drop(passing);
    // The key's next claim looks in the index, so the index has the change first.
    contents.groups().iter_mut().for_each(|group| group.changes = Vec::new());
}

#[inline]
fn apply_change(path: &WritePath, Change { effect, pool, .. }: &Change) {
    let volume = &*path.volume;
    let is_shared = || effect.removes.is_some() && volume.index.get(effect.fingerprint).len() > 1;
    reached("a key that shares its fingerprint is overwritten", || {
        is_shared() && effect.adds.is_some()
    });
    reached("a key that shares its fingerprint is deleted", || {
        is_shared() && effect.adds.is_none()
    });
    let was_found = volume.change_entry(effect.fingerprint, effect.removes, effect.adds);
    assert!(was_found || !volume.index.is_whole(), "a write replaced no entry");
    if let Some((pool, record)) = pool.as_ref().zip(effect.catalog_record()) {
        path.pools.apply(pool, record);
    }
}
