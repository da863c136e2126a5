//! The segment allocator: what each segment is used for, and which writes may take a free segment.
//!
//! Room for the next checkpoint is always held back. The free segments beyond that room are
//! *spare*. A put must leave three spare segments, a delete must leave one, and the cleaner may
//! take the last. This order keeps a full store from getting stuck:
//!
//! - A delete can always move on to a new segment. That closes the segment of tombstones behind it,
//!   which the next checkpoint frees.
//! - The cleaner takes at most one segment for each segment that it frees, so it always finds one.
//!
//! A cache can always evict, so its deletes need no priority over its puts. Both leave two spare
//! segments.
//!
//! A store with zones or several devices also keeps a *cushion* of free segments for the cleaner.
//! The cushion does not count as spare.

use std::collections::BTreeMap;

use crate::{Geometry, SegmentId, SegmentTable, Sequence, Stream, UsageTable};

/// The allocator chooses among so many of the segments that were freed last.
const CHOICES: usize = 8;

/// The kind of write that asks for space. Each variant's value is the number of spare segments that
/// such a write must leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpacePriority {
    /// A put, or anything else that frees no segment.
    Put = 3,
    /// Any write to a cache.
    Cached = 2,
    /// A delete.
    Delete = 1,
    /// The cleaner, emptying a segment.
    Cleaner = 0,
}

/// What a segment is used for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Role {
    #[default]
    Free,
    Log {
        generation: Sequence,
    },
    Checkpoint,
    /// The segment is otherwise free, but must not be taken while the device discards it.
    Discarding,
    /// A zone that has worn out.
    Retired,
}

/// What the records that only snapshots need take in each segment that has any.
pub type HeldBytes = BTreeMap<SegmentId, u32>;

/// The allocator of segments.
#[derive(Debug)]
pub struct Space {
    geometry: Geometry,
    roles: SegmentTable<Role>,
    /// The first segment of each device.
    firsts: Vec<SegmentId>,
    /// The free segments of each device. Each list is a stack, because a segment that was written
    /// before is cheaper to write than a file's fresh extent.
    free: Vec<Vec<SegmentId>>,
    free_count: u32,
    /// For each free segment, whether it has been written since it was last discarded.
    needs_discard: Vec<bool>,
    is_lending: bool,
    checkpoint: Vec<SegmentId>,
    next_checkpoint: Vec<SegmentId>,
    cut: Sequence,
    held: HeldBytes,
    /// The cleaner leaves the segments alone that have a commit with this number or a later one.
    retained_from: Sequence,
}

impl Space {
    /// Derives the allocation from a durable usage table, and from the cut and the segments of the
    /// current checkpoint. `firsts` has the first segment of each device.
    pub fn new(
        usage_table: &UsageTable,
        firsts: Vec<SegmentId>,
        cut: Sequence,
        checkpoint: Vec<SegmentId>,
    ) -> Self {
        let mut space = Self {
            geometry: *usage_table.geometry(),
            roles: SegmentTable::default(),
            free: vec![Vec::new(); firsts.len()],
            firsts,
            free_count: 0,
            needs_discard: usage_table.segments().iter().map(|row| row.wear > 0).collect(),
            is_lending: false,
            checkpoint,
            next_checkpoint: Vec::new(),
            cut,
            held: HeldBytes::new(),
            retained_from: Sequence(u64::MAX),
        };
        space.roles.resize(usage_table.segments().len());
        space.checkpoint.iter().for_each(|&segment| space.roles[segment] = Role::Checkpoint);
        let open: Vec<_> = usage_table.open_ends().map(|end| end.segment).collect();
        for segment in usage_table.geometry().segments().rev() {
            if space.is_checkpoint(segment) {
                continue;
            }
            if space.is_dead(usage_table, segment) && !open.contains(&segment) {
                space.push_free(segment);
            } else {
                space.roles[segment] =
                    Role::Log { generation: usage_table.segment(segment).generation };
            }
        }
        space
    }

    /// Takes a free segment of a store that has just opened back into the log, where it is
    /// [dead](Self::dead) until it is released.
    pub fn withhold(&mut self, usage_table: &UsageTable, segment: SegmentId) {
        if self.is_free(segment) {
            let device = self.device_of(segment);
            self.free[device].retain(|&other| other != segment);
            self.free_count -= 1;
            self.roles[segment] = Role::Log { generation: usage_table.segment(segment).generation };
        }
    }

    /// Adds free segments to the last device, up to `segment_count`. The new segments are the last
    /// to be taken.
    pub fn grow(&mut self, segment_count: u32) {
        let added = (self.geometry.segment_count..segment_count).rev().map(SegmentId);
        self.free_count += added.len() as u32;
        self.free.last_mut().expect("a store has a device").splice(..0, added);
        self.needs_discard.resize(segment_count as usize, false);
        self.roles.resize(segment_count as usize);
        self.geometry.segment_count = segment_count;
    }

