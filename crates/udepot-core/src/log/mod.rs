//! The log: the one order of all writes, as a state machine that does no I/O and waits for nothing.
//!
//! This is the only part of the write path that all threads share, and it is under
//! [one lock](SharedLog). So it works on *groups* of records, and never on a key or a value. A
//! group passes through these steps:
//!
//! 1. [`reserve`](Log::reserve) checks the space, and gives the group its numbers and its place in
//!    the *open commit*.
//! 2. The writer completes its records outside the lock, and [fills](Log::fill) that place.
//! 3. When a commit is closed and filled, some thread [takes the job](Log::take_jobs) of writing it.
//! 4. When the commit is durable, some thread takes the job of *applying* it to the index. Under
//!    `write` and `buffer`, and for a [deferred](GroupSummary::defer) commit, being written is enough.
//!    Commits that do not depend on each other are applied in parallel.
//! 5. Applied commits are *retired* in order: the usage table takes them in, and their replies go out.
//!
//! What a crash leaves, and what the usage table holds, are therefore each a prefix of one history.
//!
//! Each of the modules below keeps the state of one job. [`Log`] itself admits groups and retires
//! commits, which are the two steps that change the [`Accounts`]. The [`Pipeline`] has the steps in
//! between. "Applied up to" a number always means that all commits up to there are retired too.

mod accounts;
mod commits;
mod cuts;
mod entries;
mod events;
mod flushes;
mod group;
mod growth;
mod health;
mod jobs;
mod lanes;
mod large;
mod lease;
mod notifier;
mod order_room;
mod outbox;
mod pipeline;
mod ranges;
mod replicate;
mod shared;
mod waiters;

use std::sync::Arc;
use std::task::Waker;

use udepot_log::catalog_record::CatalogRecord;
use udepot_log::large::Chunk;
use udepot_log::seal::Seal;
use udepot_log::stamp::Stamp;
use udepot_log::{
    Catalog, CatalogChange, HeldBytes, Location, Sequence, Space, SpacePriority, Stream, Usage,
    UsageTable,
};

use crate::budget::MAX_BACKLOG_BYTES;
use crate::pending::ReadSet;
use crate::snapshot::{Opening, Snapshots};
use crate::trace::reached;
use crate::volume::{Key, Stage, Volume};
use crate::{Durability, Error, Result, Shortage};
pub(crate) use accounts::Accounts;
use accounts::Demand;
pub(crate) use commits::Contents;
use cuts::Cuts;
use entries::Entries;
pub use entries::{Logged, Recovered, Role};
use events::Events;
use group::Origin;
pub(crate) use group::{FilledGroup, GroupSummary, Slot};
use growth::GrowthRequests;
use health::Health;
pub(crate) use jobs::{Completion, Job};
use large::LargeValues;
pub(crate) use large::UploadStep;
pub(crate) use lease::Lease;
use lease::Sequencer;
pub(crate) use notifier::Notifier;
pub(crate) use order_room::OrderRoom;
use outbox::Outbox;
pub(crate) use outbox::{Answer, Outcome, Reply, outcome};
use pipeline::Pipeline;
use ranges::WatchedRanges;
pub(crate) use replicate::{Proposal, stamp_bytes, stamp_record};
pub(crate) use shared::SharedLog;
use waiters::{Reason, Waiters};
pub(crate) use waiters::{Refusal, Wait};

/// What the store keeps of a record until it is applied, roughly.
const PENDING_RECORD_BYTES: u64 = 512;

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
    /// `None` unless the store is opened as a replica.
    pub(crate) entries: Option<Recovered>,
}

/// A group of users' writes that asks for its place in the log.
pub(crate) struct Reservation<'a> {
    pub(crate) group: &'a GroupSummary,
    /// The id of the pool whose quota counts.
    pub(crate) pool: u32,
    pub(crate) upload: Option<UploadStep>,
    /// The stamp that the group starts with, if the group is an entry from the leader.
    pub(crate) stamp: Option<&'a Stamp>,
    /// What the group's transaction has read.
    pub(crate) reads: Option<&'a ReadSet>,
    /// Gives the keys that the group writes. It is called only while a transaction has read a range.
    pub(crate) keys: &'a dyn Fn() -> Vec<Key<'a>>,
    /// The cleaner's answer, if the caller has been waiting for space.
    pub(crate) refusal: Option<&'a Refusal>,
    /// The job runner of the callers, if they wait for the commit.
    pub(crate) runner: Option<&'a Arc<Notifier>>,
    /// Whether the runner has no more writes ready, so that the commit may be written at once.
    pub(crate) is_last: bool,
    /// Is woken at the end of any [wait](Denial::Wait).
    pub(crate) waker: &'a Waker,
}

