//! Deciding the cleaner's writes. Each happens only if its record is still the key's latest.

use std::ops::Range;

use udepot_log::catalog_record::CatalogRecord;
use udepot_log::large::Chunk;
use udepot_log::record::{Header, Kind, Record, RecordRef, RemovedEntry};
use udepot_log::{Address, CHUNK_POOL, Effect, SpacePriority, Stream, UNKNOWN_POOL};

use super::Log;
use super::flights::{FlightId, Knowledge};
use crate::trace::{self, reached};
use crate::volume::{Count, Key, Stored};

/// What to do with one entry of the index.
pub(crate) enum Move {
    /// Write the record again. Its key and value are in the cargo's bytes.
    Copy { stored: Stored, hash: u64, key: Range<usize>, value: Range<usize> },
    /// Drop it, since it has expired, was cleared, or is a chunk that nothing holds.
    Forget { stored: Stored, hash: u64, key: Range<usize> },
    /// Drop it although it is live, as a cache may.
    Evict { stored: Stored, hash: u64, key: Range<usize> },
    /// Its record is unreadable. A store keeps it, so that its key is an error and not a miss.
    Condemn { fingerprint: u64, place: RecordRef },
}

/// Moves that are decided together.
#[derive(Default)]
pub(crate) struct Cargo {
    pub(crate) moves: Vec<Move>,
    pub(crate) bytes: Vec<u8>,
    /// The values that the moves leave without this chunk and those after it.
    pub(crate) trims: Vec<Chunk>,
    /// How much log it will take.
    pub(crate) weight: usize,
}

impl Cargo {
    pub(crate) fn keep(&mut self, bytes: &[u8]) -> Range<usize> {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }
}

impl Log {
    /// Whether a record with this pool id was cleared or dropped, by what has been decided.
    pub(crate) fn is_cleared(&self, pool: u32) -> bool {
        pool != CHUNK_POOL && self.catalog.pool(pool).is_none()
    }

    /// Logs moves in the cold stream. Returns false if some found no space.
    pub(crate) fn relocate(&mut self, cargo: &Cargo, priority: SpacePriority) -> bool {
        let mut forgotten = Vec::new();
        let mut complete = true;
        for step in &cargo.moves {
            let (stored, hash, key, value) = match step {
                Move::Copy { stored, hash, key, value } => (stored, *hash, key, Some(value)),
                Move::Forget { stored, hash, key } | Move::Evict { stored, hash, key } => {
                    (stored, *hash, key, None)
                }
                Move::Condemn { fingerprint, place } => {
                    complete = complete && self.condemn(priority, *fingerprint, *place);
                    continue;
                }
            };
            let (old, replaces) = (stored.header, Some(stored.place));
            let key = Key { pool: old.pool, bytes: &cargo.bytes[key.clone()], hash };
            let Some(flight) = self.claim(key, stored) else { continue };
            let is_cleared = self.is_cleared(old.pool);
            let is_evicted = matches!(step, Move::Evict { .. }) && !is_cleared;
            if is_evicted {
                trace::evicting(Some(key.bytes));
                reached("a large value is evicted", || old.large.is_some());
            }
            reached("a relocation loses to a clear", || is_cleared && value.is_some());
            let (header, value) = match value.filter(|_| !is_cleared) {
                Some(value) => {
                    let version = Some(old.version());
                    (
                        Header { version, replaces, releases: None, ..old },
                        &cargo.bytes[value.clone()],
                    )
                }
                // Only a record of its own can let go of the chunks.
                None if old.large.is_some() => {
                    let tombstone = Header::new(Kind::Tombstone, &[]);
                    (Header { pool: old.pool, replaces, releases: old.large, ..tombstone }, &[][..])
                }
                None => {
                    let fingerprint = self.volume.fingerprint(hash);
                    forgotten.push((
                        flight,
                        RemovedEntry { fingerprint, record: stored.place, pool: old.pool },
                        is_evicted,
                    ));
                    continue;
                }
            };
            let record = Record { header, key: key.bytes };
            complete = complete && self.has_room(priority, record.bytes());
            if complete {
                self.append_for_key(Stream::Cold, flight, record, value);
                match header.kind {
                    Kind::Value => self.volume.counters.add(Count::RelocatedBytes, record.bytes()),
                    _ => self.note_forgotten(flight, old.pool, is_evicted),
                }
            }
            self.flights.release(flight);
        }
        complete &= forgotten.is_empty() || self.forget(priority, &forgotten);
        forgotten.into_iter().for_each(|(flight, ..)| self.flights.release(flight));
        for &chunk in &cargo.trims {
            let catalog_record = CatalogRecord::Trimmed(chunk);
            complete = complete && self.has_room(priority, self.note_bytes(&catalog_record));
            if complete {
                self.append_note(Stream::Cold, catalog_record);
            }
        }
        if self.draft.as_ref().is_some_and(|draft| draft.commit.stream == Stream::Cold) {
            self.submit_draft();
        }
        self.decide_queued();
        complete
    }

