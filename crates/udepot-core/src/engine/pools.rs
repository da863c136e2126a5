//! Pools: finding them, changing them, and the id that a key is hashed with.

use std::sync::Arc;

use udepot_log::Pool;
use udepot_log::catalog_record::MAX_PLUGIN_METADATA_BYTES;

use super::{Engine, IoContext};
use crate::log::{Log, Outcome, outcome};
use crate::volume::{Key, OrderState, PoolCell, Stage};
use crate::write::{PoolChange, Submission};
use crate::{Error, Expiry, MAX_POOL_NAME_BYTES, PoolInfo, PoolOptions, Result};

impl Engine {
    pub(crate) fn pool(&self, name: &str) -> Result<Arc<PoolCell>> {
        let cell = self.writes.pool(self.stage(), name);
        cell.ok_or_else(|| Error::NoSuchPool { name: name.into() })
    }

    pub(crate) fn default_pool(&self) -> Arc<PoolCell> {
        self.pool("").expect("the default pool cannot be dropped")
    }

    pub(crate) fn pools(&self) -> Vec<PoolInfo> {
        self.log()
            .with(|log| log.catalog(self.stage()).pools().map(|pool| self.describe(pool)).collect())
    }

    pub(crate) fn pool_info(&self, pool: &PoolCell) -> Result<PoolInfo> {
        self.with_pool(pool, |pool| self.describe(pool))
    }

    /// Shows `read` the pool's row in the catalog.
    pub(crate) fn with_pool<T>(&self, pool: &PoolCell, read: impl FnOnce(&Pool) -> T) -> Result<T> {
        pool.id(self.stage())?;
        // The cell and the catalog change one after the other, so the row is found by its name.
        let row = self.log().peek(|log| log.catalog(self.stage()).named(&pool.name).cloned());
        row.as_ref().map(read).ok_or_else(|| pool.gone())
    }

    pub(crate) fn describe(&self, Pool { settings, keys, bytes, .. }: &Pool) -> PoolInfo {
        let clear_at = self.volume.clock.system_expiry(settings.clear_at_ms);
        let (keys, bytes) = if clear_at.is_some() { (*keys, *bytes) } else { (0, 0) };
        let quota_bytes = Some(settings.quota_bytes).filter(|&quota| quota != u64::MAX);
        let mut info = PoolInfo::default();
        (info.name, info.keys, info.bytes) = (settings.name.to_string(), keys, bytes);
        (info.quota_bytes, info.clear_at) = (quota_bytes, clear_at.flatten());
        info.is_ordered = settings.order_id != 0;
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
        let change = PoolChange::Create {
            name: name.into(),
            quota_bytes: options.quota_bytes.unwrap_or(u64::MAX),
            is_ordered: options.is_ordered,
        };
        match self.change_pool(io, &self.default_pool(), change).await? {
            Outcome::Pool(cell) => Ok(cell),
            other => unreachable!("creating a pool ended in {other:?}"),
        }
    }

    pub(crate) async fn pool_or_create(
        &self,
        io: &impl IoContext,
        name: &str,
        options: PoolOptions,
    ) -> Result<Arc<PoolCell>> {
        // Another caller may create the pool, or drop it, between the two steps.
        loop {
            if let Ok(pool) = self.pool(name) {
                return Ok(pool);
            }
            match self.create_pool(io, name, options).await {
                Err(Error::PoolExists { .. }) => {}
                created => return created,
            }
        }
    }

    pub(crate) async fn drop_pool(&self, io: &impl IoContext, name: &str) -> Result<()> {
        if name.is_empty() {
            return Err(Error::invalid("the default pool cannot be dropped: clear it"));
        }
        self.change_pool(io, &self.default_pool(), PoolChange::Drop { name: name.into() })
            .await
            .map(drop)
    }

    pub(crate) async fn clear(&self, io: &impl IoContext, pool: &Arc<PoolCell>) -> Result<()> {
        self.change_pool(io, pool, PoolChange::Clear).await.map(drop)
    }

    pub(crate) async fn clear_at(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        when: Expiry,
    ) -> Result<()> {
        self.change_pool(io, pool, PoolChange::ClearAt(self.volume.clock.deadline(when)))
            .await
            .map(drop)
    }

    pub(crate) async fn set_quota(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        bytes: Option<u64>,
    ) -> Result<()> {
        self.change_pool(io, pool, PoolChange::Quota(bytes.unwrap_or(u64::MAX))).await.map(drop)
    }

    /// Gives the pool an order or takes it away, without waiting for a build.
    pub(crate) async fn set_ordered(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        is_ordered: bool,
    ) -> Result<()> {
        self.change_pool(io, pool, PoolChange::Order(is_ordered)).await?;
        self.log().wait_until_applied().await
    }

    /// Waits until the pool's order is built and saved. One that has failed is tried once more.
    pub(crate) async fn wait_for_order(&self, pool: &PoolCell) -> Result<()> {
        let mut is_first = true;
        let check = |log: &mut Log| {
            let ids = match pool.ids(Stage::Applied) {
                Ok(ids) if ids.is_ordered() => ids,
                Ok(_) => {
                    return Some(Err(Error::NotOrdered {
                        name: pool.name.clone(),
                        is_building: false,
                    }));
                }
                Err(gone) => return Some(Err(gone)),
            };
            let (mut orders, tries_again) =
                (self.volume.orders.lock(), std::mem::take(&mut is_first));
            match orders.get(ids).map(|order| &order.state) {
                Some(OrderState::Ready) => return Some(Ok(())),
                Some(OrderState::Failed(error)) if !tries_again => return Some(Err(error.clone())),
                Some(OrderState::Failed(_)) => orders.set_state(ids, OrderState::Missing),
                _ => {}
            }
            log.health().check_running().err().map(Err)
        };
        self.log().until(check).await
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
        self.change_pool(io, pool, PoolChange::PluginMetadata(plugin_metadata)).await.map(drop)
    }

    pub(crate) async fn change_pool(
        &self,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        change: PoolChange,
    ) -> Result<Outcome> {
        let answer = self.writes.submit(io.caller(), pool, &Submission::Pool(change))?;
        outcome(answer).await
    }

    /// Waits until the clears that are due are applied. Returns false if they cannot be logged,
    /// and so have to be taken for granted.
    pub(super) async fn meet_deadlines(&self, io: &impl IoContext) -> Result<bool> {
        match self.change_pool(io, &self.default_pool(), PoolChange::MeetDeadlines).await {
            Ok(_) => Ok(true),
            Err(error @ (Error::Closed | Error::Full { .. })) => Err(error),
            // The write that failed may have put the deadline off.
            Err(error)
                if self.log().peek(|log| log.accounts().is_deadline_pending())
                    && self.stage() == Stage::Applied =>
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
                Err(gone) if stage != self.stage() => {
                    return self.log().wait_until_applied().await.and(Err(gone));
                }
                other => return other,
            }
        }
    }
}
