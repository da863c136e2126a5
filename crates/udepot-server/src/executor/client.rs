//! What the executor knows of one client.

use udepot_proto::native::MAX_INLINE_BYTES;

use super::streams::ClientStreams;
use crate::Service;
use crate::auth::Pass;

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

/// One connection's rights and open streams. In gRPC each call is a client of its own.
pub(crate) struct Client {
    pub(super) service: Service,
    pub(crate) pass: Pass,
    pub(super) limits: ValueLimits,
    pub(super) streams: ClientStreams,
}
