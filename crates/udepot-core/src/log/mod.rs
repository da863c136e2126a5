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
//! 4. When the commit is durable, or under `write` and `buffer` when it is written, some thread takes
//!    the job of *applying* it to the index. Commits that do not depend on each other are applied
//!    in parallel.
//! 5. Applied commits are *retired* in order: the usage table takes them in, and their replies go out.
//!
//! What a crash leaves, and what the usage table holds, are therefore each a prefix of one history.
//!
//! Each of the modules below keeps the state of one job. [`Log`] has the rules that span several of
//! them: when a group is admitted, and when a commit is closed. "Applied up to" a number always
//! means that all commits up to there are retired too.

mod accounts;
mod commits;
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
mod observers;
mod outbox;
mod shared;
mod waiters;

use std::sync::Arc;
use std::task::Waker;

use udepot_io::Device;
use udepot_log::catalog_record::{CatalogRecord, PoolSettings};
use udepot_log::commit::Commit;
use udepot_log::large::Chunk;
use udepot_log::seal::Seal;
use udepot_log::{
    Catalog, CatalogChange, Sequence, Space, SpacePriority, Stream, Usage, UsageTable,
};

use crate::budget::MAX_BACKLOG_BYTES;
use crate::pending::Observer;
use crate::trace::reached;
use crate::volume::{Count, Stage, Volume};
use crate::{Durability, Error, Result, Shortage};
pub(crate) use accounts::Accounts;
use accounts::Demand;
pub(crate) use commits::Contents;
use commits::{Commits, Mark};
use events::Events;
use flushes::Flushes;
pub(crate) use group::{FilledGroup, GroupSummary, Slot};
use growth::GrowthRequests;
use health::Health;
use jobs::JobBoard;
pub(crate) use jobs::{Completion, Job};
use lanes::Lanes;
use large::LargeValues;
pub(crate) use large::UploadStep;
pub(crate) use lease::Lease;
use lease::Sequencer;
pub(crate) use notifier::Notifier;
use observers::Observers;
use outbox::Outbox;
pub(crate) use outbox::{Answer, Outcome, Reply, outcome};
pub(crate) use shared::SharedLog;
use waiters::{Reason, Waiters};
pub(crate) use waiters::{Refusal, Wait};

/// What the store keeps of a record until it is applied, roughly.
const PENDING_RECORD_BYTES: u64 = 512;
/// With two in flight on a device, the callers of one commit prepare their next writes while the
/// device has the other.
const DURABLE_WRITES: usize = 2;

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

/// A group of users' writes that asks for its place in the log.
pub(crate) struct Reservation<'a> {
    pub(crate) group: &'a GroupSummary,
    /// The id of the pool whose quota counts.
    pub(crate) pool: u32,
    pub(crate) upload: Option<UploadStep>,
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
    /// The group has to wait for the backlog, a lease or the cleaner.
    Wait(Arc<Wait>),
    /// The group's only request fails.
    Refused(Error),
}

/// Why a group of the cleaner's records has no place.
pub(crate) enum CleanerDenial {
    /// As [`Denial::Split`].
    Split(usize),
    /// A pool was cleared meanwhile, the lease has run out, or the backlog is full.
    Retry,
    NoSpace,
    Failed(Error),
}

pub(crate) struct Log {
    volume: Arc<Volume>,
    durability: Durability,
    /// Whether each commit is its own flush. Flushes then serve only what is outside the log.
    writes_durably: bool,
    opening: u32,
    sequencer: Sequencer,
    accounts: Accounts,
    lanes: Lanes,
    commits: Commits,
    flushes: Flushes,
    jobs: JobBoard,
    waiters: Waiters,
    large_values: LargeValues,
    observers: Observers,
    growth: GrowthRequests,
    health: Health,
    events: Events,
    outbox: Outbox,
}

