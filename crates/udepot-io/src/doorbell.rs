//! The eventfd through which a queue says that it has completions.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

/// A descriptor that is signalled when a [`Driver`](crate::Driver) needs a turn. A reactor may
/// watch it edge-triggered, and need never read it.
#[derive(Clone, Debug)]
pub struct Doorbell(Arc<OwnedFd>);

impl Doorbell {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)))
    }

    /// Hands the bell to the current Tokio runtime's reactor. Panics outside one.
    #[cfg(feature = "tokio")]
    pub fn register_with_tokio(self) -> io::Result<tokio::io::unix::AsyncFd<Self>> {
        use tokio::io::{Interest, unix::AsyncFd};
        // SAFETY: a doorbell keeps its one descriptor open for as long as it lives.
        Ok(unsafe { AsyncFd::register_with_interest(self, Interest::READABLE) }?)
    }

    pub(crate) fn ring(&self) {
        // A write fails only if the counter is full, and then the bell is ringing already.
        let _ = rustix::io::write(self, &1u64.to_ne_bytes());
    }

    /// Sleeps until the bell rings, and silences it. It may return early.
    pub(crate) fn wait(&self, timeout: Option<Duration>) {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        if poll(&mut [PollFd::new(self, PollFlags::IN)], timeout.as_ref()) == Ok(1) {
            let _ = rustix::io::read(self, &mut [0; 8]);
        }
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsRawFd for Doorbell {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
