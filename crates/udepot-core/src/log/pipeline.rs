//! The commit pipeline: when each commit is closed, written, flushed and applied.
//!
//! The pipeline takes groups that the log has admitted, and gives back commits that the index has.
//! In between it decides what I/O is due, and which thread does it, as the store's
//! [`Durability`] demands.

use std::sync::Arc;

use udepot_io::Device;
use udepot_log::commit::Commit;
use udepot_log::seal::Seal;
use udepot_log::{Location, Sequence, Stream, UsageTable};

use super::commits::{Commits, InFlight, Mark};
use super::flushes::Flushes;
use super::jobs::JobBoard;
use super::lanes::Lanes;
use super::notifier::WaitingRunners;
use super::outbox::Outbox;
use super::{
    Accounts, Answer, Completion, FilledGroup, GroupSummary, Job, Notifier, Outcome, Reply, Slot,
    Start,
};
use crate::volume::{Count, Volume};
use crate::{Durability, Error, Result};

/// With two in flight on a device, the callers of one commit prepare their next writes while the
/// device has the other.
const DURABLE_WRITES: usize = 2;

pub(super) struct Pipeline {
    volume: Arc<Volume>,
    durability: Durability,
    /// Whether a commit is its own flush, unless it is [deferred](GroupSummary::defer).
    writes_durably: bool,
    opening: u32,
    lanes: Lanes,
    commits: Commits,
    flushes: Flushes,
    jobs: JobBoard,
    /// Whether no commit is applied beyond those that are on their way into the index.
    is_paused: bool,
    /// On a replica, nothing beyond this number is applied, or counts as applied for those who wait.
    gate: Sequence,
}

/// Filling commits.
impl Pipeline {
    pub(super) fn new(volume: Arc<Volume>, durability: Durability, start: &Start) -> Self {
        let Start { usage_table, time_ms, tail_bytes, .. } = start;
        let mark = Mark { sequence: usage_table.last(), time_ms: *time_ms, bytes: *tail_bytes };
        Self {
            writes_durably: durability == Durability::Sync
                && volume.array.devices().all(Device::has_durable_writes),
            durability,
            opening: start.opening,
            lanes: Lanes::new(usage_table, start.floor),
            commits: Commits::new(volume.geometry, mark),
            flushes: Flushes::new(mark, start.heartbeat_ms),
            jobs: JobBoard::default(),
            is_paused: false,
            gate: Sequence(u64::MAX),
            volume,
        }
    }

    pub(super) fn commits(&self) -> &Commits {
        &self.commits
    }

    pub(super) fn lanes(&self) -> &Lanes {
        &self.lanes
    }

    /// Whether a record of `bytes` takes a new segment.
    pub(super) fn opens_segment(&self, stream: Stream, bytes: usize) -> bool {
        self.commits.open_room(stream).is_none_or(|room| room < bytes)
            && !self.lanes.has_room(stream, bytes, self.commits.open(), &self.volume.geometry)
    }

    /// Closes the open commit unless `group` can join it. Fails with the room that is left, if the
    /// first records of the group should fill the commit's segment.
    pub(super) fn prepare_for(&mut self, group: &GroupSummary) -> Result<(), usize> {
        if self.lanes.is_ahead(self.commits.open(), &self.volume.geometry) {
            self.close_commit();
        }
        match self.commits.open_room(group.stream()).filter(|_| !group.starts_commit()) {
            Some(room) if group.bytes() <= room => {}
            Some(room) if group.least_bytes() <= room && self.commits.open_ends_segment() => {
                return Err(room);
            }
            _ => self.close_commit(),
        }
        Ok(())
    }

    /// The device for a commit that starts with `group`, and the place unless that takes a new
    /// segment. The commit has `headroom` before the group. Fails as [`prepare_for`](Self::prepare_for)
    /// does.
    pub(super) fn place(
        &self,
        (headroom, group): (usize, &GroupSummary),
        accounts: &Accounts,
    ) -> Result<(usize, Option<Location>), usize> {
        let (device, at) =
            self.lanes.place(group.stream(), headroom + group.least_bytes(), accounts);
        let room = at.map(|at| self.volume.geometry.room_for_records(at) - headroom);
        room.filter(|&room| room < group.bytes()).map_or(Ok((device, at)), Err)
    }

    /// Opens the commit numbered `sequence`, which starts with `group`.
    pub(super) fn open_commit(
        &mut self,
        (headroom, group): (usize, &GroupSummary),
        (device, at): (usize, Location),
        sequence: Sequence,
    ) {
        let commit = Commit {
            at,
            stream: group.stream(),
            device,
            bytes: self.volume.geometry.commit_header_bytes() as u32,
            opening: self.opening,
            generation: self.volume.generation(at.segment),
            sequence,
            last: sequence,
            previous: self.commits.last(),
            durable: Sequence(0),
            time_ms: 0,
        };
        self.commits.begin(commit, headroom + group.bytes());
    }

