//! The cleaner's writes. Each happens only if its record is still the latest of its key.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use udepot_log::catalog_record::CatalogRecord;
use udepot_log::large::Chunk;
use udepot_log::record::{Header, Kind, Record, RecordRef, RemovedEntry};
use udepot_log::{CHUNK_POOL, Geometry, Sequence, SpacePriority, Stream, UNKNOWN_POOL};

use super::publish::{GroupWriter, add_catalog_record, lost_record};
use super::{Mailbox, WritePath};
use crate::Result;
use crate::log::{CleanerDenial, GroupSummary, Log};
use crate::pending::{Author, KeyClaim, Quarantine, Staged, Stager};
use crate::trace::{self, preemption_point, reached};
use crate::volume::{Count, Key, Stored};

/// What an unreadable record's stand-in takes, at most.
const LOST_RECORD_BYTES: usize = 64;

/// What to do with a record whose key is known.
enum Action {
    /// Write the record again.
    Copy(Staged),
    /// Drop the record, since it has expired, was cleared, or is an orphaned chunk.
    Remove,
    /// Drop the record although it is live, as a cache may.
    Evict,
}

struct Move {
    action: Action,
    stored: Stored,
    hash: u64,
    /// Where the key is in the batch's bytes.
    key: Range<usize>,
}

/// Moves that are logged together.
pub(crate) struct RelocationBatch {
    geometry: Geometry,
    moves: Vec<Move>,
    keys: Vec<u8>,
    /// The fingerprint and the place of each record that is unreadable.
    unreadable: Vec<(u64, RecordRef)>,
    /// The large values that the moves leave without this chunk and those after it.
    trims: Vec<Chunk>,
    /// The copies of records that snapshots hold. They need no lock.
    held: VecDeque<NewRecord>,
    stager: Stager,
    /// How much log the batch will take. The keys of removals count too, to bound its memory.
    weight: usize,
}

impl RelocationBatch {
    pub(crate) fn new(geometry: Geometry) -> Self {
        let (moves, keys, unreadable, trims, held) = Default::default();
        let stager = Stager::new(geometry.block_bytes as usize);
        Self { geometry, moves, keys, unreadable, trims, held, stager, weight: 0 }
    }

    /// Whether the batch is worth a commit.
    pub(crate) fn is_full(&self) -> bool {
        self.weight >= self.geometry.block_bytes as usize
    }

    /// About how much log the batch will take.
    pub(crate) fn weight(&self) -> usize {
        self.weight
    }

    pub(crate) fn copy(&mut self, key: Key<'_>, stored: Stored, value: &[u8]) {
        let record =
            Record { header: stored.header, key: key.bytes }.moved(stored.place, &self.geometry);
        let staged = self.stager.stage(&self.geometry, &record, value);
        self.push(Action::Copy(staged), key, stored);
    }

    /// Copies a record that the index no longer has, and that snapshots hold.
    pub(crate) fn copy_held(
        &mut self,
        key: Key<'_>,
        fingerprint: u64,
        stored: Stored,
        value: &[u8],
    ) {
        let record = Record { header: stored.header, key: key.bytes }.held();
        let (header, staged) = (record.header, Staged::alone(&self.geometry, &record, value));
        self.weight += stored.place.footprint as usize;
        self.held.push_back(NewRecord::Held {
            header,
            key: key.bytes.to_vec(),
            staged,
            old: (fingerprint, stored.place),
        });
    }

    pub(crate) fn remove(&mut self, key: Key<'_>, stored: Stored) {
        self.push(Action::Remove, key, stored);
    }

    pub(crate) fn evict(&mut self, key: Key<'_>, stored: Stored) {
        self.push(Action::Evict, key, stored);
    }

    /// Gives up on an unreadable record. A store keeps a stand-in for it, so that its key is an error
    /// and not a miss.
    pub(crate) fn condemn(&mut self, fingerprint: u64, place: RecordRef) {
        self.unreadable.push((fingerprint, place));
        self.weight += self.geometry.to_grains(LOST_RECORD_BYTES);
    }

