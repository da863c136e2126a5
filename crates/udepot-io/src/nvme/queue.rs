//! A thread's ring of NVMe commands.

use std::io;
use std::sync::Arc;
use std::task::Waker;

use io_uring::opcode::UringCmd80;
use io_uring::types::Fixed;
use io_uring::{cqueue, squeue};
use zerocopy::IntoBytes;

use super::command::{Command, URING_IO, outcome};
use super::namespace::Namespace;
use crate::Doorbell;
use crate::queue::{Completion, Kind, Operation, Queue, Ring};

pub(super) struct NvmeQueue {
    ring: Ring<squeue::Entry128, cqueue::Entry32>,
    namespace: Arc<Namespace>,
    /// Flushes of a drive that has nothing to flush.
    done: Vec<Completion>,
}

impl NvmeQueue {
    /// Without a doorbell it polls the drive.
    pub(super) fn new(namespace: Arc<Namespace>, doorbell: Option<&Doorbell>) -> io::Result<Self> {
        let ring = Ring::new(&namespace.file, UringCmd80::CODE, doorbell)?;
        Ok(Self { ring, namespace, done: Vec::new() })
    }
}

impl Queue for NvmeQueue {
    unsafe fn push(&mut self, operation: Operation) {
        if operation.kind == Kind::Flush && !self.namespace.identity.has_volatile_cache {
            return self.done.push((operation.token, Ok(0)));
        }
        let ((command, len), mut bytes) = (self.namespace.command(operation), [0; 80]);
        bytes[..size_of::<Command>()].copy_from_slice(command.as_bytes());
        let entry = UringCmd80::new(Fixed(0), URING_IO)
            .cmd(bytes)
            .buf_index(self.ring.is_registered(operation.start).then_some(0))
            .build()
            // A completion does not say how much was moved.
            .user_data((len as u64) << 32 | operation.token as u64);
        // SAFETY: the caller's promise is the same.
        unsafe { self.ring.push(&entry) }
    }

    fn submit(&mut self) {
        self.ring.submit();
    }

    fn turn(&mut self, _: &Waker, completions: &mut Vec<Completion>) {
        completions.append(&mut self.done);
        completions.extend(self.ring.turn().map(|(data, status)| {
            (data as u32 as usize, outcome(status).map(|()| (data >> 32) as usize))
        }));
    }

    fn may_have_completions(&mut self) -> bool {
        self.ring.may_have_completions()
    }

    fn needs_polling(&self) -> bool {
        self.ring.needs_polling()
    }
}
