//! Making a new store out of given content, so that it appears whole or not at all.
//!
//! A file is built without a name, and gets its name last. Until the store is closed, its
//! superblock says that it is unfinished. That mark is the only protection on a block device, which
//! has no name to withhold.

use std::collections::BTreeMap;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use atomic_write_file::AtomicWriteFile;
use udepot_io::Device;
use udepot_log::Geometry;
use udepot_log::catalog_record::PoolSettings;

use super::fit::Fit;
use super::options::{Opening, Options, Place};
use crate::fill::{Fill, Name, Origin};
use crate::recover::read_superblock;
use crate::volume::{Array, Drive, time_of};
use crate::{
    BlockingStore, Builder, Durability, Error, Expiry, PoolOptions, PutOptions, Result, Summary,
    Writer,
};

/// A write takes a few hundred bytes until it is applied, however short it is. So after this many, the
/// filler waits for the store.
const MAX_UNFLUSHED_WRITES: u32 = 1 << 13;

/// The place of a new store, which is locked and not yet written.
pub(super) struct Destination {
    builder: Builder,
    targets: Vec<Target>,
}

pub(super) struct Filler {
    writer: Option<Writer<BlockingStore>>,
    pools: BTreeMap<u32, (BlockingStore, PoolSettings)>,
    store: BlockingStore,
    targets: Vec<Target>,
    unflushed: u32,
}

/// One of the new store's devices.
struct Target {
    path: Arc<Path>,
    /// The file that is being built, or `None` for a drive.
    file: Option<AtomicWriteFile>,
    /// The file or drive that is being replaced. Keeping it open keeps it locked.
    old: Option<Device>,
    /// Whether a finished store is at the path, in whatever state.
    holds_store: bool,
}

impl Target {
    /// Locks what is at `place`, if that may be replaced, and points `place` at the file or drive
    /// to fill.
    fn prepare(options: &Options, place: &mut Place) -> Result<Self> {
        let path = place.path.clone();
        let (old, holds_store) = match options.drive(place, Opening::Open) {
            Err(Error::NotFound { .. }) if !udepot_io::is_among_drives(&path) => (None, false),
            Err(error) => return Err(error),
            Ok(drive) => {
                let holds_store = holds_store(&drive)?;
                if holds_store && !options.replaces {
                    return Err(Error::AlreadyExists { path });
                }
                (Some(drive.device), holds_store)
            }
        };
        if old.as_ref().is_some_and(Device::is_raw) {
            place.device.clone_from(&old);
            return Ok(Self { path, file: None, old, holds_store });
        }
        // A symbolic link's target is replaced, so that the link keeps pointing at the store.
        let target = if path.is_symlink() { path.canonicalize() } else { Ok(path.to_path_buf()) };
        let file = target.and_then(|target| AtomicWriteFile::options().mode(0o600).open(target));
        let file = file.map_err(|cause| Error::io(&path, "create", cause))?;
        place.file =
            Some(udepot_io::path_of(&file).map_err(|cause| Error::io(&path, "create", cause))?);
        Ok(Self { path, file: Some(file), old, holds_store })
    }
}

/// Whether `drive` holds a finished store. A file with any other content is an error.
fn holds_store(drive: &Drive) -> Result<bool> {
    let array = Array::new(vec![drive.clone()]);
    let driver = array.driver()?;
    match driver.block_on(read_superblock(&array, &driver, 0)) {
        Err(Error::NotAStore { .. }) if drive.device.is_raw() || drive.size()? == 0 => Ok(false),
        Err(error @ (Error::NotAStore { .. } | Error::Io { .. })) => Err(error),
        Err(_) => Ok(true),
        Ok(superblock) => Ok(!superblock.partial),
    }
}

/// Turns a time on the old store's clock into an [`Expiry`]. The new `store` has inherited that
/// clock.
fn expiry(store: &BlockingStore, ms: u64) -> Expiry {
    let clock = &store.engine().volume.clock;
    let by_system = || ms.saturating_add_signed(clock.now().lead_ms.saturating_neg()).max(1);
    time_of(if ms == 0 { 0 } else { by_system() }).map_or(Expiry::Never, Expiry::At)
}

/// Builds the order of a pool that has all of its keys. The keys matter more, so a store without room
/// for the order keeps them, and tries again at each opening.
fn order(pool: &BlockingStore) -> Result<()> {
    pollster::block_on(async {
        pool.engine().set_ordered(&pool.io()?, &pool.pool, true).await?;
        match pool.engine().wait_for_order(&pool.pool).await {
            Err(Error::Full { .. }) => Ok(()),
            other => other,
        }
    })
}

