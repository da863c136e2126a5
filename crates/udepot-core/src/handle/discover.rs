//! Finding out what the given drives hold, and refusing what an opening must not touch.

use std::collections::BTreeMap;

use udepot_io::Driver;
use udepot_log::superblock::Superblock;

use super::options::{Opening, Options};
use crate::recover::{Anchor, Discovery, Strictness, read_superblock};
use crate::volume::Array;
use crate::{Error, Mode, Result};

/// What an opening starts from.
pub(super) struct Contents {
    /// The existing store's superblock, or `None` if a store is to be created.
    pub(super) anchor: Option<Anchor>,
    /// The drives to format.
    pub(super) blanks: Vec<usize>,
    /// The superblocks on the drives to format, if those drives are what is left of a cache.
    pub(super) remains: BTreeMap<usize, Superblock>,
}

impl Options {
    /// Finds out what the drives of `array` hold. It writes nothing.
    pub(super) async fn discover(
        &self,
        array: &Array,
        driver: &Driver,
        opening: Opening,
    ) -> Result<Contents> {
        let anew =
            |remains| Contents { anchor: None, blanks: (0..array.drives.len()).collect(), remains };
        if opening == Opening::Create {
            for drive in array.drives.iter().filter(|drive| !drive.device.is_raw()) {
                if drive.size()? > 0 {
                    return Err(Error::AlreadyExists { path: drive.path.clone() });
                }
            }
            return Ok(anew(BTreeMap::new()));
        }
        let may_create_cache = opening == Opening::OpenOrCreate
            && self.allowance.mode == Mode::Cache
            && self.is_serving();
        let error = match self.find_store(array, driver, opening).await {
            Err(error) if may_create_cache => error,
            other => return other,
        };
        let cause = match &error {
            Error::MissingDevice { missing, .. } => format!("it lacks its device {missing:?}"),
            Error::ForeignDevice { path, other, .. } => {
                format!("{path:?} does not go with {other:?}")
            }
            Error::Truncated { path, .. } => format!("{path:?} is truncated"),
            _ => return Err(error),
        };
        let remains = remains_of_cache(array, driver).await.ok_or(error)?;
        tracing::error!(path = ?self.path(), "the cache starts empty, and without its pools, because {cause}");
        Ok(anew(remains))
    }

    async fn find_store(
        &self,
        array: &Array,
        driver: &Driver,
        opening: Opening,
    ) -> Result<Contents> {
        let Discovery { anchor, blanks } =
            Discovery::take(array, driver, Strictness::Refuse).await?;
        let blank = blanks.first().map(|&blank| array.drives[blank].path.clone());
        if let Some(path) = blank.clone().filter(|_| opening == Opening::Open) {
            return Err(Error::NotAStore { path });
        }
        if anchor.as_ref().is_some_and(|anchor| anchor.superblock.partial) {
            return Err(Error::Unfinished { path: self.path().clone() });
        }
        // A store that was never opened is a creation that was cut short. It is resumed, and may
        // take blank devices.
        if let Some(anchor) = anchor.as_ref().filter(|anchor| anchor.superblock.opening > 0) {
            anchor.check_sizes(array)?;
            if let Some(path) = blank.filter(|_| !self.adds_devices) {
                return Err(Error::NotAMember { path });
            }
        }
        Ok(Contents { anchor, blanks, remains: BTreeMap::new() })
    }
}

/// The superblock of each drive that has one, if they all say that they belong to a cache.
async fn remains_of_cache(array: &Array, driver: &Driver) -> Option<BTreeMap<usize, Superblock>> {
    let mut remains = BTreeMap::new();
    for drive in 0..array.drives.len() {
        match read_superblock(array, driver, drive).await {
            Ok(found) if found.mode == Some(Mode::Cache) => drop(remains.insert(drive, found)),
            Err(Error::NotAStore { .. }) => {}
            _ => return None,
        }
    }
    let is_whole = |one: &Superblock| {
        let given = remains.values().filter(|other| other.store_id == one.store_id).count();
        one.opening > 0 && (one.members.len()..remains.len()).contains(&given)
    };
    // A complete cache beside a foreign device has lost nothing: one of the paths is wrong.
    (!remains.values().any(is_whole)).then_some(remains)
}