    /// Notes that `chunk` and all after it are gone. A value's chunks come from its last.
    pub(crate) fn trim(&mut self, chunk: Chunk) {
        self.trims.pop_if(|last| last.id == chunk.id);
        self.trims.push(chunk);
    }

    fn push(&mut self, action: Action, key: Key<'_>, stored: Stored) {
        let is_listed = !matches!(action, Action::Copy(_)) && stored.header.large.is_none();
        let listed_bytes = RemovedEntry::BYTES + key.bytes.len();
        self.weight += if is_listed { listed_bytes } else { stored.place.footprint as usize };
        let start = self.keys.len();
        self.keys.extend_from_slice(key.bytes);
        self.moves.push(Move { action, stored, hash: key.hash, key: start..self.keys.len() });
    }

    /// Logs the moves in the cold stream, and empties the batch. The runner with `mailbox`
    /// writes them. Returns false if some found no space.
    pub(crate) async fn submit(
        &mut self,
        path: &WritePath,
        mailbox: &Mailbox,
        priority: SpacePriority,
    ) -> Result<bool> {
        let is_complete = loop {
            // After an attempt that stopped halfway, the moves that it made are no longer the latest.
            let mut records = self.lock(path).await;
            records.append(&mut self.held);
            if let Some(is_complete) = log_records(path, mailbox, &mut records, priority).await? {
                break is_complete;
            }
            records.retain(|record| matches!(record, NewRecord::Held { .. }));
            self.held = records;
            path.log.until(|log| log.has_numbers().then_some(())).await;
            if path.log.peek(Log::is_cleaner_throttled) {
                path.log.make_durable(false).await?;
            }
        };
        self.moves.clear();
        self.keys.clear();
        self.unreadable.clear();
        self.trims.clear();
        (self.stager, self.weight) = (Stager::new(self.geometry.block_bytes as usize), 0);
        Ok(is_complete)
    }

    /// Locks the keys whose records are still the latest, and returns what is to be logged.
    async fn lock(&self, path: &WritePath) -> VecDeque<NewRecord> {
        let (mut records, mut removals) = (VecDeque::with_capacity(self.moves.len()), Vec::new());
        let mut pools = BTreeMap::new();
        for Move { action, stored, hash, key } in &self.moves {
            let old = &stored.header;
            let key = Key { pool: old.pool, bytes: &self.keys[key.clone()], hash: *hash };
            let Some((claim, last)) = path.claims.lock_if_latest(key, stored).await else {
                continue;
            };
            let ask = || path.log.peek(|log| (log.is_cleared(old.pool), log.is_ordered(old.pool)));
            let (is_cleared, is_ordered) = *pools.entry(old.pool).or_insert_with(ask);
            let reason = match action {
                Action::Copy(staged) if !is_cleared => {
                    let copy =
                        Record { header: *old, key: key.bytes }.moved(stored.place, &self.geometry);
                    let (header, staged) = (copy.header, staged.clone());
                    records.push_back(NewRecord::Key { claim, header, staged, last, reason: None });
                    continue;
                }
                Action::Evict if !is_cleared => {
                    trace::evicting(Some(key.bytes));
                    reached("a large value is evicted", || old.large.is_some());
                    Reason::Evicted
                }
                _ if is_cleared || old.pool == CHUNK_POOL => Reason::Discarded,
                _ => Reason::Expired(old.expiry_ms),
            };
            reached("a relocation loses to a clear", || matches!(action, Action::Copy(_)));
            reached("a cleared record is swept", || is_cleared);
            if old.large.is_some() || is_ordered {
                // Only a record of its own can let go of chunks, or name the key for an order.
                reached("the cleaner takes a key out of an order", || is_ordered);
                let (pool, replaces, releases) = (old.pool, Some(stored.place), old.large);
                let header = Header {
                    pool,
                    replaces,
                    releases,
                    changes_order: !is_cleared,
                    ..Header::empty(Kind::Tombstone)
                };
                let staged = Staged::alone(&self.geometry, &Record { header, key: key.bytes }, &[]);
                records.push_back(NewRecord::Key {
                    claim,
                    header,
                    staged,
                    last,
                    reason: Some(reason),
                });
            } else {
                let fingerprint = path.volume.fingerprint(key.hash);
                let entry = RemovedEntry { fingerprint, record: stored.place, pool: old.pool };
                removals.push(Removal { entry, exclusion: Exclusion::Claim(claim, last), reason });
            }
        }
        for &(fingerprint, place) in &self.unreadable {
            let Some(quarantine) = path.claims.quarantine(fingerprint, place.address, 0) else {
                continue;
            };
            if path.volume.budget.is_cache() {
                let entry = RemovedEntry { fingerprint, record: place, pool: UNKNOWN_POOL };
                removals.push(Removal {
                    entry,
                    exclusion: Exclusion::Quarantine(quarantine),
                    reason: Reason::Discarded,
                });
            } else {
                records.push_back(NewRecord::Lost { fingerprint, place, quarantine });
            }
        }
        if !removals.is_empty() {
            records.push_back(NewRecord::Removals(removals));
        }
        records.extend(self.trims.iter().map(|&chunk| NewRecord::Trim(chunk)));
        records
    }
}

