//! The store's time, in which lifetimes and deadlines are kept.
//!
//! The store's time is the host's boot clock plus an origin. The boot clock never steps, and counts
//! suspension and the store's downtime too, so a lifetime is real elapsed time. The superblock
//! keeps the origin for the next opening in the same boot. Only across a reboot does the system
//! clock say how much time has passed.
//!
//! When the system clock steps, the store's time and the system clock come to differ by an offset,
//! the *lead*. Times that users give or get are shifted by the lead.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use udepot_log::superblock::ClockState;

use crate::Expiry;

/// A smaller change of the lead is taken as jitter from reading two clocks, not as a step.
const SMALLEST_STEP_MS: u64 = 100;

/// The clocks of the host.
#[derive(Clone)]
pub(crate) struct TimeSource {
    /// Identifies the boot that the boot clock counts from. Zero is unknown.
    pub(crate) boot_id: u64,
    /// Reads the boot clock and the system clock, in milliseconds.
    pub(crate) read: Arc<dyn Fn() -> (u64, u64) + Send + Sync>,
}

pub(crate) fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// Converts milliseconds since 1970 to a time. Zero means never, and gives `None`.
pub(crate) fn time_of(ms: u64) -> Option<SystemTime> {
    (ms != 0).then(|| SystemTime::UNIX_EPOCH + Duration::from_millis(ms))
}

