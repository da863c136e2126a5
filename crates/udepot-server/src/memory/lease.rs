//! One connection's share of a pool, and the reservations that make it up.

use std::cell::Cell;
use std::rc::Rc;
use std::task::Waker;

use super::pool::{Pool, Ticket};

/// The most that one connection holds of a pool for work that runs ahead.
const MAX_AHEAD_BYTES: usize = 4 << 20;

/// How much a connection needs some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Priority {
    /// The work may take only the connection's own memory.
    Own,
    /// The work overlaps earlier work. It gets only memory that the pool can spare.
    Ahead,
    /// The connection can get no further without this work, which may wait in the pool's queue.
    Next,
}

/// The memory of one kind that a connection holds. What exceeds its own bytes is the pool's.
pub(crate) struct Lease {
    pool: Rc<Pool>,
    own_bytes: usize,
    held: Cell<usize>,
    ticket: Cell<Option<Ticket>>,
    /// Whether the queue has served the lease since its connection was last idle.
    was_served: Cell<bool>,
    /// The pool's count of refusals when [`is_wanted`](Self::is_wanted) last looked, plus this
    /// lease's own refusals since then.
    known_refusals: Cell<u64>,
}

impl Lease {
    pub(crate) fn new(pool: &Rc<Pool>, own_bytes: usize) -> Rc<Self> {
        let ((held, ticket, was_served), known_refusals) =
            (Default::default(), pool.refusals().into());
        Rc::new(Self { pool: Rc::clone(pool), own_bytes, held, ticket, was_served, known_refusals })
    }

    /// Notes that the client has been given all that it asked for. It is a newcomer again.
    #[inline]
    pub(crate) fn note_idle(&self) {
        self.was_served.set(false);
    }

    /// The pool's part of what the lease would hold with `more` bytes.
    #[inline]
    fn shared_with(&self, more: usize) -> usize {
        (self.held.get() + more).saturating_sub(self.own_bytes)
    }

    /// Whether the lease holds any of the pool's memory.
    #[inline]
    pub(crate) fn holds_shared(&self) -> bool {
        self.shared_with(0) > 0
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.ticket.get().is_some()
    }

    /// Whether the lease holds memory of the pool, and another has lacked some since the last call.
    pub(crate) fn is_wanted(&self) -> bool {
        self.is_wanted_beside(self.is_waiting().into())
    }

    /// The same, for a client that has several leases, of which `own_waiters` are in the queue.
    pub(crate) fn is_wanted_beside(&self, own_waiters: usize) -> bool {
        let refusals = self.pool.refusals();
        let is_short =
            self.known_refusals.replace(refusals) != refusals || self.pool.waiters() > own_waiters;
        is_short && self.holds_shared()
    }

    /// Whether the lease holds memory of a pool that other leases have overdrawn.
    pub(crate) fn holds_overdrawn(&self) -> bool {
        self.holds_shared() && self.pool.is_overdrawn_beside(self.shared_with(0))
    }

    /// Whether the lease may grow by `more` bytes now.
    #[inline]
    pub(crate) fn allows(&self, more: usize, priority: Priority) -> bool {
        self.shared_with(more) == 0 || self.pool_allows(more, priority)
    }

    fn pool_allows(&self, more: usize, priority: Priority) -> bool {
        let (pool, held) = (&self.pool, self.shared_with(0));
        let bytes = self.shared_with(more) - held;
        match priority {
            Priority::Own => false,
            Priority::Next => pool.waiters() == 0 && pool.has_room(bytes),
            Priority::Ahead if held + bytes > MAX_AHEAD_BYTES => false,
            Priority::Ahead if pool.can_spare(held, bytes) => true,
            Priority::Ahead => {
                self.known_refusals.set(self.known_refusals.get() + u64::from(pool.note_refusal()));
                false
            }
        }
    }

    /// Gives up the lease's place in the pool's queue, if it has one.
    #[inline]
    pub(crate) fn stop_waiting(&self) {
        if let Some(ticket) = self.ticket.take() {
            self.pool.leave(ticket, self.shared_with(0));
        }
    }

    #[inline]
    fn adjust(&self, old: usize, new: usize) {
        let before = self.shared_with(0);
        self.held.set(self.held.get() + new - old);
        if self.shared_with(0) != before {
            self.pool.adjust(before, self.shared_with(0), self.is_waiting());
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.stop_waiting();
    }
}

/// Some of a lease's bytes, which go back when this is dropped.
pub(crate) struct Reservation {
    lease: Rc<Lease>,
    bytes: Cell<usize>,
}

impl Reservation {
    /// A reservation of no bytes.
    #[inline]
    pub(crate) fn new(lease: &Rc<Lease>) -> Self {
        Self { lease: Rc::clone(lease), bytes: Cell::new(0) }
    }

    #[inline]
    pub(crate) fn lease(&self) -> &Rc<Lease> {
        &self.lease
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes.get()
    }

    /// Accounts for memory that is in use already, whether or not the pool has room.
    #[inline]
    pub(crate) fn set(&self, bytes: usize) {
        self.lease.adjust(self.bytes.replace(bytes), bytes);
    }

