//! A store's statistics, and the map of what its segments are used for.

use udepot_io::Backend;

use crate::{Durability, Mode};

/// A store's state, and counts of what it has done since it was opened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Keys in all pools. An expired key counts until the cleaner sweeps it from the index.
    pub keys: u64,
    /// The most keys that the store's format and memory limit allow. Each chunk of a large value
    /// counts as a key.
    pub max_keys: u64,
    /// How many devices the store has.
    pub devices: u64,
    /// The total size of the devices.
    pub capacity_bytes: u64,
    /// The size that the store can grow to.
    pub max_capacity_bytes: u64,
    /// How high `used_bytes` can go.
    pub usable_bytes: u64,
    /// The space that keys and values take, with their headers and their share of checkpoints.
    /// Cleared keys, and the chunks of large values that are gone, count until they are swept.
    pub used_bytes: u64,
    /// The memory that the index holds.
    pub index_bytes: u64,
    /// The memory that the read cache has used, which includes records that were replaced.
    pub cache_bytes: u64,
    /// The memory that the orders of ordered pools hold.
    pub order_bytes: u64,
    /// How many snapshots are open. Each scan, range and backup has one.
    pub snapshots: u64,
    /// The space that replaced values take only because open snapshots need them.
    pub snapshot_held_bytes: u64,
    /// The memory that open snapshots hold.
    pub snapshot_memory_bytes: u64,
    /// Snapshots that were ended, since they held back too much.
    pub snapshots_ended: u64,
    /// Transactions committed.
    pub transactions: u64,
    /// Tries of transactions that met a conflict.
    pub conflicts: u64,
    /// How many segments the devices are cut into.
    pub segments: u64,
    /// How many segments are free.
    pub free_segments: u64,
    /// How many segments are zones that have worn out.
    pub retired_segments: u64,
    /// Gets.
    pub gets: u64,
    /// Gets that found a value.
    pub hits: u64,
    /// Reads that the read cache served in place of the device.
    pub cache_hits: u64,
    /// Values stored, by puts, touches and updates.
    pub puts: u64,
    /// The total length of the keys and values of all writes, which is what the device would take
    /// with no overhead.
    pub put_bytes: u64,
    /// Keys deleted.
    pub deletes: u64,
    /// Expired keys swept.
    pub expired: u64,
    /// Keys that a cache evicted, for space or memory.
    pub evicted: u64,
    /// How many of the evicted keys went because the memory limit, and not the device, was full.
    pub evicted_for_memory: u64,
    /// Commits written. A commit is a group of records that share one write.
    pub commits: u64,
    /// Reads of the device.
    pub device_reads: u64,
    /// Bytes read from the device.
    pub device_read_bytes: u64,
    /// Writes to the device.
    pub device_writes: u64,
    /// Bytes written to the device.
    pub device_write_bytes: u64,
    /// Flushes of the device, and writes that were their own flush.
    pub flushes: u64,
    /// Reads, writes and flushes that the device failed.
    pub io_errors: u64,
    /// Bytes of live records that the cleaner moved.
    pub relocated_bytes: u64,
    /// The records that were copied to cluster the values of ordered pools.
    pub clustered_bytes: u64,
    /// Bytes of free segments that were discarded (trimmed) on the drives.
    pub discarded_bytes: u64,
    /// Checkpoints completed.
    pub checkpoints: u64,
    /// The I/O back end of the store's first device.
    pub backend: Backend,
    /// Whether I/O bypasses the page cache.
    pub direct_io: bool,
    /// What an acknowledged write survives.
    pub durability: Durability,
    /// Whether this is a store, which refuses writes when it is full, or a cache, which evicts.
    pub mode: Mode,
    /// False if the store is read-only or closed, a device write or flush has failed, or one of its
    /// files was removed or replaced.
    pub writable: bool,
}

/// What a segment of the device is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Segment {
    /// The segment is free.
    Free,
    /// The segment holds part of a checkpoint, a saved copy of the index.
    Checkpoint,
    /// The segment is a zone that has worn out.
    Retired,
    /// The segment holds records.
    #[non_exhaustive]
    Log {
        /// How much of the segment its live records take, from 0 to 100.
        live_percent: u8,
        /// Whether records are still being appended to the segment.
        is_open: bool,
    },
}
