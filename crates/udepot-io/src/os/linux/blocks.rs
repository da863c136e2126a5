//! The units in which a file or a block device is written.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileTypeExt;

use rustix::fs::{self, AtFlags, StatxFlags};

use super::sysfs::Node;
use crate::os::SECTOR_BYTES;

/// The alignment that direct I/O needs, or zero if there is no direct I/O. Kernels before 6.1 and
/// some filesystems do not say.
pub(crate) fn stated_alignment(file: &File) -> Option<usize> {
    let status = fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN).ok()?;
    (status.stx_mask & StatxFlags::DIOALIGN.bits() != 0)
        .then(|| status.stx_dio_offset_align.max(status.stx_dio_mem_align) as usize)
}

/// See [`Device::block_bytes`](crate::Device::block_bytes).
pub(crate) fn block_bytes(file: &File, is_direct: bool) -> io::Result<usize> {
    let metadata = file.metadata()?;
    let bytes = if metadata.file_type().is_block_device() {
        let logical = fs::ioctl_blksszget(file)? as usize;
        let physical = fs::ioctl_blkpbszget(file)? as usize;
        if copies_on_write(&Node::of(&metadata)) { logical } else { logical.max(physical) }
    } else if let Some(node) = Node::under(&metadata) {
        let size = |attribute| node.queue(attribute).unwrap_or(0);
        let physical = if copies_on_write(&node) { 0 } else { size("physical_block_size") };
        // The page cache writes whole blocks of the filesystem.
        let transfer = match is_direct {
            true => stated_alignment(file).unwrap_or(0),
            false => fs::fstatvfs(file)?.f_frsize as usize,
        };
        size("logical_block_size").max(physical).max(transfer)
    } else {
        // What ZFS, NFS or tmpfs calls a block is a size for fast transfers, and does not tear.
        SECTOR_BYTES
    };
    Ok(bytes.max(SECTOR_BYTES).next_power_of_two())
}

/// A ZFS volume states its record size as its physical block, and never overwrites a record.
fn copies_on_write(node: &Node) -> bool {
    node.name().is_ok_and(|name| name.starts_with("zd"))
}
