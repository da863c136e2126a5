//! A disk in memory with a volatile cache. Nothing completes until the test says so, and the
//! test chooses the order and the faults, so a run is a function of its seed.

mod media;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;

use crate::device::Medium;
use crate::queue::{Completion, Kind, Operation, Queue};
use crate::{Backend, Device, Doorbell};
use media::Media;

/// How an operation ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// As asked.
    Success,
    /// With this error number. Any sectors of a failed write may have been written.
    Error(i32),
    /// After moving only some of its sectors, perhaps none.
    Short,
    /// A write reports success, but goes to this offset instead.
    Misdirected(u64),
}

/// An operation in flight.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InFlight {
    /// A read of these bytes.
    Read(std::ops::Range<u64>),
    /// A write of these bytes.
    Write(std::ops::Range<u64>),
    /// A flush of the cache.
    Flush,
}

/// The test's side of a simulated disk. Clones share it.
#[derive(Clone)]
pub struct Disk(Arc<Mutex<State>>);

struct State {
    media: Media,
    random: fastrand::Rng,
    /// Rises when the process dies, which cuts off every device handed out before.
    life: u64,
    in_flight: Vec<Submitted>,
    queues: BTreeMap<u64, (Vec<Completion>, Waker)>,
    next_queue: u64,
    has_durable_writes: bool,
}

struct Submitted {
    queue: u64,
    operation: Operation,
    /// The last write that had completed at submission, which is as far as a flush reaches.
    covers: u64,
}

impl Disk {
    /// A disk that holds `image`, with sectors of `sector_bytes`.
    pub fn new(image: Vec<u8>, sector_bytes: usize, seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            media: Media::new(image, sector_bytes),
            random: fastrand::Rng::with_seed(seed),
            life: 0,
            in_flight: Vec::new(),
            queues: BTreeMap::new(),
            next_queue: 0,
            has_durable_writes: false,
        })))
    }

    /// The disk as a device, which works until the next [`kill`](Self::kill) or power cut.
    pub fn device(&self) -> Device {
        Device(Arc::new(Attachment { disk: self.clone(), life: self.0.lock().life }))
    }

    /// Sets whether its devices offer durable writes. At first they do not.
    pub fn offer_durable_writes(&self, offered: bool) {
        self.0.lock().has_durable_writes = offered;
    }

    /// How many operations are in flight.
    pub fn in_flight(&self) -> usize {
        self.0.lock().in_flight.len()
    }

    /// The operation at `position`, oldest first.
    pub fn describe(&self, position: usize) -> InFlight {
        let Operation { kind, offset, len, .. } = self.0.lock().in_flight[position].operation;
        match kind {
            Kind::Read => InFlight::Read(offset..offset + len as u64),
            Kind::Write | Kind::DurableWrite => InFlight::Write(offset..offset + len as u64),
            Kind::Flush => InFlight::Flush,
        }
    }

    /// Carries out the operation at `position`, and wakes its driver. Returns whether the driver
    /// has to report a failure: a short transfer that moved anything is continued.
    pub fn complete(&self, position: usize, outcome: Outcome) -> bool {
        let (waker, has_failed) = self.0.lock().complete(position, outcome);
        waker.wake();
        has_failed
    }

    /// The process dies. The cache survives, with any part of the writes in flight.
    pub fn kill(&self) {
        let mut state = self.0.lock();
        state.life += 1;
        while !state.in_flight.is_empty() {
            let whole = state.random.bool();
            // What a dying process has written may be whole and still only in the cache.
            let operation = &mut state.in_flight[0].operation;
            let is_write = matches!(operation.kind, Kind::Write | Kind::DurableWrite);
            operation.kind = if is_write { Kind::Write } else { operation.kind };
            state.complete(
                0,
                if whole && is_write { Outcome::Success } else { Outcome::Error(libc::EIO) },
            );
        }
    }

    /// The process dies, and each unflushed sector is kept, lost or garbled on its own.
    /// Returns how many did not keep their latest content.
    pub fn cut_power(&self) -> usize {
        self.kill();
        let state = &mut *self.0.lock();
        state.media.cut_power(&mut state.random)
    }

    /// Whether any write is not yet durable.
    pub fn has_unflushed_writes(&self) -> bool {
        self.0.lock().media.is_dirty()
    }

    /// Flips the bits of `mask` in one byte, as decay would.
    pub fn flip(&self, offset: u64, mask: u8) {
        self.0.lock().media.flip(offset as usize, mask);
    }

    /// What a read of the whole disk would give.
    pub fn image(&self) -> Vec<u8> {
        self.0.lock().media.bytes().to_vec()
    }
}

