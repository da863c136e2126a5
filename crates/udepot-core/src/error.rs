//! [`Error`], the one error type of a store's operations, and the causes that its variants carry.

use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::{Mode, Version};

/// The result of an operation on a store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed.
///
/// Each method lists the errors that are its own. These two sections have the errors that methods share.
///
/// # Reads
///
/// - [`Damaged`](Self::Damaged) if stored bytes fail their checksum.
/// - [`Io`](Self::Io) if the device fails.
/// - [`TooLarge`](Self::TooLarge) for a key beyond [`MAX_KEY_BYTES`](crate::MAX_KEY_BYTES).
/// - [`NoSuchPool`](Self::NoSuchPool) if the handle's pool was dropped.
/// - [`Closed`](Self::Closed) if the store was closed, and [`DriverStopped`](Self::DriverStopped) if a
///   local handle's driver was dropped.
///
/// # Writes
///
/// A write can fail as a read does, and also with these:
///
/// - [`Full`](Self::Full) if the store or the pool's quota has no room. A delete needs none.
/// - [`TooLarge`](Self::TooLarge) for a value or a batch that is beyond its limit.
/// - [`Overloaded`](Self::Overloaded) if too many writes are waiting.
/// - [`ReadOnly`](Self::ReadOnly) after a failure of the device, and
///   [`OpenedReadOnly`](Self::OpenedReadOnly) if the store was opened only for reading.
///
/// A write that fails has changed nothing. The exception is [`Io`](Self::Io), after which the write
/// may or may not have happened.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The write's [`Condition`](crate::Condition) does not hold.
    #[error("the condition does not hold: the key {}", match current {
        Some(version) => format!("has version {version}"),
        None => "is absent".to_owned(),
    })]
    #[non_exhaustive]
    ConditionFailed {
        /// The key's version, if it is present.
        current: Option<Version>,
        /// In a batch, the index of the operation that failed. Otherwise zero.
        position: usize,
    },
    /// There is no room for the write. Reads and deletes still work.
    #[error("{}", match cause {
        Shortage::Quota => format!("{cause}: delete some of its keys, or raise the quota"),
        Shortage::Pools => format!("the store is full ({cause}): drop some pools"),
        Shortage::Keys | Shortage::Memory => format!("the store is full ({cause}): delete some keys"),
        _ => format!("the store is full ({cause}): delete some keys, or grow it"),
    })]
    #[non_exhaustive]
    Full {
        /// What ran out.
        cause: Shortage,
    },
    /// A key, a value or a batch is too long.
    #[error("the {part} has {bytes} bytes, and the limit is {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// The part that is too long.
        part: Part,
        /// The part's length.
        bytes: u64,
        /// The longest allowed length.
        limit: u64,
    },
    /// One call names too many keys.
    #[error("the call has {keys} keys, and the limit is {limit}: split it")]
    #[non_exhaustive]
    TooMany {
        /// How many keys the call names.
        keys: u64,
        /// The most keys that one call may name.
        limit: u64,
    },
    /// Too many scans and backups are open at once.
    #[error("{limit} scans are open already: finish or drop one")]
    #[non_exhaustive]
    TooManyScans {
        /// The most scans and backups that may be open.
        limit: u64,
    },
    /// Too many of something else are open at once.
    #[error("{limit} {what} are open already: finish or drop some")]
    #[non_exhaustive]
    TooManyOpen {
        /// What there are too many of.
        what: &'static str,
        /// The most that may be open.
        limit: u64,
    },
    /// Another write changed something that a transaction had read. The transaction has written
    /// nothing.
    #[error("another write changed what the transaction had read: try again")]
    Conflict,
    /// A range was asked of a pool that does not keep its keys in order.
    #[error("the pool {name:?} {}", match is_building {
        true => "is still being put in order, which needs the store open for writing: try again",
        false => "has no order: make it ordered with `udepot pool order` (or set_ordered)",
    })]
    #[non_exhaustive]
    NotOrdered {
        /// The pool's name.
        name: Arc<str>,
        /// Whether the pool's order is being built.
        is_building: bool,
    },
    /// A range does not lie within its value.
    #[error("the range ends at byte {end}, and the value has {bytes}")]
    #[non_exhaustive]
    OutOfRange {
        /// Where the range ends.
        end: u64,
        /// The value's length.
        bytes: u64,
    },
    /// No pool has this name, or the handle's pool was dropped.
    #[error("there is no pool called {name:?}")]
    #[non_exhaustive]
    NoSuchPool {
        /// The pool's name.
        name: Arc<str>,
    },
    /// A pool cannot be created, since another pool has the same name.
    #[error("there is a pool called {name:?} already")]
    #[non_exhaustive]
    PoolExists {
        /// The pool's name.
        name: Arc<str>,
    },
    /// A long read, write or scan cannot go on. Another try may succeed.
    #[error("{cause}: start again")]
    #[non_exhaustive]
    Interrupted {
        /// What stopped the operation.
        cause: Interruption,
    },
    /// More writes are waiting than the store will hold.
    #[error("{limit} bytes of writes are waiting already: keep fewer in flight")]
    #[non_exhaustive]
    Overloaded {
        /// How many bytes may wait.
        limit: u64,
    },
    /// Stored bytes fail their checksum.
    #[error("{path:?} is damaged at byte {offset}: {what}")]
    #[non_exhaustive]
    Damaged {
        /// The damaged file or device.
        path: Arc<Path>,
        /// Where the damaged structure starts.
        offset: u64,
        /// What is damaged, and what that costs.
        what: &'static str,
    },
    /// The operating system reported a failure. A write may or may not have happened.
    #[error("cannot {action} {path:?}: {cause}")]
    #[non_exhaustive]
    Io {
        /// The file or device.
        path: Arc<Path>,
        /// What was tried.
        action: &'static str,
        /// What the operating system said.
        cause: Arc<io::Error>,
    },
    /// A device write or flush failed earlier, or a file is [no longer the store](Self::FileLost).
    /// Reads still work.
    #[error("the store refuses writes because of this: {cause}")]
    #[non_exhaustive]
    ReadOnly {
        /// The earlier failure.
        cause: Arc<Error>,
    },
    /// Another program removed, replaced or overwrote a file of the open store. This is the cause
    /// of an [`Error::ReadOnly`].
    #[error("{path:?} {what}")]
    #[non_exhaustive]
    FileLost {
        /// The file.
        path: Arc<Path>,
        /// What happened to the file, and what can still be saved.
        what: &'static str,
    },
    /// The store was opened with [`Builder::read_only`](crate::Builder::read_only).
    #[error("the store was opened read-only")]
    OpenedReadOnly,
    /// The store is a replica that does not lead its group. Only a server's store gives this.
    #[error("this replica is not the leader, and takes no writes")]
    NotLeader,
    /// The store is a replica that has lost the lead. The write may or may not have happened.
    #[error("the replica has lost the lead, and the write may or may not happen")]
    InDoubt,
    /// The store is a member of a replicated group, and was opened for writing by itself.
    #[error(
        "{path:?} is a member of a cluster, and was left as it is: serve it with --node and \
         --cluster, or restore a backup of it to get a store that stands alone"
    )]
    #[non_exhaustive]
    Replicated {
        /// The store.
        path: Arc<Path>,
    },
    /// The store was closed, perhaps through another handle.
    #[error("the store is closed")]
    Closed,
    /// A local handle was used after its [`LocalDriver`](crate::LocalDriver) was dropped.
    #[error("the local handle's driver was dropped: spawn it on the handle's thread")]
    DriverStopped,
    /// The store is open already, in this process or another.
    #[error("{path:?} is in use: it is already open, in this process or another{}", holder(path))]
    #[non_exhaustive]
    Locked {
        /// The store.
        path: Arc<Path>,
    },
    /// There is nothing to open.
    #[error("{path:?} does not exist")]
    #[non_exhaustive]
    NotFound {
        /// Where the store was looked for.
        path: Arc<Path>,
    },
    /// A store cannot be created, since the file is not empty.
    #[error("{path:?} already exists: open it, or choose another path")]
    #[non_exhaustive]
    AlreadyExists {
        /// The file.
        path: Arc<Path>,
    },
    /// The file holds something else.
    #[error("{path:?} is not a uDepot store (it has no superblock), and was left as it is")]
    #[non_exhaustive]
    NotAStore {
        /// The file.
        path: Arc<Path>,
    },
    /// A store was opened as a cache, or a cache as a store. Nothing was changed.
    #[error("{}", match recorded {
        Mode::Cache => format!(
            "{path:?} is a cache, which may drop keys, and was left as it is: open it as a cache, \
             or make it a store with `udepot convert {path:?} --mode store`"
        ),
        _ => format!(
            "{path:?} is a store, and was left as it is, since a cache would drop its keys: use \
             another path, or make it a cache with `udepot convert {path:?} --mode cache`"
        ),
    })]
    #[non_exhaustive]
    WrongMode {
        /// The store's path.
        path: Arc<Path>,
        /// The mode that the file records.
        recorded: Mode,
    },
    /// A file of format 1, which records no mode, would lose keys by opening as a cache. Nothing
    /// was changed.
    #[error(
        "{path:?} does not record whether it is a store or a cache, and was left as it is. As a \
         cache it would lose keys now, because {cause}. If it is a cache, allow that with \
         `udepot convert {path:?} --mode cache`"
    )]
    #[non_exhaustive]
    NotACache {
        /// The file's path.
        path: Arc<Path>,
        /// Why a cache would discard keys.
        cause: String,
    },
    /// A path that was given beside the store's own is missing or blank, and nobody asked to
    /// [add](crate::Builder::add_devices) a device.
    #[error(
        "{path:?} is not one of the store's devices, and nothing was changed: correct the path, \
         or add the device with `udepot grow --add` (or Builder::add_devices)"
    )]
    #[non_exhaustive]
    NotAMember {
        /// The path.
        path: Arc<Path>,
    },
    /// Creating a store, or adding a device to one, would erase a drive.
    #[error(
        "{path:?} is a raw drive, which is formatted only on an explicit order \
         (--format-device, or Builder::format_device), since that erases it"
    )]
    #[non_exhaustive]
    NotFormatted {
        /// The device.
        path: Arc<Path>,
    },
    /// The store has a device that was not given.
    #[error(
        "the store on {path:?} lacks its device {missing:?}: give the paths of all {devices}, or \
         save what is left with `udepot repair`"
    )]
    #[non_exhaustive]
    MissingDevice {
        /// A device that was given.
        path: Arc<Path>,
        /// The missing device's path when the store was last opened.
        missing: Arc<Path>,
        /// How many devices the store has.
        devices: usize,
    },
    /// A device does not belong with the others.
    #[error("{path:?} does not go with {other:?}, and was left as it is: {what}")]
    #[non_exhaustive]
    ForeignDevice {
        /// The device that does not belong.
        path: Arc<Path>,
        /// The device that it was compared with.
        other: Arc<Path>,
        /// Why the two devices do not belong together.
        what: &'static str,
    },
    /// The file is shorter than the store that it holds.
    #[error("{path:?} is truncated: it has {bytes} of {expected} bytes; run `udepot repair`")]
    #[non_exhaustive]
    Truncated {
        /// The truncated file.
        path: Arc<Path>,
        /// The file's size.
        bytes: u64,
        /// The size that the store needs the file to have.
        expected: u64,
    },
    /// A later release wrote the store.
    #[error(
        "{path:?} has a newer format (version {version}, features {features:#x}): upgrade uDepot"
    )]
    #[non_exhaustive]
    NewerFormat {
        /// The store.
        path: Arc<Path>,
        /// The store's format version.
        version: u32,
        /// The feature bits that a reader must know.
        features: u64,
    },
    /// The memory limit does not hold the store's index and buffers.
    #[error("{path:?} needs a memory limit of at least {needed} bytes, and has {limit}")]
    #[non_exhaustive]
    MemoryLimit {
        /// The store.
        path: Arc<Path>,
        /// The limit.
        limit: u64,
        /// The limit that the keys found so far would need.
        needed: u64,
    },
    /// A restore or a repair was filling this store, and did not finish.
    #[error("{path:?} is left from a restore or repair that did not finish: run that again")]
    #[non_exhaustive]
    Unfinished {
        /// The store.
        path: Arc<Path>,
    },
    /// The input to a restore is not a complete, intact backup. Nothing was restored.
    #[error("the backup is refused at byte {offset}: {what}")]
    #[non_exhaustive]
    BadBackup {
        /// The byte offset in the backup.
        offset: u64,
        /// What is wrong.
        what: &'static str,
    },
    /// A key or a value of a typed pool does not fit its Rust type.
    #[error("{cause}")]
    #[non_exhaustive]
    Encoding {
        /// Which key or value it is, and what is wrong with it.
        cause: String,
    },
    /// An option or an argument is out of range.
    #[error("{cause}")]
    #[non_exhaustive]
    InvalidArgument {
        /// Which option or argument is wrong, and its allowed range.
        cause: String,
    },
}

