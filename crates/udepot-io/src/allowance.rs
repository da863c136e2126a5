//! How much memory the host, the container and the resource limits allow this process.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, getrlimit};

/// The limits on this process's memory. They count different things, and end in different ways.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryAllowance {
    /// The host's memory, which all of its processes share.
    pub physical_bytes: Option<u64>,
    /// The lowest limit of this process's cgroup and those above it. It counts the pages in use
    /// and the kernel's socket buffers, and the kernel kills or stalls a group that exceeds it.
    pub cgroup_bytes: Option<u64>,
    /// What `RLIMIT_DATA` leaves beyond the present mappings. It counts private writable memory,
    /// even if untouched, such as 2 MiB of stack for each thread. Beyond it allocations fail.
    pub data_left_bytes: Option<u64>,
    /// What `RLIMIT_AS` leaves. It counts every mapping, such as a mapped store, and the 64 MiB
    /// that glibc reserves for each thread that allocates.
    pub address_space_left_bytes: Option<u64>,
}

impl MemoryAllowance {
    /// The lowest of the limits, if any is known.
    pub fn least_bytes(&self) -> Option<u64> {
        let limits = [self.cgroup_bytes, self.data_left_bytes, self.address_space_left_bytes];
        limits.into_iter().chain([self.physical_bytes]).flatten().min()
    }
}

/// Reads the limits as they are now.
pub fn memory_allowance() -> MemoryAllowance {
    let read = |path| read_to_string(path).unwrap_or_default();
    let status = read("/proc/self/status");
    let left = |resource, field| {
        Some(getrlimit(resource).current?.saturating_sub(field_bytes(&status, field).unwrap_or(0)))
    };
    MemoryAllowance {
        physical_bytes: crate::os::physical_bytes(),
        cgroup_bytes: cgroup_limit(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo")),
        data_left_bytes: left(Resource::Data, "VmData:"),
        address_space_left_bytes: left(Resource::As, "VmSize:"),
    }
}

/// The value of a line such as `VmData:  1024 kB`.
fn field_bytes(text: &str, name: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name))?;
    Some(value.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

fn cgroup_limit(groups: &str, mounts: &str) -> Option<u64> {
    // Version 1 writes "no limit" as a number just under 2^63.
    const UNLIMITED: u64 = 1 << 62;
    const FILES: [&str; 3] = ["memory.max", "memory.high", "memory.limit_in_bytes"];
    let directories = mounts.lines().filter_map(|mount| directories(groups, mount)).flatten();
    let limits = directories.flat_map(|directory| FILES.map(|name| directory.join(name)));
    let limits = limits.filter_map(|path| read_to_string(path).ok()?.trim().parse().ok());
    limits.filter(|&bytes| bytes < UNLIMITED).min()
}

/// The directories of this process's memory cgroup and of its ancestors, if a line of `mountinfo`
/// shows them. A container may see only the part of the hierarchy below `root`.
fn directories(groups: &str, mount: &str) -> Option<Vec<PathBuf>> {
    let (place, filesystem) = mount.split_once(" - ")?;
    let controller = match filesystem.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => "",
        ["cgroup", _, options] if options.split(',').any(|name| name == "memory") => "memory",
        _ => return None,
    };
    let group = groups.lines().find_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        controllers.split(',').any(|name| name == controller).then_some(group)
    })?;
    let mut paths = place.split(' ').skip(3);
    let mut next = || Some(paths.next()?.replace("\\040", " ").replace("\\134", "\\"));
    let (root, point) = (next()?, next()?);
    let below = Path::new(group).strip_prefix(root).ok()?;
    Some(below.ancestors().map(|ancestor| Path::new(&point).join(ancestor)).collect())
}

#[test]
fn the_lowest_limit_up_the_hierarchy_counts_in_both_versions() {
    let top = tempfile::tempdir().unwrap();
    let write = |path: &str, text: &str| {
        let path = top.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    };
    let mount = |root, kind| format!("30 20 0:26 {root} {} rw - {kind}", top.path().display());
    let (two, one) = (mount("/", "cgroup2 none rw"), mount("/pod", "cgroup none rw,memory"));
    write("a/b/memory.max", "max\n");
    write("c/memory.limit_in_bytes", "9223372036854771712\n");
    assert_eq!(cgroup_limit("0::/a/b\n", &two), None);
    assert_eq!(cgroup_limit("5:cpu:/x\n4:memory:/pod/c\n", &one), None);
    write("a/memory.max", "3000\n");
    write("a/b/memory.high", "4000\n");
    assert_eq!(cgroup_limit("4:memory:/c\n0::/a/b\n", &two), Some(3000));
    write("memory.limit_in_bytes", "5000\n");
    assert_eq!(cgroup_limit("5:cpu:/x\n4:memory:/pod/c\n", &one), Some(5000));
    assert!(memory_allowance().least_bytes().is_some_and(|bytes| bytes > 0));
}
