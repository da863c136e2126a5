//! A group: consecutive records that get their numbers and their place in one step.
//!
//! A writer first describes the group in a [`GroupSummary`]. The log answers with a [`Slot`]. The
//! writer completes the records for that slot, and hands them over as a [`FilledGroup`].

use smallvec::SmallVec;
use udepot_log::leaf::ENTRY_OVERHEAD_BYTES;
use udepot_log::record::{Record, RecordRef, RemovedEntry};
use udepot_log::{
    CatalogChange, Effect, Geometry, Location, Sequence, Stream, UsageDelta, earlier_expiry,
};

use super::{Outcome, Reply};
use crate::Result;
use crate::pending::{Change, Staged};

const SMALL_GROUP_CHANGES: usize = 4;

/// By how much some records make the store and their pool grow.
#[derive(Clone, Copy, Default)]
pub(super) struct Growth {
    pub(super) keys: i64,
    pub(super) live_bytes: i64,
    pub(super) pool_bytes: i64,
}

/// Whose records a group has, which matters only on a replica.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    User,
    /// They stay on this store: the cleaner's records, leaves, or a copy of a peer's records.
    Local,
    /// They are a whole entry of the Raft log, with its stamp.
    Entry,
}

/// All that the log needs to know of a group in order to admit it.
pub(crate) struct GroupSummary {
    stream: Stream,
    origin: Origin,
    records: u64,
    changes: u64,
    bytes: usize,
    first_bytes: usize,
    is_divisible: bool,
    is_atomic: bool,
    starts_commit: bool,
    is_deferred: bool,
    after: Sequence,
    order_bytes: u64,
    is_fold: bool,
    first_expiry_ms: u64,
    /// The ids of the pools that lose keys by a list of removals.
    listed_pools: SmallVec<[u32; 2]>,
    delta: UsageDelta,
    /// The footprints that were added so far, less those that were removed.
    footprint_bytes: i64,
    peak: Growth,
}

impl GroupSummary {
    #[inline]
    pub(crate) fn new(stream: Stream) -> Self {
        Self {
            stream,
            origin: if stream == Stream::Hot { Origin::User } else { Origin::Local },
            records: 0,
            changes: 0,
            bytes: 0,
            first_bytes: 0,
            is_divisible: false,
            is_atomic: false,
            starts_commit: false,
            is_deferred: false,
            after: Sequence(0),
            order_bytes: 0,
            is_fold: false,
            first_expiry_ms: 0,
            listed_pools: SmallVec::new(),
            delta: UsageDelta::default(),
            footprint_bytes: 0,
            peak: Growth::default(),
        }
    }

    /// Adds a key's record, or the stand-in for a lost one.
    #[inline]
    pub(crate) fn add_key_record(&mut self, record: &Record<'_>, geometry: &Geometry) {
        self.add_record(record, geometry);
        self.add_effect(&Effect::of(record, 0, geometry, Location::default()), geometry);
        if record.header.changes_order {
            // Replay must arrive at the same deltas, so orders change in the log's order.
            self.follow(Sequence(u64::MAX));
            match record.header.is_leaf {
                true => (self.is_fold, self.origin) = (true, Origin::Local),
                false => self.order_bytes += (record.key.len() + ENTRY_OVERHEAD_BYTES) as u64,
            }
        }
    }

    /// Adds one entry of a list of removals.
    pub(crate) fn add_removal(&mut self, entry: RemovedEntry, geometry: &Geometry) {
        self.add_effect(&entry.into(), geometry);
        if self.listed_pools.last() != Some(&entry.pool) {
            self.listed_pools.push(entry.pool);
        }
    }

    pub(super) fn listed_pools(&self) -> &[u32] {
        &self.listed_pools
    }

    /// Notes that the group rests on a key being present, whose expiry is this. Zero is never.
    #[inline]
    pub(crate) fn rely_until(&mut self, expiry_ms: u64) {
        self.first_expiry_ms = earlier_expiry(self.first_expiry_ms, expiry_ms);
    }

    /// When the first key expires that the group [relies](Self::rely_until) on.
    pub(super) fn first_expiry_ms(&self) -> u64 {
        self.first_expiry_ms
    }

    /// The most that the group adds to the orders' deltas.
    pub(super) fn order_bytes(&self) -> u64 {
        self.order_bytes
    }

    /// Says that a peer has already decided the group's records, so no quota or capacity refuses them.
    pub(crate) fn copy_from_peer(&mut self, has_stamp: bool) {
        self.origin = if has_stamp { Origin::Entry } else { Origin::Local };
        self.first_expiry_ms = 0;
    }

    pub(super) fn origin(&self) -> Origin {
        self.origin
    }

    pub(super) fn changes_pools(&self) -> bool {
        matches!(self.delta.catalog_changes().next(), Some(CatalogChange::Record(_)))
    }

    /// Whether the group writes the leaves of an order.
    pub(super) fn is_fold(&self) -> bool {
        self.is_fold
    }

