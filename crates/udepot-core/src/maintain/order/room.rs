//! How long the orders' deltas may get.
//!
//! Longer deltas make folding cheaper, since each leaf that is written takes in more keys. They cost
//! memory, and room in checkpoints, which must never lack it. So the limit grows with the leaves, as far
//! as both allow.

use crate::log::{Log, OrderRoom};
use crate::volume::Volume;

/// Folding starts at this much delta for each leaf. Leaves are folded in turn, so each then takes in
/// twice as much, which is about a quarter of its keys.
const DELTA_BYTES_PER_LEAF: u64 = 384;

/// Sets the room for the deltas anew, and returns the length from which they are folded.
pub(super) fn fit(volume: &Volume, log: &mut Log) -> u64 {
    let (size, directory_bytes) = {
        let orders = volume.orders.lock();
        (orders.size(), orders.stored_directory_bytes())
    };
    let step = volume.budget.delta_step_bytes;
    let memory = volume.budget.order_bytes_beside(volume.index.memory_bytes());
    let affordable = memory.saturating_sub(size.resident_directory_bytes());
    // A checkpoint copies the deltas, so they count twice.
    let wanted = (size.leaves * DELTA_BYTES_PER_LEAF / 4 * 5).min(affordable / 2);
    log.change_accounts(|accounts| {
        // Longer deltas are a luxury, which must not take the store beyond its capacity.
        let fitting = accounts.order_bytes_within_capacity().saturating_sub(directory_bytes);
        let wanted =
            if size.leaves == 0 { 0 } else { directory_bytes + wanted.min(fitting).max(2 * step) };
        let most_bytes =
            accounts.keep_room_for_orders(wanted).saturating_sub(directory_bytes).max(2 * step);
        let room = accounts.order_room_mut();
        *room = OrderRoom { most_bytes, lacks_memory: affordable == 0, fault: room.fault.take() };
        most_bytes - step.max(most_bytes / 5)
    })
}
