//! Which cores this thread may use, and pinning it to one.

use std::io;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The cores that the calling thread may run on, in order.
pub fn allowed_cores() -> io::Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect())
}

/// Keeps the calling thread, and threads that it starts later, on one of [`allowed_cores`].
pub fn pin_to_core(core: usize) -> io::Result<()> {
    confine_to_cores(&[core])
}

/// As [`pin_to_core`], with several cores to choose from.
pub fn confine_to_cores(cores: &[usize]) -> io::Result<()> {
    let mut only = CpuSet::new();
    cores.iter().for_each(|&core| only.set(core));
    Ok(sched_setaffinity(None, &only)?)
}
