//! The host's clocks, and what shows whether the host has restarted.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use nix::sys::stat::{major, minor};
use nix::time::{ClockId, clock_gettime};
use udepot_log::Hasher;
use udepot_log::superblock::KeyHash;

use crate::volume::{TimeSource, milliseconds, since_1970};

/// The hash is stored, so it must be the same in every process and release.
fn hash(text: &str) -> u64 {
    Hasher { function: KeyHash::Sip13, key: [0; 2] }.hash(0, text.as_bytes())
}

fn boot_id() -> Option<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

pub(super) fn time_source() -> TimeSource {
    // A time namespace shifts the boot clock, and so counts as another boot.
    let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let read = || {
        let boot = clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has a boot clock");
        (milliseconds(boot.into()), since_1970(SystemTime::now()))
    };
    TimeSource { boot_id: boot_id().map_or(0, |id| hash(&(id + &offsets))), read: Arc::new(read) }
}

/// The [`cache_mark`](udepot_log::superblock::Superblock::cache_mark) of the devices at `paths`, in
/// any order. It changes with a reboot, a copy of a file, and a drive that was attached again.
pub(super) fn cache_mark<'a>(paths: impl Iterator<Item = &'a Path>) -> Option<u64> {
    let mut mark = hash(&boot_id()?);
    for path in paths {
        let status = fs::metadata(path).ok()?;
        // Each container has its own node for a drive, with another inode.
        let (device, inode) =
            if status.rdev() == 0 { (status.dev(), status.ino()) } else { (status.rdev(), 0) };
        // The kernel numbers each attachment of a disk. A partition has the number of its parent.
        let node = format!("/sys/dev/block/{}:{}", major(device), minor(device));
        let read = |name| fs::read_to_string(format!("{node}/{name}")).ok();
        let attachment = ["diskseq", "../diskseq"].into_iter().find_map(read);
        mark ^= hash(&format!("{device} {inode} {}", attachment.unwrap_or_default()));
    }
    Some(mark)
}
