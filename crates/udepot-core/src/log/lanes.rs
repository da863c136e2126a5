//! Which device a commit goes to: the one with the least unwritten, and among equals the next in turn.
//!
//! A *lane* is one stream's open segment on one device. A device without room in its lane is passed
//! over when free segments are scarce. So a write needs a new segment only if no device has room, as
//! it would with one device.
//!
//! A record stores its number as the distance from its segment's generation. So a lane that is seldom
//! written counts as having no room once its segment is too old for that.

use udepot_log::commit::Commit;
use udepot_log::record::MAX_DISTANCE;
use udepot_log::{Geometry, Location, SegmentId, Sequence, SpacePriority, Stream, UsageTable};

use super::Accounts;
use crate::trace::reached;

pub(super) struct Lanes {
    /// Where each lane's next commit is due, after those that are closed, and that segment's generation.
    cursors: Vec<Option<(Location, Sequence)>>,
    /// No commit starts in a segment of an earlier generation.
    oldest_generation: Sequence,
    /// The bytes of each device's commits that are closed and not written.
    loads: Vec<u64>,
    /// The device that each stream last took.
    turns: [usize; 2],
    user_bytes: u64,
    user_padding_bytes: u64,
}

/// The other half of the distance is left for the numbers that are drawn while a commit is open.
fn oldest_generation(drawn: Sequence) -> Sequence {
    Sequence(drawn.0.saturating_sub(MAX_DISTANCE / 2))
}

impl Lanes {
    /// The lanes of a log whose numbers go on from `drawn`.
    pub(super) fn new(table: &UsageTable, drawn: Sequence) -> Self {
        // Only a forged generation lies ahead, and no record could give its number in that segment.
        let with_generation = |at: Location| match table.segment(at.segment).generation {
            generation if generation <= drawn => (at, generation),
            _ => (Location { offset: table.geometry().segment_bytes, ..at }, drawn),
        };
        let cursors: Vec<_> = table.cursors().iter().map(|at| at.map(with_generation)).collect();
        let (loads, oldest_generation) = (vec![0; cursors.len() / 2], oldest_generation(drawn));
        Self {
            loads,
            cursors,
            oldest_generation,
            turns: [0; 2],
            user_bytes: 0,
            user_padding_bytes: 0,
        }
    }

    pub(super) fn devices(&self) -> usize {
        self.loads.len()
    }

    /// The bytes of users' commits, and how many of those are padding.
    pub(super) fn user_bytes(&self) -> [u64; 2] {
        [self.user_bytes, self.user_padding_bytes]
    }

    /// Notes a commit that is being closed. Returns the segment that it leaves behind in its lane.
    pub(super) fn submit(&mut self, commit: &Commit, geometry: &Geometry) -> Option<SegmentId> {
        let end = commit.end(geometry);
        if commit.stream == Stream::Hot {
            self.user_bytes += u64::from(end.offset - commit.at.offset);
            self.user_padding_bytes += u64::from(end.offset - commit.at.offset - commit.bytes);
        }
        self.loads[commit.device] += u64::from(commit.bytes);
        self.turns[commit.stream as usize] = commit.device;
        let before = self.cursors[commit.lane()].replace((end, commit.generation));
        self.oldest_generation = oldest_generation(commit.last);
        before.map(|(at, _)| at.segment).filter(|&segment| segment != end.segment)
    }

    /// Notes that numbering has skipped to `drawn`.
    pub(super) fn skip_to(&mut self, drawn: Sequence) {
        self.oldest_generation = self.oldest_generation.max(oldest_generation(drawn));
    }

    pub(super) fn written(&mut self, commit: &Commit) {
        self.loads[commit.device] -= u64::from(commit.bytes);
    }

    /// Where a commit after the `open` one would go in `lane`, if a record of `bytes` fits there.
    fn room(
        &self,
        lane: usize,
        bytes: usize,
        open: Option<&Commit>,
        geometry: &Geometry,
    ) -> Option<Location> {
        let (at, generation) = match open {
            Some(commit) if commit.lane() == lane => (commit.end(geometry), commit.generation),
            _ => self.cursors[lane]?,
        };
        (bytes <= geometry.room_for_records(at) && generation >= self.oldest_generation)
            .then_some(at)
    }

    /// Whether some device has room for a commit of `bytes` in `stream`, after the `open` commit.
    pub(super) fn has_room(
        &self,
        stream: Stream,
        bytes: usize,
        open: Option<&Commit>,
        geometry: &Geometry,
    ) -> bool {
        (0..self.devices())
            .any(|device| self.room(stream.lane(device), bytes, open, geometry).is_some())
    }

    /// The device for the next commit, and the place unless that takes a new segment. No commit is
    /// open, and a record of `bytes` has been admitted.
    pub(super) fn place(
        &self,
        stream: Stream,
        bytes: usize,
        accounts: &Accounts,
    ) -> (usize, Option<Location>) {
        let (Self { loads, turns, .. }, space) = (self, accounts.space());
        let geometry = &accounts.volume().geometry;
        let may_open = !self.has_room(stream, bytes, None, geometry)
            || loads.len() > 1
                && space.admits(SpacePriority::Put, true, accounts.checkpoint_bytes());
        let in_turn = (1..=loads.len()).map(|step| (turns[stream as usize] + step) % loads.len());
        let (device, at) = in_turn
            .map(|device| (device, self.room(stream.lane(device), bytes, None, geometry)))
            .filter(|&(device, at)| at.is_some() || may_open && space.has_free(device))
            .min_by_key(|&(device, _)| loads[device])
            .expect("the record was admitted");
        reached("a commit passes over a device that is less loaded", || {
            loads.iter().any(|&load| load < loads[device])
        });
        (device, at)
    }

    /// Whether the `open` commit puts its device well ahead of another. The commit should then be
    /// closed, so that one burst keeps all devices busy.
    #[inline]
    pub(super) fn is_ahead(&self, open: Option<&Commit>, geometry: &Geometry) -> bool {
        let Some(commit) = open.filter(|_| self.devices() > 1) else { return false };
        let (own, bytes) = (self.loads[commit.device], u64::from(commit.bytes));
        // The deeper the queues are, the longer commits can be.
        let stripe = (geometry.stripe_bytes() as u64).max(own / 2);
        let is_behind = |(device, &load): (usize, &u64)| {
            device != commit.device && load + stripe <= own + bytes
        };
        bytes >= stripe && self.loads.iter().enumerate().any(is_behind)
    }
}
