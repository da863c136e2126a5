//! The memory of one request's reads and of its reply.

use std::time::Duration;

use udepot_proto::command::{Edited, Reply};
use udepot_proto::native::MAX_INLINE_BYTES;

use super::data::{Answer, entry_bytes};
use crate::memory::{Priority, Reservation};

/// What an invocation is given to start with. Plugins have memory limits of their own, and the
/// length of the response is known only afterwards.
pub(super) const INVOCATION_BYTES: usize = 4 << 10;
/// What a read or write of part of a large value takes beside its own bytes: the chunks at its two
/// ends.
pub(super) const END_CHUNKS_BYTES: usize = 512 << 10;
/// A step of a scan, or a page of a range, ends once its entries take this much.
pub(super) const ENTRIES_BYTES: usize = 512 << 10;
/// The most memory that such a step takes: those entries, and the longest entry.
pub(super) const STEP_BYTES: usize = 2 << 20;
/// A stream or a view that has been unused for this long may be closed to make room.
pub(super) const UNUSED_PATIENCE: Duration = Duration::from_secs(5);

/// The lengths of value that a client deals in.
#[derive(Clone, Copy)]
pub(crate) struct ValueLimits {
    /// The longest value that the client's protocol carries in one reply.
    pub(crate) reply_bytes: usize,
    /// Whether the client may store a value that is longer than one record.
    pub(crate) stores_large_values: bool,
}

impl ValueLimits {
    /// The limits of the native protocol and of gRPC, which stream longer values.
    pub(crate) const STREAMING: Self =
        Self { reply_bytes: MAX_INLINE_BYTES, stores_large_values: true };
}

/// The request has done nothing, because it needs this much memory. It can be run again.
pub(crate) struct Needs(pub(crate) usize);

/// A request's reservation, and how urgently that may grow.
pub(crate) struct Budget {
    pub(crate) reservation: Reservation,
    pub(crate) priority: Priority,
}

impl Budget {
    /// Sets at least `bytes` aside.
    #[inline]
    pub(super) fn require(&self, bytes: usize) -> Result<(), Needs> {
        if self.reservation.try_cover(bytes, self.priority) { Ok(()) } else { Err(Needs(bytes)) }
    }

    /// Keeps what the answer holds, and gives the rest back.
    #[inline]
    pub(super) fn settle(&self, answer: &Answer) {
        let reserved = self.reservation.bytes();
        self.reservation.set(match answer {
            Ok(Reply::Value(_, value)) => reserved.max(value.len()),
            Ok(Reply::Edited(Edited { value, .. }) | Reply::Data(value)) => value.len(),
            Ok(Reply::Entries(entries) | Reply::Page(entries, _)) => {
                entries.iter().map(entry_bytes).sum()
            }
            Ok(Reply::Pools(..)) => reserved,
            Ok(Reply::Applied(versions)) => size_of_val(&versions[..]),
            _ => 0,
        });
    }
}
