//! CRC32C, and its binding to a store and a place.

use crate::{Location, Sequence};

/// The CRC32C of `bytes`.
#[inline]
pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// A store's random secret. Checksums are bound with it to a generation and a location, so that
/// leftovers, misplaced writes and values that look like records never pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Salt(pub u64);

/// The kinds of structure, so that one never passes for another.
#[derive(Clone, Copy)]
pub(super) enum Domain {
    Record = 1,
    Commit = 2,
    Segment = 3,
    Checkpoint = 4,
    Seal = 5,
}

/// What the checksum of one structure in one place is combined with.
#[derive(Clone, Copy)]
pub(super) struct Binding(u32);

impl Salt {
    #[inline]
    pub(super) fn bind(self, domain: Domain, generation: Sequence, at: Location) -> Binding {
        let place = u64::from(at.segment.0) << 32 | u64::from(at.offset);
        let mixed = [generation.0, place, domain as u64].into_iter().fold(self.0, |state, word| {
            let product = u128::from(state ^ word) * 0x9e37_79b9_7f4a_7c15;
            product as u64 ^ (product >> 64) as u64
        });
        Binding((mixed ^ mixed >> 32) as u32)
    }
}

impl Binding {
    /// Sets the first four of `bytes` to the bound checksum of the rest.
    #[inline]
    pub(super) fn stamp(self, bytes: &mut [u8]) {
        let sum = checksum(&bytes[4..]) ^ self.0;
        bytes[..4].copy_from_slice(&sum.to_le_bytes());
    }

    #[inline]
    pub(super) fn verify(self, bytes: &[u8]) -> bool {
        bytes[..4] == (checksum(&bytes[4..]) ^ self.0).to_le_bytes()
    }
}
