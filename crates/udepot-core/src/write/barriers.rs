//! Barriers: the requests that are ordered against all others.
//!
//! A key is hashed with its pool's id, and a clear changes that id. So a change to pools waits for
//! every request that was queued before it, and later requests are *held* here, in order, until the
//! change is decided. A request in a queue therefore never has an outdated id.
//!
//! Closing is a barrier that only a panic ends. While there is none, a write only reads one number here.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use super::enqueue::Arrival;
use super::{Mailbox, PoolChange, Submission, WritePath, WriteQueue};
use crate::log::Reply;
use crate::pending::Stager;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU64, Ordering::SeqCst};
use crate::trace::reached;
use crate::volume::{PoolCell, Stage};
use crate::{Error, Result, Shortage};

/// The bit of the epoch that is set while requests are held.
const HOLDING: u64 = 1;

/// An [`Arrival`] that waits behind a barrier, or is one.
struct Held {
    queue: Arc<WriteQueue>,
    mailbox: Arc<Mailbox>,
    pool: Arc<PoolCell>,
    submission: Submission<'static>,
    previous: Option<Weak<WriteQueue>>,
    reply: Reply,
    /// Whether the clear at its pool's deadline has been put ahead of the request.
    has_met_deadline: bool,
}

impl Held {
    /// A barrier that nobody waits for.
    fn unanswered(
        queue: Arc<WriteQueue>,
        mailbox: &Arc<Mailbox>,
        pool: Arc<PoolCell>,
        change: PoolChange,
    ) -> Self {
        let (mailbox, submission, (reply, _)) =
            (mailbox.clone(), Submission::Pool(change), oneshot::channel());
        Self { queue, mailbox, pool, submission, previous: None, reply, has_met_deadline: false }
    }
}

struct State {
    held: VecDeque<Held>,
    /// Whether a barrier is in a queue.
    is_waiting: bool,
    stager: Stager,
}

pub(super) struct Barriers {
    /// Changes when requests begin to be held, and again when the last has been let through.
    epoch: AtomicU64,
    state: Mutex<State>,
}

/// Lets a request go straight to its queue, unless a barrier has come since.
pub(super) struct Permit<'a> {
    barriers: &'a Barriers,
    epoch: u64,
}

impl Permit<'_> {
    /// Asked under the queue's lock. A barrier that comes later then finds the request in the queue.
    #[inline]
    pub(super) fn is_valid(&self) -> bool {
        self.barriers.epoch.load(SeqCst) == self.epoch
    }
}

impl Barriers {
    pub(super) fn new() -> Self {
        let state = State { held: VecDeque::new(), is_waiting: false, stager: Stager::new(0) };
        Self { epoch: AtomicU64::new(0), state: Mutex::new(state) }
    }

