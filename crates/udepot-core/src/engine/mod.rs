//! The operations of an open store, written once as async code for all handles.
//!
//! The engine has no thread of its own. Each call is given an [`IoContext`], which says where its
//! reads go and which queue takes its writes.

mod batch;
mod large;
mod many;
mod pools;
mod range;
mod read;
mod replica_state;
mod scan;
mod snapshot;
mod stats;
mod transaction;
mod update;
mod upload;
mod write;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use udepot_log::superblock::Superblock;

use crate::log::{SharedLog, outcome};
use crate::volume::{Reader, Stage, Volume};
use crate::write::{Caller, WritePath};
use crate::{Durability, Error, MAX_KEY_BYTES, Part, Result};
pub(crate) use large::Opened;
pub(crate) use range::{Listed, Values};
pub use read::{GetOutcome, GetStep, PendingGet};
use replica_state::ReplicaState;
pub(crate) use scan::{BusySegments, Item, ScanOptions};
pub(crate) use snapshot::{PoolSnapshot, Snapshot};
pub(crate) use transaction::Session;
#[cfg(feature = "plugins")]
pub use transaction::Write;
#[cfg(not(feature = "plugins"))]
pub(crate) use transaction::Write;
#[cfg(feature = "plugins")]
pub use transaction::{Attempt, Commit, Seen, Slot};
pub(crate) use upload::Upload;

/// Where the I/O of a handle's calls goes.
pub(crate) trait IoContext: Reader {
    type Overlapping: IoContext;

    /// Who the write path is to take the handle's writes from.
    fn caller(&self) -> Caller<'_>;

    /// The context for a call that has many reads in flight.
    fn overlapping(&self) -> &Self::Overlapping;
}

impl<T: IoContext> IoContext for &T {
    type Overlapping = T::Overlapping;

    #[inline]
    fn caller(&self) -> Caller<'_> {
        T::caller(self)
    }

    fn overlapping(&self) -> &T::Overlapping {
        T::overlapping(self)
    }
}

pub(crate) struct Engine {
    pub(crate) volume: Arc<Volume>,
    /// When a cache that a tool has opened was last served. Otherwise zero.
    pub(crate) unserved_since_ms: u64,
    pub(crate) is_read_only: bool,
    pub(crate) replica_state: ReplicaState,
    /// Whether the restore or repair that made the store has put everything in.
    is_filled: AtomicBool,
    is_closing: AtomicBool,
    open_scans: Arc<AtomicUsize>,
    open_snapshots: Arc<AtomicUsize>,
    writes: Arc<WritePath>,
}

impl Engine {
    pub(crate) fn new(
        volume: Arc<Volume>,
        writes: WritePath,
        is_read_only: bool,
        superblock: &Superblock,
    ) -> Self {
        let (is_filled, is_closing, open_scans, open_snapshots) = Default::default();
        let writes = Arc::new(writes);
        Self {
            volume,
            unserved_since_ms: superblock.unserved_since_ms,
            replica_state: ReplicaState::new(superblock),
            is_read_only,
            is_filled,
            is_closing,
            open_scans,
            open_snapshots,
            writes,
        }
    }

    #[inline]
    pub(crate) fn writes(&self) -> &Arc<WritePath> {
        &self.writes
    }

    #[inline]
    pub(crate) fn log(&self) -> &SharedLog {
        self.writes.log()
    }

    pub(crate) fn begin_closing(&self) {
        self.is_closing.store(true, Relaxed);
        self.writes.begin_closing();
    }

    #[inline]
    pub(crate) fn check_open(&self) -> Result<()> {
        if self.is_closing.load(Relaxed) { Err(Error::Closed) } else { Ok(()) }
    }

    /// Checks what every operation on a key must.
    #[inline]
    fn check_key(&self, key: &[u8]) -> Result<()> {
        self.check_open()?;
        check_length(Part::Key, key.len() as u64, MAX_KEY_BYTES as u64)
    }

    /// What readers see. Only under `buffer` is a write acknowledged before it is applied.
    #[inline]
    pub(crate) fn stage(&self) -> Stage {
        if self.writes.durability() == Durability::Buffer { Stage::Decided } else { Stage::Applied }
    }

    pub(crate) async fn grow(&self, capacity_bytes: u64) -> Result<()> {
        outcome(self.log().with(|log| log.ask_growth(capacity_bytes))?).await.map(drop)
    }

    /// Has closing mark the store as whole.
    pub(crate) fn mark_filled(&self) {
        self.is_filled.store(true, Relaxed);
    }

    pub(crate) fn is_filled(&self) -> bool {
        self.is_filled.load(Relaxed)
    }
}

#[inline]
fn check_length(part: Part, bytes: u64, limit: u64) -> Result<()> {
    if bytes > limit { Err(Error::TooLarge { part, bytes, limit }) } else { Ok(()) }
}
