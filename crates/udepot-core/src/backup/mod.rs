//! Backups: a checksummed stream of pools and entries, which says nothing of segments or hashes.
//! `docs/format.md` gives its bytes.

mod frames;
mod read;
mod write;

pub(crate) use read::Backup;
pub use read::verify_backup;

use crate::Mode;

const POOL: u8 = 1;
const ENTRY: u8 = 2;
const END: u8 = 3;
const STALE_ENTRY: u8 = 4;
/// An entry whose value follows in parts, each after its length. An empty part gives it up.
const PARTED_ENTRY: u8 = 5;
const STALE_PARTED_ENTRY: u8 = 6;
/// A key that the backup lacks, since its value was damaged.
const LOST: u8 = 7;
/// Keys that the backup lacks, and that could not be read themselves.
const GAP: u8 = 8;

/// In the order of their codes.
const MODES: [Mode; 2] = [Mode::Store, Mode::Cache];
