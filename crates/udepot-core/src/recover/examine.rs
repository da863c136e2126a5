//! The read-only part of recovery, which loads the checkpoint and replays the tail. Opening a store
//! and checking a store share this code.

use udepot_io::Driver;
use udepot_log::seal::Seal;
use udepot_log::superblock::Superblock;
use udepot_log::{Location, SegmentId, UsageTable};

use super::load::Loaded;
use super::replay::{Tail, replay};
use super::segment_scan::read_seals;
use super::selection::Selection;
use crate::volume::Volume;
use crate::{Error, Result};

/// The result of reading a store. The rebuilt index is in the [`Volume`].
pub(crate) struct Examined {
    pub(crate) usage_table: UsageTable,
    pub(crate) is_unclean: bool,
    /// The checkpoint's blocks in which a flipped bit was corrected.
    pub(crate) mended: Vec<Location>,
    /// The segments that hold the checkpoint.
    pub(super) checkpoint: Vec<SegmentId>,
    pub(super) tail: Tail,
}

/// Fills the volume's index, and checks the index against the usage table.
pub(crate) async fn examine(
    volume: &Volume,
    driver: &Driver,
    superblock: &Superblock,
) -> Result<Examined> {
    let examined = examine_selected(volume, driver, superblock, &Selection::All).await?;
    check_index(volume, &examined.usage_table).map(|()| examined)
}

/// Loads the checkpoint and replays the tail, but puts only the selected entries into the index.
/// The usage table still counts every entry.
pub(super) async fn examine_selected(
    volume: &Volume,
    driver: &Driver,
    superblock: &Superblock,
    selection: &Selection,
) -> Result<Examined> {
    let mut loaded = Loaded::default();
    let mut usage_table =
        loaded.load_selected(volume, driver, &superblock.checkpoint, selection).await?;
    let seal = latest_seal(volume, driver, superblock).await?;
    let (mut tail, is_unclean) = (Tail::empty(superblock, seal), is_unclean(superblock, seal));
    if is_unclean {
        tracing::info!(path = ?volume.path, "the store was not closed: replaying the log");
        tail = replay(volume, driver, (superblock, selection), seal, &mut usage_table).await?;
    }
    volume.check_index()?;
    for (segment, row) in volume.geometry.segments().zip(usage_table.segments().iter()) {
        if row.generation != volume.generation(segment) {
            volume.set_generation(segment, row.generation);
        }
    }
    volume.clock.advance_to(tail.seal.time_ms);
    Ok(Examined {
        usage_table,
        is_unclean,
        mended: loaded.mended,
        checkpoint: loaded.segments,
        tail,
    })
}

/// The latest durable number and time that the superblock or any seal records.
pub(super) async fn latest_seal(
    volume: &Volume,
    driver: &Driver,
    superblock: &Superblock,
) -> Result<Seal> {
    let (sealed, outcome) = read_seals(volume, driver).await;
    outcome.map(|()| superblock.seal.merge(sealed))
}

/// Whether the log may continue beyond the checkpoint. If the superblock says that the store was
/// closed, but a seal lies beyond the cut, then the device has lost a later superblock.
pub(super) fn is_unclean(superblock: &Superblock, seal: Seal) -> bool {
    !superblock.closed || seal.durable > superblock.checkpoint.cut
}

/// Refuses an index that disagrees with `usage_table`, or that the memory limit does not hold.
pub(super) fn check_index(volume: &Volume, usage_table: &UsageTable) -> Result<()> {
    volume.budget.check(
        &volume.path,
        usage_table.usage().keys,
        usage_table.catalog().pools().len() - 1,
    )?;
    if volume.index.entry_count() != usage_table.usage().keys {
        let what = "the checkpoint and the log disagree; run `udepot repair`";
        return Err(Error::Damaged { path: volume.path.clone(), offset: 0, what });
    }
    Ok(())
}
