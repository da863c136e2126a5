//! An NVMe controller in memory, for the driver's tests and for measuring its processor time.
//!
//! The controller works only when it is called: on its admin queue whenever a register is read, and
//! on the other queues in [`EmulatedDrive::serve`]. It panics if the driver breaks a rule of the
//! specification, or names memory that was not mapped.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use udepot_types::sync::Mutex;

use super::admin::{
    ABORT, CREATE_COMPLETION_QUEUE, CREATE_SUBMISSION_QUEUE, DELETE_COMPLETION_QUEUE,
    DELETE_SUBMISSION_QUEUE, SET_FEATURES,
};
use super::controller::Settings;
use super::dma::PAGE_BYTES;
use super::function::Function;
use super::queue_pair::{CompletionEntry, PHASE, SubmissionEntry};
use super::registers::{
    ABSENT, ADMIN_COMPLETIONS, ADMIN_QUEUE_SIZES, ADMIN_SUBMISSIONS, CAPABILITIES, CONFIGURATION,
    ENABLE, FATAL, NORMAL_SHUTDOWN, READY, SHUTDOWN_COMPLETE, STATUS, VERSION,
};
use super::{COMMAND_TIMEOUT, VfioMedium};
use crate::Device;
use crate::device::Access;

const SECTOR_BYTES: usize = 512;
const MAX_PAIRS: usize = 8;
const ABORTED: u16 = 0x007;
const OUT_OF_RANGE: u16 = 0x4080;

/// What the drive is like, and what is wrong with it.
#[derive(Clone)]
pub(super) struct Traits {
    pub(super) pairs: u32,
    pub(super) queue_entries: u32,
    /// The longest transfer is this power of two of pages. Zero is no limit.
    pub(super) transfer_order: u8,
    pub(super) has_volatile_cache: bool,
    pub(super) namespaces: u32,
    pub(super) serial: u8,
    /// So many of the next I/O commands are fetched and then held, until an abort or a reset.
    pub(super) commands_to_hold: usize,
    pub(super) ignores_aborts: bool,
    pub(super) ignores_disabling: bool,
    pub(super) ignores_pci_resets: bool,
    /// The next I/O command is completed under another identifier.
    pub(super) garbles: bool,
    /// The controller reports a fatal error, and does nothing, until it is reset.
    pub(super) has_crashed: bool,
    pub(super) is_unplugged: bool,
}

/// What the driver has had the controller do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Event {
    Enabled,
    Disabled,
    PciReset,
    Abort,
    PairDeleted,
    ShutDown,
    Unmapped,
    Write { bytes: usize, is_forced: bool },
    Flush,
}

#[derive(Default)]
struct Pair {
    /// The addresses of the submissions and of the completions. The first is zero while only the
    /// completion queue exists.
    addresses: [u64; 2],
    entries: u32,
    /// The submissions' head and the completions' tail.
    positions: [u32; 2],
    phase: u32,
    held: Vec<u16>,
}

pub(super) struct State {
    pub(super) traits: Traits,
    /// Only tests keep them.
    pub(super) events: Vec<Event>,
    /// Where in our memory the last transfer began.
    pub(super) last_transfer: usize,
    medium: Vec<u8>,
    registers: [u32; 16],
    doorbells: Arc<[AtomicU32]>,
    /// The start and the length of each mapping, by its address.
    mappings: BTreeMap<u64, (usize, usize)>,
    pairs: [Option<Pair>; 1 + MAX_PAIRS],
}

/// An NVMe drive in memory, which the `vfio` back end drives as it would a real one.
#[derive(Clone)]
pub struct EmulatedDrive(pub(super) Arc<Mutex<State>>);

impl EmulatedDrive {
    /// A drive of `bytes`, all zero.
    pub fn new(bytes: usize) -> Self {
        let traits = Traits {
            pairs: MAX_PAIRS as u32,
            queue_entries: 1024,
            transfer_order: 0,
            has_volatile_cache: true,
            namespaces: 1,
            serial: 0,
            commands_to_hold: 0,
            ignores_aborts: false,
            ignores_disabling: false,
            ignores_pci_resets: false,
            garbles: false,
            has_crashed: false,
            is_unplugged: false,
        };
        Self(Arc::new(Mutex::new(State {
            traits,
            events: Vec::new(),
            last_transfer: 0,
            medium: vec![0; bytes],
            registers: [0; 16],
            doorbells: (0..2 * (1 + MAX_PAIRS)).map(|_| AtomicU32::new(0)).collect(),
            mappings: BTreeMap::new(),
            pairs: Default::default(),
        })))
    }

