//! The handle for plain threads.

use std::future::ready;
use std::sync::Arc;

use futures_util::future::{Either, FutureExt};

use super::shared::SharedState;
use super::workers::{IS_OURS, Worker};
use crate::Result;
use crate::engine::{Engine, IoContext};
use crate::volume::{Array, PendingRead, PoolCell, Reader};
use crate::write::Caller;

/// A handle whose methods block. A get reads the device on the caller's own thread, unless many
/// threads are reading: a worker then submits their reads together.
/// [`Store::blocking`](crate::Store::blocking) makes one.
///
/// Writes of one key keep their order, as [`Store`](crate::Store) describes. Until a write has
/// returned, another thread's write of another key can pass it.
///
/// Do not write through this handle on a thread that runs a [`LocalDriver`](crate::LocalDriver):
/// the write may wait for that driver.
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
    pub(super) shared: Arc<SharedState>,
    pub(super) pool: Arc<PoolCell>,
}

pub(super) struct CallingThread<'a> {
    array: &'a Array,
    worker: &'a Worker,
}

impl BlockingStore {
    pub(super) fn new(shared: Arc<SharedState>, pool: Arc<PoolCell>) -> Self {
        Self { shared, pool }
    }

    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.shared.engine
    }

    pub(super) fn io(&self) -> Result<CallingThread<'_>> {
        Ok(CallingThread { array: &self.engine().volume.array, worker: self.shared.worker()? })
    }
}

impl Reader for CallingThread<'_> {
    fn read(&self, position: u64, len: usize) -> impl PendingRead {
        // A waker can run on a worker, which must not wait for itself.
        let count = self.worker.blocking_reads.begin(|| !IS_OURS.get());
        if count.is_for_worker {
            return Either::Left(self.worker.read(position, len).inspect(move |_| drop(count)));
        }
        let (drive, offset) = self.array.locate(position);
        Either::Right(ready(drive.device.read_blocking(offset, len)))
    }
}

impl IoContext for CallingThread<'_> {
    type Overlapping = Worker;

    fn overlapping(&self) -> &Worker {
        self.worker
    }

    fn caller(&self) -> Caller<'_> {
        Caller { queue: None, ..self.worker.caller() }
    }
}

impl std::fmt::Debug for BlockingStore {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("BlockingStore").field(&self.engine().volume.path).finish()
    }
}
