//! What applying a record does.

use std::sync::Arc;

use udepot_log::Effect;

use super::{KeyClaim, Quarantine};
use crate::volume::{OrderChange, PoolCell};

/// What a change does beside changing the index, or instead of that.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    Plain,
    /// It also changes an order.
    Ordered(OrderChange),
    /// It moves a record that snapshots hold, which the index does not have.
    HeldCopy,
}

/// One change to the index, with all that must last until the change is made.
pub(crate) struct Change {
    /// Has the address of the new record, and that of the record which it replaces.
    pub(crate) effect: Effect,
    /// `None` for a catalog record, for a load's record, and for a record whose key is unreadable.
    pub(crate) claim: Option<KeyClaim>,
    /// Keeps other writes away from an unreadable record that the change removes.
    pub(crate) _quarantine: Option<Box<Quarantine>>,
    /// The pool that a catalog record creates, changes or drops.
    pub(crate) pool: Option<Arc<PoolCell>>,
    pub(crate) role: Role,
    /// Only a snapshot from before this time needs the record that is removed. The cleaner sets it
    /// for a record that has expired or is evicted.
    pub(crate) needed_before_ms: u64,
}

impl Change {
    #[inline]
    pub(crate) fn new(effect: Effect, claim: Option<KeyClaim>) -> Self {
        Self {
            effect,
            claim,
            _quarantine: None,
            pool: None,
            role: Role::Plain,
            needed_before_ms: u64::MAX,
        }
    }
}
