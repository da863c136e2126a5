//! Keeping a cache from serving a value that a failed write was to replace.
//!
//! A cache gives the latest value or a miss. Once it has turned read-only it cannot drop a value
//! that a client tries to replace or delete, so the server hides that key until the restart.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use foldhash::fast::FixedState;
use udepot_core::{Error, LocalStore, Mode};

use super::class::Keys;

/// 128 KiB, with one bit for each hash. Keys that share a bit are hidden together, in all pools.
const WORDS: usize = 1 << 14;

/// The hidden keys, which all workers share. The set takes no memory until a key is added.
#[derive(Default)]
pub(crate) struct OutdatedKeys(OnceLock<Box<[AtomicU64]>>);

fn place(key: &[u8]) -> (usize, u64) {
    let hash = FixedState::default().hash_one(key);
    ((hash / 64) as usize % WORDS, 1 << (hash % 64))
}

impl OutdatedKeys {
    #[inline]
    fn contains(&self, key: &[u8]) -> bool {
        self.0.get().is_some_and(|words| {
            let (word, bit) = place(key);
            words[word].load(Relaxed) & bit != 0
        })
    }

    fn add(&self, key: &[u8]) {
        let (word, bit) = place(key);
        self.words()[word].fetch_or(bit, Relaxed);
    }

    fn add_all(&self) {
        self.words().iter().for_each(|word| word.store(u64::MAX, Relaxed));
    }

    fn words(&self) -> &[AtomicU64] {
        self.0.get_or_init(|| {
            tracing::warn!("the cache is read-only, so each key whose write it refuses is a miss");
            (0..WORDS).map(|_| AtomicU64::new(0)).collect()
        })
    }
}

/// One worker's view of the hidden keys. In a store, which keeps its values, it does nothing.
#[derive(Clone)]
pub(super) struct Outdated {
    keys: Arc<OutdatedKeys>,
    cache: Option<LocalStore>,
}

impl Outdated {
    pub(super) fn new(keys: Arc<OutdatedKeys>, store: &LocalStore) -> Self {
        Self { keys, cache: (store.stats().mode == Mode::Cache).then(|| store.clone()) }
    }

    #[inline]
    pub(super) fn contains(&self, key: &[u8]) -> bool {
        self.keys.contains(key)
    }

    /// Deletes the value that a refused put was to replace, and hands the `refusal` back.
    pub(super) async fn drop_value(&self, pool: &LocalStore, key: &[u8], refusal: Error) -> Error {
        if self.cache.is_some()
            && let Err(error) = pool.delete(key).await
        {
            self.note_failure(Keys::One(key), &error);
        }
        refusal
    }

    /// Hides the keys of a failed write, if the cache has turned read-only.
    #[cold]
    pub(super) fn note_failure(&self, written: Keys<'_>, error: &Error) {
        let is_read_only = |cache: &LocalStore| match error {
            Error::ReadOnly { .. } => true,
            Error::Io { .. } => !cache.stats().writable,
            _ => false,
        };
        match written {
            _ if !self.cache.as_ref().is_some_and(is_read_only) => {}
            Keys::None => {}
            Keys::One(key) => self.keys.add(key),
            Keys::Many => self.keys.add_all(),
        }
    }
}
