//! One worker's way to the store.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use udepot_ado::Plugins;
use udepot_core::{Durability, Error, LocalStore, Mode, Result};

use super::OutdatedKeys;
use super::streams::Streams;
use crate::counters::{Counters, Tally};

/// A failing device fails every request, so a worker logs at most one failure in this time.
const LOG_INTERVAL: Duration = Duration::from_secs(1);
const MAX_KNOWN_POOLS: usize = 1024;

pub(crate) struct Executor {
    pub(super) store: LocalStore,
    pub(super) plugins: Plugins,
    /// Handles, since finding a pool takes a lock that all workers share. One may be of a pool
    /// that has been dropped.
    pub(super) pools: RefCell<HashMap<Box<[u8]>, LocalStore>>,
    pub(super) streams: Streams,
    /// For memcached's clients.
    pub(super) max_value_bytes: usize,
    pub(super) outdated: Arc<OutdatedKeys>,
    is_cache: bool,
    durability: Durability,
    counters: Arc<Counters>,
    worker: usize,
    last_logged: Cell<Option<Instant>>,
}

impl Executor {
    pub(crate) fn new(
        (store, plugins): (LocalStore, Plugins),
        max_value_bytes: usize,
        counters: Arc<Counters>,
        worker: usize,
        outdated: Arc<OutdatedKeys>,
    ) -> Self {
        let (pools, streams, last_logged) = Default::default();
        let udepot_core::Stats { durability, mode, .. } = store.stats();
        Self {
            store,
            plugins,
            pools,
            streams,
            max_value_bytes,
            outdated,
            is_cache: mode == Mode::Cache,
            durability,
            counters,
            worker,
            last_logged,
        }
    }

    pub(crate) fn stats(&self) -> udepot_core::Stats {
        self.store.stats()
    }

    pub(crate) fn durability(&self) -> Durability {
        self.durability
    }

    pub(crate) fn counters(&self) -> &Arc<Counters> {
        &self.counters
    }

    pub(crate) fn worker(&self) -> usize {
        self.worker
    }

    /// This worker's counts.
    #[inline]
    pub(crate) fn tally(&self) -> &Tally {
        self.counters.of(self.worker)
    }

    /// Finds a pool in the store, and remembers it.
    pub(super) fn look_up(&self, name: &str) -> Result<LocalStore> {
        let mut pools = self.pools.borrow_mut();
        pools.remove(name.as_bytes());
        let pool = self.store.pool(name)?;
        if pools.len() >= MAX_KNOWN_POOLS {
            pools.clear();
        }
        pools.insert(name.as_bytes().into(), pool.clone());
        Ok(pool)
    }

    /// A cache that refuses a value must not go on serving the one that it was to replace.
    pub(super) async fn drop_outdated<T>(
        &self,
        pool: &LocalStore,
        key: &[u8],
        refusal: Error,
    ) -> Result<T> {
        if self.is_cache
            && let Err(error) = pool.delete(key).await
        {
            self.note_failed_write(Some(key), &error);
        }
        Err(refusal)
    }

    /// Hides the key of a write that a read-only cache has failed. `None` stands for any key.
    #[cold]
    pub(super) fn note_failed_write(&self, key: Option<&[u8]>, error: &Error) {
        let is_read_only = || match error {
            Error::ReadOnly { .. } => true,
            Error::Io { .. } => !self.store.stats().writable,
            _ => false,
        };
        if self.is_cache && is_read_only() {
            key.map_or_else(|| self.outdated.add_all(), |key| self.outdated.add(key));
        }
    }

    pub(super) fn log(&self, error: &impl std::fmt::Display) {
        if self.last_logged.get().is_none_or(|logged| logged.elapsed() >= LOG_INTERVAL) {
            self.last_logged.set(Some(Instant::now()));
            // The debug form of a string has its control characters escaped.
            tracing::warn!(error = ?error.to_string(), "a request failed");
        }
    }
}
