//! The form of [`os`](super) that needs little beyond POSIX. `linux` documents each function.
//!
//! Three functions differ between macOS and Linux even here: `flush`, `path_of` and `boot_id`. The
//! tests on Linux run everything else as macOS has it.

#[cfg(target_vendor = "apple")]
mod apple;
mod signal;

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

#[cfg(target_vendor = "apple")]
pub use apple::*;
use memmap2::MmapMut;
#[cfg(target_os = "linux")]
pub use on_linux::*;
pub(crate) use signal::Signal;

use crate::os::FileTraits;

/// The page cache writes whole blocks of the filesystem, and those of APFS have this size.
const BLOCK_BYTES: usize = 4096;

#[cfg(target_os = "linux")]
mod on_linux {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::path::PathBuf;

    pub(crate) fn flush(file: &File) -> io::Result<()> {
        file.sync_all()
    }

    /// A path by which this process can open `file` again.
    pub fn path_of(file: &File) -> io::Result<PathBuf> {
        Ok(format!("/proc/self/fd/{}", file.as_raw_fd()).into())
    }

    /// A text that is different after each boot.
    pub fn boot_id() -> Option<String> {
        std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
    }
}

pub(crate) fn prepare_file(file: &File, _: Option<&Path>, _: bool) -> io::Result<FileTraits> {
    if !file.metadata()?.is_file() {
        return Err(io::Error::new(
            ErrorKind::InvalidInput,
            "a store on a drive needs Linux: give a file",
        ));
    }
    Ok(FileTraits {
        direct_alignment: None,
        block_bytes: BLOCK_BYTES,
        honours_dsync: false,
        discards: false,
    })
}

/// The file stays sparse. APFS copies on write, so space that was reserved would promise nothing.
pub(crate) fn reserve(file: &File, bytes: u64, _: Option<&Path>) -> io::Result<()> {
    file.set_len(bytes.max(file.metadata()?.len()))
}

pub(crate) fn write_durably(file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
    let written = file.write_at(bytes, offset)?;
    flush(file).map(|()| written)
}

pub(crate) fn discard(_: &File, _: u64, _: usize) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

/// As many numbers as there are cores. This system has no affinity, so they only count the cores.
pub fn allowed_cores() -> io::Result<Vec<usize>> {
    Ok((0..std::thread::available_parallelism()?.get()).collect())
}

/// Does nothing, since this system does not pin threads.
pub fn confine_to_cores(_: &[usize]) -> io::Result<()> {
    Ok(())
}

/// Does nothing, since this system's scheduler takes no such hint.
pub fn give_way() -> io::Result<()> {
    Ok(())
}

/// The time since the host booted. On macOS this clock never steps, and runs on during sleep.
pub fn time_since_boot() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only `time`.
    let failure = unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_RAW, &raw mut time) };
    assert_eq!(failure, 0, "the system has a monotonic clock");
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// `None`, since this system does not number the attachments of a drive.
pub fn attachment_of(_: u64) -> Option<String> {
    None
}

pub(crate) fn advise_huge_pages(_: *mut u8, _: usize) {}

/// A read through the page cache is a copy, which a fork cannot disturb.
pub(crate) fn keep_from_children(_: &MmapMut) -> io::Result<()> {
    Ok(())
}

pub(crate) fn physical_bytes() -> Option<u64> {
    // SAFETY: the call has no precondition.
    let pages = u64::try_from(unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) }).ok()?;
    Some(pages * rustix::param::page_size() as u64)
}
