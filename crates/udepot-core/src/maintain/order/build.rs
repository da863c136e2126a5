//! Building an order from the keys that its pool already has, while the pool serves.
//!
//! The order follows writes from its start. A scan adds the older keys to its deltas, as if they had
//! just been written, and the folder takes them to the device. So a build needs no more memory than
//! any other writer. A key is added only at a moment when the index has the record that was read.

use std::sync::Arc;

use futures_util::stream::{self, StreamExt, TryStreamExt};
use udepot_io::Driver;

use crate::engine::{Engine, Item, ScanOptions};
use crate::generate::generate;
use crate::log::Log;
use crate::maintain::Signals;
use crate::maintain::background::Background;
use crate::snapshot::Purpose;
use crate::trace::reached;
use crate::volume::{Extent, Key, Order, OrderSet, OrderState, PoolIds, Stage, Stored};
use crate::write::PoolChange;
use crate::{Error, Result, Shortage};

const LOOKUPS_IN_FLIGHT: usize = 64;
/// How many keys are added in one hold of the orders' lock.
const KEYS_PER_STEP: usize = 256;
/// A build may take a store this part beyond its capacity, so that a full store gets its order back.
const EXCESS_PART: u64 = 64;
/// How often a build starts over after the device has failed a read.
const MAX_FAULTS: u32 = 8;

struct Build<'a> {
    engine: &'a Arc<Engine>,
    io: &'a Background<'a>,
    ids: PoolIds,
}

/// Builds each order that needs it, one at a time, until the store closes.
pub(in crate::maintain) async fn build_orders(
    engine: &Arc<Engine>,
    driver: &Driver,
    signals: &Signals,
) {
    let (io, orders, mut faults) = (Background::new(engine, driver), &engine.volume.orders, 0);
    loop {
        let next = engine.log().until(|log| {
            if signals.has_stopped.get() || log.health().check_running().is_err() {
                return Some(None);
            }
            let orders = (!orders.is_empty()).then(|| orders.lock())?;
            let order = orders.unfinished().find(|order| !order.state.is_complete())?;
            Some(Some((order.name.clone(), order.ids, matches!(order.state, OrderState::Missing))))
        });
        let Some((name, ids, is_missing)) = next.await else { return };
        let build = Build { engine, io: &io, ids };
        let result =
            if is_missing { build.start_over(&name).await } else { build.scan(&name).await };
        faults = if matches!(result, Err(Error::Io { .. })) { faults + 1 } else { 0 };
        match result {
            Ok(()) if is_missing => {}
            Ok(()) => orders.lock().complete(ids),
            Err(error @ (Error::Damaged { .. } | Error::Full { .. })) => build.fail(&name, error),
            Err(error) if faults > MAX_FAULTS => build.fail(&name, error),
            // The scan was overtaken, there are too many, or the pool is gone.
            Err(_) => {
                let ticks = engine.log().peek(Log::ticks);
                engine
                    .log()
                    .until(|log| (signals.has_stopped.get() || log.ticks() > ticks).then_some(()))
                    .await;
            }
        }
        engine.log().with(|log| {
            log.recheck_waiters();
            log.notify();
        });
    }
}