/// Giving groups their place.
impl Log {
    pub(crate) fn new(volume: Arc<Volume>, durability: Durability, start: Start) -> Self {
        let Start { usage_table, space, time_ms, tail_bytes, capacity_bytes, .. } = start;
        let mark = Mark { sequence: usage_table.last(), time_ms, bytes: tail_bytes };
        Self {
            writes_durably: durability == Durability::Sync
                && volume.array.devices().all(Device::has_durable_writes),
            durability,
            opening: start.opening,
            sequencer: Sequencer::new(start.floor, start.lease),
            lanes: Lanes::new(&usage_table, start.floor),
            accounts: Accounts::new(volume.clone(), usage_table, space, capacity_bytes),
            commits: Commits::new(volume.geometry, mark),
            flushes: Flushes::new(mark, start.heartbeat_ms),
            jobs: JobBoard::default(),
            waiters: Waiters::default(),
            large_values: LargeValues::default(),
            observers: Observers::default(),
            growth: GrowthRequests::default(),
            health: Health::new(start.refusal),
            events: Events::default(),
            outbox: Outbox::default(),
            volume,
        }
    }

    /// Gives a group of users' writes its place. The caller must [fill](Self::fill) the slot.
    pub(crate) fn reserve(&mut self, request: &Reservation<'_>) -> Result<Slot, Denial> {
        let group = request.group;
        self.health.check_health().map_err(Denial::Refused)?;
        // A write that the cleaner has refused must not lose that answer to the next one that waits.
        let is_answered = request.refusal.is_some_and(Refusal::is_first);
        if self.is_throttled() || self.waiters.holds_up_everyone() && !is_answered {
            return Err(self.wait(request, Reason::Throttled));
        }
        if let Some(step) = request.upload {
            self.large_values.check(step, request.pool, &self.accounts).map_err(Denial::Refused)?;
        }
        if self.lanes.is_ahead(self.commits.open(), &self.volume.geometry) {
            self.close_commit();
        }
        self.prepare_commit(group).map_err(Denial::Split)?;
        let demand = self.accounts.demand(group, request.pool);
        if let Some(cause) = self.shortage(&demand) {
            return Err(self.deny(request, demand, cause));
        }
        if self.waiters.competes_with(&demand) {
            return Err(self.wait(request, Reason::Behind(demand)));
        }
        let slot = self.append(group).map_err(Denial::Split)?;
        request.runner.inspect(|runner| self.commits.add_runner(runner));
        // Under `buffer` only a chunk has a runner, and nothing else would end its wait.
        let is_due =
            self.durability == Durability::Buffer || request.is_last && self.is_open_commit_due();
        if request.runner.is_some() && is_due {
            self.close_commit();
        }
        self.recheck_waiters();
        Ok(slot)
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
        if is_outdated || !self.has_numbers() || self.is_cleaner_throttled() {
            return Err(CleanerDenial::Retry);
        }
        self.close_commit();
        let opens = self.opens_segment(Stream::Cold, group.least_bytes());
        if !self.space().admits(priority, opens, self.checkpoint_bytes()) {
            return Err(CleanerDenial::NoSpace);
        }
        let slot = self.append(group).map_err(CleanerDenial::Split)?;
        self.commits.add_runner(runner);
        self.close_commit();
        self.recheck_waiters();
        Ok(slot)
    }

    /// Takes the records for a slot, and the replies that wait for them.
    pub(crate) fn fill(&mut self, group: FilledGroup) {
        self.commits.fill(group, self.writes_durably, &mut self.jobs);
        self.fail_waiting_callers();
    }

    /// Whether users' writes must wait until more of the log is durable or applied, or until the
    /// lease is renewed.
    fn is_throttled(&mut self) -> bool {
        let limit = self.volume.budget.backlog_bytes;
        if self.commits.pending_changes() * PENDING_RECORD_BYTES >= limit {
            self.close_commit();
            return true;
        }
        reached("a write waits for the backlog", || self.backlog_bytes() >= limit);
        reached("a write waits for a lease", || !self.has_numbers());
        self.backlog_bytes() >= limit || !self.has_numbers()
    }

