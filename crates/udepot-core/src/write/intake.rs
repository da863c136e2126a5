//! How a request enters a write queue.
//!
//! A key is hashed with its pool's id, and a clear changes that id. So a change to pools is a
//! *barrier*: it waits for every request that was queued before it, and later requests are *held*
//! here, in order, until it is decided. A request in a queue therefore never has an outdated id.
//! Closing is a barrier too.
//!
//! While no barrier is under way, a write only reads the intake's epoch and takes no lock of it.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::task::Wake;

use super::drain::drain_now;
use super::queue::{Position, Pushed, QueuedBytes, Request};
use super::request::{Preparer, Probes, Work};
use super::thread_state::ThreadState;
use super::{Mailbox, PoolChange, Submission, WritePath, WriteQueue};
use crate::log::{Answer, Notifier, Reply};
use crate::pending::Stager;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU64, Ordering::SeqCst};
use crate::trace::reached;
use crate::volume::{PoolCell, Stage};
use crate::{Durability, Error, Result, Shortage};

/// Whose request it is.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    /// `None` is the queue of the calling thread's blocking calls.
    pub(crate) queue: Option<&'a Arc<WriteQueue>>,
    /// The mailbox of the job runner that does the caller's I/O.
    pub(crate) mailbox: &'a Arc<Mailbox>,
    /// Whether the request follows what the calling thread put into other queues. A simulation turns
    /// that off, since one thread plays all.
    pub(crate) keeps_thread_order: bool,
}

/// A request on its way into a queue.
struct Entering<'a> {
    queue: &'a Arc<WriteQueue>,
    mailbox: &'a Arc<Mailbox>,
    pool: &'a Arc<PoolCell>,
    submission: &'a Submission<'a>,
    /// The queue of the thread's last write, if that was another.
    previous: Option<&'a Weak<WriteQueue>>,
}

/// A request that waits behind a barrier, or is one.
struct Held {
    queue: Arc<WriteQueue>,
    mailbox: Arc<Mailbox>,
    pool: Arc<PoolCell>,
    submission: Submission<'static>,
    previous: Option<Weak<WriteQueue>>,
    reply: Reply,
    /// Whether the clear at its pool's deadline has been put ahead of it.
    has_met_deadline: bool,
}

struct Holding {
    requests: VecDeque<Held>,
    has_barrier: bool,
    stager: Stager,
}

pub(super) struct Intake {
    /// Odd while requests are held. It changes with each barrier.
    epoch: AtomicU64,
    holding: Mutex<Holding>,
    queues: Mutex<Vec<Weak<WriteQueue>>>,
    queued_bytes: Arc<QueuedBytes>,
    maintenance: Arc<Mailbox>,
    /// Stands for the store in each [`ThreadState`].
    identity: Arc<()>,
}

impl Intake {
    pub(super) fn new(maintenance: Arc<Notifier>, limit_bytes: u64) -> Self {
        let holding =
            Holding { requests: VecDeque::new(), has_barrier: false, stager: Stager::new(0) };
        Self {
            epoch: AtomicU64::new(0),
            holding: Mutex::new(holding),
            queues: Mutex::default(),
            queued_bytes: Arc::new(QueuedBytes::new(limit_bytes)),
            maintenance: Mailbox::for_maintenance(maintenance),
            identity: Arc::default(),
        }
    }

    pub(super) fn maintenance(&self) -> &Arc<Mailbox> {
        &self.maintenance
    }

    pub(super) fn new_queue(&self) -> Arc<WriteQueue> {
        let queue = WriteQueue::new(self.maintenance.clone(), self.queued_bytes.clone());
        self.queues.lock().push(Arc::downgrade(&queue));
        queue
    }

    /// The queues that exist. One that has requests is kept alive by whatever it waits for.
    fn queues(&self) -> Vec<Arc<WriteQueue>> {
        let mut queues = self.queues.lock();
        queues.retain(|queue| queue.strong_count() > 0);
        queues.iter().filter_map(Weak::upgrade).collect()
    }

