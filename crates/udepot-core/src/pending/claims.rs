//! The table of claimed keys, and the handle that holds a claim.
//!
//! The table is sharded by fingerprint, and a shard is about one cache line. A claim's own memory
//! comes from the thread that first needs it. So writers of different keys share almost no memory.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use hashbrown::HashTable;
use smallvec::SmallVec;
use udepot_log::{Address, Location, Sequence};

use super::claim::ClaimState;
use super::recycler::{Recycler, Spares};
use super::{Author, Decided, KeyRecord, LockedKey, Staged};
use crate::sync::SpinLock;
use crate::trace::reached;
use crate::volume::{Key, Stored, UNREADABLE_RECORD, Volume};

#[derive(Default)]
struct Claim {
    hash: u64,
    pool: u32,
    key: SmallVec<[u8; 32]>,
    state: SpinLock<ClaimState>,
}

impl Claim {
    #[inline]
    fn key(&self) -> Key<'_> {
        Key { hash: self.hash, pool: self.pool, bytes: &self.key }
    }
}

/// Most shards have no more claims than this.
const INLINE_CLAIMS: usize = 2;

thread_local! {
    static SPARE_CLAIMS: Spares<Arc<Claim>> = const { Spares::new(Vec::new()) };
}

/// A shard, and where its claims' memory comes from.
struct Home {
    shard: SpinLock<Shard>,
    recycler: Arc<Recycler<Arc<Claim>>>,
}

impl Home {
    /// A claim that is in no shard yet.
    #[inline]
    fn new_claim(&self, key: Key<'_>, record: KeyRecord) -> Arc<Claim> {
        let mut claim = self.recycler.take().unwrap_or_default();
        let new = Arc::get_mut(&mut claim).expect("a spare claim has no holder");
        (new.hash, new.pool) = (key.hash, key.pool);
        new.key.extend_from_slice(key.bytes);
        new.state.get_mut().begin(record);
        claim
    }

    /// Keeps the memory of a claim that has left its shard. Shuttle's locks must not outlive a test.
    #[inline]
    fn recycle(&self, mut claim: Arc<Claim>) {
        let old = Arc::get_mut(&mut claim).expect("the last hold is gone");
        old.key = SmallVec::new();
        old.state.get_mut().clear();
        if cfg!(not(shuttle)) {
            self.recycler.give(claim);
        }
    }
}

#[derive(Default)]
struct Shard {
    /// Each claim has its hash beside it, so a search does not load another thread's claim.
    inline: [Option<(u64, Arc<Claim>)>; INLINE_CLAIMS],
    overflow: Option<Box<Overflow>>,
}

#[derive(Default)]
struct Overflow {
    claims: HashTable<(u64, Arc<Claim>)>,
    /// The fingerprints and places of the records that have a [`Quarantine`].
    quarantined: Vec<(u64, Location)>,
}

impl Shard {
    #[inline]
    fn find(&self, key: Key<'_>) -> Option<&Arc<Claim>> {
        let is_it = |(hash, claim): &(u64, Arc<Claim>)| *hash == key.hash && claim.key() == key;
        let found = self.inline.iter().flatten().find(|&item| is_it(item));
        found.or_else(|| self.overflow.as_ref()?.claims.find(key.hash, is_it)).map(|item| &item.1)
    }

    #[inline]
    fn insert(&mut self, claim: Arc<Claim>) -> Arc<Claim> {
        let (hash, item) = (claim.hash, (claim.hash, claim.clone()));
        match self.inline.iter_mut().find(|slot| slot.is_none()) {
            Some(slot) => *slot = Some(item),
            None => {
                self.overflow.get_or_insert_default().claims.insert_unique(hash, item, |one| one.0);
            }
        }
        claim
    }

