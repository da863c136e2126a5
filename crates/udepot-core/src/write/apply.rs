//! Applying a commit to the index, outside the log's lock.
//!
//! The log offers a commit for applying only after the commits that it depends on: those with an
//! earlier record of one of its keys or an earlier write of one of its queues. Others are applied in
//! parallel.

use udepot_log::commit::Commit;

use super::WritePath;
use crate::log::Contents;
use crate::pending::{Change, Role};
use crate::sync::RwLock;
use crate::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use crate::trace::reached;
use crate::volume::{OrderState, Volume};

/// How many changes ahead the index's memory is prefetched.
const PREFETCH_DISTANCE: usize = 8;

/// Lets a reader wait until no commit with a batch is half applied.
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
}

/// Makes the changes of `commit`, and then releases their claims.
pub(super) fn apply(
    path: &WritePath,
    (commit, contents): (&Commit, &mut Contents),
    has_batch: bool,
    is_observed: bool,
) {
    let passing = has_batch.then(|| path.gate.lock.read());
    if has_batch {
        path.gate.batches.fetch_add(1, SeqCst);
    }
    for changes in contents.groups().iter().map(|group| &group.changes) {
        match is_observed {
            true => path.snapshots.observe(commit, changes, || apply_group(path, changes)),
            false => _ = apply_group(path, changes),
        }
    }
    if has_batch {
        path.gate.batches.fetch_sub(1, SeqCst);
    }
    drop(passing);
    // The key's next claim looks in the index, so the index has the change first.
    contents.groups().iter_mut().for_each(|group| group.changes = Vec::new());
}

/// Returns the memory that the orders have left to snapshots.
fn apply_group(path: &WritePath, changes: &[Change]) -> u64 {
    let (volume, mut orders) = (&*path.volume, None);
    for (place, change @ Change { effect, claim, pool, role, .. }) in changes.iter().enumerate() {
        if let Some(later) = changes.get(place + PREFETCH_DISTANCE) {
            volume.index.prefetch_for_change(later.effect.fingerprint);
        }
        match *role {
            Role::Plain => {}
            Role::HeldCopy => continue,
            // The lock is taken before the index changes, so whoever builds an order sees both or neither.
            Role::Ordered(step) => {
                let key = claim.as_ref().expect("a key that changes an order is claimed").key();
                let presence = effect.adds.map(|_| effect.expiry_ms);
                orders
                    .get_or_insert_with(|| volume.orders.lock())
                    .apply(step, key.pool, key.bytes, presence);
            }
        }
        if effect.removes_unknown_key() {
            orders.get_or_insert_with(|| volume.orders.lock()).note_unknown_removal();
        }
        change_index(volume, change);
        if let Some((pool, record)) = pool.as_ref().zip(effect.catalog_record()) {
            let (old, new) =
                (path.pools.apply(pool, record), record.subject().and_then(|(_, new)| new));
            orders.get_or_insert_with(|| volume.orders.lock()).change_pool(
                old.as_ref(),
                new,
                OrderState::Building,
            );
        }
    }
    orders.map_or(0, |mut orders| orders.take_unshared_bytes())
}

#[inline]
fn change_index(volume: &Volume, Change { effect, .. }: &Change) {
    let is_shared = || effect.removes.is_some() && volume.index.get(effect.fingerprint).len() > 1;
    reached("a key that shares its fingerprint is overwritten", || {
        is_shared() && effect.adds.is_some()
    });
    reached("a key that shares its fingerprint is deleted", || {
        is_shared() && effect.adds.is_none()
    });
    let was_found = volume.change_entry(effect.fingerprint, effect.removes, effect.adds);
    assert!(was_found || !volume.index.is_whole(), "a write replaced no entry");
}
