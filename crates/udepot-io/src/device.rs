//! A device: where the bytes are, apart from how a thread reaches them.

use std::io;
use std::sync::Arc;

use crate::queue::{Perform, Queue};
use crate::{Buffer, Doorbell, Zone, Zones, fork, retry};

/// Why a drive is not polled.
pub(crate) const NO_POLL_QUEUES: &str =
    "the kernel has no poll queues for it (an NVMe drive gets them from `nvme.poll_queues=N`)";

/// What carries a device's I/O.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// io_uring, with a ring for each thread.
    Uring,
    /// Linux native AIO.
    Aio,
    /// `pread` and `pwrite` on a pool of threads. It works on any file or block device.
    Blocking,
    /// io_uring without interrupts, on a block device that has poll queues.
    Polled,
    /// NVMe commands through io_uring, around the block layer. Zoned drives need it.
    Passthrough,
    /// A vhost-user-blk target, such as SPDK's, at a Unix socket. It needs the `spdk` feature.
    Spdk,
    /// A file that is mapped into memory, for persistent memory.
    Mapped,
    /// uDepot's own NVMe driver, for a path such as `vfio:0000:01:00.0`. It needs the `vfio` feature.
    Vfio,
}

impl Backend {
    pub(crate) const ALL: [Self; 8] = [
        Self::Uring,
        Self::Aio,
        Self::Blocking,
        Self::Polled,
        Self::Passthrough,
        Self::Spdk,
        Self::Mapped,
        Self::Vfio,
    ];
}

impl std::fmt::Display for Backend {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Uring => "io_uring",
            Self::Aio => "aio",
            Self::Blocking => "blocking",
            Self::Polled => "polled",
            Self::Passthrough => "passthrough",
            Self::Spdk => "spdk",
            Self::Mapped => "mapped",
            Self::Vfio => "vfio",
        })
    }
}

/// What a device is opened for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// To ask what it is, even while another process has it.
    Probe,
    Read,
    Write,
    Create,
}

impl Access {
    pub(crate) fn writes(self) -> bool {
        matches!(self, Self::Write | Self::Create)
    }
}

/// What is settled when a device is opened. [`Device`] documents the fields.
#[derive(Clone, Copy)]
pub(crate) struct Abilities {
    pub(crate) alignment: usize,
    pub(crate) block_bytes: usize,
    pub(crate) is_direct: bool,
    pub(crate) is_raw: bool,
    pub(crate) has_durable_writes: bool,
    pub(crate) discards: bool,
    pub(crate) is_polled: bool,
    pub(crate) zones: Option<Zones>,
}

impl Abilities {
    /// Those of a plain drive.
    pub(crate) fn raw(alignment: usize) -> Self {
        Self {
            alignment,
            block_bytes: alignment,
            is_direct: true,
            is_raw: true,
            has_durable_writes: true,
            discards: false,
            is_polled: false,
            zones: None,
        }
    }
}

/// What each kind of device provides. [`Device`] documents the methods.
pub(crate) trait Medium: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn abilities(&self) -> Abilities;
    fn backend(&self) -> Backend;
    fn read_blocking(&self, offset: u64, into: &mut [u8]) -> io::Result<()>;
    fn queue(&self, doorbell: &Doorbell) -> io::Result<Box<dyn Queue>>;
    fn release(&self) {}
    fn abandon(&self) {}

    /// Blocking system calls for the same operations, if the kernel does its queues' I/O.
    fn blocking_calls(&self) -> Option<Arc<dyn Perform>> {
        None
    }

    fn make_private(&self) -> io::Result<()> {
        Ok(())
    }

    fn allocate(&self, _bytes: u64) -> io::Result<()> {
        Ok(())
    }

    fn report(&self, _offset: u64, _count: usize) -> io::Result<Vec<Zone>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// A file or a drive, held under a lock. Clones share it.
#[derive(Clone)]
pub struct Device {
    pub(crate) medium: Arc<dyn Medium>,
    pub(crate) is_writable: bool,
}

impl Device {
    pub(crate) fn new(medium: impl Medium + 'static, access: Access) -> Self {
        Self { medium: Arc::new(medium), is_writable: access.writes() }
    }

    /// The size in bytes.
    pub fn size(&self) -> io::Result<u64> {
        self.medium.size()
    }

    /// What every offset and length must be a multiple of: a power of two from 512 to 4096.
    pub fn alignment(&self) -> usize {
        self.medium.abilities().alignment
    }

    /// The largest unit that the device may rewrite when any byte of it is written, and so may tear
    /// in a power cut: a power of two, and at least 512. A file has that of the drive under it,
    /// where the kernel tells.
    pub fn block_bytes(&self) -> usize {
        self.medium.abilities().block_bytes
    }

    /// The back end that new drivers use.
    pub fn backend(&self) -> Backend {
        self.medium.backend()
    }

    /// Whether I/O bypasses the page cache.
    pub fn is_direct(&self) -> bool {
        self.medium.abilities().is_direct
    }

    /// Whether this is a drive, whose size is fixed, and not a file.
    pub fn is_raw(&self) -> bool {
        self.medium.abilities().is_raw
    }

    /// Whether [`Driver::write_durably`](crate::Driver::write_durably) may be used.
    pub fn has_durable_writes(&self) -> bool {
        self.medium.abilities().has_durable_writes
    }

    /// Whether [`Driver::discard`](crate::Driver::discard) may be used.
    pub fn discards(&self) -> bool {
        self.medium.abilities().discards
    }

    /// Whether its drivers poll for completions, and so keep a core busy while they wait.
    pub fn is_polled(&self) -> bool {
        self.medium.abilities().is_polled
    }

    /// How it is divided, if it is zoned.
    pub fn zones(&self) -> Option<Zones> {
        self.medium.abilities().zones
    }

    /// Asks a zoned device about `count` zones, from the one that starts at `offset`. It blocks.
    pub fn report(&self, offset: u64, count: usize) -> io::Result<Vec<Zone>> {
        retry::read(|| self.medium.report(offset, count))
    }

    /// Reserves `bytes` for a file, and makes its size and its name durable.
    pub fn allocate(&self, bytes: u64) -> io::Result<()> {
        self.medium.allocate(bytes)
    }

    /// Gives a file that is about to become a store the mode 0600, as a new file has.
    pub fn make_private(&self) -> io::Result<()> {
        self.medium.make_private()
    }

    /// Undoes a failed attempt to fill an empty file: empties it and restores its mode, or removes
    /// it if `open` made it.
    pub fn abandon(&self) {
        self.medium.abandon();
    }

    /// Reads on the calling thread, without a driver.
    pub fn read_blocking(&self, offset: u64, len: usize) -> io::Result<Buffer> {
        let mut buffer = Buffer::new(len);
        retry::read(|| {
            fork::read_safely(&mut buffer, |into| self.medium.read_blocking(offset, into))
        })?;
        Ok(buffer)
    }

    /// Lets another user open the device. No write may be in flight or follow.
    pub fn release(&self) {
        self.medium.release();
    }
}

impl std::fmt::Debug for Device {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Device").finish_non_exhaustive()
    }
}

/// Says why a back end cannot work on a path.
pub(crate) fn unsuitable(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, cause.into())
}
