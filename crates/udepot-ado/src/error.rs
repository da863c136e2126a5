//! The one error type.

use std::sync::Arc;
use std::time::Duration;

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. It has changed nothing, except after [`udepot_core::Error::Io`].
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store failed or refused.
    #[error(transparent)]
    Store(#[from] udepot_core::Error),
    /// The pool has no plugin, none of that name, or one that this program cannot run.
    #[error("{cause}")]
    #[non_exhaustive]
    NoSuchPlugin {
        /// Which of these.
        cause: String,
    },
    /// A module, a name, an option or a handle is not acceptable.
    #[error("{cause}")]
    #[non_exhaustive]
    InvalidArgument {
        /// Why not.
        cause: String,
    },
    /// A module or a request is too long.
    #[error("the {what} has {bytes} bytes, and the limit is {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// Which.
        what: &'static str,
        /// Its length.
        bytes: u64,
        /// The longest that is allowed.
        limit: u64,
    },
    /// A plugin turned the request down.
    #[error("the plugin {plugin:?} refuses: {message}")]
    #[non_exhaustive]
    Refused {
        /// Its name.
        plugin: Arc<str>,
        /// Its own words, up to 1,024 bytes, with no control character.
        message: String,
    },
    /// A plugin was stopped.
    #[error("the plugin {plugin:?} was stopped: {cause}")]
    #[non_exhaustive]
    Stopped {
        /// Its name.
        plugin: Arc<str>,
        /// Why.
        cause: Stop,
    },
    /// Other writers changed its keys on every try, until the time limit. Another try may succeed.
    #[error("other writers kept changing the keys that the plugin read: try again")]
    Conflict,
    /// Plugins have too much to do. Another try may succeed.
    #[error("{cause}: try again")]
    #[non_exhaustive]
    Overloaded {
        /// What has run out.
        cause: &'static str,
    },
}

/// Why a plugin was stopped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Stop {
    /// It trapped or panicked.
    #[error("it failed: {message}")]
    #[non_exhaustive]
    Trap {
        /// What it or the engine said.
        message: String,
    },
    /// It ran for too long.
    #[error("it ran for more than its {limit:?}")]
    #[non_exhaustive]
    Time {
        /// The longest that is allowed.
        limit: Duration,
    },
    /// It needed too much memory.
    #[error("it needs more than its {limit_bytes} bytes of memory")]
    #[non_exhaustive]
    Memory {
        /// The most that is allowed.
        limit_bytes: u64,
    },
    /// It made a call that is not allowed, or passed another limit.
    #[error("{cause}")]
    #[non_exhaustive]
    Call {
        /// Which.
        cause: String,
    },
}

/// Why a run ended early. The layer that ran is named later.
#[derive(Debug)]
pub(crate) enum Halt {
    Error(Error),
    Refused(String),
    Stopped(Stop),
    /// A large value changed while it was being read.
    Changed,
    /// It is to start over on the plugins' threads.
    #[cfg_attr(not(feature = "wasm"), allow(dead_code))]
    Long,
}

impl<T: Into<Error>> From<T> for Halt {
    fn from(error: T) -> Self {
        Self::Error(error.into())
    }
}

impl Halt {
    pub(crate) fn call(cause: impl Into<String>) -> Self {
        Self::Stopped(Stop::Call { cause: cause.into() })
    }

    pub(crate) fn trap(message: &[u8]) -> Self {
        Self::Stopped(Stop::Trap { message: as_text(message) })
    }

    /// Refuses a call that has more of something than is allowed.
    pub(crate) fn check(what: &str, count: u64, limit: usize) -> Result<usize, Self> {
        if count <= limit as u64 {
            return Ok(count as usize);
        }
        Err(Self::call(format!("{what} would be {count}, and the limit is {limit}")))
    }

    pub(crate) fn of(self, plugin: &Arc<str>) -> Error {
        match self {
            Self::Error(error) => error,
            Self::Refused(message) => Error::Refused { plugin: plugin.clone(), message },
            Self::Stopped(cause) => Error::Stopped { plugin: plugin.clone(), cause },
            Self::Changed | Self::Long => Error::Conflict,
        }
    }
}

impl Error {
    pub(crate) fn invalid(cause: impl Into<String>) -> Self {
        Self::InvalidArgument { cause: cause.into() }
    }

    pub(crate) fn check_length(what: &'static str, bytes: usize, limit: usize) -> Result<()> {
        let (bytes, limit) = (bytes as u64, limit as u64);
        if bytes > limit { Err(Self::TooLarge { what, bytes, limit }) } else { Ok(()) }
    }
}

/// A plugin's words, fit for a log or a terminal.
pub(crate) fn as_text(message: &[u8]) -> String {
    String::from_utf8_lossy(&message[..message.len().min(1024)]).replace(char::is_control, " ")
}