    /// Starts the driver on the drive. Its I/O completes only in [`serve`](Self::serve).
    pub fn device(&self) -> io::Result<Device> {
        self.open(Settings { namespace: None, timeout: COMMAND_TIMEOUT, forces_writes: false })
    }

    pub(super) fn open(&self, settings: Settings) -> io::Result<Device> {
        let medium = VfioMedium::start(Box::new(Attachment(self.clone())), settings)?;
        Ok(Device::new(medium, Access::Write))
    }

    /// Carries out the I/O commands of which the drive has been told.
    pub fn serve(&self) {
        let mut state = self.0.lock();
        (1..=MAX_PAIRS).for_each(|pair| state.serve(pair));
    }
}

fn pair_of_words(words: &[u32]) -> u64 {
    u64::from(words[1]) << 32 | u64::from(words[0])
}

impl State {
    fn note(&mut self, event: Event) {
        if cfg!(test) {
            self.events.push(event);
        }
    }

    /// Does the work of the IOMMU.
    fn translate(&self, address: u64, len: usize) -> *mut u8 {
        let (first, &(start, mapped)) =
            self.mappings.range(..=address).next_back().expect("it is mapped");
        let offset = (address - first) as usize;
        assert!(offset + len <= mapped, "the driver names memory that is not mapped");
        std::ptr::with_exposed_provenance_mut(start + offset)
    }

    /// Gives `visit` each piece of the `len` bytes that a command points to, with its offset in them.
    fn walk(
        &mut self,
        entry: &SubmissionEntry,
        len: usize,
        mut visit: impl FnMut(&mut Self, usize, &mut [u8]),
    ) {
        let (first, second) = (pair_of_words(&entry[6..]), pair_of_words(&entry[8..]));
        let first_bytes = len.min(PAGE_BYTES - first as usize % PAGE_BYTES);
        let further_pages = (len - first_bytes).div_ceil(PAGE_BYTES);
        let is_chained =
            further_pages > 1 && second as usize % PAGE_BYTES + 8 * further_pages > PAGE_BYTES;
        assert!(!is_chained, "the last entry of the list's page would point to another list");
        self.last_transfer = self.translate(first, first_bytes).addr();
        let mut done = 0;
        for page in 0..=further_pages as u64 {
            let address = match page {
                0 => first,
                _ if further_pages == 1 => second,
                // SAFETY: the entry is mapped, and the driver has written it.
                _ => u64::from_le(unsafe { *self.translate(second + 8 * (page - 1), 8).cast() }),
            };
            assert!(page == 0 || address.is_multiple_of(PAGE_BYTES as u64));
            let bytes = if page == 0 { first_bytes } else { PAGE_BYTES.min(len - done) };
            // SAFETY: the piece is mapped, and is the command's until the command completes.
            let piece =
                unsafe { std::slice::from_raw_parts_mut(self.translate(address, bytes), bytes) };
            visit(self, done, piece);
            done += bytes;
        }
    }

    fn serve(&mut self, number: usize) {
        while let Some(pair) = &mut self.pairs[number]
            && !(self.traits.has_crashed || self.traits.is_unplugged)
            && pair.addresses[0] != 0
            && pair.positions[0] != u32::from_le(self.doorbells[2 * number].load(SeqCst))
        {
            let address = pair.addresses[0] + u64::from(pair.positions[0]) * 64;
            pair.positions[0] = (pair.positions[0] + 1) % pair.entries;
            // SAFETY: the entry is mapped, and the driver has written it before the doorbell.
            let entry =
                unsafe { *self.translate(address, 64).cast::<SubmissionEntry>() }.map(u32::from_le);
            let id = (entry[0] >> 16) as u16;
            if number == 0 {
                let result = self.administer(&entry);
                self.complete(0, id, 0, result);
            } else if self.traits.commands_to_hold > 0 {
                self.traits.commands_to_hold -= 1;
                self.pairs[number].as_mut().expect("it is served").held.push(id);
            } else {
                let status = self.execute(&entry);
                let id = if std::mem::take(&mut self.traits.garbles) { id ^ 0x8000 } else { id };
                self.complete(number, id, status, 0);
            }
        }
    }