    /// Whether the cleaner must wait for a flush. It may run ahead of users' writes, but recovery
    /// counts on a crash taking at most twice their limit.
    pub(crate) fn is_cleaner_throttled(&self) -> bool {
        self.backlog_bytes() > MAX_BACKLOG_BYTES / 2 * 3
    }

    fn shortage(&self, demand: &Demand) -> Option<Shortage> {
        self.accounts.shortage(demand, self.opens_segment(Stream::Hot, demand.least_bytes()))
    }

    #[cold]
    fn deny(&mut self, request: &Reservation<'_>, demand: Demand, cause: Shortage) -> Denial {
        if request.group.is_divisible() {
            return Denial::OneAtATime;
        }
        let last = self.commits.last();
        if let Some(error) = request.refusal.and_then(|refusal| refusal.of(cause, last)) {
            return Denial::Refused(error);
        }
        // Only under `buffer` can a key that was acknowledged be missing from the usage table.
        let is_hidden = self.durability == Durability::Buffer && !self.is_settled();
        if cause == Shortage::Quota && !self.accounts.may_have_expired(request.pool, is_hidden) {
            return Denial::Refused(Error::Full { cause });
        }
        self.notify();
        self.wait(request, Reason::Lacks(demand, cause))
    }

    fn wait(&mut self, request: &Reservation<'_>, reason: Reason) -> Denial {
        Denial::Wait(self.waiters.add(request.waker, reason, self.commits.last()))
    }

    /// Whether a record of `bytes` takes a new segment.
    fn opens_segment(&self, stream: Stream, bytes: usize) -> bool {
        self.commits.open_room(stream).is_none_or(|room| room < bytes)
            && !self.lanes.has_room(stream, bytes, self.commits.open(), &self.volume.geometry)
    }

    /// Closes the open commit unless `group` can join it. Fails with the room that is left, if the
    /// first records of the group should fill the commit's segment.
    fn prepare_commit(&mut self, group: &GroupSummary) -> Result<(), usize> {
        match self.commits.open_room(group.stream()).filter(|_| !group.starts_commit()) {
            Some(room) if group.bytes() <= room => {}
            Some(room) if group.least_bytes() <= room && self.commits.open_ends_segment() => {
                return Err(room);
            }
            _ => self.close_commit(),
        }
        Ok(())
    }

    /// Numbers a group that has been admitted, and counts it as decided. Fails as
    /// [`prepare_commit`](Self::prepare_commit) does.
    fn append(&mut self, group: &GroupSummary) -> Result<Slot, usize> {
        if self.commits.open().is_none() {
            self.open_commit(group)?;
        }
        let first = self.draw_many(group.records());
        let slot = self.commits.append(group, first, self.accounts.last_pool_change());
        debug_assert!(self.sequencer.is_within_ceiling());
        self.accounts.decide(group, self.commits.last());
        Ok(slot)
    }

    fn open_commit(&mut self, group: &GroupSummary) -> Result<(), usize> {
        let (geometry, stream) = (self.volume.geometry, group.stream());
        let (device, at) = self.lanes.place(stream, group.least_bytes(), &self.accounts);
        let room = at.map(|at| geometry.room_for_records(at));
        if let Some(room) = room.filter(|&room| room < group.bytes()) {
            return Err(room);
        }
        let sequence = self.draw();
        let at = at.unwrap_or_else(|| {
            let segment = self.accounts.open_segment(device, sequence);
            self.volume.set_generation(segment, sequence);
            self.notify();
            geometry.first_commit(segment)
        });
        let commit = Commit {
            at,
            stream,
            device,
            bytes: geometry.commit_header_bytes() as u32,
            opening: self.opening,
            generation: self.volume.generation(at.segment),
            sequence,
            last: sequence,
            previous: self.commits.last(),
            durable: Sequence(0),
            time_ms: 0,
        };
        self.commits.begin(commit, group.bytes());
        Ok(())
    }

