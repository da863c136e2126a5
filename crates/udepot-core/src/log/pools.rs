//! Creating, clearing and dropping pools. Each is one note, decided in turn with the writes.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use udepot_log::catalog_record::{CatalogRecord, PoolSettings};
use udepot_log::{CHUNK_POOL, Catalog, Stream, UNKNOWN_POOL};

use super::admit::{QUEUED_OVERHEAD_BYTES, Request};
use super::decide::Verdict;
use super::{Answer, Caller, Log, Outcome};
use crate::trace::reached;
use crate::volume::{PoolCell, Stage};
use crate::{Error, MAX_POOLS, Result, Shortage};

/// The plugin metadata of all pools, which are in memory and in each checkpoint.
const MAX_ANNEXES_BYTES: usize = 64 << 20;

/// A change to pools. Those without a name are to the caller's.
pub(crate) enum Order {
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
    /// Only what comes before any decision: the clears that are due.
    Settle,
}

pub(super) struct Cells {
    /// By [`Stage`].
    by_name: [BTreeMap<Arc<str>, Arc<PoolCell>>; 2],
    /// Those of the notes that have not landed, in order.
    unlanded: VecDeque<Arc<PoolCell>>,
}

impl Cells {
    pub(super) fn new(catalog: &Catalog) -> Self {
        let mut cells = Self { by_name: Default::default(), unlanded: VecDeque::new() };
        for pool in catalog.pools() {
            cells.decide(&pool.settings.name, Some(&pool.settings));
            cells.land(Some(&pool.settings));
        }
        cells
    }

    fn decide(&mut self, name: &Arc<str>, settings: Option<&PoolSettings>) -> Arc<PoolCell> {
        let known = self.by_name[Stage::Decided as usize].get(name).cloned();
        let cell = known.unwrap_or_else(|| PoolCell::new(name.clone()));
        self.set(Stage::Decided, &cell, settings);
        self.unlanded.push_back(cell.clone());
        cell
    }

    /// `None` is a drop.
    pub(super) fn land(&mut self, settings: Option<&PoolSettings>) {
        let cell = self.unlanded.pop_front().expect("it was decided");
        self.set(Stage::Landed, &cell, settings);
    }

    fn set(&mut self, stage: Stage, cell: &Arc<PoolCell>, settings: Option<&PoolSettings>) {
        cell.set(stage, settings);
        match settings {
            Some(_) => self.by_name[stage as usize].insert(cell.name.clone(), cell.clone()),
            None => self.by_name[stage as usize].remove(&cell.name),
        };
    }
}

impl Log {
    pub(crate) fn cell(&self, stage: Stage, name: &str) -> Option<Arc<PoolCell>> {
        self.cells.by_name[stage as usize].get(name).cloned()
    }

    pub(crate) fn catalog_at(&self, stage: Stage) -> &Catalog {
        if stage == Stage::Decided { &self.catalog } else { self.usage_table.catalog() }
    }

    /// Whether a change to any pool was decided and has not landed.
    pub(crate) fn is_pool_pending(&self) -> bool {
        self.last_of_pools > self.usage_table.last()
    }

    /// The same, of a change to a deadline.
    pub(crate) fn is_deadline_pending(&self) -> bool {
        self.last_of_deadlines > self.usage_table.last()
    }

    pub(crate) fn admit_order(&mut self, caller: Caller<'_>, order: Order) -> Result<Answer> {
        // A reader who waits for a clear is not turned away because writers are.
        if matches!(order, Order::Settle) {
            self.check_running()
        } else {
            self.check_admissible()
        }?;
        let answer = self.enqueue(caller, Request::Pool(order), QUEUED_OVERHEAD_BYTES);
        self.decide_queued();
        Ok(answer)
    }

    pub(super) fn decide_order(&mut self, pool: &PoolCell, order: &Order) -> Option<Verdict> {
        let result = match self.note_for(pool, order) {
            Ok(Some(catalog_record)) => Ok(Outcome::Pool(self.log_pool_note(catalog_record)?)),
            Ok(None) => Ok(Outcome::Passed),
            Err(error) => Err(error),
        };
        if matches!((order, &result), (Order::ClearAt(_), Ok(_))) {
            self.last_of_deadlines = self.last;
        }
        Some(Verdict { result, reveals: true })
    }

