//! The memory budget: how much each part of an open store may hold.
//!
//! An [`Allowance`] is what the user asked for. A [`Budget`] divides the user's memory limit. The
//! segment tables, the I/O buffers, the write queue, snapshots, pools and the read cache each get a
//! bounded share. The index gets the rest, which decides how many keys the store can hold.

use std::io;
use std::path::Path;
use std::sync::Arc;

use udepot_index::{Index, Layout};
use udepot_log::Geometry;

use crate::{Error, MAX_POOLS, MAX_RECORD_VALUE_BYTES, MAX_VALUE_BYTES, Mode, Result};

/// The most bytes of commits that any opening leaves unflushed.
pub(crate) const MAX_BACKLOG_BYTES: u64 = 32 << 20;
const MIN_BACKLOG_BYTES: u64 = 2 << 20;
const MAX_QUEUE_BYTES: u64 = 1 << 30;
const MIN_QUEUE_BYTES: u64 = 4 << 20;
/// A few times the writes that a core has in flight, so that two cores seldom use a shard at once.
const CLAIM_SHARDS_PER_CORE: usize = 512;
const MAX_CLAIM_SHARDS: usize = 8192;
const MAX_CLEANER_THREADS: u64 = 15;
/// The cleaner may have a further thread for each so much of the memory limit, and each further core.
const BYTES_PER_CLEANER_THREAD: u64 = 256 << 20;
/// The memory for the buffers of the cleaner and a checkpoint, or of recovery.
const MAINTENANCE_BYTES: u64 = 6 << 20;
/// The memory for each device after the first: a pass of the cleaner, or replay's buffers for two
/// lanes.
const DEVICE_BYTES: u64 = 3 << 20;
/// The memory for each segment: its row in the usage table, a checkpoint's copy of the row, and its
/// entries in the allocator and in recovery's segment scan.
const SEGMENT_BYTES: u64 = 256;

/// The most memory that all snapshots and scans hold together, under a memory limit and without one.
const MAX_SNAPSHOT_BYTES: u64 = 256 << 20;
const UNLIMITED_SNAPSHOT_BYTES: u64 = 1 << 30;
/// A leaf of an order is split beyond this, so that reading it costs about as much as a get.
const LEAF_BYTES: usize = 4096;
/// The memory for each pool: its entries in two catalogs and in a checkpoint's copy, and the cell
/// that its handles share.
const POOL_BYTES: u64 = 1024;

/// The most memory for a cache's marks of which keys were read. Below this limit, the marks take
/// four bits for each key that the cache may hold.
const MAX_MARK_BYTES: u64 = 64 << 20;
/// The record size that is assumed in estimating how many keys a cache may hold.
const MARKED_RECORD_BYTES: u64 = 128;

/// The limits that the user asked for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Allowance {
    pub(crate) limit_bytes: Option<u64>,
    pub(crate) cache_bytes: u64,
    /// Whether the read cache also takes the memory that the index does not use yet.
    pub(crate) is_elastic: bool,
    pub(crate) get_bytes: u64,
    pub(crate) queue_bytes: Option<u64>,
    pub(crate) mode: Mode,
    /// The share of a cache to keep free. `None` lets the write rate decide.
    pub(crate) reserve_percent: Option<u8>,
}

impl Default for Allowance {
    fn default() -> Self {
        Self {
            limit_bytes: None,
            cache_bytes: 0,
            is_elastic: false,
            get_bytes: MAX_VALUE_BYTES,
            queue_bytes: None,
            mode: Mode::Store,
            reserve_percent: None,
        }
    }
}

/// Each part's share of the memory limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub(crate) allowance: Allowance,
    /// No further write is decided while this many bytes of commits are not yet durable.
    pub(crate) backlog_bytes: u64,
    /// The most memory that queued, undecided writes may hold.
    pub(crate) queue_bytes: u64,
    /// The shards of the table of claimed keys.
    pub(crate) claim_shards: usize,
    /// How many threads may help maintenance to clean.
    pub(crate) cleaner_threads: u32,
    pub(crate) cache_bytes: u64,
    pub(crate) snapshot_bytes: u64,
    pub(crate) leaf_bytes: usize,
    /// The least that the orders' deltas reach before they are folded, and the least room beyond that.
    pub(crate) delta_step_bytes: u64,
    /// The memory for a cache's marks of which keys were read.
    pub(crate) mark_bytes: u64,
    /// The most pools, not counting the default pool.
    pub(crate) max_pools: usize,
    pub(crate) index_bytes: u64,
    /// How many entries the index holds in `index_bytes`.
    pub(crate) max_keys: u64,
    /// The longest value that is stored as one record. A longer value is cut into chunks of
    /// `chunk_bytes`.
    pub(crate) record_bytes: usize,
    pub(crate) chunk_bytes: u32,
    geometry: Geometry,
    layout: Layout,
}

