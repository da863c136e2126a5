//! The back ends. A queue moves bytes for one thread, and owns no buffers.

#[cfg(not(portable))]
mod aio;
mod blocking;
#[cfg(not(portable))]
mod ring;
#[cfg(not(portable))]
mod routed;
#[cfg(all(any(feature = "spdk", feature = "vfio"), not(portable)))]
pub(crate) mod shared;
#[cfg(not(portable))]
mod uring;

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::task::Waker;

use crate::{Backend, Doorbell, TICK};
pub(crate) use blocking::Perform;
#[cfg(not(portable))]
pub(crate) use ring::Ring;
#[cfg(not(portable))]
pub(crate) use routed::Routed;
#[cfg(not(portable))]
use uring::UringQueue;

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
    /// It has a length, and no memory.
    Discard,
    /// Empties the zone that starts at the offset.
    Reset,
    /// Makes it full.
    Finish,
}

impl Kind {
    /// Whether it is the drive's housekeeping, which may take long.
    #[cfg(any(not(portable), feature = "simulation"))]
    pub(crate) fn is_management(self) -> bool {
        matches!(self, Self::Discard | Self::Reset | Self::Finish)
    }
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

    /// Whether something is in flight that only further turns will find, with no doorbell.
    fn needs_polling(&self) -> bool {
        false
    }

    /// Sleeps until a turn is worth taking. It may return early.
    fn wait(&mut self, doorbell: &Doorbell) {
        doorbell.wait(Some(TICK));
    }
}

/// The back end that a file or a block device tries first.
pub(crate) const FIRST_CHOICE: Backend =
    if cfg!(portable) { Backend::Blocking } else { Backend::Uring };

/// A queue for a file.
#[cfg(portable)]
pub(crate) fn open(
    _: Backend,
    file: &Arc<File>,
    _: bool,
    doorbell: &Doorbell,
) -> io::Result<Box<dyn Queue>> {
    Ok(Box::new(blocking::BlockingQueue::new(file.clone(), doorbell).started()?))
}

/// A queue for a file or a block device.
#[cfg(not(portable))]
pub(crate) fn open(
    backend: Backend,
    file: &Arc<File>,
    discards: bool,
    doorbell: &Doorbell,
) -> io::Result<Box<dyn Queue>> {
    let queue: Box<dyn Queue> = match backend {
        Backend::Uring => Box::new(UringQueue::new(file, Some(doorbell))?),
        Backend::Aio => Box::new(aio::AioQueue::new(file.clone(), doorbell.clone())?),
        // A polled ring cannot flush, and a durable write may need to.
        Backend::Polled => Routed::between(
            Box::new(UringQueue::new(file, None)?),
            |kind| matches!(kind, Kind::Flush | Kind::DurableWrite),
            Box::new(UringQueue::new(file, Some(doorbell))?),
        ),
        _ => return Ok(Box::new(blocking::BlockingQueue::new(file.clone(), doorbell).started()?)),
    };
    Ok(match discards {
        true => Routed::to_threads(queue, Kind::is_management, file.clone(), doorbell),
        false => queue,
    })
}

/// Fills `into` by blocking reads, each of which may move less than it was asked for. The memory
/// of each read is valid until `read` returns.
#[cfg(not(portable))]
pub(crate) fn read_in_parts(
    mut offset: u64,
    mut into: &mut [u8],
    mut read: impl FnMut(Operation) -> io::Result<usize>,
) -> io::Result<()> {
    while !into.is_empty() {
        let (start, len) = (into.as_mut_ptr(), into.len());
        let moved = read(Operation { token: 0, kind: Kind::Read, offset, start, len })?;
        (offset, into) = (offset + moved as u64, &mut into[moved..]);
    }
    Ok(())
}

/// The kernel reports a byte count, or a negated error number.
#[cfg(not(portable))]
pub(crate) fn kernel_result(result: i64) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result as i32))
}
