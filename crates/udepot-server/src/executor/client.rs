//! What the executor knows of one client.

use super::streams::ClientStreams;
use crate::Service;
use crate::auth::Pass;

/// One connection's rights and open streams. In gRPC each call is a client of its own.
pub(crate) struct Client {
    pub(super) service: Service,
    pub(crate) pass: Pass,
    /// The longest value that the client's protocol carries in one reply.
    pub(super) max_value_bytes: usize,
    pub(super) streams: ClientStreams,
}