/// Logs `records` in as few groups as the segments allow. Returns whether all found space, or `None`
/// if the caller has to lock those that are left again.
async fn log_records(
    path: &WritePath,
    mailbox: &Mailbox,
    records: &mut VecDeque<NewRecord>,
    priority: SpacePriority,
) -> Result<Option<bool>> {
    let geometry = &path.volume.geometry;
    let usual_room = geometry.usual_commit_bytes() - geometry.commit_header_bytes();
    let (mut room, mut is_complete) = (usual_room, true);
    while !records.is_empty() {
        let mut summary = GroupSummary::new(Stream::Cold);
        summary.make_divisible();
        for record in records.iter() {
            if summary.records() > 0 && summary.bytes() + record.bytes(geometry) > room {
                break;
            }
            record.add_to(&mut summary, geometry);
        }
        preemption_point().await;
        match path.log.with(|log| log.reserve_for_cleaner(&summary, priority, mailbox.notifier())) {
            Ok(slot) => {
                preemption_point().await;
                let count = summary.records() as usize;
                let mut writer = GroupWriter::new(path, slot, summary);
                records.drain(..count).for_each(|record| record.publish(path, &mut writer));
                let group = writer.finish(Vec::new());
                path.log.with(|log| log.fill(group));
                room = usual_room;
            }
            Err(CleanerDenial::Split(rest)) => room = rest,
            Err(CleanerDenial::Retry) => return Ok(None),
            Err(CleanerDenial::Failed(error)) => return Err(error),
            Err(CleanerDenial::NoSpace) => {
                // The list of removals is short, and may fit where the first record did not.
                records.pop_front();
                records.retain(|record| matches!(record, NewRecord::Removals(_)));
                is_complete = false;
            }
        }
    }
    Ok(Some(is_complete))
}

/// What keeps other writers away from a record that is being removed.
enum Exclusion {
    /// With the number of the key's last record.
    Claim(KeyClaim, Sequence),
    Quarantine(Box<Quarantine>),
}

/// Why the cleaner drops a record.
#[derive(Clone, Copy)]
enum Reason {
    /// The record expired at this time.
    Expired(u64),
    Evicted,
    /// The record was cleared, is an orphaned chunk or is unreadable.
    Discarded,
}

impl Reason {
    fn author(self) -> Author {
        if matches!(self, Self::Evicted) { Author::Eviction } else { Author::Cleaner }
    }

    /// Counts the record whose removal `writer` has just published. No snapshot holds an evicted
    /// record, or a cache could not make room.
    fn account(self, path: &WritePath, writer: &mut GroupWriter<'_>) {
        let (count, needed_before_ms) = match self {
            Self::Expired(expiry_ms) => (Count::Expired, expiry_ms),
            Self::Evicted => (Count::Evicted, 0),
            Self::Discarded => return,
        };
        path.volume.counters.add(count, 1);
        writer.needed_before(needed_before_ms);
    }
}

