//! Making a new store out of given content, so that it appears whole or not at all.
//!
//! A file is built under another name, and renamed. Until it is closed its superblock says that it
//! is unfinished, which is all that a block device can have.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use tempfile::TempPath;
use udepot_io::Device;
use udepot_log::note::Terms;

use crate::fill::{Fill, Name};
use crate::volume::time_of;
use crate::{
    BlockingStore, Builder, Durability, Error, Expiry, PoolOptions, PutOptions, Result, Summary,
    Writer,
};

pub(super) struct Filler {
    writer: Option<Writer<BlockingStore>>,
    pools: BTreeMap<u32, (BlockingStore, Terms)>,
    store: BlockingStore,
    summary: Summary,
    /// The file, and its name to be.
    renaming: Option<(TempPath, PathBuf)>,
    /// The lock on the file that this one replaces.
    old: Option<Device>,
}

fn expiry(ms: u64) -> Expiry {
    time_of(ms).map_or(Expiry::Never, Expiry::At)
}

impl Filler {
    /// `capacity_bytes` is for a file whose builder names none.
    pub(super) fn new(mut builder: Builder, capacity_bytes: u64) -> Result<Self> {
        let options = &mut builder.options;
        let old = match options.peek() {
            Err(Error::NotFound { .. }) => None,
            Err(error) => return Err(error),
            Ok((device, _, Err(Error::NotAStore { .. })))
                if device.is_raw() || device.size().is_ok_and(|size| size == 0) =>
            {
                Some(device)
            }
            Ok((_, _, Err(error @ (Error::NotAStore { .. } | Error::Io { .. })))) => {
                return Err(error);
            }
            Ok((device, _, anchor))
                if options.replaces
                    || anchor.as_ref().is_ok_and(|anchor| anchor.superblock.partial) =>
            {
                Some(device)
            }
            Ok(_) => return Err(Error::AlreadyExists { path: options.path.clone() }),
        };
        let mut renaming = None;
        if old.as_ref().is_some_and(Device::is_raw) {
            options.device.clone_from(&old);
        } else {
            // A link keeps pointing at the store.
            let path = &options.path;
            let target =
                if old.is_some() { path.canonicalize() } else { std::path::absolute(path) };
            let target = target.map_err(options.failed("create"))?;
            let file = tempfile::Builder::new()
                .prefix("udepot-")
                .suffix(".partial")
                .tempfile_in(directory(&target));
            let file = file.map_err(options.failed("create"))?.into_temp_path();
            options.file = Some(file.to_path_buf());
            options.capacity.get_or_insert(capacity_bytes);
            renaming = Some((file, target));
        }
        options.is_partial = true;
        let store = builder.durability(Durability::Buffer).create()?.blocking();
        Ok(Self {
            writer: None,
            pools: BTreeMap::new(),
            store,
            summary: Summary::default(),
            renaming,
            old,
        })
    }

    pub(super) fn take(&mut self, fill: Fill<'_>) -> Result<()> {
        let options =
            |name: Name<'_>| PutOptions::new().flags(name.flags).expiry(expiry(name.expiry_ms));
        let (keys, bytes) = match fill {
            Fill::Pool(terms) => {
                let pool = match &*terms.name {
                    "" => self.store.clone(),
                    name => self.store.create_pool(name, PoolOptions::new())?,
                };
                self.pools.insert(terms.id, (pool, terms));
                (0, 0)
            }
            Fill::Whole(name, value) => {
                self.writer = None;
                self.pools[&name.pool].0.put_with(name.key, value, options(name))?;
                (1, name.key.len() + value.len())
            }
            Fill::Begin(name) => {
                self.writer = Some(self.pools[&name.pool].0.writer(name.key, options(name))?);
                (0, name.key.len())
            }
            Fill::More(part) => {
                self.writer.as_mut().expect("begun").append(part).map(|()| (0, part.len()))?
            }
            Fill::End => self.writer.take().expect("begun").finish().map(|_| (1, 0))?,
        };
        self.summary.keys += keys;
        self.summary.bytes += bytes as u64;
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Summary> {
        self.writer = None;
        // Last, since the content may be above a quota that was lowered, and goes at the deadline.
        for (pool, terms) in self.pools.values() {
            if terms.quota_bytes != u64::MAX {
                pool.set_quota(Some(terms.quota_bytes))?;
            }
            if terms.clear_at_ms != 0 {
                pool.clear_at(expiry(terms.clear_at_ms))?;
            }
        }
        self.store.engine().mark_filled();
        self.store.close()?;
        if let Some((file, target)) = self.renaming {
            let path = self.store.engine().volume.path.clone();
            let renamed = if self.old.is_some() {
                file.persist(&target)
            } else {
                file.persist_noclobber(&target)
            };
            let synced = renamed
                .map_err(|failure| failure.error)
                .and_then(|()| File::open(directory(&target))?.sync_all());
            synced.map_err(|cause| match cause.kind() {
                ErrorKind::AlreadyExists => Error::AlreadyExists { path },
                _ => Error::io(&path, "create", cause),
            })?;
        }
        Ok(self.summary)
    }
}

fn directory(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}
