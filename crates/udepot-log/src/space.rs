//! Who has which segment, and who may take a free one.
//!
//! Room for the next checkpoint is always held back. Of the spare segments beyond that, puts leave
//! three and deletes leave one. So a delete can always move on to a new segment, which closes the
//! one of tombstones behind it for a checkpoint to free; and the cleaner, which takes at most one
//! segment for each that it frees, always has one.
//!
//! A cache can always evict, so its deletes need no place ahead of its puts, and both leave two.

use crate::{Geometry, Ledger, SegmentId, Sequence};

/// Who wants space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claimant {
    /// A put, or anything else that frees no segment.
    Put = 3,
    /// Any write to a cache.
    Cached = 2,
    /// A delete.
    Delete = 1,
    /// The cleaner, emptying a segment.
    Cleaner = 0,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Free,
    Log { generation: Sequence },
    Checkpoint,
}

/// The allocator of segments.
#[derive(Debug)]
pub struct Space {
    geometry: Geometry,
    roles: Vec<Role>,
    /// A stack: a segment that was written before is cheaper to write than a file's fresh extent.
    free: Vec<SegmentId>,
    checkpoint: Vec<SegmentId>,
    next_checkpoint: Vec<SegmentId>,
    cut: Sequence,
}

impl Space {
    /// The allocation that follows from a durable ledger and the checkpoint that it grew from.
    pub fn new(ledger: &Ledger, cut: Sequence, checkpoint: Vec<SegmentId>) -> Self {
        let geometry = *ledger.geometry();
        let mut roles: Vec<Role> =
            ledger.segments().iter().map(|row| Role::Log { generation: row.generation }).collect();
        checkpoint.iter().for_each(|segment| roles[segment.row()] = Role::Checkpoint);
        let mut space = Self {
            geometry,
            roles,
            free: Vec::new(),
            checkpoint,
            next_checkpoint: Vec::new(),
            cut,
        };
        let dead = space.dead(ledger);
        dead.into_iter().for_each(|segment| space.release(segment));
        space
    }

    /// Adds free segments, up to `segment_count`. They are the last to be taken.
    pub fn grow(&mut self, segment_count: u32) {
        let added = (self.geometry.segment_count..segment_count).rev().map(SegmentId);
        self.free.splice(..0, added);
        self.roles.resize(segment_count as usize, Role::Free);
        self.geometry.segment_count = segment_count;
    }

    /// Whether the segment holds a checkpoint, or is about to.
    pub fn is_checkpoint(&self, segment: SegmentId) -> bool {
        self.roles[segment.row()] == Role::Checkpoint
    }

    /// The current checkpoint's cut.
    pub fn cut(&self) -> Sequence {
        self.cut
    }

    /// How many segments are free.
    pub fn free(&self) -> u32 {
        self.free.len() as u32
    }

    /// The free segments beyond those that checkpoints of `entries` entries will need.
    pub fn spare(&self, entries: u64) -> i64 {
        let needed = i64::from(self.geometry.checkpoint_segments(entries));
        let (current, next) = (self.checkpoint.len() as i64, self.next_checkpoint.len() as i64);
        // One that is being written will free the current one, and then be current itself.
        let held = if next == 0 {
            needed.max(2 * needed - current)
        } else {
            needed.max(2 * needed - next) - current
        };
        i64::from(self.free()) - held.max(0)
    }

    /// Whether `claimant` may write, in a new segment if `opens`, and leave `entries` entries.
    pub fn admits(&self, claimant: Claimant, opens: bool, entries: u64) -> bool {
        match claimant {
            Claimant::Delete | Claimant::Cleaner if !opens => true,
            // It goes on while the cleaner has borrowed one.
            Claimant::Cached if !opens => self.spare(entries) > 0,
            _ => self.spare(entries) - i64::from(opens) >= claimant as i64,
        }
    }

    /// Takes a segment for the log. The caller has asked [`admits`](Self::admits).
    pub fn open(&mut self, generation: Sequence) -> SegmentId {
        let segment = self.free.pop().expect("admitted");
        self.roles[segment.row()] = Role::Log { generation };
        segment
    }

    /// Whether the segment is part of the log, and its first commit has landed.
    pub fn is_logged(&self, ledger: &Ledger, segment: SegmentId) -> bool {
        self.roles[segment.row()] == Role::Log { generation: ledger.segment(segment).generation }
    }

    /// The segments of the log that will get no more commits.
    pub fn closed(&self, ledger: &Ledger) -> impl Iterator<Item = SegmentId> {
        let open = ledger.cursors().map(|cursor| cursor.map(|cursor| cursor.segment));
        let all = self.geometry.segments().rev();
        all.filter(move |&segment| {
            self.is_logged(ledger, segment) && !open.contains(&Some(segment))
        })
    }

    /// Whether replay still needs the segment.
    pub fn is_in_tail(&self, ledger: &Ledger, segment: SegmentId) -> bool {
        ledger.segment(segment).last_commit > self.cut
    }

    /// The segments that nothing needs, once all that the ledger holds is durable.
    pub fn dead(&self, ledger: &Ledger) -> Vec<SegmentId> {
        let is_dead = |&segment: &SegmentId| {
            ledger.segment(segment).records == 0 && !self.is_in_tail(ledger, segment)
        };
        self.closed(ledger).filter(is_dead).collect()
    }

    /// Frees a segment.
    pub fn release(&mut self, segment: SegmentId) {
        assert_ne!(std::mem::replace(&mut self.roles[segment.row()], Role::Free), Role::Free);
        self.free.push(segment);
    }

    /// Takes the segments for a checkpoint of `entries` entries, if there are enough.
    pub fn begin_checkpoint(&mut self, entries: u64) -> Option<Vec<SegmentId>> {
        let kept =
            self.free.len().checked_sub(self.geometry.checkpoint_segments(entries) as usize)?;
        self.next_checkpoint = self.free.split_off(kept);
        self.next_checkpoint
            .iter()
            .for_each(|segment| self.roles[segment.row()] = Role::Checkpoint);
        Some(self.next_checkpoint.clone())
    }

    /// Makes the new checkpoint current. It filled the first `used` of its segments.
    pub fn finish_checkpoint(&mut self, cut: Sequence, used: usize) {
        let mut next = std::mem::take(&mut self.next_checkpoint);
        let unused = next.split_off(used);
        let outdated = std::mem::replace(&mut self.checkpoint, next);
        unused.into_iter().chain(outdated).for_each(|segment| self.release(segment));
        self.cut = cut;
    }
}

#[test]
fn room_for_a_checkpoint_is_left_when_the_keys_shrink_during_the_one_before() {
    let geometry = Geometry::plan(1 << 30, None, None).unwrap();
    let mut space = Space::new(
        &Ledger::new(geometry, &Default::default(), Vec::new(), Default::default()),
        Sequence(0),
        Vec::new(),
    );
    let segments = space.begin_checkpoint(4_000_000).unwrap();
    while space.admits(Claimant::Cleaner, true, 3_400_000) {
        space.open(Sequence(1));
    }
    space.finish_checkpoint(Sequence(1), segments.len());
    assert!(space.begin_checkpoint(3_400_000).is_some());
}
