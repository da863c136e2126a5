//! When to poll for a completion and not sleep.
//!
//! Waking a sleeping thread takes a fifth of a fast read. Polling pays only while few requests are in
//! flight and the device is quick, so each time that it comes to nothing it is tried half as often.

use std::time::{Duration, Instant};

/// With more in flight, the next completion is never far off, and sleeping gathers a batch.
const MOST_IN_FLIGHT: usize = 2;
const MOST_SKIPPED: u32 = 256;

#[derive(Default)]
pub(crate) struct Patience {
    /// When the wait that is being polled for began.
    since: Option<Instant>,
    /// Whether the present wait is slept through.
    sleeps: bool,
    penalty: u32,
    skips_left: u32,
}

impl Patience {
    /// Ends the present wait.
    #[inline]
    pub(crate) fn completed(&mut self) {
        if self.since.take().is_some() {
            self.penalty /= 2;
        }
        self.sleeps = false;
    }

    /// Whether to go on polling for `requests`, which are all that is in flight.
    pub(crate) fn polls(
        &mut self,
        requests: usize,
        limit: Duration,
        now: impl Fn() -> Instant,
    ) -> bool {
        if self.sleeps || limit.is_zero() || !(1..=MOST_IN_FLIGHT).contains(&requests) {
            return false;
        }
        if self.skips_left > 0 {
            self.skips_left -= 1;
        } else {
            let now = now();
            if now - *self.since.get_or_insert(now) < limit {
                return true;
            }
            self.since = None;
            self.penalty = (2 * self.penalty + 1).min(MOST_SKIPPED);
            self.skips_left = self.penalty;
        }
        self.sleeps = true;
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of a thousand reads that each take `read_us` are polled for at all.
    fn polled(patience: &mut Patience, read_us: u64) -> usize {
        let (start, limit) = (Instant::now(), Duration::from_micros(100));
        let mut read = || {
            let at = |us: &u64| patience.polls(1, limit, || start + Duration::from_micros(*us));
            let polls = (0..read_us).filter(at).count();
            assert!(polls <= 100);
            patience.completed();
            polls > 0
        };
        (0..1000).filter(|_| read()).count()
    }

    #[test]
    fn a_slow_device_is_seldom_polled_and_a_quick_one_always() {
        let mut patience = Patience::default();
        assert_eq!(polled(&mut patience, 30), 1000);
        assert!(polled(&mut patience, 500) < 15);
        assert!(polled(&mut patience, 30) > 700);
        assert_eq!(polled(&mut patience, 30), 1000);
    }
}
