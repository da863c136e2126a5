//! Opening a cache that has more keys than its memory limit holds, without exceeding the limit.
//!
//! The first pass over the checkpoint and the tail builds only the usage table, which says how many
//! entries each segment has. The second pass loads the entries of the newest segments. An entry
//! holds neither its record's pool nor its exact size, so those segments are then read to build the
//! usage table of the keys that remain.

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
    // The margin allows for entries that the tail removes again, and for a selection's sampling
    // error.
    let max_keys = settings.budget.max_keys;
    for keys in [max_keys - max_keys.div_ceil(16), max_keys / 2] {
        match keep_newest((array, driver), anchor, settings, (&all, keys)).await {
            Err(Error::MemoryLimit { .. } | Error::Damaged { .. }) => {}
            other => return other,
        }
    }
    // This last try fails only if the limit does not hold the pools, which are never dropped to
    // save memory.
    keep_newest((array, driver), anchor, settings, (&all, 0)).await
}

/// Loads about `keys` of the newest entries. `all` is the usage table of the whole log.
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
        volume.geometry.segments().filter(|&segment| selection.touches(segment)).collect();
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

/// Adds to `kept` each record of `segment` that is in the index. `all` is the usage table of the
/// whole log.
async fn recount(
    (volume, driver): (&Volume, &Driver),
    all: &UsageTable,
    segment: SegmentId,
    kept: &mut UsageTable,
) -> Result<()> {
    let (geometry, generation) = (&volume.geometry, all.segment(segment).generation);
    let (mut window, mut at) = (Window::new(volume, driver), geometry.first_commit(segment));
    let end = all.written_bytes(segment);
    while let Some(commit) = window.next_commit(at, end, generation).await? {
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

/// Adds a record to `kept` if the record is in the index and can stay. Otherwise removes any entry
/// for it. No large value stays, because some of its chunks may lie in segments that were dropped.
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