/// What a full store lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Shortage {
    /// Live data fills the store.
    #[error("its data has reached the capacity")]
    Capacity,
    /// The store has `max_keys` keys.
    #[error("it has as many keys as its max_keys allows")]
    Keys,
    /// There is garbage, but no free segment.
    #[error("cleaning frees no more space")]
    Segments,
    /// The pool has reached its quota.
    #[error("the pool has reached its quota")]
    Quota,
    /// The index has reached its share of the memory limit, or the system refuses it more memory.
    #[error("it has as many keys as its memory limit holds")]
    Memory,
    /// The store has [`MAX_POOLS`](crate::MAX_POOLS) pools, or as many as its memory limit holds,
    /// or has created and cleared four billion pools.
    #[error("it takes no more pools")]
    Pools,
}

/// What stopped a long read, write or scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Interruption {
    /// Part of the value was overwritten, or the whole value was replaced and a write needed its
    /// space.
    #[error("the value changed while it was being read")]
    Changed,
    /// An earlier call of this writer failed or was cancelled.
    #[error("part of the value was not written")]
    Write,
    /// So much was overwritten ahead of the scan that the store could not keep the old values.
    #[error("the scan fell too far behind the writes")]
    Overtaken,
    /// The store ended a snapshot, since writes needed the memory or the space that it held back.
    #[error("the snapshot was ended, since it held back too much memory or space")]
    SnapshotEnded,
}

/// A part of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Part {
    /// The key.
    #[error("key")]
    Key,
    /// The value.
    #[error("value")]
    Value,
    /// The whole of a batch.
    #[error("batch")]
    Batch,
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Io { cause, .. } => cause.kind(),
            Error::Full { .. } => io::ErrorKind::StorageFull,
            Error::Damaged { .. } => io::ErrorKind::InvalidData,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

/// How to find the process that has a device, where the usual tools cannot be given its path.
fn holder(path: &Path) -> &'static str {
    match udepot_io::is_pci_name(path) {
        true => ". Stop the process that `fuser -v /dev/vfio/*` shows for the drive's IOMMU group",
        false => "",
    }
}

impl Error {
    pub(crate) fn io(path: &Arc<Path>, action: &'static str, cause: io::Error) -> Self {
        Self::Io { path: path.clone(), action, cause: Arc::new(cause) }
    }

    pub(crate) fn invalid(cause: impl ToString) -> Self {
        Self::InvalidArgument { cause: cause.to_string() }
    }
}
