//! Optimistic transactions: read, then write on condition that nothing which was read has changed.
//!
//! Reads see what is decided, as an update's do, so a hot key takes many transactions for each flush.
//! The answer waits until all that was read is applied. Writes stay in memory, and become one batch.
//!
//! - An [`Attempt`] holds the keys and writes of one try, and commits them. Plugins use it directly.
//! - A [`Session`] is what applications have. It adds ranges, ends a try at the first read after a
//!   conflict, and takes [advisory locks](crate::write::AdvisoryLock) for the next try.

// Plugins alone use some of an attempt's methods.
#![cfg_attr(not(feature = "plugins"), allow(dead_code, unreachable_pub, unused_imports))]

mod attempt;
mod seen;
mod session;

pub use attempt::{Attempt, Commit, Slot, Write};
pub use seen::Seen;
pub(crate) use session::Session;
