//! The machine: what it is, and which of its cores does what.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use procfs::{CpuInfo, Current, Meminfo};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::disk::Disk;

#[derive(Clone, Copy)]
pub(crate) struct Cores {
    /// What is measured runs here. Threads and children inherit it.
    pub(crate) first: usize,
    second: Option<usize>,
}

impl Cores {
    /// Pins the calling thread to the first.
    pub(crate) fn take(wanted: Option<usize>) -> Result<Self> {
        let allowed = udepot_io::allowed_cores()?;
        let first = wanted.unwrap_or(allowed[0]);
        ensure!(allowed.contains(&first), "--core is {first}, and must be one of {allowed:?}");
        udepot_io::pin_to_core(first).with_context(|| format!("cannot pin to core {first}"))?;
        Ok(Self { first, second: allowed.into_iter().find(|&core| core != first) })
    }

    pub(crate) fn both(self) -> Result<[usize; 2]> {
        Ok([self.first, self.second.context("this experiment needs two cores")?])
    }

    /// Runs `body`, and whatever that starts, on the second core.
    pub(crate) fn on_second<T>(self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        udepot_io::pin_to_core(self.both()?[1])?;
        let result = body();
        udepot_io::pin_to_core(self.first)?;
        result
    }

    /// The same on whichever of the two the kernel chooses.
    pub(crate) fn on_both<T>(self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut cores = CpuSet::new();
        self.both()?.into_iter().for_each(|core| cores.set(core));
        sched_setaffinity(None, &cores)?;
        let result = body();
        udepot_io::pin_to_core(self.first)?;
        result
    }
}

pub(crate) fn describe(directory: &Path, disk: Option<&Disk>) -> Result<String> {
    let (cpu, directory) = (CpuInfo::current()?, directory.canonicalize()?);
    let mounts = procfs::process::Process::myself()?.mountinfo()?;
    let mounts = mounts.into_iter().filter(|mount| directory.starts_with(&mount.mount_point));
    let mount = mounts.max_by_key(|mount| mount.mount_point.as_os_str().len());
    let kernel = procfs::KernelVersion::current()?;
    Ok(format!(
        "{} cores of {}, {} GiB, Linux {}.{}, {} on {}",
        cpu.num_cores(),
        cpu.model_name(0).unwrap_or("an unnamed processor"),
        Meminfo::current()?.mem_total >> 30,
        kernel.major,
        kernel.minor,
        mount.map_or("an unknown filesystem".into(), |mount| mount.fs_type),
        disk.map_or("no one disk".into(), Disk::name),
    ))
}
