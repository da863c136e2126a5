//! The I/O that the log asks for: when, and from whom.
//!
//! A job goes to a thread with a caller who waits for it, and otherwise to maintenance. So an
//! application's thread holds no job once its calls have returned, and may stop driving its I/O.
//! What a thread has not come for by the next tick, maintenance takes too.
//!
//! A draft is submitted only when a thread comes for work, so all writes that were ready by then
//! share it. Only one flush runs at a time: the kernel reports a write-back error to one caller.

use std::mem::replace;
use std::sync::Arc;

use udepot_io::Buffer;
use udepot_log::commit::Commit;
use udepot_log::seal::{self, Seal};
use udepot_log::{SegmentId, Sequence};

use super::bell::Takers;
use super::flights::{FlightId, KeyBytes, Knowledge};
use super::{Bell, Log, Mark};
use crate::{Durability, Result};

/// With two in flight on a device, the callers of one prepare their next writes while the device has the other.
const DURABLE_WRITES: usize = 2;

pub(crate) enum Job {
    /// Read the header of a key's record.
    Probe {
        flight: FlightId,
        pool: u32,
        key: KeyBytes,
        hash: u64,
    },
    Commit {
        commit: Commit,
        buffer: Arc<Buffer>,
        is_durable: bool,
        /// The segment that its lane had before.
        leaves: Option<SegmentId>,
    },
    Seal {
        offset: u64,
        seal: Seal,
    },
    Flush,
}

pub(crate) enum Completion {
    Probed(FlightId, Knowledge),
    /// The commit with this `last` is written.
    Committed(Sequence),
    Sealed(Seal),
    Flushed,
}

pub(super) struct Schedule {
    ready: Vec<(Job, Takers)>,
    /// Writes and flushes.
    pub(super) running: usize,
    maintenance: Arc<Bell>,
    /// Whether maintenance is to take everything.
    is_overdue: bool,
    /// What the flush that is running covers.
    flushing: Option<Mark>,
    pub(super) flushes_started: u64,
    pub(super) flushes_finished: u64,
    /// Flushes go on until this many have started, and until this number is durable.
    pub(super) flushes_wanted: u64,
    pub(super) urged: Sequence,
    /// A seal is due unless the device has been told of this much.
    pub(super) seal_wanted: Seal,
    sealed: Sequence,
    seals: usize,
    /// The flush that makes the last seal durable. Until then the other slot is left alone.
    seal_flush: u64,
}

impl Schedule {
    pub(super) fn new(durable: Sequence) -> Self {
        Self {
            ready: Vec::new(),
            running: 0,
            maintenance: Arc::default(),
            is_overdue: false,
            flushing: None,
            flushes_started: 0,
            flushes_finished: 0,
            flushes_wanted: 0,
            urged: durable,
            seal_wanted: Seal::default(),
            sealed: durable,
            seals: 0,
            seal_flush: 0,
        }
    }

    /// Whether the pump with `bell` may take a job.
    fn allows(&self, bell: &Arc<Bell>, takers: Option<&Takers>) -> bool {
        let is_unclaimed = self.is_overdue || takers.and_then(Takers::latest).is_none();
        takers.is_some_and(|takers| takers.contains(bell))
            || is_unclaimed && Arc::ptr_eq(bell, &self.maintenance)
    }

    /// The bell to ring for a job, unless it is ringing.
    fn summons(&self, takers: Option<&Takers>) -> Option<Arc<Bell>> {
        let bell = takers
            .and_then(Takers::latest)
            .filter(|_| !self.is_overdue)
            .unwrap_or(&self.maintenance);
        (!bell.is_rung()).then(|| bell.clone())
    }
}

impl Log {
    pub(crate) fn maintenance_bell(&self) -> Arc<Bell> {
        self.jobs.maintenance.clone()
    }

    /// Gives to others what the pump with `bell` would have been called for.
    pub(crate) fn retire(&mut self, bell: &Bell) {
        bell.retire();
        self.jobs.is_overdue = true;
    }

    pub(super) fn offer(&mut self, job: Job, takers: Takers) {
        self.outbox.bells.extend(self.jobs.summons(Some(&takers)));
        self.jobs.ready.push((job, takers));
    }

    /// Rings for the jobs that have fallen due, and are made only when a pump comes for them.
    #[inline]
    pub(super) fn call_takers(&mut self) {
        if self.failure.is_some() {
            return;
        }
        if self.is_flush_due() {
            self.outbox.bells.extend(self.jobs.summons(self.flush_takers()));
        }
        if self.is_draft_due() {
            self.outbox.bells.extend(self.jobs.summons(self.draft_takers()));
        }
        if self.is_seal_due() || self.jobs.is_overdue {
            self.outbox.bells.extend(self.jobs.summons(None));
        }
    }

    /// Whether nothing is being written or flushed, and nothing is due to be.
    pub(crate) fn is_quiet(&self) -> bool {
        let is_due = self.is_draft_due()
            || self.is_flush_due()
            || self.is_seal_due()
            || !self.submitted.is_empty();
        self.jobs.running == 0 && (self.failure.is_some() || !is_due)
    }

