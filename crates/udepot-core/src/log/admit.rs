//! How a write enters the log. From then on it belongs to the log, and goes ahead in its turn
//! whether its future is polled, parked or dropped.

use std::sync::Arc;

use udepot_log::CHUNK_POOL;
use udepot_log::large::Chunk;
use udepot_log::record::{Header, Marks};

use super::batch::Progress;
use super::bell::Takers;
use super::flights::{FlightId, KeyBytes, Knowledge};
use super::{Answer, Bell, Job, Log, Member, Order, Reply};
use crate::trace::reached;
use crate::volume::{Key, PoolCell, Stored, UNREADABLE_RECORD};
use crate::{Condition, Error, Result};

/// What a queued write takes beside its key and value, roughly.
pub(super) const QUEUED_OVERHEAD_BYTES: u64 = 512;

#[derive(Clone, Copy)]
pub(crate) enum Guard {
    Condition(Condition),
    /// The key still looks like this, or is still absent.
    Unchanged(Option<Look>),
    /// This is the next chunk of a value that is being written.
    Chunk(Chunk),
}

/// What tells a key's states apart. The version alone does not: a touch keeps it, and a caller may
/// choose it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Look([u64; 2], [u32; 2], Marks);

impl Look {
    pub(crate) fn of(header: &Header) -> Self {
        Self(
            [header.version(), header.expiry_ms],
            [header.flags, header.value_checksum],
            header.marks,
        )
    }
}

/// A write, without its key and value.
#[derive(Clone, Copy)]
pub(crate) struct Intent {
    /// All but its number and what it replaces.
    pub(crate) header: Header,
    pub(crate) guard: Guard,
    /// Whether its record stays in memory, for the next transaction.
    pub(crate) is_kept: bool,
}

/// Who asks: the pool of the handle, and the bell of its pump.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub(crate) pool: &'a Arc<PoolCell>,
    pub(crate) bell: &'a Arc<Bell>,
}

pub(super) enum Request {
    /// The bytes are the key, and then the value.
    Write {
        flight: FlightId,
        intent: Intent,
        bytes: Vec<u8>,
    },
    Batch {
        members: Vec<(FlightId, Member)>,
        progress: Progress,
    },
    Pool(Order),
}

pub(super) struct Queued {
    pub(super) request: Request,
    pub(super) cost: u64,
    pub(super) pool: Arc<PoolCell>,
    pub(super) bell: Arc<Bell>,
    pub(super) reply: Reply,
}

impl Log {
    /// Takes a write.
    #[inline]
    pub(crate) fn admit(
        &mut self,
        caller: Caller<'_>,
        key: Key<'_>,
        value: &[u8],
        intent: &Intent,
    ) -> Result<Answer> {
        // A large value's writer bounds what it has in flight, and could not try again.
        let is_upload =
            key.pool == CHUNK_POOL || intent.header.large.is_some_and(|new| self.is_upload(new.id));
        if is_upload { self.check_writable() } else { self.check_admissible() }?;
        let mut flight = self.join_flight(caller.bell, key);
        // With nothing ahead of it, a write goes from the caller's bytes straight to the commit.
        if self.queue.is_empty()
            && let Some(verdict) =
                self.attempt(|log| log.decide(caller, &mut flight, intent, key.bytes, value))
        {
            let (reply, answer) = oneshot::channel();
            self.flights.release(flight);
            self.conclude(reply, caller.bell, verdict);
            return Ok(answer);
        }
        #[cfg(feature = "measurement")]
        crate::measurement::count_recopied(value.len());
        let bytes = [key.bytes, value].concat();
        let cost = if is_upload { 0 } else { bytes.len() as u64 + QUEUED_OVERHEAD_BYTES };
        Ok(self.enqueue(caller, Request::Write { flight, intent: *intent, bytes }, cost))
    }

    /// As [`admit`](Self::admit), for a key whose record a transaction has read.
    #[cfg(feature = "plugins")]
    pub(crate) fn admit_seen(
        &mut self,
        caller: Caller<'_>,
        (key, seen): (Key<'_>, Option<Stored>),
        value: &[u8],
        intent: &Intent,
    ) -> Result<Answer> {
        let known = seen.and_then(|seen| self.start_known_flight(key, seen));
        let answer = self.admit(caller, key, value, intent);
        known.inspect(|&flight| self.flights.release(flight));
        answer
    }

    #[inline]
    pub(super) fn check_admissible(&self) -> Result<()> {
        self.check_writable()?;
        let limit = self.volume.budget.queue_bytes;
        if self.queued_bytes >= limit { Err(Error::Overloaded { limit }) } else { Ok(()) }
    }

    pub(super) fn enqueue(&mut self, caller: Caller<'_>, request: Request, cost: u64) -> Answer {
        let (reply, answer) = oneshot::channel();
        let (pool, bell) = (caller.pool.clone(), caller.bell.clone());
        self.queued_bytes += cost;
        self.queue.push_back(Queued { request, cost, pool, bell, reply });
        answer
    }

    /// Starts the key's flight, if it has none and `seen` is still its record.
    pub(super) fn start_known_flight(&mut self, key: Key<'_>, seen: Stored) -> Option<FlightId> {
        let (volume, address) = (&self.volume, seen.place.address);
        // In a segment that was taken again, the address may be another record's.
        let generation = volume.generation(volume.geometry.location(address).segment);
        let is_current = seen.header.pool == key.pool
            && generation < seen.header.sequence
            && volume.is_indexed(volume.fingerprint(key.hash), address);
        let is_known = is_current && self.condemned.is_empty() && self.flights.find(key).is_none();
        reached("a transaction's read saves its write a probe", || is_known);
        is_known.then(|| self.flights.start(key, Knowledge::Known(Some(seen))))
    }

    pub(super) fn join_flight(&mut self, bell: &Arc<Bell>, key: Key<'_>) -> FlightId {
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
            Knowledge::Failed(self.volume.damaged(at, UNREADABLE_RECORD))
        } else if self.volume.index.get(fingerprint).is_empty() {
            Knowledge::Known(None)
        } else {
            self.flights.hold(flight);
            let Key { pool, bytes, hash } = key;
            let probe = Job::Probe { flight, pool, key: KeyBytes::from_slice(bytes), hash };
            self.offer(probe, Takers::only(bell));
            Knowledge::Probing
        };
        flight
    }

    pub(super) fn probed(&mut self, flight: FlightId, knowledge: Knowledge) {
        // The cleaner may have met the key's record meanwhile, and moved it.
        if matches!(self.flights[flight].knowledge, Knowledge::Probing) {
            self.flights[flight].knowledge = knowledge;
        }
        self.flights.release(flight);
    }
}
