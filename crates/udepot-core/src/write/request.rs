//! What callers ask of the write path, and the form in which it waits in a queue.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;
use udepot_log::large::Chunk;
use udepot_log::record::{Encoding, Header, Kind, Marks, Record, RecordRef};
use udepot_log::stamp::Stamp;
use udepot_log::{Address, CHUNK_POOL, checksum};

use super::{AdvisoryLock, Load, PoolChange, WritePath};
use crate::pending::{KeyClaim, ReadSet, Staged, Stager};
use crate::volume::{Key, PoolCell, PoolIds, Stage, Stored};
use crate::{Condition, Error};

/// What a queued write takes beside its key and value, roughly.
const QUEUED_OVERHEAD_BYTES: u64 = 512;
/// Gives a header the length that it has when it replaces a record.
const SOME_RECORD: RecordRef = RecordRef { address: Address(0), footprint: 0 };

/// What must hold for a write to happen.
#[derive(Clone, Copy)]
pub(crate) enum Guard {
    Condition(Condition),
    /// The key is still as the caller saw it, or is still absent.
    Unchanged(Option<ObservedVersion>),
    /// This is the next chunk of a value that is being written.
    Chunk(Chunk),
}

/// What tells a key's states apart. The version alone does not: a touch keeps it, and a caller may
/// choose it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ObservedVersion {
    version: u64,
    expiry_ms: u64,
    flags: u32,
    value_checksum: u32,
    marks: Marks,
}

impl ObservedVersion {
    pub(crate) fn of(header: &Header) -> Self {
        let Header { expiry_ms, flags, value_checksum, marks, .. } = *header;
        Self { version: header.version(), expiry_ms, flags, value_checksum, marks }
    }
}

/// A write, without its key and value.
#[derive(Clone, Copy)]
pub(crate) struct Intent {
    /// The write path fills in the number, the value's length and checksum, and what the record
    /// replaces. It also sets the pool, unless that is the pool of chunks.
    pub(crate) header: Header,
    pub(crate) guard: Guard,
    /// Whether the record stays in the write cache, for the next transaction.
    pub(crate) is_cached: bool,
}

impl Intent {
    #[inline]
    pub(crate) fn new(header: Header, guard: Guard) -> Self {
        Self { header, guard, is_cached: false }
    }
}

/// A put or a delete of one key.
#[derive(Clone)]
pub(crate) struct Write<'a> {
    pub(crate) key: Cow<'a, [u8]>,
    pub(crate) value: Cow<'a, [u8]>,
    pub(crate) intent: Intent,
    /// In a batch, the key's pool if that may be another than the caller's.
    pub(crate) pool: Option<PoolIds>,
    /// The key's record as the caller read it, which saves a probe if it is still the latest.
    pub(crate) seen: Option<Box<Stored>>,
    /// In a batch, only the guard counts. A batch writes each key at most once.
    pub(crate) is_check_only: bool,
}

impl<'a> Write<'a> {
    #[inline]
    pub(crate) fn new(
        key: impl Into<Cow<'a, [u8]>>,
        value: impl Into<Cow<'a, [u8]>>,
        intent: Intent,
    ) -> Self {
        Self {
            key: key.into(),
            value: value.into(),
            intent,
            pool: None,
            seen: None,
            is_check_only: false,
        }
    }

    /// Names the key's record as the caller has read it.
    pub(crate) fn after_reading(self, seen: Option<Stored>) -> Self {
        Self { seen: seen.map(Box::new), ..self }
    }

    /// Hashes the key for the pool with this id, and starts to load what its lookup will read.
    #[inline]
    pub(super) fn hash(&self, path: &WritePath, pool: u32) -> Key<'_> {
        let pool = if self.intent.header.pool == CHUNK_POOL { CHUNK_POOL } else { pool };
        let key = path.volume.key(pool, &self.key);
        path.claims.prefetch(key);
        key
    }

    fn to_owned(&self) -> Write<'static> {
        let (key, value) = (self.key.to_vec().into(), self.value.to_vec().into());
        Write { key, value, seen: self.seen.clone(), ..*self }
    }

    /// A large value's writer bounds what it has in flight by itself, and could not try again. The
    /// same goes for the writer of leaves.
    #[inline]
    fn cost(&self) -> u64 {
        let Intent { guard, header, .. } = &self.intent;
        match matches!(guard, Guard::Chunk(_)) || header.large.is_some() || header.is_leaf {
            true => 0,
            false => (self.key.len() + self.value.len()) as u64 + QUEUED_OVERHEAD_BYTES,
        }
    }

    #[inline]
    fn follows_read(&self) -> bool {
        self.intent.is_cached || matches!(self.intent.guard, Guard::Unchanged(_))
    }
}

/// What a transaction's batch rests on, beside the guards of its keys.
pub(crate) struct Premises {
    /// Each pool must still have these ids.
    pub(crate) pools: SmallVec<[(Arc<PoolCell>, PoolIds); 2]>,
    pub(crate) reads: Option<Arc<ReadSet>>,
    /// They last until the batch is decided, so that the next holder sees its writes.
    pub(crate) _locks: Vec<AdvisoryLock>,
}