/// Why a group of users' writes has no place.
pub(crate) enum Denial {
    /// A shorter group may have one: the first record, and as many more as fit these bytes.
    Split(usize),
    /// Space is short, so each write has to ask alone.
    OneAtATime,
    /// The group has to wait for the backlog, a lease, a fold or the cleaner.
    Wait(Arc<Wait>),
    /// A key has expired since the group was checked, so it has to be checked again.
    Expired,
    /// The group's transaction has read something that has changed since.
    Conflict,
    /// The group's only request fails.
    Refused(Error),
}

/// Why a group of the cleaner's records has no place.
pub(crate) enum CleanerDenial {
    /// As [`Denial::Split`].
    Split(usize),
    /// A pool was cleared or made ordered meanwhile, the lease has run out, or the backlog is full.
    Retry,
    NoSpace,
    Failed(Error),
}

pub(crate) struct Log {
    volume: Arc<Volume>,
    durability: Durability,
    sequencer: Sequencer,
    accounts: Accounts,
    pipeline: Pipeline,
    waiters: Waiters,
    large_values: LargeValues,
    cuts: Cuts,
    /// `None` unless the store is opened as a replica.
    entries: Option<Box<Entries>>,
    ranges: WatchedRanges,
    growth: GrowthRequests,
    health: Health,
    events: Events,
    outbox: Outbox,
}

/// Giving groups their place.
impl Log {
    pub(crate) fn new(
        volume: Arc<Volume>,
        durability: Durability,
        snapshots: Arc<Snapshots>,
        start: Start,
    ) -> Self {
        let pipeline = Pipeline::new(volume.clone(), durability, &start);
        let Start { usage_table, space, capacity_bytes, .. } = start;
        let mut log = Self {
            entries: start.entries.map(|recovered| Box::new(Entries::new(recovered))),
            durability,
            sequencer: Sequencer::new(start.floor, start.lease),
            accounts: Accounts::new(volume.clone(), usage_table, space, capacity_bytes),
            pipeline,
            waiters: Waiters::default(),
            large_values: LargeValues::default(),
            cuts: Cuts::new(snapshots),
            ranges: WatchedRanges::default(),
            growth: GrowthRequests::default(),
            health: Health::new(start.refusal),
            events: Events::default(),
            outbox: Outbox::default(),
            volume,
        };
        if log.is_replica() {
            log.volume.clock.share();
            log.set_gate();
            log.limit_reclaiming();
        }
        log
    }

    /// Gives a group of users' writes its place. The caller must [fill](Self::fill) the slot.
    pub(crate) fn reserve(&mut self, request: &Reservation<'_>) -> Result<Slot, Denial> {
        let group = request.group;
        self.health.check_health().map_err(Denial::Refused)?;
        self.check_premises(request)?;
        self.admit_on_replica(request)?;
        debug_assert!(!self.health.has_finished_requests(), "a write has got past closing");
        // A write that the cleaner has refused must not lose that answer to the next one that waits.
        let is_answered = request.refusal.is_some_and(Refusal::is_first);
        let passes_gate = self.passes_gate(group);
        let is_throttled = if passes_gate { self.is_backlogged() } else { self.is_throttled() };
        if is_throttled || self.waiters.holds_up_everyone() && !is_answered && !passes_gate {
            return Err(self.wait(request, Reason::Throttled));
        }
        if group.order_bytes() > 0 && !passes_gate && self.are_deltas_full() {
            self.admit_unfolded(request)?;
        }
        if let Some(step) = request.upload {
            self.large_values.check(step, request.pool, &self.accounts).map_err(Denial::Refused)?;
        }
        self.pipeline.prepare_for(group).map_err(Denial::Split)?;
        let demand = self.accounts.demand(group, request.pool, self.is_replica());
        // A new leader's first entry must get through, since it releases the segments that are held.
        let is_bare_stamp = passes_gate
            && group.records() == 1
            && !self.pipeline.opens_segment(Stream::Hot, group.bytes());
        if let Some(cause) = self.shortage(&demand).filter(|_| !is_bare_stamp) {
            return Err(self.deny(request, demand, cause));
        }
        if self.waiters.competes_with(&demand) {
            return Err(self.wait(request, Reason::Behind(demand)));
        }
        let slot = self.append(group).map_err(Denial::Split)?;
        if !self.ranges.is_empty() {
            self.ranges.note_writes((request.keys)());
        }
        request.stamp.inspect(|stamp| self.add_entry(stamp, slot));
        request.runner.inspect(|runner| self.pipeline.add_runner(runner, request.is_last));
        if self.is_replica() && (request.stamp.is_some() || group.changes_pools()) {
            self.pipeline.close_commit();
        }
        self.recheck_waiters();
        Ok(slot)
    }

