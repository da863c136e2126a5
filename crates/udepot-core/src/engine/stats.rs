//! The store's account of itself.

use udepot_io::Device;

use super::Engine;
use crate::volume::{Count, Stage, Volume};
use crate::{Segment, Stats};

impl Engine {
    pub(crate) fn stats(&self) -> Stats {
        let Volume { array, counters, index, budget, cache, .. } = &*self.volume;
        let (hits, index_bytes) = (counters.total(Count::Hits), index.memory_bytes());
        let cache_bytes = cache.as_ref().map_or(0, |cache| cache.bytes());
        let (geometry, capacity_bytes, keys, usage, free, writable) = self.log().peek(|log| {
            let keys = log.catalog(Stage::Decided).keys();
            let writable = log.health().is_writable();
            (
                *log.usage_table().geometry(),
                log.accounts().capacity_bytes(),
                keys,
                log.usage(),
                log.space().free(),
                writable,
            )
        });
        // A cache fills its segments further than a store, and may be converted to one.
        let usable_bytes = if budget.is_cache() { capacity_bytes } else { geometry.usable_bytes() };
        let usable_bytes = usable_bytes.max(usage.bytes(&geometry));
        let backlog = self.writes.snapshots().backlog();
        Stats {
            keys,
            max_keys: geometry.max_keys.min(self.volume.max_keys()),
            capacity_bytes,
            max_capacity_bytes: geometry.max_capacity(),
            usable_bytes,
            used_bytes: usage.bytes(&geometry),
            index_bytes,
            cache_bytes,
            order_bytes: self.volume.orders.resident_bytes(),
            snapshots: backlog.snapshots,
            snapshot_held_bytes: backlog.device_bytes,
            snapshot_memory_bytes: backlog.resident_bytes,
            snapshots_ended: counters.total(Count::SnapshotsEnded),
            transactions: counters.total(Count::Transactions),
            conflicts: counters.total(Count::Conflicts),
            segments: geometry.segment_count.into(),
            free_segments: free.into(),
            gets: hits + counters.total(Count::Misses),
            hits,
            cache_hits: counters.total(Count::CacheHits),
            puts: counters.total(Count::Puts),
            put_bytes: counters.total(Count::PutBytes),
            deletes: counters.total(Count::Deletes),
            expired: counters.total(Count::Expired),
            evicted: counters.total(Count::Evicted),
            evicted_for_memory: counters.total(Count::EvictedForMemory),
            commits: counters.total(Count::Commits),
            device_reads: counters.total(Count::Reads),
            device_read_bytes: counters.total(Count::ReadBytes),
            device_writes: counters.total(Count::Writes),
            device_write_bytes: counters.total(Count::WriteBytes),
            flushes: counters.total(Count::Flushes),
            io_errors: counters.total(Count::IoErrors),
            relocated_bytes: counters.total(Count::RelocatedBytes),
            clustered_bytes: counters.total(Count::ClusteredBytes),
            checkpoints: counters.total(Count::Checkpoints),
            discarded_bytes: counters.total(Count::DiscardedBytes),
            devices: geometry.spread.devices.into(),
            retired_segments: geometry.spread.retired.into(),
            backend: array.drives[0].device.backend(),
            direct_io: array.devices().all(Device::is_direct),
            durability: self.writes.durability(),
            mode: budget.allowance.mode,
            writable,
        }
    }

    pub(crate) fn segments(&self) -> Vec<Segment> {
        self.log().peek(|log| {
            let (usage_table, whole) =
                (log.usage_table(), u64::from(log.usage_table().geometry().segment_capacity()));
            let describe = |segment| {
                if log.space().is_checkpoint(segment) {
                    return Segment::Checkpoint;
                }
                if log.space().is_retired(segment) {
                    return Segment::Retired;
                }
                if !log.space().is_logged(usage_table, segment) {
                    return Segment::Free;
                }
                let percent =
                    (100 * u64::from(usage_table.segment(segment).live_bytes)).div_ceil(whole);
                let is_open = usage_table.open_ends().any(|at| at.segment == segment);
                Segment::Log { live_percent: percent.min(100) as u8, is_open }
            };
            usage_table.geometry().segments().map(describe).collect()
        })
    }
}
