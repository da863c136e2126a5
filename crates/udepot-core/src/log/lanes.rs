//! Which device a commit goes to: the one with the least unwritten, and among equals the next in turn.
//!
//! A device without room in its open segment is passed over when free segments are scarce. So a
//! write needs a new segment only if no device has room, as it would with one device.

use udepot_log::commit::Commit;
use udepot_log::{Location, SegmentId, SpacePriority, Stream, UsageTable};

use super::Log;
use crate::trace::reached;

pub(super) struct Lanes {
    /// Where each lane's next commit is due, after those that were submitted.
    cursors: Vec<Option<Location>>,
    /// The bytes of each device that were submitted and are not written.
    loads: Vec<u64>,
    /// The device that each stream last took.
    turns: [usize; 2],
}

impl Lanes {
    pub(super) fn new(usage_table: &UsageTable) -> Self {
        let cursors = usage_table.cursors().to_vec();
        Self { loads: vec![0; cursors.len() / 2], cursors, turns: [0; 2] }
    }

    pub(super) fn devices(&self) -> usize {
        self.loads.len()
    }

    /// Returns the segment that the commit leaves behind in its lane.
    pub(super) fn submit(&mut self, commit: &Commit, end: Location) -> Option<SegmentId> {
        self.loads[commit.device] += u64::from(commit.bytes);
        self.turns[commit.stream as usize] = commit.device;
        let before = self.cursors[commit.lane()].replace(end);
        before.map(|at| at.segment).filter(|&segment| segment != end.segment)
    }

    pub(super) fn written(&mut self, commit: &Commit) {
        self.loads[commit.device] -= u64::from(commit.bytes);
    }
}

impl Log {
    /// Where a further commit with a record of `bytes` goes on a device, if its open segment has room.
    fn room_on(&self, device: usize, stream: Stream, bytes: usize) -> Option<Location> {
        let (geometry, lane) = (&self.volume.geometry, stream.lane(device));
        let at = match &self.draft {
            Some(draft) if draft.commit.lane() == lane => draft.commit.end(geometry),
            _ => self.lanes.cursors[lane]?,
        };
        let room = (geometry.segment_bytes - at.offset) as usize;
        (geometry.commit_header_bytes() + bytes <= room).then_some(at)
    }

    pub(super) fn has_open_room(&self, stream: Stream, bytes: usize) -> bool {
        (0..self.lanes.devices()).any(|device| self.room_on(device, stream, bytes).is_some())
    }

    /// The device for the next commit, and the place unless that takes a new segment. There is no draft.
    pub(super) fn place(&self, stream: Stream, bytes: usize) -> (usize, Option<Location>) {
        let Lanes { loads, turns, .. } = &self.lanes;
        let may_open = !self.has_open_room(stream, bytes)
            || loads.len() > 1 && self.space.admits(SpacePriority::Put, true, self.most_entries());
        let in_turn = (1..=loads.len()).map(|step| (turns[stream as usize] + step) % loads.len());
        let (device, at) = in_turn
            .map(|device| (device, self.room_on(device, stream, bytes)))
            .filter(|&(device, at)| at.is_some() || may_open && self.space.has_free(device))
            .min_by_key(|&(device, _)| loads[device])
            .expect("admitted");
        reached("a commit passes over a device that is less loaded", || {
            loads.iter().any(|&load| load < loads[device])
        });
        (device, at)
    }

    /// Ends the draft once its device is well ahead of another, so that one burst keeps all busy.
    /// Never between the records of a batch.
    #[inline]
    pub(super) fn spread(&mut self) {
        let loads = &self.lanes.loads;
        let Some(draft) = self.draft.as_ref().filter(|_| loads.len() > 1) else { return };
        let (own, bytes) = (loads[draft.commit.device], u64::from(draft.commit.bytes));
        // The deeper the queues are, the longer commits can be.
        let stripe = u64::from(self.volume.geometry.block_bytes / 4).max(own / 2);
        let is_behind = |(device, &load): (usize, &u64)| {
            device != draft.commit.device && load + stripe <= own + bytes
        };
        if bytes >= stripe && loads.iter().enumerate().any(is_behind) {
            self.submit_draft();
        }
    }
}
