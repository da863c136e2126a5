//! Writing the index to the device while writes go on.
//!
//! The ledger is copied at the cut. The index is copied later, a table at a time, without entries
//! that were made after the cut. It lacks those that were removed meanwhile, so the checkpoint
//! counts only once those removals are durable.

use std::sync::Arc;

use udepot_index::Cursor;
use udepot_io::{Buffer, Driver};
use udepot_log::checkpoint::{Content, ENTRY_BYTES, Entry, Summary, encode_block};
use udepot_log::{Address, Ledger, Location, SegmentId, Sequence};

use super::Signals;
use super::grow::{Offload, extend};
use crate::engine::Engine;
use crate::log::Log;
use crate::recover::Anchor;
use crate::trace::reached;
use crate::volume::{Count, Volume};
use crate::{Error, Result, Shortage};

/// The tail grows to this before a checkpoint, or to `TAIL_RATIO` times the checkpoint's size.
const TAIL_BYTES: u64 = 256 << 20;
const TAIL_RATIO: u64 = 8;

pub(super) struct Checkpointer<'a> {
    engine: &'a Engine,
    driver: &'a Driver,
    anchor: Anchor,
    offload: Offload,
    /// The log's count of bytes at the current checkpoint's cut.
    bytes_at_cut: u64,
}

impl<'a> Checkpointer<'a> {
    pub(super) fn new(
        engine: &'a Engine,
        driver: &'a Driver,
        anchor: Anchor,
        offload: Offload,
    ) -> Self {
        Self { engine, driver, anchor, offload, bytes_at_cut: 0 }
    }

    /// Takes checkpoints as they fall due, and grows the store when asked, until the cleaner stops.
    pub(super) async fn run(&mut self, signals: &Signals) -> Result<()> {
        loop {
            let go_on = self.engine.until(|log| {
                let stop = signals.has_stopped.get();
                let has_work = log.growth().is_some() || signals.wants_checkpoint.get();
                (stop || has_work || self.is_due(log)).then_some(!stop)
            });
            if !go_on.await {
                return Ok(());
            }
            if let Some(capacity_bytes) = self.engine.with_log(|log| log.growth()) {
                self.grow(capacity_bytes).await?;
                continue;
            }
            let was_wanted = signals.wants_checkpoint.get();
            self.checkpoint(false).await?;
            if was_wanted {
                signals.wants_checkpoint.set(false);
            }
            self.engine.with_log(Log::notify);
        }
    }

    /// The new segments are used only once both copies of the superblock have them.
    async fn grow(&mut self, capacity_bytes: u64) -> Result<()> {
        let grown = extend(&self.engine.volume, &self.anchor, capacity_bytes, self.offload).await;
        if let Ok(geometry) = grown {
            let superblock = &mut self.anchor.superblock;
            (superblock.capacity_bytes, superblock.geometry) = (capacity_bytes, geometry);
            self.publish(self.anchor.superblock.checkpoint, false).await?;
        }
        self.engine.with_log(|log| log.finish_growth(grown.map(|grown| grown.segment_count)));
        Ok(())
    }

    fn is_due(&self, log: &Log) -> bool {
        let limit = TAIL_BYTES.max(TAIL_RATIO * ENTRY_BYTES as u64 * log.ledger.usage().keys);
        log.written_bytes() - self.bytes_at_cut
            >= limit.min(log.ledger.geometry().device_bytes() / 4)
    }

    /// Leaves a store that opens without replay. No write may follow.
    pub(super) async fn close(&mut self) -> Result<()> {
        self.engine.barrier(false).await?;
        let current = self.anchor.superblock.checkpoint;
        if self.engine.with_log(|log| log.ledger.last()) == current.cut {
            self.publish(current, true).await
        } else {
            self.checkpoint(true).await
        }
    }

