//! The one error type.

use std::io;
use std::sync::Arc;

use udepot_proto::command::{Code, Fault};

use crate::Version;

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
///
/// Each method lists the errors that are its own. These two sections have the errors that methods share.
///
/// # Reads
///
/// - [`Unreachable`](Self::Unreachable) or [`TimedOut`](Self::TimedOut) if the server does not answer.
/// - [`Unavailable`](Self::Unavailable) if a replicated group stays without a leader.
/// - [`Misplaced`](Self::Misplaced) if the list of servers is wrong, or a store has been replaced.
/// - [`Overloaded`](Self::Overloaded) if the server or the client has too much waiting.
/// - [`Unauthenticated`](Self::Unauthenticated) or [`Forbidden`](Self::Forbidden) if the token does
///   not allow the call.
/// - [`NoSuchPool`](Self::NoSuchPool) if the handle's pool does not exist.
/// - [`TooLarge`](Self::TooLarge) for a key beyond [`MAX_KEY_BYTES`](crate::MAX_KEY_BYTES).
/// - [`Damaged`](Self::Damaged) or [`Io`](Self::Io) if the server's device has bad data or fails.
///
/// # Writes
///
/// A write can fail as a read does, and also with these:
///
/// - [`Uncertain`](Self::Uncertain) if the write was sent and no answer came.
/// - [`Full`](Self::Full) if the store or the pool's quota has no room. A delete needs none.
/// - [`TooLarge`](Self::TooLarge) for a value or a batch that is beyond its limit.
/// - [`ReadOnly`](Self::ReadOnly) after a failure of the server's device.
///
/// A write that fails has changed nothing. The exceptions are [`Uncertain`](Self::Uncertain) and
/// [`Io`](Self::Io), after which the write may or may not have happened.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The write's [`Condition`](crate::Condition) does not hold.
    #[error("{message}")]
    #[non_exhaustive]
    ConditionFailed {
        /// The key's version, if it is present.
        current: Option<Version>,
        /// In a batch, how many operations come before the one that failed. Otherwise zero.
        position: usize,
        /// The cause, in words.
        message: String,
    },
    /// There is no room for the write. Reads and deletes still work.
    #[error("{message}")]
    #[non_exhaustive]
    Full {
        /// Whether it is the pool's quota that was reached.
        is_quota: bool,
        /// What ran out.
        message: String,
    },
    /// A key, a value, a batch or a list of keys is too long.
    #[error("{message}")]
    #[non_exhaustive]
    TooLarge {
        /// The cause.
        message: String,
    },
    /// A range does not lie within its value.
    #[error("{message}")]
    #[non_exhaustive]
    OutOfRange {
        /// The cause.
        message: String,
    },
    /// No pool has this name.
    #[error("{message}")]
    #[non_exhaustive]
    NoSuchPool {
        /// The cause.
        message: String,
    },
    /// A pool cannot be created, since one has its name.
    #[error("{message}")]
    #[non_exhaustive]
    PoolExists {
        /// The cause.
        message: String,
    },
    /// The pool has no plugin, none of that name, or one that the server cannot run.
    #[error("{message}")]
    #[non_exhaustive]
    NoSuchPlugin {
        /// The cause.
        message: String,
    },
    /// A plugin turned the request down.
    #[error("{message}")]
    #[non_exhaustive]
    PluginRefused {
        /// The cause.
        message: String,
    },
    /// A plugin trapped, or passed a limit.
    #[error("{message}")]
    #[non_exhaustive]
    PluginStopped {
        /// The cause.
        message: String,
    },
    /// A long read, a write, a scan, a snapshot or a transaction cannot go on, or an invocation kept
    /// meeting other writers. Another try may succeed.
    #[error("{message}")]
    #[non_exhaustive]
    Interrupted {
        /// The cause.
        message: String,
    },
    /// Another write has changed what the transaction has read.
    #[error("the transaction conflicts with another write")]
    Conflict,
    /// A range was asked of a pool that has no order, or whose order is still being built.
    #[error("{message}")]
    #[non_exhaustive]
    NotOrdered {
        /// The cause.
        message: String,
    },
    /// The server or the client has too much waiting. Another try may succeed.
    #[error("{message}")]
    #[non_exhaustive]
    Overloaded {
        /// The cause.
        message: String,
    },
    /// A replicated group had no leader or no majority. Nothing was done, and another try may succeed.
    #[error("{message}")]
    #[non_exhaustive]
    Unavailable {
        /// The cause.
        message: String,
    },
    /// The client's list of servers is not the one that the keys were placed by, a server has
    /// another store than it had, or a rebalance forbids the call. Nothing was done.
    #[error("{message}")]
    #[non_exhaustive]
    Misplaced {
        /// Whether the key is moving to the server that was asked, and has not arrived yet.
        is_arriving: bool,
        /// The cause.
        message: String,
    },
    /// Stored bytes fail their checksum.
    #[error("{message}")]
    #[non_exhaustive]
    Damaged {
        /// The cause.
        message: String,
    },
    /// The server or its device failed. A write may or may not have happened.
    #[error("{message}")]
    #[non_exhaustive]
    Io {
        /// The cause.
        message: String,
    },
    /// The server's device failed earlier. Reads still work.
    #[error("{message}")]
    #[non_exhaustive]
    ReadOnly {
        /// The cause.
        message: String,
    },
    /// A key or a value of a typed pool does not fit its Rust type.
    #[error("{cause}")]
    #[non_exhaustive]
    Encoding {
        /// Which key or value it is, and what is wrong with it.
        cause: String,
    },
    /// An option or an argument is not allowed.
    #[error("{message}")]
    #[non_exhaustive]
    InvalidArgument {
        /// The cause.
        message: String,
    },
    /// The token is missing, wrong or withdrawn, or TLS was refused by either end.
    #[error("{message}")]
    #[non_exhaustive]
    Unauthenticated {
        /// The cause.
        message: String,
    },
    /// The token lacks the right.
    #[error("{message}")]
    #[non_exhaustive]
    Forbidden {
        /// The cause.
        message: String,
    },
    /// The other end does not speak this protocol.
    #[error("{message}")]
    #[non_exhaustive]
    Protocol {
        /// The cause.
        message: String,
    },
    /// There was no connection to send the request on.
    #[error("cannot reach {server}: {cause}")]
    #[non_exhaustive]
    Unreachable {
        /// Its address.
        server: Arc<str>,
        /// Why the last try failed.
        cause: Arc<io::Error>,
    },
    /// The time-out passed, for a read or for a write that was never sent.
    #[error("{server} did not answer in time")]
    #[non_exhaustive]
    TimedOut {
        /// Its address.
        server: Arc<str>,
    },
    /// A write was sent, and the time-out passed, the connection broke or a group lost its leader. It
    /// may have happened, or may yet, even after a later write.
    #[error("it is not known whether {server} has made the write: {cause}")]
    #[non_exhaustive]
    Uncertain {
        /// Its address.
        server: Arc<str>,
        /// What went wrong. Its kind is [`io::ErrorKind::TimedOut`] for a time-out.
        cause: Arc<io::Error>,
    },
    /// A flush cannot vouch for writes that an earlier run of the server acknowledged.
    #[error("{server} has started again since the last flush, and may have lost the writes before")]
    #[non_exhaustive]
    Restarted {
        /// Its address.
        server: Arc<str>,
    },
    /// The Tokio runtime that the client was connected on has shut down.
    #[error("the client's runtime has shut down")]
    Closed,
}

