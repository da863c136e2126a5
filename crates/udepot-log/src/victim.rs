//! Which segment to clean next.

use crate::{SegmentId, Space, UsageTable};

/// The cleaner's best move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victim {
    /// Move this segment's live records.
    Segment(SegmentId),
    /// The garbage is in the tail, which only a checkpoint releases.
    Checkpoint,
    /// No segment would give back space.
    None,
}

/// Weighs the space that a segment gives back, and how long it has been stable, against the cost
/// of reading it and copying the rest. Ageing lets cold segments be cleaned while fuller than hot
/// ones, which would soon have emptied themselves. With `urgent`, only the space counts.
pub fn choose_victim(
    usage_table: &UsageTable,
    space: &Space,
    urgent: bool,
    eligible: impl Fn(SegmentId) -> bool,
) -> Victim {
    let whole = usage_table.geometry().segment_capacity();
    let (mut best, mut best_score) = (None, 0.0);
    // The most that one segment gives back, outside the tail and in it.
    let mut gains = [0; 2];
    for segment in space.closed(usage_table).filter(|&segment| eligible(segment)) {
        let live_bytes = usage_table.segment(segment).live_bytes;
        let (gain, in_tail) =
            (whole.saturating_sub(live_bytes), space.is_in_tail(usage_table, segment));
        gains[usize::from(in_tail)] = gains[usize::from(in_tail)].max(gain);
        let age = if urgent { 1.0 } else { (usage_table.age(segment) + 1) as f64 };
        let score = f64::from(gain) * age / f64::from(whole + live_bytes);
        if !in_tail && score > best_score {
            (best, best_score) = (Some(segment), score);
        }
    }
    // A checkpoint costs little beside cleaning nearly full segments, unless the index is large.
    let checkpoint_cost = usage_table.geometry().checkpoint_segments(usage_table.usage().entries());
    let tail_is_far_better =
        u64::from(gains[1]) > u64::from(gains[0]) * u64::from(1 + checkpoint_cost);
    match best {
        _ if tail_is_far_better => Victim::Checkpoint,
        Some(segment) => Victim::Segment(segment),
        None => Victim::None,
    }
}
