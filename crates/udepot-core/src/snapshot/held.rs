//! The *held* records: those that have left the index, and that a snapshot still needs.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use hashbrown::HashTable;
use slab::Slab;
use udepot_log::record::RecordRef;
use udepot_log::{Address, Geometry, HeldBytes, SegmentId};

/// A held record in memory: its entry, its slots in the table and in its owner's list, and slack.
const RESIDENT_RECORD_BYTES: u64 = 64;

#[derive(Clone, Copy)]
pub(super) struct Held {
    pub(super) fingerprint: u64,
    pub(super) place: RecordRef,
    pub(super) pool: u32,
    /// The record is seen by the snapshots from `birth` to `owner`, which is the newest to need it.
    pub(super) birth: u64,
    pub(super) owner: u64,
}

impl Held {
    pub(super) fn is_seen_by(&self, snapshot: u64) -> bool {
        (self.birth..=self.owner).contains(&snapshot)
    }
}

/// How many held records a segment has, and what their copies would take.
#[derive(Clone, Copy, Default)]
struct Share {
    records: u32,
    bytes: u32,
}

/// Each record keeps its *slot* for as long as it is held.
pub(super) struct HeldRecords {
    geometry: Geometry,
    records: Slab<Held>,
    by_fingerprint: HashTable<u32>,
    segments: BTreeMap<SegmentId, Share>,
    bytes: u64,
}

/// A fingerprint has only low bits, and the table also uses the highest.
fn spread(fingerprint: u64) -> u64 {
    fingerprint.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl HeldRecords {
    pub(super) fn new(geometry: Geometry) -> Self {
        let (records, by_fingerprint, segments) = Default::default();
        Self { geometry, records, by_fingerprint, segments, bytes: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// What the records take on the device.
    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn resident_bytes(&self) -> u64 {
        self.records.len() as u64 * RESIDENT_RECORD_BYTES
    }

    pub(super) fn bytes_by_segment(&self) -> HeldBytes {
        self.segments.iter().map(|(&segment, share)| (segment, share.bytes)).collect()
    }

    pub(super) fn count_in(&self, segment: SegmentId) -> u32 {
        self.segments.get(&segment).map_or(0, |share| share.records)
    }

    /// No slot lies beyond this.
    pub(super) fn slots(&self) -> u32 {
        self.records.capacity() as u32
    }

    pub(super) fn get(&self, slot: u32) -> Option<&Held> {
        self.records.get(slot as usize)
    }

    pub(super) fn set_owner(&mut self, slot: u32, owner: u64) {
        self.records[slot as usize].owner = owner;
    }

    /// The records with this fingerprint, and their slots.
    #[inline]
    pub(super) fn with_fingerprint(&self, fingerprint: u64) -> impl Iterator<Item = (u32, &Held)> {
        let slots = self.by_fingerprint.iter_hash(spread(fingerprint));
        let records = slots.map(|&slot| (slot, &self.records[slot as usize]));
        records.filter(move |(_, held)| held.fingerprint == fingerprint)
    }

    #[inline]
    pub(super) fn find(&self, fingerprint: u64, address: Address) -> Option<(u32, Held)> {
        let found =
            self.with_fingerprint(fingerprint).find(|(_, one)| one.place.address == address);
        found.map(|(slot, held)| (slot, *held))
    }

    pub(super) fn insert(&mut self, held: Held) -> u32 {
        let slot = self.records.insert(held) as u32;
        let hash = |&slot: &u32| spread(self.records[slot as usize].fingerprint);
        self.by_fingerprint.insert_unique(hash(&slot), slot, hash);
        self.count(held.place, true);
        slot
    }

    pub(super) fn remove(&mut self, slot: u32) {
        let Held { fingerprint, place, .. } = self.records.remove(slot as usize);
        let entry = self.by_fingerprint.find_entry(spread(fingerprint), |&other| other == slot);
        entry.expect("a held record is in the table").remove();
        self.count(place, false);
    }

    /// Notes that the cleaner has copied a record.
    pub(super) fn relocate(&mut self, slot: u32, address: Address) {
        let old = self.records[slot as usize].place;
        self.records[slot as usize].place.address = address;
        self.count(old, false);
        self.count(RecordRef { address, ..old }, true);
    }

    /// A held copy takes up to a grain more than its original.
    fn count(&mut self, place: RecordRef, is_added: bool) {
        let geometry = &self.geometry;
        let bytes = geometry.live_bytes(place.footprint + geometry.grain_bytes) as u32;
        match (self.segments.entry(geometry.location(place.address).segment), is_added) {
            (entry, true) => {
                let share = entry.or_default();
                *share = Share { records: share.records + 1, bytes: share.bytes + bytes };
                self.bytes += u64::from(bytes);
            }
            (Entry::Occupied(mut entry), false) => {
                let share = entry.get_mut();
                *share = Share { records: share.records - 1, bytes: share.bytes - bytes };
                self.bytes -= u64::from(bytes);
                if share.records == 0 {
                    entry.remove();
                }
            }
            (Entry::Vacant(_), false) => unreachable!("a held record is counted in its segment"),
        }
    }
}
