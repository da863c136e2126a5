//! From a path to an engine: refusing what is not ours, and creating what is missing.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use udepot_index::Layout;
use udepot_io::{Backend, Device, Driver};
use udepot_log::superblock::KeyHash;
use udepot_log::{Geometry, Sequence};

use crate::budget::{Allowance, Budget, MAX_BACKLOG_BYTES};
use crate::engine::Engine;
use crate::recover::{Anchor, Settings, recover};
use crate::volume::system_time;
use crate::{Durability, Error, Mode, Result};

const DEFAULT_CAPACITY: u64 = 1 << 30;
/// With this many bits beyond those that tell `max_keys` apart, under 1% of lookups meet a stranger.
const SPARE_FINGERPRINT_BITS: u32 = 7;
const MAX_FINGERPRINT_BITS: u32 = 48;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Opening {
    Open,
    Create,
    OpenOrCreate,
}

#[derive(Clone, Debug)]
pub(super) struct Options {
    pub(super) path: Arc<Path>,
    pub(super) capacity: Option<u64>,
    pub(super) max_capacity: Option<u64>,
    pub(super) max_keys: Option<u64>,
    pub(super) hash: KeyHash,
    pub(super) format_device: bool,
    pub(super) durability: Option<Durability>,
    pub(super) backend: Option<Backend>,
    pub(super) is_read_only: bool,
    pub(super) allowance: Allowance,
    /// Whether a restore or a repair may take the place of a store.
    pub(super) replaces: bool,
    /// Whether one of them is making this store, and the file that it has until it is whole.
    pub(super) is_partial: bool,
    pub(super) file: Option<PathBuf>,
    /// Stands in for the one at the path.
    pub(super) device: Option<Device>,
}

impl Options {
    pub(super) fn new(path: Arc<Path>) -> Self {
        Self {
            path,
            capacity: None,
            max_capacity: None,
            max_keys: None,
            hash: KeyHash::default(),
            format_device: false,
            durability: None,
            backend: None,
            is_read_only: false,
            allowance: Allowance::default(),
            replaces: false,
            is_partial: false,
            file: None,
            device: None,
        }
    }

    fn device(&self, opening: Opening) -> Result<Device> {
        let (path, file) = (self.path.clone(), self.file.as_deref().unwrap_or(&self.path));
        let open = || match self.is_read_only {
            true => Device::open_read_only(file, self.backend),
            false => Device::open(file, opening != Opening::Open, self.backend),
        };
        self.device.clone().map_or_else(open, Ok).map_err(|cause| match cause.kind() {
            ErrorKind::ResourceBusy => Error::Locked { path },
            ErrorKind::NotFound if opening == Opening::Open => Error::NotFound { path },
            _ => self.failed("open")(cause),
        })
    }

    /// Locks what is at the path, and reads its superblock.
    pub(super) fn peek(&self) -> Result<(Device, Driver, Result<Anchor>)> {
        let device = self.device(Opening::Open)?;
        let driver = Driver::new(&device).map_err(self.failed("start I/O on"))?;
        let size = device.size().map_err(self.failed("open"))?;
        let anchor = driver.block_on(Anchor::read(&self.path, &driver, size));
        Ok((device, driver, anchor))
    }

    pub(super) fn settings(&self, anchor: &Anchor) -> Result<Settings> {
        let layout = anchor.layout(Layout::BUCKET_BITS)?;
        let usual =
            if self.allowance.mode == Mode::Cache { Durability::Write } else { Durability::Sync };
        Ok(Settings {
            durability: self.durability.unwrap_or(usual),
            is_read_only: self.is_read_only,
            budget: Budget::new(self.allowance, anchor.superblock.geometry, layout),
            reach_bytes: 2 * MAX_BACKLOG_BYTES,
            layout,
            time: system_time(),
        })
    }

    /// Opens the store on the calling thread. The driver is that thread's.
    pub(super) fn open(&self, opening: Opening) -> Result<(Engine, Driver, Anchor)> {
        if self.is_read_only && opening != Opening::Open {
            return Err(Error::invalid("a store cannot be created read-only"));
        }
        let device = self.device(opening)?;
        let is_new = opening != Opening::Open
            && !device.is_raw()
            && device.size().map_err(self.failed("open"))? == 0;
        let result = Driver::new(&device).map_err(self.failed("start I/O on")).and_then(|driver| {
            let (engine, anchor) =
                driver.block_on(self.start(&device, &driver, opening, is_new))?;
            Ok((engine, driver, anchor))
        });
        if result.is_err() && is_new {
            device.abandon();
        }
        result
    }