    fn complete(&mut self, number: usize, id: u16, status: u16, result: u32) {
        let pair = self.pairs[number].as_mut().expect("the queue exists");
        let (address, phase) = (pair.addresses[1] + u64::from(pair.positions[1]) * 16, pair.phase);
        pair.positions[1] = (pair.positions[1] + 1) % pair.entries;
        pair.phase ^= if pair.positions[1] == 0 { PHASE } else { 0 };
        let head = u32::from_le(self.doorbells[2 * number + 1].load(SeqCst));
        assert_ne!(pair.positions[1], head, "the driver has let the completion queue fill");
        let words = self.translate(address, size_of::<CompletionEntry>()).cast::<u32>();
        for (index, word) in [(0, result), (3, u32::from(status) << 17 | phase | u32::from(id))] {
            // SAFETY: the entry is mapped and aligned, and the driver only reads it.
            unsafe { AtomicU32::from_ptr(words.add(index)) }.store(word.to_le(), SeqCst);
        }
    }

    /// Carries out an I/O command, and returns its status.
    fn execute(&mut self, entry: &SubmissionEntry) -> u16 {
        let offset = pair_of_words(&entry[10..]) as usize * SECTOR_BYTES;
        let bytes = (entry[12] as u16 as usize + 1) * SECTOR_BYTES;
        let order = self.traits.transfer_order;
        assert!(order == 0 || bytes <= PAGE_BYTES << order, "the transfer is too long");
        match entry[0] as u8 {
            0x00 => self.note(Event::Flush),
            0x01 | 0x02 if offset + bytes > self.medium.len() => return OUT_OF_RANGE,
            0x01 => {
                self.note(Event::Write { bytes, is_forced: entry[12] & 1 << 30 != 0 });
                self.walk(entry, bytes, |state, done, piece| {
                    state.medium[offset + done..][..piece.len()].copy_from_slice(piece);
                });
            }
            0x02 => self.walk(entry, bytes, |state, done, piece| {
                piece.copy_from_slice(&state.medium[offset + done..][..piece.len()]);
            }),
            // Some drives fetch a whole page of ranges, however few they are told of.
            0x09 => self.walk(entry, PAGE_BYTES, |state, _, ranges| {
                let range = u128::from_le_bytes(*ranges.first_chunk().expect("it is a page"));
                let (first, count) = ((range >> 64) as usize, (range >> 32) as u32 as usize);
                state.medium[first * SECTOR_BYTES..][..count * SECTOR_BYTES].fill(0);
            }),
            opcode => panic!("the drive has no I/O command {opcode:#x}"),
        }
        0
    }

    /// Carries out an admin command, and returns its result.
    fn administer(&mut self, entry: &SubmissionEntry) -> u32 {
        let (number, upper, memory) =
            (entry[10] as u16 as usize, entry[10] >> 16, pair_of_words(&entry[6..]));
        match entry[0] as u8 {
            0x06 => {
                let structure = self.structure(entry[10] as u8);
                self.walk(entry, PAGE_BYTES, |_, _, page| page.copy_from_slice(&structure));
            }
            SET_FEATURES => return (self.traits.pairs - 1) * 0x1_0001,
            CREATE_COMPLETION_QUEUE => {
                assert!(upper < self.traits.queue_entries && number as u32 <= self.traits.pairs);
                let pair = Pair {
                    addresses: [0, memory],
                    entries: upper + 1,
                    phase: PHASE,
                    ..Pair::default()
                };
                assert!(self.pairs[number].replace(pair).is_none(), "the queue exists");
            }
            CREATE_SUBMISSION_QUEUE => {
                self.pairs[number].as_mut().expect("the completion queue comes first").addresses
                    [0] = memory;
            }
            DELETE_SUBMISSION_QUEUE => {
                self.pairs[number].as_mut().expect("it exists").addresses[0] = 0
            }
            DELETE_COMPLETION_QUEUE => {
                let pair = self.pairs[number].take().expect("it exists");
                assert_eq!(pair.addresses[0], 0, "the submission queue goes first");
                self.note(Event::PairDeleted);
            }
            ABORT => {
                self.note(Event::Abort);
                let held = &mut self.pairs[number].as_mut().expect("it exists").held;
                match held.iter().position(|&id| id == upper as u16) {
                    Some(index) if !self.traits.ignores_aborts => {
                        let id = held.remove(index);
                        self.complete(number, id, ABORTED, 0);
                    }
                    _ => return 1,
                }
            }
            opcode => panic!("the drive has no admin command {opcode:#x}"),
        }
        0
    }

