//! What a client can ask for. Keys and values are slices of the input, not copies.

use bytes::{Buf, Bytes};

use super::binary::Packet;
use super::meta::Meta;
use super::words::{number, split};

/// One well-formed command.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Request {
    /// `get`, `gets`, `gat` or `gats`.
    #[non_exhaustive]
    Get {
        /// At least one key, unless they are to be touched.
        keys: Keys,
        /// Whether the reply carries CAS tokens, as for `gets`.
        with_cas: bool,
        /// The expiry that each is to be given.
        touch: Option<Exptime>,
    },
    /// `set`, `add`, `replace`, `append`, `prepend` or `cas`.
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
    /// `stats`.
    Stats(Topic),
    /// `incr` or `decr`.
    #[non_exhaustive]
    Count {
        /// The counter's key.
        key: Bytes,
        /// By how much.
        delta: u64,
        /// Whether it is `decr`.
        is_down: bool,
        /// Whether the client expects no reply.
        noreply: bool,
    },
    /// `touch`.
    #[non_exhaustive]
    Touch {
        /// The key.
        key: Bytes,
        /// Its new expiry.
        exptime: Exptime,
        /// Whether the client expects no reply.
        noreply: bool,
    },
    /// `flush_all`.
    #[non_exhaustive]
    Flush {
        /// When, or `None` for at once.
        at: Option<Exptime>,
        /// Whether the client expects no reply.
        noreply: bool,
    },
    /// `verbosity`.
    #[non_exhaustive]
    Verbosity {
        /// Whether the client expects no reply.
        noreply: bool,
    },
    /// `shutdown`.
    #[non_exhaustive]
    Shutdown {
        /// Whether it has no argument, or `graceful`.
        is_valid: bool,
    },
    /// `refresh_certs`.
    RefreshCertificates,
    /// `mn`.
    Noop,
    /// Any other meta command.
    Meta(Meta),
    /// A packet of the binary protocol.
    Binary(Packet),
    /// `quit`. Nothing is decoded after it.
    Quit,
}

/// What `stats` is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Topic {
    /// No argument.
    General,
    /// `settings`.
    Settings,
    /// `items`.
    Items,
    /// `slabs`.
    Slabs,
    /// `sizes`.
    Sizes,
    /// `reset`.
    Reset,
    /// `detail on` or `detail off`.
    Detail(bool),
    /// `detail dump`.
    DetailDump,
    /// `detail` with anything else.
    BadDetail,
    /// Anything else.
    Unknown,
}

impl Topic {
    pub(super) fn parse(arguments: &[u8]) -> Self {
        let mut words = split(arguments);
        match (words.next(), words.next()) {
            (None, _) => Self::General,
            (Some(b"settings"), _) => Self::Settings,
            (Some(b"items"), _) => Self::Items,
            (Some(b"slabs"), _) => Self::Slabs,
            (Some(b"sizes"), _) => Self::Sizes,
            (Some(b"reset"), _) => Self::Reset,
            (Some(b"detail"), Some(word @ (b"on" | b"off"))) => Self::Detail(word == b"on"),
            (Some(b"detail"), Some(b"dump")) => Self::DetailDump,
            (Some(b"detail"), _) => Self::BadDetail,
            _ => Self::Unknown,
        }
    }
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
    /// Add to the end of the key's value.
    Append,
    /// Add to its start.
    Prepend,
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

    pub(super) fn parse(word: &[u8]) -> Option<Self> {
        number(word).map(Self::from_wire)
    }

    /// As the time of a flush, for which zero is now.
    pub(super) fn or_now(self) -> Option<Self> {
        (!matches!(self, Self::Never | Self::At(0))).then_some(self)
    }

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
