//! How the command ends.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGINT, SIGTERM};
use udepot_core::Error;

/// `udepot --help` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Done = 0,
    Absent = 1,
    Usage = 2,
    Conflict = 3,
    Damaged = 4,
    Full = 5,
    InUse = 6,
    System = 7,
    Partial = 8,
    NoAnswer = 9,
    Denied = 10,
    Plugin = 11,
    /// As a shell reports SIGINT and SIGPIPE.
    Stopped = 130,
    ReaderGone = 141,
}

/// A failure that is the command's own, and not the store's.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub(crate) struct Failure(pub(crate) Status, pub(crate) String);

impl Status {
    pub(crate) fn of(error: &anyhow::Error) -> Self {
        if let Some(Failure(status, _)) = error.downcast_ref() {
            return *status;
        }
        let system = error.downcast_ref::<io::Error>();
        if let Some(error) = client_error(error) {
            return Self::of_client(error);
        }
        if let Some(error) = error.downcast_ref() {
            return Self::of_plugins(error);
        }
        match error.downcast_ref().or_else(|| system?.get_ref()?.downcast_ref()) {
            Some(error) => Self::of_store(error),
            None => system.map_or(Self::System, Self::of_system),
        }
    }

    fn of_system(error: &io::Error) -> Self {
        match error.kind() {
            ErrorKind::BrokenPipe => Self::ReaderGone,
            ErrorKind::NotFound
            | ErrorKind::InvalidInput
            | ErrorKind::IsADirectory
            | ErrorKind::NotADirectory => Self::Usage,
            _ => Self::System,
        }
    }

    fn of_client(error: &udepot_client::Error) -> Self {
        use udepot_client::Error::*;
        match error {
            NoSuchPool { .. } | NoSuchPlugin { .. } => Self::Absent,
            PluginRefused { .. } | PluginStopped { .. } => Self::Plugin,
            InvalidArgument { .. }
            | NotOrdered { .. }
            | TooLarge { .. }
            | Protocol { .. }
            | Misplaced { .. } => Self::Usage,
            ConditionFailed { .. } | PoolExists { .. } => Self::Conflict,
            Damaged { .. } => Self::Damaged,
            Full { .. } => Self::Full,
            Unreachable { .. }
            | TimedOut { .. }
            | Uncertain { .. }
            | Restarted { .. }
            | Interrupted { .. }
            | Conflict
            | Unavailable { .. }
            | Overloaded { .. } => Self::NoAnswer,
            Unauthenticated { .. } | Forbidden { .. } => Self::Denied,
            _ => Self::System,
        }
    }

    fn of_plugins(error: &udepot_ado::Error) -> Self {
        use udepot_ado::Error::*;
        match error {
            Store(error) => Self::of_store(error),
            NoSuchPlugin { .. } => Self::Absent,
            InvalidArgument { .. } | TooLarge { .. } => Self::Usage,
            Refused { .. } | Stopped { .. } => Self::Plugin,
            Conflict | Overloaded { .. } => Self::NoAnswer,
            _ => Self::System,
        }
    }

    fn of_store(error: &Error) -> Self {
        match error {
            Error::NoSuchPool { .. } => Self::Absent,
            Error::InvalidArgument { .. }
            | Error::TooLarge { .. }
            | Error::TooMany { .. }
            | Error::NotOrdered { .. }
            | Error::NotFound { .. }
            | Error::NotAStore { .. }
            | Error::NotFormatted { .. }
            | Error::WrongMode { .. }
            | Error::NotACache { .. }
            | Error::NotAMember { .. }
            | Error::MissingDevice { .. }
            | Error::ForeignDevice { .. }
            | Error::NewerFormat { .. } => Self::Usage,
            Error::ConditionFailed { .. }
            | Error::PoolExists { .. }
            | Error::AlreadyExists { .. } => Self::Conflict,
            Error::Damaged { .. }
            | Error::Truncated { .. }
            | Error::Unfinished { .. }
            | Error::BadBackup { .. } => Self::Damaged,
            Error::Full { .. } | Error::MemoryLimit { .. } => Self::Full,
            Error::Io { cause, .. } => Self::of_system(cause),
            Error::Locked { .. } => Self::InUse,
            Error::Interrupted { .. } | Error::Conflict | Error::Overloaded { .. } => {
                Self::NoAnswer
            }
            _ => Self::System,
        }
    }
}

fn client_error(error: &anyhow::Error) -> Option<&udepot_client::Error> {
    error.downcast_ref().or_else(|| error.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref())
}

/// Whether a server may have made the write that failed.
pub(crate) fn is_uncertain(error: &anyhow::Error) -> bool {
    matches!(client_error(error), Some(udepot_client::Error::Uncertain { .. }))
}

/// Whether the store's device has failed a request. An error of the command's own files is not one.
pub(crate) fn is_device_failure(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::Io { .. }))
        || matches!(client_error(error), Some(udepot_client::Error::Io { .. }))
}

/// Whether the store has refused a request for its size.
pub(crate) fn is_too_large(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::TooLarge { .. }))
        || matches!(client_error(error), Some(udepot_client::Error::TooLarge { .. }))
}

pub(crate) fn is_not_ordered(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::NotOrdered { .. }))
        || matches!(client_error(error), Some(udepot_client::Error::NotOrdered { .. }))
}

/// A flag that the first SIGINT or SIGTERM sets. A second ends the process, which may be waiting.
pub(crate) fn stop_flag() -> io::Result<Arc<AtomicBool>> {
    let is_stopped = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, is_stopped.clone())?;
        signal_hook::flag::register(signal, is_stopped.clone())?;
    }
    Ok(is_stopped)
}

#[test]
fn a_conflict_of_plugins_is_worth_another_try() {
    assert_eq!(Status::of_plugins(&udepot_ado::Error::Conflict) as u8, 9);
}
