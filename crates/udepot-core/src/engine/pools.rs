//! Pools: finding them, changing them, and the id that a key is hashed with.

use std::sync::Arc;

use udepot_log::catalog_record::MAX_PLUGIN_METADATA_BYTES;
use udepot_log::{Pool, UNKNOWN_POOL};

use super::{Engine, IoContext, outcome};
use crate::log::{Caller, Order, Outcome};
use crate::volume::{Key, PoolCell, Stage};
use crate::{Error, Expiry, MAX_POOL_NAME_BYTES, PoolInfo, PoolOptions, Result};

impl Engine {
    pub(crate) fn pool(&self, name: &str) -> Result<Arc<PoolCell>> {
        let cell = self.with_log(|log| log.cell(self.stage(), name));
        cell.ok_or_else(|| Error::NoSuchPool { name: name.into() })
    }

    pub(crate) fn default_pool(&self) -> Arc<PoolCell> {
        self.pool("").expect("it cannot be dropped")
    }

    pub(crate) fn pools(&self) -> Vec<PoolInfo> {
        self.with_log(|log| {
            log.catalog_at(self.stage()).pools().map(|pool| self.describe(pool)).collect()
        })
    }

    pub(crate) fn pool_info(&self, pool: &PoolCell) -> Result<PoolInfo> {
        self.with_log(|log| {
            let found = log.catalog_at(self.stage()).pool(pool.id(self.stage())?);
            Ok(self.describe(found.expect("a cell follows the catalog")))
        })
    }

    pub(crate) fn describe(&self, Pool { settings, keys, bytes, .. }: &Pool) -> PoolInfo {
        let clear_at = self.volume.clock.system_expiry(settings.clear_at_ms);
        let (keys, bytes) = if clear_at.is_some() { (*keys, *bytes) } else { (0, 0) };
        let quota_bytes = Some(settings.quota_bytes).filter(|&quota| quota != u64::MAX);
        let mut info = PoolInfo::default();
        (info.name, info.keys, info.bytes) = (settings.name.to_string(), keys, bytes);
        (info.quota_bytes, info.clear_at) = (quota_bytes, clear_at.flatten());
        info
    }

    pub(crate) async fn create_pool(
        &self,
        io: &impl IoContext,
        name: &str,
        options: PoolOptions,
    ) -> Result<Arc<PoolCell>> {
        if name.is_empty() || name.len() > MAX_POOL_NAME_BYTES || name.contains(char::is_control) {
            return Err(Error::invalid(format!(
                "a pool's name has from 1 to {MAX_POOL_NAME_BYTES} bytes, and no control character"
            )));
        }
        let order = Order::Create {
            name: name.into(),
            quota_bytes: options.quota_bytes.unwrap_or(u64::MAX),
        };
        match self.order(io, &self.default_pool(), order).await? {
            Outcome::Pool(cell) => Ok(cell),
            other => unreachable!("creating a pool ended in {other:?}"),
        }
    }

    pub(crate) async fn drop_pool(&self, io: &impl IoContext, name: &str) -> Result<()> {
        if name.is_empty() {
            return Err(Error::invalid("the default pool cannot be dropped: clear it"));
        }
        self.order(io, &self.default_pool(), Order::Drop { name: name.into() }).await.map(drop)
    }

    pub(crate) async fn clear(&self, io: &impl IoContext, pool: &Arc<PoolCell>) -> Result<()> {
        self.order(io, pool, Order::Clear).await.map(drop)
    }

    pub(crate) async fn clear_at(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        when: Expiry,
    ) -> Result<()> {
        self.order(io, pool, Order::ClearAt(self.volume.clock.deadline(when))).await.map(drop)
    }

    pub(crate) async fn set_quota(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        bytes: Option<u64>,
    ) -> Result<()> {
        self.order(io, pool, Order::Quota(bytes.unwrap_or(u64::MAX))).await.map(drop)
    }

    pub(crate) async fn set_plugin_metadata(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        plugin_metadata: Arc<[u8]>,
    ) -> Result<()> {
        if plugin_metadata.len() > MAX_PLUGIN_METADATA_BYTES {
            return Err(Error::invalid(format!(
                "the pool's plugins would take {} bytes, compressed, and the limit is {MAX_PLUGIN_METADATA_BYTES}",
                plugin_metadata.len()
            )));
        }
        self.order(io, pool, Order::PluginMetadata(plugin_metadata)).await.map(drop)
    }

    async fn order(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        order: Order,
    ) -> Result<Outcome> {
        outcome(self.with_log(|log| log.admit_order(Caller { pool, bell: io.bell() }, order))?)
            .await
    }

    /// Waits until the clears that are due have landed. Returns false if they cannot be logged,
    /// and so have to be taken for granted.
    pub(super) async fn meet_deadlines(&self, io: &impl IoContext) -> Result<bool> {
        match self.order(io, &self.default_pool(), Order::Settle).await {
            Ok(_) => Ok(true),
            Err(error @ (Error::Closed | Error::Full { .. })) => Err(error),
            // The write that failed may have put the deadline off.
            Err(error)
                if self.log.lock().is_deadline_pending() && self.stage() == Stage::Landed =>
            {
                Err(error)
            }
            Err(_) => Ok(false),
        }
    }

    /// A key for reading. `None` if the pool's deadline has passed, and its clear is not at `stage`.
    #[inline]
    pub(super) fn hash<'a>(
        &self,
        pool: &PoolCell,
        stage: Stage,
        key: &'a [u8],
    ) -> Result<Option<Key<'a>>> {
        if self.volume.clock.has_passed(pool.clear_at_ms(stage)) {
            return Ok(None);
        }
        Ok(Some(self.volume.key(pool.id(stage)?, key)))
    }

    /// As [`hash`](Self::hash), but it waits for the clear. `None` if the pool counts as empty.
    pub(super) async fn resolve<'a>(
        &self,
        io: &impl IoContext,
        pool: &PoolCell,
        stage: Stage,
        key: &'a [u8],
    ) -> Result<Option<Key<'a>>> {
        self.check_key(key)?;
        loop {
            match self.hash(pool, stage, key) {
                Ok(None) if self.meet_deadlines(io).await? => {}
                // A crash could still undo the drop.
                Err(gone) if stage != self.stage() => return self.landing().await.and(Err(gone)),
                other => return other,
            }
        }
    }

    /// A key for writing. The log hashes it again if the pool is cleared first, and refuses it if
    /// the pool is gone.
    #[inline]
    pub(super) fn hash_for_write<'a>(&self, pool: &PoolCell, key: &'a [u8]) -> Key<'a> {
        self.volume.key(pool.id(Stage::Decided).unwrap_or(UNKNOWN_POOL), key)
    }
}
