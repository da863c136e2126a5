//! Advice on mapped memory, and the size of the host's.

use std::io;

use memmap2::{Advice, MmapMut};
use rustix::mm;

/// Asks for huge pages in a mapped range. A kernel that has none refuses, and small pages serve.
pub(crate) fn advise_huge_pages(start: *mut u8, len: usize) {
    // SAFETY: this advice changes no byte and no mapping's extent.
    let _ = unsafe { mm::madvise(start.cast(), len, mm::Advice::LinuxHugepage) };
}

/// Keeps `memory` out of children, so that a fork cannot take a page from under a direct read.
pub(crate) fn keep_from_children(memory: &MmapMut) -> io::Result<()> {
    memory.advise(Advice::DontFork)
}

/// The host's memory. It is read from `/proc`, where a container may show less than the kernel has.
pub(crate) fn physical_bytes() -> Option<u64> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes = text.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    Some(kibibytes.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}
