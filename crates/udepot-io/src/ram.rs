//! A device in memory, for measuring what the software above a device costs.
//!
//! Threads copy to and from the device in parallel, as they would with a drive. The bytes are
//! divided into stripes, and a copy locks only the stripe that it is in.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::{Duration, Instant};

use memmap2::{MmapMut, MmapRaw};
use udepot_types::sync::Mutex;

use crate::device::{Abilities, Access, Medium};
use crate::queue::{Completion, Kind, Operation, Queue};
use crate::{Backend, Device, Doorbell};

/// A stripe is short, so that two threads that write neighbouring commits seldom meet in one.
const STRIPE_BYTES: usize = 16 << 10;
const STRIPE_LOCKS: usize = 256;
const SMALLEST_PAGE_BYTES: usize = 4096;

/// Bytes that act as a block device with 512-byte sectors. Nothing is durable. Clones share it.
#[derive(Clone)]
pub struct Ram(Arc<State>);

/// The fixed speed of a device that serves one operation after another.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// For reads.
    pub read_bytes_per_second: f64,
    /// For writes.
    pub write_bytes_per_second: f64,
}

struct State {
    bytes: StripedBytes,
    block_bytes: AtomicUsize,
    busy_nanoseconds: Padded<AtomicU64>,
    /// Only a device that was slowed has a schedule.
    schedule: OnceLock<Mutex<Schedule>>,
}

/// Keeps a value that threads write off the cache lines of other values.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

impl Ram {
    /// A device of `bytes` zeroes. Each operation completes in the turn that submits it.
    ///
    /// # Panics
    /// If the process cannot have that much memory.
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(State {
            bytes: StripedBytes::new(bytes),
            block_bytes: AtomicUsize::new(512),
            busy_nanoseconds: Padded::default(),
            schedule: OnceLock::new(),
        }))
    }

    /// Has the kernel supply every page now, so that no page fault falls into a measurement. The
    /// content stays as it is.
    pub fn prefault(&self) {
        let touch = |stripe: &mut [u8], _| {
            for byte in stripe.iter_mut().step_by(SMALLEST_PAGE_BYTES) {
                let value = *byte;
                // SAFETY: the pointer comes from a reference. A plain write of the same value would
                // be optimised away.
                unsafe { std::ptr::write_volatile(byte, value) };
            }
        };
        self.0.bytes.visit(0, self.0.bytes.len(), touch).expect("the range is the whole device");
    }

    /// From now on, operations take their time, and are polled for.
    pub fn slow_to(&self, pace: Pace) {
        let first = || Mutex::new(Schedule { pace, free_at: Instant::now() });
        self.0.schedule.get_or_init(first).lock().pace = pace;
    }

    /// Sets what [`Device::block_bytes`] says. At first that is 512.
    pub fn set_block_bytes(&self, bytes: usize) {
        self.0.block_bytes.store(bytes, Relaxed);
    }

    /// It, as a device.
    pub fn device(&self) -> Device {
        Device::new(self.clone(), Access::Write)
    }

    /// How long it has spent copying for drivers, which a real device does without the processor.
    /// The times of all threads are added up.
    pub fn busy_time(&self) -> Duration {
        Duration::from_nanos(self.0.busy_nanoseconds.0.load(Relaxed))
    }
}

impl Medium for Ram {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.bytes.len() as u64)
    }

    fn abilities(&self) -> Abilities {
        Abilities { block_bytes: self.0.block_bytes.load(Relaxed), ..Abilities::raw(512) }
    }

    fn backend(&self) -> Backend {
        Backend::Blocking
    }

    fn read_blocking(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.0.bytes.visit(offset, into.len(), |part, done| {
            into[done..][..part.len()].copy_from_slice(part);
        })
    }

    fn queue(&self, _: &Doorbell) -> io::Result<Box<dyn Queue>> {
        Ok(Box::new(RamQueue { ram: self.clone(), queued: Vec::new(), delayed: VecDeque::new() }))
    }
}

/// Memory of which stripe `n` is touched only under lock `n % STRIPE_LOCKS`.
struct StripedBytes {
    memory: MmapRaw,
    locks: Box<[Padded<Mutex<()>>]>,
}

impl StripedBytes {
    fn new(len: usize) -> Self {
        let memory = MmapMut::map_anon(len).unwrap_or_else(|error| {
            panic!("cannot map {len} bytes for a device in memory: {error}")
        });
        Self {
            memory: memory.into(),
            locks: (0..STRIPE_LOCKS).map(|_| Padded::default()).collect(),
        }
    }