    #[inline]
    pub(super) fn submit(
        &self,
        path: &WritePath,
        caller: Caller<'_>,
        pool: &Arc<PoolCell>,
        submission: &Submission<'_>,
    ) -> Result<Answer> {
        self.check_admissible(path, submission)?;
        let blocking_queue;
        let queue = match caller.queue {
            Some(queue) => queue,
            None => {
                let find = |thread: &mut ThreadState| thread.blocking_queue(|| self.new_queue());
                blocking_queue = ThreadState::with(&self.identity, find);
                &blocking_queue
            }
        };
        let (mailbox, (reply, answer)) = (caller.mailbox, oneshot::channel());
        // Under `buffer` a write is answered once it is decided, and need not wait for a runner.
        let is_urgent = path.durability == Durability::Buffer || submission.follows_read();
        let (previous, pushed) = ThreadState::with(&self.identity, |thread| {
            let previous = thread.switch_to(queue).filter(|_| caller.keeps_thread_order);
            let entering =
                Entering { queue, mailbox, pool, submission, previous: previous.as_ref() };
            let epoch = self.epoch.load(SeqCst);
            let pushed = match epoch % 2 == 1 || is_barrier(submission) || is_overdue(path, pool) {
                true => Err(reply),
                false => {
                    let is_current = || self.epoch.load(SeqCst) == epoch;
                    self.enter(path, &entering, reply, thread.stager(), !is_urgent, is_current)
                }
            };
            (previous, pushed)
        });
        match pushed {
            Ok(Pushed { is_long, needs_post }) => {
                if needs_post {
                    mailbox.post(queue.clone());
                }
                if is_long || is_urgent {
                    drain_now(path, queue, mailbox.notifier());
                }
            }
            Err(reply) => {
                // The attempt may have left probes in the queue.
                queue.wake_by_ref();
                let (queue, mailbox, pool) = (queue.clone(), mailbox.clone(), pool.clone());
                let (submission, has_met_deadline) = (submission.to_owned(), false);
                self.hold(
                    path,
                    Held { queue, mailbox, pool, submission, previous, reply, has_met_deadline },
                )?;
            }
        }
        Ok(answer)
    }

    #[inline]
    fn check_admissible(&self, path: &WritePath, submission: &Submission<'_>) -> Result<()> {
        // A reader who waits for a clear is not turned away because writers are.
        if matches!(submission, Submission::Pool(PoolChange::MeetDeadlines)) {
            return path.log.peek(|log| log.health().check_running());
        }
        path.log.check_writable()?;
        match self.queued_bytes.exceeded_limit() {
            Some(limit) if submission.cost() > 0 => Err(Error::Overloaded { limit }),
            _ => Ok(()),
        }
    }

    /// Claims the request's keys, stages its values and pushes it, as [`WriteQueue::push`] does.
    #[inline]
    fn enter(
        &self,
        path: &WritePath,
        &Entering { queue, mailbox, pool, submission, previous }: &Entering<'_>,
        reply: Reply,
        stager: &mut Stager,
        wants_runner: bool,
        is_current: impl FnOnce() -> bool,
    ) -> Result<Pushed, Reply> {
        let mut after = previous.map(|other| Vec::from_iter(other.upgrade().map(WriteQueue::end)));
        let id = pool.id(Stage::Decided);
        let (volume, claims) = (&*path.volume, &path.claims);
        let (id, (work, probes)) = match (submission, id) {
            (Submission::Pool(change), _) => {
                after = Some(self.ends_of_all_but(queue));
                (0, (Work::Pool(pool.clone(), change.clone()), Probes::new()))
            }
            (_, Err(gone)) => (0, (Work::Refusal(gone), Probes::new())),
            (Submission::Write(write), Ok(id)) => {
                (id, Preparer::new(volume, claims, stager, id).write(write))
            }
            (Submission::Batch { writes, reveals }, Ok(id)) => {
                (id, Preparer::new(volume, claims, stager, id).batch(writes, *reveals))
            }
        };
        let wants_runner = wants_runner || !probes.is_empty();
        let request = Request { work, pool: id, reply, cost: submission.cost(), after };
        queue.push((request, probes), mailbox, wants_runner, is_current)
    }

    fn ends_of_all_but(&self, own: &Arc<WriteQueue>) -> Vec<Position> {
        self.queues()
            .into_iter()
            .filter(|queue| !Arc::ptr_eq(queue, own))
            .map(WriteQueue::end)
            .collect()
    }

    /// Puts a request behind all that are held, and lets through those that need not wait.
    #[cold]
    fn hold(&self, path: &WritePath, request: Held) -> Result<()> {
        let mut holding = self.holding.lock();
        // Under this lock, no request can get behind the one that closes the store.
        let is_close = matches!(request.submission, Submission::Pool(PoolChange::Close));
        if !is_close {
            path.log.peek(|log| log.health().check_open())?;
        }
        self.epoch.fetch_or(1, SeqCst);
        self.queued_bytes.add(request.submission.cost());
        holding.requests.push_back(request);
        let queues = self.let_through(path, &mut holding);
        drop(holding);
        queues.into_iter().for_each(Posting::finish);
        Ok(())
    }

    /// Notes that the barrier is decided, and queues the requests that were held behind it.
    pub(super) fn end_barrier(&self, path: &WritePath) {
        let mut holding = self.holding.lock();
        holding.has_barrier = false;
        let queues = self.let_through(path, &mut holding);
        drop(holding);
        queues.into_iter().for_each(Posting::finish);
    }

