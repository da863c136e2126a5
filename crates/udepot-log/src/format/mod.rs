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
pub mod record;
pub mod seal;
pub mod superblock;

/// Splits the first `N` bytes off `bytes`.
#[inline]
pub(crate) fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}