impl Destination {
    /// Locks the builder's paths. If they are all files and no capacity is set, they share the
    /// capacity and take the limits of `origin`.
    pub(super) fn prepare(mut builder: Builder, origin: Origin) -> Result<Self> {
        let original = origin.dimensions;
        let options = &mut builder.options;
        options.check_places()?;
        let mut places = options.places.clone();
        let targets = places.iter_mut().map(|place| Target::prepare(options, place));
        let targets = targets.collect::<Result<Vec<_>>>()?;
        options.places = places;
        if options.capacity.is_none() && targets.iter().all(|target| target.file.is_some()) {
            let count = targets.len() as u64;
            let each = original.capacity_bytes.div_ceil(count).max(Geometry::MIN_CAPACITY);
            options.capacity = Some(each);
            options.max_capacity.get_or_insert(original.max_capacity_bytes.max(each * count));
            options.max_keys.get_or_insert(original.max_keys);
        }
        (options.is_partial, options.inherited) = (true, origin.times);
        let builder = builder.mode(origin.mode).durability(Durability::Buffer);
        Ok(Self { builder, targets })
    }

    /// Whether filling the destination erases a drive. A file is replaced only once the new store
    /// is whole.
    pub(super) fn erases(&self) -> bool {
        self.targets.iter().any(|target| target.file.is_none())
    }

    /// The first drive whose store would be erased before the new store is whole.
    pub(super) fn endangered_store(&self) -> Option<&Arc<Path>> {
        let is_endangered = |target: &&Target| target.file.is_none() && target.holds_store;
        self.targets.iter().find(is_endangered).map(|target| &target.path)
    }

    /// A [`Fit`] that tells whether given content would fit the new store.
    pub(super) fn fit(&self) -> Result<Fit> {
        self.builder.options.rehearse().map(|(geometry, budget)| Fit::new(geometry, budget))
    }

    /// Creates the store.
    pub(super) fn begin(self) -> Result<Filler> {
        let store = self.builder.create()?.blocking();
        Ok(Filler {
            writer: None,
            pools: BTreeMap::new(),
            store,
            targets: self.targets,
            unflushed: 0,
        })
    }
}

impl Filler {
    pub(super) fn take(&mut self, fill: Fill<'_>) -> Result<()> {
        self.unflushed = (self.unflushed + 1) % MAX_UNFLUSHED_WRITES;
        if self.unflushed == 0 {
            self.store.flush()?;
        }
        let options = |name: Name<'_>| {
            let expiry = expiry(&self.store, name.expiry_ms);
            PutOptions::new().flags(name.flags).stale(name.is_stale).expiry(expiry)
        };
        match fill {
            Fill::Pool(settings) => {
                let pool = match &*settings.name {
                    "" => self.store.clone(),
                    name => self.store.create_pool(name, PoolOptions::new())?,
                };
                if !settings.plugin_metadata.is_empty() {
                    let (io, plugin_metadata) = (pool.io()?, settings.plugin_metadata.clone());
                    pollster::block_on(pool.engine().set_plugin_metadata(
                        &io,
                        &pool.pool,
                        plugin_metadata,
                    ))?;
                }
                self.pools.insert(settings.id, (pool, settings));
            }
            Fill::Whole(name, value) => {
                self.writer = None;
                self.pools[&name.pool].0.put_with(name.key, value, options(name))?;
            }
            Fill::Begin(name) => {
                self.writer = Some(self.pools[&name.pool].0.writer(name.key, options(name))?);
            }
            Fill::More(part) => self.writer.as_mut().expect("begun").append(part)?,
            Fill::End => _ = self.writer.take().expect("begun").finish()?,
        }
        Ok(())
    }

    /// Closes the store and gives its files their names. `summary` describes the content.
    pub(super) fn finish(mut self, summary: Summary) -> Result<Summary> {
        self.writer = None;
        // Quotas and deadlines are set last, since the content may exceed a quota that was lowered,
        // and a deadline that has passed must clear all of it.
        for (pool, settings) in self.pools.values() {
            if settings.order_id != 0 {
                order(pool)?;
            }
            if settings.quota_bytes != u64::MAX {
                pool.set_quota(Some(settings.quota_bytes))?;
            }
            if settings.clear_at_ms != 0 {
                pool.clear_at(expiry(pool, settings.clear_at_ms))?;
            }
        }
        self.store.engine().mark_filled();
        self.store.close()?;
        let is_taken = |target: &&Target| target.old.is_none() && target.path.exists();
        if let Some(Target { path, .. }) = self.targets.iter().find(is_taken) {
            return Err(Error::AlreadyExists { path: path.clone() });
        }
        for Target { path, file, .. } in &mut self.targets {
            let committed = file.take().map_or(Ok(()), |file| {
                // A new file has mode 0600. A file that replaces a store gets the old file's mode.
                if let Some(old) = path.metadata().ok().filter(|old| old.len() > 0) {
                    file.set_permissions(old.permissions())?;
                }
                file.commit()
            });
            committed.map_err(|cause| Error::io(path, "create", cause))?;
        }
        Ok(Summary { evicted: self.store.stats().evicted, ..summary })
    }
}
