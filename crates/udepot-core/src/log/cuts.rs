//! The snapshots and scans that wait for their *cuts*.
//!
//! A cut lies between two commits, and needs a moment at which no commit is on its way into the index.
//! So while any waits, commits are applied one at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use udepot_log::{Sequence, UsageTable};

use crate::snapshot::{Opening, Snapshots};
use crate::volume::Now;

pub(super) struct Cuts {
    snapshots: Arc<Snapshots>,
    /// Each opens when the log is applied up to its place.
    waiting: VecDeque<(Sequence, u64)>,
    /// The time of the newest snapshot.
    latest_ms: u64,
}

impl Cuts {
    pub(super) fn new(snapshots: Arc<Snapshots>) -> Self {
        Self { snapshots, waiting: VecDeque::new(), latest_ms: 0 }
    }

    pub(super) fn snapshots(&self) -> &Snapshots {
        &self.snapshots
    }

    /// Whether commits have to be applied one at a time, and shown to the snapshots.
    #[inline]
    pub(super) fn is_observed(&self) -> bool {
        !self.waiting.is_empty() || self.snapshots.is_any_open()
    }

    /// Whether a snapshot has taken a key with this expiry for expired. Zero is never.
    #[inline]
    pub(super) fn has_seen_expire(&self, expiry_ms: u64) -> bool {
        (1..=self.latest_ms).contains(&expiry_ms)
    }

    /// Adds a cut at `place` or later. Returns the number of what opens there, and the cut's place.
    pub(super) fn add(&mut self, opening: Opening, now: Now, place: Sequence) -> (u64, Sequence) {
        let place = self.waiting.back().map_or(place, |&(last, _)| last.max(place));
        let number = self.snapshots.announce(opening, now);
        self.waiting.push_back((place, number));
        self.latest_ms = self.latest_ms.max(now.store_ms);
        (number, place)
    }

    /// Whether the next cut would have to lie beyond `place`.
    pub(super) fn is_beyond(&self, place: Sequence) -> bool {
        self.waiting.back().is_some_and(|&(last, _)| last > place)
    }

    /// Notes that the store's time was set to `time_ms`.
    pub(super) fn turn_back(&mut self, time_ms: u64) {
        self.latest_ms = self.latest_ms.min(time_ms);
    }

    /// Opens those whose place `table` has reached.
    #[inline]
    pub(super) fn open_due(&mut self, table: &UsageTable) {
        while let Some(&(_, number)) =
            self.waiting.front().filter(|(place, _)| *place <= table.last())
        {
            self.waiting.pop_front();
            self.snapshots.open(number, table);
        }
    }

    /// Gives up those that wait, for a log that has failed and may never reach their places.
    pub(super) fn abandon(&mut self) {
        self.waiting.clear();
    }
}
