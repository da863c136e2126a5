//! The value of a [`Kind::Removals`](super::Kind::Removals) record: a list of index entries.

use super::RecordRef;
use crate::Address;
use crate::format::{take, take_number};

/// One item of the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemovedEntry {
    /// The entry's fingerprint.
    pub fingerprint: u64,
    /// The record that the entry pointed to.
    pub record: RecordRef,
    /// The id of that record's pool.
    pub pool: u32,
}

impl RemovedEntry {
    /// The size of an item.
    pub const BYTES: usize = 6 + 6 + 4 + 4;

    /// Adds the item to a record's value.
    pub fn encode(&self, value: &mut Vec<u8>) {
        value.extend(&self.fingerprint.to_le_bytes()[..6]);
        value.extend(&self.record.address.0.to_le_bytes()[..6]);
        value.extend(self.record.footprint.to_le_bytes());
        value.extend(self.pool.to_le_bytes());
    }

    /// The items of a record's value.
    pub fn decode_all(mut value: &[u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let fingerprint = take_number::<6>(&mut value)?;
            let address = Address(take_number::<6>(&mut value)?);
            let footprint = u32::from_le_bytes(take(&mut value)?);
            let pool = u32::from_le_bytes(take(&mut value)?);
            Some(Self { fingerprint, record: RecordRef { address, footprint }, pool })
        })
    }
}
