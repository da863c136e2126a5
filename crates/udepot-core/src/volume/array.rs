//! The drives of a store, in the order in which the user gave their paths.
//!
//! A *position* is a drive's number and a byte offset in one `u64`. [`Array`] writes by position,
//! counts the I/O, remembers which drives need a flush, and puts the drive's path into errors.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use futures_util::future::join_all;
use udepot_io::{Buffer, Device, Driver, split_position};

use super::{Count, Counters};
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct Drive {
    pub(crate) path: Arc<Path>,
    pub(crate) device: Device,
}

impl Drive {
    /// The size of the block that a torn write may destroy, beyond the bytes being written. Zero
    /// for a zoned drive, where writes only append.
    pub(crate) fn rewritten_bytes(&self) -> usize {
        if self.device.zones().is_some() { 0 } else { self.device.block_bytes() }
    }

    pub(crate) fn size(&self) -> Result<u64> {
        self.device.size().map_err(|cause| Error::io(&self.path, "open", cause))
    }
}

pub(crate) struct Array {
    pub(crate) drives: Vec<Drive>,
    pub(crate) counters: Arc<Counters>,
    /// A bit for each drive that may have completed a write that no flush has covered.
    unflushed: AtomicU64,
}

impl Array {
    pub(crate) fn new(drives: Vec<Drive>) -> Arc<Self> {
        // A process that died may have left writes in any drive's cache, so all drives start as
        // unflushed.
        Arc::new(Self { drives, counters: Arc::default(), unflushed: AtomicU64::new(u64::MAX) })
    }

    pub(crate) fn devices(&self) -> impl Iterator<Item = &Device> {
        self.drives.iter().map(|drive| &drive.device)
    }

    /// A driver for the calling thread.
    pub(crate) fn driver(&self) -> Result<Driver> {
        Driver::over(self.devices())
            .map_err(|(drive, cause)| Error::io(&self.drives[drive].path, "start I/O on", cause))
    }

    pub(crate) fn release(&self) {
        self.devices().for_each(Device::release);
    }

    /// Splits a position into its drive and the offset on that drive.
    #[inline]
    pub(crate) fn locate(&self, position: u64) -> (&Drive, u64) {
        let (drive, offset) = split_position(position);
        (&self.drives[drive], offset)
    }

    /// The position that an [`Error::Damaged`] reports. `None` for other errors.
    pub(crate) fn position_of(&self, error: &Error) -> Option<u64> {
        let Error::Damaged { path, offset, .. } = error else { return None };
        let drive = self.drives.iter().position(|drive| drive.path == *path)?;
        Some(udepot_io::position(drive, *offset))
    }

    pub(crate) async fn write(
        &self,
        driver: &Driver,
        position: u64,
        buffer: Arc<Buffer>,
    ) -> Result<()> {
        self.write_as(driver, position, buffer, false).await
    }

    /// Writes `buffer`. With `is_durable`, the write is durable when it completes, and the
    /// statistics count it as a flush too.
    pub(crate) async fn write_as(
        &self,
        driver: &Driver,
        position: u64,
        buffer: Arc<Buffer>,
        is_durable: bool,
    ) -> Result<()> {
        self.counters.add(Count::Writes, 1);
        self.counters.add(Count::WriteBytes, buffer.len());
        self.counters.add(Count::Flushes, is_durable.into());
        let result = if is_durable {
            driver.write_durably(position, buffer).await
        } else {
            let result = driver.write(position, buffer).await;
            self.unflushed.fetch_or(1 << split_position(position).0, SeqCst);
            result
        };
        result.map_err(|cause| self.failed(position, "write", cause))
    }

    /// Makes every completed write durable. Only one call may run at a time.
    pub(crate) async fn flush(&self, driver: &Driver) -> Result<()> {
        let unflushed = self.unflushed.swap(0, SeqCst);
        let flush = async |drive| {
            self.counters.add(Count::Flushes, 1);
            driver.flush(drive).await.map_err(|cause| {
                // The drive's writes are still not durable, so the next flush must not skip it.
                self.unflushed.fetch_or(1 << drive, SeqCst);
                self.failed(udepot_io::position(drive, 0), "flush", cause)
            })
        };
        if self.drives.len() == 1 {
            return flush(0).await;
        }
        let drives = (0..self.drives.len()).filter(|drive| unflushed >> drive & 1 != 0);
        join_all(drives.map(flush)).await.into_iter().collect()
    }

    #[cold]
    pub(crate) fn failed(&self, position: u64, action: &'static str, cause: io::Error) -> Error {
        self.counters.add(Count::IoErrors, 1);
        Error::io(&self.locate(position).0.path, action, cause)
    }

    #[cold]
    pub(crate) fn damaged(&self, position: u64, what: &'static str) -> Error {
        let (drive, offset) = self.locate(position);
        Error::Damaged { path: drive.path.clone(), offset, what }
    }
}
