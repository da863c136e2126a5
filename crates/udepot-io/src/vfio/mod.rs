//! uDepot's own NVMe driver. Each thread puts commands in a queue pair of the drive and polls for
//! their completions, so that a request takes no system call and no interrupt.
//!
//! The kernel's part is VFIO. It hands over the drive's registers, and has the IOMMU confine the
//! drive to the memory that is mapped for it.
//!
//! ```text
//! thread -> Channel -> QueuePair -> doorbell         one of each for every core
//!              |
//!         Controller -> Admin -> Function            start-up, aborts, resets and shutdown
//! ```
//!
//! One invariant matters most: an operation is handed back only when the drive can no longer reach
//! its buffer. That holds once the command has completed, once the controller is disabled, or once
//! the [`Function`] has been dropped.

mod admin;
mod binding;
mod bounce;
mod channel;
mod controller;
mod description;
mod dma;
#[cfg(any(test, feature = "ram"))]
#[cfg_attr(not(feature = "ram"), expect(unreachable_pub, reason = "only benchmarks import it"))]
mod emulated;
mod function;
mod queue_pair;
mod registers;
#[cfg(test)]
mod tests;
mod write_cache;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::device::{Abilities, Medium};
use crate::nvme::Command;
use crate::pci::PciName;
use crate::queue::Queue;
use crate::queue::shared::Client;
use crate::{Backend, Doorbell, Zone};
use binding::Binding;
use controller::{Controller, Settings};
#[cfg(feature = "ram")]
pub use emulated::EmulatedDrive;
use function::{Function, VfioFunction};

/// How long a command may take. Linux allows its I/O commands as long.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct VfioMedium {
    controller: Arc<Controller>,
    abilities: Abilities,
}

impl VfioMedium {
    pub(crate) fn open(name: &PciName) -> io::Result<Self> {
        let binding = Binding::check("/sys".as_ref(), &name.address)?;
        let (namespace, forces_writes) = (name.namespace, binding.powers_down_when_idle);
        let function = VfioFunction::open(&binding, namespace)?;
        Self::start(
            Box::new(function),
            Settings { namespace, timeout: COMMAND_TIMEOUT, forces_writes },
        )
    }

    fn start(function: Box<dyn Function>, settings: Settings) -> io::Result<Self> {
        let controller = Arc::new(Controller::start(function, settings)?);
        let drive = &controller.description;
        let abilities = Abilities {
            block_bytes: drive.block_bytes,
            discards: drive.discards && drive.zoning.is_none(),
            is_polled: true,
            ..Abilities::raw(1 << drive.namespace.sector_bits)
        };
        let zones = drive.zoning.map(|zoning| {
            let shape = ((drive.size_bytes / zoning.zone_bytes) as usize, zoning.zone_bytes);
            drive.namespace.zones(shape, zoning.max_open, reporter(&controller))
        });
        let abilities = Abilities { zones: zones.transpose()?, ..abilities };
        Ok(Self { controller, abilities })
    }
}

/// What carries out the commands of a zone report, on the calling thread.
fn reporter(
    controller: &Arc<Controller>,
) -> impl FnMut(Command, &mut [u8]) -> io::Result<()> + use<> {
    let mut client = Client::join(controller);
    move |command, page| {
        // SAFETY: the page is borrowed until `run` has taken the completion.
        client.run(|channel, me| unsafe { channel.fill(me, command, page) }).map(drop)
    }
}

impl Medium for VfioMedium {
    fn size(&self) -> io::Result<u64> {
        Ok(self.controller.description.size_bytes)
    }

    fn abilities(&self) -> Abilities {
        self.abilities
    }

    fn backend(&self) -> Backend {
        Backend::Vfio
    }

    fn read_blocking(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        Client::join(&self.controller).read_blocking(offset, into)
    }

    fn report(&self, offset: u64, count: usize) -> io::Result<Vec<Zone>> {
        self.abilities.zones.ok_or(io::ErrorKind::Unsupported)?;
        self.controller.description.namespace.report(offset, count, reporter(&self.controller))
    }

    fn release(&self) {
        self.controller.shut_down();
    }

    fn queue(&self, _: &Doorbell) -> io::Result<Box<dyn Queue>> {
        Ok(Box::new(Client::join(&self.controller)))
    }
}
