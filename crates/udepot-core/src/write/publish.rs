//! Completing the records of a group that has its slot, and publishing each to its key's claim.

use std::sync::Arc;

use udepot_log::catalog_record::CatalogRecord;
use udepot_log::record::{Header, Kind, Record, RecordRef, RemovedEntry};
use udepot_log::stamp::Stamp;
use udepot_log::{CHUNK_POOL, Effect, Geometry, Location, Sequence};

use super::WritePath;
use crate::Result;
use crate::log::{FilledGroup, GroupSummary, Outcome, Reply, Slot, stamp_record};
use crate::pending::{Author, Change, KeyClaim, Quarantine, Role, Staged};
use crate::trace;
use crate::volume::{Count, Key, OrderChange, PoolCell, Stored};

/// Adds a catalog record to a group that has no slot yet.
pub(super) fn add_catalog_record(
    summary: &mut GroupSummary,
    record: &CatalogRecord,
    geometry: &Geometry,
) {
    summary.add_record(
        &Record { header: Header::new(Kind::Catalog, &record.encode()), key: &[] },
        geometry,
    );
    summary.add_effect(&record.clone().into(), geometry);
}

/// The record that stands in for the unreadable one at `place`. Its key is the fingerprint.
pub(super) fn lost_record(place: RecordRef, fingerprint: &[u8; 8]) -> Record<'_> {
    Record {
        header: Header { replaces: Some(place), ..Header::empty(Kind::Lost) },
        key: fingerprint,
    }
}

/// Fills one slot. It must be given exactly the records of the group's summary, in the same order.
pub(super) struct GroupWriter<'a> {
    path: &'a WritePath,
    group: FilledGroup,
    next: Sequence,
    at: Location,
    /// Users' puts, their deletes, and the bytes of both.
    counts: [usize; 3],
}

impl<'a> GroupWriter<'a> {
    #[inline]
    pub(super) fn new(path: &'a WritePath, slot: Slot, summary: GroupSummary) -> Self {
        let changes = Vec::with_capacity(summary.changes() as usize);
        Self {
            path,
            group: FilledGroup {
                slot,
                changes,
                delta: summary.into_delta(),
                ..FilledGroup::default()
            },
            next: slot.first,
            at: slot.at,
            counts: [0; 3],
        }
    }

    /// Logs a key's next record, and unlocks the key. Returns the record's number.
    #[inline]
    pub(super) fn key_record(
        &mut self,
        mut claim: KeyClaim,
        (header, mut staged): (Header, Staged),
        author: Author,
        is_cached: bool,
    ) -> Sequence {
        let (volume, key) = (&*self.path.volume, claim.key());
        let mut record = Record { header, key: key.bytes };
        let at = self.place(&mut record, &mut staged);
        let effect = Effect::of(&record, volume.fingerprint(key.hash), &volume.geometry, at);
        let (header, key_bytes) = (record.header, key.bytes.len());
        let new = effect.adds.map(|place| (Stored { header, place }, staged));
        if author == Author::User && !header.is_leaf {
            self.counts[usize::from(header.kind != Kind::Value)] +=
                usize::from(key.pool != CHUNK_POOL);
            self.counts[2] += key_bytes + header.value_bytes as usize;
        }
        self.announce(key, author, new.as_ref().filter(|_| is_cached));
        claim.publish(header.sequence, new, author);
        let role = OrderChange::of(&header).map_or(Role::Plain, Role::Ordered);
        self.group.changes.push(Change { role, ..Change::new(effect, Some(claim)) });
        header.sequence
    }

