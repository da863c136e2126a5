//! The structures on the device, with their encoders and decoders. `docs/format.md` gives the byte
//! layouts.
//!
//! Integers are little-endian. Each structure carries a checksum, and its decoder rejects bytes
//! that fail the checksum.

pub mod catalog_record;
pub mod checkpoint;
pub(crate) mod checksum;
pub mod commit;
pub mod large;
pub mod leaf;
pub mod record;
pub mod seal;
pub mod stamp;
pub mod superblock;

/// Splits the first `N` bytes off `bytes`.
#[inline]
pub(crate) fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

/// Splits an integer of `N` bytes, at most 8, off `bytes`.
#[inline]
pub(crate) fn take_number<const N: usize>(bytes: &mut &[u8]) -> Option<u64> {
    let mut padded = [0; 8];
    padded[..N].copy_from_slice(&take::<N>(bytes)?);
    Some(u64::from_le_bytes(padded))
}
