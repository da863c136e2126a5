//! An application's transaction, through all of its tries.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use udepot_io::Buffer;
use udepot_log::large::Large;
use udepot_types::sync::Mutex;

use super::{Attempt, Slot, Write};
use crate::engine::read::Allowance;
use crate::engine::update::incremented;
use crate::engine::{Engine, IoContext, Listed, PoolSnapshot, ScanOptions, Values, many};
use crate::generate::{Outlet, generate};
use crate::pending::{Progress, ReadSet};
use crate::snapshot::Purpose;
use crate::volume::{Count, PoolCell, PoolIds, Stage};
use crate::write::AdvisoryLock;
use crate::{
    Condition, Entry, Error, KeyRange, MAX_TRANSACTION_ATTEMPTS, PutOptions, Result, Value,
};

/// A try keeps others waiting for its advisory locks for at most so many ticks: one second.
const LOCK_TICKS: u32 = 20;
/// The most advisory locks that a try starts with.
const MAX_LOCKS: usize = 16;

/// The try that is under way.
#[derive(Default)]
struct Try {
    attempt: Attempt,
    reads: Arc<ReadSet>,
    /// The hashes of the keys that are watched.
    watched: BTreeSet<u64>,
    has_ranges: bool,
    locks: Vec<AdvisoryLock>,
    /// Whether the try has waited for an advisory lock. It may do so only while it has none.
    has_queued: bool,
}

#[derive(Default)]
struct State {
    /// `None` once the try was committed or given up.
    current: Option<Try>,
    tries: u32,
    /// The advisory locks for what earlier tries have conflicted on.
    contended: BTreeSet<u64>,
}

pub(crate) struct Session {
    engine: Arc<Engine>,
    state: Mutex<State>,
}

/// A pool, as one read of a try uses it. The read counts only if that try is still under way.
struct Access {
    reads: Arc<ReadSet>,
    place: usize,
    ids: PoolIds,
}

fn over() -> Error {
    Error::invalid("the transaction is over: begin another")
}

/// Beginning and ending.
impl Session {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self {
            engine,
            state: Mutex::new(State {
                current: Some(Try::default()),
                tries: 1,
                ..State::default()
            }),
        }
    }

    /// Ends the try, and notes what it has conflicted on.
    fn finish(&self) -> Option<Try> {
        let state = &mut *self.state.lock();
        let last = state.current.take()?;
        last.watched
            .iter()
            .for_each(|&hash| self.engine.writes.watches().remove(hash, &last.reads));
        state.contended.extend(last.reads.conflict().filter(|_| state.contended.len() < MAX_LOCKS));
        Some(last)
    }

    /// Gives up the try, and with it its watches and its locks.
    pub(crate) fn abandon(&self) {
        drop(self.finish());
    }

    /// Starts the next try, once it has the advisory locks for what earlier tries conflicted on.
    pub(crate) async fn restart(&self) -> Result<()> {
        self.abandon();
        let contended = {
            let state = &mut *self.state.lock();
            state.tries = state.tries.saturating_add(1);
            (state.tries <= MAX_TRANSACTION_ATTEMPTS)
                .then(|| state.contended.clone())
                .ok_or(Error::Conflict)?
        };
        // A try that finds its keys in memory waits for nothing, and the writer may be on this thread.
        futures_lite::future::yield_now().await;
        let mut locks = Vec::new();
        // All take their locks in one order, so none waits for another in a circle.
        for lock in contended {
            locks.push(self.engine.writes.advisory_locks().acquire(lock, LOCK_TICKS).await);
        }
        self.abandon();
        self.state.lock().current =
            Some(Try { has_queued: !locks.is_empty(), locks, ..Try::default() });
        Ok(())
    }

    /// Commits the try, or without `writes` only checks what it has read.
    pub(crate) async fn commit(&self, io: &impl IoContext, writes: bool) -> Result<()> {
        let Try { attempt, reads, has_ranges, locks, .. } = self.finish().ok_or_else(over)?;
        if self.is_outdated(&attempt, &reads) {
            self.engine.volume.counters.add(Count::Conflicts, 1);
            return Err(Error::Conflict);
        }
        let commit =
            attempt.commit((&self.engine, io), writes, has_ranges.then(|| reads.clone()), locks)?;
        let first_key = attempt.first_key(&self.engine);
        drop(attempt);
        if commit.outcome().await? {
            return Ok(());
        }
        // A guard does not say which key has failed it. Tries that conflict mostly share their first.
        let contended = &mut self.state.lock().contended;
        contended.extend(reads.conflict().or(first_key).filter(|_| contended.len() < MAX_LOCKS));
        Err(Error::Conflict)
    }

    fn is_outdated(&self, attempt: &Attempt, reads: &ReadSet) -> bool {
        reads.is_outdated(&self.engine.volume.clock) || attempt.has_lost_pool(&self.engine)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.abandon();
    }
}