    fn note_for(&self, pool: &PoolCell, order: &Order) -> Result<Option<CatalogRecord>> {
        let catalog = &self.catalog;
        let settings = || {
            let id = pool.id(Stage::Decided)?;
            Ok::<_, Error>(catalog.pool(id).expect("a cell follows the catalog").settings.clone())
        };
        // One id is kept for each deadline that may yet fall due.
        let fresh_id =
            Some(catalog.next_id()).filter(|&id| id < UNKNOWN_POOL - 2 * MAX_POOLS as u32);
        let fresh_id = fresh_id.ok_or(Error::Full { cause: Shortage::Pools });
        Ok(Some(CatalogRecord::Pool(match *order {
            Order::Settle => return Ok(None),
            Order::Drop { ref name } if catalog.named(name).is_some() => {
                return Ok(Some(CatalogRecord::Dropped(name.clone())));
            }
            Order::Drop { ref name } => return Err(Error::NoSuchPool { name: name.clone() }),
            Order::Create { ref name, .. } if catalog.named(name).is_some() => {
                return Err(Error::PoolExists { name: name.clone() });
            }
            Order::Create { .. } if catalog.pools().len() > self.volume.budget.max_pools => {
                return Err(Error::Full { cause: Shortage::Pools });
            }
            Order::Create { ref name, quota_bytes } => {
                PoolSettings { quota_bytes, ..PoolSettings::new(name.clone(), fresh_id?) }
            }
            Order::Clear => PoolSettings { id: fresh_id?, clear_at_ms: 0, ..settings()? },
            Order::ClearAt(clear_at_ms) => {
                fresh_id.and(Ok(PoolSettings { clear_at_ms, ..settings()? }))?
            }
            Order::Quota(quota_bytes) => PoolSettings { quota_bytes, ..settings()? },
            Order::PluginMetadata(ref plugin_metadata) => {
                let old = settings()?;
                let others = catalog.metadata_bytes() - old.plugin_metadata.len();
                if plugin_metadata.len() > old.plugin_metadata.len()
                    && others + plugin_metadata.len() > MAX_ANNEXES_BYTES
                {
                    return Err(Error::invalid(format!(
                        "a store's plugins may take {MAX_ANNEXES_BYTES} bytes, compressed: detach some"
                    )));
                }
                PoolSettings { plugin_metadata: plugin_metadata.clone(), ..old }
            }
        })))
    }

    /// Logs the clears that are due. `None` if one has to wait.
    #[inline]
    pub(super) fn clear_due(&mut self) -> Option<()> {
        while let Some(settings) = self.due(Stage::Decided) {
            let settings =
                PoolSettings { id: self.catalog.next_id(), clear_at_ms: 0, ..settings.clone() };
            self.heed_backlog()?;
            reached("a pool is cleared at its deadline", || true);
            self.log_pool_note(CatalogRecord::Pool(settings))?;
        }
        Some(())
    }

    /// A pool whose deadline has passed.
    #[inline]
    pub(crate) fn due(&self, stage: Stage) -> Option<&PoolSettings> {
        let next = self.catalog_at(stage).next_to_clear();
        next.filter(|settings| self.volume.clock.has_passed(settings.clear_at_ms))
    }

    /// Sees to it that a deadline is met even if nobody uses the store.
    pub(super) fn clear_in_time(&mut self) {
        if self.queue.is_empty()
            && let Some(settings) = self.due(Stage::Decided)
            && let Some(pool) = &self.cell(Stage::Decided, &settings.name)
        {
            let bell = &self.maintenance_bell();
            // This fails only where nothing can be logged.
            drop(self.admit_order(Caller { pool, bell }, Order::Settle));
        }
    }

    fn log_pool_note(&mut self, catalog_record: CatalogRecord) -> Option<Arc<PoolCell>> {
        let (name, settings) = match &catalog_record {
            CatalogRecord::Pool(settings) => (&settings.name, Some(settings)),
            CatalogRecord::Dropped(name) => (name, None),
            CatalogRecord::Trimmed(_) => unreachable!("it is of no pool"),
        };
        let old = self.catalog.named(name).map(|pool| &pool.settings);
        let [old, new] = [old, settings].map(|settings| settings.map_or(0, Catalog::entries_for));
        let entries = new.saturating_sub(old);
        let demand = self.demand_of_note(self.note_bytes(&catalog_record), entries);
        self.grant(CHUNK_POOL, &demand)?.ok()?;
        let cell = self.cells.decide(name, settings);
        self.append_note(Stream::Hot, catalog_record);
        (self.last_of_users, self.last_of_pools) = (self.last, self.last);
        Some(cell)
    }
}
