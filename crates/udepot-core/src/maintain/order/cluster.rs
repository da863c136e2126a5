//! *Clustering*: moving the values of a leaf's keys next to each other, so that a range gets them in a
//! few large reads.
//!
//! Ranges choose the leaves. One is noted as scattered once its values have cost more reads than it has
//! keys, which is about what moving them costs. So a pool that no range reads twice is never rewritten.
//!
//! This is a step of the cleaner, and its moves are the cleaner's. So no segment is freed between the
//! read of a record and its move.

use std::collections::BTreeMap;

use udepot_io::Driver;
use udepot_log::SpacePriority;

use super::rewrite::Chosen;
use crate::Result;
use crate::engine::Engine;
use crate::log::Log;
use crate::trace::reached;
use crate::volume::{Count, Key, Volume, Wanted};
use crate::write::RelocationBatch;

/// A step ends once it has read this many blocks of values, or has looked at `STEP_LEAVES`.
const STEP_BLOCKS: usize = 4;
const STEP_LEAVES: usize = 16;
/// Values are moved only if that saves a read for every four of them. This bounds how many are moved
/// again for each that a user writes.
const RECORDS_PER_SAVED_READ: usize = 4;
/// Reads are counted for ranges of this many keys. In a small pool, a whole leaf's values would share
/// reads by chance, where those of a short range do not.
const RANGE_KEYS: usize = 32;
/// A record of over a sixteenth of a block makes good use of its own read, and stays where it is.
const RECORDS_PER_BLOCK: usize = 16;
/// A move leaves garbage, which is costly to clean once less than an eighth of the usable space is free.
const FREE_PART: u64 = 8;

/// Whether the store can spare the space. The cleaner keeps more segments than this free while it is
/// idle, so clustering never makes a write wait for one.
pub(in crate::maintain) fn has_room_to_cluster(log: &Log) -> bool {
    let usable_bytes = log.usage_table().geometry().usable_bytes();
    log.need().is_none()
        && !log.has_no_requests_left()
        && log.accounts().used_bytes() <= usable_bytes - usable_bytes / FREE_PART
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
        let mut rest = &wanted[..];
        while !rest.is_empty() && engine.log().peek(has_room_to_cluster) {
            let mut batch_bytes = 0;
            let fits = |one: &&Wanted<'_>| {
                batch_bytes += one.span.len;
                batch_bytes <= STEP_BLOCKS * block_bytes
            };
            let count = rest.iter().take_while(fits).count();
            let some = rest.split_off(..count).expect("counted");
            if is_worth_moving(volume, some) {
                read_bytes += batch_bytes;
                move_together(engine, driver, some).await?;
            }
        }
        if read_bytes >= STEP_BLOCKS * block_bytes {
            break;
        }
    }
    Ok(())
}

/// False for records that have just been clustered, so that reading alone never moves them again.
fn is_worth_moving(volume: &Volume, records: &[Wanted<'_>]) -> bool {
    let saved_reads = records.chunks(RANGE_KEYS).map(|range| volume.avoidable_reads(range));
    saved_reads.sum::<usize>() > (records.len() / RECORDS_PER_SAVED_READ).max(1)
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

/// Moves the sound ones among the records, in the order of `wanted`. It waits until they are applied, so
/// that users' writes never queue behind more than one batch.
async fn move_together(engine: &Engine, driver: &Driver, wanted: &[Wanted<'_>]) -> Result<()> {
    let (volume, writes) = (&*engine.volume, engine.writes());
    let mut found = BTreeMap::new();
    // The records are about to move, so their old places are not worth caching.
    volume
        .fetch(driver, wanted.to_vec(), false, |place, one, _| _ = found.insert(place, one))
        .await;
    let (mut batch, mut sound) = (RelocationBatch::new(volume.geometry), Vec::new());
    for &one in wanted {
        if let Some(Ok((value, stored))) =
            found.remove(&one.place).map(|it| it.into_live(volume, 0))
        {
            batch.copy(one.key, stored, &value);
            sound.push(one);
        }
    }
    // A record that cannot move must not have its neighbours moved again and again.
    if !is_worth_moving(volume, &sound) {
        return Ok(());
    }
    reached("the values of a leaf are clustered", || true);
    volume.counters.add(Count::ClusteredBytes, batch.weight());
    batch.submit(writes, writes.maintenance_mailbox(), SpacePriority::Put).await?;
    engine.log().wait_until_applied().await
}
