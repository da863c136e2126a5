//! Writing the index to the device while writes go on.
//!
//! A checkpoint's *cut* is the last commit that was retired when the checkpoint began. The usage
//! table is copied at the cut. The index is copied later, a table at a time, without the entries
//! that were made after the cut. That copy lacks the entries that were removed meanwhile, so the
//! checkpoint counts only once those removals are durable.
//!
//! The orders have to be exactly as they are at the cut, so no commit is applied while they are taken.

use udepot_io::Driver;
use udepot_log::checkpoint::Summary;
use udepot_log::superblock::Superblock;
use udepot_log::{SegmentId, Sequence, UsageTable};

use super::grow::extend;
use super::recycle::recycle;
use super::superblock::SuperblockWriter;
use super::{Signals, Spawn};
use crate::engine::Engine;
use crate::log::{Log, Logged, outcome};
use crate::trace::reached;
use crate::volume::{Chain, Count, PoolIds, SavedOrders};
use crate::{Error, Result, Shortage};

/// The tail, which is the log since the last checkpoint, grows to this size before the next
/// checkpoint, or to `TAIL_RATIO` times the checkpoint's size if that is more.
const TAIL_BYTES: u64 = 256 << 20;
const TAIL_RATIO: u64 = 16;
/// On a zoned drive the tail also grows to this many zones, since even a small checkpoint costs a
/// zone reset.
const TAIL_ZONES: u64 = 4;

/// What a checkpoint takes from the log at its cut.
struct Cut {
    id: Sequence,
    segments: Vec<SegmentId>,
    usage_table: UsageTable,
    orders: SavedOrders,
    /// The orders that were complete, whether or not there was room for them.
    complete: Vec<PoolIds>,
    /// The log's count of bytes.
    bytes: u64,
    /// On a replica, the last entry.
    entry: Option<Logged>,
}

pub(super) struct Checkpointer<'a> {
    engine: &'a Engine,
    driver: &'a Driver,
    superblock: &'a SuperblockWriter<'a>,
    spawn: Option<Spawn>,
    /// The log's count of bytes at the current checkpoint's cut.
    bytes_at_cut: u64,
}

impl<'a> Checkpointer<'a> {
    pub(super) fn new(
        engine: &'a Engine,
        driver: &'a Driver,
        superblock: &'a SuperblockWriter<'a>,
        spawn: Option<Spawn>,
    ) -> Self {
        Self { engine, driver, superblock, spawn, bytes_at_cut: 0 }
    }

    /// Takes checkpoints as they fall due, and grows the store when asked, until the cleaner stops.
    pub(super) async fn run(&mut self, signals: &Signals) -> Result<()> {
        loop {
            let go_on = self.engine.log().until(|log| {
                let stop = signals.has_stopped.get();
                let has_work = log.growth().is_some()
                    || signals.wants_checkpoint.get()
                    || self.engine.volume.orders.has_unsaved();
                (stop || has_work || self.is_due(log)).then_some(!stop)
            });
            if !go_on.await {
                return Ok(());
            }
            if let Some(capacity_bytes) = self.engine.log().with(|log| log.growth()) {
                self.grow(capacity_bytes).await?;
                continue;
            }
            let was_wanted = signals.wants_checkpoint.get();
            self.checkpoint(false).await?;
            if was_wanted {
                signals.wants_checkpoint.set(false);
            }
            self.engine.log().with(Log::notify);
        }
    }

    /// Grows the store. The new segments are used only once both copies of the superblock have
    /// them.
    async fn grow(&mut self, capacity_bytes: u64) -> Result<()> {
        let anchor = self.superblock.current().await;
        let grown = extend(&self.engine.volume, &anchor, capacity_bytes, self.spawn).await;
        if let Ok(geometry) = grown {
            let enlarge = |superblock: &mut Superblock| {
                superblock.members[0].room.capacity_bytes = capacity_bytes;
                superblock.geometry = geometry;
            };
            self.superblock.update(enlarge).await?;
        }
        self.engine.log().with(|log| log.finish_growth(grown.map(|grown| grown.segment_count)));
        Ok(())
    }

    fn is_due(&self, log: &Log) -> bool {
        let limit = TAIL_BYTES.max(TAIL_RATIO * log.usage_table().checkpoint_bytes());
        let geometry = log.usage_table().geometry();
        let zones =
            u64::from(geometry.spread.is_zoned) * TAIL_ZONES * u64::from(geometry.segment_bytes);
        log.written_bytes() - self.bytes_at_cut >= limit.max(zones).min(geometry.device_bytes() / 4)
    }