    /// Closes the open commit, if there is one. It is written once all of its slots are filled.
    fn close_commit(&mut self) {
        let Some(commit) = self.commits.open() else { return };
        let leaves = self.lanes.submit(commit, &self.volume.geometry);
        self.volume.counters.add(Count::Commits, 1);
        self.commits.close(self.seal(), leaves, self.writes_durably, &mut self.jobs);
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
        let mut is_early = false;
        if !self.health.has_failed() {
            if self.is_flush_due() && self.jobs.allows(notifier, self.flush_runners()) {
                self.flushes.start_flush(self.commits.written());
                self.jobs.start(Job::Flush, into);
            }
            if self.is_open_commit_due() && self.jobs.allows(notifier, self.commits.open_runners())
            {
                // Callers who are about to be answered may write again at once, and can share it.
                is_early = self.jobs.has_apply_for(notifier)
                    || self.outbox.has_replies() && self.commits.pass_over_open();
                if !is_early {
                    self.close_commit();
                }
            }
            if self.is_seal_due() && self.jobs.allows(notifier, None) {
                let job = Job::Seal { offset: self.flushes.start_seal(), seal: self.seal() };
                self.jobs.start(job, into);
            }
        }
        self.jobs.take(notifier, is_early, into);
    }

    /// Takes in the result of a job.
    pub(crate) fn complete(&mut self, completion: Completion) {
        self.jobs.finish();
        if self.health.is_closing() || self.health.has_failed() {
            self.notify();
        }
        let result = match completion {
            Completion::Written { last, contents, result } => {
                self.commits.take_back(last, contents);
                result.map(|()| self.written(last))
            }
            Completion::Applied { last, contents } => {
                self.commits.take_back(last, contents);
                self.commits.applied(last);
                self.retire_commits();
                self.volume.check_index()
            }
            // After a failure, nothing more counts as durable.
            Completion::Flushed(_) | Completion::Sealed(_) if self.health.has_failed() => Ok(()),
            Completion::Flushed(result) => result.map(|()| self.flushes.flushed()),
            Completion::Sealed(result) => result.map(|seal| {
                self.commits.count_time_as_written(seal.time_ms);
                self.flushes.sealed(seal);
            }),
        };
        if let Err(error) = result {
            self.fail(error);
        }
        self.offer_to_apply();
        self.flushes.release_waits(self.applied(), &mut self.outbox);
        self.recheck_waiters();
        self.fail_waiting_callers();
    }

    fn written(&mut self, last: Sequence) {
        if self.health.has_failed() {
            return;
        }
        self.lanes.written(self.commits.header(last));
        self.commits.mark_written(last, self.writes_durably, &mut self.jobs);
        if self.writes_durably {
            self.flushes.count_as_durable(self.commits.written());
        }
    }

    /// How far the log may be shown to readers.
    fn visible(&self) -> Sequence {
        let is_sync = self.durability == Durability::Sync;
        if is_sync { self.flushes.durable() } else { self.commits.written() }.sequence
    }

    fn offer_to_apply(&mut self) {
        let (visible, applied) = (self.visible(), self.applied());
        self.commits.offer_to_apply(visible, applied, &self.observers, &mut self.jobs);
    }

    fn retire_commits(&mut self) {
        while let Some(retired) = self.commits.pop_applied() {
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
            self.observers.start_due(self.accounts.table());
            self.outbox.retire(retired.contents, retired.other_replies);
        }
        if self.is_settled() {
            self.accounts.settle();
        }
    }

    /// Wakes the job runners that have something to come for.
    fn wake_runners(&mut self) {
        self.jobs.announce_offers(&mut self.outbox);
        if self.health.has_failed() {
            return;
        }
        if self.is_flush_due() {
            let runner = self.jobs.runner_for(self.flush_runners()).clone();
            self.outbox.wake_runner(&runner);
        }
        if self.is_open_commit_due() {
            self.outbox.wake_runner(self.jobs.runner_for(self.commits.open_runners()));
        }
        if self.is_seal_due() {
            self.outbox.wake_runner(self.jobs.runner_for(None));
        }
    }

