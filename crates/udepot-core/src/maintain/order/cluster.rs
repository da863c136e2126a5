//! *Clustering*: moving the values of a leaf's keys next to each other, so that a range gets them in a
//! few large reads.
//!
//! Ranges choose the leaves. One is noted as scattered once its values have cost more reads than it has
//! keys, which is about what moving them costs. So a pool that no range reads twice is never rewritten.
//!
//! This is a step of the cleaner, and its moves are the cleaner's. So no segment is freed between the
//! read of a record and its move.

use udepot_io::Driver;
use udepot_log::SpacePriority;

use super::rewrite::Chosen;
use crate::Result;
use crate::engine::Engine;
use crate::log::Log;
use crate::trace::reached;
use crate::volume::{Count, Key, Volume, Wanted};
use crate::write::RelocationBatch;

/// A step ends once it has read so many blocks of values, or so many leaves.
const STEP_BLOCKS: usize = 4;
const STEP_LEAVES: usize = 16;
/// The values of one leaf are moved if they take a read for each so many. This bounds the records that
/// are moved again for each that a user writes.
const KEYS_PER_READ: usize = 4;
/// A record is worth moving if a block holds so many like it. A longer one makes good use of its own read.
const RECORDS_PER_BLOCK: usize = 16;

/// Whether the store can spare the space. The cleaner keeps more than this free while it is idle, so
/// clustering never makes a write wait for a segment.
pub(in crate::maintain) fn has_room_to_cluster(log: &Log) -> bool {
    log.need().is_none()
        && log.space().spare(log.checkpoint_bytes()) > SpacePriority::Put as i64 + 1
}

/// Clusters some of the scattered leaves. Fails only if the log has.
pub(in crate::maintain) async fn cluster(engine: &Engine, driver: &Driver) -> Result<()> {
    let volume = &*engine.volume;
    let block_bytes = volume.geometry.block_bytes as usize;
    let mut read_bytes = 0;
    for _ in 0..STEP_LEAVES {
        let Some((ids, leaf)) = volume.orders.lock().take_scattered() else { break };
        // The folder may be replacing the leaf. Keys that are missed for that only stay where they are.
        let Ok(merged) = Chosen::new(volume, ids, &leaf).merge(volume, driver).await else {
            continue;
        };
        let wanted = movable(volume, merged.keys().map(|key| volume.key(ids.id, key)));
        if volume.reads_to_fetch(&wanted) <= (wanted.len() / KEYS_PER_READ).max(1) {
            continue;
        }
        reached("the values of a leaf are clustered", || true);
        let mut rest = &wanted[..];
        while !rest.is_empty() && engine.log().peek(has_room_to_cluster) {
            let start_bytes = read_bytes;
            let fits = |one: &&Wanted<'_>| {
                read_bytes += one.span.len;
                read_bytes - start_bytes <= STEP_BLOCKS * block_bytes
            };
            let count = rest.iter().take_while(fits).count();
            let some = rest.split_off(..count).expect("counted");
            submit(engine, copies(volume, driver, some).await).await?;
        }
        if read_bytes >= STEP_BLOCKS * block_bytes {
            break;
        }
    }
    engine.log().wait_until_applied().await
}

/// The short records among those of `keys`, in the same order.
fn movable<'a>(volume: &Volume, keys: impl Iterator<Item = Key<'a>>) -> Vec<Wanted<'a>> {
    let keys: Vec<_> = keys.inspect(|&key| volume.prefetch(key)).collect();
    let most_bytes = (volume.geometry.block_bytes as usize / RECORDS_PER_BLOCK)
        .max(2 * volume.geometry.write_unit_bytes as usize);
    let candidates = keys.into_iter().filter_map(|key| Some((key, volume.candidates(key).next()?)));
    let wanted = candidates.enumerate().map(|(place, (key, one))| volume.wanted(place, key, one));
    wanted.filter(|one| one.span.len <= most_bytes).collect()
}

/// Reads the records, and stages those that are sound, in the order of `wanted`.
async fn copies(volume: &Volume, driver: &Driver, wanted: &[Wanted<'_>]) -> RelocationBatch {
    let mut batch = RelocationBatch::new(volume.geometry);
    let mut records = Vec::with_capacity(wanted.len());
    // The records are about to move, so their old places are not worth caching.
    volume
        .fetch(driver, wanted.to_vec(), false, |place, found, _| records.push((place, found)))
        .await;
    records.sort_unstable_by_key(|&(place, _)| place);
    let mut wanted = wanted.iter();
    for (place, found) in records {
        let key = wanted.find(|one| one.place == place).expect("both are in order").key;
        if let Ok((value, stored)) = found.into_live(volume, 0) {
            batch.copy(key, stored, &value);
        }
    }
    batch
}

async fn submit(engine: &Engine, mut batch: RelocationBatch) -> Result<()> {
    let (writes, bytes) = (engine.writes(), batch.weight());
    if batch.submit(writes, writes.maintenance_mailbox(), SpacePriority::Put).await? {
        engine.volume.counters.add(Count::ClusteredBytes, bytes);
    }
    Ok(())
}
