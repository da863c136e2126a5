//! The admin queue, which takes one command at a time.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use super::dma::Pages;
use super::function::Function;
use super::queue_pair::QueuePair;
use super::registers::Registers;
use crate::nvme::{self, Command, IDENTIFY_BYTES, Structure};

pub(super) const DELETE_SUBMISSION_QUEUE: u8 = 0x00;
pub(super) const CREATE_SUBMISSION_QUEUE: u8 = 0x01;
pub(super) const DELETE_COMPLETION_QUEUE: u8 = 0x04;
pub(super) const CREATE_COMPLETION_QUEUE: u8 = 0x05;
pub(super) const ABORT: u8 = 0x08;
pub(super) const SET_FEATURES: u8 = 0x09;
const NUMBER_OF_QUEUES: u32 = 0x07;
/// A queue lies in one run of addresses. A completion queue without the next bit has no interrupts.
const CONTIGUOUS: u32 = 1;

const ENTRIES: usize = 32;
const POLL_INTERVAL: Duration = Duration::from_micros(50);

/// Dropping it drops the function, which then reaches no memory.
pub(super) struct Admin {
    pub(super) registers: Registers,
    pair: QueuePair,
    /// The memory of the Identify command.
    page: Pages,
    timeout: Duration,
    last_id: u8,
}

impl Admin {
    /// Resets the controller, and starts it with no queues for I/O.
    pub(super) fn start(function: Box<dyn Function>, timeout: Duration) -> io::Result<Self> {
        let mut registers = Registers::new(function)?;
        registers.disable()?;
        let pair = QueuePair::new(&mut registers, 0, ENTRIES)?;
        let page = Pages::new(&mut *registers.function, IDENTIFY_BYTES)?;
        let mut admin = Self { registers, pair, page, timeout, last_id: 0 };
        admin.enable().map(|()| admin)
    }

    /// Starts a controller that has been disabled.
    pub(super) fn enable(&mut self) -> io::Result<()> {
        self.pair.clear();
        self.registers.enable(self.pair.addresses(), ENTRIES)
    }

    /// Returns the command's own result. `memory` is the address of the driver's own pages, or zero.
    fn run(&mut self, command: Command, memory: u64) -> io::Result<u32> {
        self.last_id = self.last_id.wrapping_add(1);
        // SAFETY: the driver's own pages outlive any command, and a time-out ends in a reset.
        unsafe { self.pair.push(self.last_id.into(), command, [memory, 0]) };
        self.pair.ring();
        let start = Instant::now();
        loop {
            let is_late = start.elapsed() > self.timeout;
            self.registers.check_health()?;
            if let Some(done) = self.pair.pop() {
                self.pair.ring();
                if done.id == u16::from(self.last_id) {
                    return nvme::outcome(done.status).map(|()| done.result);
                }
            }
            if is_late {
                let cause = format!("the drive does not answer within {:?}", self.timeout);
                return Err(io::Error::new(ErrorKind::TimedOut, cause));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    fn order(&mut self, opcode: u8, [ten, eleven]: [u32; 2], memory: u64) -> io::Result<u32> {
        self.run(Command { opcode, namespace: 0, words: [ten, eleven, 0, 0] }, memory)
    }

    pub(super) fn identify(&mut self, structure: Structure) -> io::Result<Vec<u8>> {
        self.run(Command::identify(structure), self.page.address)?;
        // SAFETY: the page has this many bytes, and the drive is done with it.
        Ok(unsafe { std::slice::from_raw_parts(self.page.start(), IDENTIFY_BYTES) }.to_vec())
    }

    /// Asks for queue pairs, and returns how many of them the controller grants.
    pub(super) fn reserve_pairs(&mut self, wanted: u16) -> io::Result<u16> {
        // The controller counts from zero, and each kind of queue apart.
        let last = u32::from(wanted - 1);
        let granted = self.order(SET_FEATURES, [NUMBER_OF_QUEUES, last << 16 | last], 0)?;
        Ok(last.min(granted >> 16).min(granted & 0xffff) as u16 + 1)
    }

    pub(super) fn create(&mut self, pair: &QueuePair) -> io::Result<()> {
        let ([submissions, completions], number) = (pair.addresses(), u32::from(pair.number));
        let shape = (pair.entries as u32 - 1) << 16 | number;
        self.order(CREATE_COMPLETION_QUEUE, [shape, CONTIGUOUS], completions)?;
        self.order(CREATE_SUBMISSION_QUEUE, [shape, number << 16 | CONTIGUOUS], submissions)
            .map(drop)
    }

    pub(super) fn delete(&mut self, pair: u16) -> io::Result<()> {
        self.order(DELETE_SUBMISSION_QUEUE, [pair.into(), 0], 0)?;
        self.order(DELETE_COMPLETION_QUEUE, [pair.into(), 0], 0).map(drop)
    }

    /// Asks the controller to give up on a command. It need not do so.
    pub(super) fn abort(&mut self, pair: u16, id: u16) -> io::Result<()> {
        self.order(ABORT, [u32::from(id) << 16 | u32::from(pair), 0], 0).map(drop)
    }
}
