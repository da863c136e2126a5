//! A device in memory, for measuring what the software above a device costs.

use std::io;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::device::Medium;
use crate::queue::{Completion, Kind, Operation, Queue};
use crate::{Backend, Device, Doorbell};

/// Bytes that act as a block device with 512-byte sectors. Each operation completes in the turn
/// that submits it, and nothing is durable. Clones share it.
#[derive(Clone)]
pub struct Ram(Arc<Mutex<State>>);

struct State {
    bytes: Vec<u8>,
    busy: Duration,
}

impl Ram {
    /// A device of `bytes` zeroes.
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(Mutex::new(State { bytes: vec![0; bytes], busy: Duration::ZERO })))
    }

    /// It, as a device.
    pub fn device(&self) -> Device {
        Device(Arc::new(self.clone()))
    }

    /// How long it has spent copying for drivers, which a real device does without the processor.
    pub fn busy_time(&self) -> Duration {
        self.0.lock().busy
    }
}

impl State {
    fn span(&mut self, offset: u64, len: usize) -> io::Result<&mut [u8]> {
        let span = self.bytes.get_mut(offset as usize..).and_then(|rest| rest.get_mut(..len));
        span.ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }
}

impl Medium for Ram {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.lock().bytes.len() as u64)
    }

    fn alignment(&self) -> usize {
        512
    }

    fn backend(&self) -> Backend {
        Backend::Blocking
    }

    fn is_direct(&self) -> bool {
        true
    }

    fn is_raw(&self) -> bool {
        true
    }

    fn has_durable_writes(&self) -> bool {
        true
    }

    fn allocate(&self, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn abandon(&self) {}

    fn read_blocking(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        into.copy_from_slice(self.0.lock().span(offset, into.len())?);
        Ok(())
    }

    fn release(&self) {}

    fn queue(&self, _: &Doorbell) -> io::Result<Box<dyn Queue>> {
        Ok(Box::new(RamQueue { ram: self.clone(), queued: Vec::new() }))
    }
}

struct RamQueue {
    ram: Ram,
    queued: Vec<Operation>,
}

impl Queue for RamQueue {
    unsafe fn push(&mut self, operation: Operation) {
        self.queued.push(operation);
    }

    fn turn(&mut self, _: &Waker, completions: &mut Vec<Completion>) {
        if self.queued.is_empty() {
            return;
        }
        let (mut state, began) = (self.ram.0.lock(), Instant::now());
        for Operation { token, kind, offset, start, len } in self.queued.drain(..) {
            let result = state.span(offset, len).map(|span| {
                match kind {
                    // SAFETY: `push` demands `len` bytes at `start` that are this operation's alone.
                    Kind::Read => unsafe { start.copy_from_nonoverlapping(span.as_ptr(), len) },
                    // SAFETY: as above.
                    Kind::Write | Kind::DurableWrite => unsafe {
                        start.copy_to_nonoverlapping(span.as_mut_ptr(), len)
                    },
                    Kind::Flush => {}
                }
                len
            });
            completions.push((token, result));
        }
        state.busy += began.elapsed();
    }
}
