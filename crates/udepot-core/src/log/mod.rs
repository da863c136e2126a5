//! The write path, as a state machine that does no I/O and waits for nothing.
//!
//! A write is *admitted* to a queue, *decided* (its condition, space and number), *written* with
//! its commit, and *durable* after a flush. It *lands*, which makes it visible in the index, when
//! it is durable under `sync`, and when it is written otherwise.
//!
//! Every stage keeps the order of the one before. So the index, the usage table and what a crash leaves
//! are each a prefix of one history.

mod admit;
mod append;
mod batch;
mod bell;
mod decide;
mod flights;
mod grow;
mod itinerary;
mod jobs;
#[cfg(feature = "plugins")]
mod kept;
mod land;
mod lanes;
mod large;
mod lease;
#[cfg(feature = "plugins")]
mod ordering;
mod pools;
mod relocate;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use slab::Slab;
use udepot_io::Device;
use udepot_log::seal::Seal;
use udepot_log::{Catalog, Location, Sequence, Space, Usage, UsageTable};

use crate::volume::{PoolCell, Volume};
use crate::{Durability, Error, Result, Shortage, Version};
use admit::Queued;
pub(crate) use admit::{Caller, Guard, Intent, Look};
use append::{Draft, Submitted};
pub(crate) use batch::Member;
pub(crate) use bell::Bell;
use flights::Flights;
pub(crate) use flights::Knowledge;
use itinerary::Itinerary;
pub(crate) use itinerary::{ScanId, Sighting};
pub(crate) use jobs::{Completion, Job};
use land::Barrier;
use lanes::Lanes;
pub(crate) use lease::Lease;
#[cfg(feature = "plugins")]
pub(crate) use ordering::Ordering;
pub(crate) use pools::Order;
pub(crate) use relocate::{Cargo, Move};

/// What became of a write.
#[derive(Debug)]
pub(crate) enum Outcome {
    Stored(Version),
    Deleted {
        existed: bool,
    },
    /// Each member's version afterwards.
    Batched(Vec<Option<Version>>),
    Pool(Arc<PoolCell>),
    /// The key changed after the caller read it.
    Conflict,
    /// What a barrier waited for has happened.
    Passed,
}

pub(crate) type Reply = oneshot::Sender<Result<Outcome>>;
pub(crate) type Answer = oneshot::Receiver<Result<Outcome>>;

/// Replies and wake-ups run other people's code, so they are delivered outside the lock.
#[derive(Default)]
pub(crate) struct Outbox {
    replies: Vec<(Reply, Result<Outcome>)>,
    wakers: Vec<Waker>,
    bells: smallvec::SmallVec<[Arc<Bell>; 2]>,
}

impl Outbox {
    #[inline]
    pub(crate) fn deliver(self) {
        // The caller may have dropped its future.
        self.replies.into_iter().for_each(|(reply, result)| drop(reply.send(result)));
        self.wakers.into_iter().for_each(Waker::wake);
        self.bells.iter().for_each(|bell| bell.ring());
    }
}

/// How far a stage has come.
#[derive(Clone, Copy, Debug)]
struct Mark {
    sequence: Sequence,
    /// The latest of the store's times that was logged.
    time_ms: u64,
    /// The bytes of all commits up to here, from the cut of the checkpoint that was loaded.
    bytes: u64,
}

impl Mark {
    fn advance_to(&mut self, other: Self) {
        self.sequence = self.sequence.max(other.sequence);
        self.time_ms = self.time_ms.max(other.time_ms);
        self.bytes = self.bytes.max(other.bytes);
    }
}

/// What recovery hands over. All of it is durable.
pub(crate) struct Start {
    pub(crate) usage_table: UsageTable,
    pub(crate) space: Space,
    pub(crate) opening: u32,
    pub(crate) floor: Sequence,
    pub(crate) lease: Lease,
    pub(crate) time_ms: u64,
    /// How often an idle store notes the time on the device.
    pub(crate) heartbeat_ms: Option<u64>,
    pub(crate) tail_bytes: u64,
    pub(crate) capacity_bytes: u64,
    /// Why nothing may be written.
    pub(crate) refusal: Option<Error>,
}

pub(crate) struct Log {
    pub(crate) volume: Arc<Volume>,
    pub(crate) durability: Durability,
    /// Whether each commit is its own flush. Flushes then serve only what is outside the log.
    writes_durably: bool,
    opening: u32,
    pub(crate) capacity_bytes: u64,
    /// The segments, as of the last commit that landed.
    pub(crate) usage_table: UsageTable,
    pub(crate) space: Space,

