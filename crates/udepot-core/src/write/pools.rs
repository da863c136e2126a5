//! Creating, clearing and dropping pools. Each change is one catalog record.

use std::collections::BTreeMap;
use std::sync::Arc;

use udepot_log::catalog_record::{CatalogRecord, PoolSettings};
use udepot_log::{Catalog, UNKNOWN_POOL};

use crate::sync::Mutex;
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
    },
    Drop {
        name: Arc<str>,
    },
    Clear,
    /// Zero is never.
    ClearAt(u64),
    Quota(u64),
    PluginMetadata(Arc<[u8]>),
    /// Only the clears that are due, which come before any change to pools.
    MeetDeadlines,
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
        // One id is kept for each deadline that may yet fall due.
        let new_id = Some(catalog.next_id()).filter(|&id| id < UNKNOWN_POOL - 2 * MAX_POOLS as u32);
        let new_id = new_id.ok_or(Error::Full { cause: Shortage::Pools });
        Ok(Some(CatalogRecord::Pool(match *self {
            Self::MeetDeadlines | Self::Close => return Ok(None),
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
            Self::Create { ref name, quota_bytes } => {
                PoolSettings { quota_bytes, ..PoolSettings::new(name.clone(), new_id?) }
            }
            Self::Clear => PoolSettings { id: new_id?, clear_at_ms: 0, ..settings()? },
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

/// Each pool's cell by its name, for each [`Stage`].
#[derive(Default)]
pub(super) struct PoolDirectory(Mutex<[BTreeMap<Arc<str>, Arc<PoolCell>>; 2]>);

impl PoolDirectory {
    pub(super) fn new(catalog: &Catalog) -> Self {
        let directory = Self::default();
        for pool in catalog.pools() {
            let record = CatalogRecord::Pool(pool.settings.clone());
            directory.apply(&directory.decide(&record), &record);
        }
        directory
    }

    pub(super) fn get(&self, stage: Stage, name: &str) -> Option<Arc<PoolCell>> {
        self.0.lock()[stage as usize].get(name).cloned()
    }

    /// Shows writers a change that was decided. Returns the pool's cell.
    pub(super) fn decide(&self, record: &CatalogRecord) -> Arc<PoolCell> {
        let (name, _) = subject(record);
        let cell = self.get(Stage::Decided, name).unwrap_or_else(|| PoolCell::new(name.clone()));
        self.set(Stage::Decided, &cell, record);
        cell
    }

    /// Shows readers a change that is being applied.
    pub(super) fn apply(&self, cell: &Arc<PoolCell>, record: &CatalogRecord) {
        self.set(Stage::Applied, cell, record);
    }

    fn set(&self, stage: Stage, cell: &Arc<PoolCell>, record: &CatalogRecord) {
        let (by_name, (name, settings)) = (&mut self.0.lock()[stage as usize], subject(record));
        cell.set(stage, settings);
        match settings {
            Some(_) => by_name.insert(name.clone(), cell.clone()),
            None => by_name.remove(name),
        };
    }
}

/// The name of the record's pool, and the pool's settings unless it is dropped.
fn subject(record: &CatalogRecord) -> (&Arc<str>, Option<&PoolSettings>) {
    match record {
        CatalogRecord::Pool(settings) => (&settings.name, Some(settings)),
        CatalogRecord::Dropped(name) => (name, None),
        CatalogRecord::Trimmed(_) => unreachable!("trimming chunks changes no pool"),
    }
}
