//! What is done to a store that nobody has open: check, repair and restore.

use std::io::Read;
use std::path::Path;

use udepot_io::Driver;
use udepot_log::superblock::Superblock;

use super::filler::Filler;
use super::open::Options;
use crate::backup::Backup;
use crate::fill::Dimensions;
use crate::inspect::{check, salvage};
use crate::volume::Volume;
use crate::{Builder, Error, Event, Result, Summary};

/// The store, locked for reading and with an empty index.
fn volume(options: &Options, may_be_short: bool) -> Result<(Volume, Driver, Superblock)> {
    let options = Options { is_read_only: true, ..options.clone() };
    let (device, driver, anchor) = options.peek()?;
    let (anchor, path) = (anchor?, options.path.clone());
    if !may_be_short {
        anchor.check_size(&path, device.size().map_err(options.failed("open"))?)?;
    }
    if anchor.superblock.partial {
        return Err(Error::Unfinished { path });
    }
    Ok((
        options.settings(&anchor)?.volume(path, device, &anchor.superblock)?,
        driver,
        anchor.superblock,
    ))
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
        let (volume, driver, superblock) = volume(&self.options, false)?;
        driver.block_on(check(&volume, &driver, &superblock, &mut listener))
    }

    /// Creates this store from all that can be read of the one at `damaged`, which is not changed.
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
    /// let summary = Store::builder(&new).repair(&old, |event| println!("{event:?}"))?;
    /// assert_eq!((summary.keys, summary.lost, summary.doubtful), (1, 0, 0));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn repair(
        self,
        damaged: impl AsRef<Path>,
        mut listener: impl FnMut(Event),
    ) -> Result<Summary> {
        let source =
            Options { backend: self.options.backend, ..Options::new(damaged.as_ref().into()) };
        let (volume, driver, superblock) = volume(&source, true)?;
        let mut filler =
            Filler::new(self, Dimensions::of(&superblock.geometry, superblock.capacity_bytes))?;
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
    /// fails, a file at the path stays as it was; a block device has been erased.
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
