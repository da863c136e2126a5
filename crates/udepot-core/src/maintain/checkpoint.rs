//! Writing the index to the device while writes go on.
//!
//! A checkpoint's *cut* is the last commit that was retired when the checkpoint began. The usage
//! table is copied at the cut. The index is copied later, a table at a time, without the entries
//! that were made after the cut. That copy lacks the entries that were removed meanwhile, so the
//! checkpoint counts only once those removals are durable.

use udepot_io::Driver;
use udepot_log::checkpoint::Summary;
use udepot_log::superblock::Superblock;

use super::grow::extend;
use super::recycle::recycle;
use super::superblock::SuperblockWriter;
use super::{Signals, Spawn};
use crate::engine::Engine;
use crate::log::{Accounts, Log};
use crate::trace::reached;
use crate::volume::{Chain, Count};
use crate::{Error, Result, Shortage};

/// The tail, which is the log since the last checkpoint, grows to this size before the next
/// checkpoint, or to `TAIL_RATIO` times the checkpoint's size if that is more.
const TAIL_BYTES: u64 = 256 << 20;
const TAIL_RATIO: u64 = 16;
/// On a zoned drive the tail also grows to this many zones, since even a small checkpoint costs a
/// zone reset.
const TAIL_ZONES: u64 = 4;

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
                let has_work = log.growth().is_some() || signals.wants_checkpoint.get();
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
        if self.engine.log().with(|log| log.usage_table().last()) == current.cut {
            self.publish(current, true).await
        } else {
            self.checkpoint(true).await
        }
    }

    async fn checkpoint(&mut self, closed: bool) -> Result<()> {
        let volume = &*self.engine.volume;
        let (id, segments, usage_table, bytes) = loop {
            let begun = self.engine.log().with(|log| {
                log.health().check_health()?;
                let Some(segments) = log.change_accounts(Accounts::begin_checkpoint) else {
                    // The room that is held back counts on deletes that may not be applied yet.
                    let full = Error::Full { cause: Shortage::Segments };
                    return if log.is_settled() { Err(full) } else { Ok(None) };
                };
                let id = log.draw();
                segments.iter().for_each(|&segment| volume.set_generation(segment, id));
                Ok(Some((id, segments, log.usage_table().clone(), log.written_bytes())))
            });
            match begun? {
                Some(begun) => break begun,
                None => self.engine.log().make_durable(false).await?,
            }
        };
        let (summary, used) =
            Chain::write((volume, self.driver), &usage_table, id, &segments).await?;
        reached("writes are applied during a checkpoint's scan", || {
            self.engine.log().with(|log| log.usage_table().last() > usage_table.last())
        });
        self.engine.log().make_durable(true).await?;
        self.publish(summary, closed).await?;
        self.bytes_at_cut = bytes;
        volume.counters.add(Count::Checkpoints, 1);
        let outdated = self.engine.log().with(|log| log.space().checkpoint().to_vec());
        recycle(self.engine, self.driver, &outdated, |space| {
            space.finish_checkpoint(usage_table.last(), used)
        })
        .await
    }

    async fn publish(&self, checkpoint: Summary, closed: bool) -> Result<()> {
        let change = |superblock: &mut Superblock| {
            (superblock.checkpoint, superblock.closed) = (checkpoint, closed);
            superblock.partial &= !(closed && self.engine.is_filled());
        };
        self.superblock.update(change).await
    }
}