    /// Fails if something has changed that the group's checks rest on, and that no key's lock covers.
    #[inline]
    fn check_premises(&self, request: &Reservation<'_>) -> Result<(), Denial> {
        let group = request.group;
        // A fold passes barriers, so it may come after a clear or after closing.
        let is_late = || {
            self.health.has_finished_requests()
                || group.delta().pools().any(|id| self.is_cleared(id))
        };
        if group.is_fold() && is_late()
            || request.reads.is_some_and(|reads| reads.is_outdated(&self.volume.clock))
        {
            return Err(Denial::Conflict);
        }
        if self.cuts.has_seen_expire(group.first_expiry_ms()) {
            reached("a key expires for a snapshot while its write is being decided", || true);
            return Err(Denial::Expired);
        }
        Ok(())
    }

    fn are_deltas_full(&self) -> bool {
        let bytes =
            self.volume.orders.delta_bytes() + self.pipeline.commits().pending_order_bytes();
        bytes >= self.accounts.order_room().most_bytes
    }

    /// Has a group that changes an order wait for room in the deltas. While folds fail, puts fail
    /// with them, and deletes go ahead, since they may be what makes room.
    #[cold]
    fn admit_unfolded(&mut self, request: &Reservation<'_>) -> Result<(), Denial> {
        let Some(fault) = &self.accounts.order_room().fault else {
            reached("a write waits for a fold", || true);
            self.pipeline.close_commit();
            if !self.waiters.awaits_fold() {
                self.notify();
            }
            return Err(self.wait(request, Reason::Unfolded));
        };
        match request.group {
            group if !group.delta().has_new_records() => Ok(()),
            group if group.is_divisible() => Err(Denial::OneAtATime),
            _ => Err(Denial::Refused(fault.clone())),
        }
    }

    /// As [`reserve`](Self::reserve), for the cleaner. Its records go to the cold stream, and its
    /// commit is closed at once.
    pub(crate) fn reserve_for_cleaner(
        &mut self,
        group: &GroupSummary,
        priority: SpacePriority,
        runner: &Arc<Notifier>,
    ) -> Result<Slot, CleanerDenial> {
        self.health.check_health().map_err(CleanerDenial::Failed)?;
        let is_outdated = group.delta().written_pools().any(|id| self.is_cleared(id));
        // A list of removals has no keys, so an order could not follow it.
        let is_outdated = is_outdated || group.listed_pools().iter().any(|&id| self.is_ordered(id));
        if is_outdated || !self.has_numbers() || self.is_cleaner_throttled() {
            return Err(CleanerDenial::Retry);
        }
        self.pipeline.close_commit();
        let opens = self.pipeline.opens_segment(Stream::Cold, group.least_bytes());
        if !self.space().admits(priority, opens, self.checkpoint_bytes()) {
            return Err(CleanerDenial::NoSpace);
        }
        let slot = self.append(group).map_err(CleanerDenial::Split)?;
        self.pipeline.add_runner(runner, true);
        self.pipeline.close_commit();
        self.recheck_waiters();
        Ok(slot)
    }

    /// Takes the records for a slot, and the replies that wait for them.
    pub(crate) fn fill(&mut self, group: FilledGroup) {
        self.pipeline.fill(group);
        self.fail_waiting_callers();
    }

