//! What the handles of a pool know of it without a lock.

use std::sync::Arc;

use udepot_log::catalog_record::PoolSettings;

use crate::sync::atomic::{AtomicU64, Ordering::SeqCst};
use crate::{Error, Result};

const GONE: u64 = u64::MAX;

/// The ids that a pool's records carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PoolIds {
    pub(crate) id: u32,
    /// The id of the leaves of the pool's order, or zero.
    pub(crate) order_id: u32,
}

impl PoolIds {
    pub(crate) fn of(&PoolSettings { id, order_id, .. }: &PoolSettings) -> Self {
        Self { id, order_id }
    }

    #[inline]
    pub(crate) fn is_ordered(self) -> bool {
        self.order_id != 0
    }
}

/// How far along the write path a reader looks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Decided,
    Applied,
}

/// A pool, from its creation until it is dropped. A later pool of the same name has another cell.
#[derive(Debug)]
pub(crate) struct PoolCell {
    pub(crate) name: Arc<str>,
    /// The ids and the deadline, by [`Stage`]. Only the write path changes them.
    stages: [(AtomicU64, AtomicU64); 2],
}

impl PoolCell {
    pub(crate) fn new(name: Arc<str>) -> Arc<Self> {
        Arc::new(Self { name, stages: [(); 2].map(|()| (GONE.into(), 0.into())) })
    }

    /// `None` drops the pool.
    pub(crate) fn set(&self, stage: Stage, settings: Option<&PoolSettings>) {
        let (ids, clear_at_ms) = &self.stages[stage as usize];
        // Whoever finds that a deadline is gone then finds the id that its clear gave.
        ids.store(
            settings.map_or(GONE, |one| u64::from(one.order_id) << 32 | u64::from(one.id)),
            SeqCst,
        );
        clear_at_ms.store(settings.map_or(0, |settings| settings.clear_at_ms), SeqCst);
    }

    #[inline]
    pub(crate) fn id(&self, stage: Stage) -> Result<u32> {
        self.ids(stage).map(|ids| ids.id)
    }

    #[inline]
    pub(crate) fn ids(&self, stage: Stage) -> Result<PoolIds> {
        match self.stages[stage as usize].0.load(SeqCst) {
            GONE => Err(self.gone()),
            both => Ok(PoolIds { id: both as u32, order_id: (both >> 32) as u32 }),
        }
    }

    #[inline]
    pub(crate) fn clear_at_ms(&self, stage: Stage) -> u64 {
        self.stages[stage as usize].1.load(SeqCst)
    }

    #[cold]
    pub(crate) fn gone(&self) -> Error {
        Error::NoSuchPool { name: self.name.clone() }
    }
}
