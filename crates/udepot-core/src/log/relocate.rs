//! Deciding the cleaner's writes. Each happens only if its record is still the key's latest.

use std::ops::Range;

use udepot_log::record::{Forgotten, Header, Kind, Record, Replaced};
use udepot_log::{Claimant, Stream};

use super::Log;
use super::flights::{FlightId, Knowledge};
use crate::trace::reached;
use crate::volume::{Count, Key, Stored};

/// What to do with one entry of the index.
pub(crate) enum Move {
    /// Write the record again. Its key and value are in the batch's bytes.
    Copy { stored: Stored, hash: u64, key: Range<usize>, value: Range<usize> },
    /// Drop it, since it has expired.
    Forget { stored: Stored, hash: u64, key: Range<usize> },
    /// Its record is unreadable. Keep it, so that its key is an error and not a miss.
    Condemn { fingerprint: u64, place: Replaced },
}

#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) moves: Vec<Move>,
    pub(crate) bytes: Vec<u8>,
    /// How much log it will take.
    pub(crate) weight: usize,
}

impl Log {
    /// Logs a batch in the cold stream. Returns false if some of it found no space.
    pub(crate) fn relocate(&mut self, batch: &Batch, claimant: Claimant) -> bool {
        let mut expired = Vec::new();
        let mut complete = true;
        for step in &batch.moves {
            match step {
                Move::Copy { stored, hash, key, value } => {
                    let key = Key { bytes: &batch.bytes[key.clone()], hash: *hash };
                    let Some(flight) = self.claim(key, stored) else { continue };
                    let version = Some(stored.header.version());
                    let header = Header { version, replaces: Some(stored.place), ..stored.header };
                    let record = Record { header, key: key.bytes };
                    complete = complete && self.has_room(claimant, &record);
                    if complete {
                        self.append_for_key(
                            Stream::Cold,
                            flight,
                            record,
                            &batch.bytes[value.clone()],
                        );
                        self.volume.counters.add(Count::RelocatedBytes, record.bytes());
                    }
                    self.flights.release(flight);
                }
                Move::Forget { stored, hash, key } => {
                    let key = Key { bytes: &batch.bytes[key.clone()], hash: *hash };
                    let item = Forgotten {
                        fingerprint: self.volume.fingerprint(*hash),
                        record: stored.place,
                    };
                    expired.extend(self.claim(key, stored).map(|flight| (flight, item)));
                }
                Move::Condemn { fingerprint, place } => {
                    complete = complete && self.condemn(claimant, *fingerprint, *place);
                }
            }
        }
        complete &= expired.is_empty() || self.forget(claimant, &expired);
        expired.into_iter().for_each(|(flight, _)| self.flights.release(flight));
        if self.draft.as_ref().is_some_and(|draft| draft.commit.stream == Stream::Cold) {
            self.submit_draft();
        }
        self.decide_queued();
        complete
    }

    fn has_room(&self, claimant: Claimant, record: &Record<'_>) -> bool {
        let opens = self.opens_segment(Stream::Cold, record.bytes());
        self.space.admits(claimant, opens, self.most_keys())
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
        if !is_latest {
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

    fn forget(&mut self, claimant: Claimant, expired: &[(FlightId, Forgotten)]) -> bool {
        let mut value = Vec::with_capacity(expired.len() * Forgotten::BYTES);
        expired.iter().for_each(|(_, item)| item.encode(&mut value));
        let mut record = Record { header: Header::new(Kind::Forget, &value), key: &[] };
        if !self.has_room(claimant, &record) {
            return false;
        }
        self.append(Stream::Cold, &mut record, &value);
        expired.iter().for_each(|&(flight, item)| self.attach_for_key(flight, item.into(), None));
        self.volume.counters.add(Count::Expired, expired.len());
        true
    }

    fn condemn(&mut self, claimant: Claimant, fingerprint: u64, place: Replaced) -> bool {
        // A write in flight may have read the record while it was whole, and be replacing it.
        let is_contested =
            self.flights.hashes().any(|hash| self.volume.fingerprint(hash) == fingerprint);
        if is_contested || !self.volume.is_indexed(fingerprint, place.address) {
            return true;
        }
        let header = Header { replaces: Some(place), ..Header::new(Kind::Lost, &[]) };
        let mut record = Record { header, key: &fingerprint.to_le_bytes() };
        if !self.has_room(claimant, &record) {
            return false;
        }
        reached("an unreadable record is cleaned", || true);
        let at = self.append(Stream::Cold, &mut record, &[]);
        self.attach(self.volume.effect(fingerprint, &record, at), None);
        self.condemned.push((fingerprint, self.volume.geometry.location(place.address)));
        true
    }
}
