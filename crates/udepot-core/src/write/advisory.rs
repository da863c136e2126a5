//! Advisory locks, by which transactions that have met a conflict let each other through.
//!
//! Transactions run side by side until one has to start over. It then locks what it conflicted on,
//! and others queue behind it for as long as any waits. So none starves, and no more work is wasted.
//! Nothing's correctness rests on these locks: plain writes ignore them, and a holder that takes too
//! long loses its lock.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::sync::Mutex;
use crate::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::trace::reached;

struct Ticket {
    number: u64,
    waker: Option<Waker>,
    /// For how many more ticks the ticket may hold the lock while others wait.
    ticks: u32,
}

#[derive(Default)]
struct Queues {
    /// The first ticket of a queue holds the lock, and the numbers rise from there.
    by_lock: BTreeMap<u64, VecDeque<Ticket>>,
    next_number: u64,
}

#[derive(Default)]
pub(crate) struct AdvisoryLocks {
    queues: Mutex<Queues>,
    /// How many locks are held. Without contention a transaction only reads this.
    count: AtomicUsize,
}

/// A place in the queue of an advisory lock. Dropping it lets the next one through.
#[cfg_attr(not(feature = "plugins"), expect(unreachable_pub))]
pub struct AdvisoryLock {
    locks: Arc<AdvisoryLocks>,
    lock: u64,
    number: u64,
}

impl AdvisoryLocks {
    #[inline]
    pub(crate) fn is_held(&self, lock: u64) -> bool {
        self.count.load(Relaxed) > 0 && self.queues.lock().by_lock.contains_key(&lock)
    }

    /// Waits for the lock, which then lasts for so many `ticks` of others' waiting.
    pub(crate) async fn acquire(self: &Arc<Self>, lock: u64, ticks: u32) -> AdvisoryLock {
        let place = {
            let Queues { by_lock, next_number } = &mut *self.queues.lock();
            *next_number += 1;
            by_lock.entry(lock).or_default().push_back(Ticket {
                number: *next_number,
                waker: None,
                ticks,
            });
            self.count.store(by_lock.len(), Relaxed);
            AdvisoryLock { locks: self.clone(), lock, number: *next_number }
        };
        poll_fn(|context| {
            let mut queues = self.queues.lock();
            let Some(queue) = queues.by_lock.get_mut(&lock) else { return Poll::Ready(()) };
            let Ok(position @ 1..) = queue.binary_search_by_key(&place.number, |one| one.number)
            else {
                return Poll::Ready(());
            };
            reached("a transaction waits for an advisory lock", || true);
            queue[position].waker = Some(context.waker().clone());
            Poll::Pending
        })
        .await;
        place
    }

    /// Takes the locks from holders that have kept others waiting for too long. Called every 50 ms.
    pub(super) fn tick(&self) {
        let mut wakers = Vec::new();
        for queue in self.queues.lock().by_lock.values_mut().filter(|queue| queue.len() > 1) {
            queue[0].ticks -= 1;
            if queue[0].ticks == 0 {
                queue.pop_front();
                wakers.extend(queue[0].waker.take());
            }
        }
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl Drop for AdvisoryLock {
    fn drop(&mut self) {
        let mut queues = self.locks.queues.lock();
        let Some(queue) = queues.by_lock.get_mut(&self.lock) else { return };
        let position = queue.binary_search_by_key(&self.number, |one| one.number);
        let own = position.ok().and_then(|position| queue.remove(position));
        let next = queue.front_mut().map(|first| first.waker.take());
        if next.is_none() {
            queues.by_lock.remove(&self.lock);
            self.locks.count.store(queues.by_lock.len(), Relaxed);
        }
        drop((queues, own));
        next.flatten().into_iter().for_each(Waker::wake);
    }
}