    /// Whether users' writes must wait until more of the log is durable or applied, or until the
    /// lease is renewed.
    fn is_throttled(&mut self) -> bool {
        let limit = self.volume.budget.backlog_bytes;
        if self.pipeline.commits().pending_changes() * PENDING_RECORD_BYTES >= limit {
            self.pipeline.close_commit();
            return true;
        }
        self.is_backlogged()
    }

    /// As [`is_throttled`](Self::is_throttled), for the reasons that do not wait for applying.
    fn is_backlogged(&self) -> bool {
        let limit = self.volume.budget.backlog_bytes;
        reached("a write waits for the backlog", || self.pipeline.backlog_bytes() >= limit);
        reached("a write waits for a lease", || !self.has_numbers());
        self.pipeline.backlog_bytes() >= limit || !self.has_numbers()
    }

    /// Whether the cleaner must wait for a flush. It may run ahead of users' writes, but recovery
    /// counts on a crash taking at most twice their limit.
    pub(crate) fn is_cleaner_throttled(&self) -> bool {
        self.pipeline.backlog_bytes() > MAX_BACKLOG_BYTES / 2 * 3
    }

    fn shortage(&self, demand: &Demand) -> Option<Shortage> {
        let bytes = self.most_headroom() + demand.least_bytes();
        self.accounts.shortage(demand, self.pipeline.opens_segment(Stream::Hot, bytes))
    }

    #[cold]
    fn deny(&mut self, request: &Reservation<'_>, demand: Demand, cause: Shortage) -> Denial {
        if request.group.is_divisible() {
            return Denial::OneAtATime;
        }
        let last = self.last();
        if let Some(error) = request.refusal.and_then(|refusal| refusal.of(cause, last)) {
            return Denial::Refused(error);
        }
        // Only under `buffer` can a key that was acknowledged be missing from the usage table.
        let is_hidden = self.durability == Durability::Buffer && !self.is_settled();
        if cause == Shortage::Quota && !self.accounts.may_have_expired(demand.pool(), is_hidden) {
            return Denial::Refused(Error::Full { cause });
        }
        self.notify();
        self.wait(request, Reason::Lacks(demand, cause))
    }

    fn wait(&mut self, request: &Reservation<'_>, reason: Reason) -> Denial {
        Denial::Wait(self.waiters.add(request.waker, reason, self.last()))
    }

    /// Numbers a group that has been admitted, and counts it as decided. Fails as
    /// [`Pipeline::prepare_for`] does.
    fn append(&mut self, group: &GroupSummary) -> Result<Slot, usize> {
        if self.pipeline.commits().open().is_none() {
            let headroom = self.headroom(group);
            let (device, at) = self.pipeline.place((headroom, group), &self.accounts)?;
            let sequence = self.draw();
            let at = at.unwrap_or_else(|| self.open_segment((device, group.stream()), sequence));
            self.pipeline.open_commit((headroom, group), (device, at), sequence);
            if headroom > 0 {
                self.open_entry();
            }
        }
        let first = self.draw_many(group.records());
        let slot = self.pipeline.append(group, first, self.accounts.last_pool_change());
        debug_assert!(self.sequencer.is_within_ceiling());
        self.accounts.decide(group, slot.last);
        Ok(slot)
    }

    /// Takes a free segment of a device, and returns the place of its first commit.
    fn open_segment(&mut self, lane: (usize, Stream), generation: Sequence) -> Location {
        let segment = self.accounts.open_segment(lane, generation);
        self.volume.set_generation(segment, generation);
        self.notify();
        self.volume.geometry.first_commit(segment)
    }

    /// The number of the last record that was decided.
    fn last(&self) -> Sequence {
        self.pipeline.commits().last()
    }

    /// A number that nothing else has or will have.
    pub(crate) fn draw(&mut self) -> Sequence {
        self.draw_many(1)
    }

    fn draw_many(&mut self, count: u64) -> Sequence {
        let (first, needs_lease) = self.sequencer.draw(count);
        if needs_lease {
            self.notify();
        }
        first
    }
}