impl Premises {
    pub(super) fn has_same_pools(&self) -> bool {
        self.pools.iter().all(|(pool, ids)| pool.ids(Stage::Decided).is_ok_and(|now| now == *ids))
    }
}

/// Says of a request that a peer has decided it. An entry is answered as soon as it has its place in
/// the log, and the store stops if it gets none.
pub(crate) struct FromPeer {
    /// `None` if the request is no entry of the Raft log.
    pub(crate) stamp: Option<Stamp>,
    /// Whether the request is an entry with no writes that a paused leader appends. The pause lasts
    /// until the entry is committed, so the entry must not wait behind users' requests.
    pub(crate) is_urgent: bool,
}

/// Writes that are decided at once and share a commit, which counts whole or not at all.
pub(crate) struct Members<'a> {
    pub(crate) writes: Vec<Write<'a>>,
    /// Whether their success reveals a write, of any key, that may not be applied.
    pub(crate) reveals: bool,
    pub(crate) premises: Option<Arc<Premises>>,
    pub(crate) from_peer: Option<Arc<FromPeer>>,
}

impl<'a> From<Vec<Write<'a>>> for Members<'a> {
    fn from(writes: Vec<Write<'a>>) -> Self {
        Self { writes, reveals: false, premises: None, from_peer: None }
    }
}

pub(crate) enum Submission<'a> {
    Write(Write<'a>),
    Batch(Members<'a>),
    Load(Arc<Load>),
    Pool(PoolChange),
}

impl Submission<'_> {
    pub(super) fn to_owned(&self) -> Submission<'static> {
        match self {
            Self::Write(write) => Submission::Write(write.to_owned()),
            Self::Batch(Members { writes, reveals, premises, from_peer }) => {
                Submission::Batch(Members {
                    from_peer: from_peer.clone(),
                    writes: writes.iter().map(Write::to_owned).collect(),
                    reveals: *reveals,
                    premises: premises.clone(),
                })
            }
            Self::Load(load) => Submission::Load(load.clone()),
            Self::Pool(change) => Submission::Pool(change.clone()),
        }
    }

    /// What the request counts against the limit on queued writes. Zero is never refused.
    #[inline]
    pub(super) fn cost(&self) -> u64 {
        match self {
            Self::Write(write) => write.cost(),
            _ if self.is_fold() || self.is_from_peer() => 0,
            Self::Batch(Members { writes, .. }) => {
                writes.iter().map(Write::cost).sum::<u64>().max(QUEUED_OVERHEAD_BYTES)
            }
            Self::Load(_) | Self::Pool(PoolChange::MeetDeadlines | PoolChange::Close) => 0,
            Self::Pool(_) => QUEUED_OVERHEAD_BYTES,
        }
    }

    /// Whether the request is part of an update or a transaction. The next one on the same key reads
    /// what was decided, so it would meet a conflict if this request were left in its queue.
    #[inline]
    pub(super) fn follows_read(&self) -> bool {
        match self {
            Self::Write(write) => write.follows_read(),
            Self::Batch(Members { writes, premises, .. }) => {
                premises.is_some() || writes.iter().any(Write::follows_read)
            }
            Self::Load(_) | Self::Pool(_) => false,
        }
    }

    /// Whether the request writes the leaves of an order. Writes may be waiting for that, and
    /// barriers for them, so a fold passes all barriers.
    #[inline]
    pub(super) fn is_fold(&self) -> bool {
        matches!(self, Self::Batch(batch) if batch.writes.first().is_some_and(|one| one.intent.header.is_leaf))
    }

    #[inline]
    pub(super) fn is_from_peer(&self) -> bool {
        matches!(
            self,
            Self::Batch(Members { from_peer: Some(_), .. })
                | Self::Load(_)
                | Self::Pool(PoolChange::Copy(_))
        )
    }

    /// Whether requests ahead of a barrier may be waiting for this one, so that it must not be held.
    #[inline]
    pub(super) fn passes_barriers(&self) -> bool {
        self.is_fold()
            || matches!(self, Self::Batch(Members { from_peer: Some(terms), .. }) if terms.is_urgent)
    }

    /// The pools that a transaction uses.
    #[inline]
    pub(super) fn other_pools(&self) -> &[(Arc<PoolCell>, PoolIds)] {
        let Self::Batch(Members { premises: Some(premises), .. }) = self else { return &[] };
        &premises.pools
    }
}

/// A write whose key is claimed and whose value is staged.
pub(super) struct QueuedWrite {
    pub(super) header: Header,
    pub(super) guard: Guard,
    pub(super) is_cached: bool,
    /// Whether the key's pool has an order.
    pub(super) is_ordered: bool,
    /// `None` if only the guard counts.
    pub(super) staged: Option<Staged>,
}

pub(super) struct QueuedBatch {
    /// One for each distinct key, sorted.
    pub(super) claims: Vec<KeyClaim>,
    /// Each member comes with the place of its claim.
    pub(super) members: Vec<(usize, QueuedWrite)>,
    /// So many of the first claims were found ready.
    pub(super) ready: usize,
    pub(super) reveals: bool,
    pub(super) premises: Option<Arc<Premises>>,
    pub(super) from_peer: Option<Arc<FromPeer>>,
}