    /// `None` if the request has to be [held](Self::hold).
    #[inline]
    pub(super) fn permit(&self, path: &WritePath, arrival: &Arrival<'_>) -> Option<Permit<'_>> {
        let epoch = self.epoch.load(SeqCst);
        let is_free = epoch & HOLDING == 0
            && !is_barrier(arrival.submission)
            && !arrival.submission.passes_barriers()
            && !is_overdue(path, arrival.pool, arrival.submission);
        is_free.then_some(Permit { barriers: self, epoch })
    }

    /// Puts a request behind all that are held. Fails once the store has begun to close.
    #[cold]
    pub(super) fn hold(&self, path: &WritePath, arrival: Arrival<'_>, reply: Reply) -> Result<()> {
        let Arrival { queue, mailbox, pool, submission, previous, .. } = arrival;
        let (queue, mailbox, pool, submission) =
            (queue.clone(), mailbox.clone(), pool.clone(), submission.to_owned());
        self.push(
            path,
            Held { queue, mailbox, pool, submission, previous, reply, has_met_deadline: false },
        )
    }

    /// Has the log told when every request that was admitted so far is decided.
    pub(super) fn close(&self, path: &WritePath) {
        self.push_for_maintenance(path, PoolChange::Close).expect("closing is never refused");
    }

    /// Sees to it that a pool's deadline is met even if nobody uses the store.
    pub(super) fn meet_deadlines(&self, path: &WritePath) {
        let is_due = path.log.peek(|log| {
            log.health().check_running().is_ok() && log.due_clear(Stage::Decided).is_some()
        });
        if is_due && self.epoch.load(SeqCst) & HOLDING == 0 {
            // This fails only if the store has begun to close.
            _ = self.push_for_maintenance(path, PoolChange::MeetDeadlines);
        }
    }

    fn push_for_maintenance(&self, path: &WritePath, change: PoolChange) -> Result<()> {
        let pool = path.pool(Stage::Decided, "").expect("the default pool cannot be dropped");
        self.push(
            path,
            Held::unanswered(path.queues.add(), path.queues.maintenance(), pool, change),
        )
    }

    fn push(&self, path: &WritePath, request: Held) -> Result<()> {
        let mut state = self.state.lock();
        // Under this lock, no request can get behind the one that closes the store.
        if !matches!(request.submission, Submission::Pool(PoolChange::Close)) {
            path.log.peek(|log| log.health().check_open())?;
        }
        self.epoch.fetch_or(HOLDING, SeqCst);
        path.queues.bytes().add(request.submission.cost());
        state.held.push_back(request);
        let wakeups = self.let_through(path, &mut state);
        drop(state);
        wakeups.into_iter().for_each(Wakeup::deliver);
        Ok(())
    }

    /// Notes that the barrier is decided, and queues the requests that were held behind it.
    pub(super) fn end(&self, path: &WritePath) {
        let mut state = self.state.lock();
        let was_waiting = std::mem::take(&mut state.is_waiting);
        let wakeups = if was_waiting { self.let_through(path, &mut state) } else { Vec::new() };
        drop(state);
        wakeups.into_iter().for_each(Wakeup::deliver);
    }

    /// Queues held requests, up to and including the next barrier.
    fn let_through(&self, path: &WritePath, state: &mut State) -> Vec<Wakeup> {
        let mut wakeups = Vec::new();
        while !state.is_waiting {
            let Some(mut held) = state.held.pop_front() else {
                self.epoch.fetch_add(HOLDING, SeqCst);
                break;
            };
            let is_late =
                !is_barrier(&held.submission) && is_overdue(path, &held.pool, &held.submission);
            if is_late && !std::mem::replace(&mut held.has_met_deadline, true) {
                let clear = Held::unanswered(
                    held.queue.clone(),
                    &held.mailbox,
                    held.pool.clone(),
                    PoolChange::MeetDeadlines,
                );
                state.held.push_front(held);
                state.held.push_front(clear);
                continue;
            }
            let Held { queue, mailbox, pool, submission, previous, reply, .. } = held;
            path.queues.bytes().remove(submission.cost());
            if is_late {
                // The clear was refused: the log has failed, or has no room for one small record.
                let full = Error::Full { cause: Shortage::Segments };
                wakeups.push(Wakeup::Caller(reply, path.log.check_health().err().unwrap_or(full)));
                continue;
            }
            state.is_waiting = is_barrier(&submission);
            reached("a write is held behind a change to pools", || !state.is_waiting);
            let arrival = Arrival {
                queue: &queue,
                mailbox: &mailbox,
                pool: &pool,
                submission: &submission,
                previous,
                key: None,
            };
            let pushed = arrival.enqueue(path, reply, &mut state.stager, true, || true);
            if pushed.is_ok_and(|pushed| pushed.needs_post) {
                wakeups.push(Wakeup::Runner(queue, mailbox));
            }
        }
        wakeups
    }
}

/// Waking a task runs other people's code, so it waits until the lock is released.
enum Wakeup {
    Runner(Arc<WriteQueue>, Arc<Mailbox>),
    Caller(Reply, Error),
}

impl Wakeup {
    fn deliver(self) {
        match self {
            Self::Runner(queue, mailbox) => mailbox.post(queue),
            Self::Caller(reply, error) => drop(reply.send(Err(error))),
        }
    }
}

#[inline]
fn is_barrier(submission: &Submission<'_>) -> bool {
    matches!(submission, Submission::Pool(_))
}

/// Whether the deadline of one of a request's pools has passed, and the clear for it has yet to be decided.
#[inline]
fn is_overdue(path: &WritePath, pool: &PoolCell, submission: &Submission<'_>) -> bool {
    let is_overdue =
        |pool: &PoolCell| path.volume.clock.has_passed(pool.clear_at_ms(Stage::Decided));
    (is_overdue(pool) || submission.other_pools().iter().any(|(pool, _)| is_overdue(pool)))
        && !submission.is_from_peer()
}
