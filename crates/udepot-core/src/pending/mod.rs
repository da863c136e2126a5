//! What the store keeps of a write from its first poll until it is applied to the index.
//!
//! - A [`KeyClaim`] orders the writes of one key, and holds the key's latest decided record.
//! - A [`Staged`] record is the value's bytes, in the buffer that becomes the commit.
//! - A [`Change`] is what applying the record does to the index.
//! - A [`ReadSet`] is what a transaction's writes rest on.
//!
//! Nothing here is store-wide: threads meet only on a shard of the claims or on a single key.

mod change;
mod claim;
mod claims;
mod reads;
mod recycler;
mod staging;

pub(crate) use change::{Change, Role};
pub(crate) use claim::{Author, Decided, KeyRecord, LockedKey};
pub(crate) use claims::{ClaimTable, KeyClaim, Quarantine};
pub(crate) use reads::{Progress, ReadSet};
pub(crate) use staging::{Staged, Stager, assemble};