    /// Logs records that replace nothing and have no claims, each with its value and its fingerprint.
    /// They fill the whole slot, which has `bytes`.
    pub(super) fn new_records<'r>(
        &mut self,
        records: impl Iterator<Item = (Record<'r>, &'r [u8], u64)>,
        bytes: usize,
    ) {
        let (volume, generation) = (&*self.path.volume, self.group.slot.generation);
        let staged = Staged::whole_commit(&volume.geometry, bytes, |mut rest| {
            for (mut record, value, fingerprint) in records {
                record.header.sequence = self.next;
                let padded = volume.geometry.to_grains(record.bytes());
                let into =
                    rest.split_off_mut(..padded).expect("the slot was sized for the records");
                record.encode(value, volume.salt, generation, self.at, into);
                let effect = Effect::of(&record, fingerprint, &volume.geometry, self.at);
                self.group.changes.push(Change::new(effect, None));
                (self.next.0, self.at) = (self.next.0 + 1, self.at.plus(padded));
            }
        });
        self.group.add_piece(&staged);
    }

    /// Tells transactions of a key's next record. The key is still locked, so they hear of its records
    /// in order. All keys of a batch are announced before any is published, or a transaction could
    /// read the new state of one and the old state of another.
    #[inline]
    pub(super) fn announce(
        &self,
        key: Key<'_>,
        author: Author,
        to_cache: Option<&(Stored, Staged)>,
    ) {
        self.path.write_cache.update(key, to_cache);
        if author != Author::Cleaner {
            self.path.watches.note_write(key.hash);
        }
    }

    /// Logs a list of entries that leave the index. The caller then [publishes](Self::removal) each.
    pub(super) fn removal_list(&mut self, entries: impl Iterator<Item = RemovedEntry>) {
        let mut value = Vec::new();
        entries.for_each(|entry| entry.encode(&mut value));
        self.keyless(Record { header: Header::new(Kind::Removals, &value), key: &[] }, &value);
    }

    /// Publishes one entry of the last list, and unlocks its key if that is known.
    pub(super) fn removal(
        &mut self,
        entry: RemovedEntry,
        mut claim: Option<KeyClaim>,
        author: Author,
    ) {
        if let Some(claim) = &mut claim {
            self.announce(claim.key(), author, None);
            claim.publish(Sequence(self.next.0 - 1), None, author);
        }
        self.group.changes.push(Change::new(entry.into(), claim));
    }

    /// Says of the last change that only snapshots from before `time_ms` need what it removes.
    pub(super) fn needed_before(&mut self, time_ms: u64) {
        self.group.changes.last_mut().expect("a change was added").needed_before_ms = time_ms;
    }

    /// Logs the copy of a record that snapshots hold, which is filed under `fingerprint` at `old`.
    pub(super) fn held_copy(
        &mut self,
        mut record: Record<'_>,
        mut staged: Staged,
        (fingerprint, old): (u64, RecordRef),
    ) {
        let at = self.place(&mut record, &mut staged);
        let (removes, adds) = (Some(old), Some(record.place(&self.path.volume.geometry, at)));
        let effect =
            Effect { fingerprint, pool: record.header.pool, removes, adds, ..Effect::default() };
        self.group.changes.push(Change { role: Role::HeldCopy, ..Change::new(effect, None) });
    }

    /// Logs the stand-in for the unreadable record at `place`.
    pub(super) fn lost(&mut self, fingerprint: u64, place: RecordRef) {
        let key = fingerprint.to_le_bytes();
        let record = lost_record(place, &key);
        let at = self.keyless(record, &[]);
        let effect = Effect::of(&record, fingerprint, &self.path.volume.geometry, at);
        self.group.changes.push(Change::new(effect, None));
    }

    /// Keeps `quarantine` until the last change is applied, which removes an unreadable record.
    #[cold]
    pub(super) fn quarantine(&mut self, quarantine: Box<Quarantine>) {
        // The record may have been that of any key with its fingerprint.
        self.path.write_cache.clear();
        let change = self.group.changes.last_mut().expect("a change was added");
        if change.claim.is_some() || change.effect.adds.is_none() {
            trace::evicting(None);
        }
        change._quarantine = Some(quarantine);
    }

    /// Logs the stamp that starts an entry from the leader.
    pub(super) fn stamp(&mut self, stamp: &Stamp) {
        let value = stamp.encode();
        self.keyless(stamp_record(&value), &value);
    }

    pub(super) fn catalog_record(&mut self, record: CatalogRecord) {
        let value = record.encode();
        self.keyless(Record { header: Header::new(Kind::Catalog, &value), key: &[] }, &value);
        self.group.changes.push(Change::new(record.into(), None));
    }

    /// Logs a change to a pool, and returns the pool.
    pub(super) fn pool_record(&mut self, record: CatalogRecord) -> Arc<PoolCell> {
        let pool = self.path.pools.decide(&record);
        self.catalog_record(record);
        self.group.changes.last_mut().expect("a change was added").pool = Some(pool.clone());
        pool
    }

    /// The complete group. The log sends `replies` once it is applied.
    #[inline]
    pub(super) fn finish(self, replies: Vec<(Reply, Result<Outcome>)>) -> FilledGroup {
        for (count, amount) in
            [Count::Puts, Count::Deletes, Count::PutBytes].into_iter().zip(self.counts)
        {
            if amount > 0 {
                self.path.volume.counters.add(count, amount);
            }
        }
        FilledGroup { replies, ..self.group }
    }

    /// Logs a record that belongs to no claim.
    fn keyless(&mut self, mut record: Record<'_>, value: &[u8]) -> Location {
        let mut staged = Staged::alone(&self.path.volume.geometry, &record, value);
        self.place(&mut record, &mut staged)
    }

    /// Numbers the record, and writes its header for the next place in the slot.
    #[inline]
    fn place(&mut self, record: &mut Record<'_>, staged: &mut Staged) -> Location {
        let (volume, at, generation) = (&*self.path.volume, self.at, self.group.slot.generation);
        record.header.sequence = self.next;
        staged.complete(&volume.geometry, record, |into| {
            record.encode_head(volume.salt, generation, at, into)
        });
        self.group.add_piece(staged);
        self.next.0 += 1;
        self.at = at.plus(volume.geometry.to_grains(record.bytes()));
        at
    }
}
