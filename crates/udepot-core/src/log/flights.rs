//! The keys that have a write in flight, and what was last decided for each.
//!
//! While a key has a flight, its entry in the index changes only through that flight. So its old
//! record is read once, however many writes queue behind.

use hashbrown::HashTable;
use slab::Slab;
use smallvec::SmallVec;
use udepot_log::Sequence;

use crate::Error;
use crate::volume::{Key, Stored, Unreadable};

pub(super) type KeyBytes = SmallVec<[u8; 32]>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct FlightId(usize);

pub(crate) enum Knowledge {
    /// The key's record is being read.
    Probing,
    /// The key's record, expired or not, after every write that was decided.
    Known(Option<Stored>),
    /// The key's record, if it has one, is damaged beyond correction.
    Unreadable(Unreadable),
    /// The record could not be read.
    Failed(Error),
}

pub(super) struct Flight {
    pub(super) pool: u32,
    pub(super) key: KeyBytes,
    pub(super) hash: u64,
    pub(super) knowledge: Knowledge,
    /// The last write that was decided.
    pub(super) last: Sequence,
    /// The last of a user.
    pub(super) last_of_users: Sequence,
    /// The last of a user, or an eviction. The cleaner's others change nothing that a reader can see.
    pub(super) last_visible: Sequence,
    /// Writes that are queued or have not landed, and the probe.
    holders: u32,
}

impl Flight {
    #[inline]
    pub(super) fn key(&self) -> Key<'_> {
        Key { hash: self.hash, pool: self.pool, bytes: &self.key }
    }
}

#[derive(Default)]
pub(super) struct Flights {
    flights: Slab<Flight>,
    by_key: HashTable<usize>,
}

impl Flights {
    #[inline]
    pub(super) fn find(&self, key: Key<'_>) -> Option<FlightId> {
        self.by_key.find(key.hash, |&id| self.flights[id].key() == key).copied().map(FlightId)
    }

    /// Starts a flight, which the caller then holds.
    #[inline]
    pub(super) fn start(&mut self, key: Key<'_>, knowledge: Knowledge) -> FlightId {
        let Key { pool, bytes, hash } = key;
        let key = KeyBytes::from_slice(bytes);
        let id = self.flights.insert(Flight {
            pool,
            key,
            hash,
            knowledge,
            last: Sequence(0),
            last_of_users: Sequence(0),
            last_visible: Sequence(0),
            holders: 1,
        });
        self.by_key.insert_unique(hash, id, |&id| self.flights[id].hash);
        FlightId(id)
    }

    #[inline]
    pub(super) fn hold(&mut self, id: FlightId) {
        self[id].holders += 1;
    }

    #[inline]
    pub(super) fn release(&mut self, id: FlightId) {
        self[id].holders -= 1;
        if self[id].holders == 0 {
            let hash = self.flights.remove(id.0).hash;
            self.by_key.find_entry(hash, |&other| other == id.0).expect("filed").remove();
        }
    }

    pub(super) fn hashes(&self) -> impl Iterator<Item = u64> {
        self.flights.iter().map(|(_, flight)| flight.hash)
    }
}

impl std::ops::Index<FlightId> for Flights {
    type Output = Flight;

    #[inline]
    fn index(&self, id: FlightId) -> &Flight {
        &self.flights[id.0]
    }
}

impl std::ops::IndexMut<FlightId> for Flights {
    #[inline]
    fn index_mut(&mut self, id: FlightId) -> &mut Flight {
        &mut self.flights[id.0]
    }
}
