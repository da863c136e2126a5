//! Which server has which key, as the client knows it, and how it keeps that knowledge true.
//!
//! Every store of a sharded set has a record of the list of servers. The [`Directory`] compares the
//! client's list with those records, and follows them to a new [`Layout`] after a rebalance.

mod adoption;
mod directory;
mod layout;
mod records;

pub(crate) use adoption::{adopt, move_step};
pub(crate) use directory::Directory;
pub(crate) use layout::{Layout, Named};
pub(crate) use records::{describe, form, newest, place, read, shards_of};
