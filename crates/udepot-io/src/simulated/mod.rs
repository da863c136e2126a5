//! A disk in memory with a volatile cache. Nothing completes until the test says so, and the
//! test chooses the order and the faults, so a run is a function of its seed.

mod attachment;
mod media;
mod zones;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

use udepot_types::sync::Mutex;

use crate::device::Access;
use crate::queue::{Completion, Kind, Operation};
use crate::{Device, ZoneState, Zones};
use attachment::Attachment;
use media::Media;
use zones::Table;

/// What a disk appears as.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// It is cut into this many of equal size, each with a cache of its own.
    pub devices: usize,
    /// How they are divided, if they are zoned.
    pub zones: Option<Zones>,
    /// Whether they take discards.
    pub discards: bool,
}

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
    /// Its zone wears out first, and gets this state.
    WearsOut(ZoneState),
}

/// An operation in flight. Offsets are those of the whole disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InFlight {
    /// A read of these bytes.
    Read(Range<u64>),
    /// A write of these bytes.
    Write(Range<u64>),
    /// A flush of the cache.
    Flush,
    /// A discard of these bytes.
    Discard(Range<u64>),
    /// A reset of the zone that starts here.
    Reset(u64),
    /// The finishing of the zone that starts here.
    Finish(u64),
}

/// The test's side of a simulated disk. Clones share it.
#[derive(Clone)]
pub struct Disk(Arc<Mutex<State>>);

struct State {
    media: Media,
    shape: Shape,
    zones: Option<Table>,
    broken_rule: Option<String>,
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
    /// Its part of the disk.
    device: Range<usize>,
}

impl Disk {
    /// A disk that holds `image`, with sectors of `sector_bytes`.
    pub fn new(image: Vec<u8>, sector_bytes: usize, seed: u64) -> Self {
        Self::shaped(image, sector_bytes, Shape { devices: 1, zones: None, discards: false }, seed)
    }

    /// The same, in another shape. Zones start empty.
    pub fn shaped(image: Vec<u8>, sector_bytes: usize, shape: Shape, seed: u64) -> Self {
        let table = |zones| Table::new(zones, image.len() / shape.devices, shape.devices);
        let zones = shape.zones.map(table);
        Self::of(Media::new(image, sector_bytes), shape, zones, seed)
    }

    /// Another disk with the same content, and nothing in flight.
    pub fn copy(&self) -> Self {
        let state = self.0.lock();
        Self::of(state.media.clone(), state.shape, state.zones.clone(), 0)
    }

