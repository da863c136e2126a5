//! The handle for plain threads.

use std::io;
use std::sync::Arc;

use udepot_io::Buffer;

use super::owner::Owner;
use super::workers::Worker;
use crate::Result;
use crate::engine::{Engine, Port};
use crate::log::Bell;
use crate::volume::{Array, PoolCell, Reader};

/// A handle whose methods block. A get reads the device on the caller's own thread.
/// [`Store::blocking`](crate::Store::blocking) makes one.
///
/// Do not write through it on a thread that runs a [`LocalDriver`](crate::LocalDriver): the write
/// may wait for that driver.
///
/// ```
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("app.udepot");
/// let store = udepot_core::Store::builder(path).capacity(64 << 20).open_or_create()?.blocking();
/// store.put("k", "v")?;
/// assert_eq!(store.get("k")?.as_deref(), Some(&b"v"[..]));
/// store.close()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct BlockingStore {
    pub(super) owner: Arc<Owner>,
    pub(super) pool: Arc<PoolCell>,
}

pub(super) struct Caller<'a> {
    array: &'a Array,
    worker: &'a Worker,
}

impl BlockingStore {
    pub(super) fn new(owner: Arc<Owner>, pool: Arc<PoolCell>) -> Self {
        Self { owner, pool }
    }

    /// As [`Store::close`](crate::Store::close).
    pub fn close(&self) -> Result<()> {
        pollster::block_on(self.owner.close())
    }

    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.owner.engine
    }

    pub(super) fn port(&self) -> Result<Caller<'_>> {
        Ok(Caller { array: &self.engine().volume.array, worker: self.owner.worker()? })
    }
}

impl Reader for Caller<'_> {
    async fn read(&self, position: u64, len: usize) -> io::Result<Buffer> {
        let (drive, offset) = self.array.locate(position);
        drive.device.read_blocking(offset, len)
    }
}

impl Port for Caller<'_> {
    type Overlapping = Worker;

    fn overlapping(&self) -> &Worker {
        self.worker
    }

    fn bell(&self) -> &Arc<Bell> {
        self.worker.bell()
    }
}

impl std::fmt::Debug for BlockingStore {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("BlockingStore").field(&self.engine().volume.path).finish()
    }
}