    #[inline]
    fn remove(&mut self, claim: &Arc<Claim>) {
        let is_it = |(_, other): &(u64, Arc<Claim>)| Arc::ptr_eq(other, claim);
        if let Some(slot) = self.inline.iter_mut().find(|slot| slot.as_ref().is_some_and(is_it)) {
            return *slot = None;
        }
        let overflow = self.overflow.as_mut().expect("a claim is in its shard");
        overflow
            .claims
            .find_entry(claim.hash, is_it)
            .ok()
            .expect("a claim is in its shard")
            .remove();
        if overflow.claims.is_empty() && overflow.quarantined.is_empty() {
            self.overflow = None;
        }
    }

    fn hashes(&self) -> impl Iterator<Item = u64> {
        let overflow = self.overflow.iter().flat_map(|overflow| &overflow.claims);
        self.inline.iter().flatten().chain(overflow).map(|&(hash, _)| hash)
    }

    /// The place of a record with this fingerprint that is in quarantine, if any.
    #[inline]
    fn quarantined(&self, fingerprint: u64) -> Option<Location> {
        let all = &self.overflow.as_ref()?.quarantined;
        all.iter().find(|&&(other, _)| other == fingerprint).map(|&(_, at)| at)
    }

    fn is_quarantined(&self, record: (u64, Location)) -> bool {
        self.overflow.as_ref().is_some_and(|overflow| overflow.quarantined.contains(&record))
    }
}

/// The keys that have a write in flight.
pub(crate) struct ClaimTable {
    volume: Arc<Volume>,
    /// Their number is a power of two.
    homes: Box<[Arc<Home>]>,
}

/// A user's new hold on a claim.
pub(crate) struct Joined {
    pub(crate) claim: KeyClaim,
    /// Whether this holder must have the key's record read.
    pub(crate) needs_probe: bool,
    /// Whether the write will probably replace a record, which makes its header longer.
    pub(crate) expects_record: bool,
}

impl ClaimTable {
    pub(crate) fn new(volume: Arc<Volume>, shards: usize) -> Self {
        let recycler = Arc::new(Recycler::new(&SPARE_CLAIMS));
        let home = |_| Arc::new(Home { shard: SpinLock::default(), recycler: recycler.clone() });
        Self { volume, homes: (0..shards.next_power_of_two()).map(home).collect() }
    }

    #[inline]
    fn home(&self, fingerprint: u64) -> &Arc<Home> {
        &self.homes[fingerprint as usize & (self.homes.len() - 1)]
    }

    /// Starts to load what [`join`](Self::join) will read.
    #[inline]
    pub(crate) fn prefetch(&self, key: Key<'_>) {
        let fingerprint = self.volume.fingerprint(key.hash);
        self.volume.index.prefetch(fingerprint);
        udepot_index::prefetch_for_write(&**self.home(fingerprint));
    }

    /// Holds the claim on `key` for a user's write. `seen` is a record of the key that the user
    /// has read, which saves a probe if it is still the latest.
    #[inline]
    pub(crate) fn join(&self, key: Key<'_>, seen: Option<&Stored>) -> Joined {
        let fingerprint = self.volume.fingerprint(key.hash);
        let home = self.home(fingerprint);
        let mut shard = home.shard.lock();
        let (claim, needs_probe, expects_record) = if let Some(claim) = shard.find(key) {
            let mut state = claim.state.lock();
            let has_failed = matches!(state.record(), KeyRecord::Failed(_));
            if has_failed {
                state.retry(self.first_record(&shard, key, None));
            }
            let needs_probe = has_failed && matches!(state.record(), KeyRecord::Probing);
            (claim.clone(), needs_probe, state.expects_record())
        } else {
            let record = self.first_record(&shard, key, seen);
            let needs_probe = matches!(record, KeyRecord::Probing);
            let expects_record = !matches!(record, KeyRecord::Known(None));
            (shard.insert(home.new_claim(key, record)), needs_probe, expects_record)
        };
        Joined { claim: KeyClaim::new(home, claim), needs_probe, expects_record }
    }