    /// Queues held requests, up to and including the next barrier.
    fn let_through(&self, path: &WritePath, holding: &mut Holding) -> Vec<Posting> {
        let mut postings = Vec::new();
        while !holding.has_barrier {
            let Some(mut held) = holding.requests.pop_front() else {
                self.epoch.fetch_add(1, SeqCst);
                break;
            };
            let is_late = !is_barrier(&held.submission) && is_overdue(path, &held.pool);
            if is_late && !std::mem::replace(&mut held.has_met_deadline, true) {
                let clear = held.clear_at_deadline();
                holding.requests.push_front(std::mem::replace(&mut held, clear));
            } else if is_late {
                // Only a log without room for one small record refuses a clear.
                postings.push(Posting::Refusal(held.reply, path.log.check_health().err()));
                self.queued_bytes.remove(held.submission.cost());
                continue;
            }
            let Held { queue, mailbox, pool, submission, previous, reply, .. } = held;
            self.queued_bytes.remove(submission.cost());
            holding.has_barrier = is_barrier(&submission);
            reached("a write is held behind a change to pools", || !holding.has_barrier);
            let (submission, previous) = (&submission, previous.as_ref());
            let entering =
                Entering { queue: &queue, mailbox: &mailbox, pool: &pool, submission, previous };
            let pushed = self.enter(path, &entering, reply, &mut holding.stager, true, || true);
            if pushed.is_ok_and(|pushed| pushed.needs_post) {
                postings.push(Posting::Queue(queue, mailbox));
            }
        }
        postings
    }

    /// A barrier that maintenance carries out, and that nobody waits for.
    fn hold_for_maintenance(&self, path: &WritePath, change: PoolChange) -> Result<()> {
        let held = Held {
            queue: self.new_queue(),
            mailbox: self.maintenance.clone(),
            pool: path.pool(Stage::Decided, "").expect("the default pool cannot be dropped"),
            submission: Submission::Pool(change),
            previous: None,
            reply: oneshot::channel().0,
            has_met_deadline: false,
        };
        self.hold(path, held)
    }

    /// Tells the log when every request that was admitted so far is decided.
    pub(super) fn close(&self, path: &WritePath) {
        self.hold_for_maintenance(path, PoolChange::Close).expect("closing is never refused");
    }

    /// Takes over the queues whose runners have not come, and meets the deadlines of idle pools.
    pub(super) fn tick(&self, path: &WritePath) {
        self.queues().into_iter().for_each(|queue| queue.hand_over_if_posted(&self.maintenance));
        let is_due = path.log.peek(|log| {
            log.health().check_running().is_ok() && log.due_clear(Stage::Decided).is_some()
        });
        if is_due && self.epoch.load(SeqCst) % 2 == 0 {
            // This fails only if the store has begun to close.
            _ = self.hold_for_maintenance(path, PoolChange::MeetDeadlines);
        }
    }

    /// Drops every request, so that its caller gets an error.
    pub(super) fn abandon(&self) {
        let held = std::mem::take(&mut self.holding.lock().requests);
        drop(held);
        self.queues().iter().for_each(|queue| queue.abandon());
    }
}

/// A queue and what it waits for keep each other alive, so the store has to part them.
impl Drop for Intake {
    fn drop(&mut self) {
        self.abandon();
        self.maintenance.pass_on();
    }
}

impl Held {
    /// The barrier that has to come before this request, because its pool's deadline has passed.
    fn clear_at_deadline(&self) -> Self {
        Self {
            queue: self.queue.clone(),
            mailbox: self.mailbox.clone(),
            pool: self.pool.clone(),
            submission: Submission::Pool(PoolChange::MeetDeadlines),
            previous: None,
            reply: oneshot::channel().0,
            has_met_deadline: true,
        }
    }
}

/// What is left to do for a request that was let through. It wakes a task, so it is done unlocked.
enum Posting {
    Queue(Arc<WriteQueue>, Arc<Mailbox>),
    /// The error is the log's failure, if that is the cause.
    Refusal(Reply, Option<Error>),
}

impl Posting {
    fn finish(self) {
        match self {
            Self::Queue(queue, mailbox) => mailbox.post(queue),
            Self::Refusal(reply, failure) => {
                drop(reply.send(Err(failure.unwrap_or(Error::Full { cause: Shortage::Segments }))));
            }
        }
    }
}

#[inline]
fn is_barrier(submission: &Submission<'_>) -> bool {
    matches!(submission, Submission::Pool(_))
}

/// Whether the pool's deadline has passed, and the clear for it has yet to be decided.
#[inline]
fn is_overdue(path: &WritePath, pool: &PoolCell) -> bool {
    path.volume.clock.has_passed(pool.clear_at_ms(Stage::Decided))
}
