//! The plugins' own threads. Each runs a Tokio runtime of its own, since Tokio's pool of threads
//! panics when the system refuses it one.

use std::io;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use futures_util::FutureExt;
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;
use tokio::task::JoinError;

use crate::Result;
use crate::host::Task;

/// Dropping it drops the thread's tasks, and waits for that.
pub(crate) struct Thread {
    executor: Executor,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Thread {
    pub(crate) fn start(name: &str) -> io::Result<Self> {
        let ((stop, stopped), (report, started)) = (oneshot::channel(), mpsc::channel());
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            // Where that is refused, other threads only wait a little longer.
            drop(udepot_io::give_way());
            let runtime = runtime::Builder::new_current_thread()
                // Each slice of a loop is one poll, and deadlines should not wait for many.
                .event_interval(4)
                .global_queue_interval(2)
                .enable_time()
                .build();
            match runtime {
                Ok(runtime) => {
                    drop(report.send(Ok(runtime.handle().clone())));
                    _ = runtime.block_on(stopped);
                }
                Err(error) => drop(report.send(Err(error))),
            }
        })?;
        let executor = Executor(started.recv().map_err(io::Error::other)??);
        Ok(Self { executor, running: Some((stop, thread)) })
    }

    pub(crate) fn executor(&self) -> Executor {
        self.executor.clone()
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        let Some((stop, thread)) = self.running.take() else { return };
        drop(stop);
        if thread.thread().id() != thread::current().id() {
            drop(thread.join());
        }
    }
}

/// Gives tasks to one thread.
#[derive(Clone)]
pub(crate) struct Executor(pub(crate) Handle);

impl Executor {
    /// Runs `work` until it ends or the future is dropped.
    pub(crate) fn offload<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T>> + Send + use<T, F> {
        let task = self.0.spawn(work);
        let guard = Task(task.abort_handle());
        task.map(outcome).inspect(move |_| drop(guard))
    }

    /// Runs `work` to its end in any case.
    pub(crate) async fn finish<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T> {
        outcome(self.0.spawn(work).await)
    }
}

fn outcome<T>(joined: Result<T, JoinError>) -> Result<T> {
    joined.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => udepot_core::Error::Closed.into(),
    })
}
