//! The back ends. A queue moves bytes for one thread, and owns no buffers.

mod aio;
mod blocking;
mod uring;

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::task::Waker;

use crate::{Backend, Doorbell, TICK};

/// The most operations that one queue has in flight.
pub(crate) const DEPTH: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Read,
    Write,
    /// A write that is durable when it completes. It says nothing of others.
    DurableWrite,
    /// Makes every write durable that had completed when it was submitted.
    Flush,
}

#[derive(Clone, Copy)]
pub(crate) struct Operation {
    pub(crate) token: usize,
    pub(crate) kind: Kind,
    pub(crate) offset: u64,
    pub(crate) start: *mut u8,
    pub(crate) len: usize,
}

// SAFETY: `Queue::push` demands that the memory is the operation's alone until it completes.
unsafe impl Send for Operation {}

/// An operation's token, and how many bytes it moved.
pub(crate) type Completion = (usize, io::Result<usize>);

pub(crate) trait Queue {
    /// Adds an operation, which the next turn submits.
    ///
    /// # Safety
    /// Until its completion is returned, the operation's memory must stay allocated, and nothing
    /// may write it, or read it if the operation does. At most [`DEPTH`] may be outstanding.
    unsafe fn push(&mut self, operation: Operation);

    /// Starts on what was pushed, where that needs a call. A turn must still follow.
    fn submit(&mut self) {}

    /// Submits and reaps, without blocking. A later completion rings the doorbell or wakes `waker`.
    fn turn(&mut self, waker: &Waker, completions: &mut Vec<Completion>);

    /// Whether a turn might reap something, as far as can be told without a system call.
    fn may_have_completions(&mut self) -> bool {
        true
    }

    /// Sleeps until a turn is worth taking. It may return early.
    fn wait(&mut self, doorbell: &Doorbell) {
        doorbell.wait(Some(TICK));
    }
}

pub(crate) fn open(
    backend: Backend,
    file: Arc<File>,
    doorbell: &Doorbell,
) -> io::Result<Box<dyn Queue>> {
    Ok(match backend {
        Backend::Uring => Box::new(uring::UringQueue::new(&file, doorbell)?),
        Backend::Aio => Box::new(aio::AioQueue::new(file, doorbell.clone())?),
        Backend::Blocking => Box::new(blocking::BlockingQueue::new(file, doorbell.clone())?),
    })
}

/// The kernel reports a byte count, or a negated error number.
fn kernel_result(result: i64) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result as i32))
}
