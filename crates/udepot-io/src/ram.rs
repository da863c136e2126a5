//! A device in memory, for measuring what the software above a device costs.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use udepot_types::sync::Mutex;

use crate::device::{Abilities, Access, Medium};
use crate::queue::{Completion, Kind, Operation, Queue};
use crate::{Backend, Device, Doorbell};

/// Bytes that act as a block device with 512-byte sectors. Nothing is durable. Clones share it.
#[derive(Clone)]
pub struct Ram(Arc<Mutex<State>>);

/// The fixed speed of a device that serves one operation after another.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// For reads.
    pub read_bytes_per_second: f64,
    /// For writes.
    pub write_bytes_per_second: f64,
}

struct State {
    bytes: Vec<u8>,
    block_bytes: usize,
    busy: Duration,
    pace: Option<Pace>,
    /// When it will have served all that it was given.
    free_at: Instant,
}

impl Ram {
    /// A device of `bytes` zeroes. Each operation completes in the turn that submits it.
    pub fn new(bytes: usize) -> Self {
        let (bytes, free_at) = (vec![0; bytes], Instant::now());
        Self(Arc::new(Mutex::new(State {
            bytes,
            block_bytes: 512,
            busy: Duration::ZERO,
            pace: None,
            free_at,
        })))
    }

    /// From now on, operations take their time, and are polled for.
    pub fn slow_to(&self, pace: Pace) {
        self.0.lock().pace = Some(pace);
    }

    /// Sets what [`Device::block_bytes`] says. At first that is 512.
    pub fn set_block_bytes(&self, bytes: usize) {
        self.0.lock().block_bytes = bytes;
    }

    /// It, as a device.
    pub fn device(&self) -> Device {
        Device::new(self.clone(), Access::Write)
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

    fn abilities(&self) -> Abilities {
        Abilities { block_bytes: self.0.lock().block_bytes, ..Abilities::raw(512) }
    }

    fn backend(&self) -> Backend {
        Backend::Blocking
    }

    fn read_blocking(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        into.copy_from_slice(self.0.lock().span(offset, into.len())?);
        Ok(())
    }

    fn queue(&self, _: &Doorbell) -> io::Result<Box<dyn Queue>> {
        Ok(Box::new(RamQueue { ram: self.clone(), queued: Vec::new(), delayed: VecDeque::new() }))
    }
}

struct RamQueue {
    ram: Ram,
    queued: Vec<Operation>,
    delayed: VecDeque<(Instant, Completion)>,
}

impl RamQueue {
    fn serve(&mut self, began: Instant, completions: &mut Vec<Completion>) {
        let mut state = self.ram.0.lock();
        for Operation { token, kind, offset, start, len } in self.queued.drain(..) {
            let result = state.span(offset, len).map(|span| {
                match kind {
                    // SAFETY: `push` demands `len` bytes at `start` that are this operation's alone.
                    Kind::Read => unsafe { start.copy_from_nonoverlapping(span.as_ptr(), len) },
                    // SAFETY: as above.
                    Kind::Write | Kind::DurableWrite => unsafe {
                        start.copy_to_nonoverlapping(span.as_mut_ptr(), len)
                    },
                    _ => {}
                }
                len
            });
            let Some(pace) = state.pace else {
                completions.push((token, result));
                continue;
            };
            let rate = match kind {
                Kind::Read => pace.read_bytes_per_second,
                _ => pace.write_bytes_per_second,
            };
            state.free_at = state.free_at.max(began) + Duration::from_secs_f64(len as f64 / rate);
            self.delayed.push_back((state.free_at, (token, result)));
        }
        state.busy += began.elapsed();
    }
}

impl Queue for RamQueue {
    unsafe fn push(&mut self, operation: Operation) {
        self.queued.push(operation);
    }

    fn turn(&mut self, _: &Waker, completions: &mut Vec<Completion>) {
        let now = Instant::now();
        if !self.queued.is_empty() {
            self.serve(now, completions);
        }
        let due = self.delayed.partition_point(|&(at, _)| at <= now);
        completions.extend(self.delayed.drain(..due).map(|(_, completion)| completion));
    }

    fn needs_polling(&self) -> bool {
        !self.delayed.is_empty()
    }
}
