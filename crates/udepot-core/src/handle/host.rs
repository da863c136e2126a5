//! The host's clocks, and what shows whether the host has restarted.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use udepot_io::{attachment_of, boot_id, time_since_boot};
use udepot_log::Hasher;
use udepot_log::superblock::KeyHash;

use crate::volume::{TimeSource, milliseconds, since_1970};

/// The hash is stored, so it must be the same in every process and release.
fn hash(text: &str) -> u64 {
    Hasher { function: KeyHash::Sip13, key: [0; 2] }.hash(0, text.as_bytes())
}

pub(super) fn time_source() -> TimeSource {
    // On Linux a time namespace shifts the boot clock, and so counts as another boot.
    let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let read = || (milliseconds(time_since_boot()), since_1970(SystemTime::now()));
    TimeSource { boot_id: boot_id().map_or(0, |id| hash(&(id + &offsets))), read: Arc::new(read) }
}

/// The [`cache_mark`](udepot_log::superblock::Superblock::cache_mark) of the devices at `paths`, in
/// any order. It changes with a reboot, a copy of a file, and a drive that was attached again. A
/// drive at a PCI address has none, since the kernel resets that drive when its process ends.
pub(super) fn cache_mark<'a>(paths: impl Iterator<Item = &'a Path>) -> Option<u64> {
    let mut mark = hash(&boot_id()?);
    for path in paths {
        let status = fs::metadata(path).ok()?;
        // Each container has its own node for a drive, with another inode.
        let (device, inode) =
            if status.rdev() == 0 { (status.dev(), status.ino()) } else { (status.rdev(), 0) };
        mark ^= hash(&format!("{device} {inode} {}", attachment_of(device).unwrap_or_default()));
    }
    Some(mark)
}
