//! The placement and the marks of adopted keys, as they are kept in the store.

use bytes::Bytes;
use ring::digest::{Context, SHA256};
use udepot_core::{
    Condition, Error, LocalStore, PoolOptions, PutOptions, Stats, Store, Value, Version,
};
use udepot_proto::command::{Code, Fault};
use udepot_proto::native::{decode_placement, encode_placement};
use udepot_proto::placement::Placement;

use crate::executor::faults::Stop;

pub(crate) const PLACEMENT_POOL: &str = "udepot.placement";
pub(in crate::executor) const PLACEMENT_KEY: &[u8] = b"placement";
/// Exists only during a move, with one key for each adopted key.
const MARKS_POOL: &str = "udepot.adopted";
/// How much of a digest a mark keeps. A user's key may be too long to fit a mark beside its pool's name.
const MARK_BYTES: usize = 20;

/// Whether the pool is the server's own, which no client may see or change.
#[inline]
pub(crate) fn is_reserved_pool(name: &[u8]) -> bool {
    name == PLACEMENT_POOL.as_bytes() || name == MARKS_POOL.as_bytes()
}

/// The store's statistics, with a count of keys that leaves the server's own out.
pub(in crate::executor) fn users_stats(store: &LocalStore) -> Stats {
    let own =
        [PLACEMENT_POOL, MARKS_POOL].into_iter().flat_map(|name| store.pool(name)?.pool_info());
    let mut stats = store.stats();
    stats.keys = stats.keys.saturating_sub(own.map(|pool| pool.keys).sum());
    stats
}

pub(super) async fn read(store: &LocalStore) -> Result<Option<(Version, Placement)>, Stop> {
    let value = match store.pool(PLACEMENT_POOL) {
        Ok(pool) => pool.get(PLACEMENT_KEY).await,
        Err(error) => Err(error),
    };
    let value = match value {
        Ok(Some(value)) => value,
        Ok(None) | Err(Error::NoSuchPool { .. }) => return Ok(None),
        Err(error) => return Err(error.into()),
    };
    let placement = decode_placement(Bytes::copy_from_slice(&value)).map_err(|_| {
        Fault::new(Code::Internal, "a later release wrote the store's placement: upgrade uDepot")
    })?;
    Ok(Some((value.version(), placement)))
}

/// Whether the store takes part in a move. It is taken to if its record cannot be read.
pub(crate) async fn is_moving(store: &Store) -> bool {
    let (Ok(_), Ok(pool)) = (store.pool(MARKS_POOL), store.pool(PLACEMENT_POOL)) else {
        return false;
    };
    let is_move =
        |value: Value| decode_placement(value.into()).map_or(true, |one| one.phase.is_move());
    pool.get(PLACEMENT_KEY).await.map_or(true, |value| value.is_some_and(is_move))
}

/// Replaces the record if it has the version `expected`. The caller makes that durable.
pub(super) async fn write(
    store: &LocalStore,
    expected: Option<Version>,
    placement: &Placement,
) -> Result<(), Stop> {
    let record = encode_placement(placement);
    if record.len() > udepot_core::MAX_RECORD_VALUE_BYTES {
        let message = "the placement has over 1 MiB: use fewer servers, or shorter addresses";
        return Err(Fault::new(Code::TooLarge, message).into());
    }
    if placement.phase.is_move() {
        store.pool_or_create(MARKS_POOL, PoolOptions::new()).await?;
    }
    let pool = store.pool_or_create(PLACEMENT_POOL, PoolOptions::new()).await?;
    let options =
        PutOptions::new().condition(expected.map_or(Condition::Absent, Condition::Version));
    match pool.put_with(PLACEMENT_KEY, record, options).await {
        Ok(_) | Err(Error::ConditionFailed { .. }) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

pub(super) async fn remove(store: &LocalStore) -> Result<(), Stop> {
    drop_if_present(store, PLACEMENT_POOL).await
}

pub(super) fn has_marks(store: &LocalStore) -> bool {
    store.pool(MARKS_POOL).is_ok()
}

pub(super) async fn remove_marks(store: &LocalStore) -> Result<(), Stop> {
    drop_if_present(store, MARKS_POOL).await
}

async fn drop_if_present(store: &LocalStore, pool: &str) -> Result<(), Stop> {
    match store.drop_pool(pool).await {
        Ok(()) | Err(Error::NoSuchPool { .. }) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Says that one key has been adopted in one move.
pub(super) struct Mark([u8; MARK_BYTES]);

impl Mark {
    pub(super) fn new(placement: &Placement, pool: &[u8], key: &[u8]) -> Self {
        let mut context = Context::new(&SHA256);
        for number in [placement.id, placement.epoch, pool.len() as u64] {
            context.update(&number.to_le_bytes());
        }
        context.update(pool);
        context.update(key);
        Self(*context.finish().as_ref().first_chunk().expect("a digest is longer than a mark"))
    }

    /// A byte that is spread evenly over the keys.
    pub(super) fn stripe(&self) -> u8 {
        self.0[0]
    }

    pub(super) async fn is_set(&self, store: &LocalStore) -> Result<bool, Error> {
        Ok(store.pool(MARKS_POOL)?.get(self.0).await?.is_some())
    }

    pub(super) async fn set(&self, store: &LocalStore) -> Result<(), Error> {
        store.pool(MARKS_POOL)?.put(self.0, b"").await.map(drop)
    }
}