impl State {
    fn complete(&mut self, position: usize, outcome: Outcome) -> (Waker, bool) {
        let Submitted { queue, operation, covers } = self.in_flight.remove(position);
        let result = self.perform(operation, covers, outcome);
        let (completions, waker) = self.queues.get_mut(&queue).expect("a queue outlives its I/O");
        let has_failed = !result.as_ref().is_ok_and(|&bytes| bytes > 0 || operation.len == 0);
        completions.push((operation.token, result));
        (waker.clone(), has_failed)
    }

    fn perform(
        &mut self,
        operation: Operation,
        covers: u64,
        outcome: Outcome,
    ) -> io::Result<usize> {
        let (sector, size) = (self.media.sector_bytes(), self.media.bytes().len());
        let (mut offset, mut len) = (operation.offset as usize, operation.len);
        assert!(offset % sector == 0 && len % sector == 0, "unaligned I/O at {offset}, of {len}");
        assert!(operation.start.addr().is_multiple_of(sector), "unaligned buffer");
        match outcome {
            Outcome::Short if len > 0 => len = self.random.usize(..len / sector) * sector,
            Outcome::Misdirected(to)
                if matches!(operation.kind, Kind::Write | Kind::DurableWrite) =>
            {
                offset = (to as usize / sector * sector).min(size - len);
            }
            _ => {}
        }
        offset = offset.min(size);
        len = len.min(size - offset);
        let failure = if let Outcome::Error(number) = outcome { Some(number) } else { None };
        match operation.kind {
            Kind::Read if failure.is_none() => {
                // SAFETY: the memory is this operation's alone until its completion is reaped.
                let into = unsafe { std::slice::from_raw_parts_mut(operation.start, len) };
                into.copy_from_slice(&self.media.bytes()[offset..][..len]);
            }
            Kind::Write | Kind::DurableWrite => {
                // SAFETY: nothing writes the memory until the completion is reaped.
                let from = unsafe { std::slice::from_raw_parts(operation.start, len) };
                for (i, bytes) in from.chunks(sector).enumerate() {
                    if failure.is_none() || self.random.bool() {
                        self.media.write(offset + i * sector, bytes);
                    }
                    if failure.is_none() && operation.kind == Kind::DurableWrite {
                        self.media.settle(offset + i * sector);
                    }
                }
            }
            Kind::Flush if failure.is_none() => self.media.flush(covers),
            Kind::Read | Kind::Flush => {}
        }
        failure.map_or(Ok(len), |number| Err(io::Error::from_raw_os_error(number)))
    }
}

#[derive(Clone)]
struct Attachment {
    disk: Disk,
    life: u64,
}

impl Medium for Attachment {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.0.lock().media.bytes().len() as u64)
    }

    fn alignment(&self) -> usize {
        self.disk.0.lock().media.sector_bytes()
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
        self.disk.0.lock().has_durable_writes
    }

    fn allocate(&self, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn abandon(&self) {}

    fn read_blocking(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let state = self.disk.0.lock();
        let bytes = state.media.bytes().get(offset as usize..offset as usize + into.len());
        into.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn release(&self) {}

    fn queue(&self, _: &Doorbell) -> io::Result<Box<dyn Queue>> {
        let mut state = self.disk.0.lock();
        state.next_queue += 1;
        let id = state.next_queue;
        state.queues.insert(id, (Vec::new(), Waker::noop().clone()));
        Ok(Box::new(SimulatedQueue { attachment: self.clone(), id }))
    }
}

struct SimulatedQueue {
    attachment: Attachment,
    id: u64,
}

impl Queue for SimulatedQueue {
    unsafe fn push(&mut self, operation: Operation) {
        let mut state = self.attachment.disk.0.lock();
        if state.life == self.attachment.life {
            let covers = state.media.writes();
            state.in_flight.push(Submitted { queue: self.id, operation, covers });
        } else {
            let completions = &mut state.queues.get_mut(&self.id).expect("registered").0;
            completions.push((operation.token, Err(io::Error::from_raw_os_error(libc::EIO))));
        }
    }

    fn turn(&mut self, waker: &Waker, completions: &mut Vec<Completion>) {
        let mut state = self.attachment.disk.0.lock();
        let (ready, registered) = state.queues.get_mut(&self.id).expect("registered");
        completions.append(ready);
        registered.clone_from(waker);
    }

    /// The thread that would decide is the one that waits, so the oldest operation succeeds.
    fn wait(&mut self, _: &Doorbell) {
        let mut state = self.attachment.disk.0.lock();
        if let Some(position) = state.in_flight.iter().position(|other| other.queue == self.id) {
            state.complete(position, Outcome::Success);
        }
    }
}

impl Drop for SimulatedQueue {
    fn drop(&mut self) {
        self.attachment.disk.0.lock().queues.remove(&self.id);
    }
}
