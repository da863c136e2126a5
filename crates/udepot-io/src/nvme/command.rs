//! NVMe commands, as `linux/nvme_ioctl.h` passes them. Opcodes and fields are those of the NVMe
//! base, NVM command set and zoned namespace specifications.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use zerocopy::{Immutable, IntoBytes};

use crate::retry::{self, Transient};
use crate::{Buffer, fork};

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

/// The fields of a status, as Linux passes it on.
const STATUS_CODE: i32 = 0x07ff;
const RETRY_DELAY: i32 = 0x1800;
const DO_NOT_RETRY: i32 = 0x4000;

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
            -1 => outcome(-io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO)),
            status => outcome(status),
        }
    }
}

/// The kernel reports a negated error number, or the drive's status. It retries no such command.
#[inline]
pub(super) fn outcome(status: i32) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(failure(status)) }
}

#[cold]
fn failure(status: i32) -> io::Error {
    let code = status & STATUS_CODE;
    let meaning = match code {
        _ if status == -libc::EACCES => {
            let cause = "the kernel allows this NVMe command only with CAP_SYS_ADMIN: grant that, \
                         or use the block device with another back end";
            return io::Error::new(io::ErrorKind::PermissionDenied, cause);
        }
        _ if status == -libc::EAGAIN => {
            let cause = "the drive's queue stays full".into();
            return io::Error::other(Transient { cause, needs_time: true });
        }
        _ if status < 0 => return io::Error::from_raw_os_error(-status),
        0x020 => "the namespace is write-protected",
        0x080 => "the sector is out of range",
        0x082 => "the namespace is not ready",
        0x1b8 => "the transfer crosses the end of a zone",
        0x1b9 => "the zone is full",
        0x1ba => "the zone is read-only",
        0x1bb => "the zone is offline",
        0x1bc => "the write is not at the zone's write pointer",
        0x1bd | 0x1be => "too many zones are open",
        0x200..=0x2ff => "the medium has failed",
        0x300..=0x3ff => "the path to the drive has failed",
        _ => "the command has failed",
    };
    let cause = format!("{meaning} (NVMe status {code:#05x})");
    if status & DO_NOT_RETRY != 0 {
        return io::Error::other(cause);
    }
    let needs_time = status & RETRY_DELAY != 0 || matches!(code, 0x082 | 0x300..=0x3ff);
    io::Error::other(Transient { cause, needs_time })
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
            let command = Command::new(IDENTIFY, namespace, structure, [0; 2]);
            // SAFETY: the page is ours, and as long as the command says.
            let ask = |page: &mut [u8]| unsafe {
                command.with_memory(page.as_mut_ptr(), page.len()).ioctl(file, IOCTL_ADMIN)
            };
            let mut page = Buffer::zeroed(4096);
            retry::read(|| fork::read_safely(&mut page, ask)).map(|()| page)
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

#[test]
fn a_status_is_retried_unless_the_drive_forbids_that() {
    use crate::queue::Kind;
    let retries =
        |status| (0..).map_while(|done| retry::delay(Kind::Flush, &failure(status), done)).count();
    // An internal error, an unrecovered read error, a delay, and a path that is down.
    assert_eq!([0x006, 0x281, 0x821, 0x370, -libc::EAGAIN].map(retries), [5, 5, 11, 11, 11]);
    assert_eq!([0x4006, 0x4281, 0x4370, -libc::EIO, -libc::EACCES].map(retries), [0; 5]);
    assert_eq!(failure(0x4281).to_string(), "the medium has failed (NVMe status 0x281)");
    assert!(failure(-libc::EACCES).to_string().contains("CAP_SYS_ADMIN"));
}
