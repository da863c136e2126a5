//! Deciding users' writes, in the order of their admission: the condition, the space, the number.

use std::sync::Arc;

use udepot_log::record::{Kind, Record};
use udepot_log::{Claimant, Stream};

use super::flights::{FlightId, Knowledge};
use super::{Bell, Guard, Intent, Log, Outcome, Reply};
use crate::trace::reached;
use crate::volume::Count;
use crate::{Durability, Error, Result, Shortage, Version};

pub(super) struct Verdict {
    result: Result<Outcome>,
    /// Whether the reply reveals a write that has not landed.
    reveals: bool,
}

impl Log {
    pub(crate) fn need(&self) -> Option<Shortage> {
        self.need
    }

    /// Decides queued writes until one has to wait.
    pub(crate) fn decide_queued(&mut self) {
        self.decide_or_refuse(None);
    }

    /// The cleaner has found no way to meet the [`need`](Self::need), perhaps because of `fault`.
    pub(crate) fn refuse_for_space(&mut self, fault: Option<Error>) {
        self.decide_or_refuse(
            self.need.map(|cause| (cause, fault.unwrap_or(Error::Full { cause }))),
        );
    }

    fn decide_or_refuse(&mut self, mut hopeless: Option<(Shortage, Error)>) {
        while let Some(queued) = self.queue.pop_front() {
            let value_bytes = queued.intent.header.value_bytes as usize;
            let (key, value) = queued.bytes.split_at(queued.bytes.len() - value_bytes);
            let before = self.last;
            let verdict = self.decide(queued.flight, &queued.intent, key, value).or_else(|| {
                let (_, error) =
                    hopeless.as_ref().filter(|(cause, _)| self.need == Some(*cause))?;
                self.need = None;
                Some(Verdict { result: Err(error.clone()), reveals: true })
            });
            let Some(verdict) = verdict else { return self.queue.push_front(queued) };
            // The cleaner judged the store as it was before this write.
            hopeless = hopeless.filter(|_| self.last == before);
            self.queued_bytes -= queued.cost();
            self.conclude(queued.flight, (queued.reply, &queued.bell), verdict);
            if self.is_drained() {
                self.notify();
            }
        }
    }

    /// `None` if the write has to wait, for its probe, the backlog or the cleaner.
    pub(super) fn decide(
        &mut self,
        flight: FlightId,
        intent: &Intent,
        key: &[u8],
        value: &[u8],
    ) -> Option<Verdict> {
        let needed = self.need.take();
        if self.closed_commits.bytes - self.durable.bytes >= self.backlog_bytes {
            reached("a write waits for the backlog", || true);
            return None;
        }
        let reveals = self.flights[flight].last > self.ledger.last();
        let stored = match &self.flights[flight].knowledge {
            Knowledge::Probing => return None,
            Knowledge::Failed(error) => {
                return Some(Verdict { result: Err(error.clone()), reveals });
            }
            Knowledge::Known(stored) => *stored,
        };
        let live = stored.map(|stored| stored.header);
        let live = live.filter(|header| !self.volume.clock.has_passed(header.expiry_ms));
        let current = live.map(|header| Version(header.version()));
        match intent.guard {
            Guard::Condition(condition) if !condition.holds(current) => {
                reached("a refusal waits for the write that it reveals", || reveals);
                return Some(Verdict { result: Err(Error::ConditionFailed { current }), reveals });
            }
            Guard::Unchanged(seen) if seen != live.map(|live| (live.version(), live.expiry_ms)) => {
                return Some(Verdict { result: Ok(Outcome::Conflict), reveals: false });
            }
            _ => {}
        }
        let is_put = intent.header.kind == Kind::Value;
        let deleted = Ok(Outcome::Deleted { existed: live.is_some() });
        if !is_put && stored.is_none() {
            return Some(Verdict { result: deleted, reveals });
        }
        let mut record = Record { header: intent.header, key };
        record.header.replaces = stored.map(|stored| stored.place);
        self.need = self.shortage(&record);
        if self.need.is_some() {
            if self.need != needed {
                self.notify();
            }
            return None;
        }
        let header = self.append_for_key(Stream::Hot, flight, record, value);
        self.last_of_users = header.sequence;
        self.flights[flight].last_of_users = header.sequence;
        self.volume.counters.add(if is_put { Count::Puts } else { Count::Deletes }, 1);
        let result = if is_put { Ok(Outcome::Stored(Version(header.version()))) } else { deleted };
        Some(Verdict { result, reveals: true })
    }

    fn shortage(&self, record: &Record<'_>) -> Option<Shortage> {
        let geometry = &self.volume.geometry;
        let is_put = record.header.kind == Kind::Value;
        let adds = is_put.then(|| record.footprint(geometry));
        let after = self.usage_after(record.header.replaces, adds);
        if after.keys > geometry.max_keys {
            return Some(Shortage::Keys);
        }
        if after.bytes() > geometry.charge_limit().max(self.usage.bytes()) {
            return Some(Shortage::Capacity);
        }
        let claimant = if is_put { Claimant::Put } else { Claimant::Delete };
        let opens = self.opens_segment(Stream::Hot, record.bytes());
        let admitted = self.space.admits(claimant, opens, after.keys.max(self.most_keys()));
        (!admitted).then_some(Shortage::Segments)
    }

    /// Replies to a write, now or once all that the reply reveals has landed.
    pub(super) fn conclude(
        &mut self,
        flight: FlightId,
        (reply, bell): (Reply, &Arc<Bell>),
        verdict: Verdict,
    ) {
        self.flights.release(flight);
        if verdict.reveals && self.durability != Durability::Buffer && !self.is_settled() {
            self.awaiting.push_back((self.last, reply, verdict.result));
            self.draft.iter_mut().for_each(|draft| draft.takers.add(bell));
        } else {
            self.outbox.replies.push((reply, verdict.result));
        }
    }
}
