//! The store's transaction, with what a plugin needs beside it: its share of memory, and values that
//! are read and edited in parts.

use futures_util::{StreamExt, stream};
use udepot_core::extension::{AdvisoryLock, Attempt, Commit, Seen, Slot, Transact, Write};
use udepot_core::{
    Error, Expiry, MAX_KEY_BYTES, MAX_RECORD_VALUE_BYTES, MAX_TRANSACTION_KEYS, Part, PutOptions,
};

use crate::MAX_PLUGIN_BYTES;
use crate::error::Halt;
use crate::memory::Share;

/// A run has one pool, at this place of its attempt.
const POOL: usize = 0;
const READS_IN_FLIGHT: usize = 64;
const BYTES_BETWEEN_YIELDS: u64 = 512 << 10;
/// What a key takes in memory beside itself and its value: its slot, and the rest of its sectors.
const KEY_OVERHEAD_BYTES: usize = 1024;

/// The value's length, if the key is present.
fn value_bytes(slot: &Slot) -> Option<u64> {
    slot.write().map_or_else(|| slot.seen()?.bytes(), |write| Some(write.value()?.len() as u64))
}

/// A limit of transactions is a limit of the plugin's calls.
fn past_limit(error: Error) -> Halt {
    let (what, count, limit) = match error {
        Error::TooMany { keys, limit, .. } => ("the keys that it holds", keys, limit),
        Error::TooLarge { part: Part::Key, bytes, limit, .. } => {
            ("the bytes of a key", bytes, limit)
        }
        Error::TooLarge { part: Part::Value, bytes, limit, .. } => {
            ("the bytes of a value that it writes", bytes, limit)
        }
        Error::TooLarge { bytes, limit, .. } => ("the bytes that it writes", bytes, limit),
        other => return other.into(),
    };
    Halt::call(format!("{what} would be {count}, and the limit is {limit}"))
}

/// A put that keeps nothing of the key's old record.
pub(crate) fn fresh(value: Vec<u8>) -> Write {
    Write::Put { value, options: Some(PutOptions::new()), expiry: None }
}

fn read_bytes(key: &[u8], seen: &Seen) -> u64 {
    (key.len() + seen.value().map_or(0, <[u8]>::len) + KEY_OVERHEAD_BYTES) as u64
}

pub(crate) struct Transaction<'a, H> {
    pool: &'a H,
    attempt: Attempt,
    read_bytes: u64,
    share: Share,
    /// What it has loaded or rewritten, of which a plugin may have seen none.
    pub(crate) moved_bytes: u64,
}

impl<'a, H: Transact> Transaction<'a, H> {
    pub(crate) fn new(pool: &'a H, share: Share) -> udepot_core::Result<Self> {
        Ok(Self { pool, attempt: pool.site().attempt()?, read_bytes: 0, share, moved_bytes: 0 })
    }

    fn slot(&self, key: &[u8]) -> Option<&Slot> {
        self.attempt.slot(POOL, key)
    }

    fn account(&mut self) -> Result<(), Halt> {
        self.share.grow_to(self.read_bytes + self.attempt.written_bytes() as u64)
    }

    /// Keeps the next layer from releasing the keys that the layers so far rely on.
    pub(crate) fn begin_layer(&mut self) {
        self.attempt.keep_all();
    }

    /// Counts something else that the run holds, which had another length before.
    pub(crate) fn recount(&mut self, before: usize, now: usize) -> Result<(), Halt> {
        self.read_bytes = self.read_bytes + now as u64 - before as u64;
        self.account()
    }

    fn note(&mut self, key: &[u8], seen: Seen) -> Result<(), Halt> {
        let bytes = read_bytes(key, &seen);
        self.moved_bytes += bytes;
        self.read_bytes += bytes;
        self.attempt.note(POOL, key, seen).map_err(past_limit)?;
        self.account()
    }

    /// Reads those that it does not have yet.
    pub(crate) async fn open(&mut self, mut keys: Vec<&[u8]>) -> Result<(), Halt> {
        Halt::check("the keys that it opens", keys.len() as u64, MAX_TRANSACTION_KEYS)?;
        keys.iter().try_for_each(|key| check_key(key))?;
        keys.sort_unstable();
        keys.dedup();
        keys.retain(|key| self.slot(key).is_none());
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
        if self.slot(key).is_none() {
            check_key(key)?;
            let seen = self.pool.see(key).await?;
            self.note(key, seen)?;
        }
        Ok(self.slot(key).and_then(value_bytes))
    }

    pub(crate) async fn read(
        &mut self,
        key: &[u8],
        offset: u64,
        bytes: u64,
    ) -> Result<Option<Vec<u8>>, Halt> {
        let Some(length) = self.bytes(key).await? else { return Ok(None) };
        let range = offset.min(length)..offset.saturating_add(bytes).min(length);
        let slot = self.slot(key).expect("the key is present");
        let seen = slot.seen();
        let value = slot.write().map_or_else(|| seen?.value(), Write::value);
        if let Some(value) = value {
            return Ok(Some(value[range.start as usize..range.end as usize].to_vec()));
        }
        Halt::check("the bytes that it reads at once", range.end - range.start, MAX_PLUGIN_BYTES)?;
        let gathered = Box::pin(self.pool.gather(seen.expect("it is present"), range)).await?;
        Ok(Some(gathered.ok_or(Halt::Changed)?.into()))
    }

    /// Replaces the key's state, whatever it is.
    pub(crate) fn write(&mut self, key: &[u8], write: Write) -> Result<(), Halt> {
        self.attempt.write(POOL, key, write).map_err(past_limit)?;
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
        let (mut value, options, mut expiry) = match self.attempt.take_write(POOL, key) {
            Some(Write::Put { value, options, expiry }) => (value, options, expiry),
            Some(Write::Delete) => (Vec::new(), Some(PutOptions::new()), None),
            None => (self.read(key, 0, bytes as u64).await?.unwrap_or_default(), None, None),
        };
        value.resize(bytes, 0);
        // What was cut off is no longer counted.
        value.shrink_to(2 * bytes);
        change(&mut value, &mut expiry);
        self.write(key, Write::Put { value, options, expiry })
    }

    /// False if an earlier layer relies on the key.
    pub(crate) fn release(&mut self, key: &[u8]) -> bool {
        self.read_bytes -= self.attempt.release(POOL, key).map_or(0, |seen| read_bytes(key, &seen));
        !self.attempt.is_kept(POOL, key)
    }

    /// Whether the run has made the key present or absent.
    pub(crate) fn written(&self, key: &[u8]) -> Option<bool> {
        self.slot(key)?.write().map(|write| write.value().is_some())
    }

    /// The keys that the run has given values, in order, from `start` on.
    pub(crate) fn stored(&self, start: &[u8]) -> impl Iterator<Item = &[u8]> {
        let written = self.attempt.written(POOL, start);
        written.filter(|(_, slot)| value_bytes(slot).is_some()).map(|(key, _)| key)
    }

    /// With `writes` false, this only checks that what was read still holds.
    pub(crate) fn commit(
        &self,
        writes: bool,
        lock: Option<AdvisoryLock>,
    ) -> udepot_core::Result<Commit> {
        self.pool.commit(&self.attempt, writes, lock)
    }
}

pub(crate) fn check_key(key: &[u8]) -> Result<(), Halt> {
    Halt::check("the bytes of a key", key.len() as u64, MAX_KEY_BYTES).map(drop)
}

fn check_value(bytes: u64) -> Result<usize, Halt> {
    Halt::check("the bytes of a value that it writes", bytes, MAX_RECORD_VALUE_BYTES)
}
