//! How far the log is durable: when to flush, when to write a seal, and who waits for either.
//!
//! Only one flush runs at a time, because the kernel reports a write-back error to one caller only.
//! A *seal* tells the next recovery how far the log was durable, and what the store's time was.

use udepot_log::Sequence;
use udepot_log::seal::{self, Seal};

use super::commits::Mark;
use super::outbox::Outbox;
use super::{Answer, Outcome, Reply};
use crate::volume::Clock;

/// A caller who waits until this number and this time are durable, and this many flushes are over.
struct DurabilityWait {
    sequence: Sequence,
    time_ms: u64,
    flushes: u64,
    reply: Reply,
}

pub(super) struct Flushes {
    durable: Mark,
    /// What the flush that is running covers.
    flushing: Option<Mark>,
    started: u64,
    finished: u64,
    /// Flushes go on until this many have started, and until `target` is durable.
    wanted: u64,
    target: Sequence,
    /// A seal is due unless the device has been told of this much.
    seal_wanted: Seal,
    sealed: Sequence,
    seals: usize,
    /// The flush that makes the last seal durable. Until then the other slot is left alone.
    seal_flush: u64,
    heartbeat_ms: Option<u64>,
    waits: Vec<DurabilityWait>,
}

impl Flushes {
    pub(super) fn new(durable: Mark, heartbeat_ms: Option<u64>) -> Self {
        Self {
            durable,
            flushing: None,
            started: 0,
            finished: 0,
            wanted: 0,
            target: durable.sequence,
            seal_wanted: Seal::default(),
            sealed: durable.sequence,
            seals: 0,
            seal_flush: 0,
            heartbeat_ms,
            waits: Vec::new(),
        }
    }

    pub(super) fn durable(&self) -> Mark {
        self.durable
    }

    /// How far the log will be durable after the flush that is running, if any.
    pub(super) fn covered(&self) -> Sequence {
        self.flushing.unwrap_or(self.durable).sequence
    }

    /// The number up to which the log is to be written and flushed without delay.
    pub(super) fn target(&self) -> Sequence {
        self.target
    }

    pub(super) fn set_target(&mut self, sequence: Sequence) {
        self.target = sequence;
    }

    /// Notes commits that were their own flush.
    pub(super) fn count_as_durable(&mut self, written: Mark) {
        self.durable.advance_to(written);
    }

    /// Unless somebody waits, a flush is due once `limit_bytes` are written and not durable.
    pub(super) fn is_flush_due(&self, written: Mark, limit_bytes: u64) -> bool {
        let unflushed = written.bytes - self.durable.bytes;
        let is_pressing = self.target > self.durable.sequence || unflushed >= limit_bytes;
        let owed_ms = self.seal_wanted.time_ms;
        let owes_time = self.durable.time_ms < owed_ms && owed_ms <= written.time_ms;
        self.flushing.is_none()
            && (unflushed > 0 && is_pressing || owes_time || self.wanted > self.started)
    }

    pub(super) fn start_flush(&mut self, written: Mark) {
        self.flushing = Some(written);
        self.started += 1;
    }

    pub(super) fn flushed(&mut self) {
        self.durable.advance_to(self.flushing.take().expect("a flush was running"));
        self.finished += 1;
    }

    /// Asks for a seal of all that is durable. Later commits vouch for earlier ones too, but one
    /// fault can hide a whole segment of them.
    pub(super) fn want_seal(&mut self, clock: &Clock, written: Mark) {
        // The next opening counts a cache's downtime from the last time that was written.
        if let Some(interval_ms) = self.heartbeat_ms {
            clock.has_passed(written.time_ms.saturating_add(interval_ms));
        }
        self.seal_wanted = Seal { durable: self.durable.sequence, time_ms: clock.witnessed_ms() };
    }

    pub(super) fn is_seal_due(&self, written: Mark) -> bool {
        (self.seal_wanted.durable > self.sealed || self.seal_wanted.time_ms > written.time_ms)
            && self.seal_flush <= self.finished
    }

    /// Returns the offset of the slot to write.
    pub(super) fn start_seal(&mut self) -> u64 {
        self.seals += 1;
        self.seal_flush = u64::MAX;
        seal::OFFSETS[self.seals % 2]
    }

    pub(super) fn sealed(&mut self, seal: Seal) {
        self.sealed = seal.durable;
        self.wanted = self.started + 1;
        self.seal_flush = self.wanted;
    }

    /// Waits for the log up to `last`, and for a time that keeps every witnessed expiry from being
    /// undone by a restart. With `device`, it also waits for a flush that starts from now on.
    pub(super) fn add_wait(&mut self, last: Sequence, clock: &Clock, device: bool) -> Answer {
        let (reply, answer) = oneshot::channel();
        let (flushes, time_ms) = (if device { self.started + 1 } else { 0 }, clock.witnessed_ms());
        (self.wanted, self.target) = (self.wanted.max(flushes), last);
        self.seal_wanted.time_ms = time_ms;
        self.waits.push(DurabilityWait { sequence: last, time_ms, flushes, reply });
        answer
    }

    /// Waits only for a flush that starts from now on.
    pub(super) fn add_device_wait(&mut self) -> Answer {
        let ((reply, answer), flushes) = (oneshot::channel(), self.started + 1);
        self.wanted = self.wanted.max(flushes);
        self.waits.push(DurabilityWait { sequence: Sequence(0), time_ms: 0, flushes, reply });
        answer
    }

    /// Answers the waits that are over, of a log that is applied up to `applied`.
    #[inline]
    pub(super) fn release_waits(&mut self, applied: Sequence, outbox: &mut Outbox) {
        let passed = self.waits.extract_if(.., |wait| {
            wait.sequence <= self.durable.sequence.min(applied)
                && wait.time_ms <= self.durable.time_ms
                && wait.flushes <= self.finished
        });
        passed.for_each(|wait| outbox.reply(wait.reply, Ok(Outcome::Passed)));
    }

    /// The replies of all waits, for a log that has failed.
    pub(super) fn take_waits(&mut self) -> impl Iterator<Item = Reply> {
        self.waits.drain(..).map(|wait| wait.reply)
    }
}
