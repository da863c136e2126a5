//! Creating, clearing and dropping pools. Each change is one catalog record.

use std::sync::Arc;

use udepot_log::catalog_record::{CatalogRecord, PoolSettings};
use udepot_log::{Catalog, UNKNOWN_POOL};

use super::FromPeer;
use crate::volume::{PoolCell, Stage};
use crate::{Error, MAX_POOLS, Result, Shortage};

/// The plugin metadata of all pools, which is in memory and in each checkpoint.
const MAX_METADATA_BYTES: usize = 64 << 20;

/// A request that is a barrier among the writes. Those without a name are for the caller's pool.
#[derive(Clone)]
pub(crate) enum PoolChange {
    Create {
        name: Arc<str>,
        quota_bytes: u64,
        is_ordered: bool,
    },
    Drop {
        name: Arc<str>,
    },
    Clear,
    /// Zero is never.
    ClearAt(u64),
    Quota(u64),
    /// Whether the pool has an order.
    Order(bool),
    /// The order with this id is replaced by one that is yet to be built.
    Reorder(u32),
    PluginMetadata(Arc<[u8]>),
    /// Only the clears that are due, which come before any change to pools.
    MeetDeadlines,
    /// A change that a replica's leader has decided.
    Copy(Arc<(CatalogRecord, FromPeer)>),
    /// The last request of a store.
    Close,
}

impl PoolChange {
    /// The record that makes this change to `catalog`, if the change needs one.
    pub(super) fn record(
        &self,
        pool: &PoolCell,
        catalog: &Catalog,
        max_pools: usize,
    ) -> Result<Option<CatalogRecord>> {
        let settings = || {
            let found = catalog.pool(pool.id(Stage::Decided)?);
            Ok::<_, Error>(found.expect("a cell follows the catalog").settings.clone())
        };
        // Two ids are kept for each deadline that may yet fall due.
        let new_id = Some(catalog.next_id()).filter(|&id| id < UNKNOWN_POOL - 4 * MAX_POOLS as u32);
        let new_id = new_id.ok_or(Error::Full { cause: Shortage::Pools });
        Ok(Some(CatalogRecord::Pool(match *self {
            Self::MeetDeadlines | Self::Close => return Ok(None),
            Self::Copy(ref copy) => return Ok(Some(copy.0.clone())),
            Self::Drop { ref name } if catalog.named(name).is_some() => {
                return Ok(Some(CatalogRecord::Dropped(name.clone())));
            }
            Self::Drop { ref name } => return Err(Error::NoSuchPool { name: name.clone() }),
            Self::Create { ref name, .. } if catalog.named(name).is_some() => {
                return Err(Error::PoolExists { name: name.clone() });
            }
            Self::Create { .. } if catalog.pools().len() > max_pools => {
                return Err(Error::Full { cause: Shortage::Pools });
            }
            Self::Create { ref name, quota_bytes, is_ordered } => {
                let new = PoolSettings::new(name.clone(), new_id?);
                PoolSettings {
                    quota_bytes,
                    order_id: if is_ordered { new.id + 1 } else { 0 },
                    ..new
                }
            }
            Self::Clear => settings()?.cleared(new_id?),
            Self::Order(is_ordered) if is_ordered == (settings()?.order_id != 0) => {
                return Ok(None);
            }
            Self::Reorder(old) if old != settings()?.order_id => return Ok(None),
            Self::Order(false) => PoolSettings { order_id: 0, ..settings()? },
            Self::Order(true) | Self::Reorder(_) => {
                PoolSettings { order_id: new_id?, ..settings()? }
            }
            Self::ClearAt(clear_at_ms) => {
                new_id.and(Ok(PoolSettings { clear_at_ms, ..settings()? }))?
            }
            Self::Quota(quota_bytes) => PoolSettings { quota_bytes, ..settings()? },
            Self::PluginMetadata(ref new) => {
                let old = settings()?;
                let others = catalog.metadata_bytes() - old.plugin_metadata.len();
                if new.len() > old.plugin_metadata.len() && others + new.len() > MAX_METADATA_BYTES
                {
                    return Err(Error::invalid(format!(
                        "a store's plugins may take {MAX_METADATA_BYTES} bytes, compressed: detach some"
                    )));
                }
                PoolSettings { plugin_metadata: new.clone(), ..old }
            }
        })))
    }
}