    async fn checkpoint(&mut self, closed: bool) -> Result<()> {
        let volume = &*self.engine.volume;
        let (id, segments, ledger, bytes) = loop {
            let begun = self.engine.with_log(|log| {
                log.check_health()?;
                let Some(segments) = log.space.begin_checkpoint(log.ledger.usage().entries())
                else {
                    // The room that is held back counts on deletes that may not have landed.
                    let full = Error::Full { cause: Shortage::Segments };
                    return if log.is_settled() { Err(full) } else { Ok(None) };
                };
                let id = log.draw();
                segments.iter().for_each(|&segment| volume.set_generation(segment, id));
                Ok(Some((id, segments, log.ledger.clone(), log.written_bytes())))
            });
            match begun? {
                Some(begun) => break begun,
                None => self.engine.barrier(false).await?,
            }
        };
        let mut chain = Chain { volume, driver: self.driver, id, segments: &segments, blocks: 0 };
        chain.write_all(&ledger).await?;
        reached("writes land during a checkpoint's scan", || {
            self.engine.with_log(|log| log.ledger.last() > ledger.last())
        });
        reached("a batch lands during a checkpoint's scan", || {
            self.engine.with_log(|log| log.last_batch > ledger.last())
        });
        self.engine.barrier(true).await?;
        let summary = Summary {
            id,
            cut: ledger.last(),
            first_segment: segments[0],
            blocks: chain.blocks,
            keys: ledger.usage().keys,
            cursors: ledger.cursors(),
        };
        self.publish(summary, closed).await?;
        self.bytes_at_cut = bytes;
        volume.counters.add(Count::Checkpoints, 1);
        let used = chain.blocks.div_ceil(chain.blocks_per_segment());
        self.engine.with_log(|log| {
            log.space.finish_checkpoint(summary.cut, used as usize);
            log.decide_queued();
        });
        Ok(())
    }

    async fn publish(&mut self, checkpoint: Summary, closed: bool) -> Result<()> {
        let superblock = &mut self.anchor.superblock;
        (superblock.checkpoint, superblock.closed) = (checkpoint, closed);
        superblock.partial &= !(closed && self.engine.is_filled());
        superblock.seal = self.engine.with_log(|log| log.seal());
        self.anchor
            .write(&self.engine.volume, self.driver, async || self.engine.barrier(true).await)
            .await
    }
}

/// The blocks of one checkpoint.
struct Chain<'a> {
    volume: &'a Volume,
    driver: &'a Driver,
    id: Sequence,
    segments: &'a [SegmentId],
    blocks: u32,
}

impl Chain<'_> {
    fn blocks_per_segment(&self) -> u32 {
        self.volume.geometry.segment_bytes / self.volume.geometry.block_bytes
    }

    async fn write_all(&mut self, ledger: &Ledger) -> Result<()> {
        let Volume { geometry, index, .. } = self.volume;
        let precedes_cut = |entry: &Entry| {
            let at = geometry.location(entry.address);
            let is_reused = self.volume.generation(at.segment) > ledger.last();
            reached("a segment is reused during a checkpoint's scan", || {
                is_reused && ledger.segment(at.segment).records > 0
            });
            !is_reused && at.offset < ledger.written_bytes(at.segment)
        };
        let (catalog, mut entries) = (ledger.catalog().encode(), Vec::new());
        let (mut catalog, mut rows) = (&catalog[..], ledger.segments());
        let (mut cursor, tables) = (Some(Cursor::default()), index.table_count());
        let displacements = if cfg!(feature = "simulation") { index.displacements() } else { 0 };
        while let Some(table) = cursor {
            cursor = index.visit(table, |fingerprint, address| {
                entries.extend(
                    Some(Entry { fingerprint, address: Address(address) }).filter(precedes_cut),
                );
            });
            let mut rest = Content { catalog, rows, entries: &entries };
            while rest.bytes() >= cursor.map_or(1, |_| geometry.block_bytes as usize) {
                self.write_block(&mut rest).await?;
            }
            let left = rest.entries.len();
            catalog = &catalog[catalog.len() - rest.catalog.len()..];
            rows = &rows[rows.len() - rest.rows.len()..];
            entries.drain(..entries.len() - left);
            futures_lite::future::yield_now().await;
        }
        reached("an entry is displaced during a checkpoint's scan", || {
            index.displacements() > displacements
        });
        reached("the index grows during a checkpoint's scan", || index.table_count() > tables);
        Ok(())
    }

    async fn write_block(&mut self, content: &mut Content<'_>) -> Result<()> {
        let Volume { geometry, salt, .. } = self.volume;
        let position = (self.blocks / self.blocks_per_segment()) as usize;
        let offset = self.blocks % self.blocks_per_segment() * geometry.block_bytes;
        let at = Location { segment: self.segments[position], offset };
        let next = self.segments.get(position + 1).copied().unwrap_or_default();
        let mut block = Buffer::new(geometry.block_bytes as usize);
        let used = encode_block((*salt, self.id, at), next, content, &mut block);
        block.truncate(geometry.to_units(used));
        self.blocks += 1;
        self.volume.write(self.driver, geometry.device_offset(at), Arc::new(block)).await
    }
}
