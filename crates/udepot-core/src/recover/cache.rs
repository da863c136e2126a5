//! Opening a cache. A cache drops data in cases where a store would keep everything or refuse to
//! open.
//!
//! | If the cache | it drops |
//! |---|---|
//! | may hold values that are out of date | all keys |
//! | has more keys than its memory limit holds | the oldest keys |
//! | is damaged beyond correction | all keys and pools |
//!
//! A file of format 1 may be a store that was opened as a cache by mistake, so such a file is
//! refused in each of these cases.

use std::sync::Arc;
use std::time::Duration;

use udepot_io::Driver;
use udepot_log::seal::Seal;
use udepot_log::superblock::Superblock;

use super::examine::{examine_selected, is_unclean, latest_seal};
use super::selection::Selection;
use super::shrink::shrink;
use super::{Anchor, Found, Settings};
use crate::trace::reached;
use crate::volume::{Array, Clock};
use crate::{Durability, Error, Result};

/// Reads a cache. Writes to the device only if the cache is damaged and has to start again empty.
pub(super) async fn read_cache(
    (array, driver): (&Arc<Array>, &Driver),
    anchor: &mut Anchor,
    settings: &Settings,
) -> Result<Found> {
    let path = &array.drives[0].path;
    let cause = match read_what_is_usable((array, driver), anchor, settings).await {
        Err(Error::Damaged { path, offset, .. }) if settings.is_serving => {
            format!("{path:?} is damaged at byte {offset}")
        }
        other => return other,
    };
    allow_loss(array, anchor, &cause)?;
    reached("a cache starts afresh", || true);
    tracing::error!(?path, "the cache starts empty, and without its pools, because {cause}");
    let volume = settings.volume_for(array.clone(), anchor, 0)?;
    let seal = latest_seal(&volume, driver, &anchor.superblock).await?;
    drop(volume);
    *anchor = anchor.emptied(seal, settings.random);
    let flush = async || array.flush(driver).await;
    flush().await?;
    anchor.write(array, driver, flush).await?;
    Found::whole((array, driver), anchor, settings).await
}

async fn read_what_is_usable(
    (array, driver): (&Arc<Array>, &Driver),
    anchor: &Anchor,
    settings: &Settings,
) -> Result<Found> {
    if let Some(found) = read_if_stale((array, driver), anchor, settings).await? {
        return Ok(found);
    }
    match Found::whole((array, driver), anchor, settings).await {
        Err(error @ Error::MemoryLimit { .. }) if can_evict_to_fit(array, settings) => {
            allow_loss(array, anchor, &error.to_string())?;
            shrink((array, driver), anchor, settings).await
        }
        other => other,
    }
}

/// Reads the cache without its keys, if any value may be out of date. Otherwise returns `None`.
async fn read_if_stale(
    (array, driver): (&Arc<Array>, &Driver),
    anchor: &Anchor,
    settings: &Settings,
) -> Result<Option<Found>> {
    let superblock = &anchor.superblock;
    let is_being_made = superblock.opening == 0 || superblock.partial;
    if is_being_made || superblock.mode.is_none() && settings.is_read_only {
        return Ok(None);
    }
    let volume = settings.volume_for(array.clone(), anchor, 0)?;
    let seal = latest_seal(&volume, driver, superblock).await?;
    let Some(cause) = staleness(superblock, seal, &volume.clock, settings) else { return Ok(None) };
    reached("a cache starts empty", || true);
    let examined = examine_selected(&volume, driver, superblock, &Selection::NOTHING).await?;
    let has_keys = examined.usage_table.usage().keys > 0;
    if has_keys {
        allow_loss(array, anchor, &cause)?;
        tracing::warn!(path = ?volume.path, "the cache starts empty, because {cause}");
    }
    let kept = has_keys.then(|| examined.usage_table.without_records());
    Ok(Some(Found { volume, examined, kept, is_stale: has_keys }))
}

/// Returns the reason why the cache may hold a value that users have since overwritten or deleted,
/// or `None` if the cache is up to date.
pub(crate) fn staleness(
    superblock: &Superblock,
    seal: Seal,
    clock: &Clock,
    settings: &Settings,
) -> Option<String> {
    let has_every_write = match (superblock.mode, superblock.durability) {
        _ if !is_unclean(superblock, seal) => true,
        // Format 1 records neither the boot nor the durability, whose default was `write`.
        (None, _) => clock.is_in_this_boot(seal.time_ms),
        (_, Durability::Sync) => true,
        (_, Durability::Write) => {
            superblock.cache_mark != 0 && superblock.cache_mark == settings.cache_mark
        }
        _ => false,
    };
    if !has_every_write {
        return Some("it was not closed, and may have lost or refused writes".into());
    }
    let downtime = clock.longest_since(last_served(superblock, seal), superblock.clock.lead_ms);
    let limit = settings.max_downtime.filter(|&limit| downtime > limit)?;
    let [downtime, limit] = [downtime, limit].map(|span: Duration| span.as_secs_f64());
    Some(format!("it was down for {downtime:.1} s, and its max_downtime is {limit} s"))
}

/// The store's time at which the cache was last served.
pub(crate) fn last_served(superblock: &Superblock, seal: Seal) -> u64 {
    Some(superblock.unserved_since_ms).filter(|&ms| ms != 0).unwrap_or(seal.time_ms)
}

/// Whether dropping keys can meet the memory limit. A tool's opening never drops keys for memory.
fn can_evict_to_fit(array: &Array, settings: &Settings) -> bool {
    settings.is_serving && settings.budget.check(&array.drives[0].path, 0, 0).is_ok()
}

/// Refuses to drop any data from a file that does not record that it is a cache.
fn allow_loss(array: &Array, anchor: &Anchor, cause: &str) -> Result<()> {
    let refusal = || Error::NotACache { path: array.drives[0].path.clone(), cause: cause.into() };
    anchor.superblock.mode.map(drop).ok_or_else(refusal)
}
