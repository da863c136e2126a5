//! The memory that connections share. Each has a little of its own, and leases the rest.
//!
//! A connection waits for a lease only for its oldest request, and only once it has let go of what
//! it can. So those that hold one are running, or are held up by their clients and can be made to
//! give it back.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::sync::Semaphore;

/// What a connection may hold of each kind without a lease.
pub(crate) const OWN_BYTES: usize = 48 << 10;
const UNIT_BYTES: usize = 16 << 10;

/// Requests have a pool of their own, so that values never wait for what waits for them.
pub(crate) struct Memory {
    pub(crate) requests: Arc<Pool>,
    pub(crate) values: Arc<Pool>,
}

impl Memory {
    pub(crate) fn new(bytes: u64) -> Self {
        Self { requests: Pool::new(bytes / 5 * 2).into(), values: Pool::new(bytes / 5 * 3).into() }
    }
}

pub(crate) struct Pool {
    free: Semaphore,
    units: u32,
    waiters: AtomicUsize,
}

impl Pool {
    fn new(bytes: u64) -> Self {
        let units = (bytes / UNIT_BYTES as u64).clamp(1, 1 << 28) as u32;
        Self { free: Semaphore::new(units as usize), units, waiters: AtomicUsize::new(0) }
    }

    #[inline]
    pub(crate) fn waiters(&self) -> usize {
        self.waiters.load(Relaxed)
    }

    /// One item that is larger than the pool takes all of it.
    #[inline]
    fn units_for(&self, bytes: usize) -> u32 {
        bytes.saturating_sub(OWN_BYTES).div_ceil(UNIT_BYTES).min(self.units as usize) as u32
    }
}

/// Counts as waiting for a pool, until it is dropped.
struct Waiter<'a>(&'a Pool);

impl<'a> Waiter<'a> {
    fn new(pool: &'a Pool) -> Self {
        pool.waiters.fetch_add(1, Relaxed);
        Self(pool)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.waiters.fetch_sub(1, Relaxed);
    }
}

/// One message's share of a pool, which can go where the message goes.
pub(crate) struct Loan {
    pool: Arc<Pool>,
    units: u32,
}

impl Loan {
    /// Waits its turn. May be cancelled.
    pub(crate) async fn take(pool: Arc<Pool>, bytes: usize) -> Self {
        let units = pool.units_for(OWN_BYTES + bytes);
        if pool.free.try_acquire_many(units).map(|permit| permit.forget()).is_err() {
            let _waiter = Waiter::new(&pool);
            pool.free.acquire_many(units).await.expect("it is never closed").forget();
        }
        Self { pool, units }
    }

    pub(crate) fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.pool.free.add_permits(self.units as usize);
    }
}

/// A place in a pool's queue.
struct Wait<'a> {
    _waiter: Waiter<'a>,
    grant: LocalBoxFuture<'a, u32>,
    is_wanted: bool,
}

/// One connection's share of a pool.
pub(crate) struct Lease<'a> {
    pool: &'a Pool,
    units: u32,
    wait: Option<Wait<'a>>,
}

impl<'a> Lease<'a> {
    pub(crate) fn new(pool: &'a Pool) -> Self {
        Self { pool, units: 0, wait: None }
    }

    pub(crate) fn is_held(&self) -> bool {
        self.units > 0
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.wait.is_some()
    }

    #[inline]
    pub(crate) fn is_contended(&self) -> bool {
        self.waiters() > 0
    }

    pub(crate) fn waiters(&self) -> usize {
        self.pool.waiters()
    }

    pub(crate) fn covers(&self, bytes: usize) -> bool {
        self.pool.units_for(bytes) <= self.units
    }

    /// Grows to `bytes` in all, if the pool has that and nobody waits for it.
    #[inline]
    pub(crate) fn try_cover(&mut self, bytes: usize) -> bool {
        if bytes <= OWN_BYTES {
            return true;
        }
        let missing = self.pool.units_for(bytes).saturating_sub(self.units);
        let is_granted = !self.is_contended()
            && bytes <= self.pool.units as usize * UNIT_BYTES + OWN_BYTES
            && (missing == 0
                || self.pool.free.try_acquire_many(missing).map(|permit| permit.forget()).is_ok());
        self.units += if is_granted { missing } else { 0 };
        is_granted
    }

    /// Waits its turn for `more` beside the `held` bytes. It must be asked between any two trims.
    pub(crate) fn poll_cover(
        &mut self,
        held: usize,
        more: usize,
        context: &mut Context<'_>,
    ) -> Poll<()> {
        if self.wait.is_none() && (more <= OWN_BYTES || self.covers(held + more)) {
            return Poll::Ready(());
        }
        let pool = self.pool;
        if self.wait.is_none() {
            // What earlier requests left it would be missing for those ahead, and for itself.
            self.keep(pool.units_for(held).min(self.units));
        }
        let wait = self.wait.get_or_insert_with(|| {
            let units = pool.units_for(more + held.min(OWN_BYTES));
            let grant = pool.free.acquire_many(units).map(move |permit| {
                permit.expect("it is never closed").forget();
                units
            });
            Wait { _waiter: Waiter::new(pool), grant: grant.boxed_local(), is_wanted: true }
        });
        wait.is_wanted = true;
        self.units += ready!(wait.grant.poll_unpin(context));
        self.wait = None;
        Poll::Ready(())
    }

    /// Gives back what `bytes` do not need, if that is much or someone waits.
    #[inline]
    pub(crate) fn trim(&mut self, bytes: usize) {
        self.wait.take_if(|wait| !std::mem::take(&mut wait.is_wanted));
        let needed = self.pool.units_for(bytes);
        if needed < self.units && (needed <= self.units / 2 || self.is_contended()) {
            self.keep(needed);
        }
    }

    fn keep(&mut self, units: u32) {
        self.pool.free.add_permits((self.units - units) as usize);
        self.units = units;
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.trim(0);
    }
}

#[test]
fn a_lease_that_waits_is_served_before_any_that_asks_later() {
    const MIB: usize = 1 << 20;
    let (pool, context) = (Pool::new(2 << 20), &mut Context::from_waker(std::task::Waker::noop()));
    let [mut holder, mut waiter, mut latecomer] = [(); 3].map(|()| Lease::new(&pool));
    assert!(holder.try_cover(2 * MIB) && !waiter.try_cover(MIB));
    assert!(waiter.poll_cover(0, 9 * MIB, context).is_pending());
    holder.trim(MIB);
    assert!(!latecomer.try_cover(MIB / 2) && latecomer.try_cover(OWN_BYTES));
    drop(holder);
    assert!(waiter.poll_cover(0, 9 * MIB, context).is_ready());
    drop(waiter);
    assert_eq!(
        (pool.free.available_permits(), pool.waiters.load(Relaxed)),
        (pool.units as usize, 0)
    );
}

#[test]
fn a_lease_that_waits_for_more_does_not_wait_for_itself() {
    let (pool, context) = (Pool::new(2 << 20), &mut Context::from_waker(std::task::Waker::noop()));
    let mut lease = Lease::new(&pool);
    assert!(lease.try_cover(1 << 20));
    assert!(lease.poll_cover(0, 3 << 20, context).is_ready());
}