/// Handing out the I/O and the applying, and taking in the results.
impl Log {
    /// Hands out all that is due to the job runner with `notifier`. Each job must be
    /// [completed](Self::complete).
    pub(crate) fn take_jobs(&mut self, notifier: &Arc<Notifier>, into: &mut Vec<Job>) {
        if notifier.is_stopped() {
            return;
        }
        let comes_again = !self.health.has_failed()
            && self.pipeline.start_due(notifier, self.outbox.has_replies(), into);
        self.pipeline.jobs().take(notifier, comes_again, into);
    }

    /// Takes in the result of a job.
    pub(crate) fn complete(&mut self, completion: Completion) {
        if self.health.is_closing() || self.health.has_failed() {
            self.notify();
        }
        let result = self.pipeline.complete(completion, self.health.has_failed());
        self.retire_commits();
        if let Err(error) = result {
            self.fail(error);
        }
        self.advance();
        self.recheck_waiters();
        self.fail_waiting_callers();
    }

    fn advance(&mut self) {
        self.pipeline.advance(self.accounts.table(), self.cuts.is_observed(), &mut self.outbox);
    }

    fn retire_commits(&mut self) {
        while let Some(retired) = self.pipeline.pop_applied() {
            let (commit, contents) = (&retired.commit, &retired.contents);
            self.accounts.apply(commit, contents.deltas());
            let has_chore = |change: &CatalogChange| match change {
                CatalogChange::Grows(chunk) => self.is_abandoned(chunk.id),
                CatalogChange::Holds { releases, .. } => releases.is_some(),
                CatalogChange::Record(_) => true,
            };
            if commit.opens_segment() && commit.stream == Stream::Hot
                || contents.deltas().flat_map(|delta| delta.catalog_changes()).any(has_chore)
            {
                self.notify();
            }
            self.cuts.open_due(self.accounts.table());
            self.outbox.retire(retired.contents, retired.other_replies);
        }
        if self.is_settled() {
            self.accounts.settle();
        }
    }

    /// Wakes the job runners that have something to come for.
    #[inline]
    fn wake_runners(&mut self) {
        self.pipeline.wake_runners(self.health.has_failed(), &mut self.outbox);
    }

    pub(crate) fn maintenance_notifier(&self) -> Arc<Notifier> {
        self.pipeline.maintenance().clone()
    }

    /// Gives to others the jobs that the runner with `notifier` would have been called for.
    pub(crate) fn stop_runner(&mut self, notifier: &Notifier) {
        notifier.stop();
        self.pipeline.jobs().call_maintenance();
    }

    /// Whether no job is running, and none is due.
    pub(crate) fn is_quiet(&self) -> bool {
        self.pipeline.is_quiet(self.health.has_failed())
    }

    /// Starts on the backlog, and seals what has become durable. Called every 50 ms.
    pub(crate) fn tick(&mut self) {
        self.pipeline.tick(!self.health.is_closing());
        self.events.tick();
        self.ranges.prune();
        self.notify();
    }
}

/// Waiting for the log to get somewhere.
impl Log {
    /// Sends `result` once the log is applied up to `sequence`, or to its end if that is sooner.
    pub(crate) fn reply_after(
        &mut self,
        sequence: Sequence,
        reply: Reply,
        result: Result<Outcome>,
    ) {
        match sequence.min(self.last()) {
            sequence if sequence <= self.applied() => self.outbox.reply(reply, result),
            sequence => self.pipeline.add_reply(sequence, reply, result),
        }
        self.fail_waiting_callers();
    }

    /// Answers once every write that was decided is applied.
    pub(crate) fn when_applied(&mut self) -> Result<Answer> {
        self.health.check_health()?;
        if self.durability == Durability::Buffer {
            self.pipeline.close_commit();
        }
        Ok(self.when_applied_up_to(self.last()))
    }

    /// Answers once the usage table has all that readers may have found in the index by now.
    fn when_caught_up(&mut self) -> Answer {
        self.when_applied_up_to(self.pipeline.commits().last_offered())
    }

    fn when_applied_up_to(&mut self, sequence: Sequence) -> Answer {
        let (reply, answer) = oneshot::channel();
        self.reply_after(sequence, reply, Ok(Outcome::Passed));
        answer
    }

    /// Answers once every write that was decided is durable and applied, and every expiry that was
    /// witnessed is durable. With `device`, so is every write that has completed outside the log.
    pub(crate) fn make_durable(&mut self, device: bool) -> Result<Answer> {
        self.health.check_health()?;
        Ok(self.pipeline.make_durable(device, self.applied(), &mut self.outbox))
    }

