//! A whole file in the address space.

use std::fs::File;
use std::io;
use std::ptr::null_mut;

use rustix::mm::{self, Advice, MapFlags, MsyncFlags, ProtFlags};

pub(super) struct Mapping {
    start: *mut u8,
    len: usize,
}

// SAFETY: it hands out only raw pointers, to memory that any thread may use.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(super) const EMPTY: Self = Self { start: null_mut(), len: 0 };

    /// If it `is_synchronous`, a page is writable only once the filesystem's record of it is
    /// durable. Only a DAX file can be mapped so.
    pub(super) fn new(
        file: &File,
        len: usize,
        writes: bool,
        is_synchronous: bool,
    ) -> io::Result<Self> {
        if len == 0 {
            return Ok(Self::EMPTY);
        }
        let access = if writes { ProtFlags::READ | ProtFlags::WRITE } else { ProtFlags::READ };
        let flags = match is_synchronous {
            true => MapFlags::SHARED_VALIDATE | MapFlags::SYNC,
            false => MapFlags::SHARED,
        };
        // SAFETY: a fresh mapping aliases nothing that Rust knows of.
        let start = unsafe { mm::mmap(null_mut(), len, access, flags, file, 0) }?;
        let mapping = Self { start: start.cast(), len };
        // SAFETY: the range is ours, and the advice changes no byte.
        unsafe { mm::madvise(start, len, Advice::Random) }?;
        Ok(mapping)
    }

    /// Where these bytes of the file are, if all of them are mapped.
    pub(super) fn find(&self, offset: u64, len: usize) -> Option<*mut u8> {
        (offset + len as u64 <= self.len as u64).then(|| self.start.wrapping_add(offset as usize))
    }

    /// Brings in several pages with one read, and not one for each. The copy finds any failure.
    pub(super) fn populate(&self, offset: u64, len: usize, writes: bool) {
        let page_bytes = rustix::param::page_size();
        let lead = offset as usize % page_bytes;
        if lead + len > page_bytes {
            let start = self.start.wrapping_add(offset as usize - lead).cast();
            let fill = if writes { Advice::LinuxPopulateWrite } else { Advice::LinuxPopulateRead };
            for advice in [Advice::WillNeed, fill] {
                // SAFETY: the range is ours, and the advice changes no byte.
                let _ = unsafe { mm::madvise(start, lead + len, advice) };
            }
        }
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        if self.len > 0 {
            // SAFETY: the range is ours.
            unsafe { mm::msync(self.start.cast(), self.len, MsyncFlags::SYNC) }?;
        }
        Ok(())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: `new` mapped this much here. A failure only leaks the addresses.
            let _ = unsafe { mm::munmap(self.start.cast(), self.len) };
        }
    }
}
