//! What the handles of a pool know of it without a lock.

use std::sync::Arc;

use udepot_log::catalog_record::PoolSettings;

use crate::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use crate::{Error, Result};

const GONE: u32 = u32::MAX;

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
    /// The id and the deadline, by [`Stage`]. Only the write path changes them.
    stages: [(AtomicU32, AtomicU64); 2],
}

impl PoolCell {
    pub(crate) fn new(name: Arc<str>) -> Arc<Self> {
        Arc::new(Self { name, stages: [(); 2].map(|()| (GONE.into(), 0.into())) })
    }

    /// `None` drops the pool.
    pub(crate) fn set(&self, stage: Stage, settings: Option<&PoolSettings>) {
        let (id, clear_at_ms) = &self.stages[stage as usize];
        // Whoever finds that a deadline is gone then finds the id that its clear gave.
        id.store(settings.map_or(GONE, |settings| settings.id), SeqCst);
        clear_at_ms.store(settings.map_or(0, |settings| settings.clear_at_ms), SeqCst);
    }

    #[inline]
    pub(crate) fn id(&self, stage: Stage) -> Result<u32> {
        match self.stages[stage as usize].0.load(SeqCst) {
            GONE => Err(self.gone()),
            id => Ok(id),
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
