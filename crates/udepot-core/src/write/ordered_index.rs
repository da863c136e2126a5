//! The ordered indexes of pools' keys. An index follows what is decided, and lives only in memory.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::{Arc, Weak};

use crate::log::SharedLog;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, Ordering::SeqCst};
use crate::volume::{Clock, Key, PoolCell, Stage};
use crate::{Error, Result};

/// What a key takes beside its bytes: its part of a node, and the allocator's rounding.
const OVERHEAD_BYTES: usize = 64;
/// In place of an expiry, for a key that was deleted while a scan may yet report it.
const DELETED: u64 = 1;
/// The most expired keys that are removed in one hold of the lock.
const MAX_REMOVALS: usize = 512;
/// The log drops an expired record only with its segment, which can take long. So after this many
/// writes with an expiry, the next [`MAX_REMOVALS`] keys in turn are looked at.
const WRITES_PER_EXPIRY_CHECK: usize = MAX_REMOVALS / 4;

/// One pool's keys in order.
pub(crate) struct OrderedIndex {
    pool: Arc<PoolCell>,
    limit_bytes: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The id that the keys were written under. A clear gives the pool another.
    pool: u32,
    /// The keys with their expiries, in the store's time.
    keys: BTreeMap<Box<[u8]>, u64>,
    /// The keys that were marked [`DELETED`].
    deleted: BTreeSet<Box<[u8]>>,
    /// Once above the limit the count stays there, and `keys` is empty.
    bytes: usize,
    is_filled: bool,
    expiry_check: ExpiryCheck,
}

/// The next look for expired keys.
#[derive(Default)]
struct ExpiryCheck {
    start: Vec<u8>,
    /// The writes since the last look.
    writes: usize,
}

impl State {
    fn follow(&mut self, pool: u32) {
        if std::mem::replace(&mut self.pool, pool) != pool {
            self.bytes = 0;
            self.discard();
        }
    }

    /// Millions of keys take too long to free while writers wait.
    fn discard(&mut self) {
        let keys = std::mem::take(&mut self.keys);
        if keys.len() > 10_000 {
            drop(std::thread::Builder::new().spawn(move || drop(keys)));
        }
    }

    fn add(&mut self, key: &[u8], expiry_ms: u64, limit_bytes: usize) {
        if self.bytes <= limit_bytes
            && let Entry::Vacant(place) = self.keys.entry(key.into())
        {
            place.insert(expiry_ms);
            self.bytes += key.len() + OVERHEAD_BYTES;
            if self.bytes > limit_bytes {
                self.discard();
            }
        }
    }

    /// Removes the expired keys from `start` on, and shows `go_on` each key and whether it is live.
    /// Returns the key that it has not come to, if it stopped for having removed the most.
    fn walk(
        &mut self,
        start: &[u8],
        clock: &Clock,
        mut go_on: impl FnMut(&[u8], bool) -> bool,
    ) -> Option<Vec<u8>> {
        let (now_ms, mut expired, mut latest_ms) = (clock.now().store_ms, Vec::new(), 0);
        let mut next = None;
        for (key, &expiry_ms) in
            self.keys.range::<[u8], _>((Bound::Included(start), Bound::Unbounded))
        {
            if expired.len() == MAX_REMOVALS {
                next = Some(key.to_vec());
                break;
            }
            let is_live = !(1..=now_ms).contains(&expiry_ms);
            if !go_on(key, is_live) {
                break;
            }
            if !is_live {
                latest_ms = latest_ms.max(expiry_ms);
                expired.push(key.clone());
            }
        }
        // So they stay expired after a restart too.
        clock.has_passed(latest_ms);
        for key in expired {
            self.keys.remove(&key);
            self.bytes -= key.len() + OVERHEAD_BYTES;
        }
        next
    }

    fn check_expiries(&mut self, clock: &Clock) {
        self.expiry_check.writes += 1;
        // Until the scan ends, an expired key hides what that may find of it.
        if self.expiry_check.writes < WRITES_PER_EXPIRY_CHECK || !self.is_filled {
            return;
        }
        let (start, mut count, mut next) =
            (std::mem::take(&mut self.expiry_check).start, 0, Vec::new());
        self.walk(&start, clock, |key, _| {
            count += 1;
            if count == MAX_REMOVALS {
                next = key.to_vec();
            }
            count < MAX_REMOVALS
        });
        self.expiry_check.start = next;
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.discard();
    }
}

impl OrderedIndex {
    fn decide(&self, pool: u32, key: &[u8], expiry_ms: Option<u64>, clock: &Clock) {
        let state = &mut *self.state.lock();
        // The cleaner may publish a record after its pool was cleared.
        if self.pool.id(Stage::Decided).ok() != Some(pool) {
            return;
        }
        state.follow(pool);
        if expiry_ms.is_some_and(|expiry_ms| expiry_ms != 0) {
            state.check_expiries(clock);
        }
        if expiry_ms.is_none() && !state.is_filled && state.bytes <= self.limit_bytes {
            state.deleted.insert(key.into());
        }
        match expiry_ms.or((!state.is_filled).then_some(DELETED)) {
            None if state.keys.remove(key).is_some() => state.bytes -= key.len() + OVERHEAD_BYTES,
            None => {}
            Some(new) => match state.keys.get_mut(key) {
                Some(old) => *old = new,
                None => state.add(key, new, self.limit_bytes),
            },
        }
    }

