//! Opening a [snapshot](crate::snapshot), and reading keys as of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use udepot_log::catalog_record::PoolSettings;

use super::read::Allowance;
use super::{Engine, IoContext, Opened};
use crate::log::{Log, outcome};
use crate::snapshot::{Opening, Purpose, Snapshots};
use crate::volume::{Extent, Key, Now, Order, PoolCell, PoolIds, PoolTable, Stage, Stored};
use crate::{Error, Interruption, MAX_SCANS, MAX_SNAPSHOTS, Result, Value};

/// Counts one of a limited number of things, until it is dropped.
pub(crate) struct Permit(Arc<AtomicUsize>);

impl Permit {
    fn take(count: &Arc<AtomicUsize>, limit: usize) -> Option<Self> {
        let one_more = |count| (count < limit).then_some(count + 1);
        count.fetch_update(Relaxed, Relaxed, one_more).ok().map(|_| Self(count.clone()))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// The number of a snapshot or a scan. Dropping it lets go of all that was held.
pub(super) struct Registration {
    snapshots: Arc<Snapshots>,
    pub(super) number: u64,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.snapshots.close(self.number);
    }
}

/// An open snapshot.
pub(crate) struct Snapshot {
    pub(crate) engine: Arc<Engine>,
    pub(super) registration: Registration,
    pub(super) purpose: Purpose,
    pub(crate) now: Now,
    pub(crate) pools: Arc<PoolTable>,
    /// The log's failure, if that came first. The snapshot then lacks the writes of unknown outcome.
    failure: Option<Error>,
    _permit: Option<Permit>,
}

/// One pool, as of a snapshot.
#[derive(Clone)]
pub(crate) struct PoolSnapshot {
    pub(crate) snapshot: Arc<Snapshot>,
    pub(crate) name: Arc<str>,
    pub(super) ids: PoolIds,
    /// Whether the pool's deadline had passed, so that it counts as empty.
    pub(super) is_overdue: bool,
}

impl Engine {
    pub(crate) fn scan_permit(&self) -> Result<Permit> {
        Permit::take(&self.open_scans, MAX_SCANS)
            .ok_or(Error::TooManyScans { limit: MAX_SCANS as u64 })
    }

    pub(crate) fn open_scans(&self) -> usize {
        self.open_scans.load(Relaxed)
    }

    pub(crate) fn snapshot_permit(&self) -> Result<Permit> {
        let too_many =
            Error::TooManyOpen { what: "snapshots and ranges", limit: MAX_SNAPSHOTS as u64 };
        Permit::take(&self.open_snapshots, MAX_SNAPSHOTS).ok_or(too_many)
    }

    /// Opens a snapshot of one pool, or of all, with every write that has reached `stage`.
    pub(crate) async fn snapshot(
        self: &Arc<Self>,
        io: &impl IoContext,
        pool: Option<&Arc<PoolCell>>,
        (purpose, stage): (Purpose, Stage),
        permit: Option<Permit>,
    ) -> Result<Arc<Snapshot>> {
        // A clear at a deadline is logged before anyone sees the pool empty, unless it cannot be.
        let is_due = |log: &Log| match pool {
            Some(pool) => self.volume.clock.has_passed(pool.clear_at_ms(stage)),
            None => log.due_clear(stage).is_some(),
        };
        let mut can_clear = true;
        loop {
            self.check_open()?;
            let opening = Opening::Snapshot { pool: pool.cloned(), purpose };
            let registration = self.register(opening, stage).await?;
            let Some(moment) = self.writes.snapshots().moment(registration.number) else {
                continue;
            };
            let is_overdue =
                |one: &PoolSettings| (1..=moment.now.store_ms).contains(&one.clear_at_ms);
            let may_be_overdue = pool.is_none_or(|pool| {
                moment.pools.named(&pool.name).is_some_and(|(_, one)| is_overdue(one))
            });
            if can_clear && may_be_overdue && self.log().peek(is_due) {
                drop(registration);
                can_clear = self.meet_deadlines(io).await?;
                continue;
            }
            let (engine, now, pools) = (self.clone(), moment.now, moment.pools.clone());
            return Ok(Arc::new(Snapshot {
                engine,
                registration,
                purpose,
                now,
                pools,
                failure: self.log().check_health().err(),
                _permit: permit,
            }));
        }
    }

