//! From devices to a running engine: load the checkpoint, replay the tail, begin a new opening.
//!
//! Nothing is written until all has been read, so a store that is refused keeps its bytes.

mod anchor;
mod cache;
mod discovery;
mod examine;
mod join;
mod load;
mod replay;
mod replica;
mod segment_scan;
mod selection;
mod settings;
mod shrink;
mod zones;

use std::sync::Arc;

use udepot_io::{Buffer, Driver};
use udepot_log::seal::Seal;
use udepot_log::superblock::{NEVER_SERVED_MS, Superblock};
use udepot_log::{Sequence, Space, UsageTable};

use crate::engine::Engine;
use crate::log::{Lease, Start};
use crate::trace::reached;
use crate::volume::{Array, CORRECTED, Volume, milliseconds};
use crate::write::WritePath;
use crate::{Durability, Error, Result};
pub(crate) use anchor::{Anchor, NewDevice};
pub(crate) use cache::{last_served, staleness};
pub(crate) use discovery::{Discovery, Strictness, read_copy, read_superblock};
pub(crate) use examine::{Examined, examine};
pub(crate) use join::join;
pub(crate) use load::Loaded;
pub(crate) use segment_scan::read_seals;
pub use settings::Resume;
pub(crate) use settings::{Settings, choose_mode};
use zones::Tidier;

/// How many sequence numbers are skipped after a crash, if no lease bounds them. This is more than
/// one opening can have drawn for writes that the crash took: six times what the backlog holds.
pub(crate) const SEQUENCE_GAP: u64 = 1 << 24;
/// An idle cache records the time this often in each `max_downtime`, at intervals within
/// `HEARTBEAT_BOUNDS_MS`.
const HEARTBEATS: u64 = 10;
const HEARTBEAT_BOUNDS_MS: [u64; 2] = [100, 60_000];

const NOW_A_CACHE: &str = "the file recorded no mode, and is a cache from now on, which may drop any \
                           key: if it is a store, stop now and run `udepot convert PATH --mode store`";

/// A store that has been read, and not yet changed.
struct Found {
    volume: Volume,
    examined: Examined,
    /// If a cache gives up some keys, the usage table of the keys that it keeps.
    kept: Option<UsageTable>,
    /// Whether the keys that are given up may be out of date, and so must never be served.
    is_stale: bool,
}

impl Found {
    async fn whole(
        (array, driver): (&Arc<Array>, &Driver),
        anchor: &Anchor,
        settings: &Settings,
    ) -> Result<Self> {
        let volume = settings.volume(array.clone(), anchor)?;
        let examined = examine(&volume, driver, &anchor.superblock).await?;
        Ok(Self { volume, examined, kept: None, is_stale: false })
    }
}