    /// Opens a snapshot or a scan that has every write which has reached `stage`. Returns its number,
    /// and an answer that comes when it is open. A log that fails meanwhile may leave it unopened.
    pub(crate) fn cut(&mut self, opening: Opening, stage: Stage) -> Result<(u64, Answer)> {
        let (commits, now) = (self.pipeline.commits(), self.volume.clock.now());
        let mut place = commits.last_offered();
        if stage == Stage::Decided && !self.is_settled() {
            self.health.check_health()?;
            place = self.last();
        } else if !self.health.has_failed() {
            // A key has not expired if a touch was decided in time, and likewise for a pool's deadline.
            place = place.max(commits.last_ahead_of_expiry(now.store_ms).unwrap_or_default());
            place = if self.accounts.is_deadline_pending() { self.last() } else { place };
        }
        if commits.open().is_some_and(|open| open.sequence <= place) {
            self.pipeline.close_commit();
        }
        let (number, place) = self.cuts.add(opening, now, place);
        self.cuts.open_due(self.accounts.table());
        Ok((number, self.when_applied_up_to(place)))
    }

    /// Applies no further commit until [`resume_applying`](Self::resume_applying). The answer comes
    /// when none is [being applied](Self::is_applying).
    pub(crate) fn pause_applying(&mut self) -> Answer {
        self.pipeline.set_paused(true);
        self.when_caught_up()
    }

    pub(crate) fn resume_applying(&mut self) {
        self.pipeline.set_paused(false);
        self.advance();
    }

    /// Has the range with this number in `reads` told of every write that is decided from now on.
    pub(crate) fn watch_range(
        &mut self,
        pool: u32,
        reads: &Arc<ReadSet>,
        range: usize,
    ) -> Result<()> {
        self.ranges.add(pool, reads, range)
    }

    /// The last number that is applied, along with all before it.
    pub(crate) fn applied(&self) -> Sequence {
        self.accounts.table().last()
    }

    /// Whether every write that was decided is applied.
    pub(crate) fn is_settled(&self) -> bool {
        self.applied() == self.last()
    }

    /// Whether the index may have changes that the usage table lacks.
    pub(crate) fn is_applying(&self) -> bool {
        self.pipeline.commits().last_offered() > self.applied()
    }

    /// The bytes of log that have been written, counted from no particular start.
    pub(crate) fn written_bytes(&self) -> u64 {
        self.pipeline.commits().written().bytes
    }

    /// The bytes of users' commits since the opening, and how many of those are padding.
    pub(crate) fn user_bytes(&self) -> [u64; 2] {
        self.pipeline.lanes().user_bytes()
    }

    /// What may be said on the device: how far the log is durable, and the time.
    pub(crate) fn seal(&self) -> Seal {
        self.pipeline.seal()
    }
}

/// What the cleaner, the checkpointer and the other background tasks need.
impl Log {
    pub(crate) fn volume(&self) -> &Volume {
        &self.volume
    }

    pub(crate) fn durability(&self) -> Durability {
        self.durability
    }

    pub(crate) fn accounts(&self) -> &Accounts {
        &self.accounts
    }

    /// The segments, as of the last commit that was applied.
    pub(crate) fn usage_table(&self) -> &UsageTable {
        self.accounts.table()
    }

    pub(crate) fn space(&self) -> &Space {
        self.accounts.space()
    }

    /// How much is taken, by all that was decided.
    pub(crate) fn usage(&self) -> Usage {
        self.accounts.usage()
    }

    pub(crate) fn checkpoint_bytes(&self) -> u64 {
        self.accounts.checkpoint_bytes()
    }

    pub(crate) fn catalog(&self, stage: Stage) -> &Catalog {
        self.accounts.catalog(stage)
    }

    /// Whether a record with this pool id was cleared or dropped, by what has been decided.
    pub(crate) fn is_cleared(&self, pool: u32) -> bool {
        self.accounts.is_cleared(pool)
    }

    /// Whether the pool with this id has an order, by what has been decided.
    pub(crate) fn is_ordered(&self, pool: u32) -> bool {
        self.catalog(Stage::Decided).pool(pool).is_some_and(|pool| pool.settings.order_id != 0)
    }