    /// Opens a snapshot of all that a replica has applied, expired keys too, for one scan.
    pub(crate) async fn snapshot_at_gate(self: &Arc<Self>) -> Result<Arc<Snapshot>> {
        let (purpose, snapshots) = (Purpose::Backup, self.writes.snapshots());
        let (number, answer) =
            self.log().with(|log| log.cut_at_gate(Opening::Snapshot { pool: None, purpose }))?;
        let registration = Registration { snapshots: snapshots.clone(), number };
        outcome(answer).await?;
        let moment = snapshots
            .moment(number)
            .ok_or(Error::Interrupted { cause: Interruption::Overtaken })?;
        let (engine, now, pools) = (self.clone(), moment.now, moment.pools.clone());
        Ok(Arc::new(Snapshot {
            engine,
            registration,
            purpose,
            now,
            pools,
            failure: None,
            _permit: None,
        }))
    }

    /// Waits for the cut of a snapshot or a scan. What opens there may have ended again by then.
    pub(super) async fn register(&self, opening: Opening, stage: Stage) -> Result<Registration> {
        loop {
            let was_healthy = self.log().check_health().is_ok();
            let (number, answer) = self.log().with(|log| log.cut(opening.clone(), stage))?;
            let registration = Registration { snapshots: self.writes.snapshots().clone(), number };
            let result = outcome(answer).await;
            // A log that fails gives up the cuts that wait. Its next cut waits for no write.
            if !was_healthy || self.log().check_health().is_ok() {
                return result.map(|_| registration);
            }
        }
    }

    /// Opens a snapshot of one pool.
    pub(crate) async fn view(
        self: &Arc<Self>,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        terms: (Purpose, Stage),
        permit: Option<Permit>,
    ) -> Result<PoolSnapshot> {
        self.snapshot(io, Some(pool), terms, permit).await?.view_of(pool)
    }
}

impl Snapshot {
    pub(crate) fn view(self: &Arc<Self>, name: &str) -> Result<PoolSnapshot> {
        let (_, settings) =
            self.pools.named(name).ok_or_else(|| Error::NoSuchPool { name: name.into() })?;
        let (name, ids) = (settings.name.clone(), PoolIds::of(settings));
        Ok(PoolSnapshot {
            snapshot: self.clone(),
            name,
            ids,
            is_overdue: self.is_overdue(settings),
        })
    }

    /// As [`view`](Self::view), but a later pool of the same name does not count.
    pub(crate) fn view_of(self: &Arc<Self>, pool: &Arc<PoolCell>) -> Result<PoolSnapshot> {
        match self.pools.named(&pool.name) {
            Some((cell, _)) if Arc::ptr_eq(cell, pool) => self.view(&pool.name),
            _ => Err(pool.gone()),
        }
    }

    /// Whether the pool's deadline had passed.
    pub(crate) fn is_overdue(&self, pool: &PoolSettings) -> bool {
        self.expiry_ms(pool.clear_at_ms).is_none()
    }

    /// An expiry by the system's clock, or `None` if it had passed. Zero is never.
    #[inline]
    pub(super) fn expiry_ms(&self, deadline_ms: u64) -> Option<u64> {
        self.engine.volume.clock.system_expiry_at(self.now, deadline_ms)
    }

    /// Confirms that a key whose record had expired was absent. That is unknown if a write of the key has
    /// failed: it may have put the expiry off, and the next opening may find it.
    pub(super) fn check_expired(&self, key: Key<'_>) -> Result<()> {
        let (claims, log) = (self.engine.writes.claims(), self.engine.log());
        let failure =
            self.failure.as_ref().filter(|_| claims.may_have_user_write(key, log.applied()));
        failure.cloned().map_or(Ok(()), Err)
    }

