//! A thread's ring of NVMe commands.

use std::io;
use std::sync::Arc;
use std::task::Waker;

use io_uring::opcode::UringCmd80;
use io_uring::types::Fixed;
use io_uring::{cqueue, squeue};
use zerocopy::IntoBytes;

use super::ioctl::{CharacterDevice, KernelCommand, URING_IO, outcome};
use crate::Doorbell;
use crate::queue::{Completion, Operation, Queue, Ring};

pub(super) struct PassthroughQueue {
    ring: Ring<squeue::Entry128, cqueue::Entry32>,
    device: Arc<CharacterDevice>,
    /// Flushes of a drive that has nothing to flush.
    done: Vec<Completion>,
}

impl PassthroughQueue {
    /// Without a doorbell it polls the drive.
    pub(super) fn new(
        device: Arc<CharacterDevice>,
        doorbell: Option<&Doorbell>,
    ) -> io::Result<Self> {
        let ring = Ring::new(&device.file, UringCmd80::CODE, doorbell)?;
        Ok(Self { ring, device, done: Vec::new() })
    }
}

impl Queue for PassthroughQueue {
    unsafe fn push(&mut self, operation: Operation) {
        if self.device.namespace.is_needless(operation) {
            return self.done.push((operation.token, Ok(0)));
        }
        let ((command, len), mut bytes) = (self.device.namespace.command(operation), [0; 80]);
        let command = KernelCommand::new(command, operation.start, len);
        bytes[..size_of::<KernelCommand>()].copy_from_slice(command.as_bytes());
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