    /// What sweeps and the reaper may take. They free no segment by themselves, so that is what a
    /// put may, unless the segments are fuller than a store lets them get.
    pub(crate) fn sweeper(&self) -> SpacePriority {
        let is_overfull = self.usage.bytes() > self.usage_table.geometry().usable_bytes();
        if is_overfull || self.volume.budget.is_cache() {
            SpacePriority::Delete
        } else {
            SpacePriority::Put
        }
    }

    pub(crate) fn has_room_to_sweep(&self) -> bool {
        self.space.admits(self.sweeper(), true, self.most_entries())
    }

    fn note_forgotten(&mut self, flight: FlightId, pool: u32, is_evicted: bool) {
        if is_evicted {
            // Readers can see it, as they can a delete.
            self.flights[flight].last_visible = self.last;
            return self.volume.counters.add(Count::Evicted, 1);
        }
        reached("a cleared record is swept", || self.is_cleared(pool));
        self.volume.counters.add(Count::Expired, self.catalog.pool(pool).is_some().into());
    }

    fn has_room(&self, priority: SpacePriority, bytes: usize) -> bool {
        self.space.admits(priority, self.opens_segment(Stream::Cold, bytes), self.most_entries())
    }

    /// Holds the key's flight, if `stored` is the key's latest record.
    fn claim(&mut self, key: Key<'_>, stored: &Stored) -> Option<FlightId> {
        let address = stored.place.address;
        let flight = self.flights.find(key);
        let is_latest = match flight.map(|flight| &self.flights[flight].knowledge) {
            Some(Knowledge::Known(known)) => {
                known.is_some_and(|known| known.place.address == address)
            }
            _ => self.volume.is_indexed(self.volume.fingerprint(key.hash), address),
        };
        if !is_latest || self.is_condemned(address) {
            reached("a relocation loses to a user's write", || true);
            reached("the cleaner passes a record whose overwrite is not durable", || {
                flight.is_some_and(|flight| self.flights[flight].last > self.durable.sequence)
            });
            return None;
        }
        let known = Knowledge::Known(Some(*stored));
        let Some(flight) = flight else { return Some(self.flights.start(key, known)) };
        reached("a relocation overtakes a user's write", || true);
        self.flights.hold(flight);
        self.flights[flight].knowledge = known;
        Some(flight)
    }

    fn forget(
        &mut self,
        priority: SpacePriority,
        items: &[(FlightId, RemovedEntry, bool)],
    ) -> bool {
        if !self.append_list(priority, items.iter().map(|(_, item, _)| item)) {
            return false;
        }
        for &(flight, item, is_evicted) in items {
            self.attach_for_key(flight, item.into(), None);
            self.note_forgotten(flight, item.pool, is_evicted);
        }
        true
    }

    /// Returns whether there was room.
    fn append_list<'a>(
        &mut self,
        priority: SpacePriority,
        items: impl ExactSizeIterator<Item = &'a RemovedEntry>,
    ) -> bool {
        let mut value = Vec::with_capacity(items.len() * RemovedEntry::BYTES);
        items.for_each(|item| item.encode(&mut value));
        let mut record = Record { header: Header::new(Kind::Removals, &value), key: &[] };
        let has_room = self.has_room(priority, record.bytes());
        if has_room {
            self.append(Stream::Cold, &mut record, &value);
        }
        has_room
    }

    fn condemn(&mut self, priority: SpacePriority, fingerprint: u64, place: RecordRef) -> bool {
        // A write in flight may have read the record while it was whole, and be replacing it.
        let is_contested =
            self.flights.hashes().any(|hash| self.volume.fingerprint(hash) == fingerprint);
        if is_contested || !self.volume.is_indexed(fingerprint, place.address) {
            return true;
        }
        let effect = if self.volume.budget.is_cache() {
            let item = RemovedEntry { fingerprint, record: place, pool: UNKNOWN_POOL };
            if !self.append_list(priority, [item].iter()) {
                return false;
            }
            reached("an unreadable record is evicted", || true);
            trace::evicting(None);
            item.into()
        } else {
            let header = Header { replaces: Some(place), ..Header::new(Kind::Lost, &[]) };
            let mut record = Record { header, key: &fingerprint.to_le_bytes() };
            if !self.has_room(priority, record.bytes()) {
                return false;
            }
            reached("an unreadable record is cleaned", || true);
            let at = self.append(Stream::Cold, &mut record, &[]);
            Effect::of(&record, fingerprint, &self.volume.geometry, at)
        };
        self.attach(effect, None);
        self.note_condemned(fingerprint, place.address);
        true
    }

    /// Keeps other writes away from an unreadable record, until the one that removes it has landed.
    pub(super) fn note_condemned(&mut self, fingerprint: u64, address: Address) {
        #[cfg(feature = "plugins")]
        self.kept.clear();
        self.condemned.push((fingerprint, self.volume.geometry.location(address)));
    }

    fn is_condemned(&self, address: Address) -> bool {
        self.condemned.iter().any(|&(_, at)| at == self.volume.geometry.location(address))
    }
}
