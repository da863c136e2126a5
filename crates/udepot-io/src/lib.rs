//! uDepot's I/O layer. It knows bytes and offsets, and nothing of keys.
//!
//! This crate is internal to uDepot. Only what `udepot-core` re-exports of it is stable.
//!
//! A [`Device`] is where the bytes are. Each thread that does I/O makes its own [`Driver`] for
//! it, which needs only a `Waker` and so runs under any executor, or under none.
//!
//! ```
//! use udepot_io::{Buffer, Device, Driver};
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("device");
//!
//! let device = Device::open(&path, true, None)?;
//! device.allocate(1 << 20)?;
//! let driver = Driver::new(&device)?;
//! let mut block = Buffer::new(4096);
//! block.fill(7);
//! driver.block_on(driver.write(0, block.into()))?;
//! assert_eq!(driver.block_on(driver.read(0, 4096))?[4095], 7);
//! # Ok::<(), std::io::Error>(())
//! ```
#![allow(unsafe_code)]

mod absent;
mod allowance;
mod arena;
mod buffer;
mod choose;
mod cores;
mod device;
mod doorbell;
mod driver;
mod file;
#[cfg(feature = "clap")]
mod flag;
mod fork;
mod heap;
#[cfg(not(portable))]
mod mapped;
#[cfg(not(portable))]
mod nvme;
mod os;
mod park;
#[cfg(not(portable))]
mod passthrough;
mod patience;
mod pci;
mod prefetch;
mod probe;
mod queue;
#[cfg(feature = "ram")]
mod ram;
mod remote;
mod retry;
#[cfg(feature = "simulation")]
pub mod simulated;
#[cfg(feature = "sockets")]
mod sockets;
#[cfg(all(feature = "vfio", not(portable)))]
mod vfio;
#[cfg(all(feature = "spdk", not(portable)))]
mod vhost;
mod watcher;
mod words;
mod zone;

pub use allowance::{MemoryAllowance, memory_allowance};
pub use arena::{arena_bytes, arena_bytes_within};
pub use buffer::Buffer;
pub use choose::is_among_drives;
pub use cores::{pin_to_core, usable_cores};
pub use device::{Backend, Device};
pub use doorbell::Doorbell;
pub use driver::{Driver, ReadQueue, TaggedRead, position, split_position};
#[cfg(feature = "clap")]
pub use flag::BackendChoice;
pub use fork::Process;
pub use heap::trim_heap;
pub use os::{
    IS_PORTABLE, allowed_cores, attachment_of, boot_id, confine_to_cores, give_way, leave_groups,
    path_of, time_since_boot,
};
pub use park::TICK;
pub use pci::{absolute_name, is_pci_name};
pub use prefetch::prefetch;
pub use probe::Probe;
#[cfg(feature = "ram")]
pub use ram::{Pace, Ram};
pub use remote::Remote;
#[cfg(feature = "sockets")]
pub use sockets::SocketBatch;
#[cfg(all(feature = "vfio", feature = "ram", not(portable)))]
pub use vfio::EmulatedDrive;
pub use watcher::Watcher;
pub use words::Words;
pub use zone::{Zone, ZoneState, Zones};
