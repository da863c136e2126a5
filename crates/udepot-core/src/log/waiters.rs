//! The write queues that wait for the log: for the backlog to shrink, for a lease, for the orders
//! to be folded, or for space.
//!
//! A write that lacks space waits until the cleaner has made some, or has found that it cannot.
//! Other queues go on meanwhile, except with writes that would take the same space. If free segments
//! are lacking, all wait: the cleaner needs a log that stands still to tell whether it gets anywhere.

use std::sync::{Arc, OnceLock};
use std::task::Waker;

use udepot_log::Sequence;

use super::accounts::Demand;
use crate::{Error, Shortage};

/// One queue's wait.
#[derive(Default)]
pub(crate) struct Wait(OnceLock<Option<Refusal>>);

impl Wait {
    /// `None` while the wait lasts. Then the cleaner's refusal, if it ended in one.
    pub(crate) fn result(&self) -> Option<&Option<Refusal>> {
        self.0.get()
    }
}

/// The cleaner's word that it cannot end a shortage.
#[derive(Clone)]
pub(crate) struct Refusal {
    cause: Shortage,
    error: Error,
    /// Where the log ended when the cleaner gave up.
    last: Sequence,
    is_first: bool,
}

impl Refusal {
    /// The error for a write that lacks `cause`, in a log that ends at `last`. For the writes behind
    /// the one that waited, the cleaner's word holds only while nothing more was logged.
    pub(super) fn of(&self, cause: Shortage, last: Sequence) -> Option<Error> {
        let holds = self.is_first || self.last == last && cause != Shortage::Quota;
        (self.cause == cause && holds).then(|| self.error.clone())
    }

    /// Whether the write which waited has yet to be answered.
    pub(super) fn is_first(&self) -> bool {
        self.is_first
    }

    /// Notes that the write which waited has been answered.
    pub(crate) fn pass_on(&mut self) {
        self.is_first = false;
    }
}

/// What the first write that waits for the cleaner lacks.
pub(super) struct Need {
    pub(super) cause: Shortage,
    pub(super) pool: u32,
    /// Where the log ended when the wait began.
    pub(super) since: Sequence,
}

/// Why a queue waits.
#[derive(Clone, Copy)]
pub(super) enum Reason {
    /// Something holds up every write: the backlog, the lease, or a lack of free segments.
    Throttled,
    /// The store leads a group that is changing its members or its leader.
    Paused,
    /// The write changes an order, and the orders' deltas are full.
    Unfolded,
    /// The write fits, but would take what an earlier write waits for.
    Behind(Demand),
    Lacks(Demand, Shortage),
}

struct Waiter {
    wait: Arc<Wait>,
    waker: Waker,
    reason: Reason,
    since: Sequence,
}

impl Waiter {
    fn lack(&self) -> Option<(&Demand, Shortage)> {
        if let Reason::Lacks(demand, cause) = &self.reason { Some((demand, *cause)) } else { None }
    }

    fn end(self, refusal: Option<Refusal>) -> Waker {
        self.wait.0.get_or_init(|| refusal);
        self.waker
    }
}

/// In the order of their arrival.
#[derive(Default)]
pub(super) struct Waiters(Vec<Waiter>);

impl Waiters {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, waker: &Waker, reason: Reason, since: Sequence) -> Arc<Wait> {
        let wait = Arc::<Wait>::default();
        self.0.push(Waiter { wait: wait.clone(), waker: waker.clone(), reason, since });
        wait
    }

    #[inline]
    pub(super) fn holds_up_everyone(&self) -> bool {
        self.0.iter().filter_map(Waiter::lack).any(|(_, cause)| cause == Shortage::Segments)
    }

    /// Whether `demand` would take what a waiting write lacks. Small writes could otherwise use up
    /// the space as the cleaner frees it, so that it never adds up to a large one.
    #[inline]
    pub(super) fn competes_with(&self, demand: &Demand) -> bool {
        self.0
            .iter()
            .filter_map(Waiter::lack)
            .any(|(waiting, cause)| demand.competes_with(waiting, cause))
    }

    pub(super) fn awaits_fold(&self) -> bool {
        self.0.iter().any(|waiter| matches!(waiter.reason, Reason::Unfolded))
    }

    pub(super) fn need(&self) -> Option<Need> {
        self.0.iter().find_map(|waiter| {
            waiter.lack().map(|(demand, cause)| Need {
                cause,
                pool: demand.pool(),
                since: waiter.since,
            })
        })
    }

    /// Asks `shortage` anew what each waiter lacks. Returns the wakers of those that can go on.
    pub(super) fn recheck(
        &mut self,
        shortage: impl Fn(&Demand) -> Option<Shortage>,
        awaits_fold: bool,
        is_paused: bool,
    ) -> Vec<Waker> {
        for Waiter { reason, .. } in &mut self.0 {
            if let Reason::Lacks(demand, _) = *reason {
                *reason = shortage(&demand)
                    .map_or(Reason::Throttled, |cause| Reason::Lacks(demand, cause));
            }
        }
        if self.holds_up_everyone() {
            return Vec::new();
        }
        for place in 0..self.0.len() {
            if matches!(&self.0[place].reason, Reason::Behind(demand) if !self.competes_with(demand))
            {
                self.0[place].reason = Reason::Throttled;
            }
        }
        let can_go_on = |waiter: &mut Waiter| match waiter.reason {
            Reason::Throttled => true,
            Reason::Paused => !is_paused,
            Reason::Unfolded => !awaits_fold,
            Reason::Behind(_) | Reason::Lacks(..) => false,
        };
        self.0.extract_if(.., can_go_on).map(|waiter| waiter.end(None)).collect()
    }

    /// Refuses the write that has the [`need`](Self::need), with `fault` or else as not fitting.
    pub(super) fn refuse(&mut self, fault: Option<Error>, last: Sequence) -> Option<Waker> {
        let waiter = self.0.remove(self.0.iter().position(|waiter| waiter.lack().is_some())?);
        let (_, cause) = waiter.lack()?;
        let error = fault.unwrap_or(Error::Full { cause });
        Some(waiter.end(Some(Refusal { cause, error, last, is_first: true })))
    }

    /// Ends every wait, for a log that has failed or is closing.
    pub(super) fn release_all(&mut self) -> impl Iterator<Item = Waker> {
        self.0.drain(..).map(|waiter| waiter.end(None))
    }
}
