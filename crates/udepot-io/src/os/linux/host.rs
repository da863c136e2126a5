//! What shows whether the host has restarted, or a drive was attached again.

use std::fs::read_to_string;
use std::time::Duration;

use rustix::fs::{major, minor};
use rustix::time::{ClockId, clock_gettime};

/// A text that is different after each boot, if the system gives one.
pub fn boot_id() -> Option<String> {
    read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

/// The time since the host booted. It never steps, and it runs on while the host is suspended.
#[inline]
pub fn time_since_boot() -> Duration {
    let time = clock_gettime(ClockId::Boottime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// A text that changes when the block device of this number is attached again, if the system gives one.
pub fn attachment_of(device: u64) -> Option<String> {
    // The kernel numbers each attachment of a disk. A partition has the number of its parent.
    let node = format!("/sys/dev/block/{}:{}", major(device), minor(device));
    ["diskseq", "../diskseq"]
        .into_iter()
        .find_map(|name| read_to_string(format!("{node}/{name}")).ok())
}
