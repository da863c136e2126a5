//! What is done to a store that nobody has open: check, repair and restore.

use std::io::Read;
use std::path::Path;

use udepot_io::{Device, Driver};
use udepot_log::superblock::Superblock;

use super::filler::Filler;
use super::options::{Opening, Options};
use crate::backup::Backup;
use crate::fill::Dimensions;
use crate::inspect::{check, salvage};
use crate::recover::{Muster, Rigour};
use crate::volume::{Array, Drive, Volume};
use crate::{Builder, Error, Event, Result, Summary};

/// The store, locked for reading and with an empty index.
fn volume(options: &Options, rigour: Rigour) -> Result<(Volume, Driver, Superblock)> {
    let options = Options { is_read_only: true, ..options.clone() };
    options.check_places()?;
    let drives = options.places.iter().map(|place| options.drive(place, Opening::Open));
    let mut array = Array::new(drives.collect::<Result<_>>()?);
    let mut driver = array.driver()?;
    let Muster { anchor, blanks } = driver.block_on(Muster::take(&array, &driver, rigour))?;
    let Some(anchor) = anchor.filter(|_| blanks.is_empty()) else {
        return Err(Error::NotAStore { path: array.drives[blanks[0]].path.clone() });
    };
    if rigour == Rigour::Refuse {
        anchor.check_sizes(&array)?;
    }
    if anchor.superblock.partial {
        return Err(Error::Unfinished { path: options.path().clone() });
    }
    if anchor.seats.len() > array.drives.len() {
        let members = anchor.superblock.members.iter().zip(&anchor.seats);
        let stand_ins =
            members.filter(|(_, seat)| seat.drive >= array.drives.len()).map(|(member, _)| Drive {
                path: Path::new(&member.name).into(),
                device: Device::absent(),
            });
        array = Array::new(array.drives.iter().cloned().chain(stand_ins).collect());
        driver = array.driver()?;
    }
    Ok((options.settings(&anchor)?.volume(array, &anchor)?, driver, anchor.superblock))
}

impl Builder {
    /// Verifies every checksum that is in use, and the index against the log. It writes nothing, and
    /// blocks. `listener` hears each finding: a store that was merely killed has none.
    ///
    /// ```
    /// # use udepot_core::Store;
    /// # let directory = tempfile::tempdir()?;
    /// # let path = directory.path().join("app.udepot");
    /// Store::builder(&path).capacity(32 << 20).create()?.blocking().put("k", "v")?;
    /// let summary = Store::builder(&path).check(|event| println!("{event:?}"))?;
    /// assert_eq!((summary.keys, summary.damaged, summary.lost), (1, 0, 0));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn check(self, mut listener: impl FnMut(Event)) -> Result<Summary> {
        let (volume, driver, superblock) = volume(&self.options, Rigour::Refuse)?;
        driver.block_on(check(&volume, &driver, &superblock, &mut listener))
    }

    /// Creates this store from all that can be read of the `damaged` one, which is not changed, and
    /// may lack some of its devices.
    /// `listener` hears what was lost, and which values may have come back. Otherwise it is as
    /// [`restore`](Self::restore).
    ///
    /// It takes up to 200 bytes of memory for each key, whatever the memory limit.
    ///
    /// ```
    /// # use udepot_core::Store;
    /// # let directory = tempfile::tempdir()?;
    /// # let (old, new) = (directory.path().join("old"), directory.path().join("new"));
    /// Store::builder(&old).capacity(32 << 20).create()?.blocking().put("k", "v")?;
    /// let summary = Store::builder(&new).repair(Store::builder(&old), |event| println!("{event:?}"))?;
    /// assert_eq!((summary.keys, summary.lost, summary.doubtful), (1, 0, 0));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn repair(self, damaged: Self, mut listener: impl FnMut(Event)) -> Result<Summary> {
        let (volume, driver, superblock) = volume(&damaged.options, Rigour::MakeDo)?;
        let mut filler =
            Filler::new(self, Dimensions::of(&superblock.geometry, superblock.capacity_bytes()))?;
        let summary = driver.block_on(salvage(
            &volume,
            &driver,
            &superblock,
            &mut listener,
            &mut |fill| filler.take(fill),
        ))?;
        filler.finish().map(|_| summary)
    }

    /// Creates this store from a [backup](crate::Store::backup), and closes it. It blocks. Unless a
    /// capacity is set, a file gets the capacity and the limits of the backup's store. Every key gets
    /// a new version.
    ///
    /// The store appears only once all of the backup has been verified and is durable. If that
    /// fails, a file at the path stays as it was; a drive has been erased. Several files get
    /// their names one after the other.
    pub fn restore(self, backup: impl Read) -> Result<Summary> {
        let backup = Backup::open(backup)?;
        let mut filler = Filler::new(self, backup.dimensions)?;
        backup.read(&mut |fill| filler.take(fill))?;
        filler.finish()
    }

    /// Allows [`restore`](Self::restore) and [`repair`](Self::repair) to take the place of a store
    /// that nobody has open. Its owner and permissions stay. They never overwrite a file that is not a store.
    pub fn replace(mut self, allowed: bool) -> Self {
        self.options.replaces = allowed;
        self
    }
}
