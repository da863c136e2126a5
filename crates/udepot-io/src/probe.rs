//! Finding out what a device supports, without locking or changing it.

use std::io::{self, ErrorKind};
use std::path::Path;

use crate::choose::kind_at;
use crate::device::{Access, NO_POLL_QUEUES};
use crate::{Backend, Device, Driver, is_pci_name};

/// What a path supports, and which back end to choose for it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Probe {
    /// What is there, in a word or two.
    pub kind: &'static str,
    /// Its size.
    pub size_bytes: u64,
    /// The unit of its transfers.
    pub sector_bytes: u64,
    /// The fastest back end that works. The fields below are as it finds them.
    pub advice: Backend,
    /// The one that is used unless another is named.
    pub usual: Backend,
    /// Whether I/O bypasses the page cache.
    pub direct_io: bool,
    /// Whether one request both writes and makes durable.
    pub durable_writes: bool,
    /// Whether it is told of free segments.
    pub discards: bool,
    /// Whether completions are polled for.
    pub polled: bool,
    /// The bytes that a zone holds, if it is zoned.
    pub zone_bytes: Option<u64>,
    /// The most zones that may be open at once, if there is a limit.
    pub max_open_zones: Option<u32>,
    /// Each back end, with the reason why it cannot work here, if there is one.
    pub backends: Vec<(Backend, Option<String>)>,
    /// What would make it faster.
    pub hint: Option<&'static str>,
}

impl Probe {
    /// Tries each back end on `path`. For a directory, or a file that is yet to be made, it tries
    /// an empty temporary file on that filesystem. It fails if no back end works.
    pub fn at(path: &Path) -> io::Result<Self> {
        let directory = match path.metadata() {
            _ if is_pci_name(path) => None,
            Ok(found) => found.is_dir().then(|| path.to_owned()),
            Err(missing) if missing.kind() == ErrorKind::NotFound => {
                std::path::absolute(path)?.parent().map(Path::to_owned)
            }
            Err(error) => return Err(error),
        };
        let Some(directory) = directory else { return Self::of_existing(path) };
        Self::of_existing(tempfile::NamedTempFile::new_in(directory)?.path())
    }

    fn of_existing(path: &Path) -> io::Result<Self> {
        let start = |backend| {
            let device = Device::open_for(path, Access::Probe, backend)?;
            Driver::new(&device).map(|_| device)
        };
        let (kind, usual) = (kind_at(path)?, start(None)?.backend());
        let refusal = |backend| start(Some(backend)).err().map(|cause| cause.to_string());
        let backends = Backend::ALL.map(|backend| (backend, refusal(backend))).to_vec();
        let faster = [Backend::Passthrough, Backend::Polled];
        let advice = faster.into_iter().find(|&one| backends.contains(&(one, None)));
        let device = start(advice)?;
        let zones = device.zones();
        Ok(Self {
            kind,
            size_bytes: device.size()?,
            sector_bytes: device.alignment() as u64,
            advice: device.backend(),
            usual,
            direct_io: device.is_direct(),
            durable_writes: device.has_durable_writes(),
            discards: device.discards(),
            polled: device.is_polled(),
            zone_bytes: zones.map(|zones| zones.capacity_bytes),
            max_open_zones: zones.map(|zones| zones.max_open).filter(|&most| most != u32::MAX),
            backends,
            hint: (advice.is_some() && !device.is_polled()).then_some(NO_POLL_QUEUES),
        })
    }
}