    /// Adds a record, whose effects the caller adds too.
    #[inline]
    pub(crate) fn add_record(&mut self, record: &Record<'_>, geometry: &Geometry) {
        self.bytes += geometry.to_grains(record.bytes());
        self.records += 1;
        if self.records == 1 {
            self.first_bytes = self.bytes;
        }
    }

    #[inline]
    pub(crate) fn add_effect(&mut self, effect: &Effect, geometry: &Geometry) {
        self.changes += 1;
        self.delta.push(effect, geometry);
        let footprint =
            |record: Option<RecordRef>| record.map_or(0, |one| i64::from(one.footprint));
        self.footprint_bytes += footprint(effect.adds) - footprint(effect.removes);
        self.peak = Growth {
            keys: self.peak.keys.max(self.delta.keys()),
            live_bytes: self.peak.live_bytes.max(self.delta.live_bytes()),
            pool_bytes: self.peak.pool_bytes.max(self.footprint_bytes),
        };
    }

    /// Has the group applied only once the log is applied up to `sequence`.
    #[inline]
    pub(crate) fn follow(&mut self, sequence: Sequence) {
        self.after = self.after.max(sequence);
    }

    /// Says that the writer can offer the first records alone.
    pub(crate) fn make_divisible(&mut self) {
        self.is_divisible = true;
    }

    /// Says that no reader may act on a part of the group.
    pub(crate) fn make_atomic(&mut self) {
        self.is_atomic = true;
    }

    /// Has the group start a commit, so that its [staging buffer](Staged::starts_commit) can be one.
    pub(crate) fn start_commit(&mut self) {
        self.starts_commit = true;
    }

    /// Says that no reader can reach the group's records until a later write leads to them, as with
    /// the chunks of a new value. Even under `sync`, their flush can wait for that write's.
    pub(crate) fn defer(&mut self) {
        self.is_deferred = true;
    }

    pub(super) fn is_deferred(&self) -> bool {
        self.is_deferred
    }

    pub(crate) fn stream(&self) -> Stream {
        self.stream
    }

    pub(crate) fn records(&self) -> u64 {
        self.records
    }

    pub(crate) fn changes(&self) -> u64 {
        self.changes
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The bytes of the shortest group that the writer could offer in this one's place.
    pub(super) fn least_bytes(&self) -> usize {
        if self.is_divisible { self.first_bytes } else { self.bytes }
    }

    /// The most growth after any of the group's records, if those are writes of their own.
    pub(super) fn peak(&self) -> Option<Growth> {
        self.is_divisible.then_some(self.peak)
    }

    pub(super) fn is_divisible(&self) -> bool {
        self.is_divisible
    }

    pub(super) fn is_atomic(&self) -> bool {
        self.is_atomic
    }

    pub(super) fn starts_commit(&self) -> bool {
        self.starts_commit
    }

    pub(crate) fn after(&self) -> Sequence {
        self.after
    }

    pub(super) fn delta(&self) -> &UsageDelta {
        &self.delta
    }

    pub(crate) fn into_delta(self) -> UsageDelta {
        self.delta
    }
}

/// A group's place in the log.
#[derive(Clone, Copy, Default)]
pub(crate) struct Slot {
    /// The number of the first record. The others follow without a gap.
    pub(crate) first: Sequence,
    /// Where the first record goes. The others follow without a gap.
    pub(crate) at: Location,
    /// The generation of that segment.
    pub(crate) generation: Sequence,
    /// The number of the last record.
    pub(crate) last: Sequence,
}

/// The complete records of a group.
#[derive(Default)]
pub(crate) struct FilledGroup {
    pub(crate) slot: Slot,
    /// The records' bytes, in order.
    pub(crate) pieces: SmallVec<[Staged; 1]>,
    pub(crate) changes: Vec<Change>,
    pub(crate) delta: UsageDelta,
    /// They are sent when the commit is retired.
    pub(crate) replies: Vec<(Reply, Result<Outcome>)>,
}

impl FilledGroup {
    /// Takes in `next` if that is small and follows directly. A commit of many lone writes then costs
    /// no more to keep and to retire than one of a few groups.
    pub(super) fn absorb(&mut self, next: &mut Self) -> bool {
        let follows =
            self.slot.last.0 + 1 == next.slot.first.0 && next.changes.len() <= SMALL_GROUP_CHANGES;
        if !follows || !self.delta.merge(&next.delta) {
            return false;
        }
        for piece in next.pieces.drain(..) {
            self.add_piece(&piece);
        }
        self.slot.last = next.slot.last;
        self.changes.append(&mut next.changes);
        self.replies.append(&mut next.replies);
        true
    }

    /// Adds the bytes of the next records.
    #[inline]
    pub(crate) fn add_piece(&mut self, piece: &Staged) {
        if !self.pieces.last_mut().is_some_and(|last| last.extend(piece)) {
            self.pieces.push(piece.clone());
        }
    }
}
