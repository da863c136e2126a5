//! Drawing sequence numbers, under leases that keep versions small.
//!
//! After a crash, numbering must resume above every number that the crash may have taken. Without
//! a lease that is a jump of [`SEQUENCE_GAP`](crate::recover::SEQUENCE_GAP), and 256 crashes would
//! push versions past the 32 bits that some memcached clients keep. So an opening records a ceiling
//! in the superblock, stays below it, and raises it in good time. Once the opening has itself used
//! a good part of that gap, it does without.
//!
//! A replica always has a lease, since its numbers skip ahead when it takes the lead.

use udepot_log::{Geometry, Sequence};

use crate::MAX_BATCH_BYTES;

/// Each lease is this many times as long as the one before.
const GROWTH: u64 = 8;
const RENEWALS: u8 = 2;
/// The longest lease of a replica, or after a skip.
const MAX_LENGTH: u64 = 1 << 24;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Lease {
    start: Sequence,
    /// `u64::MAX` is no limit.
    length: u64,
    /// The most numbers that one group takes beyond the length.
    margin: u64,
    /// `None` is no end.
    renewals_left: Option<u8>,
}

impl Lease {
    pub(crate) const FIRST_LENGTH: u64 = 1 << 16;

    pub(crate) fn first(floor: Sequence, length: u64, geometry: &Geometry) -> Self {
        let margin = (MAX_BATCH_BYTES as u64 / 64).min((geometry.segment_bytes / 16).into());
        Self { start: floor, length, margin, renewals_left: Some(RENEWALS) }
    }

    /// The same lease, for an opening that never does without one.
    pub(crate) fn renewed_for_ever(self) -> Self {
        Self { renewals_left: None, ..self }
    }

    pub(super) fn start(self) -> Sequence {
        self.start
    }

    /// The lease that follows this one, when numbering has reached `drawn`.
    fn next(self, drawn: Sequence) -> Self {
        let (length, renewals_left) = match self.renewals_left {
            Some(0) => (u64::MAX, Some(0)),
            Some(left) => (self.length * GROWTH, Some(left - 1)),
            None => ((self.length * GROWTH).min(MAX_LENGTH), None),
        };
        Self { start: drawn, length, renewals_left, ..self }
    }

    /// The lease that follows this one, when numbering is to skip to `start`. It has a ceiling, since
    /// recovery could not tell from the log how far the skip went.
    fn after_skip(self, start: Sequence) -> Self {
        Self { start, length: self.length.saturating_mul(GROWTH).min(MAX_LENGTH), ..self }
    }

    /// What the superblock must record before the lease is used.
    pub(crate) fn ceiling(self) -> Option<Sequence> {
        self.start.0.checked_add(self.length)?.checked_add(self.margin).map(Sequence)
    }

    /// The number at which the next lease is asked for.
    #[inline]
    fn renewal(self) -> Sequence {
        Sequence(self.start.0.saturating_add(self.length / 2))
    }

    /// Whether a write may be decided when numbering has reached `drawn`.
    #[inline]
    fn allows(self, drawn: Sequence) -> bool {
        drawn.0.saturating_sub(self.start.0) < self.length
    }
}

/// Draws the numbers of commits, records, checkpoints and large values.
pub(super) struct Sequencer {
    drawn: Sequence,
    lease: Lease,
    /// The next lease starts here or later.
    wanted: Sequence,
}

impl Sequencer {
    pub(super) fn new(floor: Sequence, lease: Lease) -> Self {
        Self { drawn: floor, lease, wanted: floor }
    }

    /// Returns the first of `count` new numbers, and whether they make the next lease due.
    #[inline]
    pub(super) fn draw(&mut self, count: u64) -> (Sequence, bool) {
        let first = Sequence(self.drawn.0 + 1);
        self.drawn.0 += count;
        (first, (first..=self.drawn).contains(&self.lease.renewal()))
    }

    #[inline]
    pub(super) fn has_numbers(&self) -> bool {
        self.lease.allows(self.drawn)
    }

    pub(super) fn is_within_ceiling(&self) -> bool {
        self.lease.ceiling().is_none_or(|ceiling| self.drawn <= ceiling)
    }

    pub(super) fn next_lease(&self) -> Option<Lease> {
        if self.wanted > self.drawn {
            return Some(self.lease.after_skip(self.wanted));
        }
        (self.drawn >= self.lease.renewal()).then(|| self.lease.next(self.drawn))
    }

    /// Asks that later numbers lie above `number`.
    pub(super) fn skip_to(&mut self, number: Sequence) {
        self.wanted = self.wanted.max(number);
    }

    pub(super) fn has_passed(&self, number: Sequence) -> bool {
        self.drawn >= number
    }

    /// Returns whether numbers were skipped.
    pub(super) fn renew(&mut self, lease: Lease) -> bool {
        self.lease = lease;
        let skips = lease.start > self.drawn;
        self.drawn = self.drawn.max(lease.start);
        skips
    }
}
