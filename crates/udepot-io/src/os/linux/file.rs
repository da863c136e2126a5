//! Files and block devices: direct I/O, reserving space, and making writes durable.

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self, Advice, FallocateFlags, FsWord, OFlags};
use rustix::io::{Errno, ReadWriteFlags, pwritev2};

use super::sysfs::Node;
use super::{blocks, kernel};
use crate::os::{FileTraits, MAX_ALIGNMENT, SECTOR_BYTES};

/// ext4 and XFS. Others, such as FUSE's, may take `RWF_DSYNC` on a direct write and ignore it.
const HONOURS_DSYNC: [FsWord; 2] = [0xef53, 0x5846_5342];
const BLKDISCARD: libc::Ioctl = 0x1277;

/// Turns direct I/O on where that is possible, and finds out what `file` can do. `path` names the file
/// in warnings. A probe gives none, and then gets no warning and leaves the page cache alone.
pub(crate) fn prepare_file(
    file: &File,
    path: Option<&Path>,
    writes: bool,
) -> io::Result<FileTraits> {
    let metadata = file.metadata()?;
    let raw = metadata.file_type().is_block_device();
    let direct_alignment = go_direct(file, raw)?;
    if let Some(path) = path {
        if writes && metadata.blocks() * 512 < metadata.len() / 8 * 7 {
            tracing::warn!(
                ?path,
                "the file is sparse: if its filesystem fills, writes and restarts fail"
            );
        }
        if direct_alignment.is_none() {
            tracing::warn!(?path, "the filesystem refuses direct I/O: using the page cache");
            // After a failed write-back the cache can hold clean pages that the disk never got.
            fs::fadvise(file, 0, None, Advice::DontNeed)?;
            fs::fadvise(file, 0, None, Advice::Random)?;
        }
    }
    Ok(FileTraits {
        direct_alignment,
        block_bytes: blocks::block_bytes(file, direct_alignment.is_some())?,
        honours_dsync: raw
            || HONOURS_DSYNC.contains(&fs::fstatfs(file)?.f_type)
                && kernel::syncs_preallocated_extents(),
        discards: raw && Node::of(&metadata).discards(),
    })
}

/// Turns direct I/O on if the filesystem has it, and returns the alignment that it needs.
fn go_direct(file: &File, raw: bool) -> io::Result<Option<usize>> {
    let alignment = match blocks::stated_alignment(file) {
        Some(alignment) => alignment,
        None if raw => fs::ioctl_blksszget(file)? as usize,
        None => MAX_ALIGNMENT,
    };
    if alignment == 0 || alignment > MAX_ALIGNMENT {
        return Ok(None);
    }
    match fs::fcntl_setfl(file, fs::fcntl_getfl(file)? | OFlags::DIRECT) {
        Ok(()) => Ok(Some(alignment.max(SECTOR_BYTES))),
        Err(Errno::INVAL | Errno::OPNOTSUPP) => Ok(None),
        Err(other) => Err(other.into()),
    }
}

/// Makes `file` this long, with all of its space allocated. `path` names the file in a warning.
pub(crate) fn reserve(file: &File, bytes: u64, path: Option<&Path>) -> io::Result<()> {
    match fs::fallocate(file, FallocateFlags::empty(), 0, bytes) {
        Err(Errno::OPNOTSUPP) => {
            tracing::warn!(?path, "the filesystem cannot reserve space: the file is sparse");
            file.set_len(bytes)
        }
        other => Ok(other?),
    }
}

/// Makes the completed writes to `file` survive power loss.
pub(crate) fn flush(file: &File) -> io::Result<()> {
    file.sync_data()
}

/// Writes some or all of `bytes` durably, and returns how many.
pub(crate) fn write_durably(file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
    Ok(pwritev2(file, &[IoSlice::new(bytes)], offset, ReadWriteFlags::DSYNC)?)
}

/// Tells a block device that these bytes are not needed.
pub(crate) fn discard(device: &File, offset: u64, len: usize) -> io::Result<()> {
    // SAFETY: the request reads two words.
    match unsafe { libc::ioctl(device.as_raw_fd(), BLKDISCARD, &[offset, len as u64]) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// A path by which this process can open `file` again, even if it has no name.
pub fn path_of(file: &File) -> io::Result<PathBuf> {
    Ok(format!("/proc/self/fd/{}", file.as_raw_fd()).into())
}
