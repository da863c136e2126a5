//! Opening a member of a replicated group, which may have to discard entries or its whole content.

use std::sync::Arc;

use udepot_io::Driver;
use udepot_log::superblock::Replica;
use udepot_log::{Sequence, Space};

use super::examine::{Examined, examine, latest_seal};
use super::{Anchor, Found, Resume, Settings};
use crate::volume::Array;
use crate::{Durability, Error, Result};

/// Refuses to write to a member that is opened by itself, and refuses a store that cannot be one.
pub(super) fn check(array: &Array, anchor: &Anchor, settings: &Settings) -> Result<()> {
    let refuse = |what: &str| Err(Error::invalid(format!("a member of a cluster {what}")));
    match settings.replica {
        None if anchor.superblock.replica.is_some() && !settings.is_read_only => {
            Err(Error::Replicated { path: array.drives[0].path.clone() })
        }
        None => Ok(()),
        Some(_) if settings.budget.is_cache() => refuse("cannot be a cache: shard a cache instead"),
        Some(_) if settings.durability != Durability::Sync => refuse("needs the durability `sync`"),
        Some(_) if anchor.superblock.geometry.spread.is_zoned => {
            refuse("cannot be on a zoned drive")
        }
        Some(_) => Ok(()),
    }
}

/// Reads as much of the store as `resume` keeps. Writes to the device only to empty the store.
pub(super) async fn read_replica(
    (array, driver): (&Arc<Array>, &Driver),
    anchor: &mut Anchor,
    (settings, resume): (&Settings, &Resume),
) -> Result<Found> {
    let mut superblock = anchor.superblock.clone();
    match resume {
        Resume::Whole => {}
        // Replay takes the discarded commits for those that a crash has lost. The next superblock
        // says the same of them, since their numbers lie below this opening's floor.
        Resume::Before(entry) => {
            (superblock.recovered, superblock.floor) = (entry.previous, Sequence(u64::MAX))
        }
        Resume::Empty(state) => {
            let volume = settings.volume_for(array.clone(), anchor, 0)?;
            let seal = latest_seal(&volume, driver, &superblock).await?;
            *anchor = anchor.emptied(seal, settings.random);
            anchor.superblock.replica = Some(Replica { state: state.clone(), base: None });
            let flush = async || array.flush(driver).await;
            flush().await?;
            anchor.write(array, driver, flush).await?;
            superblock = anchor.superblock.clone();
        }
    }
    let volume = settings.volume(array.clone(), anchor)?;
    let examined = examine(&volume, driver, &superblock).await?;
    Ok(Found { volume, examined, kept: None, is_stale: false })
}

/// Keeps the segments from reuse that would have live records again if the tail were discarded.
pub(super) fn withhold(space: &mut Space, Examined { usage_table, tail, .. }: &Examined) {
    let Some(first) = tail.entries.tail.front() else { return };
    let emptied = tail.emptied.iter().filter(|&(_, &last)| last > first.previous);
    emptied.for_each(|(&segment, _)| space.withhold(usage_table, segment));
}
