//! An open store, without threads: the log under its lock, and the operations on it.

mod batch;
mod large;
mod many;
mod pools;
mod pump;
mod read;
mod scan;
mod stats;
#[cfg(feature = "plugins")]
mod transaction;
mod update;
mod upload;
mod write;

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;

use crate::log::{Answer, Bell, Log, Outcome};
use crate::sync::Mutex;
use crate::volume::{Reader, Stage, Volume};
use crate::{Durability, Error, MAX_KEY_BYTES, Part, Result};
pub(crate) use large::Opened;
pub(crate) use pump::Pump;
pub(crate) use scan::{Item, Scope};
#[cfg(feature = "plugins")]
pub use transaction::{Commit, Seen, Step, Write};
pub(crate) use upload::Upload;

/// A handle's way into the engine: where its reads go, and which pump runs the jobs it causes.
pub(crate) trait IoContext: Reader {
    type Overlapping: IoContext;

    fn bell(&self) -> &Arc<Bell>;

    /// The way in for a call that has many reads in flight.
    fn overlapping(&self) -> &Self::Overlapping;
}

impl<T: IoContext> IoContext for &T {
    type Overlapping = T::Overlapping;

    #[inline]
    fn bell(&self) -> &Arc<Bell> {
        T::bell(self)
    }

    fn overlapping(&self) -> &T::Overlapping {
        T::overlapping(self)
    }
}

pub(crate) struct Engine {
    pub(crate) volume: Arc<Volume>,
    /// When a cache that a tool has opened was last served. Otherwise zero.
    pub(crate) unserved_since_ms: u64,
    pub(crate) is_read_only: bool,
    /// Whether the restore or repair that made the store has put everything in.
    is_filled: AtomicBool,
    durability: Durability,
    closing: AtomicBool,
    log: Mutex<Log>,
}

/// Fails the log when a bug unwinds past it, so that nothing is written from a broken state and
/// nobody waits for ever.
pub(crate) struct PanicGuard<'a>(pub(crate) &'a Engine);

impl Drop for PanicGuard<'_> {
    fn drop(&mut self) {
        let cause = std::io::Error::other("uDepot panicked, which is a bug");
        self.0.with_log(|log| log.abandon(Error::io(&self.0.volume.path, "write", cause)));
    }
}

impl Engine {
    pub(crate) fn new(
        volume: Arc<Volume>,
        log: Log,
        is_read_only: bool,
        unserved_since_ms: u64,
    ) -> Self {
        let (durability, closing) = (log.durability, AtomicBool::new(false));
        let is_filled = AtomicBool::new(false);
        Self {
            volume,
            is_read_only,
            unserved_since_ms,
            is_filled,
            durability,
            closing,
            log: Mutex::new(log),
        }
    }

    /// Acts on the log, and then delivers the replies and wake-ups that follow.
    #[inline]
    pub(crate) fn with_log<T>(&self, act: impl FnOnce(&mut Log) -> T) -> T {
        let panic_guard = PanicGuard(self);
        let mut log = self.log.lock();
        #[cfg(feature = "measurement")]
        let timer = crate::measurement::LockTimer::start();
        let result = act(&mut log);
        std::mem::forget(panic_guard);
        let outbox = log.take_outbox();
        #[cfg(feature = "measurement")]
        drop(timer);
        drop(log);
        outbox.deliver();
        result
    }

    /// Asks `check` at each of the log's events, until it has an answer.
    pub(crate) async fn until<T>(&self, mut check: impl FnMut(&mut Log) -> Option<T>) -> T {
        let mut seen = None;
        poll_fn(|context| {
            self.with_log(|log| {
                if seen.replace(log.events()) != Some(log.events())
                    && let Some(answer) = check(log)
                {
                    return Poll::Ready(answer);
                }
                log.watch(context.waker());
                Poll::Pending
            })
        })
        .await
    }

    /// Acts on the log once its lease has numbers for another commit.
    pub(crate) async fn with_numbers<T>(&self, mut act: impl FnMut(&mut Log) -> T) -> T {
        self.until(|log| log.has_numbers().then(|| act(log))).await
    }

    /// Waits until all that was decided is durable. With `device`, so are writes outside the log.
    pub(crate) async fn barrier(&self, device: bool) -> Result<()> {
        outcome(self.with_log(|log| log.barrier(device))?).await.map(drop)
    }

    pub(crate) fn tick(&self) {
        self.with_log(Log::tick);
    }

    pub(crate) fn begin_closing(&self) {
        self.closing.store(true, Relaxed);
        self.with_log(Log::begin_closing);
    }

    #[inline]
    pub(crate) fn check_open(&self) -> Result<()> {
        if self.closing.load(Relaxed) { Err(Error::Closed) } else { Ok(()) }
    }

    /// Checks what every operation on a key must.
    #[inline]
    fn check_key(&self, key: &[u8]) -> Result<()> {
        self.check_open()?;
        check_length(Part::Key, key.len() as u64, MAX_KEY_BYTES as u64)
    }

    /// What readers see. Only under `buffer` is a write acknowledged before it has landed.
    #[inline]
    pub(crate) fn stage(&self) -> Stage {
        if self.durability == Durability::Buffer { Stage::Decided } else { Stage::Landed }
    }

    pub(crate) async fn grow(&self, capacity_bytes: u64) -> Result<()> {
        outcome(self.with_log(|log| log.ask_growth(capacity_bytes))?).await.map(drop)
    }

    /// Has closing mark the store as whole.
    pub(crate) fn mark_filled(&self) {
        self.is_filled.store(true, Relaxed);
    }

    pub(crate) fn is_filled(&self) -> bool {
        self.is_filled.load(Relaxed)
    }
}

#[inline]
fn check_length(part: Part, bytes: u64, limit: u64) -> Result<()> {
    if bytes > limit { Err(Error::TooLarge { part, bytes, limit }) } else { Ok(()) }
}

pub(crate) async fn outcome(answer: Answer) -> Result<Outcome> {
    answer.await.unwrap_or(Err(Error::Closed))
}