    pub(crate) fn snapshots(&self) -> &Snapshots {
        self.cuts.snapshots()
    }

    /// The record that clears a pool whose deadline has passed, if there is one at `stage`. A
    /// follower gets that record from its leader.
    pub(crate) fn due_clear(&self, stage: Stage) -> Option<CatalogRecord> {
        self.check_leads().ok()?;
        let catalog = self.catalog(stage);
        let due =
            catalog.next_to_clear().filter(|due| self.volume.clock.has_passed(due.clear_at_ms))?;
        Some(CatalogRecord::Pool(due.cleared(catalog.next_id())))
    }

    /// Changes what segments are used for. Writes that wait for space may then go on.
    pub(crate) fn change_accounts<T>(&mut self, change: impl FnOnce(&mut Accounts) -> T) -> T {
        let result = change(&mut self.accounts);
        self.recheck_waiters();
        result
    }

    /// Whether a write waits for room in the orders' deltas.
    pub(crate) fn awaits_fold(&self) -> bool {
        self.waiters.awaits_fold()
    }

    /// As [`Space::set_held`].
    pub(crate) fn note_held(&mut self, held: HeldBytes) {
        self.accounts.space_mut().set_held(held);
    }

    /// What the first write that waits for the cleaner lacks.
    pub(crate) fn need(&self) -> Option<Shortage> {
        self.waiters.need().map(|need| need.cause)
    }

    /// The [filter bits](Catalog::bits) of the pool of the write that has the [`need`](Self::need).
    pub(crate) fn needy_pool_bits(&self) -> u64 {
        self.waiters.need().map_or(0, |need| self.catalog(Stage::Decided).bits(need.pool))
    }

    /// Whether the usage table has all that can help the write that has the [`need`](Self::need).
    /// Only a lack of segments stops other
    /// writes, so otherwise the log as a whole might never settle.
    pub(crate) fn is_settled_for_need(&self) -> bool {
        match self.waiters.need() {
            Some(need) if need.cause != Shortage::Segments => need.since <= self.applied(),
            _ => self.is_settled(),
        }
    }

    /// Wakes the writes whose wait is over.
    pub(crate) fn recheck_waiters(&mut self) {
        if self.waiters.is_empty() {
            return;
        }
        // A follower's entry that waits may be what lets the log be applied further.
        let must_wait = if self.follows() { self.is_backlogged() } else { self.is_throttled() };
        if must_wait {
            return;
        }
        let (need, mut waiters) = (self.need(), std::mem::take(&mut self.waiters));
        let awaits_fold = self.are_deltas_full() && self.accounts.order_room().fault.is_none();
        for waker in waiters.recheck(|demand| self.shortage(demand), awaits_fold, self.is_paused())
        {
            self.outbox.wake(waker);
        }
        self.waiters = waiters;
        if self.need().is_some() && self.need() != need {
            self.notify();
        }
    }

    /// The cleaner has found no way to meet the [`need`](Self::need), perhaps because of `fault`.
    pub(crate) fn refuse_for_space(&mut self, fault: Option<Error>) {
        if let Some(waker) = self.waiters.refuse(fault, self.last()) {
            self.outbox.wake(waker);
        }
        self.recheck_waiters();
    }

    /// Whether the lease has numbers for one more group. If not, an event follows its renewal.
    pub(crate) fn has_numbers(&self) -> bool {
        self.sequencer.has_numbers() || self.health.has_failed()
    }

    /// The lease that the superblock should record now, if the present one is half used.
    pub(crate) fn next_lease(&self) -> Option<Lease> {
        self.sequencer.next_lease()
    }

    /// Whether the next numbers lie above `number`.
    pub(crate) fn has_passed(&self, number: Sequence) -> bool {
        self.sequencer.has_passed(number)
    }

    /// Asks for a lease that starts at `number`.
    pub(crate) fn skip_to(&mut self, number: Sequence) {
        self.sequencer.skip_to(number);
        self.notify();
    }

    /// Starts on a lease that is durable.
    pub(crate) fn renew(&mut self, lease: Lease) {
        if self.sequencer.renew(lease) {
            self.pipeline.skip_to(lease.start());
        }
        self.recheck_waiters();
        self.notify();
    }

