//! From devices to a running engine: load the checkpoint, replay the tail, begin a new opening.
//!
//! Nothing is written until all has been read, so a store that is refused keeps its bytes.

mod anchor;
mod join;
mod load;
mod muster;
mod replay;
mod survey;
mod zones;

use std::sync::Arc;

use udepot_index::Layout;
use udepot_io::{Buffer, Driver};
use udepot_log::seal::Seal;
use udepot_log::superblock::Superblock;
use udepot_log::{Ledger, SegmentId, Sequence, Space};

use crate::budget::Budget;
use crate::engine::Engine;
use crate::log::{Log, Start};
use crate::volume::{Array, TimeSource, Volume};
use crate::{Durability, Error, Result};
pub(crate) use anchor::{Anchor, Recruit};
pub(crate) use join::join;
pub(crate) use load::Loaded;
pub(crate) use muster::{Muster, Rigour, read_copy, read_superblock};
pub(crate) use survey::read_seals;
use zones::Tidier;

/// More numbers than one opening can have drawn for writes that a crash then took: six times what
/// the backlog holds. It is no larger, since some memcached clients keep only 32 bits of a version.
pub(crate) const SEQUENCE_GAP: u64 = 1 << 24;

/// How an engine runs. None of it is on the device.
pub(crate) struct Settings {
    pub(crate) durability: Durability,
    pub(crate) is_read_only: bool,
    pub(crate) budget: Budget,
    /// How far beyond the log's end any earlier opening can have written.
    pub(crate) reach_bytes: u64,
    pub(crate) layout: Layout,
    pub(crate) time: TimeSource,
}

impl Settings {
    /// The store with an empty index, unless the memory limit cannot hold its checkpoint.
    pub(crate) fn volume(&self, array: Arc<Array>, anchor: &Anchor) -> Result<Volume> {
        self.budget.check(&array.drives[0].path, anchor.superblock.checkpoint.keys, 0)?;
        let (shape, time) = ((&anchor.superblock, anchor.placement()), self.time.clone());
        Ok(Volume::new(array, shape, (self.layout, self.budget), time))
    }
}

/// What reading a store has found. The index is in its volume.
pub(crate) struct Examined {
    pub(crate) ledger: Ledger,
    pub(crate) is_unclean: bool,
    checkpoint: Vec<SegmentId>,
    tail_bytes: u64,
}

/// The part of recovery that only reads.
pub(crate) async fn examine(
    volume: &Volume,
    driver: &Driver,
    superblock: &Superblock,
) -> Result<Examined> {
    let mut loaded = Loaded::default();
    let mut ledger = loaded.load(volume, driver, &superblock.checkpoint).await?;
    let (sealed, outcome) = read_seals(volume, driver).await;
    let seal = outcome.map(|()| superblock.seal.merge(sealed))?;
    let mut tail = replay::Tail { seal, bytes: 0 };
    // A seal beyond the cut shows that the device lost a later superblock.
    let is_unclean = !superblock.closed || seal.durable > ledger.last();
    if is_unclean {
        tracing::info!(path = ?volume.path, "the store was not closed: replaying the log");
        tail = replay::replay(volume, driver, superblock, seal, &mut ledger).await?;
    }
    volume.budget.check(&volume.path, ledger.usage().keys, ledger.catalog().pools().len() - 1)?;
    if volume.index.entry_count() != ledger.usage().keys {
        let what = "the checkpoint and the log disagree; run `udepot repair`";
        return Err(Error::Damaged { path: volume.path.clone(), offset: 0, what });
    }
    for (segment, row) in volume.geometry.segments().zip(ledger.segments()) {
        volume.set_generation(segment, row.generation);
    }
    volume.clock.advance_to(tail.seal.time_ms);
    Ok(Examined { ledger, is_unclean, checkpoint: loaded.segments, tail_bytes: tail.bytes })
}

pub(crate) async fn recover(
    (array, driver): (&Arc<Array>, &Driver),
    anchor: &mut Anchor,
    settings: Settings,
) -> Result<Engine> {
    let superblock = anchor.superblock.clone();
    let volume = Arc::new(settings.volume(array.clone(), anchor)?);
    let Examined { mut ledger, is_unclean, checkpoint, mut tail_bytes } =
        examine(&volume, driver, &superblock).await?;
    let mut space = Space::new(&ledger, superblock.firsts(), superblock.checkpoint.cut, checkpoint);
    let (time_ms, last) = (volume.clock.now().store_ms, ledger.last());
    let used = superblock.floor.max(last).max(superblock.checkpoint.id);
    let mut floor = Sequence(used.0 + if is_unclean { SEQUENCE_GAP } else { 0 });
    let opening = superblock.opening.saturating_add(1);
    let mut tidier = Tidier { volume: &volume, driver, ledger: &mut ledger, space: &mut space };
    let zones = volume.geometry.spread.is_zoned.then(|| tidier.survey()).transpose()?;
    let flush = async || array.flush(driver).await;
    if settings.is_read_only {
        // So that a power cut does not undo what is read. A medium that takes no writes may refuse.
        if is_unclean && let Err(error) = flush().await {
            tracing::warn!("{error}");
        }
    } else {
        anchor.mend_other_copy(array, driver).await?;
        if is_unclean && zones.is_none() {
            wipe(&volume, driver, tidier.ledger, settings.reach_bytes).await?;
        }
        // A process that died, even while closing, may have left commits or a copy of the
        // superblock in the device's cache. What follows relies on both.
        flush().await?;
        let has_skipped = match &zones {
            Some(zones) => tidier.tidy(zones).await?,
            None => false,
        };
        let next = &mut anchor.superblock;
        (next.opening, next.closed, next.recovered, next.floor) = (opening, false, last, floor);
        next.seal = Seal { durable: last, time_ms };
        anchor.write(array, driver, flush).await?;
        if has_skipped {
            (floor, tail_bytes) = (Sequence(floor.0 + 1), 0);
            let publish = async |summary| {
                anchor.superblock.checkpoint = summary;
                anchor.write(array, driver, flush).await
            };
            tidier.checkpoint(floor, publish).await?;
        }
    }
    tracing::info!(path = ?volume.path, keys = ledger.usage().keys, replayed_bytes = tail_bytes, "the store is open");
    let (capacity_bytes, refusal) =
        (superblock.capacity_bytes(), settings.is_read_only.then_some(Error::OpenedReadOnly));
    let start =
        Start { ledger, space, opening, floor, time_ms, tail_bytes, capacity_bytes, refusal };
    let log = Log::new(volume.clone(), settings.durability, start);
    Ok(Engine::new(volume, log, settings.is_read_only))
}

/// Zeroes what a crash may have left beyond the open segments' ends. Those records pass their
/// checksums, and would be served if the device ever lost a write that goes over them.
async fn wipe(volume: &Volume, driver: &Driver, ledger: &Ledger, reach: u64) -> Result<()> {
    let geometry = &volume.geometry;
    for start in ledger.open_ends() {
        let bytes = u64::from(geometry.segment_bytes - start.offset).min(reach) as usize;
        let step = 4 * geometry.block_bytes as usize;
        for done in (0..bytes).step_by(step) {
            let zeroes = Buffer::zeroed(geometry.to_units(step.min(bytes - done)));
            volume.write(driver, start.plus(done), Arc::new(zeroes)).await?;
        }
    }
    Ok(())
}
