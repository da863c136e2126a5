//! What `udepot-ado` needs of a store: transactions, plugin metadata and ordered indexes. This is
//! not a stable interface.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_core::Stream;
use futures_util::StreamExt;

pub use crate::engine::{Commit, Seen, Step, Write};
use crate::engine::{Engine, Scope};
use crate::generate::generate;
use crate::volume::{PoolCell, Stage};
use crate::write::OrderedIndex;
use crate::{Error, LocalStore, PoolInfo, Result, Store};

/// A handle that transactions run on.
pub trait Transact: Clone + 'static {
    /// A scan of keys.
    type Keys: Stream<Item = Result<Vec<u8>>> + Unpin;

    /// The handle's pool.
    fn site(&self) -> Site<'_>;

    /// Reads a key's state after all writes that were decided.
    fn see(&self, key: &[u8]) -> impl Future<Output = Result<Seen>>;

    /// Reads a range within a large value that was seen. `None` if the value has changed since.
    fn gather(&self, seen: &Seen, range: Range<u64>)
    -> impl Future<Output = Result<Option<Bytes>>>;

    /// Scans the pool.
    fn scan(&self) -> Self::Keys;

    /// Gives the steps their place among the writes, as one batch. `is_pending` says that the
    /// transaction has seen something that a crash could undo, and the outcome then waits for it.
    fn commit(&self, steps: &[Step<'_>], is_pending: bool) -> Result<Commit>;
}

macro_rules! transact {
    ($($handle:ident $items:ident),*) => {$(
        impl Transact for $handle {
            type Keys = crate::$items<Vec<u8>>;

            fn site(&self) -> Site<'_> {
                Site { engine: self.engine(), pool: &self.pool }
            }

            async fn see(&self, key: &[u8]) -> Result<Seen> {
                if let Some(seen) = self.engine().recall(&self.pool, key) {
                    return Ok(seen);
                }
                // In a box, the read adds nothing to the size of every run's future.
                Box::pin(async { self.engine().see(&self.io()?, &self.pool, key).await }).await
            }

            async fn gather(&self, seen: &Seen, range: Range<u64>) -> Result<Option<Bytes>> {
                let opened = seen.opened().expect("the value is large");
                match opened.gather(&self.io()?, range).await {
                    Err(Error::Interrupted { .. }) => Ok(None),
                    read => Ok(Some(Bytes::from_owner(read?))),
                }
            }

            fn scan(&self) -> Self::Keys {
                self.keys([])
            }

            fn commit(&self, steps: &[Step<'_>], is_pending: bool) -> Result<Commit> {
                self.engine().commit(&self.io()?, &self.pool, steps, is_pending)
            }
        }
    )*};
}

transact!(Store Items, LocalStore LocalItems);

/// A pool of an open store.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    engine: &'a Arc<Engine>,
    pool: &'a Arc<PoolCell>,
}

impl<'a> Site<'a> {
    /// The pool's name.
    pub fn name(self) -> &'a Arc<str> {
        &self.pool.name
    }

    /// Whether both are the same pool. A pool that was dropped and created again is another pool.
    pub fn is(self, other: Site<'_>) -> bool {
        Arc::ptr_eq(self.pool, other.pool)
    }

    /// A handle for the pool, if the pool belongs to `store`.
    pub fn within(self, store: &Store) -> Option<Store> {
        Arc::ptr_eq(self.engine, store.engine())
            .then(|| Store { pool: self.pool.clone(), ..store.clone() })
    }

    /// Whether the pool has been dropped, or its store closed.
    pub fn is_gone(self) -> bool {
        self.pool.id(Stage::Decided).is_err() || self.engine.check_open().is_err()
    }

    /// The pool's state.
    pub fn info(self) -> Result<PoolInfo> {
        self.engine.pool_info(self.pool)
    }

    /// What was last stored by [`set_plugin_metadata`], or nothing.
    pub fn plugin_metadata(self) -> Result<Arc<[u8]>> {
        self.engine.with_pool(self.pool, |pool| pool.settings.plugin_metadata.clone())
    }
}

/// Sets the plugin metadata of the handle's pool. The metadata outlasts a clear, is dropped with
/// the pool, and is in backups.
pub async fn set_plugin_metadata(pool: &Store, plugin_metadata: Arc<[u8]>) -> Result<()> {
    pool.engine().set_plugin_metadata(&pool.io()?, &pool.pool, plugin_metadata).await
}

/// A pool's keys in order, as all writers change them.
pub struct OrderedKeys {
    index: Arc<OrderedIndex>,
    engine: Arc<Engine>,
}

impl OrderedKeys {
    /// Scans the handle's pool, while writes go on.
    pub async fn build(pool: &Store, limit_bytes: usize) -> Result<Self> {
        let (engine, io) = (pool.engine(), pool.io()?);
        let index = engine.writes().ordered_indexes().add(&pool.pool, limit_bytes)?;
        // Writes that were decided before the index was added must be applied, so that the scan
        // finds them.
        if !engine.is_read_only {
            engine.log().wait_until_applied().await?;
        }
        let scope =
            Scope { pool: Some(pool.pool.clone()), prefix: Vec::new(), checks_values: false };
        let mut reads = generate(|outlet| engine.scan(&io, &scope, outlet));
        while let Some(items) = reads.next().await {
            // A key that is unreadable cannot be listed, and a list without it would be wrong.
            let items = items?.into_iter().collect::<Result<Vec<_>>>()?;
            let found = items.iter();
            index.fill(found.map(|item| (item.header.pool, &*item.key, item.header.expiry_ms)));
        }
        index.finish_filling();
        Ok(Self { index, engine: engine.clone() })
    }

    /// Gives `take` the keys that start with `prefix`, from `start` on, until `take` returns false.
    /// Writers wait meanwhile, so the visit stops early among many expired keys, and returns the
    /// key to resume from.
    pub fn visit(
        &self,
        prefix: &[u8],
        start: &[u8],
        take: impl FnMut(&[u8]) -> bool,
    ) -> Result<Option<Vec<u8>>> {
        self.index.visit((prefix, start), &self.engine.volume.clock, take)
    }
}
