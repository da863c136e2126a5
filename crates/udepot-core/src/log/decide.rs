//! Deciding users' writes, in the order of their admission: the condition, the space, the number.

use std::sync::Arc;

use udepot_log::large::Large;
use udepot_log::record::{Header, Kind, Record};
use udepot_log::{CHUNK_POOL, Pool, SegmentUsage, SpacePriority, Stream, Usage};

use super::admit::{Queued, Request};
use super::flights::{FlightId, Knowledge};
use super::{Bell, Caller, Guard, Intent, Log, Look, Outcome, Reply};
use crate::trace::reached;
use crate::volume::{Count, Stage, UNREADABLE_RECORD, Unreadable};
use crate::{Condition, Durability, Error, Result, Shortage, Version};

/// What is kept of a record until it lands, roughly.
const UNLANDED_BYTES: u64 = 256;

pub(super) struct Verdict {
    pub(super) result: Result<Outcome>,
    /// Whether the reply reveals a write that has not landed.
    pub(super) reveals: bool,
}

/// A write whose guard holds.
pub(super) struct Ruling {
    /// All but its number.
    pub(super) header: Header,
    /// Whether the key is present.
    pub(super) exists: bool,
    pub(super) reveals: bool,
}

/// What records that are logged together take.
pub(super) struct Demand {
    pub(super) bytes: usize,
    /// That of the whole store, afterwards.
    usage: Usage,
    /// By how much their pool grows.
    growth: i64,
    /// By how many the values without a head grow. Each is an entry of the next checkpoint.
    loosened: i64,
    priority: SpacePriority,
}

impl Demand {
    /// Those of the whole store, afterwards.
    pub(super) fn entries(&self) -> u64 {
        self.usage.entries().saturating_add_signed(self.loosened)
    }
}

