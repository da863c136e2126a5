//! What one run has read and written. Nothing reaches the store before the commit.

use std::collections::BTreeMap;
use std::ops::Bound;

use futures_util::{StreamExt, stream};
use udepot_core::extension::{Commit, Seen, Step, Transact, Write};
use udepot_core::{Expiry, MAX_BATCH_BYTES, MAX_KEY_BYTES, MAX_RECORD_VALUE_BYTES};

use crate::MAX_PLUGIN_BYTES;
use crate::error::Halt;
use crate::memory::Share;

/// The commit judges them all in one hold of the log's lock.
pub(crate) const MAX_KEYS: usize = 32_768;
const READS_IN_FLIGHT: usize = 64;
const BYTES_BETWEEN_YIELDS: u64 = 512 << 10;
/// What a write counts beside its key and value, as in a batch.
const WRITE_OVERHEAD_BYTES: usize = 80;
/// What a key takes in memory beside itself and its value: its slot, and the rest of its sectors.
const KEY_OVERHEAD_BYTES: usize = 1024;

struct Slot {
    seen: Option<Box<Seen>>,
    write: Option<Write>,
    /// The first to have touched it, from one.
    first_layer: u8,
}

impl Slot {
    fn bytes(&self) -> Option<u64> {
        match &self.write {
            Some(Write::Put { value, .. }) => Some(value.len() as u64),
            Some(Write::Delete) => None,
            None => self.seen.as_ref()?.bytes(),
        }
    }

    /// What it counts towards the batch.
    fn written_bytes(&self, key: &[u8]) -> usize {
        let value_bytes = self.bytes().unwrap_or(0) as usize;
        self.write.as_ref().map_or(0, |_| key.len() + value_bytes + WRITE_OVERHEAD_BYTES)
    }
}

fn read_bytes(key: &[u8], seen: &Seen) -> u64 {
    (key.len() + seen.value().map_or(0, <[u8]>::len) + KEY_OVERHEAD_BYTES) as u64
}

pub(crate) struct Transaction<'a, H> {
    pool: &'a H,
    slots: BTreeMap<Vec<u8>, Slot>,
    read_bytes: u64,
    written_bytes: usize,
    share: Share,
    /// What it has loaded or rewritten, of which a plugin may have seen none.
    pub(crate) moved_bytes: u64,
    /// Whether it has seen anything that a crash could still undo.
    pub(crate) is_pending: bool,
    /// That of the layer that runs now, from one.
    pub(crate) current_layer: u8,
}

impl<'a, H: Transact> Transaction<'a, H> {
    pub(crate) fn new(pool: &'a H, share: Share) -> Self {
        let slots = BTreeMap::new();
        Self {
            pool,
            slots,
            read_bytes: 0,
            written_bytes: 0,
            share,
            moved_bytes: 0,
            is_pending: false,
            current_layer: 0,
        }
    }

    fn slot(&mut self, key: &[u8]) -> Result<&mut Slot, Halt> {
        if !self.slots.contains_key(key) {
            Halt::check("the keys that it holds", self.slots.len() as u64 + 1, MAX_KEYS)?;
            self.slots.insert(
                key.to_vec(),
                Slot { seen: None, write: None, first_layer: self.current_layer },
            );
        }
        Ok(self.slots.get_mut(key).expect("just made"))
    }

    fn account(&mut self) -> Result<(), Halt> {
        Halt::check("the bytes that it writes", self.written_bytes as u64, MAX_BATCH_BYTES)?;
        self.share.grow_to(self.read_bytes + self.written_bytes as u64)
    }

    /// Counts something else that the run holds, which had another length before.
    pub(crate) fn recount(&mut self, before: usize, now: usize) -> Result<(), Halt> {
        self.read_bytes = self.read_bytes + now as u64 - before as u64;
        self.account()
    }

    fn note(&mut self, key: &[u8], seen: Seen) -> Result<(), Halt> {
        let bytes = read_bytes(key, &seen);
        self.is_pending |= seen.is_pending();
        self.moved_bytes += bytes;
        let slot = self.slot(key)?;
        if slot.seen.is_none() {
            slot.seen = Some(Box::new(seen));
            self.read_bytes += bytes;
        }
        self.account()
    }