impl Error {
    pub(crate) fn invalid(message: impl ToString) -> Self {
        Self::InvalidArgument { message: message.to_string() }
    }

    pub(crate) fn interrupted(message: &str) -> Self {
        Self::Interrupted { message: format!("{message}: start again") }
    }

    pub(crate) fn misplaced(message: String) -> Self {
        Self::Misplaced { is_arriving: false, message }
    }

    /// Whether the server was out of reach, and so did nothing.
    pub(crate) fn is_outage(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::TimedOut { .. } | Self::Unavailable { .. })
    }

    pub(crate) fn unexpected() -> Self {
        Self::Protocol { message: "the server's reply does not fit the request".into() }
    }

    pub(crate) fn of(fault: Fault) -> Self {
        Self::of_server(fault, "the server")
    }

    pub(crate) fn of_server(
        Fault { code, message, current, position }: Fault,
        server: &str,
    ) -> Self {
        // It may end up on a terminal.
        let message = message.replace(char::is_control, "\u{fffd}");
        match code {
            Code::ConditionFailed => {
                Self::ConditionFailed { current, position: position as usize, message }
            }
            Code::Full | Code::Quota => Self::Full { is_quota: code == Code::Quota, message },
            Code::Malformed | Code::Unsupported => Self::Protocol { message },
            Code::Invalid | Code::NotANumber => Self::InvalidArgument { message },
            Code::Io | Code::Internal => Self::Io { message },
            Code::TooLarge => Self::TooLarge { message },
            Code::OutOfRange => Self::OutOfRange { message },
            Code::NoSuchPool => Self::NoSuchPool { message },
            Code::PoolExists => Self::PoolExists { message },
            Code::NoSuchPlugin => Self::NoSuchPlugin { message },
            Code::PluginRefused => Self::PluginRefused { message },
            Code::PluginStopped => Self::PluginStopped { message },
            Code::Interrupted => Self::Interrupted { message },
            Code::Conflict => Self::Conflict,
            Code::NotOrdered => Self::NotOrdered { message },
            Code::Overloaded => Self::Overloaded { message },
            Code::Damaged => Self::Damaged { message },
            Code::ReadOnly => Self::ReadOnly { message },
            Code::Unauthenticated => Self::Unauthenticated { message },
            Code::Forbidden => Self::Forbidden { message },
            Code::Unavailable => Self::Unavailable { message },
            Code::Misplaced | Code::Arriving => {
                Self::Misplaced { is_arriving: code == Code::Arriving, message }
            }
            Code::InDoubt => Self::Uncertain {
                server: server.into(),
                cause: Arc::new(io::Error::other(message)),
            },
        }
    }
}

pub(crate) fn check_length(what: &str, bytes: u64, limit: u64) -> Result<()> {
    if bytes <= limit {
        Ok(())
    } else {
        Err(Error::TooLarge {
            message: format!("the {what} has {bytes} bytes, and the limit is {limit}"),
        })
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Full { .. } => io::ErrorKind::StorageFull,
            Error::Damaged { .. } => io::ErrorKind::InvalidData,
            Error::TimedOut { .. } => io::ErrorKind::TimedOut,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
