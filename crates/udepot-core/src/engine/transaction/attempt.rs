//! One try of a transaction: the keys that it has read and written, and their commit.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Seen;
use crate::engine::write::{deletion, keeping};
use crate::engine::{Engine, IoContext, check_length};
use crate::log::{Answer, Outcome, outcome};
use crate::pending::ReadSet;
use crate::trace::reached;
use crate::volume::{Count, Counters, PoolCell, PoolIds, Stage};
use crate::write::{
    self, AdvisoryLock, Guard, Intent, Members, ObservedVersion, Premises, Submission,
};
use crate::{
    Condition, Error, Expiry, MAX_BATCH_BYTES, MAX_KEY_BYTES, MAX_RECORD_VALUE_BYTES,
    MAX_TRANSACTION_KEYS, MAX_TRANSACTION_POOLS, Part, PutOptions, Result,
};

/// What a write counts beside its key and value, as in a batch. A key that is only read counts the
/// same towards [`MAX_KEYS_BYTES`].
const OVERHEAD_BYTES: usize = 80;
/// The most that the keys of one try take.
const MAX_KEYS_BYTES: usize = 16 << 20;

/// A key's next state.
pub enum Write {
    /// The key has a value.
    Put {
        /// At most [`MAX_RECORD_VALUE_BYTES`].
        value: Vec<u8>,
        /// `None` keeps the flags, the marks and the expiry that were seen. The condition is ignored.
        options: Option<PutOptions>,
        /// A new expiry, in place of either.
        expiry: Option<Expiry>,
    },
    /// The key is absent.
    Delete,
}

impl Write {
    /// The new value, unless the key is deleted.
    pub fn value(&self) -> Option<&[u8]> {
        if let Self::Put { value, .. } = self { Some(value) } else { None }
    }

    fn batch_bytes(&self, key: &[u8]) -> usize {
        key.len() + self.value().map_or(0, <[u8]>::len) + OVERHEAD_BYTES
    }
}

/// What a try has done with one key.
#[derive(Default)]
pub struct Slot {
    seen: Option<Box<Seen>>,
    write: Option<Write>,
    is_kept: bool,
}

impl Slot {
    /// The state that the key must still be in at the commit.
    pub fn seen(&self) -> Option<&Seen> {
        self.seen.as_deref()
    }

    /// What becomes of the key.
    pub fn write(&self) -> Option<&Write> {
        self.write.as_ref()
    }

    /// The header and the guard of the key's write, if it gets one.
    pub(super) fn intent(&self, engine: &Engine) -> Intent {
        let old = self.seen().and_then(Seen::stored).map(|stored| &stored.header);
        let guard = match self.seen {
            Some(_) => Guard::Unchanged(old.map(ObservedVersion::of)),
            None => Guard::Condition(Condition::Always),
        };
        let Some(Write::Put { options, expiry, .. }) = self.write else { return deletion(guard) };
        let mut header = options.map_or(keeping(old, guard), |new| engine.intent(new)).header;
        header.expiry_ms =
            expiry.map_or(header.expiry_ms, |expiry| engine.volume.clock.deadline(expiry));
        Intent { header, guard, is_cached: true }
    }
}

/// A pool that a try has used, with the ids that it had then.
struct UsedPool {
    cell: Arc<PoolCell>,
    ids: PoolIds,
    slots: BTreeMap<Vec<u8>, Slot>,
}

/// The keys and writes of one try. Its pools are known by their *places*, from zero.
#[derive(Default)]
pub struct Attempt {
    pools: SmallVec<[UsedPool; 1]>,
    keys: usize,
    key_bytes: usize,
    written_bytes: usize,
    /// Whether the try has seen anything that a crash could still undo.
    is_pending: bool,
}

/// A try that has its place among the writes.
#[must_use]
pub struct Commit {
    answer: Option<Answer>,
    counters: Arc<Counters>,
    has_writes: bool,
}

impl Commit {
    /// False if something was no longer as it was seen, and then nothing was written.
    pub async fn outcome(self) -> Result<bool> {
        let has_conflict = match self.answer {
            Some(answer) => matches!(outcome(answer).await?, Outcome::Conflict),
            None => false,
        };
        reached("a transaction meets a conflict", || has_conflict);
        match has_conflict {
            true => self.counters.add(Count::Conflicts, 1),
            false => self.counters.add(Count::Transactions, self.has_writes.into()),
        }
        Ok(!has_conflict)
    }
}

