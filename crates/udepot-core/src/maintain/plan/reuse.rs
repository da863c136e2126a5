//! Reusing nearly empty segments while a file still has parts that were never written.
//!
//! ext4 and XFS have to note the first write to each part of a file. Under `sync`, that makes a small
//! commit three writes in place of one. Small commits are mostly padding, so their segments cost next
//! to nothing to clean, and a writer of them can go round and round a few segments.

use udepot_log::SegmentId;

use super::{Planner, Step};
use crate::Durability;
use crate::log::Log;

/// Copying, and a checkpoint, may each write one byte for this many that they free.
const GAIN_PER_BYTE: u64 = 16;

/// Whether users' latest commits were mostly padding.
#[derive(Default)]
pub(super) struct Padding {
    /// The [`Log::user_bytes`] at the last judgement.
    seen: [u64; 2],
    is_most: bool,
}

impl Padding {
    /// Judges anew after each half of a segment.
    fn is_most(&mut self, log: &Log) -> bool {
        let [written, padding] = [0, 1].map(|part| log.user_bytes()[part] - self.seen[part]);
        if written >= u64::from(log.volume().geometry.segment_bytes) / 2 {
            *self = Self { seen: log.user_bytes(), is_most: padding > written / 2 };
        }
        self.is_most
    }
}

impl Planner {
    /// A step that spares users' writes a segment that was never written, if one is cheap enough.
    pub(super) fn reuse(&mut self, log: &Log) -> Option<Step> {
        let (volume, table, space) = (log.volume(), log.usage_table(), log.space());
        let pays = |device: usize| {
            let drive = &volume.array.drives[volume.placement.drives[device]].device;
            !drive.is_raw() && drive.has_durable_writes() && space.next_is_fresh(table, device)
        };
        if log.durability() != Durability::Sync || !self.padding.is_most(log) {
            return None;
        }
        let segment_bytes = u64::from(table.geometry().segment_bytes);
        let is_cheap = |&segment: &SegmentId| {
            GAIN_PER_BYTE * u64::from(space.occupied_bytes(table, segment)) <= segment_bytes
                && !self.skips(segment)
                && pays(space.device_of(segment))
        };
        let mut tail_bytes = 0;
        for segment in space.closed(table).filter(is_cheap) {
            if !space.is_in_tail(table, segment) {
                return Some(Step::Reuse(segment));
            }
            tail_bytes += segment_bytes;
        }
        let cost = table.geometry().checkpoint_cost(log.checkpoint_bytes());
        (tail_bytes >= GAIN_PER_BYTE * cost).then_some(Step::Checkpoint)
    }
}