pub(crate) fn since_1970(time: SystemTime) -> u64 {
    milliseconds(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

fn signed(ms: u64) -> i64 {
    ms.try_into().unwrap_or(i64::MAX)
}

pub(crate) struct Clock {
    source: TimeSource,
    /// The store's time at the boot clock's zero. Only recovery and a replica change the origin.
    origin_ms: AtomicI64,
    /// The store's time minus the system clock, as of the system clock's last step.
    lead_ms: AtomicI64,
    /// The latest time that must survive a restart, such as an expiry that was seen to pass.
    witnessed_ms: AtomicU64,
    /// Whether the time is a replicated group's, so that one member's restart cannot undo an expiry.
    is_shared: AtomicBool,
    /// The cleaner drops no key that expires after this time.
    reclaim_limit_ms: AtomicU64,
}

/// One reading of the clock.
#[derive(Clone, Copy)]
pub(crate) struct Now {
    pub(crate) store_ms: u64,
    pub(crate) lead_ms: i64,
}

impl Clock {
    /// Resumes the time of a store whose superblock has `state`.
    pub(crate) fn new(source: TimeSource, state: ClockState) -> Self {
        let is_same_boot = source.boot_id != 0 && source.boot_id == state.boot_id;
        let origin_ms = if is_same_boot {
            state.origin_ms
        } else {
            let (boot, system) = (source.read)();
            signed(system).saturating_add(state.lead_ms).saturating_sub(signed(boot))
        };
        let (origin_ms, lead_ms) = (origin_ms.into(), state.lead_ms.into());
        let (witnessed_ms, is_shared) = Default::default();
        Self {
            source,
            origin_ms,
            lead_ms,
            witnessed_ms,
            is_shared,
            reclaim_limit_ms: u64::MAX.into(),
        }
    }

    /// What the superblock must keep for the next opening.
    pub(crate) fn state(&self) -> ClockState {
        let (boot_id, origin_ms) = (self.source.boot_id, self.origin_ms.load(Relaxed));
        ClockState { boot_id, origin_ms, lead_ms: self.now().lead_ms }
    }

    /// Advances the store's time to at least `time_ms`, a time from the log, so that what has
    /// expired stays expired.
    pub(crate) fn advance_to(&self, time_ms: u64) {
        self.origin_ms.fetch_max(signed(time_ms) - signed((self.source.read)().0), Relaxed);
    }

    /// Makes the time that of a replicated group, which a follower [sets](Self::set) from its leader.
    pub(crate) fn share(&self) {
        self.is_shared.store(true, Relaxed);
        self.witnessed_ms.store(0, Relaxed);
    }

    /// Moves the store's time to `time_ms`, even backwards.
    pub(crate) fn set(&self, time_ms: u64) {
        self.origin_ms.store(signed(time_ms) - signed((self.source.read)().0), Relaxed);
    }

    /// Keeps the cleaner from dropping keys that expire after `time_ms`. A follower may yet receive a
    /// write that the leader made while such a key was alive.
    pub(crate) fn limit_reclaiming(&self, time_ms: u64) {
        self.reclaim_limit_ms.store(time_ms, Relaxed);
    }

    /// The cleaner may drop the keys that have expired by this time.
    pub(crate) fn reclaim_limit_ms(&self) -> u64 {
        /// A leader checks a write a moment before it gives the write's entry its time, so a follower
        /// keeps expired keys for this much longer. The leader does too, or it would admit writes
        /// that its followers have no room for.
        const MARGIN_MS: u64 = 1000;
        if !self.is_shared.load(Relaxed) {
            return u64::MAX;
        }
        self.reclaim_limit_ms.load(Relaxed).min(self.measure().store_ms).saturating_sub(MARGIN_MS)
    }

    pub(crate) fn now(&self) -> Now {
        let Now { store_ms, lead_ms: measured } = self.measure();
        let lead_ms = self.lead_ms.load(Relaxed);
        let has_stepped = measured.abs_diff(lead_ms) > SMALLEST_STEP_MS;
        Now { store_ms, lead_ms: if has_stepped { self.follow_step(measured) } else { lead_ms } }
    }

    /// Reads the clocks. The lead in the result includes the jitter.
    fn measure(&self) -> Now {
        let (boot, system) = (self.source.read)();
        let store_ms = self.origin_ms.load(Relaxed).saturating_add(signed(boot)).max(0);
        Now { store_ms: store_ms as u64, lead_ms: store_ms - signed(system) }
    }

    /// Adopts a changed lead if a second reading confirms the change, and returns the lead. A
    /// thread that was paused between reading the two clocks also sees a step, but does not see it
    /// twice.
    #[cold]
    fn follow_step(&self, measured: i64) -> i64 {
        let again = self.measure().lead_ms;
        if again.abs_diff(measured) <= SMALLEST_STEP_MS / 2 {
            let is_level = again.unsigned_abs() <= SMALLEST_STEP_MS;
            self.lead_ms.store(if is_level { 0 } else { again }, Relaxed);
        }
        self.lead_ms.load(Relaxed)
    }

    /// The most time that can have passed since `then_ms`, by the store's time or the system clock.
    /// `lead_then_ms` is the lead at that moment. A system clock that has gone back counts as if it
    /// had gone forward.
    pub(crate) fn longest_since(&self, then_ms: u64, lead_then_ms: i64) -> Duration {
        let Now { store_ms, lead_ms } = self.measure();
        let by_system = store_ms.saturating_add_signed(lead_then_ms.saturating_sub(lead_ms));
        Duration::from_millis(store_ms.saturating_sub(then_ms).max(by_system.abs_diff(then_ms)))
    }

    /// Whether the host has been up ever since the store's time was `then_ms`.
    pub(crate) fn is_in_this_boot(&self, then_ms: u64) -> bool {
        self.origin_ms.load(Relaxed) <= signed(then_ms)
    }

    /// Converts an expiry to a deadline in the store's time. Zero is never.
    pub(crate) fn deadline(&self, expiry: Expiry) -> u64 {
        match expiry {
            Expiry::Never => 0,
            Expiry::After(span) => self.now().store_ms.saturating_add(milliseconds(span)).max(1),
            Expiry::At(time) => since_1970(time).saturating_add_signed(self.now().lead_ms).max(1),
            other => unreachable!("the store has no {other:?}"),
        }
    }

    /// Whether a deadline has passed. If so, the log must make a time durable that is at least as
    /// late, so that a restart cannot undo the expiry.
    #[inline]
    pub(crate) fn has_passed(&self, deadline_ms: u64) -> bool {
        self.system_expiry_ms(deadline_ms).is_none()
    }

    /// Converts a deadline to the system clock, or returns `None` if the deadline [has
    /// passed](Self::has_passed). Zero is never.
    #[inline]
    pub(crate) fn system_expiry_ms(&self, deadline_ms: u64) -> Option<u64> {
        if deadline_ms == 0 { Some(0) } else { self.system_expiry_at(self.now(), deadline_ms) }
    }

    /// As [`system_expiry_ms`](Self::system_expiry_ms), at an earlier reading of the clock.
    #[inline]
    pub(crate) fn system_expiry_at(&self, now: Now, deadline_ms: u64) -> Option<u64> {
        if deadline_ms == 0 {
            return Some(0);
        }
        if deadline_ms <= now.store_ms {
            self.witness(deadline_ms);
            return None;
        }
        Some(deadline_ms.saturating_add_signed(now.lead_ms.saturating_neg()).max(1))
    }

    /// Converts a deadline to the expiry that users see, or returns `None` if the deadline has
    /// passed. `Some(None)` is never.
    pub(crate) fn system_expiry(&self, deadline_ms: u64) -> Option<Option<SystemTime>> {
        self.system_expiry_ms(deadline_ms).map(time_of)
    }

    /// Asks the log to make a time durable that is at least `time_ms`.
    fn witness(&self, time_ms: u64) {
        // The load leaves the cache line shared when there is nothing to change.
        if self.witnessed_ms() < time_ms && !self.is_shared.load(Relaxed) {
            self.witnessed_ms.fetch_max(time_ms, Relaxed);
        }
    }

    pub(crate) fn witnessed_ms(&self) -> u64 {
        self.witnessed_ms.load(Relaxed)
    }
}
