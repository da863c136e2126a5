//! The write cache: what transactions wrote lately, since the next transaction is likely to read it.
//!
//! Every record of a key is published with the key locked, and first replaces or outdates the key's
//! entry here. So an entry that is not outdated is the key's state after all that was decided.

use hashbrown::HashTable;
use smallvec::SmallVec;

use crate::pending::Staged;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, Ordering::SeqCst};
use crate::volume::{Key, Stored};

const SHARDS: usize = 16;
/// The most that the young entries of all shards take.
const MAX_GENERATION_BYTES: u64 = 8 << 20;
const MAX_RECORD_BYTES: usize = 64 << 10;

struct Entry {
    pool: u32,
    hash: u64,
    key: SmallVec<[u8; 32]>,
    /// `None` once the entry is outdated.
    stored: Option<Stored>,
    value: Vec<u8>,
}

impl Entry {
    fn is(&self, key: Key<'_>) -> bool {
        Key { hash: self.hash, pool: self.pool, bytes: &self.key } == key
    }

    /// The entry's slot counts twice, since the table may be half empty.
    fn bytes(&self) -> usize {
        2 * size_of::<Self>() + self.key.len() + self.value.capacity()
    }
}

#[derive(Default)]
struct Shard {
    /// The young entries, and the old. At most one entry of a key is not outdated.
    generations: [HashTable<Entry>; 2],
    young_bytes: usize,
}

impl Shard {
    fn outdate(&mut self, key: Key<'_>) {
        for entries in &mut self.generations {
            if let Some(entry) = entries.find_mut(key.hash, |entry| entry.is(key)) {
                entry.stored = None;
            }
        }
    }

    fn insert(&mut self, key: Key<'_>, (stored, value): (Stored, &[u8]), generation_bytes: usize) {
        if self.young_bytes > generation_bytes {
            self.generations[1] = std::mem::take(&mut self.generations[0]);
            self.young_bytes = 0;
        }
        let Key { pool, hash, bytes } = key;
        let mut old_bytes = None;
        let entry = self.generations[0].entry(hash, |entry| entry.is(key), |entry| entry.hash);
        let entry = entry.and_modify(|entry| old_bytes = Some(entry.bytes()));
        let new = || Entry { pool, hash, key: bytes.into(), stored: None, value: Vec::new() };
        let entry = entry.or_insert_with(new).into_mut();
        entry.stored = Some(stored);
        entry.value.clear();
        entry.value.extend_from_slice(value);
        self.young_bytes += entry.bytes() - old_bytes.unwrap_or(0);
    }
}

pub(crate) struct WriteCache {
    /// When a shard's young entries take this much, they become the old, and the old go.
    generation_bytes: usize,
    /// Until the first transaction, a write pays one load for the cache.
    is_used: AtomicBool,
    shards: [Mutex<Shard>; SHARDS],
}

impl WriteCache {
    /// A cache that takes at most half of `queue_bytes`, the memory for queued writes.
    pub(super) fn new(queue_bytes: u64) -> Self {
        let generation_bytes = (queue_bytes / 4).min(MAX_GENERATION_BYTES) as usize / SHARDS;
        Self { generation_bytes, is_used: AtomicBool::new(false), shards: Default::default() }
    }

    /// The tables use the hash's highest and lowest bits, so the shard comes from others.
    fn shard(&self, key: Key<'_>) -> &Mutex<Shard> {
        &self.shards[(key.hash >> 32) as usize % SHARDS]
    }

    pub(crate) fn get(&self, key: Key<'_>) -> Option<(Stored, Vec<u8>)> {
        self.shard(key).lock().generations.iter().find_map(|entries| {
            let entry = entries.find(key.hash, |entry| entry.is(key))?;
            Some((entry.stored?, entry.value.clone()))
        })
    }

    /// Outdates the key's entry, and caches its `new` record if there is one to cache.
    #[inline]
    pub(super) fn update(&self, key: Key<'_>, new: Option<&(Stored, Staged)>) {
        let is_used = self.is_used.load(SeqCst);
        if !is_used && new.is_none() {
            return;
        }
        if !is_used {
            self.is_used.store(true, SeqCst);
        }
        let mut shard = self.shard(key).lock();
        shard.outdate(key);
        if let Some((stored, staged)) = new
            && key.bytes.len() + stored.header.value_bytes as usize <= MAX_RECORD_BYTES
        {
            staged.with_value(stored.header.value_bytes, |value| {
                shard.insert(key, (*stored, value), self.generation_bytes)
            });
        }
    }

    /// For a record that leaves the index without its key being known.
    pub(super) fn clear(&self) {
        self.shards.iter().for_each(|shard| *shard.lock() = Shard::default());
    }
}