    /// What is known of a key's record without a read. The caller has locked the shard, so the
    /// key's last claim has finished with the index.
    #[inline]
    fn first_record(&self, shard: &Shard, key: Key<'_>, seen: Option<&Stored>) -> KeyRecord {
        let (volume, fingerprint) = (&*self.volume, self.volume.fingerprint(key.hash));
        if let Some(at) = shard.quarantined(fingerprint) {
            return KeyRecord::Failed(volume.damaged(at, UNREADABLE_RECORD));
        }
        if let Some(seen) = seen.filter(|seen| volume.is_current(key, seen)) {
            reached("a transaction's read saves its write a probe", || true);
            return KeyRecord::Known(Some(*seen));
        }
        match volume.index.get(fingerprint).is_empty() {
            true => KeyRecord::Known(None),
            false => KeyRecord::Probing,
        }
    }

    /// Locks `key` for the cleaner, if `stored` is its latest record. This goes ahead of users'
    /// writes that wait for their turn. Also returns the number of the key's last record.
    pub(crate) async fn lock_if_latest(
        &self,
        key: Key<'_>,
        stored: &Stored,
    ) -> Option<(KeyClaim, Sequence)> {
        let (volume, address) = (&*self.volume, stored.place.address);
        let fingerprint = volume.fingerprint(key.hash);
        let home = self.home(fingerprint);
        let locked = poll_fn(|context| {
            let mut shard = home.shard.lock();
            let is_in_index = |shard: &Shard| {
                volume.is_indexed(fingerprint, address)
                    && !shard.is_quarantined((fingerprint, volume.geometry.location(address)))
            };
            let Some(claim) = shard.find(key) else {
                return Poll::Ready(is_in_index(&shard).then(|| {
                    let claim = home.new_claim(key, KeyRecord::Probing);
                    let last = claim.state.lock().lock_with(*stored);
                    (shard.insert(claim), last)
                }));
            };
            let mut state = claim.state.lock();
            let is_latest = match state.record() {
                KeyRecord::Known(known) => known.is_some_and(|one| one.place.address == address),
                _ => is_in_index(&shard),
            };
            if !is_latest {
                reached("the cleaner passes a record whose overwrite is not durable", || {
                    state.last() > Sequence(0)
                });
                return Poll::Ready(None);
            }
            if state.is_locked() {
                reached("the cleaner waits for a key that is being decided", || true);
                state.wait(None, context.waker());
                return Poll::Pending;
            }
            reached("a relocation overtakes a user's write", || true);
            Poll::Ready(Some((claim.clone(), state.lock_with(*stored))))
        });
        let locked = locked.await;
        reached("a relocation loses to a user's write", || locked.is_none());
        let (claim, last) = locked?;
        let mut claim = KeyClaim::new(home, claim);
        claim.is_locked = true;
        Some((claim, last))
    }

    /// Reserves the removal of the unreadable record at `address`, whose key is unknown. That fails
    /// if keys with its fingerprint have more than the caller's `own_claims`, because such a write
    /// may have read the record while it was whole, and be replacing it.
    pub(crate) fn quarantine(
        &self,
        fingerprint: u64,
        address: Address,
        own_claims: usize,
    ) -> Option<Box<Quarantine>> {
        let (volume, home) = (&*self.volume, self.home(fingerprint));
        let (mut shard, record) =
            (home.shard.lock(), (fingerprint, volume.geometry.location(address)));
        let claims = shard.hashes().filter(|&hash| volume.fingerprint(hash) == fingerprint).count();
        if claims > own_claims
            || shard.is_quarantined(record)
            || !volume.is_indexed(fingerprint, address)
        {
            return None;
        }
        shard.overflow.get_or_insert_default().quarantined.push(record);
        Some(Box::new(Quarantine { home: home.clone(), record }))
    }