    /// Leaves a store that opens without replay. No write may follow.
    pub(super) async fn close(&mut self) -> Result<()> {
        self.engine.log().make_durable(false).await?;
        let current = self.superblock.current().await.superblock.checkpoint;
        if self.engine.log().with(|log| log.usage_table().last()) == current.cut
            && !self.engine.volume.orders.has_unsaved()
        {
            self.publish((current, None), true).await
        } else {
            self.checkpoint(true).await
        }
    }

    async fn cut(&self) -> Result<Cut> {
        let log = self.engine.log();
        loop {
            let has_orders = !self.engine.volume.orders.is_empty();
            let paused = if has_orders {
                outcome(log.with(Log::pause_applying)).await.map(drop)
            } else {
                Ok(())
            };
            let cut = log.with(|log| {
                let cut = paused.and_then(|()| self.try_cut(log));
                log.resume_applying();
                cut
            });
            match cut? {
                Some(cut) => return Ok(cut),
                None => log.make_durable(false).await?,
            }
        }
    }

    /// `None` if the log has to get further first.
    fn try_cut(&self, log: &mut Log) -> Result<Option<Cut>> {
        log.health().check_health()?;
        let volume = &*self.engine.volume;
        let mut orders = SavedOrders::of(volume.orders.lock().table());
        let complete: Vec<_> = orders.ids().collect();
        if !complete.is_empty() && log.is_applying() {
            return Ok(None);
        }
        let mut begin =
            |orders: &SavedOrders| log.change_accounts(|all| all.begin_checkpoint(orders.bytes()));
        let segments = begin(&orders).or_else(|| {
            (!complete.is_empty()).then_some(())?;
            let segments = begin(&SavedOrders::default())?;
            reached("a checkpoint has no room for the orders", || true);
            tracing::warn!(path = ?volume.path, "a checkpoint has no room for the orders, which would have to be built again after a restart");
            orders = SavedOrders::default();
            Some(segments)
        });
        let Some(segments) = segments else {
            // The room that is held back counts on deletes that may not be applied yet.
            return if log.is_settled() {
                Err(Error::Full { cause: Shortage::Segments })
            } else {
                Ok(None)
            };
        };
        let id = log.draw();
        segments.iter().for_each(|&segment| volume.set_generation(segment, id));
        let (usage_table, bytes) = (log.usage_table().clone(), log.written_bytes());
        let entry = log.applied_entry().cloned();
        Ok(Some(Cut { id, segments, usage_table, orders, complete, bytes, entry }))
    }

    async fn checkpoint(&mut self, closed: bool) -> Result<()> {
        let volume = &*self.engine.volume;
        if self.engine.log().peek(Log::is_replica) {
            // The entries that recovery has replayed may not be committed, and hold segments back.
            self.engine.log().make_durable(false).await?;
        }
        let Cut { id, segments, usage_table, orders, complete, bytes, entry } = self.cut().await?;
        let (summary, used) =
            Chain::write((volume, self.driver), (&usage_table, orders), id, &segments).await?;
        reached("writes are applied during a checkpoint's scan", || {
            self.engine.log().with(|log| log.usage_table().last() > usage_table.last())
        });
        self.engine.log().make_durable(true).await?;
        self.publish((summary, entry), closed).await?;
        self.bytes_at_cut = bytes;
        complete.into_iter().for_each(|ids| volume.orders.lock().mark_saved(ids));
        volume.counters.add(Count::Checkpoints, 1);
        let outdated = self.engine.log().with(|log| log.space().checkpoint().to_vec());
        recycle(self.engine, self.driver, &outdated, |space| {
            space.finish_checkpoint(usage_table.last(), used)
        })
        .await
    }

    async fn publish(
        &self,
        (checkpoint, entry): (Summary, Option<Logged>),
        closed: bool,
    ) -> Result<()> {
        let change = |superblock: &mut Superblock| {
            (superblock.checkpoint, superblock.closed) = (checkpoint, closed);
            if let Some((replica, entry)) = superblock.replica.as_mut().zip(entry) {
                replica.base = Some((entry.stamp, entry.link));
            }
            superblock.partial &= !(closed && self.engine.is_filled());
        };
        self.superblock.update(change).await
    }
}
