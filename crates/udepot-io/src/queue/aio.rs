//! The Linux native AIO back end. The structures are those of `linux/aio_abi.h`.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::task::Waker;

use libc::{SYS_io_destroy, SYS_io_getevents, SYS_io_setup, SYS_io_submit, c_long, c_ulong};

use super::{Completion, DEPTH, Kind, Operation, Queue, kernel_result};
use crate::Doorbell;

const COMMAND_READ: u16 = 0;
const COMMAND_WRITE: u16 = 1;
const COMMAND_SYNC_DATA: u16 = 3;
/// The kernel refuses it.
const COMMAND_INVALID: u16 = u16::MAX;
const FLAG_SIGNAL_EVENTFD: u32 = 1;

#[derive(Default)]
#[repr(C)]
struct ControlBlock {
    token: u64,
    key_and_transfer_flags: u64,
    command: u16,
    priority: i16,
    file: u32,
    start: u64,
    len: u64,
    offset: u64,
    reserved: u64,
    flags: u32,
    eventfd: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Event {
    token: u64,
    control_block: u64,
    result: i64,
    second_result: i64,
}

pub(super) struct AioQueue {
    context: c_ulong,
    file: Arc<File>,
    doorbell: Doorbell,
    queued: Vec<ControlBlock>,
    pointers: Vec<*const ControlBlock>,
    events: Vec<Event>,
    in_flight: usize,
}

fn checked(result: c_long) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

impl AioQueue {
    pub(super) fn new(file: Arc<File>, doorbell: Doorbell) -> io::Result<Self> {
        let mut context: c_ulong = 0;
        // SAFETY: the kernel writes one word to `context`.
        checked(unsafe { libc::syscall(SYS_io_setup, DEPTH, &raw mut context) })?;
        let events = vec![Event::default(); DEPTH];
        let (queued, pointers) = (Vec::new(), Vec::new());
        Ok(Self { context, file, doorbell, queued, pointers, events, in_flight: 0 })
    }

    fn submit(&mut self, completions: &mut Vec<Completion>) {
        self.pointers.clear();
        self.pointers.extend(self.queued.iter().map(std::ptr::from_ref));
        let mut next = 0;
        while let rest @ [_, ..] = &self.pointers[next..] {
            // SAFETY: the kernel copies the control blocks, and `push` vouches for their memory.
            let result =
                unsafe { libc::syscall(SYS_io_submit, self.context, rest.len(), rest.as_ptr()) };
            match checked(result) {
                Ok(submitted) => {
                    self.in_flight += submitted;
                    next += submitted;
                }
                // A completion makes room, and brings the next turn.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && self.in_flight > 0 => {
                    break;
                }
                Err(error) => {
                    let block = &self.queued[next];
                    // Before Linux 4.18, AIO could not flush.
                    let result = match (block.command, error.raw_os_error()) {
                        (COMMAND_SYNC_DATA, Some(libc::EINVAL)) => {
                            self.file.sync_data().map(|()| 0)
                        }
                        // The operation has not begun, so even a flush may be tried again.
                        (_, Some(libc::EAGAIN)) => {
                            Err(io::Error::from_raw_os_error(libc::ECANCELED))
                        }
                        _ => Err(error),
                    };
                    completions.push((block.token as usize, result));
                    next += 1;
                }
            }
        }
        self.queued.drain(..next);
    }
}

impl Queue for AioQueue {
    unsafe fn push(&mut self, operation: Operation) {
        self.queued.push(ControlBlock {
            token: operation.token as u64,
            command: match operation.kind {
                Kind::Read => COMMAND_READ,
                Kind::Write | Kind::DurableWrite => COMMAND_WRITE,
                Kind::Flush => COMMAND_SYNC_DATA,
                Kind::Discard | Kind::Reset | Kind::Finish => COMMAND_INVALID,
            },
            // The flags are the upper half, in either byte order.
            key_and_transfer_flags: if operation.kind == Kind::DurableWrite {
                (libc::RWF_DSYNC as u64) << 32
            } else {
                0
            },
            file: self.file.as_raw_fd() as u32,
            start: operation.start.expose_provenance() as u64,
            len: operation.len as u64,
            offset: operation.offset,
            flags: FLAG_SIGNAL_EVENTFD,
            eventfd: self.doorbell.as_raw_fd() as u32,
            ..ControlBlock::default()
        });
    }

    fn turn(&mut self, _: &Waker, completions: &mut Vec<Completion>) {
        self.submit(completions);
        if self.in_flight == 0 {
            return;
        }
        let (events, no_wait) = (self.events.as_mut_ptr(), [0u64; 2]);
        // SAFETY: `events` has room for `DEPTH` events, and `no_wait` is a zero `timespec`.
        let result = unsafe {
            libc::syscall(SYS_io_getevents, self.context, 0usize, DEPTH, events, &raw const no_wait)
        };
        // Only a signal makes this fail, and the next turn reaps what is there.
        let reaped = &self.events[..checked(result).unwrap_or(0)];
        self.in_flight -= reaped.len();
        completions
            .extend(reaped.iter().map(|event| (event.token as usize, kernel_result(event.result))));
    }
}

impl Drop for AioQueue {
    fn drop(&mut self) {
        // SAFETY: the context is ours, and is not used again.
        unsafe { libc::syscall(SYS_io_destroy, self.context) };
    }
}
