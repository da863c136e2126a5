//! What the handles of one store share, and the maintenance thread that lives as long as they do.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::future::{FutureExt, Shared};
use udepot_io::{Buffer, Remote};
use udepot_types::sync::Mutex;

use super::options::{Opening, Options};
use super::workers::{IS_OURS, ThreadSettings, Worker, WorkerPool};
use crate::engine::Engine;
use crate::maintain::maintain;
use crate::write::PanicGuard;
use crate::{Error, Result};

const TICKS_PER_SECOND: u32 = 20;

/// A driver on an application's thread. The ticker wakes it while it has I/O in flight, so that a
/// lost wake-up delays a request and cannot hang it.
pub(super) struct AttachedDriver {
    pub(super) remote: Remote,
    pub(super) is_busy: AtomicBool,
}

type AttachedDrivers = Mutex<Vec<Weak<AttachedDriver>>>;

pub(crate) struct SharedState {
    pub(super) engine: Arc<Engine>,
    worker_pool: WorkerPool,
    attached_drivers: Arc<AttachedDrivers>,
    maintenance: Option<JoinHandle<()>>,
    closed: Shared<oneshot::Receiver<Result<()>>>,
}

impl SharedState {
    pub(super) fn start(
        options: Options,
        thread_settings: ThreadSettings,
        opening: Opening,
    ) -> Result<Arc<Self>> {
        let worker_pool = thread_settings.plan(options.path())?;
        let attached_drivers = Arc::<AttachedDrivers>::default();
        let ((report_open, opened), (report_closed, closed)) =
            (mpsc::channel(), oneshot::channel());
        #[cfg(feature = "metrics")]
        let exporter = options.metrics_name.as_deref().map(super::exporter::Exporter::new);
        let body = {
            let (options, attached_drivers) = (options.clone(), attached_drivers.clone());
            move || {
                IS_OURS.set(true);
                let (engine, driver, devices) = match options.open(opening) {
                    Ok((engine, driver, anchor, files)) => {
                        (Arc::new(engine), driver, (anchor, files))
                    }
                    Err(error) => return drop(report_open.send(Err(error))),
                };
                drop(report_open.send(Ok(engine.clone())));
                let panic_guard = PanicGuard(engine.writes());
                let life = maintain(engine.clone(), driver.clone(), devices, Some(spawn));
                let report = || {
                    #[cfg(feature = "metrics")]
                    exporter.iter().for_each(|exporter| exporter.report(&engine.stats()));
                };
                let ticks = Cell::new(0);
                let each_tick = || {
                    tick(&engine, &attached_drivers);
                    if ticks.replace((ticks.get() + 1) % TICKS_PER_SECOND) == 0 {
                        Buffer::trim_pool();
                        report();
                    }
                };
                let result = driver.run(life, Duration::ZERO, Some(&each_tick));
                report();
                std::mem::forget(panic_guard);
                drop(report_closed.send(result));
            }
        };
        let thread = std::thread::Builder::new().name("udepot-maintain".into()).spawn(body);
        let thread = thread.map_err(options.failed("start a thread for"))?;
        match opened.recv() {
            Ok(Ok(engine)) => Ok(Arc::new(Self {
                engine,
                worker_pool,
                attached_drivers,
                maintenance: Some(thread),
                closed: closed.shared(),
            })),
            failure => match (thread.join(), failure) {
                (Err(panic), _) => std::panic::resume_unwind(panic),
                (Ok(()), failure) => {
                    Err(failure.ok().and_then(Result::err).unwrap_or(Error::Closed))
                }
            },
        }
    }

    /// The calling thread's worker.
    #[inline]
    pub(super) fn worker(&self) -> Result<&Worker> {
        self.worker_pool.worker(&self.engine)
    }

    pub(super) fn spin(&self) -> Duration {
        self.worker_pool.spin
    }

    pub(super) fn register(&self, attached: &Arc<AttachedDriver>) {
        self.attached_drivers.lock().push(Arc::downgrade(attached));
    }

    pub(super) async fn close(&self) -> Result<()> {
        self.engine.begin_closing();
        let result = self.closed.clone().await;
        result.unwrap_or_else(|_| self.engine.log().check_health())
    }
}

/// Starts a thread for maintenance, which waits for that thread before the store closes.
fn spawn(name: &str, work: Box<dyn FnOnce() + Send>) -> std::io::Result<()> {
    let body = move || {
        IS_OURS.set(true);
        work();
    };
    std::thread::Builder::new().name(name.into()).spawn(body).map(drop)
}

fn tick(engine: &Engine, attached_drivers: &AttachedDrivers) {
    engine.writes().tick();
    engine.volume.index.prepare_growth();
    engine.volume.fit_cache();
    if let Some(recency) = &engine.volume.recency {
        recency.fit(engine.log().with(|log| log.usage_table().usage().keys));
    }
    let mut busy = Vec::new();
    attached_drivers.lock().retain(|attached| {
        let Some(attached) = attached.upgrade() else { return false };
        busy.extend(attached.is_busy.load(Relaxed).then_some(attached));
        true
    });
    busy.iter().for_each(|attached| attached.remote.wake());
}

impl Drop for SharedState {
    fn drop(&mut self) {
        self.engine.begin_closing();
        self.worker_pool.stop();
        // A waker that one of our threads calls can drop a task, and the last handle with it.
        if let Some(thread) = self.maintenance.take().filter(|_| !IS_OURS.get()) {
            // A failure was logged when it happened, and so was a panic.
            drop(thread.join());
        }
    }
}
