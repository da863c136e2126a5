//! NVMe passthrough: commands that go to the drive's queues through `/dev/ngXnY`.
//!
//! The namespace's block device is locked and claimed, so that nobody mounts or opens it meanwhile.

mod ioctl;
mod queue;

use std::fs::OpenOptions;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::device::NO_POLL_QUEUES;
use crate::device::{Abilities, Access, Medium, unsuitable};
use crate::file::FileMedium;
use crate::os::MAX_ALIGNMENT;
use crate::os::sysfs::Node;
use crate::queue::{Kind, Perform, Queue, Routed, read_in_parts};
use crate::{Backend, Doorbell, Zone, Zones};
use ioctl::CharacterDevice;
use queue::PassthroughQueue;

pub(crate) struct PassthroughMedium {
    device: Arc<CharacterDevice>,
    block: FileMedium,
    abilities: Abilities,
}

/// The namespace's character device and its block device, given either.
fn nodes(path: &Path) -> io::Result<[PathBuf; 2]> {
    let name_of = |path: &Path| Node::of(&path.metadata()?).name();
    let name = name_of(path)?;
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    let numbers = name.strip_prefix("ng").or(name.strip_prefix("nvme"));
    let numbers = numbers
        .filter(|both| both.split_once('n').is_some_and(|(x, y)| is_number(x) && is_number(y)))
        .ok_or_else(|| unsuitable(format!("{name} is not a whole NVMe namespace")))?;
    let find = |prefix: &str| {
        let wanted = format!("{prefix}{numbers}");
        let node = if wanted == name { path.to_owned() } else { Path::new("/dev").join(&wanted) };
        let is_it = name_of(&node).is_ok_and(|found| found == wanted);
        is_it.then_some(node).ok_or_else(|| unsuitable(format!("/dev/{wanted} is needed too")))
    };
    Ok([find("ng")?, find("nvme")?])
}

fn zones(node: &Node, device: &CharacterDevice) -> io::Result<Option<Zones>> {
    if node.queue::<String>("zoned")? == "none" {
        return Ok(None);
    }
    let limit = |name| node.queue(name).map(|most: u32| if most == 0 { u32::MAX } else { most });
    let max_open = limit("max_open_zones")?.min(limit("max_active_zones")?);
    let shape = (node.queue("nr_zones")?, node.queue::<u64>("chunk_sectors")? * 512);
    device.namespace.zones(shape, max_open, |command, page| device.fill(command, page)).map(Some)
}

impl PassthroughMedium {
    pub(crate) fn open(path: &Path, access: Access) -> io::Result<Self> {
        let [character, block] = nodes(path)?;
        let node = Node::of(&block.metadata()?);
        let block = FileMedium::open(&block, access, None)?;
        let file = OpenOptions::new().read(true).write(access.writes()).open(character)?;
        // The kernel has the first from the drive. Each page of a buffer may be a segment.
        let max_transfer_bytes = (node.queue::<usize>("max_hw_sectors_kb")? << 10)
            .min(node.queue::<usize>("max_segments")? * MAX_ALIGNMENT);
        let device = Arc::new(CharacterDevice::new(file, max_transfer_bytes)?);
        let sector_bytes = 1 << device.namespace.sector_bits;
        let (zones, is_polled) = (zones(&node, &device)?, node.has_poll_queues());
        if !is_polled && access != Access::Probe {
            tracing::warn!(?path, "passthrough uses interrupts: {NO_POLL_QUEUES}");
        }
        let discards = zones.is_none() && node.discards();
        let block_bytes = block.abilities().block_bytes.max(sector_bytes);
        let abilities =
            Abilities { block_bytes, discards, is_polled, zones, ..Abilities::raw(sector_bytes) };
        Ok(Self { device, block, abilities })
    }
}

impl Medium for PassthroughMedium {
    fn size(&self) -> io::Result<u64> {
        self.block.size()
    }

    fn abilities(&self) -> Abilities {
        self.abilities
    }

    fn backend(&self) -> Backend {
        Backend::Passthrough
    }

    fn read_blocking(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        // SAFETY: `read_in_parts` lends each part until the call returns.
        read_in_parts(offset, into, |read| unsafe { self.device.perform(read) })
    }

    fn report(&self, offset: u64, count: usize) -> io::Result<Vec<Zone>> {
        self.device.namespace.report(offset, count, |command, page| self.device.fill(command, page))
    }

    fn blocking_calls(&self) -> Option<Arc<dyn Perform>> {
        Some(self.device.clone())
    }

    fn release(&self) {
        self.block.release();
    }

    fn queue(&self, doorbell: &Doorbell) -> io::Result<Box<dyn Queue>> {
        let interrupts = Some(doorbell).filter(|_| !self.abilities.is_polled);
        let queue = PassthroughQueue::new(self.device.clone(), interrupts).map_err(|cause| {
            io::Error::new(cause.kind(), format!("passthrough needs io_uring commands: {cause}"))
        })?;
        Ok(Routed::to_threads(Box::new(queue), Kind::is_management, self.device.clone(), doorbell))
    }
}
