//! What transactions wrote lately, since the next one is likely to read it.
//!
//! Every record of a key is decided through its flight, which outdates the key's entry here. So one
//! that is not outdated is the key's state after all that was decided.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::flights::{Flight, KeyBytes, Knowledge};
use crate::volume::{Key, Stored};

/// When the young entries take this much, they become the old, and the old go.
const GENERATION_BYTES: usize = 8 << 20;
const MAX_RECORD_BYTES: usize = 64 << 10;

struct Record {
    pool: u32,
    hash: u64,
    key: KeyBytes,
    /// `None` once it is outdated.
    stored: Option<Stored>,
    value: Vec<u8>,
}

impl Record {
    fn is(&self, key: Key<'_>) -> bool {
        Key { hash: self.hash, pool: self.pool, bytes: &self.key } == key
    }

    /// The table may be half empty.
    fn bytes(&self) -> usize {
        2 * size_of::<Self>() + self.key.len() + self.value.capacity()
    }
}

#[derive(Default)]
pub(crate) struct Kept {
    /// The young, and the old. At most one entry of a key is not outdated.
    generations: [HashTable<Record>; 2],
    young_bytes: usize,
}

impl Kept {
    pub(crate) fn get(&self, key: Key<'_>) -> Option<(Stored, &[u8])> {
        self.generations.iter().find_map(|records| {
            let record = records.find(key.hash, |record| record.is(key))?;
            Some((record.stored?, &record.value[..]))
        })
    }

    #[inline]
    pub(super) fn outdate(&mut self, flight: &Flight) {
        for records in self.generations.iter_mut().filter(|records| !records.is_empty()) {
            if let Some(record) = records.find_mut(flight.hash, |record| record.is(flight.key())) {
                record.stored = None;
            }
        }
    }

    /// Keeps the record that was just decided for the flight.
    pub(super) fn keep(&mut self, flight: &Flight, value: &[u8]) {
        let Knowledge::Known(stored @ Some(_)) = flight.knowledge else { return };
        if flight.key.len() + value.len() > MAX_RECORD_BYTES {
            return;
        }
        if self.young_bytes > GENERATION_BYTES {
            self.generations[1] = std::mem::take(&mut self.generations[0]);
            self.young_bytes = 0;
        }
        let Flight { pool, hash, .. } = *flight;
        let record = match self.generations[0].entry(
            hash,
            |record| record.is(flight.key()),
            |record| record.hash,
        ) {
            Entry::Occupied(entry) => {
                self.young_bytes -= entry.get().bytes();
                entry.into_mut()
            }
            Entry::Vacant(entry) => entry
                .insert(Record { pool, hash, key: flight.key.clone(), stored, value: Vec::new() })
                .into_mut(),
        };
        record.stored = stored;
        record.value.clear();
        record.value.extend_from_slice(value);
        self.young_bytes += record.bytes();
    }

    /// For a record that leaves the index without its key being known.
    pub(super) fn clear(&mut self) {
        *self = Self::default();
    }
}
