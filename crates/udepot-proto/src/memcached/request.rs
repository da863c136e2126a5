//! What a client can ask for. Keys and values are slices of the input, not copies.

use bytes::{Buf, Bytes};

/// One well-formed command.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Request {
    /// `get` or `gets`.
    #[non_exhaustive]
    Get {
        /// At least one key.
        keys: Keys,
        /// Whether the reply carries CAS tokens, as for `gets`.
        with_cas: bool,
    },
    /// `set`, `add`, `replace` or `cas`.
    Store(Item),
    /// `delete`.
    #[non_exhaustive]
    Delete {
        /// The key to delete.
        key: Bytes,
        /// Whether the client expects no reply, even to a failure.
        noreply: bool,
    },
    /// `version`.
    Version,
    /// `stats`, with no argument.
    Stats,
    /// `quit`. Nothing is decoded after it.
    Quit,
}

/// An item to store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Item {
    /// When to store it.
    pub mode: StoreMode,
    /// Its key.
    pub key: Bytes,
    /// The client's own bits, which a `get` gives back.
    pub flags: u32,
    /// When it expires.
    pub exptime: Exptime,
    /// Its value, without the terminator.
    pub value: Bytes,
    /// Whether the client expects no reply, even to a failure.
    pub noreply: bool,
}

/// Which storage command carried an [`Item`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreMode {
    /// Always store.
    Set,
    /// Store if the key is absent.
    Add,
    /// Store if the key is present.
    Replace,
    /// Store if the key has this CAS token.
    Cas(u64),
}

/// When an item expires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exptime {
    /// It does not.
    Never,
    /// This many seconds from now.
    After(u64),
    /// At this Unix time, in seconds. A negative exptime is `At(0)`.
    At(u64),
}

impl Exptime {
    const LONGEST_RELATIVE_SECONDS: i64 = 30 * 24 * 60 * 60;

    pub(super) fn from_wire(seconds: i64) -> Self {
        match seconds {
            ..0 => Self::At(0),
            0 => Self::Never,
            1..=Self::LONGEST_RELATIVE_SECONDS => Self::After(seconds.unsigned_abs()),
            _ => Self::At(seconds.unsigned_abs()),
        }
    }
}

/// The keys of a `get`, in order. They stay in the line that carried them, so a long list costs
/// no allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keys(pub(super) Bytes);

impl Iterator for Keys {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        let start = self.0.iter().position(|&byte| byte != b' ')?;
        self.0.advance(start);
        let len = memchr::memchr(b' ', &self.0).unwrap_or(self.0.len());
        Some(self.0.split_to(len))
    }
}
