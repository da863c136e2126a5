//! The handle that does its I/O on the application's own thread, and the task that drives it.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{self, Either};
use udepot_io::{Doorbell, Driver, Watcher};

use super::shared::{AttachedDriver, SharedState};
use crate::engine::{Engine, IoContext};
use crate::volume::{PendingRead, PoolCell, Reader};
use crate::write::{Caller, JobRunner, Mailbox, WriteQueue};
use crate::{Error, Result, Value};

/// A handle that stays on one thread and does its I/O there, with no hop. It is cheap to clone.
/// [`Store::local`](crate::Store::local) makes one.
///
/// The writes of one thread take effect in the order of their first polls, through any mix of
/// handles, as [`Store`](crate::Store) describes. While a write is unanswered, another thread's
/// write of another key can pass it.
///
/// While one of the handle's writes is unanswered, its thread may be doing I/O that others need. If
/// that thread then blocks, or stops polling the driver, other writes and closing can wait. This
/// includes a write whose future was dropped, and an unfinished [`Writer`](crate::Writer). Dropping
/// the handle or the driver ends the wait.
///
/// # Cancellation
///
/// Any future may be dropped at any point. The write of a dropped future may still happen, but never
/// after a later write of one of its keys. A method says so where it has another rule.
#[derive(Clone)]
pub struct LocalStore {
    pub(super) attachment: Rc<Attachment>,
    pub(super) pool: Arc<PoolCell>,
}

/// The task that submits and completes the I/O of a [`LocalStore`]. It ends when the handle's last
/// clone is dropped. Dropping it sooner waits for the I/O in flight, and the handle then fails.
#[must_use = "a local handle does nothing until its driver is spawned"]
pub struct LocalDriver {
    attachment: Weak<Attachment>,
    reactor: Reactor,
    spin: Duration,
}

/// What a local handle's clones and its driver share. The runner is dropped before the shared
/// state, whose closing waits for the runner's jobs.
pub(crate) struct Attachment {
    runner: RefCell<Option<JobRunner>>,
    engine: Arc<Engine>,
    driver: Driver,
    mailbox: Arc<Mailbox>,
    queue: Arc<WriteQueue>,
    attached: Arc<AttachedDriver>,
    shared: Option<Arc<SharedState>>,
}

/// Wakes the driver's task when the kernel has completions.
pub(crate) enum Reactor {
    Watcher(Watcher),
    #[cfg(feature = "tokio")]
    Tokio(tokio::io::unix::AsyncFd<Doorbell>),
    /// A simulated device calls the waker itself.
    #[cfg(feature = "simulation")]
    None,
}

impl Reactor {
    pub(super) fn watcher(doorbell: Doorbell) -> io::Result<Self> {
        Watcher::new(doorbell).map(Self::Watcher)
    }

    #[cfg(feature = "tokio")]
    pub(super) fn tokio(doorbell: Doorbell) -> io::Result<Self> {
        doorbell.register_with_tokio().map(Self::Tokio)
    }

    /// Has the task polled again after the executor's other work.
    fn poll_again(&self, context: &mut Context<'_>) {
        // Tokio would run a task that wakes itself many times before it looks at its sockets.
        #[cfg(feature = "tokio")]
        if matches!(self, Self::Tokio(_))
            && std::pin::pin!(tokio::task::yield_now()).poll(context).is_pending()
        {
            return;
        }
        context.waker().wake_by_ref();
    }

    /// Has the task woken by the doorbell's next signal.
    fn arm(&self, context: &mut Context<'_>) {
        match self {
            Self::Watcher(watcher) => watcher.register(context.waker()),
            #[cfg(feature = "tokio")]
            Self::Tokio(doorbell) => {
                while let Poll::Ready(Ok(mut rung)) = doorbell.poll_read_ready(context) {
                    rung.clear_ready();
                }
            }
            #[cfg(feature = "simulation")]
            Self::None => {}
        }
    }
}

