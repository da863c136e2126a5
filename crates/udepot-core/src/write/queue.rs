//! Write queues, and the mailboxes that tell a job runner which queues need it.
//!
//! A queue's requests are decided in order, so a request that waits holds up only those behind it.
//! Each local handle has a queue, and so has each thread that uses a blocking handle. All `Store`
//! handles share one, because a task may move to another thread between two writes of a pipeline.
//!
//! A queue is also a [`Waker`]. Whatever its first request waits for wakes it, which posts the queue
//! to the mailbox of its latest caller.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Wake, Waker};

use crossbeam_utils::CachePadded;
use udepot_log::Sequence;

use super::queued_bytes::QueuedBytes;
use super::request::{Probes, Work};
use crate::log::{Notifier, Reply, Wait};
use crate::pending::{KeyClaim, Staged};
use crate::sync::SpinLock;
use crate::trace::LockTimer;

/// An empty queue keeps room for at most this many requests.
const RETAINED_REQUESTS: usize = 1024;

pub(super) struct Request {
    pub(super) work: Work,
    /// The id of the pool.
    pub(super) pool: u32,
    pub(super) reply: Reply,
    pub(super) cost: u64,
    /// Requests of other queues that must be decided first, and then applied first.
    pub(super) after: Option<Vec<Position>>,
}

/// The end of a queue at some moment.
pub(super) struct Position {
    queue: Arc<WriteQueue>,
    requests: u64,
}

impl Position {
    /// Whether all requests up to here are decided. If not, `waker` is woken when more are.
    pub(super) fn poll_decided(&self, waker: &Waker) -> bool {
        let mut inbox = self.queue.inbox.lock();
        let is_decided = inbox.decided >= self.requests;
        if !is_decided && !inbox.waiting_queues.iter().any(|other| other.will_wake(waker)) {
            inbox.waiting_queues.push(waker.clone());
        }
        is_decided
    }
}

/// The front of a queue. Only the thread that is draining the queue has it.
#[derive(Default)]
pub(super) struct Front {
    pub(super) requests: VecDeque<Request>,
    /// The queue's next group is applied only after the log up to here.
    pub(super) follows: Sequence,
    /// The first request's wait for the log.
    pub(super) wait: Option<Arc<Wait>>,
}

struct Inbox {
    /// `None` while the queue is being drained.
    front: Option<Front>,
    /// The requests behind the front.
    requests: VecDeque<Request>,
    probes: Vec<KeyClaim>,
    pushed: u64,
    decided: u64,
    /// The queues that wait for a [`Position`] in this one.
    waiting_queues: Vec<Waker>,
    bytes: u64,
    reported_bytes: u64,
    mailbox: Arc<Mailbox>,
    is_posted: bool,
    /// Whether a thread came to drain the queue while another was at it.
    was_missed: bool,
}

pub(crate) struct WriteQueue {
    inbox: CachePadded<SpinLock<Inbox>>,
    queued_bytes: Arc<QueuedBytes>,
    /// Whether the benchmark counts the queue's lock among those that all threads share.
    is_store_wide: bool,
}

/// What the caller of [`WriteQueue::push`] has to do next.
pub(super) struct Pushed {
    /// Whether the queue has grown so much that the caller should drain it, and not wait for a runner.
    pub(super) is_long: bool,
    /// Whether the caller must post the queue to its mailbox.
    pub(super) needs_post: bool,
}

impl WriteQueue {
    pub(super) fn new(
        mailbox: Arc<Mailbox>,
        queued_bytes: Arc<QueuedBytes>,
        is_store_wide: bool,
    ) -> Arc<Self> {
        let inbox = Inbox {
            front: Some(Front::default()),
            requests: VecDeque::new(),
            probes: Vec::new(),
            pushed: 0,
            decided: 0,
            waiting_queues: Vec::new(),
            bytes: 0,
            reported_bytes: 0,
            mailbox,
            is_posted: false,
            was_missed: false,
        };
        Arc::new(Self { inbox: SpinLock::new(inbox).into(), queued_bytes, is_store_wide })
    }

    /// Adds a request, which `wants_runner` unless the caller is going to drain the queue. The reply
    /// comes back if `is_current` says under the queue's lock that the request is out of date.
    /// The probes are taken either way, since other writes of their keys may wait for them.
    #[inline]
    pub(super) fn push(
        &self,
        (mut request, probes): (Request, Probes),
        mailbox: &Arc<Mailbox>,
        wants_runner: bool,
        is_current: impl FnOnce() -> bool,
    ) -> Result<Pushed, Reply> {
        let (mut inbox, _timer) = (self.inbox.lock(), self.is_store_wide.then(LockTimer::start));
        if !Arc::ptr_eq(&inbox.mailbox, mailbox) {
            inbox.mailbox = mailbox.clone();
        }
        inbox.probes.extend(probes);
        if !is_current() {
            drop(inbox);
            return Err(request.reply);
        }
        // Under the lock, the order of turns on a key agrees with the order in the queue.
        request.work.take_turns();
        (inbox.pushed, inbox.bytes) = (inbox.pushed + 1, inbox.bytes + request.cost);
        inbox.requests.push_back(request);
        let unreported = inbox.bytes - inbox.reported_bytes;
        let is_long = unreported >= self.queued_bytes.reporting_step();
        if is_long {
            self.queued_bytes.add(unreported);
            inbox.reported_bytes = inbox.bytes;
        }
        let needs_post = wants_runner && !std::mem::replace(&mut inbox.is_posted, true);
        Ok(Pushed { is_long, needs_post })
    }

