//! The log's lock, and the little that writers and readers can learn of the log without it.

use std::future::poll_fn;
use std::task::Poll;

use crossbeam_utils::CachePadded;
use udepot_log::Sequence;

use super::{Log, outcome};
use crate::sync::Mutex;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicU64};
use crate::trace::LockTimer;
use crate::{Error, Result};

/// The copies are brought up to date before the lock is released, and so before any reply.
pub(crate) struct SharedLog {
    log: CachePadded<Mutex<Log>>,
    applied: CachePadded<AtomicU64>,
    last_pool_change: AtomicU64,
    is_writable: AtomicBool,
    has_failed: AtomicBool,
}

/// Fails the log if a bug unwinds past it, so that nothing is written from a broken state.
struct AbandonOnPanic<'a>(&'a SharedLog);

impl Drop for AbandonOnPanic<'_> {
    fn drop(&mut self) {
        self.0.abandon();
    }
}

impl SharedLog {
    pub(crate) fn new(log: Log) -> Self {
        Self {
            applied: AtomicU64::new(log.applied().0).into(),
            last_pool_change: AtomicU64::new(0),
            is_writable: AtomicBool::new(log.health.is_writable()),
            has_failed: AtomicBool::new(log.health.has_failed()),
            log: Mutex::new(log).into(),
        }
    }

    /// Acts on the log, and then delivers the replies and wake-ups that follow.
    #[inline]
    pub(crate) fn with<T>(&self, act: impl FnOnce(&mut Log) -> T) -> T {
        let on_panic = AbandonOnPanic(self);
        let mut log = self.log.lock();
        let timer = LockTimer::start();
        let result = act(&mut log);
        std::mem::forget(on_panic);
        log.wake_runners();
        log.wake_replica();
        self.update_copies(&log);
        let outbox = log.outbox.take();
        drop((timer, log));
        if let Some(outbox) = outbox {
            outbox.deliver();
        }
        result
    }

    /// Looks at the log.
    pub(crate) fn peek<T>(&self, look: impl FnOnce(&Log) -> T) -> T {
        let (log, _timer) = (self.log.lock(), LockTimer::start());
        look(&log)
    }

    /// Asks `check` at each of the log's events, until it has an answer.
    pub(crate) async fn until<T>(&self, mut check: impl FnMut(&mut Log) -> Option<T>) -> T {
        let mut seen = None;
        poll_fn(|context| {
            self.with(|log| {
                if seen.replace(log.events.count()) != Some(log.events.count())
                    && let Some(answer) = check(log)
                {
                    return Poll::Ready(answer);
                }
                log.events.watch(context.waker());
                Poll::Pending
            })
        })
        .await
    }

    /// Waits until all that was decided is durable. With `device`, so are writes outside the log.
    pub(crate) async fn make_durable(&self, device: bool) -> Result<()> {
        outcome(self.with(|log| log.make_durable(device))?).await.map(drop)
    }

    /// Waits until every write that was decided is applied.
    pub(crate) async fn wait_until_applied(&self) -> Result<()> {
        outcome(self.with(Log::when_applied)?).await.map(drop)
    }

    /// Fails the log after a panic.
    #[cold]
    pub(crate) fn abandon(&self) {
        let cause = std::io::Error::other("uDepot panicked, which is a bug");
        self.with(|log| log.abandon(Error::io(&log.volume.path, "write", cause)));
    }

    /// A copy that has not changed is not stored, so that its cache line stays shared.
    #[inline]
    fn update_copies(&self, log: &Log) {
        let numbers = [
            (&*self.applied, log.applied()),
            (&self.last_pool_change, log.accounts.last_pool_change()),
        ];
        for (copy, Sequence(number)) in numbers {
            if copy.load(Relaxed) != number {
                copy.store(number, Release);
            }
        }
        let flags = [
            (&self.is_writable, log.health.is_writable()),
            (&self.has_failed, log.health.has_failed()),
        ];
        for (copy, flag) in flags {
            if copy.load(Relaxed) != flag {
                copy.store(flag, Release);
            }
        }
    }

    /// As [`Log::applied`].
    #[inline]
    pub(crate) fn applied(&self) -> Sequence {
        Sequence(self.applied.load(Acquire))
    }

    /// The number of the last change to a pool that was decided.
    #[inline]
    pub(crate) fn last_pool_change(&self) -> Sequence {
        Sequence(self.last_pool_change.load(Acquire))
    }

    /// Whether a change to any pool was decided and is not applied.
    pub(crate) fn is_pool_change_pending(&self) -> bool {
        self.last_pool_change() > self.applied()
    }

    /// Fails unless users' writes are taken.
    #[inline]
    pub(crate) fn check_writable(&self) -> Result<()> {
        match self.is_writable.load(Acquire) {
            true => Ok(()),
            false => self.peek(|log| log.health.check_writable()),
        }
    }

    /// Fails if the log has.
    #[inline]
    pub(crate) fn check_health(&self) -> Result<()> {
        match self.has_failed.load(Acquire) {
            true => self.peek(|log| log.health.check_health()),
            false => Ok(()),
        }
    }
}
