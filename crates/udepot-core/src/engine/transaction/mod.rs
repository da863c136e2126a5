//! Optimistic transactions: read, then write on condition that nothing which was read has changed.
//!
//! A read sees each write that has its place in the log, even one that has not reached the device (see
//! [`Stage`](crate::volume::Stage)). So a hot key takes many transactions for each flush. In return, a
//! commit returns only once the writes that it has read are in the index. The transaction's own writes stay
//! in memory, and become one batch.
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
