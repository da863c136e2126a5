//! The descriptor through which a queue says that it has completions.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::os::Signal;

/// A descriptor that is signalled when a [`Driver`](crate::Driver) needs a turn. A reactor may
/// watch it edge-triggered, and need never read it.
#[derive(Clone, Debug)]
pub struct Doorbell(Arc<Signal>);

impl Doorbell {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(Signal::new()?)))
    }

    /// Hands the bell to the current Tokio runtime's reactor. Panics outside one.
    #[cfg(feature = "tokio")]
    pub fn register_with_tokio(self) -> io::Result<tokio::io::unix::AsyncFd<Self>> {
        use tokio::io::{Interest, unix::AsyncFd};
        // SAFETY: a doorbell keeps its one descriptor open for as long as it lives.
        Ok(unsafe { AsyncFd::register_with_interest(self, Interest::READABLE) }?)
    }

    pub(crate) fn ring(&self) {
        self.0.raise();
    }

    /// Sleeps until the bell rings, and silences it. It may return early.
    pub(crate) fn wait(&self, timeout: Option<Duration>) {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        if poll(&mut [PollFd::new(self, PollFlags::IN)], timeout.as_ref()) == Ok(1) {
            self.0.clear();
        }
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.descriptor()
    }
}

impl AsRawFd for Doorbell {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}
