//! What all workers share of the placement: that it has changed, and which requests predate the change.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use tokio::sync::{Mutex, MutexGuard};
use udepot_proto::command::{Code, Fault};

/// How long a change of the placement waits for the requests that began before it.
const DRAIN_PATIENCE: Duration = Duration::from_secs(5);
const DRAIN_POLL: Duration = Duration::from_millis(1);
const STRIPES: usize = 1 << u8::BITS;

/// One worker's running requests, in two counts. New requests join one count while the other drains.
pub(super) type Running = CachePadded<[AtomicU64; 2]>;

pub(crate) struct Shards {
    /// Grows whenever the record may have changed. A worker then reads the record again.
    generation: AtomicU64,
    /// The count that new requests join.
    side: AtomicUsize,
    workers: parking_lot::Mutex<Vec<Arc<Running>>>,
    /// Held while the record is changed.
    changing: Mutex<()>,
    /// False from before the record is written until it is durable and all earlier requests have ended.
    is_fenced: AtomicBool,
    /// The adoptions of one key take turns.
    adopting: [Mutex<()>; STRIPES],
}

/// A request's place in its worker's count, which it gives up on drop.
pub(in crate::executor) struct Admission<'a>(&'a AtomicU64);

impl Drop for Admission<'_> {
    #[inline]
    fn drop(&mut self) {
        // Only the worker writes its counts.
        self.0.store(self.0.load(Relaxed) - 1, Release);
    }
}

impl Default for Shards {
    fn default() -> Self {
        Self {
            generation: AtomicU64::new(1),
            side: AtomicUsize::new(0),
            workers: parking_lot::Mutex::default(),
            changing: Mutex::default(),
            is_fenced: AtomicBool::new(true),
            adopting: std::array::from_fn(|_| Mutex::default()),
        }
    }
}

impl Shards {
    /// Has every worker read the record again before its next request. Call it from any thread after
    /// the store has changed by another way than an executor, as a member of a group does.
    pub(crate) fn invalidate(&self) {
        self.generation.fetch_add(1, SeqCst);
    }

    /// Never 0.
    #[inline]
    pub(super) fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    pub(super) fn add_worker(&self) -> Arc<Running> {
        let running = Arc::<Running>::default();
        self.workers.lock().push(Arc::clone(&running));
        running
    }

    /// Counts a request. The request must read the [generation](Self::generation) only afterwards, so
    /// that a change either waits for the request or is seen by it.
    #[inline]
    pub(super) fn enter<'a>(&self, running: &'a Running) -> Admission<'a> {
        let count = &running[self.side.load(Relaxed)];
        count.fetch_add(1, SeqCst);
        Admission(count)
    }

    /// Whether a key that the record freezes can no longer be written.
    pub(super) fn is_fenced(&self) -> bool {
        self.is_fenced.load(SeqCst)
    }

    /// Waits for the turn to change the record.
    pub(super) async fn begin_change(&self) -> MutexGuard<'_, ()> {
        let turn = self.changing.lock().await;
        self.is_fenced.store(false, SeqCst);
        turn
    }

    /// Puts a durable change into force, and waits for the requests that began before it, and then for
    /// the `other_writers`.
    pub(super) async fn fence(&self, other_writers: impl Future<Output = ()>) -> Result<(), Fault> {
        self.invalidate();
        let drain = async {
            for side in [0, 1] {
                self.side.store(1 - side, SeqCst);
                while self.workers.lock().iter().any(|running| running[side].load(SeqCst) > 0) {
                    tokio::time::sleep(DRAIN_POLL).await;
                }
            }
            other_writers.await;
        };
        let message =
            "requests or plugins' jobs under the earlier placement are still running: try again";
        let drained = tokio::time::timeout(DRAIN_PATIENCE, drain).await;
        drained.map_err(|_| Fault::new(Code::Overloaded, message))?;
        self.is_fenced.store(true, SeqCst);
        Ok(())
    }

    pub(super) async fn begin_adoption(&self, stripe: u8) -> MutexGuard<'_, ()> {
        self.adopting[usize::from(stripe)].lock().await
    }
}

#[tokio::test]
async fn a_change_waits_for_the_requests_before_it() {
    use futures_util::FutureExt;

    let shards = Shards::default();
    let running = shards.add_worker();
    let (early, _turn) = (shards.enter(&running), shards.begin_change().await);
    let mut fence = std::pin::pin!(shards.fence(async {}));
    assert!(fence.as_mut().now_or_never().is_none() && !shards.is_fenced());
    drop(early);
    assert!(fence.await.is_ok() && shards.is_fenced());
}