    /// Reads those that it does not have yet.
    pub(crate) async fn open(&mut self, mut keys: Vec<&[u8]>) -> Result<(), Halt> {
        Halt::check("the keys that it opens", keys.len() as u64, MAX_KEYS)?;
        keys.iter().try_for_each(|key| check_key(key))?;
        keys.sort_unstable();
        keys.dedup();
        keys.retain(|key| !self.slots.contains_key(*key));
        let (pool, keys) = (self.pool, &keys);
        let see = |at: usize| async move { (at, pool.see(keys[at]).await) };
        let mut reads = stream::iter(0..keys.len()).map(see).buffer_unordered(READS_IN_FLIGHT);
        let mut rested = self.moved_bytes;
        while let Some((at, seen)) = reads.next().await {
            self.note(keys[at], seen?)?;
            // What is in a cache would keep the thread from start to end.
            if self.moved_bytes - rested > BYTES_BETWEEN_YIELDS {
                rested = self.moved_bytes;
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    /// The value's length, if the key is present.
    pub(crate) async fn bytes(&mut self, key: &[u8]) -> Result<Option<u64>, Halt> {
        if !self.slots.contains_key(key) {
            check_key(key)?;
            let seen = self.pool.see(key).await?;
            self.note(key, seen)?;
        }
        Ok(self.slots[key].bytes())
    }

    pub(crate) async fn read(
        &mut self,
        key: &[u8],
        offset: u64,
        bytes: u64,
    ) -> Result<Option<Vec<u8>>, Halt> {
        let Some(length) = self.bytes(key).await? else { return Ok(None) };
        let range = offset.min(length)..offset.saturating_add(bytes).min(length);
        let (value, seen) = match &self.slots[key] {
            Slot { write: Some(Write::Put { value, .. }), .. } => (Some(&value[..]), None),
            Slot { seen, .. } => (seen.as_deref().and_then(Seen::value), seen.as_deref()),
        };
        if let Some(value) = value {
            return Ok(Some(value[range.start as usize..range.end as usize].to_vec()));
        }
        Halt::check("the bytes that it reads at once", range.end - range.start, MAX_PLUGIN_BYTES)?;
        let gathered = Box::pin(self.pool.gather(seen.expect("it is present"), range)).await?;
        Ok(Some(gathered.ok_or(Halt::Changed)?.into()))
    }

    /// Replaces the key's state, whatever it is.
    pub(crate) fn write(&mut self, key: &[u8], write: Write) -> Result<(), Halt> {
        check_key(key)?;
        if let Write::Put { value, .. } = &write {
            check_value(value.len() as u64)?;
        }
        let slot = self.slot(key)?;
        let before = slot.written_bytes(key);
        slot.write = Some(write);
        let after = slot.written_bytes(key);
        self.written_bytes = self.written_bytes + after - before;
        self.account()
    }

    /// Gives the key a value of this length that starts as its old one does, if it has one, and
    /// lets `change` at that value and its expiry.
    pub(crate) async fn edit(
        &mut self,
        key: &[u8],
        bytes: u64,
        change: impl FnOnce(&mut [u8], &mut Option<Expiry>),
    ) -> Result<(), Halt> {
        let bytes = check_value(bytes)?;
        self.moved_bytes += bytes as u64;
        let written =
            self.slots.get_mut(key).map(|slot| (slot.written_bytes(key), slot.write.take()));
        let (before, write) = written.unwrap_or_default();
        self.written_bytes -= before;
        let (mut value, is_edit, mut expiry) = match write {
            Some(Write::Put { value, is_edit, expiry }) => (value, is_edit, expiry),
            Some(Write::Delete) => (Vec::new(), false, None),
            None => (self.read(key, 0, bytes as u64).await?.unwrap_or_default(), true, None),
        };
        value.resize(bytes, 0);
        // What was cut off is no longer counted.
        value.shrink_to(2 * bytes);
        change(&mut value, &mut expiry);
        self.write(key, Write::Put { value, is_edit, expiry })
    }

    /// False if an earlier layer relies on the key.
    pub(crate) fn release(&mut self, key: &[u8]) -> bool {
        match self.slots.get(key) {
            Some(slot) if slot.first_layer != self.current_layer => return false,
            Some(Slot { seen: Some(seen), write: None, .. }) => {
                self.read_bytes -= read_bytes(key, seen);
                self.slots.remove(key);
            }
            _ => {}
        }
        true
    }

    /// Whether the run has made the key present or absent.
    pub(crate) fn written(&self, key: &[u8]) -> Option<bool> {
        self.slots.get(key)?.write.as_ref().map(|write| matches!(write, Write::Put { .. }))
    }

    /// The keys that the run has given values, in order, from `start` on.
    pub(crate) fn stored(&self, start: &[u8]) -> impl Iterator<Item = &[u8]> {
        let slots = self.slots.range::<[u8], _>((Bound::Included(start), Bound::Unbounded));
        slots
            .filter(|(_, slot)| matches!(slot.write, Some(Write::Put { .. })))
            .map(|(key, _)| &key[..])
    }

    /// With `writes` false, this only checks that what was read still holds.
    pub(crate) fn commit(&self, writes: bool) -> udepot_core::Result<Commit> {
        let steps = self.slots.iter().map(|(key, Slot { seen, write, .. })| Step {
            key,
            seen: seen.as_deref(),
            write: write.as_ref().filter(|_| writes),
        });
        let steps: Vec<_> =
            steps.filter(|step| step.seen.is_some() || step.write.is_some()).collect();
        self.pool.commit(&steps, self.is_pending)
    }
}

pub(crate) fn check_key(key: &[u8]) -> Result<(), Halt> {
    Halt::check("the bytes of a key", key.len() as u64, MAX_KEY_BYTES).map(drop)
}

fn check_value(bytes: u64) -> Result<usize, Halt> {
    Halt::check("the bytes of a value that it writes", bytes, MAX_RECORD_VALUE_BYTES)
}