    /// Hands out all that is due to the pump with `bell`. Each job must be [finished](Self::finish).
    pub(crate) fn take_jobs(&mut self, bell: &Arc<Bell>, into: &mut Vec<Job>) {
        if self.failure.is_some() {
            return;
        }
        if self.is_flush_due() && self.jobs.allows(bell, self.flush_takers()) {
            self.jobs.flushing = Some(self.written);
            self.jobs.flushes_started += 1;
            into.push(Job::Flush);
        }
        let bells = self.outbox.bells.len();
        // Callers who are about to be answered may write again at once, so the draft waits a turn.
        let is_due = self.is_draft_due() && self.jobs.allows(bell, self.draft_takers());
        let is_early = is_due
            && !self.outbox.replies.is_empty()
            && self.draft.as_mut().is_some_and(|draft| !replace(&mut draft.has_waited, true));
        if is_due && !is_early {
            self.submit_draft();
            self.outbox.bells.truncate(bells);
        }
        if self.is_seal_due() && self.jobs.allows(bell, None) {
            self.jobs.seals += 1;
            self.jobs.seal_flush = u64::MAX;
            into.push(Job::Seal { offset: seal::OFFSETS[self.jobs.seals % 2], seal: self.seal() });
        }
        let mut ready = std::mem::take(&mut self.jobs.ready);
        into.extend(
            ready
                .extract_if(.., |(_, takers)| self.jobs.allows(bell, Some(takers)))
                .map(|(job, _)| job),
        );
        self.jobs.ready = ready;
        self.jobs.running += into.iter().filter(|job| !matches!(job, Job::Probe { .. })).count();
        self.jobs.is_overdue &= is_early || !Arc::ptr_eq(bell, &self.jobs.maintenance);
    }

    fn draft_takers(&self) -> Option<&Takers> {
        self.draft.as_ref().map(|draft| &draft.takers)
    }

    /// Only under `sync` is a commit still here when it has been written.
    fn flush_takers(&self) -> Option<&Takers> {
        let written = self
            .submitted
            .iter()
            .take_while(|submitted| submitted.commit.last <= self.written.sequence);
        written.map(|submitted| &submitted.takers).filter(|takers| takers.latest().is_some()).last()
    }

    fn is_draft_due(&self) -> bool {
        let Some(draft) = &self.draft else { return false };
        let submitted = self.closed_commits.sequence;
        draft.commit.sequence <= self.jobs.urged
            || match self.durability {
                Durability::Sync if self.writes_durably => {
                    self.submitted.len() < DURABLE_WRITES * self.lanes.devices()
                }
                // One commit is written while the one before it is flushed.
                Durability::Sync => {
                    self.jobs.flushing.unwrap_or(self.durable).sequence == submitted
                }
                Durability::Write => self.submitted.len() < self.lanes.devices(),
                _ => false,
            }
    }

    fn is_flush_due(&self) -> bool {
        let unflushed = self.written.bytes - self.durable.bytes;
        let is_pressing = self.durability == Durability::Sync
            || self.jobs.urged > self.durable.sequence
            || unflushed >= self.volume.budget.backlog_bytes / 4;
        let owed_ms = self.jobs.seal_wanted.time_ms;
        let owes_time = self.durable.time_ms < owed_ms && owed_ms <= self.written.time_ms;
        self.jobs.flushing.is_none()
            && (unflushed > 0 && is_pressing
                || owes_time
                || self.jobs.flushes_wanted > self.jobs.flushes_started)
    }

    fn is_seal_due(&self) -> bool {
        let Schedule { seal_wanted, sealed, seal_flush, flushes_finished, .. } = self.jobs;
        (seal_wanted.durable > sealed || seal_wanted.time_ms > self.written.time_ms)
            && seal_flush <= flushes_finished
    }

    pub(crate) fn finish(&mut self, completion: Result<Completion>) {
        let was_counted = !matches!(completion, Ok(Completion::Probed(..)));
        self.jobs.running = self.jobs.running.saturating_sub(was_counted.into());
        if self.closing || self.failure.is_some() {
            self.notify();
        }
        match completion {
            Err(error) => return self.fail(error),
            Ok(_) if self.failure.is_some() => return self.fail_waiters(),
            Ok(Completion::Probed(flight, knowledge)) => self.probed(flight, knowledge),
            Ok(Completion::Committed(last)) => self.committed(last),
            Ok(Completion::Sealed(seal)) => {
                self.written.time_ms = self.written.time_ms.max(seal.time_ms);
                self.jobs.sealed = seal.durable;
                self.jobs.flushes_wanted = self.jobs.flushes_started + 1;
                self.jobs.seal_flush = self.jobs.flushes_wanted;
            }
            Ok(Completion::Flushed) => {
                self.durable.advance_to(self.jobs.flushing.take().expect("a flush was running"));
                self.jobs.flushes_finished += 1;
            }
        }
        self.land();
        self.decide_queued();
    }

    /// Starts on the backlog, and seals what has become durable. Called every 50 ms.
    pub(crate) fn tick(&mut self) {
        self.clear_in_time();
        self.jobs.urged = self.last;
        self.jobs.is_overdue = true;
        self.ticks += 1;
        if !self.closing {
            // The next opening counts a cache's downtime from the last time that was written.
            if let Some(interval_ms) = self.heartbeat_ms {
                self.volume.clock.has_passed(self.written.time_ms.saturating_add(interval_ms));
            }
            self.owe_time();
            // Later commits vouch for earlier ones, but one fault can hide a segment of them.
            self.jobs.seal_wanted.durable = self.durable.sequence;
        }
        self.notify();
    }

    /// Sees to it that no expiry that was witnessed is undone by a restart with an earlier clock.
    /// Returns the time that has to be durable for that.
    pub(super) fn owe_time(&mut self) -> u64 {
        self.jobs.seal_wanted.time_ms = self.volume.clock.witnessed_ms();
        self.jobs.seal_wanted.time_ms
    }
}
