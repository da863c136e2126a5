//! The memory of one call's long messages, which comes from the worker's pools.
//!
//! HTTP/2 gives no way to take a message back. So a call that [stalls](Stall) while another client needs
//! its memory ends its whole connection.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::task::{Poll, Waker};

use super::link::{Counted, Link};
use crate::memory::{Lease, Priority, Reservation, Stall};

/// What a call may hold of requests, and again of values, without the shared pools.
pub(super) const OWN_BYTES: usize = 16 << 10;

pub(super) struct CallMemory {
    /// The memory of the latest request message.
    request: Reservation,
    values: Rc<Lease>,
    /// How many commands the server is working on. The client is not to blame for that time.
    working: Cell<usize>,
    stall: Cell<Stall>,
    is_watched: Cell<bool>,
    /// Set while a request message waits for memory.
    queued: RefCell<Option<Counted>>,
    link: Rc<Link>,
}

/// While this lives, the call waits for the server.
pub(super) struct Working(Rc<CallMemory>);

impl Drop for Working {
    fn drop(&mut self) {
        self.0.working.set(self.0.working.get() - 1);
    }
}

/// Gives up a lease's place in its pool's queue when the wait is cancelled.
struct Waiting<'a>(&'a Lease);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.stop_waiting();
    }
}

impl CallMemory {
    pub(super) fn new(link: &Rc<Link>) -> Rc<Self> {
        let (working, stall, is_watched, queued) = Default::default();
        Rc::new(Self {
            request: Reservation::new(&Lease::new(&link.memory.requests, OWN_BYTES)),
            values: Lease::new(&link.memory.values, OWN_BYTES),
            working,
            stall,
            is_watched,
            queued,
            link: Rc::clone(link),
        })
    }

    /// Sets memory aside for a request message. If it returns false, `waker` is woken at the call's
    /// turn, and it must then be called again, or [`forget_request`](Self::forget_request).
    pub(super) fn poll_request(self: &Rc<Self>, bytes: usize, waker: &Waker) -> bool {
        let is_covered = self.request.poll_cover(bytes, Priority::Next, waker);
        self.queued.replace((!is_covered).then(|| self.link.await_request_memory()));
        self.watch_if_shared();
        is_covered
    }

    /// Lets go of a request message that has been dealt with.
    pub(super) fn forget_request(&self) {
        self.request.lease().stop_waiting();
        self.queued.take();
        self.request.set(0);
    }

    /// An empty reservation for a value.
    pub(super) fn for_value(&self) -> Reservation {
        Reservation::new(&self.values)
    }

    /// Waits for the call's turn, and grows `reservation` to `bytes`.
    pub(super) async fn cover(&self, reservation: &Reservation, bytes: usize) {
        let _waiting = (Waiting(&self.values), self.link.await_value_memory());
        poll_fn(|context| match reservation.poll_cover(bytes, Priority::Next, context.waker()) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
    }

    pub(super) fn work(self: &Rc<Self>) -> Working {
        self.working.set(self.working.get() + 1);
        Working(Rc::clone(self))
    }

    /// Notes bytes that the client has sent or taken.
    pub(super) fn note_progress(&self, bytes: usize) {
        let mut stall = self.stall.get();
        stall.note(bytes);
        self.stall.set(stall);
    }

    /// Notes that the client has asked for another reply, however short.
    pub(super) fn note_demand(&self) {
        self.stall.take();
    }

    /// Begins to check the call for a stall, if it holds shared memory.
    pub(super) fn watch_if_shared(self: &Rc<Self>) {
        if self.holds_shared() && !self.is_watched.replace(true) {
            tokio::task::spawn_local(watch(Rc::downgrade(self)));
        }
    }

    fn holds_shared(&self) -> bool {
        self.request.lease().holds_shared() || self.values.holds_shared()
    }
}

async fn watch(call: Weak<CallMemory>) {
    loop {
        tokio::time::sleep(Stall::CHECK_INTERVAL).await;
        let Some(call) = call.upgrade() else { return };
        if !call.holds_shared() {
            return call.is_watched.set(false);
        }
        let [requests, values] = call.link.queued_calls();
        let is_wanted =
            call.request.lease().is_wanted_beside(requests) | call.values.is_wanted_beside(values);
        let mut stall = call.stall.get();
        if is_wanted && call.working.get() == 0 && stall.strike() {
            return call.link.stalled.notify_one();
        }
        call.stall.set(stall);
    }
}
