//! The [`Stats`] as metrics. The server's `/metrics` page and the feature `metrics` both follow this
//! table, so one dashboard serves for both. This is not a stable interface.

use crate::Stats;

/// One of a store's statistics, as a monitoring system sees it.
pub struct Metric {
    /// The name, without the prefix `udepot_` and a counter's suffix `_total`.
    pub name: &'static str,
    /// What the metric measures.
    pub help: &'static str,
    /// Whether the metric only rises.
    pub kind: MetricKind,
    /// Gives the metric's value.
    pub read: fn(&Stats) -> u64,
}

/// How a metric changes.
#[derive(Clone, Copy)]
pub enum MetricKind {
    /// It rises and falls.
    Gauge,
    /// It counts up from zero at each opening.
    Counter,
}

macro_rules! metrics {
    ($($kind:ident $name:ident = $field:ident, $help:literal;)*) => {
        &[$(Metric {
            name: stringify!($name),
            help: $help,
            kind: MetricKind::$kind,
            read: |stats| u64::from(stats.$field),
        }),*]
    };
}

/// Every metric of a store.
pub static METRICS: &[Metric] = metrics! {
    Gauge writable = writable, "Whether the store takes writes.";
    Gauge keys = keys, "Keys in all pools.";
    Gauge max_keys = max_keys, "The most keys that the store takes.";
    Gauge capacity_bytes = capacity_bytes, "The size of the store.";
    Gauge usable_bytes = usable_bytes, "How high the used bytes can go.";
    Gauge used_bytes = used_bytes, "The space that keys and values take.";
    Gauge devices = devices, "Devices of the store.";
    Gauge segments = segments, "Segments of all devices.";
    Gauge free_segments = free_segments, "Segments that are free.";
    Gauge retired_segments = retired_segments, "Segments that are worn-out zones.";
    Gauge index_memory_bytes = index_bytes, "The memory of the index.";
    Gauge read_cache_bytes = cache_bytes, "The memory of the read cache.";
    Gauge order_memory_bytes = order_bytes, "The memory of ordered pools.";
    Gauge snapshots = snapshots, "Open snapshots, with those of scans and ranges.";
    Gauge snapshot_held_bytes = snapshot_held_bytes, "The old records that snapshots keep on the device.";
    Gauge snapshot_memory_bytes = snapshot_memory_bytes, "The memory of snapshots.";
    Counter gets = gets, "Gets.";
    Counter get_hits = hits, "Gets that found a value.";
    Counter read_cache_hits = cache_hits, "Reads that the read cache served.";
    Counter puts = puts, "Values stored.";
    Counter put_bytes = put_bytes, "The keys and values of all writes.";
    Counter deletes = deletes, "Keys deleted.";
    Counter expired_keys = expired, "Expired keys that were swept.";
    Counter evicted_keys = evicted, "Keys that a cache evicted.";
    Counter evicted_for_memory_keys = evicted_for_memory, "Evictions that the memory limit forced.";
    Counter ended_snapshots = snapshots_ended, "Snapshots that the store ended for holding too much.";
    Counter transactions = transactions, "Transactions committed.";
    Counter transaction_conflicts = conflicts, "Tries of transactions that met another write.";
    Counter commits = commits, "Groups of records written.";
    Counter checkpoints = checkpoints, "Checkpoints completed.";
    Counter relocated_bytes = relocated_bytes, "Live records that the cleaner moved.";
    Counter clustered_bytes = clustered_bytes, "Records copied into key order.";
    Counter discarded_bytes = discarded_bytes, "Free segments that were discarded on the drives.";
    Counter device_reads = device_reads, "Reads of the device.";
    Counter device_read_bytes = device_read_bytes, "Bytes read from the device.";
    Counter device_writes = device_writes, "Writes to the device.";
    Counter device_write_bytes = device_write_bytes, "Bytes written to the device.";
    Counter device_flushes = flushes, "Flushes of the device.";
    Counter io_errors = io_errors, "Reads, writes and flushes that the device failed.";
};