    /// Whether a user's write or an eviction of `key` may have been decided after `applied`.
    #[inline]
    pub(crate) fn may_have_visible_change(&self, key: Key<'_>, applied: Sequence) -> bool {
        self.peek(key, |state| state.is_locked() || state.has_visible_change_after(applied))
            .unwrap_or(false)
    }

    /// Whether a user's write of `key` may have been decided after `applied`.
    pub(crate) fn may_have_user_write(&self, key: Key<'_>, applied: Sequence) -> bool {
        self.peek(key, |state| state.is_locked() || state.has_user_write_after(applied))
            .unwrap_or(false)
    }

    /// Whether the latest decided record of `key` is one that `accept` takes.
    pub(crate) fn has_record(&self, key: Key<'_>, accept: impl FnOnce(&Stored) -> bool) -> bool {
        self.peek(key, |state| matches!(state.record(), KeyRecord::Known(Some(one)) if accept(one)))
            .unwrap_or(false)
    }

    /// Whether a user's write of `key` was decided after `applied`.
    pub(crate) async fn has_user_write(&self, key: Key<'_>, applied: Sequence) -> bool {
        self.when_unlocked(key, |state| state.has_user_write_after(applied)).await.unwrap_or(false)
    }

    /// The last record of `key`, if that was decided after `applied`.
    pub(crate) async fn decided(&self, key: Key<'_>, applied: Sequence) -> Option<Decided> {
        self.when_unlocked(key, |state| state.decided_after(applied)).await.flatten()
    }

    #[inline]
    fn peek<T>(&self, key: Key<'_>, read: impl FnOnce(&mut ClaimState) -> T) -> Option<T> {
        let shard = self.home(self.volume.fingerprint(key.hash)).shard.lock();
        shard.find(key).map(|claim| read(&mut claim.state.lock()))
    }

    /// A reader waits for a locked key, or it could see half of a batch, or see a key expire
    /// that a touch has already found alive.
    async fn when_unlocked<T>(&self, key: Key<'_>, read: impl Fn(&ClaimState) -> T) -> Option<T> {
        poll_fn(|context| {
            let answer = self.peek(key, |state| {
                if state.is_locked() {
                    reached("a reader waits for a key that is being decided", || true);
                    state.wait(None, context.waker());
                    return Poll::Pending;
                }
                Poll::Ready(read(state))
            });
            answer.map_or(Poll::Ready(None), |answer| answer.map(Some))
        })
        .await
    }

    /// How many keys are claimed.
    #[cfg(feature = "simulation")]
    pub(crate) fn len(&self) -> usize {
        self.homes.iter().map(|home| home.shard.lock().hashes().count()).sum()
    }
}

/// A hold on a key's claim. The claim leaves the table when its last hold is dropped.
pub(crate) struct KeyClaim {
    home: Arc<Home>,
    /// `None` only while the hold is being dropped.
    claim: Option<Arc<Claim>>,
    turn: Option<u32>,
    is_locked: bool,
}

impl KeyClaim {
    #[inline]
    fn new(home: &Arc<Home>, claim: Arc<Claim>) -> Self {
        Self { home: home.clone(), claim: Some(claim), turn: None, is_locked: false }
    }

    #[inline]
    fn claim(&self) -> &Arc<Claim> {
        self.claim.as_ref().expect("the claim is held until the drop")
    }

    pub(crate) fn is_locked(&self) -> bool {
        self.is_locked
    }