    /// The writers and readers of large values.
    pub(crate) fn large_values(&mut self) -> &mut LargeValues {
        &mut self.large_values
    }

    /// Calls the cleaner if the large value `id` has chunks that nobody is going to adopt.
    pub(crate) fn call_reaper(&mut self, id: std::num::NonZeroU64) {
        if self.is_abandoned(id) {
            self.notify();
        }
    }

    fn is_abandoned(&self, id: std::num::NonZeroU64) -> bool {
        self.large_values.is_abandoned(id, &self.accounts)
    }

    /// The chunks that can go, each value's from its last. With `despite_readers`, pinned ones too.
    pub(crate) fn reapable(&self, despite_readers: bool) -> impl Iterator<Item = Chunk> {
        let end = self.first_foreign_upload();
        let all = self.large_values.reapable(&self.accounts, despite_readers);
        all.take_while(move |chunk| chunk.id.get() < end)
    }

    pub(crate) fn ask_growth(&mut self, capacity_bytes: u64) -> Result<Answer> {
        self.health.check_writable()?;
        self.notify();
        Ok(self.growth.push(capacity_bytes))
    }

    /// The capacity that was asked for first.
    pub(crate) fn growth(&self) -> Option<u64> {
        self.growth.first()
    }

    /// Answers that request: with how many segments the superblock now has, or why it does not.
    pub(crate) fn finish_growth(&mut self, segment_count: Result<u32>) {
        let Some((capacity_bytes, reply)) = self.growth.pop() else { return };
        if let Ok(count) = segment_count {
            self.change_accounts(|accounts| accounts.grow(capacity_bytes, count));
        }
        self.outbox.reply(reply, segment_count.map(|_| Outcome::Passed));
        self.notify();
    }

    /// How often the log has been [ticked](Self::tick).
    pub(crate) fn ticks(&self) -> u64 {
        self.events.ticks()
    }

    /// Tells the background tasks that they may have something to do.
    pub(crate) fn notify(&mut self) {
        self.events.raise().for_each(|waker| self.outbox.wake(waker));
    }
}

/// Failing and closing.
impl Log {
    pub(crate) fn health(&self) -> &Health {
        &self.health
    }

    /// Refuses users' writes while a file is not at its path. What was admitted is still written,
    /// so that reads and backups stay whole.
    pub(crate) fn set_lost_file(&mut self, cause: Option<Error>) {
        self.health.set_lost_file(cause);
    }

    /// Admits no more writes. Returns whether this is the first call.
    pub(crate) fn begin_closing(&mut self) -> bool {
        self.notify();
        let is_first = self.health.begin_closing();
        self.close_replica();
        is_first
    }

    /// Notes that every write which was admitted before closing began has been decided.
    pub(crate) fn finish_requests(&mut self) {
        self.health.finish_requests();
        // Only a fold can still be waiting, and the cleaner is about to stop.
        self.waiters.release_all().for_each(|waker| self.outbox.wake(waker));
        self.notify();
    }

    /// Whether the store is closing, and no request is left to decide.
    pub(crate) fn has_no_requests_left(&self) -> bool {
        self.health.has_finished_requests() && self.growth.first().is_none()
    }

    /// Stops all writing for good. What had become visible is still applied. What was only decided
    /// stays in memory, for readers under `buffer`.
    #[cold]
    pub(crate) fn fail(&mut self, error: Error) {
        // A cut that comes after the first failure waits for no write, and so will still open.
        if !self.health.has_failed() {
            self.cuts.abandon();
        }
        let refusal = self.health.fail(error);
        while let Some((_, reply)) = self.growth.pop() {
            self.outbox.reply(reply, Err(refusal.clone()));
        }
        self.waiters.release_all().for_each(|waker| self.outbox.wake(waker));
        self.fail_waiting_callers();
        self.notify();
    }

    /// As [`fail`](Self::fail), after a panic. The jobs that are running may never be completed.
    #[cold]
    pub(crate) fn abandon(&mut self, error: Error) {
        self.pipeline.jobs().abandon();
        self.fail(error);
    }

    #[inline]
    fn fail_waiting_callers(&mut self) {
        if let Some(error) = self.health.failure() {
            self.pipeline.fail_waiting_callers(error, &mut self.outbox);
        }
    }
}