    async fn start(
        &self,
        device: &Device,
        driver: &Driver,
        opening: Opening,
        is_new: bool,
    ) -> Result<(Engine, Anchor)> {
        let path = self.path.clone();
        let size = device.size().map_err(self.failed("open"))?;
        let existing = match opening {
            _ if is_new => None,
            Opening::Create if device.is_raw() => None,
            Opening::Create => return Err(Error::AlreadyExists { path }),
            _ => match Anchor::read(&path, driver, size).await {
                Err(Error::NotAStore { .. }) if device.is_raw() && opening != Opening::Open => None,
                other => Some(other?),
            },
        };
        let mut anchor = match existing {
            Some(anchor) if anchor.superblock.partial => return Err(Error::Unfinished { path }),
            Some(anchor) => anchor,
            None if device.is_raw() && !self.format_device => {
                return Err(Error::NotFormatted { path });
            }
            None => {
                let anchor = self.plan(device.is_raw().then_some(size))?;
                anchor.format(&path, driver).await?;
                anchor
            }
        };
        let superblock = anchor.superblock;
        if superblock.opening == 0 && !device.is_raw() && !self.is_read_only {
            device.allocate(superblock.capacity_bytes).map_err(self.failed("reserve space for"))?;
        } else {
            anchor.check_size(&path, size)?;
        }
        let start = async |anchor: &mut Anchor| {
            let settings = self.settings(anchor)?;
            recover((path.clone(), device.clone(), driver), anchor, settings).await
        };
        let engine = match start(&mut anchor).await {
            Err(error @ (Error::Damaged { .. } | Error::MemoryLimit { .. }))
                if self.allowance.mode == Mode::Cache
                    && !self.is_read_only
                    && self.settings(&anchor)?.budget.check(&path, 0, 0).is_ok() =>
            {
                let cause = match error {
                    Error::Damaged { offset, .. } => {
                        format!("{path:?} is damaged at byte {offset}")
                    }
                    other => other.to_string(),
                };
                tracing::error!("the cache starts empty: {cause}");
                anchor = anchor.emptied(self.random()?);
                anchor.format(&path, driver).await?;
                start(&mut anchor).await?
            }
            other => other?,
        };
        Ok((engine, anchor))
    }

    fn random(&self) -> Result<[u64; 4]> {
        let word =
            || getrandom::u64().map_err(io::Error::from).map_err(self.failed("draw an id for"));
        Ok([word()?, word()?, word()?, word()?])
    }

    /// The superblock of a new store, in a file or on a block device of `fixed_size`.
    fn plan(&self, fixed_size: Option<u64>) -> Result<Anchor> {
        let capacity = self.capacity.or(fixed_size).unwrap_or(DEFAULT_CAPACITY);
        if let Some(size) = fixed_size.filter(|&size| size < capacity) {
            let path = &self.path;
            return Err(Error::invalid(format!(
                "the capacity is {capacity} bytes, and {path:?} has {size}"
            )));
        }
        let geometry =
            Geometry::plan(capacity, self.max_capacity, self.max_keys).map_err(Error::invalid)?;
        let fingerprint_bits = fingerprint_bits(&geometry);
        let random = self.random()?;
        let mut anchor = Anchor::blank(geometry, capacity, self.hash, fingerprint_bits, random);
        if self.is_partial {
            // No version of the store that it stands for may come up again. JSON holds 53 bits.
            anchor.superblock.floor = Sequence(random[1] >> 13 | 1 << 51);
            anchor.superblock.partial = true;
        }
        self.settings(&anchor)?.budget.check(&self.path, 0, 0).map(|()| anchor)
    }

    pub(super) fn failed(&self, action: &'static str) -> impl Fn(io::Error) -> Error {
        move |cause| Error::io(&self.path, action, cause)
    }
}

fn fingerprint_bits(geometry: &Geometry) -> u32 {
    (geometry.max_keys.next_power_of_two().ilog2() + SPARE_FINGERPRINT_BITS)
        .max(Layout::free_fingerprint_bits(geometry.address_bits()))
        .min(MAX_FINGERPRINT_BITS)
}

#[test]
fn under_one_lookup_in_a_hundred_meets_a_stranger_even_at_max_keys() {
    for capacity in (25..=50).map(|bits| 1 << bits) {
        let geometry = Geometry::plan(capacity, None, None).unwrap();
        assert!(100 * geometry.max_keys < 1 << fingerprint_bits(&geometry), "{capacity}");
    }
}
