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
///
/// # Cancellation
///
/// Any future may be dropped at any point. The write of a dropped future may still happen, but never
/// after a later write of one of its keys. A method says so where it has another rule.
#[derive(Clone)]
pub struct Store {
    pub(super) shared: Arc<SharedState>,
    pub(super) pool: Arc<PoolCell>,
}

impl Store {
    /// Returns the options with which to open or create the store at `path`, which is a file or a
    /// block device.
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_core::Store;
    /// # let directory = tempfile::tempdir()?;
    /// # let path = directory.path().join("app.udepot");
    /// let store = Store::builder(path).capacity(64 << 20).open_or_create()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn builder(path: impl AsRef<Path>) -> Builder {
        Builder::new(path.as_ref())
    }

    /// Creates an empty store of 64 MiB that leaves nothing behind, for a test.
    ///
    /// The store's file is in the system's directory for temporary files. For another directory, size
    /// or mode, use [`Builder::create_temporary`].
    ///
    /// # Errors
    ///
    /// [`Error::Io`](crate::Error::Io) if that directory is missing, full or not writable.
    ///
    /// # Examples
    ///
    /// ```
    /// let store = udepot_core::Store::temporary()?.blocking();
    /// store.put("k", "v")?;
    /// # Ok::<(), udepot_core::Error>(())
    /// ```
    pub fn temporary() -> Result<Self> {
        Self::builder(std::env::temp_dir()).create_temporary()
    }

    pub(super) fn new(shared: Arc<SharedState>) -> Self {
        Self { pool: shared.engine.default_pool(), shared }
    }

    /// Returns a handle for the same store and pool whose methods block, for code that is not async.
    ///
    /// # Examples
    ///
    /// ```
    /// # let store = udepot_core::Store::temporary()?;
    /// let blocking = store.blocking();
    /// std::thread::spawn(move || blocking.put("k", "v")).join().unwrap()?;
    /// # Ok::<(), udepot_core::Error>(())
    /// ```
    pub fn blocking(&self) -> BlockingStore {
        BlockingStore::new(self.shared.clone(), self.pool.clone())
    }

    /// Returns a handle that does its I/O on the calling thread, under any executor, and the driver
    /// that the handle needs. Spawn the driver on this thread.
    ///
    /// A helper thread turns the kernel's completions into wake-ups of the driver.
    ///
    /// # Errors
    ///
    /// [`Error::Io`](crate::Error::Io) if the system refuses a thread, a descriptor or an I/O queue.
    ///
    /// # Examples
    ///
    /// ```
    /// # let store = udepot_core::Store::temporary()?;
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

    /// Returns a handle that does its I/O on the calling thread, and its driver, for Tokio or
    /// tokio-uring. Spawn the driver on this thread.
    ///
    /// This is the fastest handle. Unlike [`local`](Self::local) it needs no helper thread, since
    /// Tokio's reactor watches for completions.
    ///
    /// # Errors
    ///
    /// [`Error::Io`](crate::Error::Io) if the system refuses a descriptor or an I/O queue.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime with I/O enabled.
    ///
    /// # Examples
    ///
    /// ```
    /// # let store = udepot_core::Store::temporary()?;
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
