//! The store's time, which never decreases, so that what has expired stays expired.
//!
//! It follows the system's clock forwards. When that steps back, the store's time runs on ahead
//! of it, and times that users give or get are shifted by the lead.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use crate::Expiry;

/// A smaller lead is the jitter of reading two clocks.
const SMALLEST_LEAD_MS: u64 = 1000;

/// Gives the milliseconds of a monotonic clock that started lately, and of the system's clock.
pub(crate) type TimeSource = Arc<dyn Fn() -> (u64, u64) + Send + Sync>;

pub(crate) fn system_time() -> TimeSource {
    let start = Instant::now();
    // In this order, a pause between the two readings cannot put the store's time ahead.
    Arc::new(move || {
        let system = since_1970(SystemTime::now());
        (milliseconds(start.elapsed()), system)
    })
}

fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// Zero is never.
pub(crate) fn time_of(ms: u64) -> Option<SystemTime> {
    (ms != 0).then(|| SystemTime::UNIX_EPOCH + Duration::from_millis(ms))
}

pub(crate) fn since_1970(time: SystemTime) -> u64 {
    milliseconds(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

pub(crate) struct Clock {
    source: TimeSource,
    /// The store's time at the monotonic clock's zero.
    origin_ms: AtomicU64,
    /// The latest expiry that anyone was told had passed.
    witnessed_ms: AtomicU64,
}

/// One reading of the clock.
#[derive(Clone, Copy)]
pub(crate) struct Now {
    pub(crate) store_ms: u64,
    pub(crate) lead_ms: u64,
}

impl Clock {
    pub(crate) fn new(source: TimeSource) -> Self {
        Self { source, origin_ms: AtomicU64::new(0), witnessed_ms: AtomicU64::new(0) }
    }

    /// Moves the time up to one that was logged.
    pub(crate) fn advance_to(&self, time_ms: u64) {
        self.origin_ms.fetch_max(time_ms.saturating_sub((self.source)().0), Relaxed);
    }

    pub(crate) fn now(&self) -> Now {
        let (monotonic, system) = (self.source)();
        let origin = raise(&self.origin_ms, system.saturating_sub(monotonic));
        let store_ms = origin.saturating_add(monotonic);
        let lead_ms = store_ms - system;
        Now { store_ms, lead_ms: if lead_ms < SMALLEST_LEAD_MS { 0 } else { lead_ms } }
    }

    /// An expiry in the store's time. Zero is never.
    pub(crate) fn deadline(&self, expiry: Expiry) -> u64 {
        match expiry {
            Expiry::Never => 0,
            Expiry::After(span) => self.now().store_ms.saturating_add(milliseconds(span)).max(1),
            Expiry::At(time) => since_1970(time).saturating_add(self.now().lead_ms).max(1),
            other => unreachable!("the store has no {other:?}"),
        }
    }

    /// Whether a deadline has passed. If so, the log owes the device a time at least as late.
    #[inline]
    pub(crate) fn has_passed(&self, deadline_ms: u64) -> bool {
        self.system_expiry_ms(deadline_ms).is_none()
    }

    /// A deadline by the system's clock, unless it [has passed](Self::has_passed). Zero is never.
    #[inline]
    pub(crate) fn system_expiry_ms(&self, deadline_ms: u64) -> Option<u64> {
        if deadline_ms == 0 {
            return Some(0);
        }
        let now = self.now();
        if deadline_ms <= now.store_ms {
            raise(&self.witnessed_ms, deadline_ms);
            return None;
        }
        Some(deadline_ms.saturating_sub(now.lead_ms))
    }

    /// A deadline as users see it, unless it has passed. `Some(None)` is never.
    pub(crate) fn system_expiry(&self, deadline_ms: u64) -> Option<Option<SystemTime>> {
        self.system_expiry_ms(deadline_ms).map(time_of)
    }

    pub(crate) fn witnessed_ms(&self) -> u64 {
        self.witnessed_ms.load(Relaxed)
    }
}

/// `fetch_max` that leaves the cache line shared when there is nothing to change.
fn raise(cell: &AtomicU64, to: u64) -> u64 {
    let seen = cell.load(Relaxed);
    if seen >= to { seen } else { cell.fetch_max(to, Relaxed).max(to) }
}