/// Keys.
impl Session {
    /// Acts on the try that `access` belongs to. Fails if what that has read no longer holds, so the
    /// application never sees a state that did not exist.
    fn with<T>(&self, access: &Access, act: impl FnOnce(&mut Try) -> Result<T>) -> Result<T> {
        let state = &mut *self.state.lock();
        let current = state.current.as_mut().filter(|one| Arc::ptr_eq(&one.reads, &access.reads));
        let current = current.ok_or_else(over)?;
        if self.is_outdated(&current.attempt, &current.reads) {
            Err(Error::Conflict)
        } else {
            act(current)
        }
    }

    async fn access(&self, io: &impl IoContext, pool: &Arc<PoolCell>) -> Result<Access> {
        self.engine.check_open()?;
        let is_overdue = self.engine.volume.clock.has_passed(pool.clear_at_ms(Stage::Decided));
        if is_overdue
            && !self.engine.is_read_only
            && !Box::pin(self.engine.meet_deadlines(io)).await?
        {
            self.engine.log().check_writable()?;
        }
        let state = &mut *self.state.lock();
        let current = state.current.as_mut().ok_or_else(over)?;
        let (place, ids) = current.attempt.place_of(pool)?;
        Ok(Access { reads: current.reads.clone(), place, ids })
    }

    /// Queues behind the transactions that contend for `lock`, so that newcomers cannot starve them.
    async fn queue(&self, access: &Access, lock: u64) -> Result<()> {
        let locks = self.engine.writes.advisory_locks();
        if locks.is_held(lock)
            && self.with(access, |one| Ok(!std::mem::replace(&mut one.has_queued, true)))?
        {
            let mut lock = Some(Box::pin(locks.acquire(lock, LOCK_TICKS)).await);
            self.with(access, |current| {
                current.locks.extend(lock.take());
                Ok(())
            })?;
        }
        Ok(())
    }

    /// The value that the try has written in `slot`. Its version is zero.
    fn own_value(&self, slot: &Slot) -> Option<(Value, u64)> {
        let (value, header) = (slot.write()?.value()?, slot.intent(&self.engine).header);
        let expiry_ms = self.engine.volume.clock.system_expiry_ms(header.expiry_ms)?;
        Some((Value::of(&header, Buffer::copy_of(value), expiry_ms), header.expiry_ms))
    }

    pub(crate) async fn get(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        key: &[u8],
        allowance: impl Allowance,
    ) -> Result<Option<Value>> {
        self.read(io, pool, (key, true), allowance).await
    }

