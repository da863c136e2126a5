//! The options with which a store is created or opened.

use std::path::Path;
use std::time::Duration;

use udepot_io::Backend;
use udepot_log::superblock::KeyHash;

use super::options::{Opening, Options, Place};
use super::shared::SharedState;
use super::workers::ThreadSettings;
use crate::{Durability, Error, Mode, Result, Store};

const TEMPORARY_BYTES: u64 = 64 << 20;

/// Opens or creates a [`Store`]. [`Store::builder`] makes one.
///
/// Opening blocks the calling thread for as long as recovery takes.
///
/// ```
/// use udepot_core::{Durability, Store};
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("app.udepot");
///
/// let store = Store::builder(&path).capacity(64 << 20).durability(Durability::Write).create()?;
/// drop(store);
/// let store = Store::builder(&path).open()?;
/// assert_eq!(store.stats().capacity_bytes, 64 << 20);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(super) options: Options,
    thread_settings: ThreadSettings,
}

impl Builder {
    pub(super) fn new(path: &Path) -> Self {
        Self { options: Options::new(path), thread_settings: ThreadSettings::default() }
    }

    /// Gives the store a further file or drive, up to [`MAX_DEVICES`](crate::MAX_DEVICES). Writes
    /// are spread over them all. Every opening must name them all, in any order.
    ///
    /// ```
    /// # use udepot_core::Store;
    /// # let directory = tempfile::tempdir()?;
    /// # let [a, b] = ["a", "b"].map(|name| directory.path().join(name));
    /// drop(Store::builder(&a).device(&b).capacity(32 << 20).create()?);
    /// assert!(Store::builder(&a).open().is_err());
    /// let store = Store::builder(&b).device(&a).open()?;
    /// assert_eq!(store.stats().capacity_bytes, 64 << 20);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn device(mut self, path: impl AsRef<Path>) -> Self {
        self.options.places.push(Place::new(path.as_ref()));
        self
    }

    /// Allows [`open_or_create`](Self::open_or_create) to add each [device](Self::device) that is
    /// missing or blank to an existing store, for good. Without this, such a path is taken for a
    /// mistake, and gives [`Error::NotAMember`].
    ///
    /// ```
    /// # use udepot_core::Store;
    /// # let directory = tempfile::tempdir()?;
    /// # let [old, new] = ["old", "new"].map(|name| directory.path().join(name));
    /// drop(Store::builder(&old).capacity(32 << 20).create()?);
    /// let store = Store::builder(&old).device(&new).add_devices(true).open_or_create()?;
    /// assert_eq!(store.stats().devices, 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn add_devices(mut self, allowed: bool) -> Self {
        self.options.adds_devices = allowed;
        self
    }

    /// Each device's whole size in bytes, from 32 MiB, and up to 1 PiB for all. The default is
    /// 1 GiB for a file, or the size of the store's first device, and all of a drive. It counts only
    /// when the store is created or a device joins: see [`Store::grow`].
    pub fn capacity(mut self, bytes: u64) -> Self {
        self.options.capacity = Some(bytes);
        self
    }

    /// The size that the format leaves room to grow to. The default is 64 times that of all
    /// devices, up to 256 GiB, and at least twice. It counts only when the store is created.
    pub fn max_capacity(mut self, bytes: u64) -> Self {
        self.options.max_capacity = Some(bytes);
        self
    }

    /// The most keys that the store takes. The default is at least one for each 128 bytes of
    /// capacity. It counts only when the store is created.
    pub fn max_keys(mut self, keys: u64) -> Self {
        self.options.max_keys = Some(keys);
        self
    }

    /// The hash of keys. It counts only when the store is created.
    pub fn hash(mut self, hash: KeyHash) -> Self {
        self.options.hash = hash;
        self
    }

    /// Allows a drive to be formatted for the store, which erases what that holds.
    pub fn format_device(mut self, allowed: bool) -> Self {
        self.options.format_device = allowed;
        self
    }

    /// What the store does when it is full. The default is to refuse writes.
    ///
    /// A new store records its mode. Opening it for writing in the other mode gives
    /// [`Error::WrongMode`]: see [`convert`](Self::convert).
    ///
    /// ```
    /// use udepot_core::{Mode, Store};
    /// # let directory = tempfile::tempdir()?;
    /// # let path = directory.path().join("app.udepot");
    ///
    /// let cache = Store::builder(&path).capacity(32 << 20).mode(Mode::Cache).create()?.blocking();
    /// for key in 0..100u8 {
    ///     cache.put([key], vec![key; 1 << 20])?;
    /// }
    /// assert!(cache.get([0])?.is_none() && cache.get([99])?.is_some());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn mode(mut self, mode: Mode) -> Self {
        self.options.allowance.mode = mode;
        self
    }

    /// Opens the store in whichever mode it records, as a maintenance tool should. Such an opening
    /// does not end a cache's [downtime](Self::max_downtime). It fails where a cache would give up
    /// keys for damage or for the memory limit.
    pub fn any_mode(mut self) -> Self {
        self.options.takes_any_mode = true;
        self
    }

    /// Has a cache start empty if it was down for longer than this, since it has missed the deletes
    /// that were meant for it meanwhile. Its pools stay, with their settings. The default is no
    /// limit, and a store refuses the option.
    pub fn max_downtime(mut self, limit: Duration) -> Self {
        self.options.max_downtime = Some(limit);
        self
    }

    /// Has a cache keep this share of its segments free, whatever the write rate.
    #[cfg(feature = "measurement")]
    pub fn fixed_reserve(mut self, percent: u8) -> Self {
        self.options.allowance.reserve_percent = Some(percent);
        self
    }

    /// What an acknowledged write survives. The default is power loss, and for a cache the death
    /// of the process. A cache that may have lost a write starts empty.
    pub fn durability(mut self, durability: Durability) -> Self {
        self.options.durability = Some(durability);
        self
    }

    /// Opens the store without changing a byte of it, even after a crash. Writes give
    /// [`Error::OpenedReadOnly`]. Several processes may read at once,
    /// and none writes meanwhile.
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.options.is_read_only = read_only;
        self
    }

    /// The most memory for the index, the store's buffers and the read cache, from the start of
    /// recovery on. There is no limit by default.
    ///
    /// At the limit a store refuses new keys, and a cache evicts. With too many, a store does not
    /// open, and a cache keeps the newest. What callers hold is theirs, and does not count: values,
    /// and the few megabytes that each open scan, reader or writer has in flight.
    pub fn memory_limit(mut self, bytes: u64) -> Self {
        self.options.allowance.limit_bytes = Some(bytes);
        self
    }

    /// Keeps up to this much of what gets have read, in memory. The default is none. Scans and large
    /// values pass it by. In cache mode it keeps what is written too.
    pub fn read_cache(mut self, bytes: u64) -> Self {
        self.options.allowance.cache_bytes = bytes;
        self
    }

    /// Lends the read cache what the index does not use of the [`memory_limit`](Self::memory_limit),
    /// until the index grows into it.
    pub fn elastic_read_cache(mut self, is_elastic: bool) -> Self {
        self.options.allowance.is_elastic = is_elastic;
        self
    }

    /// How many bytes of writes may wait for the device or the cleaner, before more get
    /// [`Error::Overloaded`]. The default is 1 GiB, or a sixteenth of the
    /// memory limit and at least 4 MiB. What is allowed beyond that counts as the caller's memory.
    pub fn max_waiting_bytes(mut self, bytes: u64) -> Self {
        self.options.allowance.queue_bytes = Some(bytes);
        self
    }

    /// The longest large value that a get or an update reads into memory. A longer one gives
    /// [`Error::TooLarge`], and needs a [`Store::reader`]. The default is any.
    pub fn max_get_bytes(mut self, bytes: u64) -> Self {
        self.options.allowance.get_bytes = bytes;
        self
    }

    /// Insists on one back end, for all devices. The default is the one that a device needs, and
    /// otherwise the first that works of io_uring, AIO and blocking threads. [`Probe`](crate::Probe)
    /// tells which work.
    pub fn io(mut self, backend: Backend) -> Self {
        self.options.backend = Some(backend);
        self
    }

    /// How many workers do the I/O of [`Store`] handles, from 1 to 1024. The default is one for
    /// each core, up to four. They start when first needed, which is never for local handles.
    pub fn threads(mut self, count: usize) -> Self {
        self.thread_settings.threads = Some(count);
        self
    }

    /// Pins each worker to a core of its own, among those that the opening thread may use.
    pub fn pin_workers(mut self, pinned: bool) -> Self {
        self.thread_settings.pinned = pinned;
        self
    }

    /// How long a thread may poll before it sleeps, up to 10 ms: a worker for its next request, and
    /// a local handle for a lone read, or a lone write that need not be flushed. This spends processor
    /// time to save the wake-up. The default is 100 µs, and zero turns it off. I/O that takes longer
    /// is seldom polled for.
    pub fn spin(mut self, limit: Duration) -> Self {
        self.thread_settings.spin = Some(limit);
        self
    }

    /// Puts the store on `rams`, in place of any path. The first path then only names it in errors.
    #[cfg(feature = "measurement")]
    pub fn on_ram(mut self, rams: &[udepot_io::Ram]) -> Self {
        let path = self.options.path().clone();
        let place = |(number, ram): (usize, &udepot_io::Ram)| Place {
            device: Some(ram.device()),
            ..Place::new(&path.join(number.to_string()))
        };
        self.options.places = rams.iter().enumerate().map(place).collect();
        self.format_device(true)
    }

    /// Reports the store's [statistics](crate::Stats) through the [`metrics`] crate, once a second.
    ///
    /// The metrics have the names that the server gives them, such as `udepot_keys` and
    /// `udepot_gets_total`, and the label `store` with the value `name`. Install your recorder before
    /// you open the store, since the metrics are registered then.
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_core::*;
    /// # let directory = tempfile::tempdir()?;
    /// # let path = directory.path().join("app.udepot");
    /// let store = Store::builder(path).capacity(32 << 20).metrics("sessions").create()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[cfg(feature = "metrics")]
    pub fn metrics(mut self, name: impl Into<String>) -> Self {
        self.options.metrics_name = Some(name.into());
        self
    }

    /// Opens the store as a member of a replicated group. This is not a stable interface.
    #[doc(hidden)]
    pub fn replica(mut self, resume: crate::replica::Resume) -> Self {
        self.options.replica = Some(resume);
        self
    }

    /// Opens an existing store. After a crash, this recovers it.
    ///
    /// # Errors
    ///
    /// A refusal changes nothing in the file. The usual ones are:
    ///
    /// - [`Error::NotFound`] if there is no file, and [`Error::NotAStore`] if it holds something else.
    /// - [`Error::Locked`] if the store is open already, in this process or another.
    /// - [`Error::WrongMode`] if a store is opened as a cache, or a cache as a store.
    /// - [`Error::Damaged`] or [`Error::Truncated`] if the store needs a [`repair`](Self::repair).
    /// - [`Error::MemoryLimit`] if the memory limit does not hold the store's keys.
    /// - [`Error::InvalidArgument`] for an option that is out of range.
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_core::*;
    /// # let directory = tempfile::tempdir()?;
    /// # let path = directory.path().join("app.udepot");
    /// assert!(matches!(Store::builder(&path).open(), Err(Error::NotFound { .. })));
    /// drop(Store::builder(&path).capacity(32 << 20).create()?);
    /// let store = Store::builder(&path).open()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn open(self) -> Result<Store> {
        self.start(Opening::Open)
    }

    /// Creates a store, in a file that is missing or empty. The file gets its whole size at once.
    ///
    /// # Errors
    ///
    /// - [`Error::AlreadyExists`] if the file is not empty.
    /// - [`Error::NotFormatted`] for a drive, without [`format_device`](Self::format_device).
    /// - [`Error::Io`] if the filesystem lacks the space.
    /// - [`Error::InvalidArgument`] for an option that is out of range.
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_core::*;
    /// # let directory = tempfile::tempdir()?;
    /// # let path = directory.path().join("app.udepot");
    /// let store = Store::builder(path).capacity(32 << 20).create()?;
    /// assert_eq!(store.stats().keys, 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn create(self) -> Result<Store> {
        self.start(Opening::Create)
    }

    /// Opens the store, or creates it if the file is missing or empty. A cache that has lost one of
    /// its devices is created again, empty.
    ///
    /// # Errors
    ///
    /// The errors of [`open`](Self::open) for an existing store, and of [`create`](Self::create) for
    /// a new one.
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_core::*;
    /// # let directory = tempfile::tempdir()?;
    /// # let path = directory.path().join("app.udepot");
    /// let builder = Store::builder(path).capacity(32 << 20);
    /// builder.clone().open_or_create()?.blocking().put("k", "v")?;
    /// assert_eq!(builder.open_or_create()?.stats().keys, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn open_or_create(self) -> Result<Store> {
        self.start(Opening::OpenOrCreate)
    }

    /// Creates a store that leaves nothing behind. The builder's path is the directory for its file.
    ///
    /// The file loses its name once the store is open, so the system frees it when the last handle is
    /// dropped or the process dies. The capacity is 64 MiB unless it is set. The durability is
    /// [`Durability::Write`] unless it is set, since a flush would save nothing.
    ///
    /// # Errors
    ///
    /// [`Error::Io`] if the directory is missing, full or not writable, and [`Error::InvalidArgument`]
    /// for an option that is out of range, or with several devices.
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_core::*;
    /// # let directory = tempfile::tempdir()?;
    /// # let path = directory.path().join("app.udepot");
    /// let builder = Store::builder(std::env::temp_dir()).capacity(32 << 20).mode(Mode::Cache);
    /// assert_eq!(builder.create_temporary()?.stats().mode, Mode::Cache);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn create_temporary(mut self) -> Result<Store> {
        if self.options.places.len() > 1 {
            return Err(Error::invalid("a temporary store has only one device"));
        }
        let file = tempfile::Builder::new().prefix("udepot-").tempfile_in(self.options.path());
        // Dropping the path removes the file's name.
        let path = file.map_err(self.options.failed("create a file in"))?.into_temp_path();
        self.options.places[0] = Place { file: Some(path.to_path_buf()), ..Place::new(&path) };
        self.options.capacity.get_or_insert(TEMPORARY_BYTES);
        self.options.durability.get_or_insert(Durability::Write);
        self.create()
    }

    fn start(self, opening: Opening) -> Result<Store> {
        SharedState::start(self.options, self.thread_settings, opening).map(Store::new)
    }
}
