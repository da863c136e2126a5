//! The upkeep of [orders](crate::volume::Orders): folding their deltas into their leaves, building
//! them from the keys that a pool already has, and clustering the values that ranges read.

mod build;
mod cluster;
mod fold;
mod rewrite;
mod room;

pub(super) use build::build_orders;
pub(super) use cluster::{cluster, has_room_to_cluster};
pub(super) use fold::fold_orders;