impl Attempt {
    /// The place of `pool`, and the ids that it must keep until the commit.
    pub(crate) fn place_of(&mut self, pool: &Arc<PoolCell>) -> Result<(usize, PoolIds)> {
        if let Some(place) = self.pools.iter().position(|used| Arc::ptr_eq(&used.cell, pool)) {
            return Ok((place, self.pools[place].ids));
        }
        if self.pools.len() == MAX_TRANSACTION_POOLS {
            return Err(Error::invalid(format!(
                "a transaction uses at most {MAX_TRANSACTION_POOLS} pools"
            )));
        }
        let ids = pool.ids(Stage::Decided)?;
        self.pools.push(UsedPool { cell: pool.clone(), ids, slots: BTreeMap::new() });
        Ok((self.pools.len() - 1, ids))
    }

    /// Whether a pool has been cleared or dropped since the try first used it, or is due to be.
    pub(super) fn has_lost_pool(&self, engine: &Engine) -> bool {
        let is_overdue =
            |cell: &PoolCell| engine.volume.clock.has_passed(cell.clear_at_ms(Stage::Decided));
        let is_lost = |used: &UsedPool| {
            is_overdue(&used.cell) && !engine.is_read_only
                || used.cell.ids(Stage::Decided).ok() != Some(used.ids)
        };
        self.pools.iter().any(is_lost)
    }

    /// What the writes count towards [`MAX_BATCH_BYTES`].
    pub fn written_bytes(&self) -> usize {
        self.written_bytes
    }

    /// What the try has done with a key, if anything.
    pub fn slot(&self, pool: usize, key: &[u8]) -> Option<&Slot> {
        self.pools[pool].slots.get(key)
    }