    fn len(&self) -> usize {
        self.memory.len()
    }

    /// Gives `act` the range, one stripe's part at a time, with the number of bytes before the part.
    fn visit(
        &self,
        offset: u64,
        len: usize,
        mut act: impl FnMut(&mut [u8], usize),
    ) -> io::Result<()> {
        if offset.checked_add(len as u64).is_none_or(|end| end > self.len() as u64) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut done = 0;
        while done < len {
            let at = offset as usize + done;
            let part_len = (len - done).min(STRIPE_BYTES - at % STRIPE_BYTES);
            let _guard = self.locks[at / STRIPE_BYTES % STRIPE_LOCKS].0.lock();
            // SAFETY: the part is inside the mapping and inside one stripe, whose lock is held.
            let part = unsafe {
                std::slice::from_raw_parts_mut(self.memory.as_mut_ptr().add(at), part_len)
            };
            act(part, done);
            done += part_len;
        }
        Ok(())
    }
}

/// Decides when the operations of a slowed device complete.
struct Schedule {
    pace: Pace,
    /// When the device will have served all that it was given.
    free_at: Instant,
}

impl Schedule {
    /// Puts an operation behind all earlier ones, and returns when it completes.
    fn append(&mut self, operation: &Operation, now: Instant) -> Instant {
        let rate = match operation.kind {
            Kind::Read => self.pace.read_bytes_per_second,
            _ => self.pace.write_bytes_per_second,
        };
        self.free_at = self.free_at.max(now) + Duration::from_secs_f64(operation.len as f64 / rate);
        self.free_at
    }
}

struct RamQueue {
    ram: Ram,
    queued: Vec<Operation>,
    delayed: VecDeque<(Instant, Completion)>,
}

impl RamQueue {
    fn serve(&mut self, began: Instant, completions: &mut Vec<Completion>) {
        let state = &*self.ram.0;
        for operation in self.queued.drain(..) {
            let Operation { token, kind, offset, start, len } = operation;
            let result = state.bytes.visit(offset, len, |part, done| match kind {
                // SAFETY: `push` demands `len` bytes at `start` that are this operation's alone.
                Kind::Read => unsafe {
                    start.add(done).copy_from_nonoverlapping(part.as_ptr(), part.len());
                },
                // SAFETY: as above.
                Kind::Write | Kind::DurableWrite => unsafe {
                    start.add(done).copy_to_nonoverlapping(part.as_mut_ptr(), part.len());
                },
                Kind::Flush | Kind::Discard | Kind::Reset | Kind::Finish => {}
            });
            let completion = (token, result.map(|()| len));
            match state.schedule.get() {
                Some(schedule) => {
                    self.delayed.push_back((schedule.lock().append(&operation, began), completion));
                }
                None => completions.push(completion),
            }
        }
        state.busy_nanoseconds.0.fetch_add(began.elapsed().as_nanos() as u64, Relaxed);
    }
}

impl Queue for RamQueue {
    unsafe fn push(&mut self, operation: Operation) {
        self.queued.push(operation);
    }

    fn turn(&mut self, _: &Waker, completions: &mut Vec<Completion>) {
        if self.queued.is_empty() && self.delayed.is_empty() {
            return;
        }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Buffer, Driver};

    #[test]
    fn a_write_across_stripes_reads_back_after_a_prefault() {
        let (ram, offset, len) = (Ram::new(4 * STRIPE_BYTES), 1536, 2 * STRIPE_BYTES + 512);
        let driver = Driver::new(&ram.device()).unwrap();
        let mut written = Buffer::new(len);
        written.fill_with(|| fastrand::u8(1..));
        let mut expected = vec![0; 4 * STRIPE_BYTES];
        expected[offset..][..len].copy_from_slice(&written);
        driver.block_on(driver.write(offset as u64, written.into())).unwrap();
        ram.prefault();

        let read = driver.block_on(driver.read(512, expected.len() - 512)).unwrap();
        assert!(read[..] == expected[512..]);
        let mut whole = vec![1; expected.len()];
        ram.read_blocking(0, &mut whole).unwrap();
        assert!(whole == expected);
        for offset in [1, u64::MAX] {
            assert!(ram.read_blocking(offset, &mut whole).is_err());
        }
    }
}
