//! A builder's options, and opening the devices that they name.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use udepot_index::Layout;
use udepot_io::{Backend, Device};
use udepot_log::superblock::KeyHash;

use super::host;
use crate::budget::{Allowance, Budget, MAX_BACKLOG_BYTES};
use crate::fill::Times;
use crate::log::Lease;
use crate::recover::{Anchor, Resume, Settings, choose_mode};
use crate::volume::Drive;
use crate::{Durability, Error, MAX_DEVICES, Mode, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Opening {
    Open,
    Create,
    OpenOrCreate,
}

/// Where one of the devices is.
#[derive(Clone, Debug)]
pub(super) struct Place {
    pub(super) path: Arc<Path>,
    /// The file to open in place of `path`, if no later opening will look for it by its name: that of
    /// a temporary store, or the one that a restore or a repair fills.
    pub(super) file: Option<PathBuf>,
    /// An open device to use in place of the device at the path.
    pub(super) device: Option<Device>,
}

impl Place {
    pub(super) fn new(path: &Path) -> Self {
        Self { path: path.into(), file: None, device: None }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Options {
    pub(super) places: Vec<Place>,
    pub(super) capacity: Option<u64>,
    pub(super) max_capacity: Option<u64>,
    pub(super) max_keys: Option<u64>,
    pub(super) hash: KeyHash,
    pub(super) format_device: bool,
    pub(super) durability: Option<Durability>,
    pub(super) backend: Option<Backend>,
    pub(super) is_read_only: bool,
    pub(super) allowance: Allowance,
    /// Whether the mode that the store records overrides the mode in `allowance`.
    pub(super) takes_any_mode: bool,
    pub(super) adds_devices: bool,
    pub(super) max_downtime: Option<Duration>,
    /// Whether a restore or a repair may take the place of a store.
    pub(super) replaces: bool,
    /// Whether a restore or a repair is making this store.
    pub(super) is_partial: bool,
    /// The old store's clock and times, which a restored or repaired store continues.
    pub(super) inherited: Times,
    /// `None` unless the store is opened as a replica.
    pub(super) replica: Option<Resume>,
    /// The label under which the statistics are exported, if they are.
    #[cfg(feature = "metrics")]
    pub(super) metrics_name: Option<String>,
}

impl Options {
    pub(super) fn new(path: &Path) -> Self {
        Self {
            places: vec![Place::new(path)],
            capacity: None,
            max_capacity: None,
            max_keys: None,
            hash: KeyHash::default(),
            format_device: false,
            durability: None,
            backend: None,
            is_read_only: false,
            allowance: Allowance::default(),
            takes_any_mode: false,
            adds_devices: false,
            max_downtime: None,
            replaces: false,
            is_partial: false,
            inherited: Times::default(),
            replica: None,
            #[cfg(feature = "metrics")]
            metrics_name: None,
        }
    }

    /// The first path, which names the store.
    pub(super) fn path(&self) -> &Arc<Path> {
        &self.places[0].path
    }

    /// Refuses a list of paths that no store can have.
    pub(super) fn check_places(&self) -> Result<()> {
        if self.places.len() > MAX_DEVICES {
            let count = self.places.len();
            return Err(Error::invalid(format!(
                "{count} devices are given, and the limit is {MAX_DEVICES}"
            )));
        }
        let mut seen = Vec::new();
        for Place { path, .. } in &self.places {
            let name = udepot_io::absolute_name(path);
            let beside = || Some(name.parent()?.canonicalize().ok()?.join(name.file_name()?));
            let real = name.canonicalize().ok().or_else(beside).unwrap_or(name);
            if seen.contains(&real) {
                return Err(Error::invalid(format!("{path:?} is given twice")));
            }
            seen.push(real);
        }
        Ok(())
    }

    /// Opens and locks one of the devices.
    pub(super) fn drive(&self, place: &Place, opening: Opening) -> Result<Drive> {
        let (path, file) = (place.path.clone(), place.file.as_deref().unwrap_or(&place.path));
        let open = || match self.is_read_only {
            true => Device::open_read_only(file, self.backend),
            false => Device::open(file, opening != Opening::Open, self.backend),
        };
        if self.format_device
            && opening != Opening::Open
            && place.device.is_none()
            && !file.exists()
            && !udepot_io::is_among_drives(file)
        {
            tracing::warn!(?path, "there is no drive at this path: it is taken for a new file");
        }
        match place.device.clone().map_or_else(open, Ok) {
            Ok(device) => Ok(Drive { path, device }),
            Err(cause) => Err(match cause.kind() {
                ErrorKind::ResourceBusy => Error::Locked { path },
                // The cause says more of a missing PCI device.
                ErrorKind::NotFound
                    if opening == Opening::Open && !udepot_io::is_pci_name(file) =>
                {
                    Error::NotFound { path }
                }
                _ => Error::io(&path, "open", cause),
            }),
        }
    }

    /// See [`Settings::is_serving`].
    pub(super) fn is_serving(&self) -> bool {
        !(self.takes_any_mode || self.is_read_only || self.is_partial)
    }

    /// The settings for recovering the store of `anchor`. A store that has the other mode is
    /// refused.
    pub(super) fn settings(&self, anchor: &Anchor) -> Result<Settings> {
        let (superblock, layout) = (&anchor.superblock, anchor.layout(Layout::BUCKET_BITS)?);
        let mode = choose_mode((self.path(), superblock), self.allowance.mode, !self.is_serving())?;
        if mode == Mode::Store && self.max_downtime.is_some() {
            return Err(Error::invalid("max_downtime empties a cache, and a store cannot have it"));
        }
        let usual = if mode == Mode::Cache { Durability::Write } else { Durability::Sync };
        Ok(Settings {
            durability: self.durability.unwrap_or(usual),
            is_read_only: self.is_read_only,
            is_serving: self.is_serving(),
            max_downtime: self.max_downtime,
            budget: Budget::new(Allowance { mode, ..self.allowance }, superblock.geometry, layout),
            reach_bytes: 2 * MAX_BACKLOG_BYTES,
            lease_length: Lease::FIRST_LENGTH,
            time: host::time_source(),
            cache_mark: host::cache_mark(self.places.iter().map(|place| &*place.path)).unwrap_or(0),
            random: self.random()?,
            replica: self.replica.clone(),
        })
    }

    pub(super) fn random(&self) -> Result<[u64; 4]> {
        let word =
            || getrandom::u64().map_err(io::Error::from).map_err(self.failed("draw an id for"));
        Ok([word()?, word()?, word()?, word()?])
    }

    pub(super) fn failed(&self, action: &'static str) -> impl Fn(io::Error) -> Error {
        move |cause| Error::io(self.path(), action, cause)
    }
}
