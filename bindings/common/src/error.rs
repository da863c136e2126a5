//! One set of causes, for the errors of the store, those of the client, and panics.

use std::any::Any;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::errno::Errno;

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A cause. Java and Python find their exception by its name, and `docs/bindings.md` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Kind {
    ConditionFailed,
    Full,
    TooLarge,
    InvalidArgument,
    NoSuchPool,
    PoolExists,
    Interrupted,
    Overloaded,
    Damaged,
    Device,
    ReadOnly,
    Closed,
    Locked,
    NoSuchStore,
    CannotOpen,
    Unauthenticated,
    Forbidden,
    Unreachable,
    TimedOut,
    Uncertain,
    Internal,
    Conflict,
    NotOrdered,
}

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// For programs.
    pub kind: Kind,
    /// For people.
    pub message: String,
    /// After a failed condition, the key's version. Zero is absent.
    pub current: u64,
    /// And in a batch, how many operations come before that one.
    pub position: usize,
}

impl Error {
    /// An error that is no failed condition.
    pub fn new(kind: Kind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), current: 0, position: 0 }
    }

    /// An argument is not allowed.
    pub fn invalid(message: impl ToString) -> Self {
        Self::new(Kind::InvalidArgument, message)
    }

    pub(crate) fn closed(what: &str) -> Self {
        Self::new(Kind::Closed, format!("the {what} is closed"))
    }

    /// Here the operating system's refusal is about the path, unless it names the device.
    pub(crate) fn of_opening(error: udepot_core::Error) -> Self {
        let udepot_core::Error::Io { cause, .. } = &error else { return error.into() };
        let kind = match cause.kind() {
            ErrorKind::WouldBlock => return error.into(),
            ErrorKind::NotFound => Kind::NoSuchStore,
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Kind::Full,
            _ if cause.raw_os_error() == Some(Errno::EIO as i32) => Kind::Device,
            _ => Kind::CannotOpen,
        };
        Self::new(kind, error)
    }

    /// What a panic becomes.
    pub fn of_panic(payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Self::new(Kind::Internal, format!("this is a bug in uDepot: {text}"))
    }
}

/// Runs `body`, and gives an error in place of a panic.
#[inline]
pub fn guard<T, E: From<Error>>(body: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    catch_unwind(AssertUnwindSafe(body))
        .unwrap_or_else(|payload| Err(Error::of_panic(&*payload).into()))
}

impl From<udepot_core::Error> for Error {
    fn from(error: udepot_core::Error) -> Self {
        use udepot_core::Error as E;
        let kind = match error {
            E::ConditionFailed { current, position, .. } => {
                let current = current.unwrap_or_default().into();
                return Self { current, position, ..Self::new(Kind::ConditionFailed, error) };
            }
            E::Full { .. } => Kind::Full,
            E::TooLarge { .. } | E::TooMany { .. } => Kind::TooLarge,
            E::InvalidArgument { .. } | E::OutOfRange { .. } => Kind::InvalidArgument,
            E::NoSuchPool { .. } => Kind::NoSuchPool,
            E::PoolExists { .. } => Kind::PoolExists,
            E::Interrupted { .. } => Kind::Interrupted,
            E::Overloaded { .. } | E::TooManyScans { .. } | E::TooManyOpen { .. } => {
                Kind::Overloaded
            }
            E::Conflict => Kind::Conflict,
            E::NotOrdered { .. } => Kind::NotOrdered,
            E::Damaged { .. } | E::Truncated { .. } => Kind::Damaged,
            // The system has refused a thread, so nothing was begun.
            E::Io { action, ref cause, .. }
                if action.starts_with("start") && cause.kind() == ErrorKind::WouldBlock =>
            {
                Kind::Overloaded
            }
            E::Io { .. } => Kind::Device,
            E::ReadOnly { .. } | E::FileLost { .. } | E::OpenedReadOnly => Kind::ReadOnly,
            E::Closed | E::DriverStopped => Kind::Closed,
            E::Locked { .. } => Kind::Locked,
            E::NotFound { .. } => Kind::NoSuchStore,
            E::AlreadyExists { .. }
            | E::NotAStore { .. }
            | E::WrongMode { .. }
            | E::NotACache { .. }
            | E::NotAMember { .. }
            | E::NotFormatted { .. }
            | E::MissingDevice { .. }
            | E::ForeignDevice { .. }
            | E::NewerFormat { .. }
            | E::MemoryLimit { .. }
            | E::Unfinished { .. } => Kind::CannotOpen,
            _ => Kind::Internal,
        };
        Self::new(kind, error)
    }
}

impl From<udepot_client::Error> for Error {
    fn from(error: udepot_client::Error) -> Self {
        use udepot_client::Error as E;
        let kind = match error {
            E::ConditionFailed { current, position, .. } => {
                let current = current.unwrap_or_default().into();
                return Self { current, position, ..Self::new(Kind::ConditionFailed, error) };
            }
            E::Full { .. } => Kind::Full,
            E::TooLarge { .. } => Kind::TooLarge,
            E::InvalidArgument { .. } | E::OutOfRange { .. } => Kind::InvalidArgument,
            E::NoSuchPool { .. } => Kind::NoSuchPool,
            E::PoolExists { .. } => Kind::PoolExists,
            E::Interrupted { .. } => Kind::Interrupted,
            E::Overloaded { .. } => Kind::Overloaded,
            E::Conflict => Kind::Conflict,
            E::NotOrdered { .. } => Kind::NotOrdered,
            E::Damaged { .. } => Kind::Damaged,
            E::Io { .. } => Kind::Device,
            E::ReadOnly { .. } => Kind::ReadOnly,
            E::Misplaced { .. } => Kind::InvalidArgument,
            E::Closed => Kind::Closed,
            E::Unauthenticated { .. } => Kind::Unauthenticated,
            E::Forbidden { .. } => Kind::Forbidden,
            E::Unreachable { .. } | E::Protocol { .. } | E::Unavailable { .. } => Kind::Unreachable,
            E::TimedOut { .. } => Kind::TimedOut,
            E::Uncertain { .. } | E::Restarted { .. } => Kind::Uncertain,
            _ => Kind::Internal,
        };
        Self::new(kind, error)
    }
}
