//! A device: where the bytes are, apart from how a thread reaches them.

use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::file::{Access, FileMedium};
use crate::queue::Queue;
use crate::{Buffer, Doorbell};

/// The kernel interface that carries a device's I/O.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// io_uring, with a ring for each thread.
    Uring,
    /// Linux native AIO.
    Aio,
    /// `pread` and `pwrite` on a pool of threads. It works everywhere.
    Blocking,
}

impl std::fmt::Display for Backend {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Uring => "io_uring",
            Self::Aio => "aio",
            Self::Blocking => "blocking",
        })
    }
}

/// What each kind of device provides. [`Device`] documents the methods.
pub(crate) trait Medium: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn alignment(&self) -> usize;
    fn backend(&self) -> Backend;
    fn is_direct(&self) -> bool;
    fn is_raw(&self) -> bool;
    fn has_durable_writes(&self) -> bool;
    fn allocate(&self, bytes: u64) -> io::Result<()>;
    fn abandon(&self);
    fn read_blocking(&self, offset: u64, into: &mut [u8]) -> io::Result<()>;
    fn release(&self);
    fn queue(&self, doorbell: &Doorbell) -> io::Result<Box<dyn Queue>>;
}

/// A file or block device, held under a lock. Clones share it.
#[derive(Clone)]
pub struct Device(pub(crate) Arc<dyn Medium>);

impl Device {
    /// Opens and locks `path`, for direct I/O where its filesystem allows. With `create`, a
    /// missing file is created empty. With no `backend`, the best one that works is taken.
    ///
    /// A device that another user holds gives [`io::ErrorKind::ResourceBusy`].
    pub fn open(path: &Path, create: bool, backend: Option<Backend>) -> io::Result<Self> {
        let access = if create { Access::Create } else { Access::Write };
        Ok(Self(Arc::new(FileMedium::open(path, access, backend)?)))
    }

    /// As [`open`](Self::open), but no write succeeds, and others may read meanwhile.
    pub fn open_read_only(path: &Path, backend: Option<Backend>) -> io::Result<Self> {
        Ok(Self(Arc::new(FileMedium::open(path, Access::Read, backend)?)))
    }

    /// The size in bytes.
    pub fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    /// What every offset and length must be a multiple of: a power of two from 512 to 4096.
    pub fn alignment(&self) -> usize {
        self.0.alignment()
    }

    /// The back end that new drivers use.
    pub fn backend(&self) -> Backend {
        self.0.backend()
    }

    /// Whether I/O bypasses the page cache.
    pub fn is_direct(&self) -> bool {
        self.0.is_direct()
    }

    /// Whether this is a block device, whose size is fixed.
    pub fn is_raw(&self) -> bool {
        self.0.is_raw()
    }

    /// Whether [`Driver::write_durably`](crate::Driver::write_durably) may be used.
    pub fn has_durable_writes(&self) -> bool {
        self.0.has_durable_writes()
    }

    /// Reserves `bytes` for a file, and makes its size and its name durable.
    pub fn allocate(&self, bytes: u64) -> io::Result<()> {
        self.0.allocate(bytes)
    }

    /// Undoes a failed attempt to fill an empty file: empties it, and removes it if `open` made it.
    pub fn abandon(&self) {
        self.0.abandon();
    }

    /// Reads on the calling thread, without a driver.
    pub fn read_blocking(&self, offset: u64, len: usize) -> io::Result<Buffer> {
        let mut buffer = Buffer::new(len);
        self.0.read_blocking(offset, &mut buffer)?;
        Ok(buffer)
    }

    /// Lets another user open the device. No write may be in flight or follow.
    pub fn release(&self) {
        self.0.release();
    }
}

impl std::fmt::Debug for Device {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Device").finish_non_exhaustive()
    }
}
