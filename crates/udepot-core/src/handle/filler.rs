//! Making a new store out of given content, so that it appears whole or not at all.
//!
//! A file is built without a name, and gets it last. Until it is closed its superblock says that it
//! is unfinished, which is all that a block device can have.

use std::collections::BTreeMap;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

use atomic_write_file::AtomicWriteFile;
use udepot_io::Device;
use udepot_log::note::Terms;

use crate::fill::{Dimensions, Fill, Name};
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
    /// `None` for a block device.
    file: Option<AtomicWriteFile>,
    /// The lock on the file that this one replaces.
    old: Option<Device>,
}

fn expiry(ms: u64) -> Expiry {
    time_of(ms).map_or(Expiry::Never, Expiry::At)
}

impl Filler {
    /// A file whose builder names no capacity gets the dimensions of the `original`.
    pub(super) fn new(mut builder: Builder, original: Dimensions) -> Result<Self> {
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
        let mut file = None;
        if old.as_ref().is_some_and(Device::is_raw) {
            options.device.clone_from(&old);
        } else {
            // A link keeps pointing at the store.
            let path = &options.path;
            let target =
                if path.is_symlink() { path.canonicalize() } else { Ok(path.to_path_buf()) };
            let created =
                target.and_then(|target| AtomicWriteFile::options().mode(0o600).open(target));
            let created = file.insert(created.map_err(options.failed("create"))?);
            options.file = Some(format!("/proc/self/fd/{}", created.as_raw_fd()).into());
            if options.capacity.is_none() {
                options.capacity = Some(original.capacity_bytes);
                options.max_capacity.get_or_insert(original.max_capacity_bytes);
                options.max_keys.get_or_insert(original.max_keys);
            }
        }
        options.is_partial = true;
        let store = builder.durability(Durability::Buffer).create()?.blocking();
        Ok(Self {
            writer: None,
            pools: BTreeMap::new(),
            store,
            summary: Summary::default(),
            file,
            old,
        })
    }

    pub(super) fn take(&mut self, fill: Fill<'_>) -> Result<()> {
        let options = |name: Name<'_>| {
            PutOptions::new().flags(name.flags).stale(name.is_stale).expiry(expiry(name.expiry_ms))
        };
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
        if let Some(file) = self.file {
            let path = &self.store.engine().volume.path;
            if self.old.is_none() && path.exists() {
                return Err(Error::AlreadyExists { path: path.clone() });
            }
            file.commit().map_err(|cause| Error::io(path, "create", cause))?;
        }
        Ok(self.summary)
    }
}
