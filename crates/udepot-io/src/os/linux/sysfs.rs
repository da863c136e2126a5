//! What the kernel says of a device node, in `/sys`.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::str::FromStr;

use rustix::fs::{major, minor};

pub(crate) struct Node(PathBuf);

impl Node {
    /// That of a block or character device.
    pub(crate) fn of(metadata: &Metadata) -> Self {
        let class = if metadata.file_type().is_block_device() { "block" } else { "char" };
        Self::numbered(class, metadata.rdev())
    }

    /// That of the block device that holds a file. Filesystems such as tmpfs, NFS, ZFS and Btrfs
    /// name none.
    pub(crate) fn under(metadata: &Metadata) -> Option<Self> {
        (major(metadata.dev()) != 0).then(|| Self::numbered("block", metadata.dev()))
    }

    fn numbered(class: &str, number: u64) -> Self {
        Self(format!("/sys/dev/{class}/{}:{}", major(number), minor(number)).into())
    }

    /// The kernel's name for it, such as `nvme0n1p2`.
    pub(crate) fn name(&self) -> io::Result<String> {
        Ok(self.0.read_link()?.file_name().unwrap_or_default().to_string_lossy().into_owned())
    }

    /// An attribute of a block device's queue. A partition has that of its disk.
    pub(crate) fn queue<T: FromStr>(&self, attribute: &str) -> io::Result<T> {
        let disk = self.0.join(if self.0.join("partition").exists() { ".." } else { "." });
        let path = disk.join("queue").join(attribute);
        let failed = |kind| io::Error::new(kind, format!("{path:?} is unreadable"));
        let text = std::fs::read_to_string(&path).map_err(|cause| failed(cause.kind()))?;
        text.trim().parse().map_err(|_| failed(io::ErrorKind::InvalidData))
    }

    pub(crate) fn has_poll_queues(&self) -> bool {
        self.queue::<u8>("io_poll").is_ok_and(|polls| polls != 0)
    }

    pub(crate) fn discards(&self) -> bool {
        self.queue::<u64>("discard_max_bytes").is_ok_and(|bytes| bytes != 0)
    }
}
