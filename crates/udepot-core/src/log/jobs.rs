//! The I/O that the log asks for, and when. Whichever thread asks first gets it.
//!
//! A draft is submitted only when a thread comes for work, so all writes that were ready by then
//! share it. Only one flush runs at a time: the kernel reports a write-back error to one caller.

use std::sync::Arc;

use udepot_io::Buffer;
use udepot_log::Sequence;
use udepot_log::commit::Commit;
use udepot_log::seal::{self, Seal};

use super::flights::{FlightId, KeyBytes};
use super::{Log, Mark};
use crate::volume::Stored;
use crate::{Durability, Result};

pub(crate) enum Job {
    /// Read the header of a key's record.
    Probe {
        flight: FlightId,
        key: KeyBytes,
        hash: u64,
    },
    Commit {
        commit: Commit,
        buffer: Arc<Buffer>,
    },
    Seal {
        offset: u64,
        seal: Seal,
    },
    Flush,
}

pub(crate) enum Completion {
    Probed(FlightId, Result<Option<Stored>>),
    /// The commit with this `last` is written.
    Committed(Sequence),
    Sealed(Seal),
    Flushed,
}

pub(super) struct Schedule {
    ready: Vec<Job>,
    running: usize,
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
    durable_at_last_tick: Sequence,
}

impl Schedule {
    pub(super) fn new(durable: Sequence) -> Self {
        Self {
            ready: Vec::new(),
            running: 0,
            flushing: None,
            flushes_started: 0,
            flushes_finished: 0,
            flushes_wanted: 0,
            urged: durable,
            seal_wanted: Seal::default(),
            sealed: durable,
            seals: 0,
            seal_flush: 0,
            durable_at_last_tick: durable,
        }
    }

    pub(super) fn push(&mut self, job: Job) {
        self.ready.push(job);
    }
}

impl Log {
    #[inline]
    pub(crate) fn has_jobs(&self) -> bool {
        self.failure.is_none()
            && (!self.jobs.ready.is_empty()
                || self.is_draft_due()
                || self.is_flush_due()
                || self.is_seal_due())
    }

    pub(crate) fn has_running_jobs(&self) -> bool {
        self.jobs.running > 0
    }

    /// Hands out all that is due. Each job must be [finished](Self::finish).
    pub(crate) fn take_jobs(&mut self, into: &mut Vec<Job>) {
        if self.failure.is_some() {
            return;
        }
        if self.is_flush_due() {
            self.jobs.flushing = Some(self.written);
            self.jobs.flushes_started += 1;
            self.jobs.push(Job::Flush);
        }
        if self.is_draft_due() {
            self.submit_draft();
        }
        if self.is_seal_due() {
            self.jobs.seals += 1;
            self.jobs.seal_flush = u64::MAX;
            self.jobs
                .push(Job::Seal { offset: seal::OFFSETS[self.jobs.seals % 2], seal: self.seal() });
        }
        self.jobs.running += self.jobs.ready.len();
        into.append(&mut self.jobs.ready);
    }

    fn is_draft_due(&self) -> bool {
        let Some(draft) = &self.draft else { return false };
        let submitted = self.closed_commits.sequence;
        draft.commit.sequence <= self.jobs.urged
            || match self.durability {
                // One commit is written while the one before it is flushed.
                Durability::Sync => {
                    self.jobs.flushing.unwrap_or(self.durable).sequence == submitted
                }
                Durability::Write => self.written.sequence == submitted,
                Durability::Buffer => false,
            }
    }

    fn is_flush_due(&self) -> bool {
        let unflushed = self.written.bytes - self.durable.bytes;
        let is_pressing = self.durability == Durability::Sync
            || self.jobs.urged > self.durable.sequence
            || unflushed >= self.backlog_bytes / 4;
        self.jobs.flushing.is_none()
            && (unflushed > 0 && is_pressing
                || self.jobs.flushes_wanted > self.jobs.flushes_started)
    }

    fn is_seal_due(&self) -> bool {
        let Schedule { seal_wanted, sealed, seal_flush, flushes_finished, .. } = self.jobs;
        (seal_wanted.durable > sealed || seal_wanted.time_ms > self.written.time_ms)
            && seal_flush <= flushes_finished
    }

    pub(crate) fn finish(&mut self, completion: Result<Completion>) {
        self.jobs.running -= 1;
        if self.closing {
            self.notify();
        }
        match completion {
            Err(error) => return self.fail(error),
            Ok(_) if self.failure.is_some() => return,
            Ok(Completion::Probed(flight, result)) => self.probed(flight, result),
            Ok(Completion::Committed(last)) => self.committed(last),
            Ok(Completion::Sealed(seal)) => {
                self.written.time_ms = self.written.time_ms.max(seal.time_ms);
                self.jobs.sealed = seal.durable;
                self.jobs.flushes_wanted = self.jobs.flushes_started + 1;
                self.jobs.seal_flush = self.jobs.flushes_wanted;
            }
            Ok(Completion::Flushed) => {
                self.durable = self.jobs.flushing.take().expect("a flush was running");
                self.jobs.flushes_finished += 1;
            }
        }
        self.land();
        self.decide_queued();
    }

    /// Starts on the backlog, and seals a log that has gone quiet. Called every 50 ms.
    pub(crate) fn tick(&mut self) {
        self.jobs.urged = self.last;
        if !self.closing {
            self.owe_time();
            // While commits follow, they vouch for those before them.
            if self.jobs.durable_at_last_tick == self.durable.sequence {
                self.jobs.seal_wanted.durable = self.durable.sequence;
            }
            self.jobs.durable_at_last_tick = self.durable.sequence;
        }
        self.notify();
    }

    /// Sees to it that no expiry that was witnessed is undone by a restart with an earlier clock.
    /// Returns the time that has to be durable for that.
    pub(super) fn owe_time(&mut self) -> u64 {
        let time_ms = self.volume.clock.witnessed_ms();
        self.jobs.seal_wanted.time_ms = time_ms;
        if (self.durable.time_ms + 1..=self.written.time_ms).contains(&time_ms) {
            self.jobs.flushes_wanted = self.jobs.flushes_started + 1;
        }
        time_ms
    }
}
