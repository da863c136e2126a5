//! NVMe commands, as `linux/nvme_ioctl.h` passes them. Opcodes and fields are those of the NVMe
//! base, NVM command set and zoned namespace specifications.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use zerocopy::{Immutable, IntoBytes};

use crate::Buffer;
use crate::queue::kernel_result;

const IOCTL_NAMESPACE: libc::Ioctl = 0x4e40;
const IOCTL_ADMIN: libc::Ioctl = 0xc048_4e41_u32 as libc::Ioctl;
const IOCTL_IO: libc::Ioctl = 0xc048_4e43_u32 as libc::Ioctl;
pub(super) const URING_IO: u32 = 0xc048_4e80;

pub(super) const FLUSH: u8 = 0x00;
pub(super) const WRITE: u8 = 0x01;
pub(super) const READ: u8 = 0x02;
const IDENTIFY: u8 = 0x06;
pub(super) const DATASET_MANAGEMENT: u8 = 0x09;
pub(super) const ZONE_SEND: u8 = 0x79;
pub(super) const ZONE_RECEIVE: u8 = 0x7a;

/// Both `nvme_passthru_cmd` and `nvme_uring_cmd`.
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Command {
    opcode: u8,
    flags: [u8; 3],
    namespace: u32,
    words_2_and_3: [u32; 2],
    metadata: u64,
    start: u64,
    metadata_len: u32,
    len: u32,
    /// Words 10 to 15.
    words: [u32; 6],
    timeout_ms: u32,
    result: u32,
}

const _: () = assert!(size_of::<Command>() == 72);

impl Command {
    /// `first` is words 10 and 11, which for most commands are a sector's number.
    pub(super) fn new(
        opcode: u8,
        namespace: u32,
        first: u64,
        [twelve, thirteen]: [u32; 2],
    ) -> Self {
        let words = [first as u32, (first >> 32) as u32, twelve, thirteen, 0, 0];
        Self { opcode, namespace, words, ..Self::default() }
    }

    pub(super) fn with_memory(self, start: *mut u8, len: usize) -> Self {
        Self { start: start.expose_provenance() as u64, len: len as u32, ..self }
    }

    /// Carries it out on the calling thread.
    ///
    /// # Safety
    /// Its memory must be valid for what it does.
    pub(super) unsafe fn run(self, file: &File) -> io::Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.ioctl(file, IOCTL_IO) }
    }

    unsafe fn ioctl(mut self, file: &File, request: libc::Ioctl) -> io::Result<()> {
        // SAFETY: the request takes this structure, and the caller vouches for its memory.
        match unsafe { libc::ioctl(file.as_raw_fd(), request, &raw mut self) } {
            -1 => Err(io::Error::last_os_error()),
            status => outcome(status),
        }
    }
}

/// The kernel reports a negated error number, or the drive's status.
pub(super) fn outcome(status: i32) -> io::Result<()> {
    let meaning = match status & 0x7ff {
        _ if status <= 0 => return kernel_result(status.into()).map(drop),
        0x020 => "the namespace is write-protected",
        0x080 => "the sector is out of range",
        0x1b8 => "the transfer crosses the end of a zone",
        0x1b9 => "the zone is full",
        0x1ba => "the zone is read-only",
        0x1bb => "the zone is offline",
        0x1bc => "the write is not at the zone's write pointer",
        0x1bd | 0x1be => "too many zones are open",
        0x200..=0x2ff => "the medium has failed",
        _ => "the command has failed",
    };
    Err(io::Error::other(format!("{meaning} (NVMe status {:#05x})", status & 0x7ff)))
}

/// What the drive says of itself.
pub(super) struct Identity {
    pub(super) namespace: u32,
    pub(super) sector_bits: u32,
    pub(super) metadata_bytes: u16,
    pub(super) has_volatile_cache: bool,
}

impl Identity {
    pub(super) fn of(file: &File) -> io::Result<Self> {
        // SAFETY: the request takes no argument.
        let namespace = u32::try_from(unsafe { libc::ioctl(file.as_raw_fd(), IOCTL_NAMESPACE) })
            .map_err(|_| io::Error::last_os_error())?;
        let identify = |namespace, structure| {
            let page = Buffer::zeroed(4096);
            let command = Command::new(IDENTIFY, namespace, structure, [0; 2])
                .with_memory(page.start(), 4096);
            // SAFETY: the page is ours, and as long as the command says.
            unsafe { command.ioctl(file, IOCTL_ADMIN) }.map(|()| page)
        };
        let (space, controller) = (identify(namespace, 0)?, identify(0, 1)?);
        let chosen = usize::from(space[26] & 0x0f | space[26] >> 1 & 0x30);
        let format = &space[128 + 4 * chosen..];
        Ok(Self {
            namespace,
            sector_bits: format[2].into(),
            metadata_bytes: u16::from_le_bytes([format[0], format[1]]),
            has_volatile_cache: controller[525] & 1 != 0,
        })
    }
}
