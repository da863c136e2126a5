//! Keeping operations away from a queue that would cancel them. io_uring takes a tenth of a second
//! to give up on starting a thread, and would do so for every write.

use std::io;
use std::time::{Duration, Instant};

use crate::queue::{Completion, Kind, Operation};

/// After this long, the queue is tried again.
const PERIOD: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Bypass {
    /// A bit for each kind of operation that the queue has cancelled, and the end of the period.
    cancelled: Option<(u8, Instant)>,
    /// The operations that were kept from the queue, each as if it had cancelled them.
    pub(super) completions: Vec<Completion>,
}

impl Bypass {
    pub(super) fn note_cancellation(&mut self, kind: Kind) {
        self.cancelled.get_or_insert_with(|| (0, Instant::now() + PERIOD)).0 |= 1 << kind as u8;
    }

    /// Returns whether it has taken the operation in the queue's place.
    #[inline]
    pub(super) fn takes(&mut self, operation: Operation) -> bool {
        let Some((kinds, end)) = self.cancelled else { return false };
        if self.completions.is_empty() && Instant::now() >= end {
            self.cancelled = None;
            return false;
        }
        let is_taken = kinds & 1 << operation.kind as u8 != 0;
        if is_taken {
            let cancelled = io::Error::from_raw_os_error(libc::ECANCELED);
            self.completions.push((operation.token, Err(cancelled)));
        }
        is_taken
    }
}
