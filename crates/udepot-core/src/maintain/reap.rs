//! Reaping: dropping the orphaned chunks of large values, which no head holds. Each chunk costs one
//! small read, to tell its index entry from any other entry with its fingerprint.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use udepot_io::Driver;
use udepot_log::large::Chunk;
use udepot_log::{CHUNK_POOL, SpacePriority};

use super::pass::Ending;
use crate::engine::Engine;
use crate::trace::reached;
use crate::volume::Extent;
use crate::write::RelocationBatch;
use crate::{Error, Result};

/// The most log that reaping one chunk takes: its item in a removal list, and perhaps a catalog
/// record.
const BYTES_PER_CHUNK: usize = 64;
const MAX_CHUNKS: usize = 256;

/// Drops some orphaned chunks. With `despite_readers`, it may interrupt the readers of one value.
/// Fails only if the log has failed.
pub(super) async fn reap(
    engine: &Engine,
    driver: &Driver,
    despite_readers: bool,
) -> Result<Ending> {
    let volume = &*engine.volume;
    let each = volume.geometry.to_grains(BYTES_PER_CHUNK);
    let limit = (volume.geometry.block_bytes as usize / each).min(MAX_CHUNKS);
    // A value can look orphaned because its head is not yet applied, while a write of a range and
    // the head's replacement are decided behind it. So the values are chosen first, and then all
    // decided writes are awaited. After that wait, only the cleaner would move their chunks.
    let chosen: BTreeSet<_> = engine
        .log()
        .with(|log| log.reapable(despite_readers).take(limit).map(|one| one.id).collect());
    engine.log().wait_until_applied().await?;
    let chunks = engine.log().with(|log| {
        let is_chosen = |chunk: &Chunk| chosen.contains(&chunk.id);
        // Readers are interrupted for only one value at a time.
        let first = log.reapable(despite_readers).find(is_chosen);
        first.inspect(|first| log.large_values().break_pin(first.id));
        log.reapable(false).filter(is_chosen).take(limit).collect::<Vec<Chunk>>()
    });
    let probe = async |chunk: &Chunk| {
        volume.find(driver, volume.key(CHUNK_POOL, &chunk.key()), Extent::Head).await
    };
    let mut batch = RelocationBatch::new(volume.geometry);
    for (chunk, found) in chunks.iter().zip(join_all(chunks.iter().map(probe)).await) {
        match found {
            Ok(Some(found)) => {
                reached("a chunk is reaped", || true);
                batch.remove(volume.key(CHUNK_POOL, &chunk.key()), found.stored);
            }
            // Either the chunk was dropped and a crash took the catalog record of that, or the
            // chunk is unreadable and is dropped as other unreadable records are.
            Ok(None) | Err(Error::Damaged { .. }) => {}
            Err(error) => {
                tracing::warn!("{error}: a large value's space cannot be freed for now");
                return Ok(Ending::Unreadable(error));
            }
        }
        batch.trim(*chunk);
    }
    // For a cache that holds only large values, reaping is the only way to free a segment.
    let is_cache = volume.budget.is_cache();
    let priority = match is_cache {
        true => SpacePriority::Cleaner,
        false => engine.log().peek(|log| log.accounts().sweep_priority()),
    };
    if !batch.submit(engine.writes(), engine.writes().maintenance_mailbox(), priority).await? {
        return Ok(if is_cache { Ending::Stuck } else { Ending::Interrupted });
    }
    engine.log().wait_until_applied().await.map(|()| Ending::Done)
}
