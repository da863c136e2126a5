//! The io_uring back end.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use std::task::Waker;

use io_uring::types::{Fixed, FsyncFlags};
use io_uring::{EnterFlags, IoUring, Probe, opcode};

use super::{Completion, DEPTH, Kind, Operation, Queue, kernel_result};
use crate::Doorbell;
use crate::arena::{ARENA, Arena};

pub(super) struct UringQueue {
    ring: IoUring,
    /// The addresses of the registered buffer, whose pages the kernel need not look up each time.
    registered: Range<usize>,
    warned: bool,
}

impl UringQueue {
    pub(super) fn new(file: &File, doorbell: &Doorbell) -> io::Result<Self> {
        // Completions then wait for our next turn and interrupt nothing. Linux 6.1 added this.
        let recent = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .build(DEPTH as u32);
        // After a `fork`, an old kernel can move a registered page from under the ring.
        let arena = ARENA.as_ref().filter(|_| recent.is_ok());
        let ring = recent.or_else(|_| IoUring::new(DEPTH as u32))?;
        let mut probe = Probe::new();
        ring.submitter().register_probe(&mut probe)?;
        if !probe.is_supported(opcode::Read::CODE) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        ring.submitter().register_eventfd(doorbell.as_raw_fd())?;
        ring.submitter().register_files(&[file.as_raw_fd()])?;
        let registered = arena.and_then(Arena::lockable).filter(|&arena| {
            // SAFETY: the arena is never unmapped.
            unsafe { ring.submitter().register_buffers(&[arena]) }.is_ok()
        });
        let registered = registered
            .map_or(0..0, |arena| arena.iov_base.addr()..arena.iov_base.addr() + arena.iov_len);
        let mut queue = Self { ring, registered, warned: false };
        // A seccomp filter may allow the set-up and still refuse this.
        queue.enter()?;
        Ok(queue)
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

impl Queue for UringQueue {
    unsafe fn push(&mut self, operation: Operation) {
        let Operation { token, kind, offset, start, len } = operation;
        let file = Fixed(0);
        let is_registered = self.registered.contains(&start.addr());
        let flags = if kind == Kind::DurableWrite { libc::RWF_DSYNC } else { 0 };
        let entry = match kind {
            Kind::Read if is_registered => {
                opcode::ReadFixed::new(file, start, len as u32, 0).offset(offset).build()
            }
            Kind::Read => opcode::Read::new(file, start, len as u32).offset(offset).build(),
            Kind::Write | Kind::DurableWrite if is_registered => {
                opcode::WriteFixed::new(file, start, len as u32, 0)
                    .offset(offset)
                    .rw_flags(flags)
                    .build()
            }
            Kind::Write | Kind::DurableWrite => {
                opcode::Write::new(file, start, len as u32).offset(offset).rw_flags(flags).build()
            }
            Kind::Flush => opcode::Fsync::new(file).flags(FsyncFlags::DATASYNC).build(),
        };
        // SAFETY: the caller keeps the memory valid until the completion, and the ring keeps the file.
        unsafe { self.ring.submission().push(&entry.user_data(token as u64)) }
            .expect("the ring has room for every outstanding operation");
    }

    fn submit(&mut self) {
        // After a failure the entries stay queued, and the turn deals with it.
        let _ = self.ring.submit();
    }

    fn turn(&mut self, _: &Waker, completions: &mut Vec<Completion>) {
        while self.needs_enter() {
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
        completions.extend(
            reaped.map(|done| (done.user_data() as usize, kernel_result(done.result().into()))),
        );
    }

    fn may_have_completions(&mut self) -> bool {
        self.needs_enter() || !self.ring.completion().is_empty()
    }
}
