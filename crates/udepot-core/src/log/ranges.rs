//! The ranges that open transactions have read.
//!
//! A key that a transaction has read is locked while the commit is checked, but a key that a range
//! lacked cannot be. So ranges are told of writes under the log's lock, which is also where a commit
//! asks whether its ranges still hold.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use crate::pending::ReadSet;
use crate::volume::Key;
use crate::{Error, MAX_TRANSACTION_RANGES, Result};

/// Each range's read set and its number there, by the id of its pool.
#[derive(Default)]
pub(super) struct WatchedRanges {
    by_pool: BTreeMap<u32, Vec<(Weak<ReadSet>, usize)>>,
    /// At least the number of ranges.
    count: usize,
}

impl WatchedRanges {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.by_pool.is_empty()
    }

    pub(super) fn add(&mut self, pool: u32, reads: &Arc<ReadSet>, range: usize) -> Result<()> {
        if self.count >= MAX_TRANSACTION_RANGES {
            self.prune();
        }
        if self.count >= MAX_TRANSACTION_RANGES {
            let limit = MAX_TRANSACTION_RANGES as u64;
            return Err(Error::TooManyOpen { what: "ranges of transactions", limit });
        }
        self.by_pool.entry(pool).or_default().push((Arc::downgrade(reads), range));
        self.count += 1;
        Ok(())
    }

    /// Forgets the ranges of transactions that are over.
    pub(super) fn prune(&mut self) {
        self.by_pool.retain(|_, ranges| {
            ranges.retain(|(reads, _)| reads.strong_count() > 0);
            !ranges.is_empty()
        });
        self.count = self.by_pool.values().map(Vec::len).sum();
    }

    /// Tells the ranges of the keys that a group writes.
    #[cold]
    pub(super) fn note_writes(&mut self, mut keys: Vec<Key<'_>>) {
        keys.retain(|key| self.by_pool.contains_key(&key.pool));
        keys.sort_unstable_by_key(|key| (key.pool, key.bytes));
        for keys in keys.chunk_by(|one, other| one.pool == other.pool) {
            self.by_pool.entry(keys[0].pool).or_default().retain(|(reads, range)| {
                let reads = reads.upgrade().filter(|reads| reads.conflict().is_none());
                reads.inspect(|reads| reads.note_writes(*range, keys)).is_some()
            });
        }
    }
}