    /// Without `wants_large`, a large value is left unread and looks empty.
    async fn read(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        (key, wants_large): (&[u8], bool),
        allowance: impl Allowance,
    ) -> Result<Option<Value>> {
        self.engine.check_key(key)?;
        let access @ Access { reads, place, ids } = &self.access(io, pool).await?;
        let hash = self.engine.volume.key(ids.id, key).hash;
        self.queue(access, hash).await?;
        let own = self.with(access, |Try { attempt, watched, .. }| {
            if let Some(slot) = attempt.slot(*place, key).filter(|slot| slot.write().is_some()) {
                allowance
                    .check(slot.write().and_then(Write::value).map_or(0, <[u8]>::len) as u64)?;
                return Ok(Some(self.own_value(slot).map(|(value, _)| value)));
            }
            attempt.add_slot(*place, key)?;
            if watched.insert(hash) {
                self.engine.writes.watches().add(hash, reads);
            }
            Ok(None)
        })?;
        if let Some(value) = own {
            return Ok(value);
        }
        allowance
            .check(self.engine.volume.read_bytes(self.engine.volume.key(ids.id, key)) as u64)?;
        let mut seen = self.engine.see(io, pool, key).await?;
        allowance
            .check(seen.stored().and_then(|stored| stored.header.large).map_or(0, Large::bytes))?;
        seen.stored().inspect(|stored| reads.note_expiry(stored.header.expiry_ms));
        let value = seen.take_value(&self.engine, io, wants_large).await;
        if matches!(value, Err(Error::Conflict)) {
            reads.outdate(hash);
        }
        self.with(access, |current| current.attempt.note(*place, key, seen))?;
        value.inspect(|value| self.engine.count_get(value.is_some()))
    }

    pub(crate) async fn get_many(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        keys: &[impl AsRef<[u8]>],
    ) -> Result<many::Values> {
        let (access, io) = (self.access(io, pool).await?, io.overlapping());
        let values = many::each(keys, |key| self.get(io, pool, key, |_| u64::MAX)).await?;
        self.with(&access, |_| Ok(values))
    }

    /// Has the key written at the commit, if `condition` holds now.
    pub(crate) async fn write(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        key: &[u8],
        (write, condition): (Write, Condition),
    ) -> Result<()> {
        let (access, mut seen) = (self.access(io, pool).await?, None);
        if condition != Condition::Always {
            seen = Box::pin(self.read(io, pool, (key, false), |_| u64::MAX)).await?;
        }
        self.with(&access, |Try { attempt, .. }| {
            if condition != Condition::Always {
                let current =
                    self.latest(attempt.slot(access.place, key), seen).map(|value| value.version());
                if !condition.holds(current) {
                    return Err(Error::ConditionFailed { current, position: 0 });
                }
            }
            attempt.write(access.place, key, write)
        })
    }

    /// A key's value now. Another call of the transaction may have written the key while `seen` was read.
    fn latest(&self, slot: Option<&Slot>, seen: Option<Value>) -> Option<Value> {
        match slot.filter(|slot| slot.write().is_some()) {
            Some(slot) => self.own_value(slot).map(|(value, _)| value),
            None => seen,
        }
    }

    pub(crate) async fn put(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        (key, value): (&[u8], &[u8]),
        options: PutOptions,
    ) -> Result<()> {
        let put = Write::Put { value: value.to_vec(), options: Some(options), expiry: None };
        self.write(io, pool, key, (put, options.condition)).await
    }

    pub(crate) async fn increment(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        key: &[u8],
        amount: i64,
    ) -> Result<i64> {
        let (access, old) =
            (self.access(io, pool).await?, self.read(io, pool, (key, false), |_| u64::MAX).await?);
        self.with(&access, |Try { attempt, .. }| {
            let old = self.latest(attempt.slot(access.place, key), old);
            let sum = incremented(old.as_deref(), amount)?;
            let (options, expiry) = match attempt.slot(access.place, key).and_then(Slot::write) {
                Some(Write::Put { options, expiry, .. }) if old.is_some() => (*options, *expiry),
                Some(_) => (Some(PutOptions::new()), None),
                None => (None, None),
            };
            attempt.write(
                access.place,
                key,
                Write::Put { value: sum.to_string().into(), options, expiry },
            )?;
            Ok(sum)
        })
    }
}

/// Ranges. Each reads a snapshot, and the log tells it of all writes that the snapshot lacks.
impl Session {
    /// Watches `range`. Returns its number in the read set, and the try's own writes to it, from the
    /// last in its direction. Those that are absent have no value.
    async fn watch(&self, access: &Access, range: &KeyRange) -> Result<(usize, Vec<Listed>)> {
        self.queue(access, ReadSet::lock_of_ranges(access.ids.id)).await?;
        let mut own = self.with(access, |current| {
            current.has_ranges = true;
            let written = current.attempt.written(access.place, &range.start);
            let listed = |(key, slot): (&[u8], _)| {
                let (value, expiry_ms) = self.own_value(slot).unzip();
                let value_bytes = value.as_ref().map_or(0, |value| value.len() as u64);
                Listed::new(Entry { key: key.to_vec(), value, value_bytes }, expiry_ms.unwrap_or(0))
            };
            Ok(written.take_while(|(key, _)| range.contains(key)).map(listed).collect::<Vec<_>>())
        })?;
        if !range.is_reversed {
            own.reverse();
        }
        let number = access.reads.add_range(access.ids.id, range.clone())?;
        self.engine.log().with(|log| log.watch_range(access.ids.id, &access.reads, number))?;
        Ok((number, own))
    }

