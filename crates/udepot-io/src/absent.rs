//! A stand-in for a device that is gone.

use std::io::{self, ErrorKind};
use std::task::Waker;

use crate::device::{Abilities, Access, Medium};
use crate::queue::{Completion, Operation, Queue};
use crate::{Backend, Device, Doorbell};

struct Absent;

struct Refusals(Vec<Completion>);

impl Device {
    /// A device of no size, on which everything fails.
    pub fn absent() -> Self {
        Self::new(Absent, Access::Read)
    }
}

impl Medium for Absent {
    fn size(&self) -> io::Result<u64> {
        Ok(0)
    }

    fn abilities(&self) -> Abilities {
        Abilities::raw(512)
    }

    fn backend(&self) -> Backend {
        Backend::Blocking
    }

    fn read_blocking(&self, _: u64, _: &mut [u8]) -> io::Result<()> {
        Err(ErrorKind::NotFound.into())
    }

    fn queue(&self, _: &Doorbell) -> io::Result<Box<dyn Queue>> {
        Ok(Box::new(Refusals(Vec::new())))
    }
}

impl Queue for Refusals {
    unsafe fn push(&mut self, operation: Operation) {
        self.0.push((operation.token, Err(ErrorKind::NotFound.into())));
    }

    fn turn(&mut self, _: &Waker, completions: &mut Vec<Completion>) {
        completions.append(&mut self.0);
    }
}
