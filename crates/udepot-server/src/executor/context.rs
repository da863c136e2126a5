//! What the commands on streams, views and ranges need of the executor and of their request.

use super::budget::{Budget, ValueLimits};
use super::faults::Faults;
use super::outdated::Outdated;
use super::pools::Pools;
use crate::auth::Pass;

#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub(super) pass: &'a Pass,
    /// Whether the client is a follower, which carries many clients' streams and views and limits each
    /// of those clients itself.
    pub(super) is_peer: bool,
    pub(super) limits: ValueLimits,
    pub(super) pools: &'a Pools,
    pub(super) outdated: &'a Outdated,
    pub(super) faults: &'a Faults,
    pub(super) budget: &'a Budget,
}
