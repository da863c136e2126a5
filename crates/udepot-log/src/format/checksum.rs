//! Checksums, and the correction of one flipped bit.
//!
//! Every checksum is a CRC32C. Most are XORed with a *binding*: a hash of the store's salt, the
//! kind of structure, its generation and its location. So bytes pass their checksum only in the
//! store and at the place for which they were written.

use std::iter::successors;
use std::ops::Range;

use crate::{Location, Sequence};

/// The CRC32C of `bytes`.
#[inline]
pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// Looks for one flipped bit that explains why the checksum of `bytes` is not `expected`, and flips
/// the bit back. The flipped bit may be in `expected`, and then `bytes` stay as they are. Returns
/// whether there is such a bit.
///
/// CRC32C never mistakes two flipped bits for one. It mistakes `n` random bits for one flipped bit
/// with a chance of `n` in 2^32, so the caller must confirm the correction of anything long.
pub(super) fn correct(bytes: &mut [u8], expected: u32) -> bool {
    const POLYNOMIAL: u32 = 0x82f6_3b78;
    let syndrome = checksum(bytes) ^ expected;
    if syndrome.count_ones() <= 1 {
        return syndrome != 0;
    }
    // Flipping the last bit changes the checksum by the polynomial. Each earlier bit adds one more
    // shift.
    let shift = |&state: &u32| Some(state >> 1 ^ if state & 1 == 0 { 0 } else { POLYNOMIAL });
    let mut syndromes = (0..8 * bytes.len()).rev().zip(successors(Some(POLYNOMIAL), shift));
    let bit = syndromes.find(|&(_, other)| other == syndrome);
    bit.inspect(|&(bit, _)| bytes[bit / 8] ^= 1 << (bit % 8)).is_some()
}

/// Flips each bit of `field` in turn, and keeps the flip that makes `bytes` valid. Returns whether
/// any flip did. [`correct`] cannot repair a field that says how many bytes the checksum covers, so
/// such fields need this search.
pub(super) fn correct_by_trial(
    bytes: &mut [u8],
    field: Range<usize>,
    is_valid: impl Fn(&[u8]) -> bool,
) -> bool {
    (8 * field.start..8 * field.end).any(|bit| {
        bytes[bit / 8] ^= 1 << (bit % 8);
        let is_mended = is_valid(bytes);
        bytes[bit / 8] ^= u8::from(!is_mended) << (bit % 8);
        is_mended
    })
}

/// A store's random secret. The salt binds a checksum to a generation and a location, so that
/// leftovers, misplaced writes and values that look like records never pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Salt(pub u64);

/// The kind of structure that a checksum covers. Binding the kind keeps one structure from passing
/// for another.
#[derive(Clone, Copy)]
pub(super) enum Domain {
    Record = 1,
    Commit = 2,
    Segment = 3,
    Checkpoint = 4,
    Seal = 5,
}

/// The mask that is XORed into the checksum of one structure at one location.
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

    /// Corrects one flipped bit in bytes that were [stamped](Self::stamp). Returns whether a bit
    /// was corrected.
    pub(super) fn mend(self, bytes: &mut [u8]) -> bool {
        let (stored, covered) = bytes.split_first_chunk_mut().expect("it starts with a checksum");
        let is_mended = correct(covered, u32::from_le_bytes(*stored) ^ self.0);
        if is_mended {
            self.stamp(bytes);
        }
        is_mended
    }

    #[inline]
    pub(super) fn verify(self, bytes: &[u8]) -> bool {
        bytes[..4] == (checksum(&bytes[4..]) ^ self.0).to_le_bytes()
    }
}
