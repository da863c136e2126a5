//! The controller's registers, and the steps through which they enable, disable and shut it down.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use super::function::Function;
use crate::device::unsuitable;

pub(super) const CAPABILITIES: usize = 0x00;
pub(super) const VERSION: usize = 0x08;
const INTERRUPT_MASK_SET: usize = 0x0c;
pub(super) const CONFIGURATION: usize = 0x14;
pub(super) const STATUS: usize = 0x1c;
pub(super) const ADMIN_QUEUE_SIZES: usize = 0x24;
pub(super) const ADMIN_SUBMISSIONS: usize = 0x28;
pub(super) const ADMIN_COMPLETIONS: usize = 0x30;
const READY_TIMEOUTS: usize = 0x68;
pub(super) const DOORBELLS: usize = 0x1000;

/// The fields of the configuration.
pub(super) const ENABLE: u32 = 1;
const ALL_COMMAND_SETS: u32 = 0b110 << 4;
const SHUTDOWN_NOTICE: u32 = 0b11 << 14;
pub(super) const NORMAL_SHUTDOWN: u32 = 0b01 << 14;
/// Submissions of 64 bytes, and completions of 16.
const ENTRY_SIZES: u32 = 6 << 16 | 4 << 20;

/// The fields of the status.
pub(super) const READY: u32 = 1;
pub(super) const FATAL: u32 = 1 << 1;
const SHUTDOWN_STATE: u32 = 0b11 << 2;
pub(super) const SHUTDOWN_COMPLETE: u32 = 0b10 << 2;
/// What every read of a function gives once the function has left the bus.
pub(super) const ABSENT: u32 = u32::MAX;

const TIMEOUT_UNIT: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

pub(super) struct Registers {
    pub(super) function: Box<dyn Function>,
    capabilities: u64,
}

impl Registers {
    pub(super) fn new(function: Box<dyn Function>) -> io::Result<Self> {
        let [low, high] = [0, 4].map(|half| u64::from(function.read(CAPABILITIES + half)));
        let registers = Self { function, capabilities: high << 32 | low };
        registers.status()?;
        if registers.capability(48, 4) != 0 {
            return Err(unsuitable("the drive takes no memory pages of 4 KiB"));
        }
        if registers.capability(37, 1) == 0 && !registers.has_command_sets() {
            return Err(unsuitable("the drive lacks NVMe's commands for blocks"));
        }
        Ok(registers)
    }

    fn capability(&self, first_bit: u32, bits: u32) -> u32 {
        (self.capabilities >> first_bit & ((1 << bits) - 1)) as u32
    }

    pub(super) fn max_queue_entries(&self) -> usize {
        self.capability(0, 16) as usize + 1
    }

    /// Whether the controller may have command sets beside that for blocks, such as that for zones.
    pub(super) fn has_command_sets(&self) -> bool {
        self.capability(43, 1) != 0
    }

    /// Whether the controller follows at least this release of NVMe 1.
    pub(super) fn follows(&self, minor: u32) -> bool {
        self.function.read(VERSION) >= 1 << 16 | minor << 8
    }

    /// The doorbells of a queue pair's submissions and completions, unless they lie out of reach.
    pub(super) fn doorbells(&self, queue: u16) -> Option<[*mut u32; 2]> {
        let all = self.function.doorbells();
        let indices = [0, 1].map(|half| (2 * usize::from(queue) + half) << self.capability(32, 4));
        (indices[1] < all.len()).then(|| indices.map(|index| all.cast::<u32>().wrapping_add(index)))
    }

    fn status(&self) -> io::Result<u32> {
        match self.function.read(STATUS) {
            ABSENT => Err(io::Error::new(ErrorKind::NotConnected, "the drive has left the bus")),
            status => Ok(status),
        }
    }

    /// Fails unless the controller is at work.
    pub(super) fn check_health(&self) -> io::Result<()> {
        match self.status()? & (READY | FATAL) {
            READY => Ok(()),
            0 => Err(io::Error::other("the drive has reset itself")),
            _ => Err(io::Error::other("the drive reports a fatal error")),
        }
    }

    /// The longest that the controller says it takes to become ready, or to stop.
    fn ready_timeout(&self) -> Duration {
        let has_register = self.capability(59, 1) != 0;
        let with_media = if has_register { self.function.read(READY_TIMEOUTS) & 0xffff } else { 0 };
        TIMEOUT_UNIT * self.capability(24, 8).max(with_media).max(1)
    }

    fn wait(&self, what: &str, limit: Duration, is_done: impl Fn(u32) -> bool) -> io::Result<()> {
        let start = Instant::now();
        loop {
            // The time is taken first, so that a pause of this process is no fault of the drive.
            let is_late = start.elapsed() > limit;
            if is_done(self.status()?) {
                return Ok(());
            }
            if is_late {
                let cause = format!("the drive does not {what} within {limit:?}");
                return Err(io::Error::new(ErrorKind::TimedOut, cause));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Resets the controller. After a success it has forgotten its queues and their commands.
    pub(super) fn disable(&self) -> io::Result<()> {
        let timeout = self.ready_timeout();
        let through_register = || {
            // The effect of disabling a controller that is still starting is undefined.
            let settings = self.function.read(CONFIGURATION);
            if settings & ENABLE != 0 {
                self.wait("start", timeout, |status| status & (READY | FATAL) != 0)?;
            }
            // The other settings may change only once the controller is disabled.
            self.function.write(CONFIGURATION, settings & !(ENABLE | SHUTDOWN_NOTICE));
            self.wait("stop", timeout, |status| status & (READY | FATAL) == 0)
        };
        through_register().or_else(|cause| {
            self.function.reset().map_err(|_| cause)?;
            self.wait("stop", timeout, |status| status & READY == 0)
        })
    }

    /// Starts a disabled controller, with admin queues of `entries` at these addresses.
    pub(super) fn enable(&self, addresses: [u64; 2], entries: usize) -> io::Result<()> {
        let last = entries as u32 - 1;
        self.function.write(ADMIN_QUEUE_SIZES, last << 16 | last);
        for (register, address) in [ADMIN_SUBMISSIONS, ADMIN_COMPLETIONS].into_iter().zip(addresses)
        {
            self.function.write(register, address as u32);
            self.function.write(register + 4, (address >> 32) as u32);
        }
        let settings = ENTRY_SIZES | if self.has_command_sets() { ALL_COMMAND_SETS } else { 0 };
        self.function.write(CONFIGURATION, settings);
        self.function.write(CONFIGURATION, settings | ENABLE);
        self.wait("start", self.ready_timeout(), |status| status & (READY | FATAL) != 0)?;
        // The admin queue cannot be made without interrupts.
        self.function.write(INTERRUPT_MASK_SET, u32::MAX);
        self.check_health()
    }

    /// Has the controller prepare for a loss of power, which empties its write cache.
    pub(super) fn shut_down(&self, limit: Duration) -> io::Result<()> {
        self.function.write(CONFIGURATION, self.function.read(CONFIGURATION) | NORMAL_SHUTDOWN);
        self.wait("shut down", limit, |status| status & SHUTDOWN_STATE == SHUTDOWN_COMPLETE)
    }
}