    /// Grows to at least `bytes`, if that takes no wait. Returns whether it has.
    #[inline]
    pub(crate) fn try_cover(&self, bytes: usize, priority: Priority) -> bool {
        let more = bytes.saturating_sub(self.bytes());
        let is_allowed = more == 0 || self.lease.allows(more, priority);
        if is_allowed {
            self.set(self.bytes() + more);
        }
        is_allowed
    }

    /// Like [`try_cover`](Self::try_cover), but work that is [next](Priority::Next) joins the pool's
    /// queue. When `waker` is woken, the caller must poll again or [stop
    /// waiting](Lease::stop_waiting), because those behind it wait until then.
    pub(crate) fn poll_cover(&self, bytes: usize, priority: Priority, waker: &Waker) -> bool {
        let lease = &*self.lease;
        let is_covered = self.try_cover(bytes, priority);
        if is_covered || priority != Priority::Next {
            lease.stop_waiting();
            return is_covered;
        }
        let held = lease.shared_with(0);
        let ticket =
            lease.ticket.get().unwrap_or_else(|| lease.pool.join(held, !lease.was_served.get()));
        lease.ticket.set(Some(ticket));
        let more = lease.shared_with(bytes - self.bytes()) - held;
        let is_served = lease.pool.poll_turn(ticket, more, waker);
        if is_served {
            self.set(bytes);
            lease.was_served.set(true);
            lease.stop_waiting();
        }
        is_served
    }
}

impl Drop for Reservation {
    #[inline]
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::Priority::{Ahead, Next, Own};
    use super::*;

    fn reservations<const N: usize>(capacity: usize, own_bytes: usize) -> [Reservation; N] {
        let pool = Rc::new(Pool::new(capacity));
        [(); N].map(|()| Reservation::new(&Lease::new(&pool, own_bytes)))
    }

    fn poll(reservation: &Reservation, bytes: usize) -> bool {
        reservation.poll_cover(bytes, Next, Waker::noop())
    }

    #[test]
    fn the_oldest_waiter_and_the_latest_newcomer_are_served_in_turn() {
        let [holder, waiters @ ..] = reservations::<6>(100, 0);
        assert!(poll(&holder, 100));
        assert!(waiters.iter().all(|waiter| !poll(waiter, 100)));
        drop(holder);
        let (mut left, mut order) = (Vec::from_iter(waiters.iter().enumerate()), Vec::new());
        while let Some(place) = left.iter().position(|(_, waiter)| poll(waiter, 100)) {
            let (number, served) = left.remove(place);
            assert!(left.iter().all(|(_, waiter)| !poll(waiter, 100)));
            served.set(0);
            order.push(number);
        }
        assert_eq!(order, [0, 4, 1, 3, 2]);
    }

    #[test]
    fn a_waiter_that_comes_back_for_more_does_not_pass_a_newcomer() {
        let [holder, greedy, old, newcomer] = reservations(100, 0);
        assert!(poll(&holder, 100));
        assert!([&greedy, &old, &newcomer].into_iter().all(|waiter| !poll(waiter, 100)));
        drop(holder);
        assert!(poll(&greedy, 100));
        greedy.set(0);
        assert!(!poll(&greedy, 100) && !poll(&old, 100) && poll(&newcomer, 100));
    }

    #[test]
    fn only_a_connections_own_memory_is_given_while_another_waits() {
        let [holder, waiter, other] = reservations(1000, 10);
        assert!(poll(&holder, 600) && !poll(&waiter, 5000));
        assert!([Own, Ahead, Next].into_iter().all(|priority| !other.try_cover(11, priority)));
        assert!(other.try_cover(10, Own));
        holder.set(500);
        assert!(poll(&waiter, 5000), "an item that is larger than the pool is served");
    }

    #[test]
    fn waiters_that_hold_the_whole_pool_do_not_wait_for_each_other() {
        let [one, other] = reservations(100, 0);
        one.set(80);
        other.set(80);
        assert!(!poll(&one, 200));
        assert!(poll(&other, 200) || poll(&one, 200));
    }

    #[test]
    fn work_that_runs_ahead_leaves_half_of_the_pool_and_a_part_for_others() {
        let all = reservations::<4>(1600, 0);
        let taken =
            all.each_ref().map(|one| (1..).take_while(|&n| one.try_cover(n, Ahead)).count());
        assert_eq!(taken, [400, 200, 100, 50]);
    }

    #[test]
    fn memory_is_wanted_only_when_another_lacks_it() {
        let [holder, other] = reservations(1000, 0);
        assert!(poll(&holder, 900) && !holder.try_cover(901, Ahead));
        assert!(!holder.lease().is_wanted());
        assert!(!other.try_cover(1, Ahead));
        assert!(holder.lease().is_wanted() && !holder.lease().is_wanted());
        assert!(!poll(&other, 200));
        assert!(holder.lease().is_wanted() && !other.lease().is_wanted());
    }
}