    queue: VecDeque<Queued>,
    queued_bytes: u64,
    /// What the head of the queue waits for from the cleaner.
    need: Option<Shortage>,
    /// For a quota, the bits of the pool.
    pub(crate) needy_pool: u64,
    flights: Flights,
    /// Fingerprints whose unreadable record is replaced or dropped by one that has not landed.
    condemned: Vec<(u64, Location)>,
    cells: pools::Cells,
    holds: large::Holds,
    scans: Slab<Itinerary>,
    #[cfg(feature = "plugins")]
    orderings: ordering::Orderings,
    #[cfg(feature = "plugins")]
    pub(crate) kept: kept::Kept,
    /// The capacities that were asked for.
    growths: VecDeque<(u64, Reply)>,

    /// As of the last write that was decided, like the next four.
    usage: Usage,
    pub(crate) catalog: Catalog,
    lanes: Lanes,
    last: Sequence,
    drawn: Sequence,
    lease: Lease,
    /// The last write of a user.
    last_of_users: Sequence,
    /// The last change to a pool.
    last_of_pools: Sequence,
    /// The last that set or cancelled a deadline.
    last_of_deadlines: Sequence,
    /// The last batch that has landed.
    pub(crate) last_batch: Sequence,
    /// The effects in the draft and in the submitted commits.
    unlanded: u64,
    draft: Option<Draft>,
    submitted: VecDeque<Submitted>,

    /// The bytes of users' commits since the opening, and those of them that are padding.
    pub(crate) user_bytes: u64,
    pub(crate) padding_bytes: u64,
    closed_commits: Mark,
    written: Mark,
    durable: Mark,
    jobs: jobs::Schedule,
    /// Replies that wait for their number to land, in order.
    awaiting: VecDeque<(Sequence, Reply, Result<Outcome>)>,
    barriers: Vec<Barrier>,

    failure: Option<Arc<Error>>,
    /// Why users' writes are refused although the log can still be written.
    lost_file: Option<Arc<Error>>,
    heartbeat_ms: Option<u64>,
    ticks: u64,
    closing: bool,
    /// Rises whenever maintenance may have something to do.
    events: u64,
    watchers: Vec<Waker>,
    outbox: Outbox,
}

impl Log {
    pub(crate) fn new(volume: Arc<Volume>, durability: Durability, start: Start) -> Self {
        let Start {
            usage_table, space, opening, floor, time_ms, tail_bytes, capacity_bytes, ..
        } = start;
        let mark = Mark { sequence: usage_table.last(), time_ms, bytes: tail_bytes };
        Self {
            writes_durably: durability == Durability::Sync
                && volume.array.devices().all(Device::has_durable_writes),
            volume,
            durability,
            opening,
            capacity_bytes,
            queue: VecDeque::new(),
            queued_bytes: 0,
            need: None,
            needy_pool: 0,
            flights: Flights::default(),
            condemned: Vec::new(),
            cells: pools::Cells::new(usage_table.catalog()),
            holds: large::Holds::default(),
            scans: Slab::new(),
            #[cfg(feature = "plugins")]
            orderings: ordering::Orderings::new(),
            #[cfg(feature = "plugins")]
            kept: kept::Kept::default(),
            growths: VecDeque::new(),
            usage: usage_table.usage(),
            catalog: usage_table.catalog().clone(),
            lanes: Lanes::new(&usage_table),
            last: usage_table.last(),
            drawn: floor,
            lease: start.lease,
            last_of_users: usage_table.last(),
            last_of_pools: usage_table.last(),
            last_of_deadlines: usage_table.last(),
            last_batch: usage_table.last(),
            unlanded: 0,
            draft: None,
            submitted: VecDeque::new(),
            user_bytes: 0,
            padding_bytes: 0,
            closed_commits: mark,
            written: mark,
            durable: mark,
            jobs: jobs::Schedule::new(mark.sequence),
            awaiting: VecDeque::new(),
            barriers: Vec::new(),
            failure: start.refusal.map(Arc::new),
            lost_file: None,
            heartbeat_ms: start.heartbeat_ms,
            ticks: 0,
            closing: false,
            events: 0,
            watchers: Vec::new(),
            outbox: Outbox::default(),
            usage_table,
            space,
        }
    }

    #[inline]
    pub(crate) fn take_outbox(&mut self) -> Outbox {
        self.call_takers();
        std::mem::take(&mut self.outbox)
    }

    /// A number that nothing else has or will have.
    pub(crate) fn draw(&mut self) -> Sequence {
        self.drawn.0 += 1;
        if self.drawn == self.lease.renewal() {
            self.notify();
        }
        self.drawn
    }

    /// Whether the lease has numbers for one more write. If not, an event follows its renewal.
    #[inline]
    pub(crate) fn has_numbers(&self) -> bool {
        self.lease.allows(self.drawn) || self.failure.is_some()
    }

    /// The lease that the superblock should record now, if the present one is half used.
    pub(crate) fn next_lease(&self) -> Option<Lease> {
        (self.drawn >= self.lease.renewal()).then(|| self.lease.next(self.drawn))
    }

