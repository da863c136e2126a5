//! Opening a cache that has more keys than its memory limit holds, within that limit.
//!
//! The first pass over the checkpoint and the tail builds only the usage table, which says how many
//! entries each segment has. The second loads the entries of the newest segments. An entry names
//! neither its pool nor its size, so those segments are then read to count what is left.

use std::sync::Arc;

use udepot_io::Driver;
use udepot_log::record::{Kind, Record};
use udepot_log::{Effect, Location, SegmentId, UsageTable};

use super::examine::{check_index, examine_selected};
use super::load::Progress;
use super::selection::Selection;
use super::{Anchor, Found, Settings};
use crate::trace::reached;
use crate::volume::{Array, Count, Volume, Window};
use crate::{Error, Result};

pub(super) async fn shrink(
    (array, driver): (&Arc<Array>, &Driver),
    anchor: &Anchor,
    settings: &Settings,
) -> Result<Found> {
    reached("a cache evicts to fit its memory limit", || true);
    let all = {
        let volume = settings.volume_for(array.clone(), anchor, 0)?;
        examine_selected(&volume, driver, &anchor.superblock, &Selection::NOTHING)
            .await?
            .usage_table
    };
    // The margin is for entries that the tail removes again, and for the chance in a selection.
    let most = settings.budget.max_keys;
    for keys in [most - most.div_ceil(16), most / 2] {
        match keep_newest((array, driver), anchor, settings, (&all, keys)).await {
            Err(Error::MemoryLimit { .. } | Error::Damaged { .. }) => {}
            other => return other,
        }
    }
    // This fails only if the limit does not hold the pools, which are never given up for memory.
    keep_newest((array, driver), anchor, settings, (&all, 0)).await
}

/// Loads about `keys` entries of the log whose usage table is `all`.
async fn keep_newest(
    (array, driver): (&Arc<Array>, &Driver),
    anchor: &Anchor,
    settings: &Settings,
    (all, keys): (&UsageTable, u64),
) -> Result<Found> {
    let (superblock, selection) = (&anchor.superblock, Selection::newest(all, keys));
    let volume = settings.volume_for(array.clone(), anchor, keys)?;
    let examined = examine_selected(&volume, driver, superblock, &selection).await?;
    let mut kept = all.without_records();
    let segments: Vec<_> =
        volume.geometry.segments().filter(|&one| selection.touches(one)).collect();
    let mut progress = Progress::start();
    for (done, &segment) in segments.iter().enumerate() {
        recount((&volume, driver), all, segment, &mut kept).await?;
        progress.report("counting the keys that stay", done as u64, segments.len() as u64);
    }
    check_index(&volume, &kept)?;
    let (before, after) = (all.catalog().keys(), kept.catalog().keys());
    for count in [Count::Evicted, Count::EvictedForMemory] {
        volume.counters.add(count, before.saturating_sub(after) as usize);
    }
    tracing::warn!(
        path = ?volume.path,
        "the cache evicts all but the newest {after} of its {before} keys, since its memory holds \
         no more: to keep more, raise the memory limit (-m, --memory or Builder::memory_limit)"
    );
    Ok(Found { volume, examined, kept: Some(kept), is_stale: false })
}

/// Adds to `kept` the records of `segment` that the index has. `all` is the usage table of the whole log.
async fn recount(
    (volume, driver): (&Volume, &Driver),
    all: &UsageTable,
    segment: SegmentId,
    kept: &mut UsageTable,
) -> Result<()> {
    let (geometry, generation) = (&volume.geometry, all.segment(segment).generation);
    let (mut window, mut at) = (Window::new(volume, driver), geometry.first_commit(segment));
    while at.offset < all.written_bytes(segment) {
        let Some(commit) = window.commit(at, generation).await? else {
            at = at.plus(geometry.write_unit_bytes as usize);
            continue;
        };
        if window.records(commit).await?.any(|record| record.is_err()) {
            window.mend_records(commit).await?;
        }
        for (record, at, _) in window.records(commit).await?.flatten() {
            count(volume, &record, at, kept);
        }
        at = commit.end(geometry);
    }
    Ok(())
}

/// A large value goes whole, since some of its chunks may lie in segments that were given up.
fn count(volume: &Volume, record: &Record<'_>, at: Location, kept: &mut UsageTable) {
    let (header, fingerprint) = (&record.header, volume.fingerprint_of(record));
    let address = record.place(&volume.geometry, at).address;
    if !volume.is_fingerprint(fingerprint) || !volume.is_indexed(fingerprint, address) {
        return;
    }
    let is_in_pool = header.kind == Kind::Value && kept.catalog().pool(header.pool).is_some();
    if is_in_pool && header.large.is_none() {
        let effect = Effect::of(record, fingerprint, &volume.geometry, at);
        kept.apply(&Effect { removes: None, catalog_change: None, ..effect });
    } else {
        volume.index.remove(fingerprint, address.0);
    }
}
