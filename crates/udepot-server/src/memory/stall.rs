//! The one rule for slow clients, in every protocol.

use std::time::Duration;

/// A client that has moved this much has not stalled.
const PROGRESS_BYTES: usize = 32 << 10;
const MAX_STRIKES: u32 = 8;

/// Tells when a client has kept memory from others for too long. It counts checks and not time, so
/// a pause of the server itself is not held against the client.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stall {
    bytes: usize,
    strikes: u32,
}

impl Stall {
    /// How often a client is checked while the server waits for it with shared memory in use.
    pub(crate) const CHECK_INTERVAL: Duration = Duration::from_millis(50);

    /// Notes bytes that the client has sent or taken.
    #[inline]
    pub(crate) fn note(&mut self, bytes: usize) {
        self.bytes += bytes;
        if self.bytes >= PROGRESS_BYTES {
            *self = Self::default();
        }
    }

    /// Notes a check at which others wanted the client's memory. Returns whether the client has
    /// stalled.
    pub(crate) fn strike(&mut self) -> bool {
        self.strikes += 1;
        self.strikes >= MAX_STRIKES
    }
}