impl Ruling {
    /// A delete of a key that has no record needs none itself.
    pub(super) fn is_idle(&self) -> bool {
        self.header.kind != Kind::Value && self.header.replaces.is_none()
    }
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
        while let Some(mut queued) = self.queue.pop_front() {
            let before = self.last;
            let verdict = self.attempt(|log| log.decide_request(&mut queued));
            // The cleaner judged the store as it was before any further record.
            hopeless = hopeless.filter(|_| self.last == before);
            let verdict = verdict.or_else(|| {
                let (_, error) =
                    hopeless.as_ref().filter(|(cause, _)| self.need == Some(*cause))?;
                self.need = None;
                Some(Verdict { result: Err(error.clone()), reveals: true })
            });
            let Some(verdict) = verdict else { return self.queue.push_front(queued) };
            // Another pool's quota is another matter.
            hopeless = hopeless.filter(|(cause, _)| *cause != Shortage::Quota);
            self.queued_bytes -= queued.cost;
            match queued.request {
                Request::Write { flight, .. } => self.flights.release(flight),
                Request::Batch { members, .. } => {
                    members.into_iter().for_each(|(flight, _)| self.flights.release(flight));
                }
                Request::Pool(_) => {}
            }
            self.conclude(queued.reply, &queued.bell, verdict);
            if self.is_drained() {
                self.notify();
            }
        }
    }

    fn decide_request(
        &mut self,
        Queued { request, pool, bell, .. }: &mut Queued,
    ) -> Option<Verdict> {
        let caller = Caller { pool, bell };
        match request {
            Request::Write { flight, intent, bytes } => {
                let (key, value) = bytes.split_at(bytes.len() - intent.header.value_bytes as usize);
                self.decide(caller, flight, intent, key, value)
            }
            Request::Batch { members, progress } => self.decide_batch(caller, members, progress),
            Request::Pool(order) => self.decide_order(pool, order),
        }
    }

    /// Runs `decide` after what comes before any decision. `None` if the request has to wait, for
    /// a probe, the backlog or the cleaner.
    #[inline]
    pub(super) fn attempt(
        &mut self,
        decide: impl FnOnce(&mut Self) -> Option<Verdict>,
    ) -> Option<Verdict> {
        let needed = self.need.take();
        self.spread();
        self.heed_backlog()?;
        let verdict = self.clear_due().and_then(|()| decide(self));
        if self.need.is_some() && self.need != needed {
            self.notify();
        }
        verdict
    }

    /// What is committed and not yet durable.
    #[inline]
    pub(crate) fn backlog_bytes(&self) -> u64 {
        self.closed_commits.bytes - self.durable.bytes
    }

    /// `None` if nothing more may be decided until some of the backlog has landed or is durable,
    /// or until the lease is renewed.
    #[inline]
    pub(super) fn heed_backlog(&mut self) -> Option<()> {
        let limit = self.volume.budget.backlog_bytes;
        if self.unlanded * UNLANDED_BYTES >= limit {
            self.submit_draft();
            return None;
        }
        let is_within = self.backlog_bytes() < limit;
        reached("a write waits for the backlog", || !is_within);
        reached("a write waits for a lease", || !self.has_numbers());
        (is_within && self.has_numbers()).then_some(())
    }

    #[inline]
    pub(super) fn decide(
        &mut self,
        caller: Caller<'_>,
        flight: &mut FlightId,
        intent: &Intent,
        key: &[u8],
        value: &[u8],
    ) -> Option<Verdict> {
        self.follow_clears(caller, flight, key);
        let ruling = match self.judge(caller, *flight, intent)? {
            Ok(ruling) => ruling,
            Err(verdict) => return Some(verdict),
        };
        let deleted = Ok(Outcome::Deleted { existed: ruling.exists });
        if ruling.is_idle() {
            return Some(Verdict { result: deleted, reveals: ruling.reveals });
        }
        let (record, mut demand) = (Record { header: ruling.header, key }, self.no_demand());
        self.add_demand(&mut demand, &record, *flight);
        if let Err(verdict) = self.grant(record.header.pool, &demand)? {
            return Some(verdict);
        }
        let header = self.append_for_user(*flight, record, value, intent.is_kept);
        debug_assert_eq!(self.usage.entries(), demand.entries());
        let result = match intent.guard {
            Guard::Chunk(_) => Ok(Outcome::Passed),
            _ if header.kind == Kind::Value => Ok(Outcome::Stored(Version::from(header.version()))),
            _ => deleted,
        };
        Some(Verdict { result, reveals: true })
    }

    /// Moves a write to another flight, if its pool was cleared after it was hashed.
    #[inline]
    pub(super) fn follow_clears(&mut self, caller: Caller<'_>, flight: &mut FlightId, key: &[u8]) {
        let old = self.flights[*flight].pool;
        if let Ok(pool) = caller.pool.id(Stage::Decided)
            && pool != old
            && old != CHUNK_POOL
        {
            reached("a write is queued across a clear of its pool", || true);
            let new = self.join_flight(caller.bell, self.volume.key(pool, key));
            self.flights.release(std::mem::replace(flight, new));
        }
    }

    /// Checks a write's guard. `None` if its key's record is still being read.
    #[inline]
    pub(super) fn judge(
        &self,
        caller: Caller<'_>,
        flight: FlightId,
        intent: &Intent,
    ) -> Option<Result<Ruling, Verdict>> {
        let reveals = self.flights[flight].last.max(self.last_of_pools) > self.usage_table.last();
        let refuse = |error| Some(Err(Verdict { result: Err(error), reveals }));
        let Ok(pool) = caller.pool.id(Stage::Decided) else { return refuse(caller.pool.gone()) };
        let (stored, unreadable) = match &self.flights[flight].knowledge {
            Knowledge::Probing => return None,
            Knowledge::Failed(error) => return refuse(error.clone()),
            Knowledge::Known(stored) => (stored.as_ref(), None),
            Knowledge::Unreadable(old) => match self.check_unreadable(flight, *old, intent.guard) {
                Ok(()) => (None, Some(old.place())),
                Err(error) => return refuse(error),
            },
        };
        let live = stored.map(|stored| &stored.header);
        let live = live.filter(|header| !self.volume.clock.has_passed(header.expiry_ms));
        let current = live.map(|header| Version::from(header.version()));
        match intent.guard {
            Guard::Condition(condition) if !condition.holds(current) => {
                reached("a refusal waits for the write that it reveals", || reveals);
                return refuse(Error::ConditionFailed { current, position: 0 });
            }
            Guard::Unchanged(seen) if seen != live.map(Look::of) => {
                return Some(Err(Verdict { result: Ok(Outcome::Conflict), reveals: false }));
            }
            Guard::Chunk(chunk) => {
                if let Err(error) = self.check_chunk(pool, chunk, intent.header.value_bytes) {
                    return refuse(error);
                }
            }
            _ => {}
        }
        let (old, new) = (stored.and_then(|stored| stored.header.large), intent.header.large);
        if let Some(Err(error)) =
            new.filter(|_| new != old).map(|new| self.check_upload(new.chunk(new.chunks())))
        {
            return refuse(error);
        }
        let header = Header {
            pool: self.flights[flight].pool,
            replaces: stored.map(|stored| stored.place).or(unreadable),
            releases: old.filter(|_| new != old),
            ..intent.header
        };
        Some(Ok(Ruling { header, exists: live.is_some() || unreadable.is_some(), reveals }))
    }

    /// Refuses to replace a record that is beyond correction, unless the write depends on nothing
    /// in that record and no other write may be replacing it.
    #[cold]
    fn check_unreadable(&self, flight: FlightId, old: Unreadable, guard: Guard) -> Result<()> {
        let volume = &self.volume;
        let (fingerprint, at) =
            (volume.fingerprint(self.flights[flight].hash), volume.geometry.location(old.address));
        let sharers = self.flights.hashes().filter(|&hash| volume.fingerprint(hash) == fingerprint);
        let is_allowed = matches!(guard, Guard::Condition(Condition::Always))
            && sharers.count() == 1
            && volume.generation(at.segment) == old.generation
            && volume.is_indexed(fingerprint, old.address);
        if is_allowed { Ok(()) } else { Err(volume.damaged(at, UNREADABLE_RECORD)) }
    }

    #[inline]
    pub(super) fn no_demand(&self) -> Demand {
        Demand {
            bytes: 0,
            usage: self.usage,
            growth: 0,
            loosened: 0,
            priority: SpacePriority::Delete,
        }
    }

    #[inline]
    pub(super) fn add_demand(&self, demand: &mut Demand, record: &Record<'_>, flight: FlightId) {
        let (geometry, header) = (&self.volume.geometry, &record.header);
        let adds = (header.kind == Kind::Value).then(|| record.footprint(geometry));
        let length = |large: Option<Large>| large.map_or(0, Large::bytes) as i64;
        demand.bytes += geometry.to_grains(record.bytes());
        demand.usage = self.usage_after(demand.usage, header.replaces, adds);
        demand.growth += i64::from(adds.unwrap_or(0)) + length(header.large);
        if let Knowledge::Known(Some(old)) = &self.flights[flight].knowledge {
            demand.growth -= i64::from(old.place.footprint) + length(old.header.large);
        }
        let mut delta = udepot_log::UsageDelta::default();
        delta.push(&udepot_log::Effect::of(record, 0, geometry, Default::default()), geometry);
        demand.loosened += self.catalog.entries_added_by(&delta);
        if adds.is_some() {
            demand.priority = SpacePriority::Put;
        }
    }

    /// What a note of `bytes` takes, if it adds `entries` to the catalog.
    pub(super) fn demand_of_note(&self, bytes: usize, entries: u64) -> Demand {
        let usage = Usage { catalog: self.usage.catalog + entries, ..self.usage };
        let priority = if entries > 0 { SpacePriority::Put } else { SpacePriority::Delete };
        Demand { bytes, usage, growth: 0, loosened: 0, priority }
    }

    /// Whether there is room. `None` if that is for the cleaner to say.
    #[inline]
    pub(super) fn grant(&mut self, pool: u32, demand: &Demand) -> Option<Result<(), Verdict>> {
        let pool = self.catalog.pool(pool).filter(|pool| {
            demand.growth > 0 && pool.bytes + demand.growth as u64 > pool.settings.quota_bytes
        });
        self.need = match pool {
            // With nothing to sweep, other pools' writes need not wait behind this one.
            Some(pool) if !self.may_have_expired(pool) => {
                let result = Err(Error::Full { cause: Shortage::Quota });
                return Some(Err(Verdict { result, reveals: true }));
            }
            Some(pool) => {
                self.needy_pool = self.catalog.bits(pool.settings.id);
                Some(Shortage::Quota)
            }
            None => self.shortage(demand),
        };
        self.need.is_none().then_some(Ok(()))
    }

    /// Only under `buffer` can a key that was acknowledged be missing from the usage table.
    #[cold]
    fn may_have_expired(&self, pool: &Pool) -> bool {
        let (bits, now_ms) =
            (self.catalog.bits(pool.settings.id), self.volume.clock.now().store_ms);
        let is_due = |row: &SegmentUsage| {
            row.records > 0
                && row.pools & bits != 0
                && (1..=now_ms).contains(&row.earliest_expiry_ms)
        };
        let is_hidden = self.durability == Durability::Buffer && !self.is_settled();
        pool.has_expiring && (is_hidden || self.usage_table.segments().iter().any(is_due))
    }

    #[inline]
    fn shortage(&self, demand: &Demand) -> Option<Shortage> {
        let Demand { bytes, usage, priority, .. } = *demand;
        let geometry = self.usage_table.geometry();
        if usage.keys > geometry.max_keys {
            return Some(Shortage::Keys);
        }
        // Once the system refuses memory, the index may hold more keys than it has room for.
        if usage.keys > self.volume.max_keys() && usage.keys > self.usage.keys {
            return Some(Shortage::Memory);
        }
        let is_cache = self.volume.budget.is_cache();
        let priority = if is_cache { SpacePriority::Cached } else { priority };
        if !is_cache && usage.bytes() > geometry.usable_bytes().max(self.usage.bytes()) {
            return Some(Shortage::Capacity);
        }
        let opens = self.opens_segment(Stream::Hot, bytes);
        let admitted =
            self.space.admits(priority, opens, demand.entries().max(self.most_entries()));
        (!admitted).then_some(Shortage::Segments)
    }

    #[inline]
    pub(super) fn append_for_user(
        &mut self,
        flight: FlightId,
        record: Record<'_>,
        value: &[u8],
        is_kept: bool,
    ) -> Header {
        let key_bytes = record.key.len();
        let header = self.append_for_key(Stream::Hot, flight, record, value);
        if is_kept {
            #[cfg(feature = "plugins")]
            self.kept.keep(&self.flights[flight], value);
        }
        self.last_of_users = header.sequence;
        let flight = &mut self.flights[flight];
        (flight.last_of_users, flight.last_visible) = (header.sequence, header.sequence);
        let count = if header.kind == Kind::Value { Count::Puts } else { Count::Deletes };
        self.volume.counters.add(count, usize::from(header.pool != CHUNK_POOL));
        self.volume.counters.add(Count::PutBytes, key_bytes + value.len());
        header
    }

    /// Replies to a write, now or once all that the reply reveals has landed.
    #[inline]
    pub(super) fn conclude(&mut self, reply: Reply, bell: &Arc<Bell>, verdict: Verdict) {
        let is_buffered = self.durability == Durability::Buffer;
        // A chunk's reply always waits, which bounds what a large value holds in memory.
        let must_land = matches!(verdict.result, Ok(Outcome::Passed));
        if verdict.reveals && (must_land || !is_buffered) && !self.is_settled() {
            self.awaiting.push_back((self.last, reply, verdict.result));
            self.draft.iter_mut().for_each(|draft| draft.takers.add(bell));
            if is_buffered {
                self.submit_draft();
            }
        } else {
            self.outbox.replies.push((reply, verdict.result));
        }
    }
}
