//! Gets without a future each, for the server's event loop. This is not a stable interface.
//!
//! Nearly every get is one index lookup and at most one read. A [`GetQueue`] carries out just
//! those, by the same steps as [`LocalStore::get`], and reports any other as [unusual](GetOutcome::Unusual).

use std::task::Waker;

use udepot_io::{ReadQueue, TaggedRead};

use super::LocalStore;
use crate::Result;
use crate::engine::{GetOutcome, GetStep, PendingGet};

/// Starts gets on one thread's driver, and collects their reads.
pub struct GetQueue {
    reads: ReadQueue,
    store: LocalStore,
}

impl GetQueue {
    /// `waker` is woken whenever there are new reads to [`take`](Self::take).
    pub fn new(store: &LocalStore, waker: Waker) -> Self {
        Self { reads: ReadQueue::new(store.driver(), waker), store: store.clone() }
    }

    /// Starts to get a key of `pool`, which is a handle of the same store. After
    /// [`GetStep::Read`], a read with this `tag` will arrive for [`finish`](Self::finish).
    /// `allowance` is as for [`LocalStore::get_metered`].
    #[inline]
    pub fn begin(
        &self,
        pool: &LocalStore,
        key: &[u8],
        allowance: impl Fn(u64) -> u64 + Copy,
        tag: usize,
    ) -> GetStep {
        let engine = self.store.engine();
        let step = self.store.io().and_then(|_| engine.hash_for_get(&pool.pool, key));
        let step = step.and_then(|hashed| engine.begin_get(hashed, allowance));
        if let Ok(GetStep::Read(get)) = &step {
            let (position, len) = get.read();
            self.reads.read(tag, position, len);
        }
        // Nothing has been read yet, so the caller's own get can find the error again.
        step.unwrap_or(GetStep::Ended(GetOutcome::Unusual))
    }

    /// Moves the finished reads into `reads`, which must be empty.
    pub fn take(&self, reads: &mut Vec<TaggedRead>) {
        self.reads.take(reads);
    }

    /// The outcome for `key`, from the read that `get` asked for.
    #[inline]
    pub fn finish(&self, key: &[u8], get: PendingGet, (_, read): TaggedRead) -> Result<GetOutcome> {
        self.store.engine().finish_get(key, get, read)
    }

    /// Counts a get in the store's statistics, once the caller has used its outcome.
    #[inline]
    pub fn count(&self, is_hit: bool) {
        self.store.engine().count_get(is_hit);
    }
}