    /// Takes what a scan has found. Any decision since the scan began counts for more.
    pub(crate) fn fill<'a>(&self, found: impl Iterator<Item = (u32, &'a [u8], u64)>) {
        for (pool, key, expiry_ms) in found {
            let mut state = self.state.lock();
            if state.pool == pool {
                state.add(key, expiry_ms, self.limit_bytes);
            }
        }
    }

    pub(crate) fn finish_filling(&self) {
        let State { keys, deleted, bytes, is_filled, .. } = &mut *self.state.lock();
        *is_filled = true;
        for key in std::mem::take(deleted) {
            if keys.get(&key) == Some(&DELETED) {
                keys.remove(&key);
                *bytes -= key.len() + OVERHEAD_BYTES;
            }
        }
    }

    /// Gives `take` the keys that start with `prefix`, from `start` on, until it returns false.
    /// Among many expired keys it stops, and returns where to go on.
    pub(crate) fn visit(
        &self,
        (prefix, start): (&[u8], &[u8]),
        clock: &Clock,
        mut take: impl FnMut(&[u8]) -> bool,
    ) -> Result<Option<Vec<u8>>> {
        let mut state = self.state.lock();
        state.follow(self.pool.id(Stage::Decided)?);
        if state.bytes > self.limit_bytes {
            return Err(Error::invalid(format!(
                "the pool's ordered index has outgrown its {} bytes",
                self.limit_bytes
            )));
        }
        let go_on = |key: &[u8], is_live: bool| key.starts_with(prefix) && (!is_live || take(key));
        Ok(state.walk(start.max(prefix), clock, go_on))
    }
}

/// The ordered indexes of a store.
#[derive(Default)]
pub(crate) struct OrderedIndexes {
    /// While there is no index, a group of writes pays one load.
    is_used: AtomicBool,
    /// By the pool's name. A pool has several while runs of plugins that were replaced go on.
    by_name: Mutex<BTreeMap<Arc<str>, Vec<Weak<OrderedIndex>>>>,
}

impl OrderedIndexes {
    /// An empty index that follows every write which the log numbers from now on.
    pub(crate) fn add(
        &self,
        pool: &Arc<PoolCell>,
        limit_bytes: usize,
    ) -> Result<Arc<OrderedIndex>> {
        let mut state = Mutex::<State>::default();
        state.get_mut().pool = pool.id(Stage::Decided)?;
        let index = Arc::new(OrderedIndex { pool: pool.clone(), limit_bytes, state });
        let mut by_name = self.by_name.lock();
        by_name.entry(pool.name.clone()).or_default().push(Arc::downgrade(&index));
        self.is_used.store(true, SeqCst);
        Ok(index)
    }

    /// For one group, after it has got its numbers.
    #[inline]
    pub(super) fn updater<'a>(&'a self, log: &'a SharedLog) -> Updater<'a> {
        Updater {
            all: self.is_used.load(SeqCst).then_some(self),
            log,
            pool: None,
            indexes: Vec::new(),
        }
    }

    fn of_pool(&self, name: &str) -> Vec<Arc<OrderedIndex>> {
        let mut by_name = self.by_name.lock();
        let Some(indexes) = by_name.get_mut(name) else { return Vec::new() };
        indexes.retain(|index| index.strong_count() > 0);
        let live = Vec::from_iter(indexes.iter().filter_map(Weak::upgrade));
        if indexes.is_empty() {
            by_name.remove(name);
            self.is_used.store(!by_name.is_empty(), SeqCst);
        }
        live
    }
}

/// Tells the ordered indexes of one group's records.
pub(super) struct Updater<'a> {
    /// `None` if the store has no index.
    all: Option<&'a OrderedIndexes>,
    log: &'a SharedLog,
    /// The id of the last record's pool, whose indexes follow.
    pool: Option<u32>,
    indexes: Vec<Arc<OrderedIndex>>,
}

impl Updater<'_> {
    /// The key now has this expiry, or is gone.
    #[inline]
    pub(super) fn update(&mut self, key: Key<'_>, expiry_ms: Option<u64>, clock: &Clock) {
        let Some(all) = self.all else { return };
        if self.pool.replace(key.pool) != Some(key.pool) {
            let name = self.log.peek(|log| {
                Some(log.catalog(Stage::Decided).pool(key.pool)?.settings.name.clone())
            });
            self.indexes = name.map(|name| all.of_pool(&name)).unwrap_or_default();
        }
        self.indexes.iter().for_each(|index| index.decide(key.pool, key.bytes, expiry_ms, clock));
    }
}
