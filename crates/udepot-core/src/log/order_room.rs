//! The room for the orders' deltas, as the folder has last set it.

use crate::Error;

pub(crate) struct OrderRoom {
    /// Writes that change an order wait while the deltas are this long.
    pub(crate) most_bytes: u64,
    /// Whether the leaves' separators have used up the memory, so that no key may be added.
    pub(crate) lacks_memory: bool,
    /// Why a fold has just failed. For a while, waiting for room is then of no use.
    pub(crate) fault: Option<Error>,
}
