//! NVMe commands as `linux/nvme_ioctl.h` passes them, and the blocking calls that carry them out.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use zerocopy::{Immutable, IntoBytes};

use crate::nvme::{self, Command, IDENTIFY_BYTES, Namespace, Structure};
use crate::queue::{Kind, Operation, Perform};
use crate::retry::{self, Transient};
use crate::{Buffer, fork};

const IOCTL_NAMESPACE: libc::Ioctl = 0x4e40;
const IOCTL_ADMIN: libc::Ioctl = 0xc048_4e41_u32 as libc::Ioctl;
const IOCTL_IO: libc::Ioctl = 0xc048_4e43_u32 as libc::Ioctl;
pub(super) const URING_IO: u32 = 0xc048_4e80;

/// Both `nvme_passthru_cmd` and `nvme_uring_cmd`.
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct KernelCommand {
    opcode: u8,
    flags: [u8; 3],
    namespace: u32,
    words_2_and_3: [u32; 2],
    metadata: u64,
    start: u64,
    metadata_len: u32,
    len: u32,
    words_10_to_13: [u32; 4],
    words_14_and_15: [u32; 2],
    timeout_ms: u32,
    result: u32,
}

const _: () = assert!(size_of::<KernelCommand>() == 72);

impl KernelCommand {
    #[inline]
    pub(super) fn new(command: Command, start: *mut u8, len: usize) -> Self {
        let Command { opcode, namespace, words: words_10_to_13 } = command;
        let (start, len) = (start.expose_provenance() as u64, len as u32);
        Self { opcode, namespace, words_10_to_13, start, len, ..Self::default() }
    }

    /// # Safety
    /// The command's memory must be valid for what the command does.
    unsafe fn run(mut self, file: &File, request: libc::Ioctl) -> io::Result<()> {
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
    if status < 0 { Err(kernel_failure(-status)) } else { nvme::outcome(status as u16) }
}

#[cold]
fn kernel_failure(number: i32) -> io::Error {
    match number {
        libc::EACCES => {
            let cause = "the kernel allows this NVMe command only with CAP_SYS_ADMIN: grant that, \
                         or use the block device with another back end";
            io::Error::new(io::ErrorKind::PermissionDenied, cause)
        }
        libc::EAGAIN => {
            let cause = "the drive's queue stays full".into();
            io::Error::other(Transient { cause, needs_time: true })
        }
        _ => io::Error::from_raw_os_error(number),
    }
}

/// Carries out a command that fills `page`, whose length must be what the command says.
fn fill(file: &File, request: libc::Ioctl, command: Command, page: &mut [u8]) -> io::Result<()> {
    // SAFETY: the page is borrowed for the call, and as long as the command says.
    fork::read_safely(page, |page| unsafe {
        KernelCommand::new(command, page.as_mut_ptr(), page.len()).run(file, request)
    })
}

/// A namespace's character device.
pub(super) struct CharacterDevice {
    pub(super) file: File,
    pub(super) namespace: Namespace,
}

impl CharacterDevice {
    pub(super) fn new(file: File, max_transfer_bytes: usize) -> io::Result<Self> {
        // SAFETY: the request takes no argument.
        let id = u32::try_from(unsafe { libc::ioctl(file.as_raw_fd(), IOCTL_NAMESPACE) })
            .map_err(|_| io::Error::last_os_error())?;
        let identify = |structure| {
            let (command, mut page) =
                (Command::identify(structure), Buffer::zeroed(IDENTIFY_BYTES));
            retry::read(|| fill(&file, IOCTL_ADMIN, command, &mut page)).map(|()| page)
        };
        let (own, controller) =
            (identify(Structure::Namespace(id))?, identify(Structure::Controller)?);
        Ok(Self { namespace: Namespace::new(id, [&own, &controller], max_transfer_bytes)?, file })
    }

    /// Carries out the command of a zone report.
    pub(super) fn fill(&self, command: Command, page: &mut [u8]) -> io::Result<()> {
        fill(&self.file, IOCTL_IO, command, page)
    }
}

impl Perform for CharacterDevice {
    unsafe fn perform(&self, operation: Operation) -> io::Result<usize> {
        let (command, len) = self.namespace.command(operation);
        let range = (operation.kind == Kind::Discard)
            .then(|| self.namespace.discard_range(operation.offset, len));
        let command = match &range {
            Some(range) => KernelCommand::new(command, range.start(), range.len()),
            None => KernelCommand::new(command, operation.start, len),
        };
        // SAFETY: the caller vouches for the operation's memory, and the range is ours.
        unsafe { command.run(&self.file, IOCTL_IO) }.map(|()| len)
    }
}

#[test]
fn a_full_queue_is_retried_and_the_kernels_other_failures_are_not() {
    let retries = |number| {
        (0..).map_while(|done| retry::delay(Kind::Flush, &kernel_failure(number), done)).count()
    };
    assert_eq!([libc::EAGAIN, libc::EIO, libc::EACCES].map(retries), [11, 0, 0]);
    assert!(kernel_failure(libc::EACCES).to_string().contains("CAP_SYS_ADMIN"));
}
