//! How a write enters the log. From then on it belongs to the log, and goes ahead in its turn
//! whether its future is polled, parked or dropped.

use std::sync::Arc;

use futures_channel::oneshot;
use udepot_log::record::Header;

use super::bell::Takers;
use super::flights::{FlightId, KeyBytes, Knowledge};
use super::{Answer, Bell, Job, Log, Reply};
use crate::volume::{Key, Stored};
use crate::{Condition, Error, Result};

/// The most that undecided writes may hold.
const QUEUE_BYTES: u64 = 1 << 30;
/// What each takes beside its key and value, roughly.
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
    pub(super) bell: Arc<Bell>,
}

impl Queued {
    pub(super) fn cost(&self) -> u64 {
        self.bytes.len() as u64 + QUEUED_OVERHEAD_BYTES
    }
}

impl Log {
    /// Takes a write from a caller whose pump has `bell`.
    #[inline]
    pub(crate) fn admit(
        &mut self,
        bell: &Arc<Bell>,
        key: Key<'_>,
        value: &[u8],
        intent: &Intent,
    ) -> Result<Answer> {
        self.check_writable()?;
        if self.queued_bytes >= QUEUE_BYTES {
            return Err(Error::Overloaded { limit: QUEUE_BYTES });
        }
        let flight = self.join_flight(bell, key);
        let (reply, answer) = oneshot::channel();
        // With nothing ahead of it, a write goes from the caller's bytes straight to the commit.
        let verdict = self.queue.is_empty().then(|| self.decide(flight, intent, key.bytes, value));
        if let Some(Some(verdict)) = verdict {
            self.conclude(flight, (reply, bell), verdict);
        } else {
            let bytes = [key.bytes, value].concat();
            let queued = Queued { flight, intent: *intent, bytes, reply, bell: bell.clone() };
            self.queued_bytes += queued.cost();
            self.queue.push_back(queued);
        }
        Ok(answer)
    }

    fn join_flight(&mut self, bell: &Arc<Bell>, key: Key<'_>) -> FlightId {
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
            let probe = Job::Probe { flight, key: KeyBytes::from_slice(key.bytes), hash: key.hash };
            self.offer(probe, Takers::only(bell));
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
