//! How long a client has kept its connection waiting.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep};

/// A client that moves less than this is trickling.
const TRICKLE_BYTES: usize = 32 << 10;

/// For how long the client has moved nothing, and for how long only a trickle.
pub(super) struct Stall {
    pub(super) silent: Duration,
    pub(super) slow: Duration,
}

/// It reads the clock only when its timer goes off, so its times are too short by up to a period.
pub(super) struct Watch {
    timer: Pin<Box<Sleep>>,
    period: Option<Duration>,
    /// The bytes since each of the two times.
    bytes: [usize; 2],
    since: [Instant; 2],
}

impl Watch {
    pub(super) fn new() -> Self {
        let now = Instant::now();
        Self {
            timer: Box::pin(tokio::time::sleep_until(now)),
            period: None,
            bytes: [0; 2],
            since: [now; 2],
        }
    }

    #[inline]
    pub(super) fn note(&mut self, bytes: usize) {
        self.bytes = self.bytes.map(|before| before.saturating_add(bytes));
    }

    /// The client is not to blame for the time so far.
    pub(super) fn excuse(&mut self) {
        self.note(TRICKLE_BYTES);
    }

    /// Ready once in each `period`.
    pub(super) fn poll(&mut self, period: Duration, context: &mut Context<'_>) -> Poll<Stall> {
        if self.period.is_none_or(|running| running > period) {
            self.timer.as_mut().reset(Instant::now() + period);
            self.period = Some(period);
        }
        ready!(self.timer.as_mut().poll(context));
        self.period = None;
        let now = Instant::now();
        let [silent, slow] = [(0, 1), (1, TRICKLE_BYTES)].map(|(which, enough)| {
            if self.bytes[which] >= enough {
                (self.bytes[which], self.since[which]) = (0, now);
            }
            now - self.since[which]
        });
        Poll::Ready(Stall { silent, slow })
    }
}
