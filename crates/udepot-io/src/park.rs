//! The smallest executor: one future and one driver, on a thread that sleeps on the doorbell.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use crate::{Doorbell, Driver};

/// The longest that a driver with I/O in flight goes without a turn, so that a lost wake-up
/// delays a request and cannot hang it.
pub const TICK: Duration = Duration::from_millis(50);

const RUNNING: u8 = 0;
const WOKEN: u8 = 1;
const ASLEEP: u8 = 2;

struct Parker {
    state: AtomicU8,
    doorbell: Doorbell,
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.swap(WOKEN, SeqCst) == ASLEEP {
            self.doorbell.ring();
        }
    }
}

impl Driver {
    /// Runs `future` and this driver on the calling thread, until the future ends.
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.run(future, Duration::ZERO, None)
    }

    /// As [`block_on`](Self::block_on), but yields the processor for up to `spin` before each
    /// sleep, since waking another core costs as much as a fast read. Calls `tick` every [`TICK`].
    pub fn run<F: Future>(&self, future: F, spin: Duration, tick: Option<&dyn Fn()>) -> F::Output {
        let parker = Arc::new(Parker { state: AtomicU8::new(RUNNING), doorbell: self.doorbell() });
        let waker = Waker::from(parker.clone());
        let mut future = pin!(future);
        let mut next_tick = Instant::now() + TICK;
        let mut last_progress = Instant::now();
        loop {
            let woken = parker.state.swap(RUNNING, SeqCst) == WOKEN;
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
            let progress = self.turn(&waker);
            let now = Instant::now();
            if woken || progress {
                last_progress = now;
            }
            if now >= next_tick {
                next_tick = now + TICK;
                tick.inspect(|tick| tick());
            }
            if self.needs_polling() {
                // Whoever shares the core may be the one to complete the I/O.
                if !progress {
                    std::thread::yield_now();
                }
                continue;
            }
            let is_idle = || parker.state.load(SeqCst) == RUNNING;
            if self.spin_until(last_progress + spin, is_idle)
                && parker.state.compare_exchange(RUNNING, ASLEEP, SeqCst, SeqCst).is_ok()
            {
                let timed = tick.is_some() || self.is_busy();
                parker.doorbell.wait(timed.then(|| next_tick - now));
            }
        }
    }

    /// Returns whether the deadline came with nothing to do.
    fn spin_until(&self, deadline: Instant, is_idle: impl Fn() -> bool) -> bool {
        while is_idle() {
            if Instant::now() >= deadline {
                return true;
            }
            std::thread::yield_now();
            if self.may_have_completions() {
                break;
            }
        }
        false
    }
}
