//! The memory that buffers are cut from once a target has to reach them.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use blkio::MemoryRegion;
use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, memfd_create};
use udepot_types::sync::Mutex;

use crate::arena::{Arena, EXPORTED};
use crate::fork::PerProcess;

/// Small pages are taken only as they are used.
const BYTES: usize = 128 << 20;
const LARGEST_BLOCK_BYTES: usize = 8 << 20;

static FILE: PerProcess<Mutex<Option<File>>> = PerProcess::new();

fn map(flags: MemfdFlags) -> io::Result<(File, MmapRaw)> {
    let file = File::from(memfd_create("udepot-buffers", flags | MemfdFlags::CLOEXEC)?);
    file.set_len(BYTES as u64)?;
    MmapRaw::map_raw(&file).map(|memory| (file, memory))
}

/// Has new buffers come from memory that a target can map, and describes that.
pub(super) fn export() -> io::Result<MemoryRegion> {
    let mut file = FILE.get_or_init(Mutex::default).lock();
    let file = match &mut *file {
        Some(file) => file,
        none => {
            // SPDK hands only huge pages to a drive. Other targets take any.
            let (file, memory) = map(MemfdFlags::HUGETLB).or_else(|_| {
                tracing::warn!(
                    "{} MiB of huge pages are not free: SPDK needs them for uDepot's buffers",
                    BYTES >> 20
                );
                map(MemfdFlags::empty())
            })?;
            EXPORTED.get_or_init(|| Arena::over(memory, LARGEST_BLOCK_BYTES));
            none.insert(file)
        }
    };
    let addr = EXPORTED.get().expect("it is set with the file").memory.as_ptr().expose_provenance();
    Ok(MemoryRegion { addr, iova: 0, len: BYTES, fd: file.as_raw_fd(), fd_offset: 0, flags: 0 })
}

pub(super) fn is_exported(start: *const u8) -> bool {
    EXPORTED.get().is_some_and(|arena| arena.contains(start))
}
