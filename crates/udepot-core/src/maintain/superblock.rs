//! The superblock of an open store, which several background tasks change.

use futures_util::lock::{Mutex, MutexGuard};
use udepot_io::Driver;
use udepot_log::superblock::Superblock;

use super::Signals;
use crate::Result;
use crate::engine::Engine;
use crate::log::{Log, outcome};
use crate::recover::Anchor;
use crate::trace::reached;

/// Writes the superblock, one change at a time.
pub(super) struct SuperblockWriter<'a> {
    engine: &'a Engine,
    driver: &'a Driver,
    anchor: Mutex<Anchor>,
}

impl<'a> SuperblockWriter<'a> {
    pub(super) fn new(engine: &'a Engine, driver: &'a Driver, anchor: Anchor) -> Self {
        Self { engine, driver, anchor: Mutex::new(anchor) }
    }

    /// The superblock as it is on the devices.
    pub(super) async fn current(&self) -> Anchor {
        self.anchor.lock().await.clone()
    }

    /// The superblock as it is on the devices, which cannot change while the guard lives. `None` if
    /// it is being written.
    pub(super) fn hold(&self) -> Option<MutexGuard<'_, Anchor>> {
        self.anchor.try_lock()
    }

    /// Makes `change` durable, along with the latest seal and the state of the clock.
    pub(super) async fn update(&self, change: impl FnOnce(&mut Superblock)) -> Result<()> {
        let (engine, mut anchor) = (self.engine, self.anchor.lock().await);
        let seal = engine.log().with(|log| log.health().check_health().map(|()| log.seal()))?;
        change(&mut anchor.superblock);
        (anchor.superblock.seal, anchor.superblock.clock) = (seal, engine.volume.clock.state());
        // A replica must be able to save its vote while its entries wait to be committed.
        let flush = |log: &mut Log| {
            if log.is_replica() { log.flush_device() } else { log.make_durable(true) }
        };
        let flush = async || outcome(engine.log().with(flush)?).await.map(drop);
        anchor.write(&engine.volume.array, self.driver, flush).await
    }

    /// Renews the log's lease, and records a replica's state and each step of the system's clock, until
    /// the cleaner stops.
    pub(super) async fn run(&self, signals: &Signals) -> Result<()> {
        loop {
            let recorded = self.anchor.lock().await.superblock.clock;
            let lease = self.engine.log().until(|log| {
                let lease = log.next_lease();
                let has_work = lease.is_some()
                    || self.engine.replica_state.unsaved().is_some()
                    || self.engine.volume.clock.state() != recorded;
                (has_work || signals.has_stopped.get()).then_some(lease)
            });
            let lease = lease.await;
            if signals.has_stopped.get() {
                return Ok(());
            }
            if let Some((change, state)) = self.engine.replica_state.unsaved() {
                self.update(|superblock| superblock.replica.get_or_insert_default().state = state)
                    .await?;
                self.engine.replica_state.mark_saved(change);
                self.engine.log().with(Log::notify);
                continue;
            }
            let Some(lease) = lease else {
                reached("a step of the clock is recorded", || true);
                self.update(|_| {}).await?;
                continue;
            };
            reached("an opening outgrows its leases", || lease.ceiling().is_none());
            self.update(|superblock| superblock.ceiling = lease.ceiling()).await?;
            self.engine.log().with(|log| log.renew(lease));
        }
    }
}
