//! Finding a pool by its name: for writers, for readers, and as of a snapshot.

use std::collections::BTreeMap;
use std::sync::Arc;

use udepot_log::Catalog;
use udepot_log::catalog_record::{CatalogRecord, PoolSettings};

use super::{PoolCell, Stage};
use crate::sync::Mutex;

/// The pools that readers see. A snapshot shares the table, and the next change then copies it.
#[derive(Clone, Default)]
pub(crate) struct PoolTable {
    by_name: BTreeMap<Arc<str>, (Arc<PoolCell>, PoolSettings)>,
    /// The name for each id that records may carry: those of pools, and those of their orders.
    names: BTreeMap<u32, Arc<str>>,
}

impl PoolTable {
    pub(crate) fn named(&self, name: &str) -> Option<&(Arc<PoolCell>, PoolSettings)> {
        self.by_name.get(name)
    }

    /// The pool whose keys or leaves carry this id.
    pub(crate) fn owner(&self, id: u32) -> Option<&PoolSettings> {
        Some(&self.named(self.names.get(&id)?)?.1)
    }

    /// Every pool, by name.
    pub(crate) fn settings(&self) -> impl Iterator<Item = &PoolSettings> {
        self.by_name.values().map(|(_, settings)| settings)
    }

    /// Returns the pool's earlier settings.
    fn set(&mut self, cell: &Arc<PoolCell>, new: Option<&PoolSettings>) -> Option<PoolSettings> {
        let ids = |one: &PoolSettings| {
            std::iter::once(one.id).chain(Some(one.order_id).filter(|&id| id != 0))
        };
        let old = self.by_name.remove(&cell.name).map(|(_, settings)| settings);
        old.iter().flat_map(ids).for_each(|id| drop(self.names.remove(&id)));
        if let Some(new) = new {
            self.names.extend(ids(new).map(|id| (id, cell.name.clone())));
            self.by_name.insert(cell.name.clone(), (cell.clone(), new.clone()));
        }
        old
    }
}

/// Each pool's cell by its name, for each [`Stage`].
#[derive(Default)]
pub(crate) struct PoolDirectory {
    decided: Mutex<BTreeMap<Arc<str>, Arc<PoolCell>>>,
    applied: Mutex<Arc<PoolTable>>,
}

impl PoolDirectory {
    pub(crate) fn new(catalog: &Catalog) -> Self {
        let directory = Self::default();
        for pool in catalog.pools() {
            let record = CatalogRecord::Pool(pool.settings.clone());
            directory.apply(&directory.decide(&record), &record);
        }
        directory
    }

    pub(crate) fn get(&self, stage: Stage, name: &str) -> Option<Arc<PoolCell>> {
        match stage {
            Stage::Decided => self.decided.lock().get(name).cloned(),
            Stage::Applied => self.applied.lock().named(name).map(|(cell, _)| cell.clone()),
        }
    }

    /// The pools that are applied by now.
    pub(crate) fn table(&self) -> Arc<PoolTable> {
        self.applied.lock().clone()
    }

    /// Shows writers a change that was decided. Returns the pool's cell.
    pub(crate) fn decide(&self, record: &CatalogRecord) -> Arc<PoolCell> {
        let (name, settings) = record.subject().expect("the record is about a pool");
        let by_name = &mut *self.decided.lock();
        let cell = by_name.remove(name).unwrap_or_else(|| PoolCell::new(name.clone()));
        cell.set(Stage::Decided, settings);
        by_name.extend(settings.map(|_| (name.clone(), cell.clone())));
        cell
    }

    /// Shows readers a change that is being applied. Returns the pool's earlier settings.
    pub(crate) fn apply(
        &self,
        cell: &Arc<PoolCell>,
        record: &CatalogRecord,
    ) -> Option<PoolSettings> {
        let (_, settings) = record.subject().expect("the record is about a pool");
        let table = &mut *self.applied.lock();
        cell.set(Stage::Applied, settings);
        Arc::make_mut(table).set(cell, settings)
    }
}
