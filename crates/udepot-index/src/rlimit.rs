//! How near the process is to `RLIMIT_DATA` and `RLIMIT_AS`.
//!
//! Most of a Rust program aborts when an allocation fails. So the index, which is what grows,
//! stops short of a limit and leaves the last part to the rest of the process.

use std::fs::File;
use std::io::Read;

use rustix::process::{Resource, getrlimit};

const MAX_HEADROOM_BYTES: u64 = 64 << 20;

/// Whether tables may take `bytes` more. They leave an eighth of each limit, up to 64 MiB.
pub(crate) fn admits_tables(bytes: usize) -> bool {
    admits(bytes, 1)
}

/// Whether a stash may take `bytes` more. Stashes take the entries that were under way when tables
/// were refused, so they may use half of what the tables leave.
pub(crate) fn admits_stash(bytes: usize) -> bool {
    admits(bytes, 2)
}

fn admits(bytes: usize, divisor: u64) -> bool {
    [(Resource::As, 0), (Resource::Data, 5)].into_iter().all(|(resource, column)| {
        getrlimit(resource).current.is_none_or(|limit| {
            let headroom = (limit / 8).min(MAX_HEADROOM_BYTES) / divisor;
            // Without /proc, only a failed allocation shows the limit.
            mapped_bytes(column).unwrap_or(0) + bytes as u64 + headroom <= limit
        })
    })
}

/// A column of `/proc/self/statm`, read without allocating.
fn mapped_bytes(column: usize) -> Option<u64> {
    let mut line = [0; 256];
    let length = File::open("/proc/self/statm").ok()?.read(&mut line).ok()?;
    let pages: u64 = str::from_utf8(&line[..length]).ok()?.split(' ').nth(column)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}
