//! The values of `--io`, which every program of the project takes.

use clap::ValueEnum;

use crate::Backend;

/// A back end as a command line names it. The comments of the variants are the text of `--help`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum BackendChoice {
    /// What a device needs, and otherwise the first of the next three that the kernel allows
    #[default]
    Auto,
    /// io_uring
    #[value(alias = "io_uring")]
    Uring,
    /// Linux AIO
    Aio,
    /// Blocking calls on a pool of threads
    Blocking,
    /// io_uring without interrupts, on a block device
    Polled,
    /// NVMe commands, on /dev/ngXnY
    Passthrough,
    /// The socket of a vhost-user-blk target, in a build with the spdk feature
    Spdk,
    /// A file in memory, for persistent memory
    Mapped,
    /// uDepot's own NVMe driver, on vfio:PCI-ADDRESS, in a build with the vfio feature
    Vfio,
}

impl BackendChoice {
    /// The back end to insist on, or `None` to leave the choice to the store.
    pub fn backend(self) -> Option<Backend> {
        match self {
            Self::Auto => None,
            Self::Uring => Some(Backend::Uring),
            Self::Aio => Some(Backend::Aio),
            Self::Blocking => Some(Backend::Blocking),
            Self::Polled => Some(Backend::Polled),
            Self::Passthrough => Some(Backend::Passthrough),
            Self::Spdk => Some(Backend::Spdk),
            Self::Mapped => Some(Backend::Mapped),
            Self::Vfio => Some(Backend::Vfio),
        }
    }
}
