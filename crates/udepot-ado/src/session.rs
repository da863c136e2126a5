//! One try of an invocation or a job: all that its layers share.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{Either, poll_immediate, select};
use tokio::sync::SemaphorePermit;
use udepot_core::Store;
use udepot_core::extension::{AdvisoryLock, Transact};

use crate::Stop;
use crate::error::Halt;
use crate::host::Host;
use crate::queue::Job;
use crate::transaction::Transaction;

/// What a run is about.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) request: &'a [u8],
    pub(crate) is_work: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Deadline<'a> {
    pub(crate) host: &'a Host,
    pub(crate) at: Instant,
    pub(crate) limit: Duration,
}

impl<'a> Deadline<'a> {
    pub(crate) fn after(host: &'a Host, limit: Duration) -> Self {
        Self { host, at: Instant::now() + limit, limit }
    }

    pub(crate) fn check(self) -> Result<(), Halt> {
        if Instant::now() < self.at {
            Ok(())
        } else {
            Err(Halt::Stopped(Stop::Time { limit: self.limit }))
        }
    }

    /// What is ready at once sets no timer.
    pub(crate) async fn bound<T>(self, future: impl Future<Output = T>) -> Result<T, Halt> {
        let mut future = pin!(future);
        if let Some(output) = poll_immediate(&mut future).await {
            return Ok(output);
        }
        match select(future, Box::pin(self.host.sleep_until(self.at))).await {
            Either::Left((output, _)) => Ok(output),
            Either::Right(_) => Err(Halt::Stopped(Stop::Time { limit: self.limit })),
        }
    }
}

/// A pass over the pool's keys.
pub(crate) struct Iteration<K> {
    /// Those that the run had stored when it began, which come first, and how many have come.
    pub(crate) own: (Vec<Vec<u8>>, usize),
    pub(crate) scan: K,
}

pub(crate) struct Session<'a, H: Transact> {
    pub(crate) pool: &'a H,
    /// The pool, if one of its plugins was attached with an ordered index.
    pub(crate) ordered_pool: Option<&'a Store>,
    pub(crate) deadline: Deadline<'a>,
    pub(crate) transaction: Transaction<'a, H>,
    /// The one that runs.
    pub(crate) plugin: &'a Arc<str>,
    /// Whether this is one of the plugins' threads.
    #[cfg_attr(not(feature = "wasm"), allow(dead_code))]
    pub(crate) is_long: bool,
    pub(crate) response: Vec<u8>,
    pub(crate) jobs: Vec<(Instant, Job)>,
    pub(crate) iteration: Option<Iteration<H::Keys>>,
    /// The invocation's key and its advisory lock, if invocations of that key are taking turns.
    pub(crate) lock: Option<(&'a [u8], AdvisoryLock)>,
    pub(crate) seat: Option<SemaphorePermit<'a>>,
    pub(crate) _room: Option<SemaphorePermit<'a>>,
}

impl<H: Transact> Session<'_, H> {
    /// Waits for a native plugin that awaits something of its own, and gives up its seat.
    pub(crate) async fn wait<T>(&mut self, future: impl Future<Output = T>) -> Result<T, Halt> {
        self.seat = None;
        self.deadline.check()?;
        self.deadline.bound(future).await
    }
}
