//! What any protocol can ask of the store, and what comes of it.
//!
//! A worker's [`Executor`] is the only way to the store. It takes memcached's requests as
//! [`Command`]s, and those of the native protocol and of gRPC through a [`Caller`].

mod caller;
mod edit;
mod executor;
mod faults;
mod figures;
mod item;
mod keyed;
mod outdated;
mod plugins;
mod streams;

use bytes::Bytes;
use udepot_core::{Condition, Expiry, MAX_RECORD_VALUE_BYTES, PutOptions, Version};

pub(crate) use caller::{Answer, Caller, Needs, least_bytes};
pub(crate) use edit::{Action, Count, Edit, Fetch};
pub(crate) use executor::Executor;
pub(crate) use item::{Data, Item};
pub(crate) use outdated::OutdatedKeys;

use crate::auth::Right;
use crate::latencies::Operation;

/// The least that a read is given. It holds a value of 4 KiB on any device.
pub(crate) const LEAST_READ_BYTES: usize = 12 << 10;

pub(crate) enum Command {
    Get {
        key: Bytes,
    },
    /// A get that may write too.
    Fetch {
        key: Bytes,
        fetch: Box<Fetch>,
    },
    Put {
        key: Bytes,
        value: Bytes,
        options: PutOptions,
        condition: Condition,
    },
    Delete {
        key: Bytes,
        condition: Condition,
    },
    Edit {
        key: Bytes,
        edit: Box<Edit>,
    },
    /// Of every key, at once or at a deadline.
    Clear(Option<Expiry>),
}

/// How a command takes its turn among others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Read,
    /// It may change only who has undertaken to replace the value.
    Claim,
    /// It takes effect in the order in which it starts.
    Write,
    /// It reads or writes chunks first, so a write that starts later can pass it.
    Edit,
    Clear,
}

impl Command {
    pub(crate) fn key(&self) -> &Bytes {
        static NONE: Bytes = Bytes::new();
        match self {
            Self::Get { key }
            | Self::Fetch { key, .. }
            | Self::Put { key, .. }
            | Self::Delete { key, .. }
            | Self::Edit { key, .. } => key,
            Self::Clear(_) => &NONE,
        }
    }

    pub(crate) fn kind(&self) -> Kind {
        match self {
            Self::Get { .. } => Kind::Read,
            Self::Fetch { fetch, .. } if fetch.touch.is_none() && fetch.vivify.is_none() => {
                Kind::Claim
            }
            Self::Put { value, .. } if value.len() > MAX_RECORD_VALUE_BYTES => Kind::Edit,
            Self::Put { .. } | Self::Delete { .. } => Kind::Write,
            Self::Fetch { .. } | Self::Edit { .. } => Kind::Edit,
            Self::Clear(_) => Kind::Clear,
        }
    }

    /// What it takes on the default pool.
    pub(crate) fn right(&self) -> Right {
        match self.kind() {
            Kind::Read | Kind::Claim => Right::Read,
            Kind::Write | Kind::Edit => Right::Write,
            Kind::Clear => Right::Admin,
        }
    }

    fn operation(&self) -> Operation {
        match self {
            Self::Put { .. } => Operation::Put,
            Self::Delete { .. } => Operation::Delete,
            Self::Clear(_) => Operation::Other,
            _ if self.right() == Right::Read => Operation::Get,
            _ => Operation::Update,
        }
    }

    /// Has any version that it expects fail to match. No key has version zero.
    pub(crate) fn spoil_versions(&mut self) {
        match self {
            Self::Put { condition: Condition::Version(version), .. }
            | Self::Delete { condition: Condition::Version(version), .. } => *version = 0.into(),
            Self::Edit { edit, .. } if edit.expected.is_some() => edit.expected = Some(0.into()),
            _ => {}
        }
    }
}

/// The memory of a value that was read: the store reads up to a quarter more, in whole sectors.
#[inline]
pub(crate) fn weight(value_bytes: usize) -> usize {
    value_bytes + value_bytes / 4 + 2048
}

/// The memory to give the next read, after one that took `seen`.
#[inline]
pub(crate) fn expect(expected: usize, seen: usize) -> usize {
    (expected - expected / 8).max(seen).max(LEAST_READ_BYTES)
}

/// The item is a parameter only so that the pipeline can be tested without a store.
pub(crate) enum Outcome<V = Item> {
    /// A delete or a clear took effect, or there was nothing to do.
    Done,
    /// A value's new version and length.
    Stored(Version, usize),
    Found {
        key: Bytes,
        value: V,
    },
    /// As `Found`, and the client has won the right to replace it. So it cannot be read again.
    Won(V),
    /// A counter's new value.
    Counted(u64, V),
    /// The key has no value, and the command needs one.
    Absent,
    /// The key has a value that the command's condition does not allow.
    Conflict,
    /// The key's value is no counter.
    NotANumber,
    Failed(Failure),
    /// Nothing was done, because the command needs this much memory.
    Needs(Box<Command>, usize),
}

impl Outcome {
    pub(crate) fn hide_version(&mut self) {
        match self {
            Self::Stored(version, _) => *version = 0.into(),
            Self::Found { value: item, .. } | Self::Won(item) | Self::Counted(_, item) => {
                item.version = 0.into()
            }
            _ => {}
        }
    }
}

/// All that a client learns of a store error. Paths and offsets are for the log.
#[derive(Clone, Copy)]
pub(crate) enum Failure {
    Full,
    TooLarge,
    Damaged,
    Io,
    ReadOnly,
    Forbidden,
    Other,
}

impl Failure {
    pub(crate) fn message(self) -> &'static str {
        match self {
            Self::Damaged => "stored data is damaged; see the server's log",
            Self::Io => "device I/O failed; see the server's log",
            Self::ReadOnly => {
                "read-only after a device failure, or the loss of its file; see the server's log"
            }
            Self::Forbidden => "the token lacks the right",
            _ => "the store refused the request; see the server's log",
        }
    }
}
