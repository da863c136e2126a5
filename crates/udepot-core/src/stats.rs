//! What a store says of itself.

use udepot_io::Backend;

use crate::Durability;

/// A store's state, and counts of what it has done since it was opened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Keys in the store. An expired one counts until it is swept.
    pub keys: u64,
    /// The most keys that it takes.
    pub max_keys: u64,
    /// The size that it was created with.
    pub capacity_bytes: u64,
    /// How high `used_bytes` can go.
    pub usable_bytes: u64,
    /// What the keys and values take, with their headers and their share of checkpoints.
    pub used_bytes: u64,
    /// The memory that the index holds.
    pub index_bytes: u64,
    /// How many segments the device is cut into.
    pub segments: u64,
    /// How many of them are free.
    pub free_segments: u64,
    /// Gets.
    pub gets: u64,
    /// Gets that found a value.
    pub hits: u64,
    /// Values stored, by puts, touches and updates.
    pub puts: u64,
    /// Keys deleted.
    pub deletes: u64,
    /// Expired keys swept.
    pub expired: u64,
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
    /// Bytes of live records that the cleaner moved.
    pub relocated_bytes: u64,
    /// Checkpoints completed.
    pub checkpoints: u64,
    /// The kernel interface in use.
    pub backend: Backend,
    /// Whether I/O bypasses the page cache.
    pub direct_io: bool,
    /// What an acknowledged write survives.
    pub durability: Durability,
    /// False once the store is closed, or a device write or flush has failed.
    pub writable: bool,
}
