//! The threads that do the I/O of `Send` handles. Each has a driver and a job runner.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::FutureExt;
use udepot_io::{Remote, allowed_cores, confine_to_cores, usable_cores};
use udepot_types::sync::Mutex;

use super::blocking_reads::BlockingReads;
use crate::engine::{Engine, IoContext};
use crate::volume::{PendingRead, Reader, thread_number};
use crate::write::{Caller, JobRunner, Mailbox, PanicGuard, WriteQueue};
use crate::{Error, Result};

const MAX_THREADS: usize = 1024;
const DEFAULT_THREADS: usize = 4;
/// The default spin lasts about one read, so a caller with one request at a time never has to wake
/// the worker.
const DEFAULT_SPIN: Duration = Duration::from_micros(100);
const MAX_SPIN: Duration = Duration::from_millis(10);
/// With more blocking reads than this for each core, submitting them together saves more than the
/// hop to a worker costs.
const OWN_READS_PER_CORE: usize = 4;

thread_local! {
    /// Whether this is a worker or the maintenance thread. Closing waits for those, so they must
    /// not wait for closing.
    pub(super) static IS_OURS: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ThreadSettings {
    pub(super) threads: Option<usize>,
    pub(super) pinned: bool,
    pub(super) spin: Option<Duration>,
}

impl ThreadSettings {
    pub(super) fn plan(self, path: &Arc<Path>) -> Result<WorkerPool> {
        let cores =
            allowed_cores().map_err(|cause| Error::io(path, "find the cores for", cause))?;
        self.plan_for(&cores, usable_cores())
    }

    /// Plans the workers for the allowed `cores`. A CPU quota can make fewer of them `usable`.
    fn plan_for(self, cores: &[usize], usable: usize) -> Result<WorkerPool> {
        let threads = self.threads.unwrap_or(usable.min(DEFAULT_THREADS));
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::invalid(format!(
                "threads is {threads}, and must be from 1 to {MAX_THREADS}"
            )));
        }
        let spin = self.spin.unwrap_or(DEFAULT_SPIN);
        if spin > MAX_SPIN {
            return Err(Error::invalid(format!(
                "spin is {spin:?}, and must be at most {MAX_SPIN:?}"
            )));
        }
        let places = (0..threads)
            .map(|i| if self.pinned { vec![cores[i % cores.len()]] } else { cores.to_vec() });
        Ok(WorkerPool {
            spin,
            own_reads: (OWN_READS_PER_CORE * usable).div_ceil(threads),
            places: places.collect(),
            starting: Mutex::new(()),
            workers: OnceLock::new(),
        })
    }
}

pub(super) struct WorkerPool {
    pub(super) spin: Duration,
    /// Each worker's share of the blocking reads that callers may make themselves.
    own_reads: usize,
    /// Each worker's cores. A worker would otherwise inherit the cores of whichever thread starts
    /// it.
    places: Vec<Vec<usize>>,
    starting: Mutex<()>,
    workers: OnceLock<Vec<Worker>>,
}

impl WorkerPool {
    /// The calling thread's worker.
    #[inline]
    pub(super) fn worker(&self, engine: &Arc<Engine>) -> Result<&Worker> {
        let workers = self.workers.get().map_or_else(|| self.start(engine), Ok)?;
        Ok(&workers[thread_number() % workers.len()])
    }

    #[cold]
    fn start(&self, engine: &Arc<Engine>) -> Result<&Vec<Worker>> {
        let _alone = self.starting.lock();
        if let Some(workers) = self.workers.get() {
            return Ok(workers);
        }
        let queue = engine.writes().new_shared_queue();
        let start =
            |cores: &Vec<usize>| Worker::start(engine.clone(), queue.clone(), cores.clone(), self);
        let workers = self.places.iter().map(start);
        let workers = workers
            .collect::<io::Result<_>>()
            .map_err(|cause| Error::io(&engine.volume.path, "start a worker for", cause))?;
        Ok(self.workers.get_or_init(|| workers))
    }

    pub(super) fn stop(&mut self) {
        self.workers.take();
    }
}

pub(super) struct Worker {
    remote: Remote,
    mailbox: Arc<Mailbox>,
    /// The queue that all `Store` handles share.
    queue: Arc<WriteQueue>,
    pub(super) blocking_reads: BlockingReads,
    /// Dropping the sender stops the thread.
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Worker {
    fn start(
        engine: Arc<Engine>,
        queue: Arc<WriteQueue>,
        cores: Vec<usize>,
        worker_pool: &WorkerPool,
    ) -> io::Result<Self> {
        let WorkerPool { spin, own_reads, .. } = *worker_pool;
        let ((stop, mut stopped), (report, started)) = (oneshot::channel(), mpsc::channel());
        let thread = std::thread::Builder::new().name("udepot-worker".into()).spawn(move || {
            IS_OURS.set(true);
            // A thread that has set its affinity does not get the cores that its cpuset gains
            // later, so the affinity is set only if it has to change.
            if allowed_cores().is_ok_and(|inherited| inherited != cores)
                && let Err(error) = confine_to_cores(&cores)
            {
                tracing::warn!("a worker cannot be kept on cores {cores:?}: {error}");
            }
            let driver = match engine.volume.array.driver() {
                Ok(driver) => driver,
                Err(error) => return drop(report.send(Err(io::Error::from(error)))),
            };
            let mailbox = engine.writes().new_mailbox();
            drop(report.send(Ok((driver.remote(), mailbox.clone()))));
            let mut runner = JobRunner::new(engine.writes().clone(), driver.clone(), mailbox);
            let panic_guard = PanicGuard(engine.writes());
            let work = poll_fn(|context| {
                runner.poll(context);
                stopped.poll_unpin(context).map(drop)
            });
            driver.run(work, spin, None);
            std::mem::forget(panic_guard);
        })?;
        let (remote, mailbox) = started.recv().map_err(io::Error::other)??;
        let blocking_reads = BlockingReads::new(own_reads);
        Ok(Self { remote, mailbox, queue, blocking_reads, thread: Some((stop, thread)) })
    }
}

impl Reader for Worker {
    #[inline]
    fn read(&self, offset: u64, len: usize) -> impl PendingRead {
        self.remote.read(offset, len)
    }
}

impl IoContext for Worker {
    type Overlapping = Self;

    fn overlapping(&self) -> &Self {
        self
    }

    #[inline]
    fn caller(&self) -> Caller<'_> {
        Caller { queue: Some(&self.queue), mailbox: &self.mailbox, keeps_thread_order: true }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let Some((stop, thread)) = self.thread.take() else { return };
        drop(stop);
        if !IS_OURS.get() {
            drop(thread.join());
        }
    }
}

#[test]
fn by_default_workers_follow_the_quota_and_none_is_pinned() {
    let cores: Vec<_> = (0..64).collect();
    for (usable, threads) in [(1, 1), (2, 2), (64, DEFAULT_THREADS)] {
        let places = ThreadSettings::default().plan_for(&cores, usable).unwrap().places;
        assert_eq!(places, vec![cores.clone(); threads]);
    }
}
