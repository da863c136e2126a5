//! The write path: from a call's first poll to its change in the index.
//!
//! Nearly all of a write's work is done by its own thread, and only the [log](crate::log) is shared.
//!
//! | Step | Where | Module |
//! |---|---|---|
//! | Claim the key, look it up, copy the value, join a queue | the caller's first poll | [`intake`] |
//! | Read the key's old header, if the index may have the key | the thread's job runner | [`runner`] |
//! | Check the conditions of all ready writes, which form a group | the job runner | [`drain`], [`check`] |
//! | Number the group and reserve its space | **under the log's lock** | [`Log`] |
//! | Complete the records, and publish them to their claims | the job runner | [`publish`] |
//! | Write the commit, and then apply it to the index | the job runner | [`runner`], [`apply`] |
//!
//! A caller drains its queue itself, in its first poll, where waiting for the runner would cost more
//! than a group saves: under `buffer`, for an update or a transaction, and when the queue is long.
//! Changes to pools, and closing, are [`barriers`] among all queues.
//!
//! Locks nest in this order: the barriers, a queue's inbox or a shard of claims, and then a claim. A
//! batch locks its claims in the order of their keys.
//!
//! The cleaner's records skip the queues, and join at the reservation: see [`relocate`]. A copy of a
//! peer's store skips the claims: see [`load`].

mod advisory;
mod apply;
mod barriers;
mod check;
mod drain;
mod enqueue;
mod intake;
mod load;
mod pools;
mod publish;
mod queue;
mod queued_bytes;
mod registry;
mod relocate;
mod request;
mod runner;
mod thread_state;
mod watches;
mod write_cache;

use std::sync::Arc;

use udepot_log::Sequence;
use udepot_log::record::Encoding;

use crate::log::{Answer, Log, SharedLog, Start};
use crate::pending::ClaimTable;
use crate::snapshot::Snapshots;
use crate::volume::{PoolCell, PoolDirectory, Stage, Volume};
use crate::{Durability, Result};
#[cfg_attr(not(feature = "plugins"), expect(unreachable_pub))]
pub use advisory::AdvisoryLock;
use advisory::AdvisoryLocks;
use apply::ApplyGate;
use barriers::Barriers;
pub(crate) use intake::Caller;
pub(crate) use load::Load;
pub(crate) use pools::PoolChange;
pub(crate) use queue::{Mailbox, WriteQueue};
use registry::QueueRegistry;
pub(crate) use relocate::RelocationBatch;
pub(crate) use request::{
    FromPeer, Guard, Intent, Members, ObservedVersion, Premises, Submission, Write,
};
pub(crate) use runner::JobRunner;
use watches::KeyWatches;
use write_cache::WriteCache;

/// The parts of the write path that belong to the store, and not to one thread.
pub(crate) struct WritePath {
    volume: Arc<Volume>,
    durability: Durability,
    /// This opening's numbers lie above the floor.
    floor: Sequence,
    log: SharedLog,
    claims: ClaimTable,
    queues: QueueRegistry,
    barriers: Barriers,
    /// Stands for the store in each thread's state.
    identity: Arc<()>,
    pools: Arc<PoolDirectory>,
    snapshots: Arc<Snapshots>,
    gate: ApplyGate,
    write_cache: WriteCache,
    watches: KeyWatches,
    advisory_locks: Arc<AdvisoryLocks>,
}

/// Fails the store if a bug unwinds past it, so that nothing is written from a broken state and
/// nobody waits for ever.
pub(crate) struct PanicGuard<'a>(pub(crate) &'a WritePath);

impl Drop for PanicGuard<'_> {
    fn drop(&mut self) {
        let path = self.0;
        path.log.abandon();
        // The panic may have taken a barrier with it, or the runner that some queues were posted to.
        path.barriers.end(path);
        for queue in path.queues.all() {
            drain::drain_now(path, &queue, path.queues.maintenance().notifier());
        }
    }
}