    /// A commit stays open while the device is busy, so that all writes which arrive meanwhile
    /// share it. A thread that can fill a write unit alone does not wait for other threads' commits.
    fn is_open_commit_due(&self) -> bool {
        let Some(commit) = self.commits.open() else { return false };
        let (in_flight, devices) = (self.commits.closed_count(), self.lanes.devices());
        let has_slot = match self.durability {
            Durability::Sync if self.writes_durably => in_flight < DURABLE_WRITES * devices,
            // One commit is written while the one before it is flushed.
            Durability::Sync => self.flushes.covered() == commit.previous,
            Durability::Write => in_flight < devices,
            _ => return commit.sequence <= self.flushes.target(),
        };
        has_slot
            || commit.sequence <= self.flushes.target()
            || commit.bytes >= self.volume.geometry.write_unit_bytes
                && self.commits.is_open_runner_idle()
    }

    fn is_flush_due(&self) -> bool {
        let is_sync = self.durability == Durability::Sync;
        let limit_bytes = if is_sync { 0 } else { self.volume.budget.backlog_bytes / 4 };
        self.flushes.is_flush_due(self.commits.written(), limit_bytes)
    }

    fn is_seal_due(&self) -> bool {
        self.flushes.is_seal_due(self.commits.written())
    }

    /// Only under `sync` does a caller wait for a flush.
    fn flush_runners(&self) -> Option<&notifier::WaitingRunners> {
        let durable = self.flushes.durable().sequence;
        self.commits.runners_of_written(durable).filter(|_| self.durability == Durability::Sync)
    }

    pub(crate) fn maintenance_notifier(&self) -> Arc<Notifier> {
        self.jobs.maintenance().clone()
    }

    /// Gives to others the jobs that the runner with `notifier` would have been called for.
    pub(crate) fn stop_runner(&mut self, notifier: &Notifier) {
        notifier.stop();
        self.jobs.call_maintenance();
    }

    /// Whether no job is running, and none is due.
    pub(crate) fn is_quiet(&self) -> bool {
        let is_due = self.is_open_commit_due()
            || self.is_flush_due()
            || self.is_seal_due()
            || self.commits.closed_count() > 0;
        self.jobs.is_idle() && (self.health.has_failed() || !is_due)
    }

    /// Starts on the backlog, and seals what has become durable. Called every 50 ms.
    pub(crate) fn tick(&mut self) {
        self.flushes.set_target(self.commits.last());
        self.jobs.call_maintenance();
        if !self.health.is_closing() {
            self.flushes.want_seal(&self.volume.clock, self.commits.written());
        }
        self.events.tick();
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
        match sequence.min(self.commits.last()) {
            sequence if sequence <= self.applied() => self.outbox.reply(reply, result),
            sequence => self.commits.add_reply(sequence, reply, result),
        }
        self.fail_waiting_callers();
    }

    /// Answers once every write that was decided is applied.
    pub(crate) fn when_applied(&mut self) -> Result<Answer> {
        self.health.check_health()?;
        if self.durability == Durability::Buffer {
            self.close_commit();
        }
        Ok(self.when_applied_up_to(self.commits.last()))
    }

    /// Answers once the usage table has all that readers may have found in the index by now.
    pub(crate) fn when_caught_up(&mut self) -> Answer {
        self.when_applied_up_to(self.commits.last_offered())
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
        let answer = self.flushes.add_wait(self.commits.last(), &self.volume.clock, device);
        self.flushes.release_waits(self.applied(), &mut self.outbox);
        Ok(answer)
    }

    /// Has `observer` follow the log. It has been started when the answer comes.
    pub(crate) fn subscribe(&mut self, observer: Arc<dyn Observer>) -> Answer {
        self.observers.add(observer, self.commits.last_offered());
        self.observers.start_due(self.accounts.table());
        self.when_caught_up()
    }

