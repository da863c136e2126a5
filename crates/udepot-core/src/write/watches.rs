//! The keys that open transactions have read.
//!
//! A commit checks its keys by itself. The watches tell a transaction of a conflict sooner, at its
//! next read, so that it never sees two values that did not exist together.

use std::sync::Arc;

use crossbeam_utils::CachePadded;
use hashbrown::HashTable;

use crate::pending::ReadSet;
use crate::sync::SpinLock;
use crate::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

const SHARDS: usize = 64;

/// A key is known by its hash alone, so a collision costs one needless try.
#[derive(Default)]
struct Shard {
    count: AtomicUsize,
    readers: SpinLock<HashTable<(u64, Arc<ReadSet>)>>,
}

pub(crate) struct KeyWatches {
    /// Until the first transaction, a write pays one load for the watches.
    is_used: AtomicBool,
    shards: Box<[CachePadded<Shard>]>,
}

impl Default for KeyWatches {
    fn default() -> Self {
        Self {
            is_used: AtomicBool::new(false),
            shards: (0..SHARDS).map(|_| CachePadded::default()).collect(),
        }
    }
}

impl KeyWatches {
    /// The tables use the hash's highest and lowest bits, so the shard comes from others.
    fn shard(&self, hash: u64) -> &Shard {
        &self.shards[(hash >> 32) as usize % SHARDS]
    }

    /// Has `reads` outdated by the key's next write. The key must be read after this.
    pub(crate) fn add(&self, hash: u64, reads: &Arc<ReadSet>) {
        if !self.is_used.load(SeqCst) {
            self.is_used.store(true, SeqCst);
        }
        let shard = self.shard(hash);
        let mut readers = shard.readers.lock();
        readers.insert_unique(hash, (hash, reads.clone()), |&(hash, _)| hash);
        shard.count.store(readers.len(), SeqCst);
    }

    pub(crate) fn remove(&self, hash: u64, reads: &Arc<ReadSet>) {
        let shard = self.shard(hash);
        let mut readers = shard.readers.lock();
        let is_it =
            |(other, reader): &(u64, Arc<ReadSet>)| *other == hash && Arc::ptr_eq(reader, reads);
        if let Ok(entry) = readers.find_entry(hash, is_it) {
            entry.remove();
        }
        shard.count.store(readers.len(), SeqCst);
    }

    /// Outdates the readers of a key that is locked for a write.
    #[inline]
    pub(super) fn note_write(&self, hash: u64) {
        if self.is_used.load(SeqCst) && self.shard(hash).count.load(SeqCst) > 0 {
            let readers = self.shard(hash).readers.lock();
            let of_key = readers.iter_hash(hash).filter(|(other, _)| *other == hash);
            of_key.for_each(|(_, reads)| reads.outdate(hash));
        }
    }
}
