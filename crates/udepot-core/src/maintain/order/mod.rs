//! The upkeep of [orders](crate::volume::Orders): folding their deltas into their leaves, and building
//! them from the keys that a pool already has.

mod build;
mod fold;
mod rewrite;
mod room;

pub(super) use build::build_orders;
pub(super) use fold::fold_orders;
