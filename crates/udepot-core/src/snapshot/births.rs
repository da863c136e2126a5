//! Which snapshots see the record at a place.
//!
//! Snapshots are numbered as they open. A record's *birth* is the number of the first snapshot that
//! can see it, and a move keeps the birth. Neighbours mostly have one birth, so each segment has a
//! short list of runs. A place outside all runs was written before the oldest snapshot.

use std::collections::BTreeMap;

use udepot_log::{Location, SegmentId, Sequence};

/// A run, with the slack of its vector.
const RUN_BYTES: u64 = 24;

struct Runs {
    generation: Sequence,
    /// The offset at which each run starts, and its birth. The last run has no end.
    starts: Vec<(u32, u64)>,
}

#[derive(Default)]
pub(super) struct Births {
    segments: BTreeMap<SegmentId, Runs>,
    runs: usize,
}

impl Births {
    pub(super) fn resident_bytes(&self) -> u64 {
        self.runs as u64 * RUN_BYTES
    }

    /// The birth of the record at `at`, whose segment has this `generation`.
    #[inline]
    pub(super) fn of(&self, generation: Sequence, at: Location) -> u64 {
        let runs = self.segments.get(&at.segment).filter(|runs| runs.generation == generation);
        let starts = runs.map_or(&[][..], |runs| &runs.starts);
        let earlier = &starts[..starts.partition_point(|&(offset, _)| offset <= at.offset)];
        earlier.last().map_or(0, |&(_, birth)| birth)
    }

    /// Gives a birth to the records from `at` on, which lie beyond all earlier ones of the segment.
    pub(super) fn extend(&mut self, generation: Sequence, at: Location, birth: u64) {
        let runs =
            self.segments.entry(at.segment).or_insert(Runs { generation, starts: Vec::new() });
        if std::mem::replace(&mut runs.generation, generation) != generation {
            self.runs -= std::mem::take(&mut runs.starts).len();
        }
        if runs.starts.last().map_or(0, |&(_, last)| last) != birth {
            runs.starts.push((at.offset, birth));
            self.runs += 1;
        }
    }

    /// Joins the runs that no open snapshot can tell apart. `round` gives them all one birth.
    pub(super) fn compact(&mut self, round: impl Fn(u64) -> u64) {
        self.segments.retain(|_, Runs { starts, .. }| {
            let mut last = 0;
            starts.retain_mut(|(_, birth)| {
                *birth = round(*birth);
                std::mem::replace(&mut last, *birth) != *birth
            });
            starts.shrink_to(2 * starts.len());
            !starts.is_empty()
        });
        self.runs = self.segments.values().map(|runs| runs.starts.len()).sum();
    }
}