    /// The error for a snapshot that the store has ended.
    #[cold]
    pub(super) fn ended(&self) -> Error {
        let is_scan = self.purpose != Purpose::Reads;
        Error::Interrupted {
            cause: if is_scan { Interruption::Overtaken } else { Interruption::SnapshotEnded },
        }
    }

    /// The key's record, unless the key was absent. A large value is given as empty.
    pub(crate) async fn find(
        &self,
        io: &impl IoContext,
        key: Key<'_>,
        allowance: impl Allowance,
    ) -> Result<Option<(Value, Stored)>> {
        let (volume, Registration { snapshots, number }) =
            (&*self.engine.volume, &self.registration);
        let candidates = || {
            let candidates = snapshots.candidates(*number, key).ok_or_else(|| self.ended())?;
            let bytes =
                candidates.iter().map(|one| volume.record_span(one.address, usize::MAX).len);
            bytes.max().map_or(Ok(()), |bytes| allowance.check(bytes as u64)).map(|()| candidates)
        };
        let Some(found) = volume.find_among(io, key, Extent::Whole, candidates).await? else {
            return Ok(None);
        };
        match self.expiry_ms(found.stored.header.expiry_ms) {
            Some(expiry_ms) => found.into_live(volume, expiry_ms).map(Some),
            None => self.check_expired(key).map(|()| None),
        }
    }
}

impl PoolSnapshot {
    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.snapshot.engine
    }

    /// The key's record, as [`Snapshot::find`] gives it.
    pub(super) async fn find(
        &self,
        io: &impl IoContext,
        key: &[u8],
        allowance: impl Allowance,
    ) -> Result<Option<(Value, Stored)>> {
        self.engine().check_key(key)?;
        if self.is_overdue {
            return Ok(None);
        }
        self.snapshot.find(io, self.engine().volume.key(self.ids.id, key), allowance).await
    }

    pub(crate) async fn open(&self, io: &impl IoContext, key: &[u8]) -> Result<Option<Opened>> {
        let live = self.find(io, key, |_| u64::MAX).await?;
        Ok(live.map(|live| Opened::in_snapshot(&self.snapshot, live)))
    }

    pub(crate) async fn get(
        &self,
        io: &impl IoContext,
        key: &[u8],
        allowance: impl Allowance,
    ) -> Result<Option<Value>> {
        let value = match self.find(io, key, allowance).await? {
            Some(live) => Some(self.whole(io, live, allowance).await?),
            None => None,
        };
        self.engine().count_get(value.is_some());
        Ok(value)
    }

    /// The whole value of a record that was found.
    pub(super) async fn whole(
        &self,
        io: &impl IoContext,
        live: (Value, Stored),
        allowance: impl Allowance,
    ) -> Result<Value> {
        let Some(large) = live.1.header.large else { return Ok(live.0) };
        allowance.check(large.bytes())?;
        let opened = Opened::in_snapshot(&self.snapshot, live);
        Box::pin(opened.whole(io)).await?.ok_or_else(|| self.snapshot.ended())
    }

    pub(super) fn order(&self) -> Result<Arc<Order>> {
        let Registration { snapshots, number } = &self.snapshot.registration;
        let moment = snapshots.moment(*number).ok_or_else(|| self.snapshot.ended())?;
        let not_ordered = |is_building| Error::NotOrdered { name: self.name.clone(), is_building };
        let order = moment.orders.get(&self.ids.id).ok_or_else(|| not_ordered(false))?;
        match order.state.failure() {
            // A range reports damage as an item, so here that would pass for a whole range.
            Some(Error::Damaged { .. }) => Err(not_ordered(false)),
            Some(error) => Err(error.clone()),
            None if order.state.is_complete() => Ok(order.clone()),
            None => Err(not_ordered(true)),
        }
    }
}