impl Budget {
    pub(crate) fn new(allowance: Allowance, geometry: Geometry, layout: Layout) -> Self {
        let limit = allowance.limit_bytes.unwrap_or(u64::MAX);
        let backlog_bytes = (limit / 32).clamp(MIN_BACKLOG_BYTES, MAX_BACKLOG_BYTES);
        let queue_bytes = (limit / 16).clamp(MIN_QUEUE_BYTES, MAX_QUEUE_BYTES);
        let snapshot_bytes = allowance
            .limit_bytes
            .map_or(UNLIMITED_SNAPSHOT_BYTES, |limit| (limit / 32).min(MAX_SNAPSHOT_BYTES));
        let max_pools = (limit / 64 / POOL_BYTES).min(MAX_POOLS as u64);
        let mark_bytes_for = |segments: u32| {
            let keys = Geometry { segment_count: segments, ..geometry }.device_bytes()
                / MARKED_RECORD_BYTES;
            let bytes = (keys.min(limit / 16) / 2).clamp(8, MAX_MARK_BYTES);
            if allowance.mode == Mode::Cache { bytes } else { 0 }
        };
        let segment_memory =
            |segments: u32| SEGMENT_BYTES * u64::from(segments) + mark_bytes_for(segments);
        // Up to a 64th of the limit is set aside for segments that growth may add, so that growing
        // does not shrink the index's share.
        let segments = segment_memory(geometry.segment_count)
            .max(segment_memory(geometry.max_segments).min(limit / 64));
        // The backlog counts twice: once for its commits, and once for the bookkeeping of each
        // record.
        let cores = udepot_io::usable_cores();
        let cleaner_threads =
            (limit / BYTES_PER_CLEANER_THREAD).min(MAX_CLEANER_THREADS).min(cores as u64 - 1);
        let passes = u64::from(geometry.spread.devices) + cleaner_threads;
        let maintenance = MAINTENANCE_BYTES + DEVICE_BYTES * (passes - 1);
        let buffers = udepot_io::arena_bytes() as u64 + maintenance + 2 * backlog_bytes;
        let index_bytes = limit
            .saturating_sub(
                segments + buffers + queue_bytes + snapshot_bytes + max_pools * POOL_BYTES,
            )
            .saturating_sub(allowance.cache_bytes);
        let layout = Index::layout_within(layout, index_bytes, geometry.max_keys);
        Self {
            allowance,
            backlog_bytes,
            queue_bytes: allowance.queue_bytes.unwrap_or(queue_bytes),
            mark_bytes: mark_bytes_for(geometry.segment_count),
            cache_bytes: allowance.cache_bytes,
            claim_shards: (CLAIM_SHARDS_PER_CORE * cores).min(MAX_CLAIM_SHARDS),
            cleaner_threads: cleaner_threads as u32,
            snapshot_bytes,
            leaf_bytes: LEAF_BYTES,
            delta_step_bytes: geometry.block_bytes.into(),
            max_pools: max_pools as usize,
            index_bytes,
            max_keys: Index::capacity_within(layout, index_bytes),
            record_bytes: MAX_RECORD_VALUE_BYTES,
            chunk_bytes: geometry.chunk_bytes(),
            geometry,
            layout,
        }
    }

    /// An empty index that is about to get `keys` entries.
    pub(crate) fn index(&self, path: &Arc<Path>, keys: u64) -> Result<Index> {
        let index = Index::try_new(self.layout, keys).map_err(|_| out_of_memory(path))?;
        Ok(index.limited_to(self.index_bytes))
    }

    #[inline]
    pub(crate) fn is_cache(&self) -> bool {
        self.allowance.mode == Mode::Cache
    }

