//! What the plugins of all pools share.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use tokio::sync::{RwLock, Semaphore, SemaphorePermit};
use tokio::task::AbortHandle;
use tokio::time::Sleep;

use crate::memory::Memory;
use crate::threads::Executor;
use crate::{Error, Options, Result};

/// The input of the invocations that a loop can hold up. A server's connections share the memory
/// that it lies in, and the rest of that must stay free for other clients.
const MAX_WAITING_BYTES: usize = 32 << 20;
/// What each of them takes beside its input.
const WAITING_OVERHEAD_BYTES: usize = 1024;

/// Says whether background jobs must wait.
pub(crate) type Hold = Box<dyn Fn() -> BoxFuture<'static, bool> + Send + Sync>;

pub(crate) struct Host {
    pub(crate) options: Options,
    pub(crate) memory: Arc<Memory>,
    /// The threads that run plugins, and keep the time.
    runners: Vec<Executor>,
    /// The thread that compiles modules, which would hold up runs and their deadlines.
    pub(crate) loader: Executor,
    waiting: Semaphore,
    pub(crate) hold: Hold,
    /// Each job shares it, from before it asks `hold` until it has ended.
    pub(crate) working: RwLock<()>,
}

/// A task that ends when this is dropped.
pub(crate) struct Task(pub(crate) AbortHandle);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Host {
    pub(crate) fn new(
        options: Options,
        runners: Vec<Executor>,
        loader: Executor,
        hold: Hold,
    ) -> Self {
        let memory = Memory::new(options.memory_bytes, options.total_bytes());
        Self {
            options,
            memory,
            runners,
            loader,
            waiting: Semaphore::new(MAX_WAITING_BYTES),
            hold,
            working: RwLock::new(()),
        }
    }

    /// For an invocation with so many bytes of input, which is long or takes turns.
    pub(crate) fn room_to_wait(&self, bytes: usize) -> Result<SemaphorePermit<'_>> {
        let room = self.waiting.try_acquire_many((bytes + WAITING_OVERHEAD_BYTES) as u32);
        room.map_err(|_| Error::Overloaded { cause: "too many invocations are waiting" })
    }

    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> Task {
        Task(self.runner().0.spawn(work).abort_handle())
    }

    /// The thread with the fewest tasks.
    pub(crate) fn runner(&self) -> &Executor {
        let tasks = |runner: &&Executor| runner.0.metrics().num_alive_tasks();
        self.runners.iter().min_by_key(tasks).expect("there is a thread")
    }

    /// It can be awaited on any executor.
    pub(crate) fn sleep_until(&self, deadline: Instant) -> Sleep {
        let _runtime = self.runner().0.enter();
        tokio::time::sleep_until(deadline.into())
    }
}