    /// Whether the segment holds a checkpoint, or is about to.
    pub fn is_checkpoint(&self, segment: SegmentId) -> bool {
        self.roles[segment] == Role::Checkpoint
    }

    /// The current checkpoint's segments.
    pub fn checkpoint(&self) -> &[SegmentId] {
        &self.checkpoint
    }

    /// Whether the segment is free.
    pub fn is_free(&self, segment: SegmentId) -> bool {
        self.roles[segment] == Role::Free
    }

    /// Whether the segment has worn out.
    pub fn is_retired(&self, segment: SegmentId) -> bool {
        self.roles[segment] == Role::Retired
    }

    /// The index of the segment's device among the store's devices.
    pub fn device_of(&self, segment: SegmentId) -> usize {
        self.firsts.partition_point(|&first| first <= segment) - 1
    }

    /// Whether a device has a free segment.
    pub fn has_free(&self, device: usize) -> bool {
        !self.free[device].is_empty()
    }

    /// The current checkpoint's cut: the last sequence number whose effect the checkpoint holds.
    pub fn cut(&self) -> Sequence {
        self.cut
    }

    /// How many segments are free.
    pub fn free(&self) -> u32 {
        self.free_count
    }

    /// The number of free segments, less the cushion and the room for checkpoints of
    /// `checkpoint_bytes`. The result may be negative.
    pub fn spare(&self, checkpoint_bytes: u64) -> i64 {
        let needed = i64::from(self.geometry.checkpoint_segments(checkpoint_bytes));
        let (current, next) = (self.checkpoint.len() as i64, self.next_checkpoint.len() as i64);
        // A checkpoint that is being written will free the current checkpoint's segments, and then
        // become current itself.
        let held = if next == 0 {
            needed.max(2 * needed - current)
        } else {
            needed.max(2 * needed - next) - current
        };
        i64::from(self.free()) - held.max(0) - i64::from(self.geometry.spread.cushion())
    }

    /// Whether a write of this `priority` may go ahead. `opens` says that the write needs a new
    /// segment, and `checkpoint_bytes` is the size of a checkpoint after the write.
    pub fn admits(&self, priority: SpacePriority, opens: bool, checkpoint_bytes: u64) -> bool {
        match priority {
            SpacePriority::Delete | SpacePriority::Cleaner if !opens => true,
            // A cache's writes continue in the open segment while the cleaner has borrowed a spare
            // segment.
            SpacePriority::Cached if !opens => self.spare(checkpoint_bytes) > 0,
            _ => {
                let borrowed = match priority {
                    SpacePriority::Cleaner => self.geometry.spread.cushion(),
                    SpacePriority::Delete => self.geometry.spread.wear_reserve() / 2,
                    SpacePriority::Put | SpacePriority::Cached => 0,
                };
                self.spare(checkpoint_bytes) + i64::from(borrowed) - i64::from(opens)
                    >= priority as i64
            }
        }
    }

    /// Takes a free segment for the log. The caller must have checked [`admits`](Self::admits).
    pub fn open(
        &mut self,
        usage_table: &UsageTable,
        (device, stream): (usize, Stream),
        generation: Sequence,
    ) -> SegmentId {
        self.take(usage_table, device, Role::Log { generation }, stream == Stream::Hot)
    }

    /// Whether users' next segment on the device would be one that the log has never written.
    pub fn next_is_fresh(&self, usage_table: &UsageTable, device: usize) -> bool {
        self.has_free(device) && self.find(usage_table, device, true).is_none()
    }

    /// The place of a recently freed segment. `is_written` chooses between one that the log has written
    /// before and one that it has not.
    fn find(&self, usage_table: &UsageTable, device: usize, is_written: bool) -> Option<usize> {
        let free = &self.free[device];
        let was_written = |place: usize| usage_table.segment(free[place]).generation != Sequence(0);
        (0..free.len()).rev().take(CHOICES).find(|&place| was_written(place) == is_written)
    }

    /// Takes a recently freed segment of the device or, with zones, its least worn free segment.
    /// Users' small writes gain most from a segment that was written before, so others leave those.
    fn take(
        &mut self,
        usage_table: &UsageTable,
        device: usize,
        role: Role,
        is_for_users: bool,
    ) -> SegmentId {
        let free = &self.free[device];
        let mut places = (0..free.len()).rev();
        let place = match self.geometry.spread.is_zoned {
            true => places.min_by_key(|&place| usage_table.segment(free[place]).wear),
            false => self.find(usage_table, device, is_for_users).or(places.next()),
        };
        self.remove(device, place.expect("admitted"), role)
    }

    fn remove(&mut self, device: usize, place: usize, role: Role) -> SegmentId {
        let segment = self.free[device].remove(place);
        self.roles[segment] = role;
        self.free_count -= 1;
        segment
    }

