//! What the executor knows of one client.

use std::cell::Cell;

use super::budget::ValueLimits;
use super::member::Visit;
use super::streams::ClientStreams;
use super::views::ClientViews;
use crate::Service;
use crate::auth::Pass;

/// One connection's rights, streams and views. In gRPC each call is a client of its own.
pub(crate) struct Client {
    pub(super) service: Service,
    pub(crate) pass: Pass,
    /// Only a peer's change, with the requests that it forwards.
    pub(crate) limits: Cell<ValueLimits>,
    /// Whether a member of a cluster may answer this client's reads without asking its leader.
    pub(super) reads_locally: Cell<bool>,
    pub(super) streams: ClientStreams,
    pub(super) views: ClientViews,
    pub(crate) visit: Visit,
}