impl WritePath {
    pub(crate) fn new(volume: Arc<Volume>, durability: Durability, start: Start) -> Self {
        let pools = Arc::new(PoolDirectory::new(start.usage_table.catalog()));
        let snapshots = Arc::new(Snapshots::new(volume.clone(), pools.clone()));
        let floor = start.floor;
        let log = Log::new(volume.clone(), durability, snapshots.clone(), start);
        Self {
            claims: ClaimTable::new(volume.clone(), volume.budget.claim_shards),
            queues: QueueRegistry::new(log.maintenance_notifier(), volume.budget.queue_bytes),
            barriers: Barriers::new(),
            identity: Arc::default(),
            log: SharedLog::new(log),
            write_cache: WriteCache::new(volume.budget.queue_bytes),
            volume,
            durability,
            floor,
            pools,
            gate: ApplyGate::default(),
            snapshots,
            watches: KeyWatches::default(),
            advisory_locks: Arc::default(),
        }
    }

    /// Takes a request on `pool`. From here on it goes ahead in its turn, whether its future is
    /// polled, parked or dropped.
    #[inline]
    pub(crate) fn submit(
        &self,
        caller: Caller<'_>,
        pool: &Arc<PoolCell>,
        submission: &Submission<'_>,
    ) -> Result<Answer> {
        intake::submit(self, caller, pool, submission)
    }

    /// The mailbox for a further job runner.
    pub(crate) fn new_mailbox(&self) -> Arc<Mailbox> {
        Mailbox::new(self.queues.maintenance())
    }

    /// A further queue, whose writes keep their order.
    pub(crate) fn new_queue(&self) -> Arc<WriteQueue> {
        self.queues.add()
    }

    /// The queue for the `Store` handles of all threads.
    pub(crate) fn new_shared_queue(&self) -> Arc<WriteQueue> {
        self.queues.add_shared()
    }

    pub(crate) fn maintenance_mailbox(&self) -> &Arc<Mailbox> {
        self.queues.maintenance()
    }

    /// Has maintenance take over whatever has waited too long. Called every 50 ms.
    pub(crate) fn tick(&self) {
        let maintenance = self.queues.maintenance();
        self.queues.all().into_iter().for_each(|queue| queue.hand_over_if_posted(maintenance));
        self.barriers.meet_deadlines(self);
        self.advisory_locks.tick();
        self.snapshots.tick();
        self.log.with(Log::tick);
    }

    /// Admits no more writes. Those in the queues are still carried out.
    pub(crate) fn begin_closing(&self) {
        if self.log.with(Log::begin_closing) {
            self.barriers.close(self);
        }
    }

    #[inline]
    pub(crate) fn durability(&self) -> Durability {
        self.durability
    }

    /// How the header of a new record is written.
    #[inline]
    fn encoding(&self) -> Encoding {
        Encoding::near(self.log.applied().max(self.floor))
    }

    #[inline]
    pub(crate) fn log(&self) -> &SharedLog {
        &self.log
    }

    #[inline]
    pub(crate) fn claims(&self) -> &ClaimTable {
        &self.claims
    }

    pub(crate) fn pool(&self, stage: Stage, name: &str) -> Option<Arc<PoolCell>> {
        self.pools.get(stage, name)
    }

    /// Returns once the index has the whole of each batch that the caller may have seen a part of.
    #[inline]
    pub(crate) fn wait_for_batches(&self) {
        self.gate.wait_for_batches();
    }

    #[inline]
    pub(crate) fn snapshots(&self) -> &Arc<Snapshots> {
        &self.snapshots
    }

    pub(crate) fn write_cache(&self) -> &WriteCache {
        &self.write_cache
    }

    pub(crate) fn watches(&self) -> &KeyWatches {
        &self.watches
    }

    pub(crate) fn advisory_locks(&self) -> &Arc<AdvisoryLocks> {
        &self.advisory_locks
    }
}