    /// The keys that the try has written, in order, from `start` on.
    pub fn written(
        &self,
        pool: usize,
        start: &[u8],
    ) -> impl DoubleEndedIterator<Item = (&[u8], &Slot)> + use<'_> {
        let slots =
            self.pools[pool].slots.range::<[u8], _>((Bound::Included(start), Bound::Unbounded));
        slots.filter(|(_, slot)| slot.write.is_some()).map(|(key, slot)| (&key[..], slot))
    }

    /// The hash of the first key that was read.
    pub(super) fn first_key(&self, engine: &Engine) -> Option<u64> {
        self.pools.iter().find_map(|UsedPool { ids, slots, .. }| {
            let (key, _) = slots.iter().find(|(_, slot)| slot.seen.is_some())?;
            Some(engine.volume.key(ids.id, key).hash)
        })
    }

    /// Counts a key that is about to be read, or refuses it.
    pub(super) fn add_slot(&mut self, pool: usize, key: &[u8]) -> Result<()> {
        self.slot_mut(pool, key).map(drop)
    }

    fn slot_mut(&mut self, pool: usize, key: &[u8]) -> Result<&mut Slot> {
        let slots = &mut self.pools[pool].slots;
        if !slots.contains_key(key) {
            check_length(Part::Key, key.len() as u64, MAX_KEY_BYTES as u64)?;
            if self.keys == MAX_TRANSACTION_KEYS {
                return Err(Error::TooMany {
                    keys: self.keys as u64 + 1,
                    limit: MAX_TRANSACTION_KEYS as u64,
                });
            }
            let key_bytes = self.key_bytes + key.len() + OVERHEAD_BYTES;
            check_length(Part::Batch, key_bytes as u64, MAX_KEYS_BYTES as u64)?;
            (self.keys, self.key_bytes) = (self.keys + 1, key_bytes);
            return Ok(slots.entry(key.to_vec()).or_default());
        }
        Ok(slots.get_mut(key).expect("the key has a slot"))
    }

    /// Has the commit check that the key is still as it was seen. Only a key's first state counts.
    pub fn note(&mut self, pool: usize, key: &[u8], seen: Seen) -> Result<()> {
        self.is_pending |= seen.is_pending();
        self.slot_mut(pool, key)?.seen.get_or_insert_with(|| Box::new(seen));
        Ok(())
    }

    /// Replaces the key's state, whatever it is. A write that is refused changes nothing.
    pub fn write(&mut self, pool: usize, key: &[u8], write: Write) -> Result<()> {
        let value_bytes = write.value().map_or(0, <[u8]>::len);
        check_length(Part::Key, key.len() as u64, MAX_KEY_BYTES as u64)?;
        check_length(Part::Value, value_bytes as u64, MAX_RECORD_VALUE_BYTES as u64)?;
        let before =
            self.slot(pool, key).and_then(Slot::write).map_or(0, |old| old.batch_bytes(key));
        let written_bytes = self.written_bytes + write.batch_bytes(key) - before;
        check_length(Part::Batch, written_bytes as u64, MAX_BATCH_BYTES as u64)?;
        self.slot_mut(pool, key)?.write = Some(write);
        self.written_bytes = written_bytes;
        Ok(())
    }

    /// Takes back the key's write, so that it can be edited.
    pub fn take_write(&mut self, pool: usize, key: &[u8]) -> Option<Write> {
        let write = self.pools[pool].slots.get_mut(key)?.write.take()?;
        self.written_bytes -= write.batch_bytes(key);
        Some(write)
    }

    /// Has every key so far checked at the commit, even if it is [released](Self::release).
    pub fn keep_all(&mut self) {
        self.pools
            .iter_mut()
            .flat_map(|used| used.slots.values_mut())
            .for_each(|slot| slot.is_kept = true);
    }

    /// Whether [`keep_all`](Self::keep_all) has come after the key.
    pub fn is_kept(&self, pool: usize, key: &[u8]) -> bool {
        self.slot(pool, key).is_some_and(|slot| slot.is_kept)
    }

    /// Forgets a key that was only read and is not kept, and returns what was seen of it.
    pub fn release(&mut self, pool: usize, key: &[u8]) -> Option<Box<Seen>> {
        self.slot(pool, key).filter(|slot| !slot.is_kept && slot.write.is_none())?;
        (self.keys, self.key_bytes) = (self.keys - 1, self.key_bytes - key.len() - OVERHEAD_BYTES);
        self.pools[pool].slots.remove(key)?.seen
    }

    /// Gives the try its place among the writes. Without `writes`, it only checks what was read.
    pub(crate) fn commit(
        &self,
        (engine, io): (&Engine, &impl IoContext),
        writes: bool,
        reads: Option<Arc<ReadSet>>,
        locks: Vec<AdvisoryLock>,
    ) -> Result<Commit> {
        engine.check_open()?;
        let mut members = Vec::with_capacity(self.keys);
        for UsedPool { ids, slots, .. } in &self.pools {
            for (key, slot) in slots {
                let write = slot.write().filter(|_| writes);
                let (value, seen) =
                    (write.and_then(Write::value), slot.seen().and_then(Seen::stored));
                let member =
                    write::Write::new(&key[..], value.unwrap_or_default(), slot.intent(engine));
                let member =
                    write::Write { pool: Some(*ids), is_check_only: write.is_none(), ..member };
                members.extend(
                    (write.is_some() || slot.seen.is_some())
                        .then(|| member.after_reading(seen.copied())),
                );
            }
        }
        let has_writes = members.iter().any(|member| !member.is_check_only);
        let commit =
            |answer| Commit { answer, counters: engine.volume.counters.clone(), has_writes };
        // A record is applied after all that its transaction has read. A delete may need no record.
        let is_put = |member: &write::Write<'_>| !member.is_check_only && member.intent.is_cached;
        let reveals = self.is_pending && !members.iter().any(is_put);
        // Nothing changes in a store that is read-only, and its log takes no request.
        if engine.is_read_only && !has_writes || members.is_empty() && !reveals {
            return Ok(commit(None));
        }
        let is_plain = self.pools.len() == 1 && reads.is_none() && locks.is_empty() && !reveals;
        let submission = match members.pop_if(|_| is_plain && has_writes && self.keys == 1) {
            Some(only) => Submission::Write(only),
            None => {
                let pools = self.pools.iter().map(|used| (used.cell.clone(), used.ids)).collect();
                let premises = Some(Arc::new(Premises { pools, reads, _locks: locks }));
                Submission::Batch(Members { writes: members, reveals, premises, from_peer: None })
            }
        };
        engine.writes.submit(io.caller(), &self.pools[0].cell, &submission).map(Some).map(commit)
    }
}
