//! Checking and salvaging a store that nobody has open. Nothing here writes to the store.
//!
//! A *check* recovers the store in memory and verifies everything that is in use. A *salvage*, the
//! reading half of a repair, rebuilds the index despite damage and hands the surviving keys to a
//! new store. This file has the findings and the summary that both report.

mod audit;
mod blocks;
mod check;
mod history;
mod orders;
mod rebuild;
mod salvage;
mod segments;
mod walk;

use std::path::Path;
use std::sync::Arc;

use crate::volume::Array;
pub(crate) use check::check;
pub(crate) use salvage::salvage;

const FLIPPED_IN_CHECKPOINT: &str = "a bit is flipped in the checkpoint";
const FLIPPED_IN_RECORD: &str = "a bit is flipped in a record";
const FLIPPED_IN_COMMIT: &str = "a bit is flipped in a commit's header";

/// What [`Builder::check`](crate::Builder::check) and [`Builder::repair`](crate::Builder::repair)
/// report while they run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// How far the work has come.
    #[non_exhaustive]
    Progress {
        /// The work done so far, in no particular unit.
        done: u64,
        /// All of the work, in the same unit as `done`.
        total: u64,
    },
    /// Something is wrong.
    Found(Finding),
}

/// One thing that is wrong with a store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// How bad the problem is.
    pub harm: Harm,
    /// The device that has the problem, if the problem is in one place.
    pub path: Option<Arc<Path>>,
    /// The problem's byte offset on that device.
    pub offset: Option<u64>,
    /// A description of the problem.
    pub what: &'static str,
    /// The affected pool, if known.
    pub pool: Option<String>,
    /// The affected key, if known.
    pub key: Option<Vec<u8>>,
}

/// How bad a [`Finding`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Harm {
    /// The finding costs nothing. A power cut can leave such a state.
    None,
    /// Bytes are wrong, and no key is known to depend on them.
    Damaged,
    /// A key's value cannot be read.
    Lost,
    /// Part of the log is unreadable or gone, with an unknown number of keys.
    Gap,
    /// Repair kept this value, but a later write or delete of the key may be missing.
    Doubtful,
    /// One bit is flipped, and a checksum shows which. Repair corrects the bit and loses nothing.
    Correctable,
}

/// The result of a check, a repair, a restore or the verification of a backup.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// How many keys were found intact, or were stored.
    pub keys: u64,
    /// The total length of those keys and their values.
    pub bytes: u64,
    /// How many findings were [`Harm::Damaged`].
    pub damaged: u64,
    /// How many findings were [`Harm::Lost`].
    pub lost: u64,
    /// How many findings were [`Harm::Gap`].
    pub gaps: u64,
    /// How many findings were [`Harm::Doubtful`].
    pub doubtful: u64,
    /// How many findings were [`Harm::Correctable`].
    pub correctable: u64,
    /// How many keys a new cache had no room for. `keys` includes these keys.
    pub evicted: u64,
}

impl Summary {
    fn add(&mut self, other: &Self) {
        let Self { keys, bytes, damaged, lost, gaps, doubtful, correctable, evicted } = other;
        self.keys += keys;
        self.bytes += bytes;
        self.damaged += damaged;
        self.lost += lost;
        self.gaps += gaps;
        self.doubtful += doubtful;
        self.correctable += correctable;
        self.evicted += evicted;
    }

    pub(crate) fn count(&mut self, harm: Harm) {
        match harm {
            Harm::None => {}
            Harm::Damaged => self.damaged += 1,
            Harm::Lost => self.lost += 1,
            Harm::Gap => self.gaps += 1,
            Harm::Doubtful => self.doubtful += 1,
            Harm::Correctable => self.correctable += 1,
        }
    }
}

/// Counts the findings, and passes findings and progress to the caller's listener.
struct Reporter<'a> {
    array: &'a Array,
    listener: &'a mut dyn FnMut(Event),
    summary: Summary,
    done: u64,
    total: u64,
}

impl<'a> Reporter<'a> {
    fn new(array: &'a Array, listener: &'a mut dyn FnMut(Event)) -> Self {
        Self { array, listener, summary: Summary::default(), done: 0, total: 0 }
    }

    fn advance(&mut self, by: u64) {
        self.done = self.total.min(self.done + by);
        (self.listener)(Event::Progress { done: self.done, total: self.total });
    }

    fn report(&mut self, harm: Harm, position: impl Into<Option<u64>>, what: &'static str) {
        self.report_of(harm, position, what, None, None);
    }

    fn report_of(
        &mut self,
        harm: Harm,
        position: impl Into<Option<u64>>,
        what: &'static str,
        pool: Option<&str>,
        key: Option<&[u8]>,
    ) {
        self.summary.count(harm);
        let (pool, key) = (pool.map(str::to_owned), key.map(<[u8]>::to_vec));
        let place = position.into().map(|position| self.array.locate(position));
        let (path, offset) = place.map(|(drive, offset)| (drive.path.clone(), offset)).unzip();
        (self.listener)(Event::Found(Finding { harm, path, offset, what, pool, key }));
    }
}
