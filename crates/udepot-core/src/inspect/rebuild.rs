//! Replaying a log that may have holes into the index, which then leads to each key's last record.
//!
//! Records are applied in the order of their numbers, and each names the one that it replaces. So
//! the index holds no more than it did in the running store, but for keys whose deletion is gone.
//! Where a hole breaks a key's chain, the other entries with its fingerprint are read and compared.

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
/// The most comparisons that wait for their reads.
const MAX_RIVALS: usize = 4096;

/// Stands for a key in its pool: two independent hashes, and its length.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Identity(u64, u32, u32);

impl Identity {
    fn of(volume: &Volume, Record { header, key }: &Record<'_>) -> Self {
        let pool = if header.kind == Kind::Lost { UNKNOWN_POOL } else { header.pool };
        Self(volume.key(pool, key).hash, checksum(key) ^ pool, key.len() as u32)
    }
}

/// What a record, or one item of a list of swept keys, does to the index.
#[derive(Clone, Copy)]
struct Change {
    number: Sequence,
    kind: Kind,
    fingerprint: u64,
    /// Only if the log has holes, and the record has a key.
    identity: Option<Identity>,
    adds: Option<Address>,
    removes: Option<Address>,
}

pub(super) struct Rebuild<'a> {
    volume: &'a Volume,
    driver: &'a Driver,
    history: &'a mut History,
    has_holes: bool,
    /// Entries that may be of the same key as a change whose chain is broken.
    rivals: Vec<(Address, Change)>,
}

impl<'a> Rebuild<'a> {
    pub(super) fn new(volume: &'a Volume, driver: &'a Driver, history: &'a mut History) -> Self {
        let has_holes = history.last_hole(|_| true).0 > 0;
        Self { volume, driver, history, has_holes, rivals: Vec::new() }
    }

    /// Applies the records of the `tail`. Returns how many entries those after `cut` add in all.
    pub(super) async fn run(
        mut self,
        tail: &[Stretch],
        cut: Sequence,
        reporter: &mut Reporter<'_>,
    ) -> i64 {
        // Each segment is filed under the lowest number that it may still give. Only those that
        // were open at the same time hold changes, and only those of one read.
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
                if self.rivals.len() >= MAX_RIVALS {
                    self.compare_rivals().await;
                }
            }
            if !changes.is_empty() || !walker.is_done() {
                let lowest = changes.front().map_or(lowest, |change| change.number);
                sources.insert((lowest, segment), (walker, changes));
            }
        }
        self.compare_rivals().await;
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
        let idle =
            Change { number, kind, fingerprint: 0, identity: None, adds: None, removes: None };
        match kind {
            Kind::Catalog => {}
            Kind::Removals => {
                changes.extend(RemovedEntry::decode_all(value.unwrap_or_default()).map(
                    |RemovedEntry { fingerprint, record, .. }| Change {
                        fingerprint,
                        removes: Some(record.address),
                        ..idle
                    },
                ))
            }
            Kind::Value | Kind::Tombstone | Kind::Lost => changes.push_back(Change {
                fingerprint: volume.fingerprint_of(record),
                identity: self.has_holes.then(|| Identity::of(volume, record)),
                adds: (kind != Kind::Tombstone).then(|| record.place(&volume.geometry, at).address),
                removes: record.header.replaces.map(|old| old.address),
                ..idle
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
        if !is_chained && change.identity.is_some() {
            self.rivals.extend(others.iter().map(|&other| (Address(other), change)));
            if let Some(old) = removes.filter(|_| change.kind != Kind::Lost) {
                self.history.note_replaced(geometry.location(old), change.number);
            }
        }
        // An entry whose removal is missing may lead to the same place, in an earlier generation.
        if let Some(new) = adds.filter(|new| !others.contains(&new.0)) {
            index.insert(fingerprint, new.0);
        }
    }

    /// Of two entries for one key, removes the older.
    async fn compare_rivals(&mut self) {
        let (volume, driver) = (self.volume, self.driver);
        let read = async |(rival, change): (Address, Change)| {
            let key_bytes = change.identity.map_or(0, |Identity(.., bytes)| bytes as usize);
            (
                Fetched::read(volume, driver, rival, MAX_HEADER_BYTES + key_bytes).await,
                rival,
                change,
            )
        };
        let mut reads = stream::iter(self.rivals.drain(..)).map(read).buffered(READS_IN_FLIGHT);
        while let Some((fetched, rival, change)) = reads.next().await {
            let Some(record) = fetched.record(volume) else { continue };
            let number = record.header.sequence;
            if Some(Identity::of(volume, &record)) == change.identity
                && number != change.number
                && self.history.counts(number)
            {
                let older = if number < change.number { Some(rival) } else { change.adds };
                older.inspect(|older| _ = volume.index.remove(change.fingerprint, older.0));
            }
        }
    }
}