impl Build<'_> {
    fn fail(&self, name: &str, error: Error) {
        reached("an order cannot be built", || true);
        tracing::error!(pool = ?name, "the pool's order cannot be built: {error}");
        self.engine.volume.orders.lock().set_state(self.ids, OrderState::Failed(error));
    }

    /// Gives the order a new id, which leaves its old leaves to the cleaner.
    async fn start_over(&self, name: &str) -> Result<()> {
        reached("an order is built again", || true);
        let (engine, change) = (self.engine, PoolChange::Reorder(self.ids.order_id));
        engine.change_pool(self.io, &engine.pool(name)?, change).await?;
        engine.log().wait_until_applied().await
    }

    async fn scan(&self, name: &str) -> Result<()> {
        let (engine, options) =
            (self.engine, ScanOptions { prefix: Vec::new(), checks_values: false });
        let view = engine
            .view(self.io, &engine.pool(name)?, (Purpose::Scan, Stage::Applied), None)
            .await?;
        let mut reads = generate(|outlet| view.scan(self.io, &options, outlet));
        while let Some(items) = reads.next().await {
            // A key that is unreadable cannot be listed, and an order without it would be wrong.
            let items = items?.into_iter().collect::<Result<Vec<_>>>()?;
            let mut rest = &items[..];
            while !rest.is_empty() {
                if !self.wait_for_room().await? {
                    return Ok(());
                }
                let changed = stream::iter(self.add_some(&mut rest)).map(Ok);
                changed.try_for_each_concurrent(LOOKUPS_IN_FLIGHT, |key| self.look_up(key)).await?;
            }
        }
        Ok(())
    }

    /// Waits while the deltas are nearly full, so that users' writes seldom have to. Returns false if
    /// the order is no longer being built.
    async fn wait_for_room(&self) -> Result<bool> {
        futures_lite::future::yield_now().await;
        let volume = &*self.engine.volume;
        let check = |log: &mut Log| {
            let (room, usable_bytes) =
                (log.accounts().order_room(), log.usage_table().geometry().usable_bytes());
            let is_full = log.accounts().used_bytes() > usable_bytes + usable_bytes / EXCESS_PART;
            let has_room =
                volume.orders.delta_bytes() + volume.budget.delta_step_bytes / 2 < room.most_bytes;
            if !volume
                .orders
                .lock()
                .get(self.ids)
                .is_some_and(|order| matches!(order.state, OrderState::Building))
            {
                Some(Ok(false))
            } else if is_full && !volume.budget.is_cache() {
                Some(Err(Error::Full { cause: Shortage::Capacity }))
            } else if room.lacks_memory {
                Some(Err(Error::Full { cause: Shortage::Memory }))
            } else if let Err(error) = log.health().check_running() {
                Some(Err(error))
            } else if has_room {
                Some(Ok(true))
            } else {
                room.fault.clone().map(Err)
            }
        };
        self.engine.log().until(check).await
    }

    /// Adds the first of `items`. Returns the keys among them whose records were replaced or moved.
    fn add_some<'a>(&self, items: &mut &'a [Item]) -> Vec<Key<'a>> {
        let (volume, mut changed, mut bytes) = (&*self.engine.volume, Vec::new(), 0);
        let is_room = |item: &&Item| {
            let is_room = bytes < volume.budget.delta_step_bytes as usize / 4;
            bytes += item.key().len();
            is_room
        };
        let count = items.iter().take(KEYS_PER_STEP).take_while(is_room).count();
        let mut orders = volume.orders.lock();
        for item @ Item { stored, .. } in items.split_off(..count).expect("counted") {
            let key = item.key();
            let key = volume.key(stored.header.pool, key);
            if !self.add(&mut orders, key, stored) {
                changed.push(key);
            }
        }
        changed
    }

    /// Adds a key if `stored` is still its record. A write that follows then also follows in the delta.
    fn add(&self, orders: &mut OrderSet, key: Key<'_>, stored: &Stored) -> bool {
        let is_current = self.engine.volume.is_current(key, stored);
        let is_building = |order: &Order| matches!(order.state, OrderState::Building);
        if is_current && orders.get(self.ids).is_some_and(is_building) {
            orders.change_key(key.pool, key.bytes, Some(stored.header.expiry_ms));
        }
        is_current
    }

    async fn look_up(&self, key: Key<'_>) -> Result<()> {
        reached("a build looks up a key that has changed", || true);
        let volume = &*self.engine.volume;
        while let Some(found) = volume.find(self.io, key, Extent::Head).await? {
            if self.add(&mut volume.orders.lock(), key, &found.stored) {
                break;
            }
        }
        Ok(())
    }
}
