//! The settings with which a store is opened, and the choice between store mode and cache mode.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use udepot_log::superblock::Superblock;

use super::Anchor;
use crate::budget::Budget;
use crate::log::Logged;
use crate::volume::{Array, TimeSource, Volume};
use crate::{Durability, Error, Mode, Result};

/// What a replica keeps of its store when it opens.
#[derive(Clone, Debug)]
pub enum Resume {
    /// All of it.
    Whole,
    /// All but this entry and those after it, none of which was ever released.
    Before(Logged),
    /// Nothing. The empty store has this state.
    Empty(Vec<u8>),
}

/// The settings of one opening of a store.
pub(crate) struct Settings {
    pub(crate) durability: Durability,
    pub(crate) is_read_only: bool,
    /// Whether this opening serves the store's users, as opposed to a tool's opening. A tool's
    /// opening does not end a cache's downtime, and fails where a cache would drop keys because of
    /// damage or for lack of memory.
    pub(crate) is_serving: bool,
    pub(crate) max_downtime: Option<Duration>,
    pub(crate) budget: Budget,
    /// How far beyond the log's end any earlier opening can have written.
    pub(crate) reach_bytes: u64,
    /// How many sequence numbers the first [lease](crate::log::Lease) covers.
    pub(crate) lease_length: u64,
    pub(crate) time: TimeSource,
    /// This opening's [`Superblock::cache_mark`].
    pub(crate) cache_mark: u64,
    /// The new salt and hash key for a cache that has to start again empty.
    pub(crate) random: [u64; 4],
    /// `None` unless the store is opened as a replica.
    pub(crate) replica: Option<Resume>,
}

impl Settings {
    /// Makes the store's volume, with an empty index that is sized for the checkpoint's keys. Fails
    /// if the memory limit cannot hold that many keys.
    pub(crate) fn volume(&self, array: Arc<Array>, anchor: &Anchor) -> Result<Volume> {
        self.volume_for(array, anchor, anchor.superblock.checkpoint.keys)
    }

    /// Like [`volume`](Self::volume), for an index that is about to get `keys` entries.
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

/// The mode to open the store in. The mode that the file records must be the `asked` mode, unless
/// the caller `takes_any`. A file that records no mode gets the `asked` mode.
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