    #[inline]
    pub(crate) fn key(&self) -> Key<'_> {
        self.claim().key()
    }

    /// Another hold, with no turn and no lock.
    #[inline]
    pub(crate) fn share(&self) -> Self {
        Self::new(&self.home, self.claim().clone())
    }

    /// Puts this holder's write behind the key's earlier writes.
    #[inline]
    pub(crate) fn take_turn(&mut self) {
        let turn = self.claim().state.lock().take_turn();
        self.turn = Some(turn);
    }

    /// Takes a turn on several keys at one moment, so that two batches cannot each be ahead of the
    /// other. The keys are distinct and sorted.
    pub(crate) fn take_turns(holds: &mut [Self]) {
        let mut states = Vec::with_capacity(holds.len());
        for Self { claim, turn, .. } in holds {
            let mut state = claim.as_ref().expect("the claim is held").state.lock();
            *turn = Some(state.take_turn());
            states.push(state);
        }
    }

    /// Whether [`try_lock`](Self::try_lock) would succeed. If not, `waker` is woken when it may.
    pub(crate) fn poll_ready(&self, waker: &Waker) -> bool {
        let mut state = self.claim().state.lock();
        let is_ready = state.is_ready(self.turn.expect("the write has taken its turn"));
        if !is_ready {
            state.wait(self.turn, waker);
        }
        is_ready
    }

    /// Locks the key, if it is this holder's turn and the key's record is known. Otherwise any
    /// `waker` is woken when that may have changed.
    #[inline]
    pub(crate) fn try_lock(&mut self, waker: Option<&Waker>) -> Option<LockedKey> {
        let mut state = self.claim.as_ref().expect("the claim is held").state.lock();
        self.is_locked = state.is_ready(self.turn.expect("the write has taken its turn"));
        if !self.is_locked {
            waker.inspect(|waker| state.wait(self.turn, waker));
        }
        self.is_locked.then(|| state.lock())
    }

    /// Unlocks the key, if this holder has locked it. The holder keeps its turn.
    pub(crate) fn unlock(&mut self) {
        if std::mem::take(&mut self.is_locked) {
            let wakeups = self.claim().state.lock().unlock(false);
            wakeups.deliver();
        }
    }

    /// Unlocks the key with its record unchanged, and passes the turn on.
    #[inline]
    pub(crate) fn end_turn(&mut self) {
        self.finish(|_| {});
    }

    /// Makes the record numbered `sequence` the key's latest, unlocks the key and passes the turn on.
    #[inline]
    pub(crate) fn publish(
        &mut self,
        sequence: Sequence,
        record: Option<(Stored, Staged)>,
        author: Author,
    ) {
        self.finish(|state| state.publish(sequence, record, author));
    }

    #[inline]
    fn finish(&mut self, change: impl FnOnce(&mut ClaimState)) {
        debug_assert!(self.is_locked);
        let ends_turn = self.turn.take().is_some();
        self.is_locked = false;
        let mut state = self.claim().state.lock();
        change(&mut state);
        let wakeups = state.unlock(ends_turn);
        drop(state);
        wakeups.deliver();
    }

    /// Reports what a probe has read.
    pub(crate) fn finish_probe(self, record: KeyRecord) {
        let wakeups = self.claim().state.lock().finish_probe(record);
        wakeups.deliver();
    }
}

impl Drop for KeyClaim {
    #[inline]
    fn drop(&mut self) {
        self.unlock();
        // A write gives up its turn only when the log has failed, and its successors are refused too.
        if self.turn.is_some() {
            let wakeups = self.claim().state.lock().wake_all();
            wakeups.deliver();
        }
        // Holds are dropped under the shard's lock, so the count is exact: the table's and this one.
        let mut shard = self.home.shard.lock();
        let last = self.claim.take().filter(|claim| Arc::strong_count(claim) == 2);
        last.as_ref().inspect(|claim| shard.remove(claim));
        drop(shard);
        if let Some(claim) = last {
            self.home.recycle(claim);
        }
    }
}

/// While this lives, new writes of any key with the fingerprint of one unreadable record are refused.
pub(crate) struct Quarantine {
    home: Arc<Home>,
    record: (u64, Location),
}

impl Drop for Quarantine {
    fn drop(&mut self) {
        let mut shard = self.home.shard.lock();
        let overflow = shard.overflow.as_mut().expect("the quarantine is in its shard");
        overflow.quarantined.retain(|&other| other != self.record);
    }
}