    /// Takes a free segment out of use for good, and lowers the usage table's capacity.
    pub fn retire(&mut self, usage_table: &mut UsageTable, segment: SegmentId) {
        let device = self.device_of(segment);
        let place = self.free[device].iter().position(|&other| other == segment);
        self.remove(device, place.expect("it is free"), Role::Retired);
        usage_table.retire();
    }

    /// Lends out a free segment to be discarded. The choice is the segment that has been free
    /// longest, among those that were written since their last discard and whose device `discards`.
    ///
    /// Only one segment is lent at a time, and only if puts can do without it.
    pub fn lend(
        &mut self,
        checkpoint_bytes: u64,
        discards: impl Fn(usize) -> bool,
    ) -> Option<SegmentId> {
        if self.is_lending || self.spare(checkpoint_bytes) - 2 < SpacePriority::Put as i64 {
            return None;
        }
        let undiscarded = |device: usize| {
            Some(device)
                .zip(self.free[device].iter().position(|segment| self.needs_discard[segment.row()]))
        };
        let (device, place) =
            (0..self.free.len()).filter(|&device| discards(device)).find_map(undiscarded)?;
        self.is_lending = true;
        Some(self.remove(device, place, Role::Discarding))
    }

    /// Whether a segment is lent out to be discarded.
    pub fn is_lending(&self) -> bool {
        self.is_lending
    }

    /// Frees the segment that was [lent](Self::lend), now that it has been discarded.
    pub fn take_back(&mut self, segment: SegmentId) {
        self.release(segment);
        (self.needs_discard[segment.row()], self.is_lending) = (false, false);
    }

    /// Whether the segment is part of the log, and its first commit has been applied to the usage
    /// table.
    pub fn is_logged(&self, usage_table: &UsageTable, segment: SegmentId) -> bool {
        self.roles[segment] == Role::Log { generation: usage_table.segment(segment).generation }
    }

    /// The segments of the log that will get no more commits, and that are not [retained](Self::retain).
    pub fn closed(&self, usage_table: &UsageTable) -> impl Iterator<Item = SegmentId> {
        let mut open: Vec<_> = usage_table.open_ends().map(|end| end.segment).collect();
        open.sort_unstable();
        let all = self.geometry.segments().rev();
        all.filter(move |&segment| {
            self.is_logged(usage_table, segment)
                && open.binary_search(&segment).is_err()
                && usage_table.segment(segment).last_commit < self.retained_from
        })
    }

    /// Keeps the commits from the number `from` on where they are, or with `None` no commit. If their
    /// segments have more than `most_garbage_bytes` of garbage, only the newest are kept.
    pub fn retain(
        &mut self,
        usage_table: &UsageTable,
        from: Option<Sequence>,
        most_garbage_bytes: u64,
    ) {
        self.retained_from = Sequence(u64::MAX);
        let Some(from) = from else { return };
        let last_commit = |segment: &SegmentId| usage_table.segment(*segment).last_commit;
        let mut wanted: Vec<_> =
            self.closed(usage_table).filter(|segment| last_commit(segment) >= from).collect();
        wanted.sort_unstable_by_key(last_commit);
        let (capacity, mut garbage_bytes) = (self.geometry.segment_capacity(), 0);
        let is_too_much = |&segment: &SegmentId| {
            let occupied_bytes = self.occupied_bytes(usage_table, segment);
            garbage_bytes += u64::from(capacity.saturating_sub(occupied_bytes));
            garbage_bytes > most_garbage_bytes
        };
        let given_up = wanted.into_iter().rev().find(is_too_much);
        self.retained_from = given_up.map_or(from, |segment| Sequence(last_commit(&segment).0 + 1));
    }

    /// Says what snapshots hold. That keeps a segment in use as live records do.
    pub fn set_held(&mut self, held: HeldBytes) {
        self.held = held;
    }

    /// Whether the segment has a record that is live, or that a snapshot holds.
    pub fn is_occupied(&self, usage_table: &UsageTable, segment: SegmentId) -> bool {
        usage_table.segment(segment).records > 0 || self.held.contains_key(&segment)
    }

    /// What the cleaner has to copy in order to empty the segment.
    pub fn occupied_bytes(&self, usage_table: &UsageTable, segment: SegmentId) -> u32 {
        usage_table.segment(segment).live_bytes + self.held.get(&segment).copied().unwrap_or(0)
    }

    /// Whether replay still needs the segment.
    pub fn is_in_tail(&self, usage_table: &UsageTable, segment: SegmentId) -> bool {
        usage_table.segment(segment).last_commit > self.cut
    }

