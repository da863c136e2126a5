//! The io_uring back end, with interrupts or polled.

use std::fs::File;
use std::io;
use std::task::Waker;

use io_uring::types::{Fixed, FsyncFlags};
use io_uring::{cqueue, opcode, squeue};

use super::{Completion, Kind, Operation, Queue, Ring, kernel_result};
use crate::Doorbell;

/// A file that is not registered, which the kernel refuses.
const NO_FILE: Fixed = Fixed(1);

pub(super) struct UringQueue(Ring<squeue::Entry, cqueue::Entry>);

impl UringQueue {
    /// Without a doorbell it polls the device.
    pub(super) fn new(file: &File, doorbell: Option<&Doorbell>) -> io::Result<Self> {
        Ring::new(file, opcode::Read::CODE, doorbell).map(Self)
    }
}

impl Queue for UringQueue {
    unsafe fn push(&mut self, operation: Operation) {
        let Operation { token, kind, offset, start, len } = operation;
        let file = Fixed(0);
        let is_registered = self.0.is_registered(start);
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
            Kind::Discard | Kind::Reset | Kind::Finish => {
                opcode::Read::new(NO_FILE, start, 0).build()
            }
        };
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.push(&entry.user_data(token as u64)) }
    }

    fn submit(&mut self) {
        self.0.submit();
    }

    fn turn(&mut self, _: &Waker, completions: &mut Vec<Completion>) {
        let reaped = self.0.turn();
        completions
            .extend(reaped.map(|(token, result)| (token as usize, kernel_result(result.into()))));
    }

    fn may_have_completions(&mut self) -> bool {
        self.0.may_have_completions()
    }

    fn needs_polling(&self) -> bool {
        self.0.needs_polling()
    }
}
