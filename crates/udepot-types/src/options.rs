//! What a caller can ask of a store, and of a write.

use std::time::{Duration, SystemTime};

use bytes::Bytes;

use crate::Version;

/// What a write has survived by the time it is acknowledged.
///
/// Under the weaker two, a flush starts within 100 ms, and `flush` waits for one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Durability {
    /// It survives power loss.
    #[default]
    Sync,
    /// It survives the death of the process.
    Write,
    /// It is only in memory.
    Buffer,
}

impl std::fmt::Display for Durability {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Sync => "sync",
            Self::Write => "write",
            Self::Buffer => "buffer",
        })
    }
}

/// What a store does when it is full. The file records its mode, and refuses to be opened for
/// writing in the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// It keeps every key, and refuses writes.
    #[default]
    Store,
    /// It evicts keys that were not read lately, from any pool. A get gives the latest value or
    /// none. If it cannot vouch for that after a crash, it opens empty.
    Cache,
}

impl std::fmt::Display for Mode {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Store => "store",
            Self::Cache => "cache",
        })
    }
}

/// What must hold for a write to happen. An expired key is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Condition {
    /// Nothing.
    #[default]
    Always,
    /// The key is absent.
    Absent,
    /// The key is present.
    Present,
    /// The key is present with this version.
    Version(Version),
}

/// When a value disappears, to the millisecond. One that is past makes the key absent at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Expiry {
    /// It stays.
    #[default]
    Never,
    /// After this long.
    After(Duration),
    /// At this time.
    At(SystemTime),
}

/// The options of a put. The default has no condition, no expiry and no flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct PutOptions {
    /// See [`condition`](Self::condition()).
    pub condition: Condition,
    /// See [`expiry`](Self::expiry()).
    pub expiry: Expiry,
    /// See [`flags`](Self::flags()).
    pub flags: u32,
    /// See [`stale`](Self::stale).
    pub is_stale: bool,
    /// See [`claimed`](Self::claimed).
    pub is_claimed: bool,
    /// See [`version`](Self::version()).
    pub version: Version,
}

impl PutOptions {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what must hold.
    pub fn condition(self, condition: Condition) -> Self {
        Self { condition, ..self }
    }

    /// Sets when the value disappears.
    pub fn expiry(self, expiry: Expiry) -> Self {
        Self { expiry, ..self }
    }

    /// Sets 32 bits that are kept with the value, and mean nothing to the store.
    pub fn flags(self, flags: u32) -> Self {
        Self { flags, ..self }
    }

    /// Marks the value as out of date, for a cache that serves it while a new one is made.
    pub fn stale(self, is_stale: bool) -> Self {
        Self { is_stale, ..self }
    }

    /// Marks the value as one that someone has undertaken to replace. A backup leaves this out.
    pub fn claimed(self, is_claimed: bool) -> Self {
        Self { is_claimed, ..self }
    }

    /// Gives the write this version in place of a new one, unless it is zero. It is then for the
    /// caller to keep versions apart. A large value cannot be given one.
    pub fn version(self, version: Version) -> Self {
        Self { version, ..self }
    }
}

/// What an `update` is to do with a key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// Leave it as it is.
    Keep,
    /// Delete it.
    Delete,
    /// Give it a new value. See [`Change::put`] and [`Change::put_with`].
    #[non_exhaustive]
    Put {
        /// The new value.
        value: Bytes,
        /// Its options, or `None` to keep the key's flags, marks and expiry.
        options: Option<PutOptions>,
    },
}

impl Change {
    /// A new value, with the flags, marks and expiry that the key has.
    pub fn put(value: impl Into<Bytes>) -> Self {
        Self::Put { value: value.into(), options: None }
    }

    /// A new value, with new flags, marks and expiry.
    pub fn put_with(value: impl Into<Bytes>, options: PutOptions) -> Self {
        Self::Put { value: value.into(), options: Some(options) }
    }
}

impl Condition {
    /// Whether it holds for a key that has this version, or is absent.
    #[inline]
    pub fn holds(self, current: Option<Version>) -> bool {
        match self {
            Self::Always => true,
            Self::Absent => current.is_none(),
            Self::Present => current.is_some(),
            Self::Version(version) => current == Some(version),
        }
    }
}
