//! The structures on the device. Integers are little-endian. Each starts with its checksum, and
//! each decoder returns nothing for bytes that fail it.

pub mod catalog_record;
pub mod checkpoint;
pub(crate) mod checksum;
pub mod commit;
pub mod large;
pub mod record;
pub mod seal;
pub mod superblock;

/// The first `N` of `bytes`, which it advances.
#[inline]
pub(crate) fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}
