//! The handle that works on any thread and under any executor.

use std::path::Path;
use std::sync::Arc;

use super::local::{Reactor, attach};
use super::shared::SharedState;
use super::workers::Worker;
use crate::engine::Engine;
use crate::volume::PoolCell;
use crate::{BlockingStore, Builder, LocalDriver, LocalStore, Result};

/// An open store. It is cheap to clone, and it and its futures may move between threads and run
/// on any executor. Keys and values are anything that gives a `&[u8]`.
///
/// A handle works on one pool: at first the default one, and otherwise as [`pool`](Self::pool) says.
///
/// Operations on one key are linearizable. Puts, deletes, batches and changes to pools take effect
/// in the order in which their futures are first polled. That order holds for all writes through
/// `Store` handles, even if a task moves between threads. With any mix of handles, it also holds
/// for all writes of one key, for all writes of one thread, and for a change to pools against every
/// other write.
///
/// So an unanswered write can be passed only by another thread's write of another key, and only if
/// at least one of the two goes through a [`LocalStore`] or a [`BlockingStore`]. That keeps a write
/// that waits from holding up other threads. The exception is a put of more than
/// [`MAX_RECORD_VALUE_BYTES`](crate::MAX_RECORD_VALUE_BYTES), which any later write can pass.
///
/// Dropping the last handle of any kind closes the store, and blocks until the file is released.
/// [`close`](Self::close) does the same without blocking, and reports any failure.
#[derive(Clone)]
pub struct Store {
    pub(super) shared: Arc<SharedState>,
    pub(super) pool: Arc<PoolCell>,
}

impl Store {
    /// The options for the store at `path`: a file or a block device.
    pub fn builder(path: impl AsRef<Path>) -> Builder {
        Builder::new(path.as_ref())
    }

    pub(super) fn new(shared: Arc<SharedState>) -> Self {
        Self { pool: shared.engine.default_pool(), shared }
    }

    /// A handle whose methods block.
    pub fn blocking(&self) -> BlockingStore {
        BlockingStore::new(self.shared.clone(), self.pool.clone())
    }

    /// A handle that does its I/O on the calling thread, under any executor. Spawn the driver on
    /// this thread. A helper thread turns the kernel's completions into wake-ups.
    ///
    /// ```
    /// # let directory = tempfile::tempdir()?;
    /// # let store = udepot_core::Store::builder(directory.path().join("s")).capacity(32 << 20).create()?;
    /// use futures_lite::future::{block_on, zip};
    ///
    /// let (local, driver) = store.local()?;
    /// let work = async move { local.put("k", "v").await };
    /// block_on(zip(work, driver)).0?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn local(&self) -> Result<(LocalStore, LocalDriver)> {
        attach(
            self.engine(),
            Some(self.shared.clone()),
            (self.pool.clone(), self.engine().writes().new_queue()),
            Reactor::watcher,
        )
    }

    /// As [`local`](Self::local), but Tokio's reactor watches for completions, with no helper
    /// thread. This is the fastest handle. It works under tokio-uring too.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime with I/O enabled.
    ///
    /// ```
    /// # let directory = tempfile::tempdir()?;
    /// # let store = udepot_core::Store::builder(directory.path().join("s")).capacity(32 << 20).create()?;
    /// let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    /// tokio::task::LocalSet::new().block_on(&runtime, async {
    ///     let (local, driver) = store.local_on_tokio()?;
    ///     tokio::task::spawn_local(driver);
    ///     local.put("k", "v").await
    /// })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[cfg(feature = "tokio")]
    pub fn local_on_tokio(&self) -> Result<(LocalStore, LocalDriver)> {
        attach(
            self.engine(),
            Some(self.shared.clone()),
            (self.pool.clone(), self.engine().writes().new_queue()),
            Reactor::tokio,
        )
    }

    /// Makes every acknowledged write durable, writes a checkpoint and releases the file. Other
    /// handles, of any pool, then give [`Error::Closed`](crate::Error::Closed). Closing again gives the same result.
    ///
    /// If the future is dropped after its first poll, the store still closes.
    pub async fn close(&self) -> Result<()> {
        self.shared.close().await
    }

    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.shared.engine
    }

    #[inline]
    pub(super) fn io(&self) -> Result<&Worker> {
        self.shared.worker()
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Store").field(&self.engine().volume.path).finish()
    }
}
