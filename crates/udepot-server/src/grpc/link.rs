//! What the calls of one connection share.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use crate::Tokens;
use crate::executor::Executor;
use crate::memory::Memory;

pub(super) struct Link {
    pub(super) executor: Rc<Executor>,
    pub(super) memory: Rc<Memory>,
    pub(super) tokens: Option<Tokens>,
    /// Closes when the server stops.
    pub(super) stopping: watch::Receiver<()>,
    /// Is notified once a call has stalled.
    pub(super) stalled: Notify,
    pub(super) has_shown_token: Cell<bool>,
    calls: Cell<usize>,
    /// How many calls wait for the client to send.
    silent_calls: Cell<usize>,
    /// How many calls wait for the memory of a request, and of a value.
    queued_calls: [Cell<usize>; 2],
    /// Whether a call has ended, or heard from the client, since the last look for idleness.
    has_been_active: Cell<bool>,
}

/// Counts as a call, or as a call that waits for something, until it is dropped.
pub(super) struct Counted {
    link: Rc<Link>,
    count: fn(&Link) -> &Cell<usize>,
}

impl Drop for Counted {
    fn drop(&mut self) {
        (self.count)(&self.link).update(|count| count - 1);
        self.link.has_been_active.set(true);
    }
}

impl Link {
    pub(super) fn new(
        executor: &Rc<Executor>,
        memory: &Rc<Memory>,
        tokens: Option<Tokens>,
        stopping: watch::Receiver<()>,
    ) -> Rc<Self> {
        let (stalled, calls, silent_calls, queued_calls, has_been_active) = Default::default();
        Rc::new(Self {
            executor: Rc::clone(executor),
            memory: Rc::clone(memory),
            has_shown_token: Cell::new(tokens.is_none()),
            tokens,
            stopping,
            stalled,
            calls,
            silent_calls,
            queued_calls,
            has_been_active,
        })
    }

    pub(super) fn begin_call(self: &Rc<Self>) -> Counted {
        self.count(|link| &link.calls)
    }

    pub(super) fn await_client(self: &Rc<Self>) -> Counted {
        self.count(|link| &link.silent_calls)
    }

    pub(super) fn await_request_memory(self: &Rc<Self>) -> Counted {
        self.count(|link| &link.queued_calls[0])
    }

    pub(super) fn await_value_memory(self: &Rc<Self>) -> Counted {
        self.count(|link| &link.queued_calls[1])
    }

    /// How many calls wait for the memory of a request, and of a value.
    pub(super) fn queued_calls(&self) -> [usize; 2] {
        self.queued_calls.each_ref().map(Cell::get)
    }

    fn count(self: &Rc<Self>, count: fn(&Self) -> &Cell<usize>) -> Counted {
        count(self).update(|count| count + 1);
        Counted { link: Rc::clone(self), count }
    }

    /// Finishes once no call has had anything to do for as long as `patience` gives.
    pub(super) async fn until_idle(&self, patience: impl Fn() -> Option<Duration>) {
        let mut since = Instant::now();
        while let Some(patience) = patience() {
            if self.has_been_active.take() || self.silent_calls.get() < self.calls.get() {
                since = Instant::now();
            } else if since.elapsed() >= patience {
                return;
            }
            sleep(patience / 4).await;
        }
        std::future::pending().await
    }
}
