//! What is done to a store that nobody has open: check, repair and restore.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use udepot_io::{Device, Driver};
use udepot_log::superblock::Superblock;

use super::filler::Destination;
use super::options::{Opening, Options};
use crate::backup::Backup;
use crate::fill::{Dimensions, Origin, Sink, Times};
use crate::inspect::{check, salvage};
use crate::recover::{Anchor, Discovery, Strictness, last_served, read_seals, staleness};
use crate::volume::{Array, Drive, Volume};
use crate::{Builder, Error, Event, Mode, Result, Summary};

fn for_reading(options: &Options) -> Options {
    Options { is_read_only: true, max_downtime: None, ..options.clone() }
}

/// Opens the store's devices, locked for reading. The volume's index is empty.
fn volume(options: &Options, strictness: Strictness) -> Result<(Volume, Driver, Anchor)> {
    let options = for_reading(options);
    options.check_places()?;
    let drives = options.places.iter().map(|place| options.drive(place, Opening::Open));
    let mut array = Array::new(drives.collect::<Result<_>>()?);
    let mut driver = array.driver()?;
    let Discovery { anchor, blanks } =
        driver.block_on(Discovery::take(&array, &driver, strictness))?;
    let Some(anchor) = anchor.filter(|_| blanks.is_empty()) else {
        return Err(Error::NotAStore { path: array.drives[blanks[0]].path.clone() });
    };
    if strictness == Strictness::Refuse {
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
    Ok((options.settings(&anchor)?.volume(array, &anchor)?, driver, anchor))
}

/// A store whose superblock and seals have been read, and whose keys have not.
struct Source {
    volume: Volume,
    driver: Driver,
    superblock: Superblock,
    origin: Origin,
    /// Whether the store is a cache that would start empty, since it may lack its last writes.
    is_stale: bool,
}

impl Source {
    fn open(options: &Options, strictness: Strictness) -> Result<Self> {
        let (volume, driver, anchor) = volume(options, strictness)?;
        let settings = for_reading(options).settings(&anchor)?;
        let superblock = anchor.superblock;
        let seal = superblock.seal.merge(driver.block_on(read_seals(&volume, &driver)).0);
        volume.clock.advance_to(seal.time_ms);
        let times = Times {
            clock: volume.clock.state(),
            taken_ms: volume.clock.now().store_ms,
            served_ms: last_served(&superblock, seal),
        };
        let dimensions = Dimensions::of(&superblock.geometry, superblock.capacity_bytes());
        let origin = Origin { dimensions, mode: superblock.mode.unwrap_or_default(), times };
        let is_stale = origin.mode == Mode::Cache
            && staleness(&superblock, seal, &volume.clock, &settings).is_some();
        Ok(Self { volume, driver, superblock, origin, is_stale })
    }

    /// Gives `sink` all that can be read. The pass empties the index, so a source can be salvaged
    /// only once.
    fn salvage(self, listener: &mut dyn FnMut(Event), sink: &mut Sink<'_>) -> Result<Summary> {
        let Self { volume, driver, superblock, is_stale, .. } = &self;
        driver.block_on(salvage(volume, driver, (superblock, *is_stale), listener, sink))
    }
}

fn fill_from(destination: Destination, backup: Backup<impl Read>) -> Result<Summary> {
    let mut filler = destination.begin()?;
    let summary = backup.read(&mut drop, &mut |fill| filler.take(fill))?;
    filler.finish(summary)
}

impl Builder {
    /// Verifies every checksum that is in use, and the index against the log. It writes nothing, and
    /// blocks. `listener` hears each finding, in no particular order: a store that was merely killed has none.
    ///
    /// # Errors
    ///
    /// The errors of [`open`](Self::open) that concern the devices, such as [`Error::Locked`]. Damage
    /// that the check can locate is a finding, and no error.
    ///
    /// # Examples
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
        let (volume, driver, anchor) = volume(&self.options, Strictness::Refuse)?;
        driver.block_on(check(&volume, &driver, &anchor.superblock, &mut listener))
    }

    /// Whether the store is a cache that may lack its last writes, as after a power cut. Such a cache
    /// opens without its keys, so its backup is empty. This call writes nothing, and blocks. It
    /// ignores [`max_downtime`](Self::max_downtime).
    ///
    /// ```
    /// # use udepot_core::{Mode, Store};
    /// # let directory = tempfile::tempdir()?;
    /// # let path = directory.path().join("app.udepot");
    /// Store::builder(&path).mode(Mode::Cache).capacity(32 << 20).create()?.blocking().close()?;
    /// assert!(!Store::builder(&path).may_lack_writes()?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`open`](Self::open) that concern the devices, such as [`Error::Locked`].
    pub fn may_lack_writes(self) -> Result<bool> {
        Ok(Source::open(&self.options, Strictness::Refuse)?.is_stale)
    }

    /// Creates this store from all that can be read of the `damaged` one, which is not changed, and
    /// may lack some of its devices.
    /// `listener` hears what was lost, and which values may have come back. Otherwise it is as
    /// [`restore_seekable`](Self::restore_seekable).
    ///
    /// It holds the index of each store in memory, and nothing else for each key.
    ///
    /// # Errors
    ///
    /// [`Error::AlreadyExists`] if a store is at this builder's path, [`Error::Full`] if the keys do
    /// not fit, and the errors of [`open`](Self::open) if `damaged` has no readable superblock.
    ///
    /// # Examples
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
        let mut source = Source::open(&damaged.options, Strictness::MakeDo)?;
        let destination = Destination::prepare(self, source.origin)?;
        if destination.erases() {
            let mut fit = destination.fit()?;
            source.salvage(&mut drop, &mut |fill| fit.take(fill))?;
            source = Source::open(&damaged.options, Strictness::MakeDo)?;
        }
        let mut filler = destination.begin()?;
        let summary = source.salvage(&mut listener, &mut |fill| filler.take(fill))?;
        filler.finish(summary)
    }

    /// Creates this store from a [backup](crate::Store::backup), and closes it. It blocks. The store
    /// gets the mode of the backup's. Unless a capacity is set, a file also gets the capacity and the
    /// limits. Every key gets a new version. Lifetimes, and a cache's downtime, have gone on since the
    /// backup was taken.
    ///
    /// The store appears only once all of the backup has been verified and is durable. If that
    /// fails, a file at the path stays as it was. Several files get their names one after the other.
    /// A drive is erased as soon as the backup's first frame has been verified.
    ///
    /// [`Summary::lost`] and [`Summary::gaps`] count what the backup lacks, since its store was damaged.
    ///
    /// # Errors
    ///
    /// [`Error::BadBackup`] if the backup is damaged or cut off, and [`Error::Full`] if it does not
    /// fit. [`Error::InvalidArgument`] for a drive that holds a store, even with
    /// [`replace`](Self::replace), since a bad backup would leave neither store: use
    /// [`restore_seekable`](Self::restore_seekable) or [`restore_erasing`](Self::restore_erasing).
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_core::*;
    /// # let directory = tempfile::tempdir()?;
    /// # let path = directory.path().join("app.udepot");
    /// let store = Store::temporary()?.blocking();
    /// store.put("k", "v")?;
    /// let backup = store.backup().collect::<Result<Vec<_>>>()?.concat();
    /// assert_eq!(Store::builder(path).restore(&backup[..])?.keys, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn restore(self, backup: impl Read) -> Result<Summary> {
        let backup = Backup::open(backup)?;
        let destination = Destination::prepare(self, backup.origin)?;
        if let Some(path) = destination.endangered_store() {
            return Err(Error::invalid(format!(
                "{path:?} holds a store, and was left as it is, since a backup from a pipe cannot \
                 be verified before the drive is erased: restore from a file \
                 (Builder::restore_seekable), or give up that store with --erase-first \
                 (Builder::restore_erasing)"
            )));
        }
        fill_from(destination, backup)
    }

    /// As [`restore`](Self::restore), but [`replace`](Self::replace) also allows it to erase a store
    /// on a drive. That store is lost even if the backup then proves damaged or too large.
    ///
    /// # Errors
    ///
    /// [`Error::BadBackup`] if the backup is damaged or cut off, and [`Error::Full`] if it does not fit.
    pub fn restore_erasing(self, backup: impl Read) -> Result<Summary> {
        let backup = Backup::open(backup)?;
        fill_from(Destination::prepare(self, backup.origin)?, backup)
    }

    /// As [`restore`](Self::restore), from a backup that can be read twice. No drive is erased
    /// before the whole backup has been verified, and is known to fit.
    ///
    /// # Errors
    ///
    /// [`Error::BadBackup`] if the backup is damaged or cut off, and [`Error::Full`] if it does not fit.
    pub fn restore_seekable(self, mut backup: impl Read + Seek) -> Result<Summary> {
        let failed = |cause| Error::io(&Path::new("the backup").into(), "read", cause);
        let start = backup.stream_position().map_err(failed)?;
        let first = Backup::open(&mut backup)?;
        let destination = Destination::prepare(self, first.origin)?;
        if !destination.erases() {
            return fill_from(destination, first);
        }
        let mut fit = destination.fit()?;
        first.read(&mut drop, &mut |fill| fit.take(fill))?;
        backup.seek(SeekFrom::Start(start)).map_err(failed)?;
        fill_from(destination, Backup::open(backup)?)
    }

    /// Allows [`restore`](Self::restore) and [`repair`](Self::repair) to take the place of a store
    /// that nobody has open. The file keeps its owner and permissions. A file that is not a store is
    /// never overwritten.
    pub fn replace(mut self, allowed: bool) -> Self {
        self.options.replaces = allowed;
        self
    }
}
