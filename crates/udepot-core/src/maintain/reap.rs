//! Dropping the chunks that nothing holds. Each costs one small read, to tell its entry in the
//! index from any other with its fingerprint.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use udepot_io::Driver;
use udepot_log::large::Chunk;
use udepot_log::{CHUNK_POOL, SpacePriority};

use super::evacuate::Ending;
use crate::engine::Engine;
use crate::log::{Cargo, Log, Move};
use crate::trace::reached;
use crate::volume::Extent;
use crate::{Error, Result};

/// The most log that one chunk takes: its item in a list, and perhaps a note.
const BYTES_PER_CHUNK: usize = 64;
const MAX_CHUNKS: usize = 256;

/// Drops some. Fails only if the log has.
pub(super) async fn reap(
    engine: &Engine,
    driver: &Driver,
    despite_readers: bool,
) -> Result<Ending> {
    let volume = &*engine.volume;
    let each = volume.geometry.to_grains(BYTES_PER_CHUNK);
    let limit = (volume.geometry.block_bytes as usize / each).min(MAX_CHUNKS);
    // A value can look orphaned because its head has yet to land, with a write of a range and its
    // replacement behind it. So the choice comes before the wait, after which only the cleaner
    // would move the chunks.
    let chosen: BTreeSet<_> = engine
        .with_log(|log| log.reapable(despite_readers).take(limit).map(|one| one.id).collect());
    engine.landing().await?;
    let chunks = engine.with_log(|log| {
        let is_chosen = |chunk: &Chunk| chosen.contains(&chunk.id);
        // Readers give way one value at a time.
        let first = log.reapable(despite_readers).find(is_chosen);
        first.inspect(|first| log.break_pin(first.id));
        log.reapable(false).filter(is_chosen).take(limit).collect::<Vec<Chunk>>()
    });
    let probe = async |chunk: &Chunk| {
        volume.find(driver, volume.key(CHUNK_POOL, &chunk.key()), Extent::Head).await
    };
    let mut cargo = Cargo::default();
    for (chunk, found) in chunks.iter().zip(join_all(chunks.iter().map(probe)).await) {
        match found {
            Ok(Some(found)) => {
                reached("a chunk is reaped", || true);
                let (hash, key) =
                    (volume.key(CHUNK_POOL, &chunk.key()).hash, cargo.keep(&chunk.key()));
                cargo.moves.push(Move::Forget { stored: found.stored, hash, key });
            }
            // A crash came before its note, or its record is lost and goes as others do.
            Ok(None) | Err(Error::Damaged { .. }) => {}
            Err(error) => {
                tracing::warn!("{error}: a large value's space cannot be freed for now");
                return Ok(Ending::Unreadable(error));
            }
        }
        cargo.trims.pop_if(|last| last.id == chunk.id);
        cargo.trims.push(*chunk);
    }
    // For a cache that holds only large values, this is the one way to free a segment.
    let is_cache = volume.budget.is_cache();
    let relocate = |log: &mut Log| {
        log.relocate(&cargo, if is_cache { SpacePriority::Cleaner } else { log.sweeper() })
    };
    if !engine.with_numbers(|log| log.check_health().map(|()| relocate(log))).await? {
        return Ok(if is_cache { Ending::Stuck } else { Ending::Interrupted });
    }
    engine.landing().await.map(|()| Ending::Done)
}
