//! uDepot's log: the on-device format, and which segments hold what.
//!
//! This crate is internal to uDepot. Only what `udepot-core` re-exports of it is stable.
//!
//! Everything here is pure. It does no I/O, reads no clock and knows no index. `docs/format.md`
//! gives the byte layouts.
#![forbid(unsafe_code)]

mod catalog;
mod delta;
mod effect;
mod format;
mod geometry;
mod hasher;
mod member;
mod names;
mod space;
mod table;
mod usage_table;
mod victim;

pub use catalog::{CHUNK_POOL, Catalog, Cleared, Pool, UNKNOWN_POOL};
pub use delta::{UsageDelta, earlier_expiry};
pub use effect::{CatalogChange, Effect};
pub use format::checksum::{Salt, checksum};
pub use format::{
    catalog_record, checkpoint, commit, large, leaf, record, seal, stamp, superblock,
};
pub use geometry::{Geometry, GeometryError, Spread};
pub use hasher::Hasher;
pub use member::{MAX_DEVICES, Member, Room};
pub use names::{Address, Location, SegmentId, Sequence, Stream};
pub use space::{HeldBytes, Space, SpacePriority};
pub use table::SegmentTable;
pub use usage_table::{SegmentUsage, Usage, UsageTable};
pub use victim::{Victim, choose_victim};
