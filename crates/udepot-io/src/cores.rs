//! How many cores this process can use, and pinning a thread to one.

use std::io;

use crate::os::confine_to_cores;

/// How many threads can run at once: the allowed cores, or fewer under a cgroup's CPU quota.
pub fn usable_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Keeps the calling thread, and threads that it starts later, on one of the
/// [`allowed_cores`](crate::allowed_cores).
pub fn pin_to_core(core: usize) -> io::Result<()> {
    confine_to_cores(&[core])
}