struct Removal {
    entry: RemovedEntry,
    exclusion: Exclusion,
    reason: Reason,
}

/// A record that is ready for a slot.
enum NewRecord {
    /// A copy, or a tombstone with its reason.
    Key {
        claim: KeyClaim,
        header: Header,
        staged: Staged,
        last: Sequence,
        reason: Option<Reason>,
    },
    /// The copy of a held record, with that record's fingerprint and place.
    Held {
        header: Header,
        key: Vec<u8>,
        staged: Staged,
        old: (u64, RecordRef),
    },
    Removals(Vec<Removal>),
    Lost {
        fingerprint: u64,
        place: RecordRef,
        quarantine: Box<Quarantine>,
    },
    Trim(Chunk),
}

impl NewRecord {
    fn bytes(&self, geometry: &Geometry) -> usize {
        if let Self::Key { claim, header, .. } = self {
            return geometry.to_grains(header.record_bytes(claim.key().bytes.len()));
        }
        let mut summary = GroupSummary::new(Stream::Cold);
        self.add_to(&mut summary, geometry);
        summary.bytes()
    }

    fn add_to(&self, summary: &mut GroupSummary, geometry: &Geometry) {
        match self {
            Self::Key { claim, header, last, .. } => {
                summary
                    .add_key_record(&Record { header: *header, key: claim.key().bytes }, geometry);
                summary.follow(*last);
            }
            Self::Held { header, key, .. } => {
                summary.add_record(&Record { header: *header, key }, geometry)
            }
            Self::Removals(removals) => {
                let value_bytes = (removals.len() * RemovedEntry::BYTES) as u32;
                let header = Header { value_bytes, ..Header::empty(Kind::Removals) };
                summary.add_record(&Record { header, key: &[] }, geometry);
                for Removal { entry, exclusion, .. } in removals {
                    summary.add_removal(*entry, geometry);
                    if let Exclusion::Claim(_, last) = exclusion {
                        summary.follow(*last);
                    }
                }
            }
            Self::Lost { fingerprint, place, .. } => {
                summary.add_key_record(&lost_record(*place, &fingerprint.to_le_bytes()), geometry);
            }
            Self::Trim(chunk) => {
                add_catalog_record(summary, &CatalogRecord::Trimmed(*chunk), geometry)
            }
        }
    }

    fn publish(self, path: &WritePath, writer: &mut GroupWriter<'_>) {
        let counters = &path.volume.counters;
        match self {
            Self::Key { claim, header, staged, reason, .. } => {
                if header.kind == Kind::Value {
                    counters
                        .add(Count::RelocatedBytes, header.record_bytes(claim.key().bytes.len()));
                }
                writer.key_record(
                    claim,
                    (header, staged),
                    reason.map_or(Author::Cleaner, Reason::author),
                    false,
                );
                reason.inspect(|reason| reason.account(path, writer));
            }
            Self::Held { header, key, staged, old } => {
                counters.add(Count::RelocatedBytes, header.record_bytes(key.len()));
                writer.held_copy(Record { header, key: &key }, staged, old);
            }
            Self::Removals(removals) => {
                writer.removal_list(removals.iter().map(|removal| removal.entry));
                for Removal { entry, exclusion, reason } in removals {
                    match exclusion {
                        Exclusion::Claim(claim, _) => {
                            writer.removal(entry, Some(claim), reason.author());
                            reason.account(path, writer);
                        }
                        Exclusion::Quarantine(quarantine) => {
                            reached("an unreadable record is evicted", || true);
                            writer.removal(entry, None, Author::Eviction);
                            writer.quarantine(quarantine);
                        }
                    }
                }
            }
            Self::Lost { fingerprint, place, quarantine } => {
                reached("an unreadable record is cleaned", || true);
                writer.lost(fingerprint, place);
                writer.quarantine(quarantine);
            }
            Self::Trim(chunk) => writer.catalog_record(CatalogRecord::Trimmed(chunk)),
        }
    }
}
