//! Requests for more capacity, which wait for the task that writes the superblock.

use std::collections::VecDeque;

use super::{Answer, Reply};

/// The capacities that were asked for, in order.
#[derive(Default)]
pub(super) struct GrowthRequests(VecDeque<(u64, Reply)>);

impl GrowthRequests {
    pub(super) fn push(&mut self, capacity_bytes: u64) -> Answer {
        let (reply, answer) = oneshot::channel();
        self.0.push_back((capacity_bytes, reply));
        answer
    }

    pub(super) fn first(&self) -> Option<u64> {
        self.0.front().map(|&(capacity_bytes, _)| capacity_bytes)
    }

    pub(super) fn pop(&mut self) -> Option<(u64, Reply)> {
        self.0.pop_front()
    }
}
