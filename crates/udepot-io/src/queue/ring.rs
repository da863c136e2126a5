//! An io_uring with one file and the arena registered, whatever its entries ask for.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use io_uring::{EnterFlags, IoUring, Probe, cqueue, squeue};

use super::DEPTH;
use crate::Doorbell;
use crate::arena::{Arena, arena};

pub(crate) struct Ring<S: squeue::EntryMarker, C: cqueue::EntryMarker> {
    ring: IoUring<S, C>,
    /// The addresses of the registered buffer, whose pages the kernel need not look up each time.
    registered: Range<usize>,
    is_polled: bool,
    in_flight: usize,
    warned: bool,
}

impl<S: squeue::EntryMarker, C: cqueue::EntryMarker> Ring<S, C> {
    /// A ring whose kernel knows `opcode`. Without a doorbell it polls the device.
    pub(crate) fn new(file: &File, opcode: u8, doorbell: Option<&Doorbell>) -> io::Result<Self> {
        let mut plain = IoUring::<S, C>::builder();
        if doorbell.is_none() {
            plain.setup_iopoll();
        }
        // Completions then wait for our next turn and interrupt nothing. Linux 6.1 added this.
        let recent = plain
            .clone()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .build(DEPTH as u32);
        // After a `fork`, an old kernel can move a registered page from under the ring.
        let arena = arena().filter(|_| recent.is_ok());
        let ring = recent.or_else(|_| plain.build(DEPTH as u32))?;
        let mut probe = Probe::new();
        ring.submitter().register_probe(&mut probe)?;
        if !probe.is_supported(opcode) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        if let Some(doorbell) = doorbell {
            ring.submitter().register_eventfd(doorbell.as_raw_fd())?;
        }
        ring.submitter().register_files(&[file.as_raw_fd()])?;
        let registered = arena.and_then(Arena::lockable).filter(|&arena| {
            // SAFETY: the arena is never unmapped.
            unsafe { ring.submitter().register_buffers(&[arena]) }.is_ok()
        });
        let registered = registered
            .map_or(0..0, |arena| arena.iov_base.addr()..arena.iov_base.addr() + arena.iov_len);
        let is_polled = doorbell.is_none();
        let mut ring = Self { ring, registered, is_polled, in_flight: 0, warned: false };
        // A seccomp filter may allow the set-up and still refuse this.
        ring.enter()?;
        Ok(ring)
    }

    /// Whether the memory is in registered buffer 0.
    #[inline]
    pub(crate) fn is_registered(&self, start: *const u8) -> bool {
        self.registered.contains(&start.addr())
    }

    /// # Safety
    /// As for [`Queue::push`](super::Queue::push).
    #[inline]
    pub(crate) unsafe fn push(&mut self, entry: &S) {
        self.in_flight += 1;
        // SAFETY: the caller keeps the memory valid until the completion, and the ring keeps the file.
        unsafe { self.ring.submission().push(entry) }
            .expect("the ring has room for every outstanding operation");
    }

    pub(crate) fn submit(&mut self) {
        // After a failure the entries stay queued, and the turn deals with it.
        let _ = self.ring.submit();
    }

    /// Submits, and gives the user data and the result of each completion.
    #[inline]
    pub(crate) fn turn(&mut self) -> impl Iterator<Item = (u64, i32)> {
        let mut polls = self.needs_polling();
        while std::mem::take(&mut polls) || self.needs_enter() {
            let completed = self.ring.completion().len();
            match self.enter() {
                // The flag can stay up with nothing behind it, until the next completion.
                Ok(0) if self.ring.completion().len() == completed => break,
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // The kernel is short of memory. The entries stay queued for the next tick.
                Err(error) => {
                    if !std::mem::replace(&mut self.warned, true) {
                        tracing::warn!(
                            "io_uring refused a submission, which will be retried: {error}"
                        );
                    }
                    break;
                }
            }
        }
        let reaped = self.ring.completion();
        self.in_flight -= reaped.len();
        reaped.map(Into::into).map(|done: cqueue::Entry| (done.user_data(), done.result()))
    }

    pub(crate) fn may_have_completions(&mut self) -> bool {
        self.needs_polling() || self.needs_enter() || !self.ring.completion().is_empty()
    }

    pub(crate) fn needs_polling(&self) -> bool {
        self.is_polled && self.in_flight > 0
    }

    fn enter(&mut self) -> io::Result<usize> {
        let queued = self.ring.submission().len() as u32;
        let flags = EnterFlags::GETEVENTS.bits();
        // SAFETY: no argument is passed, and `push` vouches for the queued entries.
        unsafe { self.ring.submitter().enter::<libc::sigset_t>(queued, 0, flags, None) }
    }

    /// One call runs only some of the deferred completions, and the rest ring no doorbell, so
    /// calls go on while the flag is up and they yield any.
    fn needs_enter(&mut self) -> bool {
        let submission = self.ring.submission();
        !submission.is_empty() || submission.taskrun()
    }
}