    /// As [`Commits::append`].
    pub(super) fn append(
        &mut self,
        group: &GroupSummary,
        first: Sequence,
        last_pool_change: Sequence,
    ) -> Slot {
        self.commits.append(group, first, last_pool_change)
    }

    /// Notes that callers of `runner` wait for the open commit. If the runner `has_no_more` to add,
    /// the commit may be closed at once.
    pub(super) fn add_runner(&mut self, runner: &Arc<Notifier>, has_no_more: bool) {
        self.commits.add_runner(runner);
        // Under `buffer` only a chunk has a runner, and nothing else would end its wait.
        if self.durability == Durability::Buffer || has_no_more && self.is_open_commit_due() {
            self.close_commit();
        }
    }

    /// Closes the open commit, if there is one. It is written once all of its slots are filled.
    pub(super) fn close_commit(&mut self) {
        let Some(commit) = self.commits.open() else { return };
        let leaves = self.lanes.submit(commit, &self.volume.geometry);
        self.volume.counters.add(Count::Commits, 1);
        self.commits.close(self.seal(), leaves, self.writes_durably, &mut self.jobs);
    }

    pub(super) fn fill(&mut self, group: FilledGroup) {
        self.commits.fill(group, self.writes_durably, &mut self.jobs);
    }

    /// As [`Commits::add_reply`].
    pub(super) fn add_reply(&mut self, sequence: Sequence, reply: Reply, result: Result<Outcome>) {
        self.commits.add_reply(sequence, reply, result);
    }
}

/// Handing out the I/O and the applying, and taking in the results.
impl Pipeline {
    /// Starts the flush, the commit and the seal that are due for the runner with `notifier`.
    /// Returns whether it has left a commit for the runner's next turn.
    ///
    /// If the log `has_replies` to send, their callers may write again at once, and can share the
    /// open commit.
    pub(super) fn start_due(
        &mut self,
        notifier: &Arc<Notifier>,
        has_replies: bool,
        into: &mut Vec<Job>,
    ) -> bool {
        if self.is_flush_due() && self.jobs.allows(notifier, self.flush_runners()) {
            self.flushes.start_flush(self.commits.written());
            self.jobs.start(Job::Flush, into);
        }
        let mut is_early = false;
        if self.is_open_commit_due() && self.jobs.allows(notifier, self.commits.open_runners()) {
            is_early =
                self.jobs.has_apply_for(notifier) || has_replies && self.commits.pass_over_open();
            if !is_early {
                self.close_commit();
            }
        }
        if self.is_seal_due() && self.jobs.allows(notifier, None) {
            let job = Job::Seal { offset: self.flushes.start_seal(), seal: self.seal() };
            self.jobs.start(job, into);
        }
        is_early
    }

    pub(super) fn jobs(&mut self) -> &mut JobBoard {
        &mut self.jobs
    }

    pub(super) fn maintenance(&self) -> &Arc<Notifier> {
        self.jobs.maintenance()
    }

    /// Takes in the result of a job. Once the log `has_failed`, nothing more counts as written or
    /// durable.
    pub(super) fn complete(&mut self, completion: Completion, has_failed: bool) -> Result<()> {
        self.jobs.finish();
        match completion {
            Completion::Written { last, contents, result } => {
                self.commits.take_back(last, contents);
                result?;
                if !has_failed {
                    self.written(last);
                }
            }
            Completion::Applied { last, contents } => {
                self.commits.take_back(last, contents);
                self.commits.applied(last);
                self.volume.check_index()?;
            }
            Completion::Flushed(_) | Completion::Sealed(_) if has_failed => {}
            Completion::Flushed(result) => {
                result?;
                self.flushes.flushed();
                self.count_durable_writes();
            }
            Completion::Sealed(result) => {
                let seal = result?;
                self.commits.count_time_as_written(seal.time_ms);
                self.flushes.sealed(seal);
            }
        }
        Ok(())
    }

    fn written(&mut self, last: Sequence) {
        self.lanes.written(self.commits.header(last));
        self.commits.mark_written(last, self.writes_durably, &mut self.jobs);
        self.count_durable_writes();
    }

    /// Counts the commits that were their own flush, once no deferred commit before them lacks one.
    fn count_durable_writes(&mut self) {
        if self.writes_durably && self.commits.written_deferred() <= self.durable() {
            self.flushes.count_as_durable(self.commits.written_commits());
        }
    }

    /// The oldest commit, if the index has it.
    pub(super) fn pop_applied(&mut self) -> Option<InFlight> {
        self.commits.pop_applied()
    }

    /// Offers the commits that can be applied now, and answers those who waited for durability.
    pub(super) fn advance(&mut self, table: &UsageTable, is_observed: bool, outbox: &mut Outbox) {
        let end = if self.is_paused { self.commits.last_offered() } else { self.visible() };
        self.commits.offer_to_apply(end.min(self.gate), table.last(), is_observed, &mut self.jobs);
        self.flushes.release_waits(table.last().min(self.gate), outbox);
    }

