//! What a store says of itself.

use udepot_io::Backend;

use crate::{Durability, Mode};

/// A store's state, and counts of what it has done since it was opened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Keys in all pools. An expired one counts until it is swept.
    pub keys: u64,
    /// The most keys that it takes, by its format and its memory limit. Each chunk of a large value
    /// counts as one.
    pub max_keys: u64,
    /// How many devices it has.
    pub devices: u64,
    /// The size of them all.
    pub capacity_bytes: u64,
    /// The size that it can grow to.
    pub max_capacity_bytes: u64,
    /// How high `used_bytes` can go.
    pub usable_bytes: u64,
    /// What the keys and values take, with their headers and their share of checkpoints. What
    /// was cleared, and the chunks of large values that are gone, count until they are swept.
    pub used_bytes: u64,
    /// The memory that the index holds.
    pub index_bytes: u64,
    /// The memory that the read cache holds.
    pub cache_bytes: u64,
    /// How many segments the devices are cut into.
    pub segments: u64,
    /// How many of them are free.
    pub free_segments: u64,
    /// How many are zones that have worn out.
    pub retired_segments: u64,
    /// Gets.
    pub gets: u64,
    /// Gets that found a value.
    pub hits: u64,
    /// Reads that the read cache served in place of the device.
    pub cache_hits: u64,
    /// Values stored, by puts, touches and updates.
    pub puts: u64,
    /// The lengths of the keys and values of all writes: what the device would take with no overhead.
    pub put_bytes: u64,
    /// Keys deleted.
    pub deletes: u64,
    /// Expired keys swept.
    pub expired: u64,
    /// Keys that a cache gave up, for space or memory.
    pub evicted: u64,
    /// How many of those went because the memory limit, and not the device, was full.
    pub evicted_for_memory: u64,
    /// Groups of records written.
    pub commits: u64,
    /// Reads of the device.
    pub device_reads: u64,
    /// Their bytes.
    pub device_read_bytes: u64,
    /// Writes to the device.
    pub device_writes: u64,
    /// Their bytes.
    pub device_write_bytes: u64,
    /// Flushes of the device, and writes that were their own flush.
    pub flushes: u64,
    /// Reads, writes and flushes that the device failed.
    pub io_errors: u64,
    /// Bytes of live records that the cleaner moved.
    pub relocated_bytes: u64,
    /// Bytes of free segments that drives were told they need not keep.
    pub discarded_bytes: u64,
    /// Checkpoints completed.
    pub checkpoints: u64,
    /// What carries the I/O of its first device.
    pub backend: Backend,
    /// Whether I/O bypasses the page cache.
    pub direct_io: bool,
    /// What an acknowledged write survives.
    pub durability: Durability,
    /// What it does when it is full.
    pub mode: Mode,
    /// False if the store is read-only or closed, a device write or flush has failed, or one of its
    /// files was removed or replaced.
    pub writable: bool,
}

/// What a segment of the device is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Segment {
    /// Nothing.
    Free,
    /// A copy of the index.
    Checkpoint,
    /// A zone that has worn out.
    Retired,
    /// Records.
    #[non_exhaustive]
    Log {
        /// How much of it the live ones take, from 0 to 100.
        live_percent: u8,
        /// Whether more are being added.
        is_open: bool,
    },
}