    fn of(media: Media, shape: Shape, zones: Option<Table>, seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            media,
            shape,
            zones,
            broken_rule: None,
            random: fastrand::Rng::with_seed(seed),
            life: 0,
            in_flight: Vec::new(),
            queues: BTreeMap::new(),
            next_queue: 0,
            has_durable_writes: false,
        })))
    }

    /// Its first device.
    pub fn device(&self) -> Device {
        self.devices().swap_remove(0)
    }

    /// The disk as devices, which work until the next [`kill`](Self::kill) or power cut.
    pub fn devices(&self) -> Vec<Device> {
        let state = self.0.lock();
        let (life, bytes) = (state.life, state.device_bytes());
        let attach = |i| Attachment { disk: self.clone(), life, part: i * bytes..(i + 1) * bytes };
        (0..state.shape.devices).map(|i| Device::new(attach(i), Access::Write)).collect()
    }

    /// The first operation that broke a rule of zones, and was refused.
    pub fn broken_rule(&self) -> Option<String> {
        self.0.lock().broken_rule.clone()
    }

    /// Has the zone at `offset` wear out now. One that goes offline loses what it holds.
    pub fn wear_out(&self, offset: u64, state: ZoneState) {
        let mut disk = self.0.lock();
        let table = disk.zones.as_mut().expect("the disk is zoned");
        table.shut(table.number(offset as usize), state);
    }

    /// Sets whether its devices offer durable writes. At first they do not.
    pub fn offer_durable_writes(&self, offered: bool) {
        self.0.lock().has_durable_writes = offered;
    }

    /// Sets what [`Device::block_bytes`] says, which at first is the size of a sector. A write then
    /// rewrites the rest of each block that it touches, and a power cut may garble that too.
    /// Zoned devices only report the size.
    pub fn set_block_bytes(&self, bytes: usize) {
        self.0.lock().media.set_block_bytes(bytes);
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
            Kind::Discard => InFlight::Discard(offset..offset + len as u64),
            Kind::Reset => InFlight::Reset(offset),
            Kind::Finish => InFlight::Finish(offset),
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
            let is_done = whole && (is_write || operation.kind.is_management());
            state.complete(0, if is_done { Outcome::Success } else { Outcome::Error(libc::EIO) });
        }
    }

    /// The process dies, and each unflushed sector is kept, lost or garbled on its own.
    /// A zone keeps a prefix of its own. Returns how many did not keep their latest content.
    pub fn cut_power(&self) -> usize {
        self.kill();
        let state = &mut *self.0.lock();
        match &mut state.zones {
            Some(table) => table.cut_power(&mut state.media, &mut state.random),
            None => state.media.cut_power(&mut state.random),
        }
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
    fn device_bytes(&self) -> usize {
        self.media.bytes().len() / self.shape.devices
    }

    fn complete(&mut self, position: usize, outcome: Outcome) -> (Waker, bool) {
        let submitted = self.in_flight.remove(position);
        let result =
            self.check(&submitted, outcome).and_then(|()| self.perform(&submitted, outcome));
        let Submitted { queue, operation, .. } = submitted;
        let (completions, waker) = self.queues.get_mut(&queue).expect("a queue outlives its I/O");
        let has_failed = !result.as_ref().is_ok_and(|&bytes| bytes > 0 || operation.len == 0);
        completions.push((operation.token, result));
        (waker.clone(), has_failed)
    }

    /// Fails what a zone does not allow.
    fn check(
        &mut self,
        Submitted { operation, .. }: &Submitted,
        outcome: Outcome,
    ) -> io::Result<()> {
        let Some(table) = &mut self.zones else { return Ok(()) };
        let (kind, offset) = (operation.kind, operation.offset as usize);
        if let Some(rule) = table.broken_rule(kind, offset, operation.len) {
            let cause = format!("{rule}: {kind:?} of {} bytes at {offset}", operation.len);
            self.broken_rule.get_or_insert(cause.clone());
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        if let Outcome::WearsOut(state) = outcome {
            table.shut(table.number(offset), state);
        }
        if table.fails(kind, offset) {
            Err(io::Error::from_raw_os_error(libc::EIO))
        } else {
            Ok(())
        }
    }

    fn perform(&mut self, submitted: &Submitted, outcome: Outcome) -> io::Result<usize> {
        let Submitted { operation, covers, device, .. } = submitted;
        let (sector, kind) = (self.media.sector_bytes(), operation.kind);
        let (mut offset, mut len) = (operation.offset as usize, operation.len);
        assert!(offset % sector == 0 && len % sector == 0, "unaligned I/O at {offset}, of {len}");
        assert!(operation.start.addr().is_multiple_of(sector), "unaligned buffer");
        let is_write = matches!(kind, Kind::Write | Kind::DurableWrite);
        match outcome {
            Outcome::Short if len > 0 => len = self.random.usize(..len / sector) * sector,
            Outcome::Misdirected(to) if is_write => {
                offset = (to as usize / sector * sector).clamp(device.start, device.end - len);
            }
            // A zone has no holes.
            Outcome::Error(_) if is_write && self.zones.is_some() => {
                len = self.random.usize(..=len / sector) * sector;
            }
            _ => {}
        }
        offset = offset.min(device.end);
        len = len.min(device.end - offset);
        let failure = if let Outcome::Error(number) = outcome { Some(number) } else { None };
        match (kind, &mut self.zones) {
            (Kind::Write | Kind::DurableWrite, zones) => {
                // SAFETY: nothing writes the memory until the completion is reaped.
                let from = unsafe { std::slice::from_raw_parts(operation.start, len) };
                for (i, bytes) in from.chunks(sector).enumerate() {
                    if failure.is_none() || zones.is_some() || self.random.bool() {
                        self.media.write(offset + i * sector, bytes);
                    }
                }
                let mut durable = offset..offset + len;
                if let Some(table) = zones {
                    table.wrote(offset, len);
                    durable.start = table.span(table.number(offset)).start;
                } else {
                    durable = self.media.rewrite_around(durable);
                }
                if failure.is_none() && kind == Kind::DurableWrite {
                    self.media.unflushed(durable).into_iter().for_each(|at| self.media.settle(at));
                }
            }
            _ if failure.is_some() => {}
            (Kind::Read, _) => {
                // SAFETY: the memory is this operation's alone until its completion is reaped.
                let into = unsafe { std::slice::from_raw_parts_mut(operation.start, len) };
                into.copy_from_slice(&self.media.bytes()[offset..][..len]);
            }
            (Kind::Flush, _) => self.media.flush(device, *covers),
            (Kind::Discard, _) => {
                let zeros = vec![0; sector];
                (offset..offset + len).step_by(sector).for_each(|at| self.media.write(at, &zeros));
            }
            (Kind::Reset, Some(table)) => table.reset(table.number(offset), &mut self.media),
            (Kind::Finish, Some(table)) => table.shut(table.number(offset), ZoneState::Full),
            (Kind::Reset | Kind::Finish, None) => return Err(io::ErrorKind::Unsupported.into()),
        }
        failure.map_or(Ok(len), |number| Err(io::Error::from_raw_os_error(number)))
    }
}
