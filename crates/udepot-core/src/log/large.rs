//! Who may still need the chunks that no head holds: a writer who is not done, or a reader who
//! began before the head was replaced. The cleaner reaps all others.
//!
//! Neither outlives the process, so what a crash leaves is reaped too.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

use udepot_log::large::Chunk;

use super::Log;
use super::flights::Knowledge;
use crate::trace::reached;
use crate::volume::{Key, Stored};
use crate::{Error, Interruption, Result, Shortage};

/// At least a chunk's header and key.
const CHUNK_OVERHEAD_BYTES: u32 = 64;

#[derive(Default)]
pub(super) struct Holds {
    uploads: BTreeSet<NonZeroU64>,
    pins: BTreeMap<NonZeroU64, Pin>,
}

#[derive(Default)]
struct Pin {
    readers: usize,
    has_given_way: bool,
}

impl Log {
    /// The id of a new large value, whose chunks stay until [`end_upload`](Self::end_upload).
    pub(crate) fn begin_upload(&mut self) -> NonZeroU64 {
        let id = NonZeroU64::new(self.draw().0).expect("numbers start above zero");
        self.holds.uploads.insert(id);
        id
    }

    pub(super) fn is_upload(&self, id: NonZeroU64) -> bool {
        self.holds.uploads.contains(&id)
    }

    pub(crate) fn end_upload(&mut self, id: NonZeroU64) {
        self.holds.uploads.remove(&id);
        reached("a large value is abandoned", || self.catalog.orphaned().contains_key(&id));
        self.call_reaper(id);
    }

    /// Fails unless the value is still being written, and has exactly the chunks before `next`.
    pub(super) fn check_upload(&self, next: Chunk) -> Result<()> {
        let chunks = self.catalog.orphaned().get(&next.id).copied().unwrap_or(0);
        if self.holds.uploads.contains(&next.id) && chunks == next.number {
            return Ok(());
        }
        Err(Error::Interrupted { cause: Interruption::Write })
    }

    /// As [`check_upload`](Self::check_upload), and stops a value that alone exceeds the quota, and
    /// those that together would leave a cache too little to evict.
    pub(super) fn check_chunk(&self, pool: u32, chunk: Chunk, bytes: u32) -> Result<()> {
        self.check_upload(chunk)?;
        let at_least = (u64::from(chunk.number) + 1) * u64::from(bytes);
        if self.catalog.pool(pool).is_some_and(|pool| at_least > pool.settings.quota_bytes) {
            return Err(Error::Full { cause: Shortage::Quota });
        }
        let (budget, geometry) = (&self.volume.budget, self.usage_table.geometry());
        let unfinished = || {
            let counts = self.holds.uploads.iter().filter_map(|id| self.catalog.orphaned().get(id));
            let chunks = counts.map(|&count| u64::from(count)).sum::<u64>() + 1;
            chunks * geometry.live_bytes(budget.chunk_bytes + CHUNK_OVERHEAD_BYTES)
        };
        if budget.is_cache() && unfinished() > geometry.usable_bytes() {
            return Err(Error::Full { cause: Shortage::Capacity });
        }
        Ok(())
    }

    /// Keeps the chunks of `head`, unless it is no longer the key's.
    pub(crate) fn pin(&mut self, key: Key<'_>, head: &Stored, id: NonZeroU64) -> bool {
        let (volume, address) = (&self.volume, head.place.address);
        let is_decided = self.flights.find(key).is_some_and(|flight| {
            matches!(&self.flights[flight].knowledge,
                Knowledge::Known(Some(known)) if known.header.large == head.header.large)
        });
        let is_landed = volume.is_indexed(volume.fingerprint(key.hash), address)
            && volume.generation(volume.geometry.location(address).segment) <= head.header.sequence;
        if is_decided || is_landed {
            self.holds.pins.entry(id).or_default().readers += 1;
        }
        is_decided || is_landed
    }

    pub(crate) fn unpin(&mut self, id: NonZeroU64) {
        let pin = self.holds.pins.get_mut(&id).expect("it was pinned");
        pin.readers -= 1;
        if pin.readers == 0 {
            self.holds.pins.remove(&id);
            self.call_reaper(id);
        }
    }

    pub(crate) fn has_given_way(&self, id: NonZeroU64) -> bool {
        self.holds.pins.get(&id).is_some_and(|pin| pin.has_given_way)
    }

    pub(super) fn call_reaper(&mut self, id: NonZeroU64) {
        if self.catalog.orphaned().contains_key(&id) && !self.holds.uploads.contains(&id) {
            self.notify();
        }
    }

    /// The chunks that can go, each value's from its last. With `despite_readers`, pinned ones too.
    pub(crate) fn reapable(&self, despite_readers: bool) -> impl Iterator<Item = Chunk> {
        let is_free = move |(id, chunks): &(&NonZeroU64, &u32)| {
            // Readers see the head until its replacement has landed.
            self.usage_table.catalog().orphaned().get(id) == Some(chunks)
                && !self.holds.uploads.contains(id)
                && self.holds.pins.get(id).is_none_or(|pin| despite_readers || pin.has_given_way)
        };
        let free = self.catalog.orphaned().iter().filter(is_free);
        free.flat_map(|(&id, &chunks)| (0..chunks).rev().map(move |number| Chunk { id, number }))
    }

    /// Tells any readers of this value that its chunks are going.
    pub(crate) fn break_pin(&mut self, id: NonZeroU64) {
        if let Some(pin) = self.holds.pins.get_mut(&id) {
            reached("a reader's pin gives way", || true);
            pin.has_given_way = true;
        }
    }
}