    /// Starts on a lease that is durable.
    pub(crate) fn renew(&mut self, lease: Lease) {
        self.lease = lease;
        self.decide_queued();
        self.notify();
    }

    /// Whether every write that was decided has landed.
    pub(crate) fn is_settled(&self) -> bool {
        self.usage_table.last() == self.last
    }

    /// Changes whenever a user's write is decided and logged.
    pub(crate) fn last_of_users(&self) -> Sequence {
        self.last_of_users
    }

    /// The bytes of log that have been written, counted from no particular start.
    pub(crate) fn written_bytes(&self) -> u64 {
        self.written.bytes
    }

    /// What may be said on the device: how far the log is durable, and the time.
    pub(crate) fn seal(&self) -> Seal {
        Seal { durable: self.durable.sequence, time_ms: self.volume.clock.now().store_ms }
    }

    /// How much is taken, by all that was decided.
    pub(crate) fn usage(&self) -> Usage {
        self.usage
    }

    /// The entries that the next checkpoint may have to hold.
    pub(crate) fn most_entries(&self) -> u64 {
        self.usage.entries().max(self.usage_table.usage().entries())
    }

    pub(crate) fn check_health(&self) -> Result<()> {
        match &self.failure {
            None => Ok(()),
            Some(cause) if matches!(**cause, Error::OpenedReadOnly) => Err(Error::OpenedReadOnly),
            Some(cause) => Err(Error::ReadOnly { cause: cause.clone() }),
        }
    }

    /// Whether the log takes records, although they may never be found again.
    pub(super) fn check_running(&self) -> Result<()> {
        if self.closing { Err(Error::Closed) } else { self.check_health() }
    }

    /// Whether the store's files are where the next opening will look for them.
    pub(crate) fn check_files(&self) -> Result<()> {
        self.lost_file.clone().map_or(Ok(()), |cause| Err(Error::ReadOnly { cause }))
    }

    /// Whether users' writes are taken.
    pub(crate) fn check_writable(&self) -> Result<()> {
        self.check_running()?;
        self.check_files()
    }

    /// Refuses users' writes while a file is not at its path. What was admitted is still written,
    /// so that reads and backups stay whole.
    pub(crate) fn set_lost_file(&mut self, cause: Option<Error>) {
        match (&self.lost_file, &cause) {
            (None, Some(cause)) => tracing::error!("the store refuses writes: {cause}"),
            (Some(_), None) => tracing::warn!("the store's files are back: it takes writes again"),
            _ => {}
        }
        self.lost_file = cause.map(Arc::new);
    }

    /// How often the log has been [ticked](Self::tick).
    pub(crate) fn ticks(&self) -> u64 {
        self.ticks
    }

    /// Admits no more writes. Those in the queue are still carried out.
    pub(crate) fn begin_closing(&mut self) {
        self.closing = true;
        self.notify();
    }

    /// Whether the store is closing, and no write is left to decide.
    pub(crate) fn is_drained(&self) -> bool {
        self.closing && self.queue.is_empty() && self.growths.is_empty()
    }

    /// Stops all writing for good. What was decided stays, for readers under `buffer`.
    #[cold]
    pub(crate) fn fail(&mut self, error: Error) {
        let cause = self.failure.get_or_insert_with(|| {
            tracing::error!("{error}: the store refuses writes until it is reopened");
            Arc::new(error)
        });
        let refusal = Error::ReadOnly { cause: cause.clone() };
        let queued = self.queue.drain(..).map(|queued| queued.reply);
        let waiting = queued.chain(self.growths.drain(..).map(|(_, reply)| reply));
        self.outbox.replies.extend(waiting.map(|reply| (reply, Err(refusal.clone()))));
        self.need = None;
        self.fail_waiters();
        self.notify();
    }

    /// As [`fail`](Self::fail), when the jobs that are running may never be finished.
    pub(crate) fn abandon(&mut self, error: Error) {
        self.jobs.running = 0;
        self.fail(error);
    }

    /// A caller is answered only once no job is running, since its thread may be driving one.
    fn fail_waiters(&mut self) {
        let Some(error) = self.failure.as_deref().filter(|_| self.jobs.running == 0) else {
            return;
        };
        let waiting = self.awaiting.drain(..).map(|(_, reply, _)| reply);
        let waiting = waiting.chain(self.barriers.drain(..).map(|barrier| barrier.reply));
        self.outbox.replies.extend(waiting.map(|reply| (reply, Err(error.clone()))));
    }

    pub(crate) fn events(&self) -> u64 {
        self.events
    }

    /// Has `waker` woken at the next event.
    pub(crate) fn watch(&mut self, waker: &Waker) {
        if !self.watchers.iter().any(|watcher| watcher.will_wake(waker)) {
            self.watchers.push(waker.clone());
        }
    }

    pub(crate) fn notify(&mut self) {
        self.events += 1;
        self.outbox.wakers.append(&mut self.watchers);
    }
}