    /// The closed segments that are not occupied and that replay does not need. They may be
    /// freed once every commit in the usage table is durable.
    pub fn dead(&self, usage_table: &UsageTable) -> Vec<SegmentId> {
        self.closed(usage_table).filter(|&segment| self.is_dead(usage_table, segment)).collect()
    }

    fn is_dead(&self, usage_table: &UsageTable, segment: SegmentId) -> bool {
        !self.is_occupied(usage_table, segment) && !self.is_in_tail(usage_table, segment)
    }

    /// Frees a segment.
    pub fn release(&mut self, segment: SegmentId) {
        assert_ne!(std::mem::replace(&mut self.roles[segment], Role::Free), Role::Free);
        self.push_free(segment);
        self.needs_discard[segment.row()] = true;
    }

    fn push_free(&mut self, segment: SegmentId) {
        let device = self.device_of(segment);
        self.free[device].push(segment);
        self.free_count += 1;
    }

    /// Takes the segments for a checkpoint of `checkpoint_bytes`, if there are enough.
    pub fn begin_checkpoint(
        &mut self,
        usage_table: &mut UsageTable,
        checkpoint_bytes: u64,
    ) -> Option<Vec<SegmentId>> {
        let needed = self.geometry.checkpoint_segments(checkpoint_bytes);
        if needed > self.free_count {
            return None;
        }
        for _ in 0..needed {
            let emptiest = (0..self.free.len()).max_by_key(|&device| self.free[device].len())?;
            let segment = self.take(usage_table, emptiest, Role::Checkpoint, false);
            usage_table.note_wear(segment);
            self.next_checkpoint.push(segment);
        }
        Some(self.next_checkpoint.clone())
    }

    /// Makes the new checkpoint current. Frees the old checkpoint's segments, and all but the first
    /// `used` of the segments that were taken for the new checkpoint.
    pub fn finish_checkpoint(&mut self, cut: Sequence, used: usize) {
        let mut next = std::mem::take(&mut self.next_checkpoint);
        let unused = next.split_off(used);
        let outdated = std::mem::replace(&mut self.checkpoint, next);
        unused.into_iter().chain(outdated).for_each(|segment| self.release(segment));
        self.cut = cut;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{SegmentUsage, Spread};

    fn empty(spread: Spread, rows: SegmentTable<SegmentUsage>) -> (UsageTable, Space) {
        let geometry = Geometry { spread, ..Geometry::plan(1 << 30, None, None).unwrap() };
        let usage_table = UsageTable::new(geometry, &Default::default(), rows, Default::default());
        let space = Space::new(&usage_table, vec![SegmentId(0)], Sequence(0), Vec::new());
        (usage_table, space)
    }

    #[test]
    fn room_for_a_checkpoint_is_left_when_the_keys_shrink_during_the_one_before() {
        let (mut usage_table, mut space) = empty(Spread::ONE, SegmentTable::default());
        let segments = space.begin_checkpoint(&mut usage_table, 48_000_000).unwrap();
        while space.admits(SpacePriority::Cleaner, true, 40_800_000) {
            space.open(&usage_table, (0, Stream::Hot), Sequence(1));
        }
        space.finish_checkpoint(Sequence(1), segments.len());
        assert!(space.begin_checkpoint(&mut usage_table, 40_800_000).is_some());
    }

    #[test]
    fn a_segment_that_was_written_before_is_left_for_users() {
        let row = |row| SegmentUsage {
            generation: Sequence((row == 1) as u64),
            ..SegmentUsage::default()
        };
        let (mut usage_table, mut space) = empty(Spread::ONE, (0..3).map(row).collect());
        assert_eq!(space.begin_checkpoint(&mut usage_table, 0).unwrap(), [SegmentId(0)]);
        assert_eq!(space.open(&usage_table, (0, Stream::Cold), Sequence(2)), SegmentId(2));
        assert!(!space.next_is_fresh(&usage_table, 0));
        assert_eq!(space.open(&usage_table, (0, Stream::Hot), Sequence(3)), SegmentId(1));
        assert!(space.next_is_fresh(&usage_table, 0));
    }

    #[test]
    fn the_least_worn_zone_is_taken_first_and_a_retired_one_never() {
        let wear = |row: u32| if (5..8).contains(&row) { 8 - row } else { 9 };
        let rows = (0..1000).map(|row| SegmentUsage { wear: wear(row), ..SegmentUsage::default() });
        let (mut usage_table, mut space) =
            empty(Spread { is_zoned: true, ..Spread::ONE }, rows.collect());
        let limit = usage_table.geometry().usable_bytes();
        space.retire(&mut usage_table, SegmentId(6));
        assert_eq!(
            [(); 3].map(|()| space.open(&usage_table, (0, Stream::Hot), Sequence(1)).0),
            [7, 5, 0]
        );
        let geometry = usage_table.geometry();
        assert_eq!(limit - geometry.usable_bytes(), u64::from(geometry.segment_capacity()));
    }
}
