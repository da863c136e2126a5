//! Rebuilding the index from a log that may have holes, so that the index points to each key's last
//! surviving record.
//!
//! Records are applied in the order of their sequence numbers, and each record names the record
//! that it replaces. So the index holds no more entries than it did in the running store, except
//! for keys whose deletion was lost. Where a hole breaks a key's chain of replacements, the other
//! records with the key's fingerprint are read, and their keys are compared.

use std::collections::{BTreeMap, VecDeque};

use futures_util::stream::{self, StreamExt};
use udepot_io::Driver;
use udepot_log::record::{Kind, MAX_HEADER_BYTES, Record, RemovedEntry};
use udepot_log::{Address, Location, Sequence, UNKNOWN_POOL, checksum};

use super::Reporter;
use super::history::History;
use super::walk::{Fetched, Step, Walker};
use crate::volume::{Stretch, Volume};

const READS_IN_FLIGHT: usize = 64;
/// The most comparisons that are queued before their reads are made.
const MAX_COMPARISONS: usize = 4096;

/// Identifies a key in its pool without holding the key: two independent hashes, and the key's
/// length.
#[derive(Clone, Copy, PartialEq, Eq)]
struct KeyId(u64, u32, u32);

impl KeyId {
    fn of(volume: &Volume, Record { header, key }: &Record<'_>) -> Self {
        let pool = if header.kind == Kind::Lost { UNKNOWN_POOL } else { header.pool };
        Self(volume.key(pool, key).hash, checksum(key) ^ pool, key.len() as u32)
    }
}

/// The change that a record, or one item of a [`Kind::Removals`] record, makes to the index.
#[derive(Clone, Copy)]
struct Change {
    number: Sequence,
    kind: Kind,
    fingerprint: u64,
    /// Set only if the log has holes and the record has a key.
    key_id: Option<KeyId>,
    adds: Option<Address>,
    removes: Option<Address>,
}

pub(super) struct Rebuild<'a> {
    volume: &'a Volume,
    driver: &'a Driver,
    history: &'a mut History,
    has_holes: bool,
    /// Queued comparisons. Each pairs a change whose chain of replacements is broken with an entry
    /// that may belong to the same key.
    comparisons: Vec<(Address, Change)>,
}

impl<'a> Rebuild<'a> {
    pub(super) fn new(volume: &'a Volume, driver: &'a Driver, history: &'a mut History) -> Self {
        let has_holes = history.last_hole(|_| true).0 > 0;
        Self { volume, driver, history, has_holes, comparisons: Vec::new() }
    }

    /// Applies the records of the `tail`. Returns the net number of entries that the records after
    /// `cut` add.
    pub(super) async fn run(
        mut self,
        tail: &[Stretch],
        cut: Sequence,
        reporter: &mut Reporter<'_>,
    ) -> i64 {
        // This is a merge of the segments by sequence number. Each segment is keyed by the lowest
        // number that it may still yield. Only segments that were open at the same time hold
        // buffered changes, and each holds only the changes from one read.
        let source = |&stretch: &Stretch| {
            ((stretch.generation, stretch.from.segment), (Walker::new(stretch), VecDeque::new()))
        };
        let (mut sources, mut added): (BTreeMap<_, _>, _) = (tail.iter().map(source).collect(), 0);
        while let Some(((lowest, segment), (mut walker, mut changes))) = sources.pop_first() {
            if changes.is_empty() {
                let bytes = walker.read(self.volume, self.driver).await;
                walker.parse(self.volume, bytes, &mut |step| match step {
                    Step::Record { record, at, value, .. } => {
                        self.gather(&record, at, value, &mut changes);
                    }
                    Step::Advanced(bytes) => reporter.advance(bytes),
                    _ => {}
                });
            }
            let limit = sources.first_key_value().map_or(Sequence(u64::MAX), |(key, _)| key.0);
            while let Some(&change) = changes.front().filter(|change| change.number <= limit) {
                changes.pop_front();
                if change.number > cut {
                    added += i64::from(change.adds.is_some()) - i64::from(change.removes.is_some());
                }
                self.apply(change);
                if self.comparisons.len() >= MAX_COMPARISONS {
                    self.remove_duplicates().await;
                }
            }
            if !changes.is_empty() || !walker.is_done() {
                let lowest = changes.front().map_or(lowest, |change| change.number);
                sources.insert((lowest, segment), (walker, changes));
            }
        }
        self.remove_duplicates().await;
        added
    }

    fn gather(
        &self,
        record: &Record<'_>,
        at: Location,
        value: Option<&[u8]>,
        changes: &mut VecDeque<Change>,
    ) {
        let (volume, number, kind) = (self.volume, record.header.sequence, record.header.kind);
        if !self.history.is_in_tail(number) {
            return;
        }
        let no_change =
            Change { number, kind, fingerprint: 0, key_id: None, adds: None, removes: None };
        match kind {
            Kind::Catalog | Kind::Held | Kind::Stamp => {}
            Kind::Removals => {
                changes.extend(RemovedEntry::decode_all(value.unwrap_or_default()).map(
                    |RemovedEntry { fingerprint, record, .. }| Change {
                        fingerprint,
                        removes: Some(record.address),
                        ..no_change
                    },
                ))
            }
            Kind::Value | Kind::Tombstone | Kind::Lost => changes.push_back(Change {
                fingerprint: volume.fingerprint_of(record),
                key_id: self.has_holes.then(|| KeyId::of(volume, record)),
                adds: (kind != Kind::Tombstone).then(|| record.place(&volume.geometry, at).address),
                removes: record.header.replaces.map(|old| old.address),
                ..no_change
            }),
        }
    }

    fn apply(&mut self, change: Change) {
        let (Volume { index, geometry, .. }, Change { fingerprint, adds, removes, .. }) =
            (self.volume, change);
        if !self.volume.is_fingerprint(fingerprint) {
            return;
        }
        let is_chained = removes.is_some_and(|old| index.remove(fingerprint, old.0));
        let others = index.get(fingerprint);
        if !is_chained && change.key_id.is_some() {
            self.comparisons.extend(others.iter().map(|&other| (Address(other), change)));
            if let Some(old) = removes.filter(|_| change.kind != Kind::Lost) {
                self.history.note_replaced(geometry.location(old), change.number);
            }
        }
        // An entry whose removal was lost may point to the same address, from an earlier generation
        // of the segment.
        if let Some(new) = adds.filter(|new| !others.contains(&new.0)) {
            index.insert(fingerprint, new.0);
        }
    }

    /// Reads the record of each queued entry. Where two entries belong to one key, removes the
    /// older entry.
    async fn remove_duplicates(&mut self) {
        let (volume, driver) = (self.volume, self.driver);
        let read = async |(other, change): (Address, Change)| {
            let key_bytes = change.key_id.map_or(0, |KeyId(.., bytes)| bytes as usize);
            (
                Fetched::read(volume, driver, other, MAX_HEADER_BYTES + key_bytes).await,
                other,
                change,
            )
        };
        let mut reads =
            stream::iter(self.comparisons.drain(..)).map(read).buffered(READS_IN_FLIGHT);
        while let Some((fetched, other, change)) = reads.next().await {
            let Some(record) = fetched.record(volume) else { continue };
            let number = record.header.sequence;
            if Some(KeyId::of(volume, &record)) == change.key_id
                && number != change.number
                && self.history.counts(number)
            {
                let older = if number < change.number { Some(other) } else { change.adds };
                older.inspect(|older| _ = volume.index.remove(change.fingerprint, older.0));
            }
        }
    }
}