    /// The read cache's size, beside an index and orders that hold `index_bytes`.
    pub(crate) fn cache_bytes_beside(&self, index_bytes: u64) -> u64 {
        let is_elastic = self.allowance.is_elastic && self.allowance.limit_bytes.is_some();
        // The read cache shrinks in steps of an eighth, and the index grows by whole huge pages.
        let slack = self.index_bytes / 8 + (self.index_bytes / 8).min(2 << 20);
        let unused = self.index_bytes.saturating_sub(index_bytes + slack);
        self.cache_bytes + if is_elastic { unused } else { 0 }
    }

    /// The memory for the orders, beside an index that holds `index_bytes`. The orders get what the
    /// index leaves, and up to half of the snapshots' share.
    pub(crate) fn order_bytes_beside(&self, index_bytes: u64) -> u64 {
        self.index_bytes.saturating_sub(index_bytes) + self.snapshot_bytes / 2
    }

    /// The memory for snapshots, beside orders that hold `order_bytes`.
    pub(crate) fn snapshot_bytes_beside(&self, order_bytes: u64) -> u64 {
        self.snapshot_bytes - order_bytes.min(self.snapshot_bytes / 2)
    }

    /// The longest value. A cache takes at most half its capacity, because a value that filled the
    /// cache would evict everything and still not fit.
    pub(crate) fn max_value_bytes(&self, geometry: &Geometry) -> u64 {
        if self.is_cache() {
            MAX_VALUE_BYTES.min(geometry.usable_bytes() / 2)
        } else {
            MAX_VALUE_BYTES
        }
    }

    /// Refuses to grow a store so far that the same limit would then hold fewer keys.
    pub(crate) fn check_growth(&self, path: &Arc<Path>, grown: Geometry) -> Result<()> {
        Self::new(self.allowance, grown, self.layout).check(
            path,
            self.max_keys.min(grown.max_keys),
            0,
        )
    }

    /// Refuses a store with this many index entries and named pools, unless the memory limit holds
    /// them. The error names a limit that would suffice.
    pub(crate) fn check(&self, path: &Arc<Path>, keys: u64, pools: usize) -> Result<()> {
        let holds = |budget: &Self| keys.max(1) <= budget.max_keys && pools <= budget.max_pools;
        let Some(limit) = self.allowance.limit_bytes.filter(|_| !holds(self)) else {
            return Ok(());
        };
        let suffices = |&bytes: &u64| {
            let allowance = Allowance { limit_bytes: Some(bytes), ..self.allowance };
            holds(&Self::new(allowance, self.geometry, self.layout))
        };
        let higher =
            |&bytes: &u64| bytes.checked_add(bytes / 64 + 1)?.checked_next_multiple_of(1 << 20);
        let needed = std::iter::successors(Some(limit), higher).find(suffices).unwrap_or(u64::MAX);
        Err(Error::MemoryLimit { path: path.clone(), limit, needed })
    }
}

#[cold]
pub(crate) fn out_of_memory(path: &Arc<Path>) -> Error {
    let cause = "the system refuses the memory; raise the process's limit (ulimit -d or -v)";
    Error::io(path, "hold the index of", io::Error::new(io::ErrorKind::OutOfMemory, cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn budget(limit: u64, geometry: Geometry) -> Budget {
        let allowance = Allowance { limit_bytes: Some(limit), ..Allowance::default() };
        Budget::new(allowance, geometry, Layout::new(42, geometry.address_bits()).unwrap())
    }

    fn limits() -> impl Iterator<Item = u64> {
        std::iter::successors(Some(1 << 30), |limit| Some(limit / 100 * 101)).take(300)
    }

    #[test]
    fn every_limit_gives_nearly_all_the_keys_that_it_holds() {
        let geometry = Geometry::plan(4 << 40, None, None).unwrap();
        for budget in limits().map(|limit| budget(limit, geometry)) {
            let bytes = budget.index_bytes as f64 / budget.max_keys as f64;
            assert!(bytes < if budget.max_keys < 120_000_000 { 13.6 } else { 10.9 }, "{budget:?}");
        }
    }

    #[test]
    fn an_ample_limit_never_stands_in_the_way_of_growth() {
        let geometry = Geometry::plan(4 << 40, None, None).unwrap();
        let (path, grown) = (Path::new("store").into(), geometry.grown(8 << 40).unwrap());
        limits().for_each(|limit| budget(limit, geometry).check_growth(&path, grown).unwrap());
    }
}