    /// Times a drain of the queue that all `Store` handles share, since only one thread can be at it.
    #[inline]
    pub(super) fn drain_timer(&self) -> Option<LockTimer> {
        self.is_store_wide.then(LockTimer::start)
    }

    /// The queue's end as it is now.
    pub(super) fn end(self: Arc<Self>) -> Position {
        let requests = self.inbox.lock().pushed;
        Position { queue: self, requests }
    }

    /// Gives the probes to the runner that has found the queue in its mailbox.
    pub(super) fn take_probes(&self, into: &mut Vec<KeyClaim>) {
        let mut inbox = self.inbox.lock();
        inbox.is_posted = false;
        std::mem::swap(&mut inbox.probes, into);
        // These writes will be ready together, and their buffer can be a commit if no others join it.
        if let Some(Request { work: Work::Write(_, write), .. }) =
            inbox.requests.back().filter(|_| !into.is_empty())
        {
            write.staged.iter().for_each(Staged::end_buffer);
        }
    }

    /// All requests, unless another thread has them. That thread then posts the queue again.
    #[inline]
    pub(super) fn begin_drain(&self) -> Option<Front> {
        let inbox = &mut *self.inbox.lock();
        inbox.was_missed = inbox.front.is_none();
        let mut front = inbox.front.take()?;
        match front.requests.is_empty() {
            true => std::mem::swap(&mut front.requests, &mut inbox.requests),
            false => front.requests.append(&mut inbox.requests),
        }
        Some(front)
    }

    /// Takes back the front, from which so many `requests` of this `cost` were decided.
    #[inline]
    pub(super) fn end_drain(self: &Arc<Self>, mut front: Front, (requests, cost): (u64, u64)) {
        if front.requests.is_empty() {
            front.requests.shrink_to(RETAINED_REQUESTS);
        }
        let mut inbox = self.inbox.lock();
        inbox.front = Some(front);
        (inbox.decided, inbox.bytes) = (inbox.decided + requests, inbox.bytes - cost);
        if inbox.bytes < inbox.reported_bytes {
            self.queued_bytes.remove(inbox.reported_bytes - inbox.bytes);
            inbox.reported_bytes = inbox.bytes;
        }
        let waiting_queues =
            if requests > 0 { std::mem::take(&mut inbox.waiting_queues) } else { Vec::new() };
        let was_missed = std::mem::take(&mut inbox.was_missed);
        drop(inbox);
        waiting_queues.into_iter().for_each(Waker::wake);
        if was_missed {
            self.wake_by_ref();
        }
    }

    /// Gives the queue to `maintenance` until its next write, if it waits for a runner.
    pub(super) fn hand_over_if_posted(self: Arc<Self>, maintenance: &Arc<Mailbox>) {
        let mut inbox = self.inbox.lock();
        if inbox.is_posted {
            inbox.mailbox = maintenance.clone();
            drop(inbox);
            maintenance.post(self);
        }
    }

    /// Drops every request, for a store that is gone.
    pub(super) fn clear(&self) {
        use std::mem::take;
        let mut inbox = self.inbox.lock();
        let front = inbox.front.as_mut().map(take);
        let all = (
            front,
            take(&mut inbox.requests),
            take(&mut inbox.probes),
            take(&mut inbox.waiting_queues),
        );
        drop(inbox);
        drop(all);
    }
}

impl Wake for WriteQueue {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut inbox = self.inbox.lock();
        if !std::mem::replace(&mut inbox.is_posted, true) {
            let mailbox = inbox.mailbox.clone();
            drop(inbox);
            mailbox.post(self.clone());
        }
    }
}

/// The queues that one job runner has to visit.
pub(crate) struct Mailbox {
    notifier: Arc<Notifier>,
    queues: SpinLock<Vec<Arc<WriteQueue>>>,
    /// Gets the queues once the runner has stopped. Maintenance has no successor.
    successor: Option<Arc<Mailbox>>,
}

impl Mailbox {
    pub(super) fn for_maintenance(notifier: Arc<Notifier>) -> Arc<Self> {
        Arc::new(Self { notifier, queues: SpinLock::default(), successor: None })
    }

    pub(super) fn new(maintenance: &Arc<Self>) -> Arc<Self> {
        let (notifier, queues) = Default::default();
        Arc::new(Self { notifier, queues, successor: Some(maintenance.clone()) })
    }

    #[inline]
    pub(super) fn notifier(&self) -> &Arc<Notifier> {
        &self.notifier
    }

    pub(super) fn post(&self, queue: Arc<WriteQueue>) {
        let mut queues = self.queues.lock();
        if let Some(successor) = self.successor.as_ref().filter(|_| self.notifier.is_stopped()) {
            drop(queues);
            return successor.post(queue);
        }
        queues.push(queue);
        drop(queues);
        self.notifier.notify();
    }

    /// Swaps the posted queues for the empty list `into`.
    pub(super) fn take(&self, into: &mut Vec<Arc<WriteQueue>>) {
        std::mem::swap(&mut *self.queues.lock(), into);
    }

    /// Passes the posted queues on. The notifier has been stopped, so later ones follow by themselves.
    pub(super) fn pass_on(&self) {
        let queues = std::mem::take(&mut *self.queues.lock());
        if let Some(successor) = &self.successor {
            queues.into_iter().for_each(|queue| successor.post(queue));
        }
    }
}