    pub(crate) fn unsubscribe(&mut self, observer: &Arc<dyn Observer>) {
        self.observers.remove(observer);
    }

    /// The last number that is applied, along with all before it.
    pub(crate) fn applied(&self) -> Sequence {
        self.accounts.table().last()
    }

    /// Whether every write that was decided is applied.
    pub(crate) fn is_settled(&self) -> bool {
        self.applied() == self.commits.last()
    }

    /// Whether the index may have changes that the usage table lacks.
    #[cfg(feature = "simulation")]
    pub(crate) fn is_applying(&self) -> bool {
        self.commits.last_offered() > self.applied()
    }

    /// The bytes of commits that are closed and not yet durable.
    pub(crate) fn backlog_bytes(&self) -> u64 {
        self.commits.closed_bytes() - self.flushes.durable().bytes
    }

    /// The bytes of log that have been written, counted from no particular start.
    pub(crate) fn written_bytes(&self) -> u64 {
        self.commits.written().bytes
    }

    /// The bytes of users' commits since the opening, and how many of those are padding.
    pub(crate) fn user_bytes(&self) -> [u64; 2] {
        self.lanes.user_bytes()
    }

    /// What may be said on the device: how far the log is durable, and the time.
    pub(crate) fn seal(&self) -> Seal {
        Seal { durable: self.flushes.durable().sequence, time_ms: self.volume.clock.now().store_ms }
    }
}

/// What the cleaner, the checkpointer and the other background tasks need.
impl Log {
    pub(crate) fn volume(&self) -> &Volume {
        &self.volume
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

    /// The record that clears a pool whose deadline has passed, if there is one at `stage`.
    pub(crate) fn due_clear(&self, stage: Stage) -> Option<CatalogRecord> {
        let catalog = self.catalog(stage);
        let due =
            catalog.next_to_clear().filter(|due| self.volume.clock.has_passed(due.clear_at_ms))?;
        Some(CatalogRecord::Pool(PoolSettings {
            id: catalog.next_id(),
            clear_at_ms: 0,
            ..due.clone()
        }))
    }

    /// Changes what segments are used for. Writes that wait for space may then go on.
    pub(crate) fn change_accounts<T>(&mut self, change: impl FnOnce(&mut Accounts) -> T) -> T {
        let result = change(&mut self.accounts);
        self.recheck_waiters();
        result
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
        if self.waiters.is_empty() || self.is_throttled() {
            return;
        }
        let (need, mut waiters) = (self.need(), std::mem::take(&mut self.waiters));
        for waker in waiters.recheck(|demand| self.shortage(demand)) {
            self.outbox.wake(waker);
        }
        self.waiters = waiters;
        if self.need().is_some() && self.need() != need {
            self.notify();
        }
    }

    /// The cleaner has found no way to meet the [`need`](Self::need), perhaps because of `fault`.
    pub(crate) fn refuse_for_space(&mut self, fault: Option<Error>) {
        if let Some(waker) = self.waiters.refuse(fault, self.commits.last()) {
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

    /// Starts on a lease that is durable.
    pub(crate) fn renew(&mut self, lease: Lease) {
        self.sequencer.renew(lease);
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
        self.large_values.reapable(&self.accounts, despite_readers)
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
        self.health.begin_closing()
    }

    /// Notes that every write which was admitted before closing began has been decided.
    pub(crate) fn finish_requests(&mut self) {
        self.health.finish_requests();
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
        self.jobs.abandon();
        self.fail(error);
    }

    /// A caller is answered only once no job is running, since its thread may be driving one.
    #[inline]
    fn fail_waiting_callers(&mut self) {
        let Some(error) = self.health.failure() else { return };
        for (last, contents) in self.jobs.withdraw_writes() {
            self.commits.take_back(last, contents);
        }
        if self.jobs.is_idle() {
            let replies = self.commits.take_replies().chain(self.flushes.take_waits());
            replies.for_each(|reply| self.outbox.reply(reply, Err(error.clone())));
        }
    }
}
