//! The memory of one connection's long messages, which is lent from what all connections share.
//!
//! HTTP/2 gives no way to take a message back. So a client that keeps one waiting, in either
//! direction, loses its connection if others need the memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

use crate::command::Executor;
use crate::counters::{Counter, Counters};
use crate::memory::{Loan, Memory, Pool};

/// A message of up to this needs no loan.
pub(super) const OWN_BYTES: usize = 16 << 10;
/// The most that one connection borrows, of each pool.
const MAX_BYTES: usize = 16 << 20;
const PATIENCE: Duration = Duration::from_secs(2);
const CHECK: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub(super) enum Use {
    Request,
    Value,
}

pub(super) struct Budget {
    pools: [(Arc<Pool>, Arc<Semaphore>); 2],
    too_slow: Notify,
    /// The calls that wait for the client to send, and whether such a wait has ended lately.
    silent_calls: AtomicUsize,
    has_heard: AtomicBool,
    counters: Arc<Counters>,
    worker: usize,
}

/// The memory of one message.
pub(super) struct Credit {
    loan: Loan,
    _share: OwnedSemaphorePermit,
}

/// While this lives, a message waits for the client.
pub(super) struct Vigil(AbortHandle);

impl Drop for Vigil {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// While this lives, a call waits for the client to send.
pub(super) struct Silence(Arc<Budget>);

impl Drop for Silence {
    fn drop(&mut self) {
        self.0.silent_calls.fetch_sub(1, Relaxed);
        self.0.has_heard.store(true, Relaxed);
    }
}

impl Budget {
    pub(super) fn new(memory: &Memory, executor: &Executor) -> Self {
        let pools = [&memory.requests, &memory.values]
            .map(|pool| (Arc::clone(pool), Arc::new(Semaphore::new(MAX_BYTES))));
        Self {
            pools,
            too_slow: Notify::new(),
            silent_calls: AtomicUsize::new(0),
            has_heard: AtomicBool::new(false),
            counters: Arc::clone(executor.counters()),
            worker: executor.worker(),
        }
    }

    /// Waits its turn. May be cancelled.
    pub(super) fn borrow(
        &self,
        purpose: Use,
        bytes: usize,
    ) -> impl Future<Output = Credit> + use<> {
        let (pool, share) = self.pools[purpose as usize].clone();
        async move {
            let share = share.acquire_many_owned(bytes.min(MAX_BYTES) as u32).await;
            Credit {
                _share: share.expect("it is never closed"),
                loan: Loan::take(pool, bytes).await,
            }
        }
    }

    pub(super) fn watch(self: &Arc<Self>, credit: &Credit) -> Vigil {
        let (budget, pool, start) =
            (Arc::clone(self), Arc::clone(credit.loan.pool()), Instant::now());
        let task = tokio::task::spawn_local(async move {
            while pool.waiters() == 0 || start.elapsed() < PATIENCE {
                sleep(CHECK).await;
            }
            budget.too_slow.notify_one();
        });
        Vigil(task.abort_handle())
    }

    pub(super) fn await_client(self: &Arc<Self>) -> Silence {
        self.silent_calls.fetch_add(1, Relaxed);
        Silence(Arc::clone(self))
    }

    /// Whether this many calls have all waited for the client since this was last asked.
    pub(super) fn are_silent(&self, calls: usize) -> bool {
        !self.has_heard.swap(false, Relaxed) && self.silent_calls.load(Relaxed) == calls
    }

    pub(super) async fn until_too_slow(&self) {
        self.too_slow.notified().await;
    }

    pub(super) fn count(&self, counter: Counter, bytes: usize) {
        self.counters.of(self.worker).add(counter, bytes as u64);
    }
}
