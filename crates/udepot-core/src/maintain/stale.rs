//! Telling the next opening that a cache has stopped taking writes.
//!
//! Such a cache misses its users' deletes from then on, and a failed flush may have lost writes
//! that were acknowledged. Without a mark, a restart in the same boot would treat the cache as
//! merely killed, and serve its stale keys.

use udepot_io::Driver;

use crate::engine::Engine;
use crate::recover::{Anchor, Discovery, Strictness};
use crate::trace::reached;
use crate::{Durability, Result};

/// Marks a cache whose log has failed as unclosed under `buffer`, so that its next opening starts
/// empty. `own` is the superblock that the cache last wrote, or tried to write. The device may
/// refuse this write too.
pub(super) async fn mark_stale(engine: &Engine, driver: &Driver, own: &Anchor) -> Result<()> {
    let array = &*engine.volume.array;
    // Only one flush may run at a time.
    engine.log().until(|log| log.is_quiet().then_some(())).await;
    // A failed write may have torn either copy, so the superblock is read again.
    let found = Discovery::take(array, driver, Strictness::Refuse).await?.anchor;
    let is_own = |found: &Anchor| found.superblock.lineage == own.superblock.lineage;
    let Some(mut anchor) = found.filter(is_own) else { return Ok(()) };
    anchor.check_sizes(array)?;
    (anchor.superblock.closed, anchor.superblock.durability) = (false, Durability::Buffer);
    let flush = async || array.flush(driver).await;
    // The failure may have left one copy of the superblock in the device's cache. That copy is
    // flushed first, so that a power cut cannot tear both.
    flush().await?;
    anchor.write(array, driver, flush).await?;
    reached("a failed cache is marked as stale", || true);
    Ok(())
}
