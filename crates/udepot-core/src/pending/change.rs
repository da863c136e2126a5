//! Applied changes, and the one interface through which other parts of the store follow them.

use std::sync::Arc;

use udepot_log::commit::Commit;
use udepot_log::{Effect, UsageTable};

use super::{KeyClaim, Quarantine};
use crate::volume::PoolCell;

/// One change to the index, with all that must last until the change is made.
pub(crate) struct Change {
    /// Has the address of the new record, and that of the record which it replaces.
    pub(crate) effect: Effect,
    /// `None` for a catalog record, and for a record whose key is unreadable.
    pub(crate) claim: Option<KeyClaim>,
    /// Keeps other writes away from an unreadable record that the change removes.
    pub(crate) _quarantine: Option<Box<Quarantine>>,
    /// The pool that a catalog record creates, changes or drops.
    pub(crate) pool: Option<Arc<PoolCell>>,
}

impl Change {
    #[inline]
    pub(crate) fn new(effect: Effect, claim: Option<KeyClaim>) -> Self {
        Self { effect, claim, _quarantine: None, pool: None }
    }
}

/// Follows the store's history from one point on. Scans are built on this.
///
/// While any observer is subscribed, commits are applied one at a time, in the log's order.
pub(crate) trait Observer: Send + Sync {
    /// Gives the state that the changes start from. The index has exactly the records that `table`
    /// counts. This runs under the log's lock, so it must be brief.
    fn start(&self, table: &UsageTable);

    /// Gives the next changes of `commit`. The index gets them right afterwards, before anyone who
    /// [pauses applying](crate::write::WritePath::pause_applying) can look at it.
    fn observe(&self, commit: &Commit, changes: &[Change]);
}
