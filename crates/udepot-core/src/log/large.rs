//! Who may still need the chunks that no head holds: a writer who is not done, or a reader who
//! began before the head was replaced. The cleaner reaps all other orphaned chunks.
//!
//! Neither a writer nor a reader outlives the process, so what a crash leaves is reaped too.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

use udepot_log::large::Chunk;

use super::Accounts;
use crate::trace::reached;
use crate::volume::Stage;
use crate::{Error, Interruption, Result, Shortage};

/// At least a chunk's header and key.
const CHUNK_OVERHEAD_BYTES: u32 = 64;

/// A record of a large value that is being written.
#[derive(Clone, Copy)]
pub(crate) enum UploadStep {
    /// The next chunk, with its length.
    Chunk(Chunk, u32),
    /// The head, which follows all chunks before this one.
    Head(Chunk),
}

#[derive(Default)]
pub(crate) struct LargeValues {
    uploads: BTreeSet<NonZeroU64>,
    pins: BTreeMap<NonZeroU64, Pin>,
}

#[derive(Default)]
struct Pin {
    readers: usize,
    is_broken: bool,
}

impl LargeValues {
    /// Keeps the chunks of the new value `id` until [`end_upload`](Self::end_upload).
    pub(crate) fn begin_upload(&mut self, id: NonZeroU64) {
        self.uploads.insert(id);
    }

    pub(crate) fn end_upload(&mut self, id: NonZeroU64) {
        self.uploads.remove(&id);
    }

    /// The lowest id of the values that are being written.
    pub(super) fn oldest_upload(&self) -> Option<NonZeroU64> {
        self.uploads.first().copied()
    }

    /// Fails unless the value is still being written, and has exactly the chunks before `step`. It
    /// also stops a value that alone exceeds the quota of `pool`, and values that together would
    /// leave a cache too little to evict.
    pub(super) fn check(&self, step: UploadStep, pool: u32, accounts: &Accounts) -> Result<()> {
        let (UploadStep::Chunk(next, _) | UploadStep::Head(next)) = step;
        let catalog = accounts.catalog(Stage::Decided);
        let chunks = |id| catalog.orphaned().get(id).copied().unwrap_or(0);
        if !self.uploads.contains(&next.id) || chunks(&next.id) != next.number {
            return Err(Error::Interrupted { cause: Interruption::Write });
        }
        let UploadStep::Chunk(_, bytes) = step else { return Ok(()) };
        let at_least = (u64::from(next.number) + 1) * u64::from(bytes);
        if catalog.pool(pool).is_some_and(|pool| at_least > pool.settings.quota_bytes) {
            return Err(Error::Full { cause: Shortage::Quota });
        }
        let (budget, geometry) = (&accounts.volume().budget, accounts.table().geometry());
        let unfinished = || {
            let chunks = self.uploads.iter().map(|id| u64::from(chunks(id))).sum::<u64>() + 1;
            chunks * geometry.live_bytes(budget.chunk_bytes + CHUNK_OVERHEAD_BYTES)
        };
        if budget.is_cache() && unfinished() > geometry.usable_bytes() {
            return Err(Error::Full { cause: Shortage::Capacity });
        }
        Ok(())
    }

    /// Keeps the chunks of the value `id` for one more reader.
    pub(crate) fn pin(&mut self, id: NonZeroU64) {
        self.pins.entry(id).or_default().readers += 1;
    }

    pub(crate) fn unpin(&mut self, id: NonZeroU64) {
        let pin = self.pins.get_mut(&id).expect("the value was pinned");
        pin.readers -= 1;
        if pin.readers == 0 {
            self.pins.remove(&id);
        }
    }

    /// Tells any readers of the value that its chunks are going, since a write needs the space.
    pub(crate) fn break_pin(&mut self, id: NonZeroU64) {
        if let Some(pin) = self.pins.get_mut(&id) {
            reached("a reader's pin gives way", || true);
            pin.is_broken = true;
        }
    }

    pub(crate) fn is_pin_broken(&self, id: NonZeroU64) -> bool {
        self.pins.get(&id).is_some_and(|pin| pin.is_broken)
    }

    /// Whether the value has orphaned chunks, and no writer who might give them a head.
    pub(super) fn is_abandoned(&self, id: NonZeroU64, accounts: &Accounts) -> bool {
        accounts.catalog(Stage::Decided).orphaned().contains_key(&id) && !self.uploads.contains(&id)
    }

    /// As [`Log::reapable`](super::Log::reapable).
    pub(super) fn reapable<'a>(
        &'a self,
        accounts: &'a Accounts,
        despite_readers: bool,
    ) -> impl Iterator<Item = Chunk> {
        let is_free = move |(id, chunks): &(&NonZeroU64, &u32)| {
            // Readers see the head until its replacement is applied.
            accounts.catalog(Stage::Applied).orphaned().get(id) == Some(chunks)
                && !self.uploads.contains(id)
                && self.pins.get(id).is_none_or(|pin| despite_readers || pin.is_broken)
        };
        let free = accounts.catalog(Stage::Decided).orphaned().iter().filter(is_free);
        free.flat_map(|(&id, &chunks)| (0..chunks).rev().map(move |number| Chunk { id, number }))
    }
}