pub(crate) fn attach(
    engine: &Arc<Engine>,
    shared: Option<Arc<SharedState>>,
    (pool, queue): (Arc<PoolCell>, Arc<WriteQueue>),
    reactor: impl FnOnce(Doorbell) -> io::Result<Reactor>,
) -> Result<(LocalStore, LocalDriver)> {
    let failed = |cause| Error::io(&engine.volume.path, "start I/O on", cause);
    let driver = engine.volume.array.driver()?;
    let reactor = reactor(driver.doorbell()).map_err(failed)?;
    let attached =
        Arc::new(AttachedDriver { remote: driver.remote(), is_busy: AtomicBool::new(false) });
    shared.iter().for_each(|shared| shared.register(&attached));
    let spin = shared.as_deref().map_or(Duration::ZERO, SharedState::spin);
    let mailbox = engine.writes().new_mailbox();
    let runner = JobRunner::new(engine.writes().clone(), driver.clone(), mailbox.clone());
    let (runner, engine) = (RefCell::new(Some(runner)), engine.clone());
    let attachment =
        Rc::new(Attachment { runner, engine, driver, mailbox, queue, attached, shared });
    let driver = LocalDriver { attachment: Rc::downgrade(&attachment), reactor, spin };
    Ok((LocalStore { attachment, pool }, driver))
}

impl LocalStore {
    /// As [`get_within`](Self::get_within), for the server, which sets memory aside for each read.
    /// `allowance` is given the bytes that the get is about to take, and returns how many it may
    /// take. This is not a stable interface.
    #[doc(hidden)]
    #[inline]
    pub async fn get_metered(
        &self,
        key: &[u8],
        allowance: impl Fn(u64) -> u64 + Copy,
    ) -> Result<Option<Value>> {
        self.engine().get(&self.io()?, &self.pool, key, allowance).await
    }

    /// Hints that the key is about to be read or written. The server gives this hint for a batch of
    /// requests before it starts any, so that their cache misses overlap. This is not a stable
    /// interface.
    #[doc(hidden)]
    #[inline]
    pub fn prefetch(&self, key: &[u8]) {
        self.engine().prefetch(&self.pool, key);
    }

    pub(super) fn driver(&self) -> &Driver {
        &self.attachment.driver
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.attachment.engine
    }

    #[inline]
    pub(crate) fn io(&self) -> Result<&Attachment> {
        if self.attachment.has_driver() { Ok(&self.attachment) } else { Err(Error::DriverStopped) }
    }
}

impl Attachment {
    #[inline]
    fn has_driver(&self) -> bool {
        !self.runner.try_borrow().is_ok_and(|runner| runner.is_none())
    }
}

impl Reader for Attachment {
    // If this method is not inlined, a get takes up to a tenth longer in the engine.
    #[inline(always)]
    fn read(&self, offset: u64, len: usize) -> impl PendingRead {
        if self.has_driver() {
            Either::Left(self.driver.read(offset, len))
        } else {
            Either::Right(future::lazy(|_| Err(io::Error::other(Error::DriverStopped))))
        }
    }
}

impl IoContext for Attachment {
    type Overlapping = Self;

    fn overlapping(&self) -> &Self {
        self
    }

    #[inline]
    fn caller(&self) -> Caller<'_> {
        // Only a simulated handle has no shared state.
        let keeps_thread_order = self.shared.is_some();
        Caller { queue: Some(&self.queue), mailbox: &self.mailbox, keeps_thread_order }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        // The driver's task ends at its next poll.
        self.attached.remote.wake();
    }
}

impl Future for LocalDriver {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Some(attachment) = self.attachment.upgrade() else { return Poll::Ready(()) };
        self.reactor.arm(context);
        // Completions wake this task again, so that the callers' tasks run first and share a
        // submission.
        if let Some(runner) = attachment.runner.borrow_mut().as_mut() {
            runner.poll(context);
        }
        attachment.driver.turn(context.waker());
        attachment.attached.is_busy.store(attachment.driver.is_busy(), Relaxed);
        if attachment.driver.is_worth_polling(self.spin) {
            self.reactor.poll_again(context);
        }
        Poll::Pending
    }
}

impl Drop for LocalDriver {
    fn drop(&mut self) {
        drop(self.attachment.upgrade().and_then(|attachment| attachment.runner.take()));
    }
}

impl std::fmt::Debug for LocalStore {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("LocalStore").field(&self.engine().volume.path).finish()
    }
}

impl std::fmt::Debug for LocalDriver {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("LocalDriver").finish_non_exhaustive()
    }
}
