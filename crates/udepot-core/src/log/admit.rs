//! How a write enters the log: through a gate that bounds the backlog, in order of arrival.
//!
//! Once admitted, a write belongs to the log, whatever becomes of the caller's future.

use std::collections::BTreeMap;
use std::task::{Poll, Waker};

use futures_channel::oneshot;
use udepot_log::record::Header;

use super::flights::{FlightId, KeyBytes, Knowledge};
use super::{Answer, Job, Log, Reply};
use crate::trace::reached;
use crate::volume::{Key, Stored};
use crate::{Condition, Result};

/// What a queued write takes beside its key and value, roughly.
const QUEUED_OVERHEAD_BYTES: u64 = 512;

#[derive(Clone, Copy)]
pub(crate) enum Guard {
    Condition(Condition),
    /// The key still has this version and expiry, or is still absent.
    Unchanged(Option<(u64, u64)>),
}

/// A write, without its key and value.
#[derive(Clone, Copy)]
pub(crate) struct Intent {
    /// All but its number and what it replaces.
    pub(crate) header: Header,
    pub(crate) guard: Guard,
}

pub(super) struct Queued {
    pub(super) flight: FlightId,
    pub(super) intent: Intent,
    /// The key, and then the value.
    pub(super) bytes: Vec<u8>,
    pub(super) reply: Reply,
}

impl Queued {
    pub(super) fn cost(&self) -> u64 {
        self.bytes.len() as u64 + QUEUED_OVERHEAD_BYTES
    }
}

/// A place in line at the gate.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

#[derive(Default)]
pub(super) struct Gate {
    waiting: BTreeMap<Ticket, Waker>,
    issued: u64,
}

impl Log {
    /// Admits a write, or keeps its place in line under `ticket`.
    #[inline]
    pub(crate) fn admit(
        &mut self,
        ticket: &mut Option<Ticket>,
        waker: &Waker,
        (key, value, intent): (Key<'_>, &[u8], &Intent),
    ) -> Poll<Result<Answer>> {
        self.check_writable()?;
        if self.gate.waiting.keys().next() != ticket.as_ref() || !self.has_backlog_room() {
            reached("a write waits for the backlog", || true);
            self.gate.issued += 1;
            self.gate
                .waiting
                .insert(*ticket.get_or_insert(Ticket(self.gate.issued)), waker.clone());
            return Poll::Pending;
        }
        let flight = self.join_flight(key);
        let (reply, answer) = oneshot::channel();
        // With nothing ahead of it, a write goes from the caller's bytes straight to the commit.
        let verdict = self.queue.is_empty().then(|| self.decide(flight, intent, key.bytes, value));
        if let Some(Some(verdict)) = verdict {
            self.conclude(flight, reply, verdict);
        } else {
            let queued =
                Queued { flight, intent: *intent, bytes: [key.bytes, value].concat(), reply };
            self.queued_bytes += queued.cost();
            self.queue.push_back(queued);
        }
        if let Some(ticket) = ticket.take() {
            self.leave_gate(ticket);
        }
        Poll::Ready(Ok(answer))
    }

    pub(crate) fn leave_gate(&mut self, ticket: Ticket) {
        self.outbox.wakers.extend(self.gate.waiting.remove(&ticket));
        self.open_gate();
    }

    /// Wakes the first in line, if it can go on. It wakes the next when it leaves.
    pub(super) fn open_gate(&mut self) {
        if let Some(first) = self.gate.waiting.values().next()
            && (self.has_backlog_room() || self.check_writable().is_err())
        {
            self.outbox.wakers.push(first.clone());
        }
    }

    fn has_backlog_room(&self) -> bool {
        self.queued_bytes + self.closed_commits.bytes - self.durable.bytes < self.backlog_bytes
    }

    fn join_flight(&mut self, key: Key<'_>) -> FlightId {
        let flight = match self.flights.find(key) {
            Some(flight) => {
                self.flights.hold(flight);
                // A read that failed for an earlier write is tried again for this one.
                if !matches!(self.flights[flight].knowledge, Knowledge::Failed(_)) {
                    return flight;
                }
                flight
            }
            None => self.flights.start(key, Knowledge::Probing),
        };
        let fingerprint = self.volume.fingerprint(key.hash);
        let condemned = self.condemned.iter().find(|&&(other, _)| other == fingerprint);
        self.flights[flight].knowledge = if let Some(&(_, at)) = condemned {
            Knowledge::Failed(self.volume.damaged(at, "the key's record is unreadable"))
        } else if self.volume.index.get(fingerprint).is_empty() {
            Knowledge::Known(None)
        } else {
            self.flights.hold(flight);
            self.jobs.push(Job::Probe {
                flight,
                key: KeyBytes::from_slice(key.bytes),
                hash: key.hash,
            });
            Knowledge::Probing
        };
        flight
    }

    pub(super) fn probed(&mut self, flight: FlightId, result: Result<Option<Stored>>) {
        // The cleaner may have met the key's record meanwhile, and moved it.
        if matches!(self.flights[flight].knowledge, Knowledge::Probing) {
            self.flights[flight].knowledge =
                result.map_or_else(Knowledge::Failed, Knowledge::Known);
        }
        self.flights.release(flight);
    }
}
