//! What `udepot-ado` and the server need of a store: the parts of a transaction, plugin metadata, orders
//! and versions. This is not a stable interface.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_core::Stream;
use futures_util::StreamExt;
use udepot_log::Sequence;

pub use crate::engine::{Attempt, Commit, Seen, Slot, Write};
use crate::engine::{Engine, Values};
use crate::generate::generate;
use crate::snapshot::Purpose;
use crate::volume::{OrderState, PoolCell, Stage};
pub use crate::write::AdvisoryLock;
use crate::{Error, KeyRange, LocalStore, PoolInfo, Result, Store, Version};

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

    /// The keys in `range` after all writes that were decided, for as long as `take` wants more. It
    /// returns once those writes are applied.
    fn find(
        &self,
        range: KeyRange,
        take: impl FnMut(Vec<u8>) -> bool,
    ) -> impl Future<Output = Result<()>>;

    /// Gives `attempt` its place among the writes, and then lets go of `lock`. Without `writes`, it only
    /// checks what was read.
    fn commit(&self, attempt: &Attempt, writes: bool, lock: Option<AdvisoryLock>)
    -> Result<Commit>;
}

macro_rules! transact {
    ($($handle:ident $items:ident),*) => {$(
        impl Transact for $handle {
            type Keys = crate::$items<Vec<u8>>;

            fn site(&self) -> Site<'_> {
                Site { engine: self.engine(), pool: &self.pool }
            }

            async fn see(&self, key: &[u8]) -> Result<Seen> {
                self.engine().see(&self.io()?, &self.pool, key).await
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

            async fn find(&self, range: KeyRange, mut take: impl FnMut(Vec<u8>) -> bool) -> Result<()> {
                let (engine, io) = (self.engine(), self.io()?);
                let view = engine.view(&io, &self.pool, (Purpose::Reads, Stage::Decided), None).await?;
                let mut found = generate(|outlet| view.range(&io, range, Values::None, outlet));
                while let Some(some) = found.next().await {
                    for listed in some? {
                        if !take(listed?.into_key()) {
                            return Ok(());
                        }
                    }
                }
                Ok(())
            }

            fn commit(&self, attempt: &Attempt, writes: bool, lock: Option<AdvisoryLock>) -> Result<Commit> {
                attempt.commit((self.engine(), &self.io()?), writes, None, Vec::from_iter(lock))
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

    /// Whether the store leads its group. `None` unless the store is a replica.
    pub fn leads(self) -> Option<bool> {
        self.engine.log().peek(|log| log.is_replica().then(|| log.check_leads().is_ok()))
    }

    /// A try of a transaction, in which this pool has place zero.
    pub fn attempt(self) -> Result<Attempt> {
        let mut attempt = Attempt::default();
        attempt.place_of(self.pool).map(|_| attempt)
    }

    fn lock_of(self, key: &[u8]) -> u64 {
        self.engine.volume.key(self.pool.id(Stage::Decided).unwrap_or_default(), key).hash
    }

    /// Whether transactions are taking turns on the key.
    pub fn is_contended(self, key: &[u8]) -> bool {
        self.engine.writes().advisory_locks().is_held(self.lock_of(key))
    }

    /// Waits for the key's advisory lock, which lasts until it is dropped.
    pub async fn lock(self, key: &[u8]) -> AdvisoryLock {
        self.engine.writes().advisory_locks().acquire(self.lock_of(key), u32::MAX).await
    }

    /// Waits until the pool's order is built.
    pub async fn wait_for_order(self) -> Result<()> {
        self.engine.wait_for_order(self.pool).await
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

/// Gives the handle's pool an order, without waiting until that is built.
pub async fn start_order(pool: &Store) -> Result<()> {
    pool.engine().set_ordered(&pool.io()?, &pool.pool, true).await
}

/// Waits until the store's next versions lie above `version`, which another store has given. A key that
/// moves from there then never gets a version again that it has had.
pub async fn pass_version(store: &LocalStore, version: Version) -> Result<()> {
    /// Each skip writes the superblock, so it goes further than is asked.
    const MARGIN: u64 = 1 << 20;
    /// No counter gets this far, so a higher version is one that its writer has chosen.
    const HIGHEST: u64 = 1 << 56;
    match u64::from(version) {
        version @ ..HIGHEST => store.engine().pass_version(Sequence(version), MARGIN).await,
        _ => Ok(()),
    }
}

/// Whether some pool's order is still to be built, so that a snapshot that opens now would lack it.
pub fn is_building_order(store: &LocalStore) -> bool {
    let orders = &store.engine().volume.orders;
    let is_building =
        |state: &OrderState| matches!(state, OrderState::Missing | OrderState::Building);
    !orders.is_empty() && orders.lock().table().values().any(|order| is_building(&order.state))
}
