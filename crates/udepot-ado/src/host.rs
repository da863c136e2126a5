//! What the plugins of all pools share.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::{AbortHandle, JoinError};
use tokio::time::Sleep;

use crate::memory::Memory;
use crate::{Error, Options, Result};

/// The input of the invocations that a loop can hold up. A server's connections share the memory
/// that it lies in, and the rest of that must stay free for other clients.
const MAX_WAITING_BYTES: usize = 32 << 20;
/// What each of them takes beside its input.
const WAITING_OVERHEAD_BYTES: usize = 1024;

pub(crate) struct Host {
    pub(crate) options: Options,
    pub(crate) memory: Arc<Memory>,
    /// The plugins' own threads, which also keep the time.
    pub(crate) threads: Handle,
    waiting: Semaphore,
}

/// A task that ends when this is dropped.
pub(crate) struct Task(AbortHandle);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Host {
    pub(crate) fn new(options: Options, threads: Handle) -> Self {
        let memory = Memory::new(options.memory_bytes, options.total_memory_bytes);
        Self { options, memory, threads, waiting: Semaphore::new(MAX_WAITING_BYTES) }
    }

    /// For an invocation with so many bytes of input, which is long or takes turns.
    pub(crate) fn room_to_wait(&self, bytes: usize) -> Result<SemaphorePermit<'_>> {
        let room = self.waiting.try_acquire_many((bytes + WAITING_OVERHEAD_BYTES) as u32);
        room.map_err(|_| Error::Overloaded { cause: "too many invocations are waiting" })
    }

    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> Task {
        Task(self.threads.spawn(work).abort_handle())
    }

    /// Runs `work` on the plugins' threads, until it ends or the future is dropped.
    pub(crate) fn offload<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T>> + Send + use<T, F> {
        let task = self.threads.spawn(work);
        let guard = Task(task.abort_handle());
        task.map(outcome).inspect(move |_| drop(guard))
    }

    /// The same, but it runs to its end in any case.
    pub(crate) async fn finish<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T> {
        outcome(self.threads.spawn(work).await)
    }

    /// It can be awaited on any executor.
    pub(crate) fn sleep_until(&self, deadline: Instant) -> Sleep {
        let _threads = self.threads.enter();
        tokio::time::sleep_until(deadline.into())
    }
}

fn outcome<T>(joined: Result<T, JoinError>) -> Result<T> {
    joined.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => udepot_core::Error::Closed.into(),
    })
}
