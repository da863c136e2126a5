//! Requests for more capacity, which wait here for whoever writes the superblock.

use super::{Answer, Log, Outcome};
use crate::Result;

impl Log {
    pub(crate) fn ask_growth(&mut self, capacity_bytes: u64) -> Result<Answer> {
        self.check_writable()?;
        let (reply, answer) = oneshot::channel();
        self.growths.push_back((capacity_bytes, reply));
        self.notify();
        Ok(answer)
    }

    /// The capacity that was asked for first.
    pub(crate) fn growth(&self) -> Option<u64> {
        self.growths.front().map(|&(capacity_bytes, _)| capacity_bytes)
    }

    /// Answers that request: with how many segments the superblock now has, or why it does not.
    pub(crate) fn finish_growth(&mut self, segment_count: Result<u32>) {
        let Some((capacity_bytes, reply)) = self.growths.pop_front() else { return };
        if let Ok(count) = segment_count {
            self.capacity_bytes = capacity_bytes;
            self.usage_table.grow(count);
            self.space.grow(count);
        }
        self.outbox.replies.push((reply, segment_count.map(|_| Outcome::Passed)));
        self.decide_queued();
        self.notify();
    }
}
