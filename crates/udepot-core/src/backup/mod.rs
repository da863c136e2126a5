//! A backup is a checksummed stream of pools and entries. It holds no segments or hashes, so it
//! can be restored into a store of any size and layout.
//!
//! The stream has a header that describes the source store, then each pool, then the entries, and
//! last an end marker with the number of entries. `write` takes these items from a scan, which
//! `helpers` may share. `encode` and `read` encode and decode them, and `frames` adds and verifies the
//! checksums. `docs/format.md` gives the bytes.

mod encode;
mod frames;
mod helpers;
mod read;
mod write;

pub(crate) use read::Backup;
pub use read::verify_backup;

use crate::Mode;

// Each item of the stream starts with one of these tags.
const POOL: u8 = 1;
const ENTRY: u8 = 2;
const END: u8 = 3;
const STALE_ENTRY: u8 = 4;
/// An entry whose value follows in parts, each after its length. An empty part cancels the
/// entry, since a large value can prove damaged after its first parts were sent.
const PARTED_ENTRY: u8 = 5;
const STALE_PARTED_ENTRY: u8 = 6;
/// A key that the backup lacks, since its value was damaged.
const LOST: u8 = 7;
/// An unreadable part of the log. The backup lacks its keys, and cannot name them.
const GAP: u8 = 8;

/// The header encodes a store's mode as its index in this array.
const MODES: [Mode; 2] = [Mode::Store, Mode::Cache];
