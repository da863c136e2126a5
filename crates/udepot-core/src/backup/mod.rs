//! Backups: a checksummed stream of pools and entries, which says nothing of segments or hashes.
//! `docs/format.md` gives its bytes.

mod frames;
mod read;
mod write;

pub(crate) use read::Backup;

const POOL: u8 = 1;
const ENTRY: u8 = 2;
const END: u8 = 3;
const STALE_ENTRY: u8 = 4;
