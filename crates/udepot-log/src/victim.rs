//! Choosing the segment to clean next, by cost and benefit as in a log-structured file system.

use crate::{SegmentId, Space, UsageTable};

/// What the cleaner should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victim {
    /// Move this segment's live records.
    Segment(SegmentId),
    /// Take a checkpoint. The garbage is in the *tail*, the log since the last checkpoint, whose
    /// segments cannot be cleaned while replay needs them.
    Checkpoint,
    /// No segment would give back space.
    None,
}

/// Chooses among the closed segments that are `eligible`.
///
/// A segment's score is the space that cleaning gives back, times the segment's age, over the cost
/// of reading the segment and copying its live records. Age lets a cold segment be cleaned while it
/// is fuller than a hot segment, which would soon have emptied itself. With `urgent`, age is
/// ignored.
pub fn choose_victim(
    usage_table: &UsageTable,
    space: &Space,
    urgent: bool,
    eligible: impl Fn(SegmentId) -> bool,
) -> Victim {
    let capacity = usage_table.geometry().segment_capacity();
    let (mut best, mut best_score) = (None, 0.0);
    // The largest gain from one segment: outside the tail, and in the tail.
    let mut gains = [0; 2];
    for segment in space.closed(usage_table).filter(|&segment| eligible(segment)) {
        let live_bytes = space.occupied_bytes(usage_table, segment);
        let (gain, in_tail) =
            (capacity.saturating_sub(live_bytes), space.is_in_tail(usage_table, segment));
        gains[usize::from(in_tail)] = gains[usize::from(in_tail)].max(gain);
        let age = if urgent { 1.0 } else { (usage_table.age(segment) + 1) as f64 };
        let score = f64::from(gain) * age / f64::from(capacity + live_bytes);
        if !in_tail && score > best_score {
            (best, best_score) = (Some(segment), score);
        }
    }
    // A checkpoint costs little beside cleaning nearly full segments, unless the index is large.
    let checkpoint_cost =
        usage_table.geometry().checkpoint_segments(usage_table.checkpoint_bytes());
    let tail_is_far_better =
        u64::from(gains[1]) > u64::from(gains[0]) * u64::from(1 + checkpoint_cost);
    match best {
        _ if tail_is_far_better => Victim::Checkpoint,
        Some(segment) => Victim::Segment(segment),
        None => Victim::None,
    }
}
