//! A number of bytes that connections share, and the queue of those that wait for them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

/// A place in a pool's queue. Later tickets have higher numbers.
pub(super) type Ticket = u64;

struct Waiter {
    bytes: usize,
    waker: Waker,
}

/// Serves the oldest waiter and the latest newcomer in turn. The oldest cannot starve, and a newcomer
/// does not have to wait until a crowd of stalled clients has been served and disconnected.
pub(crate) struct Pool {
    capacity: usize,
    used: Cell<usize>,
    /// The part of `used` that waiters hold. It comes back only after they have been served.
    parked: Cell<usize>,
    queue: RefCell<BTreeMap<Ticket, Waiter>>,
    /// The waiters that have not been served since their connection was last idle.
    newcomers: RefCell<BTreeSet<Ticket>>,
    next_ticket: Cell<Ticket>,
    serves_newcomer: Cell<bool>,
    /// How often work that could have run ahead was refused because the pool was short.
    refusals: Cell<u64>,
}

impl Pool {
    pub(super) fn new(capacity: usize) -> Self {
        let (used, parked, queue, newcomers, next_ticket, serves_newcomer, refusals) =
            Default::default();
        Self { capacity, used, parked, queue, newcomers, next_ticket, serves_newcomer, refusals }
    }

    pub(super) fn waiters(&self) -> usize {
        self.queue.borrow().len()
    }

    pub(super) fn refusals(&self) -> u64 {
        self.refusals.get()
    }

    /// Whether the pool would be overdrawn even without these bytes.
    pub(super) fn is_overdrawn_beside(&self, held: usize) -> bool {
        self.used.get() - held > self.capacity
    }

    /// Whether work that must run next may take `bytes`. An item may overdraw the pool once half of
    /// it is free, so an item of any length is served in the end.
    pub(super) fn has_room(&self, bytes: usize) -> bool {
        let used = self.used.get();
        used + bytes <= self.capacity || used - self.parked.get() <= self.capacity / 2
    }

    /// Whether a holder of `held` bytes may take `bytes` more for work that could wait. All such
    /// work shares half of the pool, and no holder gets more than it leaves free of that half.
    pub(super) fn can_spare(&self, held: usize, bytes: usize) -> bool {
        self.waiters() == 0 && (self.used.get() + bytes) + (held + bytes) <= self.capacity / 2
    }

    /// Counts a refusal if the pool is short, and not merely unwilling to give one holder more.
    /// Returns whether it has counted.
    pub(super) fn note_refusal(&self) -> bool {
        let is_short = self.used.get() >= self.capacity / 8 * 3;
        self.refusals.set(self.refusals.get() + u64::from(is_short));
        is_short
    }

    /// Notes that a holder has gone from `old` bytes to `new`.
    #[inline]
    pub(super) fn adjust(&self, old: usize, new: usize, is_waiting: bool) {
        self.used.set(self.used.get() + new - old);
        if is_waiting {
            self.parked.set(self.parked.get() + new - old);
        }
        if new < old {
            self.wake_next();
        }
    }

    /// Gives a holder of `held` bytes a place in the queue. It must then [poll](Self::poll_turn).
    pub(super) fn join(&self, held: usize, is_newcomer: bool) -> Ticket {
        self.parked.set(self.parked.get() + held);
        let ticket = self.next_ticket.replace(self.next_ticket.get() + 1);
        self.newcomers.borrow_mut().extend(is_newcomer.then_some(ticket));
        ticket
    }

    /// Whether the waiter may take `bytes` now, and must then [leave](Self::leave). If not, `waker`
    /// is woken once it may.
    pub(super) fn poll_turn(&self, ticket: Ticket, bytes: usize, waker: &Waker) -> bool {
        self.queue.borrow_mut().insert(ticket, Waiter { bytes, waker: waker.clone() });
        let is_served = self.with_next(|next, _| next == ticket) == Some(true);
        if is_served {
            self.serves_newcomer.set(!self.serves_newcomer.get());
        } else {
            // What this waiter has parked may have made room for another.
            self.wake_next();
        }
        is_served
    }

    pub(super) fn leave(&self, ticket: Ticket, held: usize) {
        self.queue.borrow_mut().remove(&ticket);
        self.newcomers.borrow_mut().remove(&ticket);
        self.parked.set(self.parked.get() - held);
        self.wake_next();
    }

    fn wake_next(&self) {
        self.with_next(|_, waiter| waiter.waker.wake_by_ref());
    }

    /// Visits the waiter whose turn it is, if there is room for it.
    fn with_next<T>(&self, visit: impl FnOnce(Ticket, &Waiter) -> T) -> Option<T> {
        let queue = self.queue.borrow();
        let newcomer =
            self.newcomers.borrow().last().copied().filter(|_| self.serves_newcomer.get());
        let next = newcomer.map_or(queue.first_key_value(), |ticket| queue.get_key_value(&ticket));
        let (&ticket, waiter) = next.filter(|(_, waiter)| self.has_room(waiter.bytes))?;
        Some(visit(ticket, waiter))
    }
}