impl QueuedBatch {
    pub(super) fn reads(&self) -> Option<&ReadSet> {
        self.premises.as_ref()?.reads.as_deref()
    }
}

/// A request in a queue.
pub(super) enum Work {
    Write(KeyClaim, QueuedWrite),
    Batch(Box<QueuedBatch>),
    Load(Arc<Load>),
    Pool(Arc<PoolCell>, PoolChange),
    /// The request fails in its turn.
    Failure(Error),
    /// The request is a transaction, one of whose pools was cleared or changed its order.
    Conflict,
}

impl Work {
    /// Takes the request's place behind the earlier writes of its keys.
    #[inline]
    pub(super) fn take_turns(&mut self) {
        match self {
            Self::Write(claim, _) => claim.take_turn(),
            Self::Batch(batch) => KeyClaim::take_turns(&mut batch.claims),
            Self::Load(_) | Self::Pool(..) | Self::Failure(_) | Self::Conflict => {}
        }
    }

    #[inline]
    pub(super) fn peer_terms(&self) -> Option<&FromPeer> {
        match self {
            Self::Batch(batch) => batch.from_peer.as_deref(),
            Self::Pool(_, PoolChange::Copy(copy)) => Some(&copy.1),
            _ => None,
        }
    }

    pub(super) fn claims(&mut self) -> &mut [KeyClaim] {
        match self {
            Self::Write(claim, _) => std::slice::from_mut(claim),
            Self::Batch(batch) => &mut batch.claims,
            Self::Load(_) | Self::Pool(..) | Self::Failure(_) | Self::Conflict => &mut [],
        }
    }
}

/// The claims whose keys' old records have to be read.
pub(super) type Probes = SmallVec<[KeyClaim; 1]>;

/// Turns callers' writes into [`Work`].
pub(super) struct Preparer<'a> {
    path: &'a WritePath,
    stager: &'a mut Stager,
    probes: Probes,
}

impl<'a> Preparer<'a> {
    #[inline]
    pub(super) fn new(path: &'a WritePath, stager: &'a mut Stager) -> Self {
        Self { path, stager, probes: Probes::new() }
    }

    #[inline]
    pub(super) fn write(
        mut self,
        key: Key<'_>,
        pool: PoolIds,
        write: &Write<'_>,
    ) -> (Work, Probes) {
        let (claim, queued) = self.stage(key, pool, write);
        (Work::Write(claim, queued), self.probes)
    }

    pub(super) fn batch(
        mut self,
        pool: PoolIds,
        Members { writes, reveals, premises, from_peer }: &Members<'_>,
    ) -> (Work, Probes) {
        let pool_of = |write: &Write<'_>| write.pool.unwrap_or(pool);
        let keys: Vec<_> =
            writes.iter().map(|write| write.hash(self.path, pool_of(write).id)).collect();
        let (mut holds, mut members) =
            (Vec::with_capacity(keys.len()), Vec::with_capacity(keys.len()));
        for (member, (&key, write)) in keys.iter().zip(writes).enumerate() {
            let (claim, queued) = self.stage(key, pool_of(write), write);
            holds.push((member, claim));
            members.push((0, queued));
        }
        holds.sort_unstable_by_key(|&(member, _)| keys[member]);
        let mut claims: Vec<KeyClaim> = Vec::with_capacity(holds.len());
        for (member, claim) in holds {
            if claims.last().is_none_or(|last| last.key() != claim.key()) {
                claims.push(claim);
            }
            members[member].0 = claims.len() - 1;
        }
        let (reveals, premises, from_peer) = (*reveals, premises.clone(), from_peer.clone());
        (
            Work::Batch(Box::new(QueuedBatch {
                claims,
                members,
                ready: 0,
                reveals,
                premises,
                from_peer,
            })),
            self.probes,
        )
    }

    #[inline]
    fn stage(&mut self, key: Key<'_>, pool: PoolIds, write: &Write<'_>) -> (KeyClaim, QueuedWrite) {
        let Intent { mut header, guard, is_cached } = write.intent;
        (header.pool, header.value_bytes) = (key.pool, write.value.len() as u32);
        header.value_checksum = checksum(&write.value);
        let joined = self.path.claims.join(key, write.seen.as_deref());
        if joined.needs_probe {
            self.probes.push(joined.claim.share());
        }
        let replaces = joined.expects_record || header.kind == Kind::Tombstone;
        (header.replaces, header.releases) = (replaces.then_some(SOME_RECORD), None);
        header.encoding = Encoding::default();
        let record = Record { header, key: key.bytes };
        let stage = || self.stager.stage(&self.path.volume.geometry, &record, &write.value);
        let staged = (!write.is_check_only).then(stage);
        let is_ordered = pool.is_ordered() && key.pool != CHUNK_POOL;
        (joined.claim, QueuedWrite { header, guard, is_cached, is_ordered, staged })
    }
}
