//! An open store, without threads: the log under its lock, and the operations on it.

mod many;
mod pump;
mod read;
mod update;
mod write;

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;

use crate::log::{Answer, Bell, Log, Outcome};
use crate::sync::Mutex;
use crate::volume::{Count, Key, Reader, Volume};
use crate::{Durability, Error, MAX_KEY_BYTES, Part, Result, Stats};
pub(crate) use pump::Pump;

/// A handle's way into the engine: where its reads go, and which pump runs the jobs it causes.
pub(crate) trait Port: Reader {
    type Overlapping: Port;

    fn bell(&self) -> &Arc<Bell>;

    /// The way in for a call that has many reads in flight.
    fn overlapping(&self) -> &Self::Overlapping;
}

pub(crate) struct Engine {
    pub(crate) volume: Arc<Volume>,

    durability: Durability,
    closing: AtomicBool,
    log: Mutex<Log>,
}

/// Fails the log when a bug unwinds past it, so that nothing is written from a broken state and
/// nobody waits for ever.
pub(crate) struct Tripwire<'a>(pub(crate) &'a Engine);

impl Drop for Tripwire<'_> {
    fn drop(&mut self) {
        let cause = std::io::Error::other("uDepot panicked, which is a bug");
        self.0.with_log(|log| log.abandon(Error::io(&self.0.volume.path, "write", cause)));
    }
}

impl Engine {
    pub(crate) fn new(volume: Arc<Volume>, log: Log) -> Self {
        let (durability, closing) = (log.durability, AtomicBool::new(false));
        Self { volume, durability, closing, log: Mutex::new(log) }
    }

    /// Acts on the log, and then delivers the replies and wake-ups that follow.
    #[inline]
    pub(crate) fn with_log<T>(&self, act: impl FnOnce(&mut Log) -> T) -> T {
        let tripwire = Tripwire(self);
        let mut log = self.log.lock();
        let result = act(&mut log);
        std::mem::forget(tripwire);
        let outbox = log.take_outbox();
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
    fn check_open(&self) -> Result<()> {
        if self.closing.load(Relaxed) { Err(Error::Closed) } else { Ok(()) }
    }

    /// Checks what every operation must, and hashes the key.
    #[inline]
    fn key<'a>(&self, key: &'a [u8]) -> Result<Key<'a>> {
        self.check_open()?;
        check_length(Part::Key, key, MAX_KEY_BYTES)?;
        Ok(self.volume.key(key))
    }

    pub(crate) fn stats(&self) -> Stats {
        let Volume { geometry, device, counters, index, capacity_bytes, .. } = &*self.volume;
        let (usage, free, writable) =
            self.with_log(|log| (log.usage(), log.space.free(), log.check_writable().is_ok()));
        let hits = counters.total(Count::Hits);
        Stats {
            keys: usage.keys,
            max_keys: geometry.max_keys,
            capacity_bytes: *capacity_bytes,
            usable_bytes: geometry.charge_limit(),
            used_bytes: usage.bytes(),
            index_bytes: index.memory_bytes(),
            segments: geometry.segment_count.into(),
            free_segments: free.into(),
            gets: hits + counters.total(Count::Misses),
            hits,
            puts: counters.total(Count::Puts),
            deletes: counters.total(Count::Deletes),
            expired: counters.total(Count::Expired),
            commits: counters.total(Count::Commits),
            device_reads: counters.total(Count::Reads),
            device_read_bytes: counters.total(Count::ReadBytes),
            device_writes: counters.total(Count::Writes),
            device_write_bytes: counters.total(Count::WriteBytes),
            flushes: counters.total(Count::Flushes),
            relocated_bytes: counters.total(Count::RelocatedBytes),
            checkpoints: counters.total(Count::Checkpoints),
            backend: device.backend(),
            direct_io: device.is_direct(),
            durability: self.durability,
            writable,
        }
    }
}

#[inline]
fn check_length(part: Part, bytes: &[u8], limit: usize) -> Result<()> {
    if bytes.len() > limit {
        return Err(Error::TooLarge { part, bytes: bytes.len() as u64, limit: limit as u64 });
    }
    Ok(())
}

pub(crate) async fn outcome(answer: Answer) -> Result<Outcome> {
    answer.await.unwrap_or(Err(Error::Closed))
}
