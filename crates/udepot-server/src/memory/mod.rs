//! The memory of one worker's connections, for requests on their way in and values on their way out.
//!
//! Each connection has a little memory of its own, and a [`Lease`] on each of two shared pools. A
//! [`Reservation`] is one request's or one buffer's part of a lease. Every worker has its own pools,
//! so accounting takes no atomic operation.
//!
//! Memory is never taken back from a connection. Instead two rules keep it moving:
//!
//! - Only the work that a connection must do [next](Priority::Next) waits for memory. Such work
//!   needs nothing else once it runs. What the waiters themselves hold does not count against it,
//!   so there is no deadlock, and a pool can be overdrawn by up to one request or value.
//! - A client that holds memory which others need, and has [stalled](Stall), is disconnected.

mod lease;
mod pool;
mod spares;
mod stall;

use std::rc::Rc;

pub(crate) use lease::{Lease, Priority, Reservation};
pub(crate) use pool::Pool;
pub(crate) use spares::Spares;
pub(crate) use stall::Stall;

/// One worker's pools. A request can hold memory while it waits for a value's memory, so the two
/// kinds have separate pools.
pub(crate) struct Memory {
    pub(crate) requests: Rc<Pool>,
    pub(crate) values: Rc<Pool>,
    /// How many bytes of idle buffers of one kind are worth keeping.
    pub(crate) spare_bytes: usize,
}

impl Memory {
    /// Gives two fifths of `bytes` to requests, and three fifths to the values of replies.
    pub(crate) fn new(bytes: u64) -> Self {
        let bytes = usize::try_from(bytes).unwrap_or(usize::MAX);
        Self {
            requests: Pool::new(bytes / 5 * 2).into(),
            values: Pool::new(bytes / 5 * 3).into(),
            spare_bytes: (bytes / 32).clamp(64 << 10, 2 << 20),
        }
    }
}

/// The memory of a value that was read: the store reads up to a quarter more, in whole sectors.
#[inline]
pub(crate) fn weight(value_bytes: usize) -> usize {
    value_bytes + value_bytes / 4 + 2048
}
