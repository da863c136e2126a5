//! What an opening is told, and the mode that follows from it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use udepot_log::superblock::Superblock;

use super::Anchor;
use crate::budget::Budget;
use crate::volume::{Array, TimeSource, Volume};
use crate::{Durability, Error, Mode, Result};

/// How an engine runs.
pub(crate) struct Settings {
    pub(crate) durability: Durability,
    pub(crate) is_read_only: bool,
    /// Whether the store's users are reached through this opening. A tool's opening does not end a
    /// cache's downtime, and fails where a cache would give up keys for damage or for memory.
    pub(crate) is_serving: bool,
    pub(crate) max_downtime: Option<Duration>,
    pub(crate) budget: Budget,
    /// How far beyond the log's end any earlier opening can have written.
    pub(crate) reach_bytes: u64,
    /// How many numbers the first [lease](crate::log::Lease) covers.
    pub(crate) lease_length: u64,
    pub(crate) time: TimeSource,
    /// This opening's [`Superblock::cache_mark`].
    pub(crate) cache_mark: u64,
    /// The salt and the hash key of a cache that has to start afresh.
    pub(crate) random: [u64; 4],
}

impl Settings {
    /// The store with an empty index, unless the memory limit cannot hold its checkpoint.
    pub(crate) fn volume(&self, array: Arc<Array>, anchor: &Anchor) -> Result<Volume> {
        self.volume_for(array, anchor, anchor.superblock.checkpoint.keys)
    }

    /// The same, for an index that is about to get `keys` entries.
    pub(super) fn volume_for(
        &self,
        array: Arc<Array>,
        anchor: &Anchor,
        keys: u64,
    ) -> Result<Volume> {
        self.budget.check(&array.drives[0].path, keys, 0)?;
        let index = self.budget.index(&array.drives[0].path, keys)?;
        let (shape, time) = ((&anchor.superblock, anchor.placement()), self.time.clone());
        Ok(Volume::new(array, shape, (index, self.budget), time))
    }
}

/// The mode of an opening that has `asked` for one. Unless it `takes_any`, the file must agree.
pub(crate) fn choose_mode(
    (path, superblock): (&Arc<Path>, &Superblock),
    asked: Mode,
    takes_any: bool,
) -> Result<Mode> {
    match superblock.mode {
        Some(recorded) if recorded != asked && !takes_any => {
            Err(Error::WrongMode { path: path.clone(), recorded })
        }
        recorded => Ok(recorded.unwrap_or(asked)),
    }
}