    async fn view(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        purpose: Purpose,
    ) -> Result<PoolSnapshot> {
        let permit = if purpose == Purpose::Reads {
            self.engine.snapshot_permit()
        } else {
            self.engine.scan_permit()
        };
        self.engine.view(io, pool, (purpose, Stage::Decided), Some(permit?)).await
    }

    pub(crate) async fn range(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        (range, values): (KeyRange, Values),
        outlet: Outlet<Vec<Result<Listed>>>,
    ) -> Result<()> {
        let access = &self.access(io, pool).await?;
        let (number, mut own) = self.watch(access, &range).await?;
        let view = self.view(io, pool, Purpose::Reads).await?;
        let (mut left, is_reversed) = (range.limit.unwrap_or(u64::MAX), range.is_reversed);
        // Each key that the try has written may hide one of the snapshot's.
        let mut longer = range;
        longer.limit = longer.limit.map(|limit| limit.saturating_add(own.len() as u64));
        let mut stored = generate(|outlet| view.range(io, longer, values, outlet))
            .flat_map(|some| stream::iter(some.unwrap_or_else(|error| vec![Err(error)])))
            .fuse();
        let mut next: Option<Listed> = None;
        while left > 0 {
            if next.is_none() {
                next = stored.next().await.transpose()?;
            }
            let is_own_first = |own: &mut Listed| {
                next.as_ref().is_none_or(|next| {
                    own.entry.key == next.entry.key
                        || (own.entry.key < next.entry.key) != is_reversed
                })
            };
            let item = match own.pop_if(is_own_first) {
                Some(own) => {
                    next.take_if(|next| next.entry.key == own.entry.key);
                    if own.entry.value.is_none() {
                        continue;
                    }
                    Some(own)
                }
                None => next.take().inspect(|item| access.reads.note_expiry(item.expiry_ms)),
            };
            let progress = item
                .as_ref()
                .map_or(Progress::All, |item| Progress::Through(item.entry.key.clone()));
            access.reads.advance(number, progress);
            let Some(item) = self.with(access, |_| Ok(item))? else { break };
            left -= 1;
            outlet.send(vec![Ok(item)]).await;
        }
        Ok(())
    }

    /// Sends the keys with `prefix`, in no order, so any write with that prefix is a conflict.
    pub(crate) async fn keys(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        prefix: Vec<u8>,
        outlet: Outlet<Vec<Result<Vec<u8>>>>,
    ) -> Result<()> {
        let access = &self.access(io, pool).await?;
        let (number, own) = self.watch(access, &KeyRange::prefix(&prefix)).await?;
        access.reads.advance(number, Progress::All);
        let view = self.view(io, pool, Purpose::Scan).await?;
        let options = ScanOptions { prefix, checks_values: false };
        let mut reads = generate(|outlet| view.scan(io, &options, outlet));
        while let Some(items) = reads.next().await {
            let mut keys = Vec::new();
            for item in items? {
                let item = item?;
                if own.binary_search_by(|own| item.key().cmp(&own.entry.key)).is_err() {
                    access.reads.note_expiry(item.stored.header.expiry_ms);
                    keys.push(Ok(item.key().to_vec()));
                }
            }
            outlet.send(self.with(access, |_| Ok(keys))?).await;
        }
        let present =
            own.into_iter().filter(|own| own.entry.value.is_some()).map(|own| Ok(own.entry.key));
        outlet.send(self.with(access, |_| Ok(present.collect()))?).await;
        Ok(())
    }
}