pub(crate) async fn recover(
    (array, driver): (&Arc<Array>, &Driver),
    anchor: &mut Anchor,
    settings: Settings,
) -> Result<Engine> {
    if !settings.is_read_only {
        anchor.check_write_unit(array)?;
    }
    replica::check(array, anchor, &settings)?;
    let Found { volume, examined, kept, is_stale } = match &settings.replica {
        Some(resume) => replica::read_replica((array, driver), anchor, (&settings, resume)).await?,
        None if settings.budget.is_cache() => {
            cache::read_cache((array, driver), anchor, &settings).await?
        }
        None => Found::whole((array, driver), anchor, &settings).await?,
    };
    let (volume, superblock) = (Arc::new(volume), anchor.superblock.clone());
    // The keys that a cache gives up keep their segments until a new checkpoint is current.
    let (cut, checkpoint) = (superblock.checkpoint.cut, examined.checkpoint.clone());
    let mut space = Space::new(&examined.usage_table, superblock.firsts(), cut, checkpoint);
    replica::withhold(&mut space, &examined);
    let Examined { usage_table, is_unclean, mended, mut tail, .. } = examined;
    for &at in &mended {
        reached("a flipped bit in a checkpoint is corrected", || true);
        tracing::error!("{}; no key is affected", volume.damaged(at, CORRECTED));
    }
    // A replica's checkpoint has to wait until its entries are known to be committed.
    let is_outdated = kept.is_some() || !mended.is_empty() && settings.replica.is_none();
    // The keys that a cache gives up leave no trace in the log, so its orders are built again.
    kept.iter().for_each(|kept| volume.orders.lock().load(kept.catalog(), &[]));
    let mut usage_table = kept.unwrap_or(usage_table);
    let (time_ms, last) = (volume.clock.now().store_ms, usage_table.last());
    let mut floor = next_floor(&superblock, last, is_unclean);
    let opening = superblock.opening.saturating_add(1);
    let lease = Lease::first(floor, settings.lease_length, &volume.geometry);
    let lease = if settings.replica.is_some() { lease.renewed_for_ever() } else { lease };
    anchor.superblock.unserved_since_ms =
        unserved_since(&superblock, &usage_table, tail.seal, &settings);
    let mut tidier =
        Tidier { volume: &volume, driver, usage_table: &mut usage_table, space: &mut space };
    let zones = volume.geometry.spread.is_zoned.then(|| tidier.segment_scan()).transpose()?;
    let flush = async || array.flush(driver).await;
    if settings.is_read_only {
        // The flush keeps a power cut from undoing what readers see. A read-only medium may refuse
        // it.
        if is_unclean && let Err(error) = flush().await {
            tracing::warn!("{error}");
        }
    } else {
        anchor.mend_other_copy(array, driver).await?;
        if is_unclean && zones.is_none() {
            wipe(&volume, driver, tidier.usage_table, settings.reach_bytes).await?;
        }
        // A process that died, even while closing, may have left commits or a copy of the
        // superblock in the device's cache. What follows relies on both.
        flush().await?;
        let has_skipped = match &zones {
            Some(zones) => tidier.tidy(zones).await?,
            None => false,
        };
        if superblock.mode.is_none() && settings.budget.is_cache() {
            tracing::warn!(path = ?volume.path, "{NOW_A_CACHE}");
        }
        let next = &mut anchor.superblock;
        (next.opening, next.closed, next.recovered, next.floor) = (opening, false, last, floor);
        (next.seal, next.clock) = (Seal { durable: last, time_ms }, volume.clock.state());
        (next.mode, next.ceiling) = (Some(settings.budget.allowance.mode), lease.ceiling());
        // Until the checkpoint without the stale keys is current, a crash must leave the cache
        // stale.
        next.durability = if is_stale { Durability::Buffer } else { settings.durability };
        next.cache_mark = settings.cache_mark;
        anchor.write(array, driver, flush).await?;
        if has_skipped || is_outdated {
            (floor, tail.bytes) = (Sequence(floor.0 + 1), 0);
            let publish = async |summary| {
                anchor.superblock.checkpoint = summary;
                anchor.superblock.durability = settings.durability;
                anchor.write(array, driver, flush).await
            };
            tidier.checkpoint(floor, publish).await?;
        }
    }
    tracing::info!(path = ?volume.path, keys = usage_table.usage().keys, replayed_bytes = tail.bytes, "the store is open");
    let [shortest, longest] = HEARTBEAT_BOUNDS_MS;
    let heartbeat = |limit| (milliseconds(limit) / HEARTBEATS).clamp(shortest, longest);
    let start = Start {
        usage_table,
        space,
        opening,
        floor,
        lease,
        time_ms,
        heartbeat_ms: settings.max_downtime.filter(|_| settings.is_serving).map(heartbeat),
        tail_bytes: tail.bytes,
        capacity_bytes: superblock.capacity_bytes(),
        refusal: settings.is_read_only.then_some(Error::OpenedReadOnly),
        entries: settings.replica.is_some().then_some(tail.entries),
    };
    volume.fit_cache();
    let writes = WritePath::new(volume.clone(), settings.durability, start);
    Ok(Engine::new(volume, writes, settings.is_read_only, &anchor.superblock))
}

/// The highest sequence number that the store can have written, if its log is known to reach
/// `last`.
fn next_floor(superblock: &Superblock, last: Sequence, is_unclean: bool) -> Sequence {
    let used = superblock.floor.max(last).max(superblock.checkpoint.id);
    // If an unclean store's superblock says that it was closed, that superblock is from an earlier
    // opening, and its ceiling does not count.
    let ceiling = superblock.ceiling.filter(|&ceiling| !superblock.closed && used <= ceiling);
    if is_unclean { ceiling.unwrap_or(Sequence(used.0 + SEQUENCE_GAP)) } else { used }
}

/// The next [`Superblock::unserved_since_ms`], for a store whose log ended with `seal`.
fn unserved_since(
    old: &Superblock,
    usage_table: &UsageTable,
    seal: Seal,
    settings: &Settings,
) -> u64 {
    match old.unserved_since_ms {
        _ if settings.is_serving => 0,
        // A tool treats a file of format 1 as a store. The file may have been a cache, and may yet
        // be converted to one.
        _ if old.mode.is_none() && old.closed => seal.time_ms,
        _ if old.mode.is_none() => NEVER_SERVED_MS,
        _ if old.partial && !settings.budget.is_cache() => 0,
        since if old.partial => since,
        // What a tool puts into an empty cache is fresh.
        _ if usage_table.usage().keys == 0 => 0,
        0 => seal.time_ms,
        since => since,
    }
}

/// Zeroes what a crash may have left beyond the open segments' ends. Records there pass their
/// checksums, and would be served if the device ever lost a later write to the same place.
async fn wipe(
    volume: &Volume,
    driver: &Driver,
    usage_table: &UsageTable,
    reach: u64,
) -> Result<()> {
    let geometry = &volume.geometry;
    for start in usage_table.open_ends() {
        let bytes = u64::from(geometry.segment_bytes - start.offset).min(reach) as usize;
        let step = 4 * geometry.block_bytes as usize;
        for done in (0..bytes).step_by(step) {
            let zeroes = Buffer::zeroed(geometry.to_units(step.min(bytes - done)));
            volume.write(driver, start.plus(done), Arc::new(zeroes)).await?;
        }
    }
    Ok(())
}
