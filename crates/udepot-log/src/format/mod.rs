//! The structures on the device. Integers are little-endian. Each starts with its checksum, and
//! each decoder returns nothing for bytes that fail it.

pub mod checkpoint;
pub(crate) mod checksum;
pub mod commit;
pub mod record;
pub mod seal;
pub mod superblock;