    fn structure(&self, selector: u8) -> [u8; PAGE_BYTES] {
        let (mut page, traits) = ([0; PAGE_BYTES], &self.traits);
        match selector {
            0 => {
                page[..8]
                    .copy_from_slice(&((self.medium.len() / SECTOR_BYTES) as u64).to_le_bytes());
                page[130] = SECTOR_BYTES.ilog2() as u8;
            }
            1 => {
                (page[4], page[77]) = (traits.serial, traits.transfer_order);
                (page[520], page[525]) = (1 << 2, traits.has_volatile_cache.into());
            }
            2 => (0..traits.namespaces as u8)
                .for_each(|index| page[4 * usize::from(index)] = index + 1),
            _ => panic!("the drive has no structure {selector}"),
        }
        page
    }

    fn stop(&mut self, event: Event) {
        (self.registers[CONFIGURATION / 4], self.registers[STATUS / 4]) = (0, 0);
        (self.pairs, self.traits.has_crashed) = (Default::default(), false);
        self.doorbells.iter().for_each(|doorbell| doorbell.store(0, SeqCst));
        self.note(event);
    }

    fn configure(&mut self, value: u32) {
        let was_enabled = self.registers[CONFIGURATION / 4] & ENABLE != 0;
        match (was_enabled, value & ENABLE != 0) {
            (true, false) if self.traits.ignores_disabling => {}
            (true, false) => {
                assert_eq!(
                    value | ENABLE,
                    self.registers[CONFIGURATION / 4],
                    "a setting has changed"
                );
                self.stop(Event::Disabled);
            }
            (false, true) => {
                let address = |register: usize| pair_of_words(&self.registers[register / 4..]);
                let addresses = [ADMIN_SUBMISSIONS, ADMIN_COMPLETIONS].map(address);
                let entries = self.registers[ADMIN_QUEUE_SIZES / 4] % 4096 + 1;
                self.pairs[0] = Some(Pair { addresses, entries, phase: PHASE, ..Pair::default() });
                (self.registers[CONFIGURATION / 4], self.registers[STATUS / 4]) = (value, READY);
                self.note(Event::Enabled);
            }
            (true, true) if value & NORMAL_SHUTDOWN != 0 => {
                self.registers[STATUS / 4] |= SHUTDOWN_COMPLETE;
                self.note(Event::ShutDown);
            }
            _ => {}
        }
    }
}

/// The drive as a PCI function that the driver holds.
struct Attachment(EmulatedDrive);

impl Function for Attachment {
    fn read(&self, offset: usize) -> u32 {
        let mut state = self.0.0.lock();
        state.serve(0);
        match offset {
            _ if state.traits.is_unplugged => ABSENT,
            // It starts and stops within half a second.
            CAPABILITIES => 1 << 24 | (state.traits.queue_entries - 1),
            // It has the commands for blocks.
            _ if offset == CAPABILITIES + 4 => 1 << 5,
            VERSION => 0x1_0400,
            STATUS if state.traits.has_crashed => state.registers[STATUS / 4] | FATAL,
            _ => state.registers[offset / 4],
        }
    }

    fn write(&self, offset: usize, value: u32) {
        let mut state = self.0.0.lock();
        match offset {
            _ if state.traits.is_unplugged => {}
            CONFIGURATION => state.configure(value),
            _ => state.registers[offset / 4] = value,
        }
    }

    fn doorbells(&self) -> *mut [u32] {
        Arc::as_ptr(&self.0.0.lock().doorbells).cast_mut() as *mut [u32]
    }

    unsafe fn map(&mut self, start: *mut u8, len: usize) -> io::Result<u64> {
        let mappings = &mut self.0.0.lock().mappings;
        let address = (mappings.len() as u64 + 1) << 32;
        mappings.insert(address, (start.expose_provenance(), len));
        Ok(address)
    }

    fn reset(&self) -> io::Result<()> {
        let mut state = self.0.0.lock();
        if !state.traits.ignores_pci_resets {
            state.stop(Event::PciReset);
        }
        Ok(())
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.mappings.clear();
        state.stop(Event::Unmapped);
    }
}