    pub(super) fn set_gate(&mut self, gate: Option<Sequence>) {
        self.gate = gate.unwrap_or(Sequence(u64::MAX));
    }

    /// Notes that numbering has skipped to `drawn`, which the open commit's records could not express.
    pub(super) fn skip_to(&mut self, drawn: Sequence) {
        self.close_commit();
        self.lanes.skip_to(drawn);
    }

    pub(super) fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    /// How far the log may be shown to readers. It never falls below a commit that was offered, so
    /// even after a failure no commit is left out between those that the index has.
    fn visible(&self) -> Sequence {
        let end =
            if self.is_flush_awaited() { self.durable() } else { self.commits.written().sequence };
        end.max(self.commits.last_offered())
    }

    /// Whether a commit that is written may not be shown until it is durable.
    fn is_flush_awaited(&self) -> bool {
        self.durability == Durability::Sync && self.commits.written_prompt() > self.durable()
    }

    /// Wakes a runner for each job on offer and, unless the log `has_failed`, for each that is due.
    #[inline]
    pub(super) fn wake_runners(&mut self, has_failed: bool, outbox: &mut Outbox) {
        self.jobs.announce_offers(outbox);
        if has_failed {
            return;
        }
        if self.is_flush_due() {
            outbox.wake_runner(self.jobs.runner_for(self.flush_runners()));
        }
        if self.is_open_commit_due() {
            outbox.wake_runner(self.jobs.runner_for(self.commits.open_runners()));
        }
        if self.is_seal_due() {
            outbox.wake_runner(self.jobs.runner_for(None));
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
            Durability::Sync => self.flushes.covered() >= self.commits.closed_prompt(),
            Durability::Write => in_flight < devices,
            _ => return commit.sequence <= self.flushes.target(),
        };
        has_slot
            || commit.sequence <= self.flushes.target()
            || commit.bytes >= self.volume.geometry.write_unit_bytes
                && self.commits.is_open_runner_idle()
    }

    fn is_flush_due(&self) -> bool {
        let limit_bytes =
            if self.is_flush_awaited() { 0 } else { self.volume.budget.backlog_bytes / 4 };
        self.flushes.is_flush_due(self.commits.written(), limit_bytes)
    }

    fn is_seal_due(&self) -> bool {
        self.flushes.is_seal_due(self.commits.written())
    }

    /// Only under `sync` does a caller wait for a flush.
    fn flush_runners(&self) -> Option<&WaitingRunners> {
        self.is_flush_awaited().then(|| self.commits.runners_of_written(self.durable()))?
    }

    /// Whether no job is running and, unless the log `has_failed`, none is due.
    pub(super) fn is_quiet(&self, has_failed: bool) -> bool {
        let is_due = self.is_open_commit_due()
            || self.is_flush_due()
            || self.is_seal_due()
            || self.commits.closed_count() > 0;
        self.jobs.is_idle() && (has_failed || !is_due)
    }

    /// Starts on the backlog and, if it `may_seal`, seals what has become durable.
    pub(super) fn tick(&mut self, may_seal: bool) {
        self.flushes.set_target(self.commits.last());
        self.jobs.call_maintenance();
        if may_seal {
            self.flushes.want_seal(&self.volume.clock, self.commits.written());
        }
    }

    /// Withdraws the writes that have not started, and fails all that wait. A caller is answered
    /// only once no job is running, since its thread may be driving one.
    #[cold]
    pub(super) fn fail_waiting_callers(&mut self, error: &Error, outbox: &mut Outbox) {
        for (last, contents) in self.jobs.withdraw_writes() {
            self.commits.take_back(last, contents);
        }
        if self.jobs.is_idle() {
            let replies = self.commits.take_replies().chain(self.flushes.take_waits());
            replies.for_each(|reply| outbox.reply(reply, Err(error.clone())));
        }
    }
}

/// How far the log is durable.
impl Pipeline {
    pub(super) fn durable(&self) -> Sequence {
        self.flushes.durable().sequence
    }

    /// As [`Log::make_durable`](super::Log::make_durable), for a log that is applied up to `applied`.
    pub(super) fn make_durable(
        &mut self,
        device: bool,
        applied: Sequence,
        outbox: &mut Outbox,
    ) -> Answer {
        let answer = self.flushes.add_wait(self.commits.last(), &self.volume.clock, device);
        self.flushes.release_waits(applied.min(self.gate), outbox);
        answer
    }

    /// As [`Log::flush_device`](super::Log::flush_device).
    pub(super) fn flush_device(&mut self) -> Answer {
        self.flushes.add_device_wait()
    }

    /// The bytes of commits that are closed and not yet durable.
    pub(super) fn backlog_bytes(&self) -> u64 {
        self.commits.closed_bytes() - self.flushes.durable().bytes
    }

    /// What may be said on the device: how far the log is durable, and the time.
    pub(super) fn seal(&self) -> Seal {
        Seal { durable: self.durable(), time_ms: self.volume.clock.now().store_ms }
    }
}
