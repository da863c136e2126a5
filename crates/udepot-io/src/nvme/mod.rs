//! NVMe passthrough: commands that go to the drive's queues through `/dev/ngXnY`.
//!
//! The namespace's block device is locked and claimed, so that nobody mounts or opens it meanwhile.

mod command;
mod namespace;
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
use crate::queue::{Kind, Operation, Perform, Queue, Routed};
use crate::{Backend, Doorbell, Zone, Zones};
use command::Identity;
use namespace::Namespace;
use queue::NvmeQueue;

/// A command counts sectors in 16 bits.
const MAX_TRANSFER_BYTES: usize = 8 << 20;

pub(crate) struct NvmeMedium {
    namespace: Arc<Namespace>,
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

fn zones(node: &Node, namespace: &Namespace) -> io::Result<Option<Zones>> {
    if node.queue::<String>("zoned")? == "none" {
        return Ok(None);
    }
    let limit = |name| node.queue(name).map(|most: u32| if most == 0 { u32::MAX } else { most });
    let all = namespace.report(0, node.queue("nr_zones")?)?;
    Ok(Some(Zones {
        size_bytes: node.queue::<u64>("chunk_sectors")? * 512,
        capacity_bytes: all.iter().map(|&(_, capacity)| capacity).min().unwrap_or(0),
        max_open: limit("max_open_zones")?.min(limit("max_active_zones")?),
    }))
}

impl NvmeMedium {
    pub(crate) fn open(path: &Path, access: Access) -> io::Result<Self> {
        let [character, block] = nodes(path)?;
        let node = Node::of(&block.metadata()?);
        let block = FileMedium::open(&block, access, None)?;
        let file = OpenOptions::new().read(true).write(access.writes()).open(character)?;
        let identity = Identity::of(&file)?;
        let sector_bytes = 1_usize << identity.sector_bits.min(31);
        if identity.metadata_bytes != 0 || !(512..=MAX_ALIGNMENT).contains(&sector_bytes) {
            return Err(unsuitable(format!(
                "its sectors have {sector_bytes} bytes and {} of metadata, and passthrough needs \
                 512 to 4096 and none",
                identity.metadata_bytes
            )));
        }
        // The kernel has the first from the drive. Each page of a buffer may be a segment.
        let max_transfer_bytes = (node.queue::<usize>("max_hw_sectors_kb")? << 10)
            .min(node.queue::<usize>("max_segments")? * MAX_ALIGNMENT)
            .clamp(MAX_ALIGNMENT, MAX_TRANSFER_BYTES)
            & !(MAX_ALIGNMENT - 1);
        let namespace = Arc::new(Namespace { file, identity, max_transfer_bytes });
        let (zones, is_polled) = (zones(&node, &namespace)?, node.has_poll_queues());
        if !is_polled && access != Access::Probe {
            tracing::warn!(?path, "passthrough uses interrupts: {NO_POLL_QUEUES}");
        }
        let discards = zones.is_none() && node.discards();
        let block_bytes = block.abilities().block_bytes.max(sector_bytes);
        let abilities =
            Abilities { block_bytes, discards, is_polled, zones, ..Abilities::raw(sector_bytes) };
        Ok(Self { namespace, block, abilities })
    }
}

impl Medium for NvmeMedium {
    fn size(&self) -> io::Result<u64> {
        self.block.size()
    }

    fn abilities(&self) -> Abilities {
        self.abilities
    }

    fn backend(&self) -> Backend {
        Backend::Passthrough
    }

    fn read_blocking(&self, mut offset: u64, into: &mut [u8]) -> io::Result<()> {
        for part in into.chunks_mut(self.namespace.max_transfer_bytes) {
            let (start, len) = (part.as_mut_ptr(), part.len());
            let read = Operation { token: 0, kind: Kind::Read, offset, start, len };
            // SAFETY: the part is borrowed until the call returns.
            offset += unsafe { self.namespace.perform(read) }? as u64;
        }
        Ok(())
    }

    fn report(&self, offset: u64, count: usize) -> io::Result<Vec<Zone>> {
        Ok(self.namespace.report(offset, count)?.into_iter().map(|(zone, _)| zone).collect())
    }

    fn blocking_calls(&self) -> Option<Arc<dyn Perform>> {
        Some(self.namespace.clone())
    }

    fn release(&self) {
        self.block.release();
    }

    fn queue(&self, doorbell: &Doorbell) -> io::Result<Box<dyn Queue>> {
        let interrupts = Some(doorbell).filter(|_| !self.abilities.is_polled);
        let queue = NvmeQueue::new(self.namespace.clone(), interrupts).map_err(|cause| {
            io::Error::new(cause.kind(), format!("passthrough needs io_uring commands: {cause}"))
        })?;
        Ok(Routed::to_threads(
            Box::new(queue),
            Kind::is_management,
            self.namespace.clone(),
            doorbell,
        ))
    }
}
