//! Which of Linux's back ends suits what is at a path.

use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};

use crate::device::{Access, NO_POLL_QUEUES, unsuitable};
use crate::file::FileMedium;
use crate::mapped::MappedMedium;
use crate::os::sysfs::Node;
use crate::passthrough::PassthroughMedium;
use crate::{Backend, Device, is_pci_name};

/// What is at a path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Thing {
    /// Perhaps one that is yet to be made.
    File,
    /// On persistent memory, with no page cache between.
    DaxFile,
    Block,
    ZonedBlock,
    Character,
    Socket,
    /// Not a path at all, but the address of a drive.
    Pci,
}

impl Thing {
    fn at(path: &Path) -> io::Result<Self> {
        if is_pci_name(path) {
            return Ok(Self::Pci);
        }
        let metadata = match path.metadata() {
            Err(missing) if missing.kind() == ErrorKind::NotFound => return Ok(Self::File),
            metadata => metadata?,
        };
        Ok(match metadata.file_type() {
            kind if kind.is_block_device() && is_zoned(&metadata) => Self::ZonedBlock,
            kind if kind.is_block_device() => Self::Block,
            kind if kind.is_char_device() => Self::Character,
            kind if kind.is_socket() => Self::Socket,
            _ if is_dax(path) => Self::DaxFile,
            _ => Self::File,
        })
    }

    /// `None` is the first that works of io_uring, AIO and blocking threads.
    fn usual_backend(self) -> Option<Backend> {
        match self {
            Self::File | Self::Block => None,
            Self::DaxFile => Some(Backend::Mapped),
            Self::ZonedBlock | Self::Character => Some(Backend::Passthrough),
            Self::Socket => Some(Backend::Spdk),
            Self::Pci => Some(Backend::Vfio),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::DaxFile => "DAX file",
            Self::Block => "block device",
            Self::ZonedBlock => "zoned block device",
            Self::Character => "character device",
            Self::Socket => "socket",
            Self::Pci => "PCI device",
        }
    }

    /// Refuses before anything is created or locked.
    fn check(self, backend: Backend) -> io::Result<()> {
        let (is_file, is_block) = (matches!(self, Self::File | Self::DaxFile), self == Self::Block);
        let (suits, needs) = match backend {
            Backend::Uring | Backend::Aio | Backend::Blocking => {
                (is_file || is_block, "a file or a block device without zones")
            }
            Backend::Polled => (is_block, "a block device without zones"),
            Backend::Passthrough => (
                matches!(self, Self::Block | Self::ZonedBlock | Self::Character),
                "an NVMe namespace, such as /dev/ng0n1",
            ),
            Backend::Vfio => (self == Self::Pci, "an address such as vfio:0000:01:00.0"),
            Backend::Spdk => (self == Self::Socket, "the socket of a vhost-user-blk target"),
            Backend::Mapped => (is_file, "a file"),
        };
        let cause = || format!("the {backend} back end needs {needs}, not a {}", self.name());
        suits.then_some(()).ok_or_else(|| unsuitable(cause()))
    }
}

fn is_zoned(metadata: &Metadata) -> bool {
    Node::of(metadata).queue::<String>("zoned").is_ok_and(|model| model != "none")
}

fn is_dax(path: &Path) -> bool {
    statx(CWD, path, AtFlags::empty(), StatxFlags::empty())
        .is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::DAX))
}

pub(super) fn open(path: &Path, access: Access, asked: Option<Backend>) -> io::Result<Device> {
    let needs_drive = matches!(asked, Some(Backend::Polled | Backend::Passthrough | Backend::Spdk));
    if needs_drive && !is_pci_name(path) {
        path.metadata()?;
    }
    let thing = Thing::at(path)?;
    let backend = asked.or(thing.usual_backend());
    backend.map_or(Ok(()), |backend| thing.check(backend))?;
    if backend == Some(Backend::Polled) && !Node::of(&path.metadata()?).has_poll_queues() {
        return Err(unsuitable(NO_POLL_QUEUES));
    }
    let file = match backend {
        Some(Backend::Passthrough) => {
            return Ok(Device::new(PassthroughMedium::open(path, access)?, access));
        }
        Some(Backend::Spdk) => return connect(path, access),
        Some(Backend::Vfio) => return drive(path, access),
        _ => FileMedium::open(path, access, backend)?,
    };
    // A new file shows only now that it is on persistent memory.
    if backend == Some(Backend::Mapped) || asked.is_none() && is_dax(path) {
        return Ok(Device::new(MappedMedium::new(file, access)?, access));
    }
    Ok(Device::new(file, access))
}

/// What is at `path`, in a word or two.
pub(crate) fn kind_at(path: &Path) -> io::Result<&'static str> {
    let thing = Thing::at(path)?;
    Ok(if thing == Thing::Character { "NVMe namespace" } else { thing.name() })
}

#[cfg(feature = "vfio")]
fn drive(path: &Path, access: Access) -> io::Result<Device> {
    let name = crate::pci::PciName::of(path).expect("the back end suits the path")?;
    Ok(Device::new(crate::vfio::VfioMedium::open(&name)?, access))
}

#[cfg(not(feature = "vfio"))]
fn drive(_: &Path, _: Access) -> io::Result<Device> {
    Err(unsuitable(
        "a PCI address needs the vfio back end, and this build lacks the `vfio` feature",
    ))
}

#[cfg(feature = "spdk")]
fn connect(path: &Path, access: Access) -> io::Result<Device> {
    Ok(Device::new(crate::vhost::VhostMedium::connect(path, access)?, access))
}

#[cfg(not(feature = "spdk"))]
fn connect(_: &Path, _: Access) -> io::Result<Device> {
    Err(unsuitable("a socket needs the spdk back end, and this build lacks the `spdk` feature"))
}
