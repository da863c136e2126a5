//! The keys that a read-only cache must no longer serve.
//!
//! A cache gives the latest value or a miss. Once it has turned read-only it cannot drop a value
//! that a client tries to replace or delete, so the server hides that key until the restart.

use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::fast::FixedState;

/// 128 KiB, with one bit for each hash. Keys that share a bit are hidden together, in all pools.
const WORDS: usize = 1 << 14;

/// All workers share one. It takes no memory until a key is added.
#[derive(Default)]
pub(crate) struct OutdatedKeys(OnceLock<Box<[AtomicU64]>>);

fn place(key: &[u8]) -> (usize, u64) {
    let hash = FixedState::default().hash_one(key);
    ((hash / 64) as usize % WORDS, 1 << (hash % 64))
}

impl OutdatedKeys {
    #[inline]
    pub(super) fn contains(&self, key: &[u8]) -> bool {
        self.0.get().is_some_and(|words| {
            let (word, bit) = place(key);
            words[word].load(Relaxed) & bit != 0
        })
    }

    pub(super) fn add(&self, key: &[u8]) {
        let (word, bit) = place(key);
        self.words()[word].fetch_or(bit, Relaxed);
    }

    pub(super) fn add_all(&self) {
        self.words().iter().for_each(|word| word.store(u64::MAX, Relaxed));
    }

    fn words(&self) -> &[AtomicU64] {
        self.0.get_or_init(|| {
            tracing::warn!("the cache is read-only, so each key whose write it refuses is a miss");
            (0..WORDS).map(|_| AtomicU64::new(0)).collect()
        })
    }
}
