//! From the errors of the store and of plugins to the faults that clients see.

use std::cell::Cell;
use std::fmt::Display;
use std::time::{Duration, Instant};

use udepot_core::{Error, Shortage};
use udepot_proto::command::{Code, Fault, Reply};

use super::budget::Needs;
use super::data::Data;
use crate::counters::{Counter, WorkerCounters};

/// A failing device fails every request, so a worker logs at most one failure in this time.
const LOG_INTERVAL: Duration = Duration::from_secs(1);

pub(super) type Attempt = Result<Reply<Data>, Stop>;

/// Why a command gave no reply.
pub(super) enum Stop {
    Store(Error),
    Plugin(udepot_ado::Error),
    Fault(Fault),
    Needs(Needs),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

impl From<udepot_ado::Error> for Stop {
    fn from(error: udepot_ado::Error) -> Self {
        match error {
            udepot_ado::Error::Store(error) => Self::Store(error),
            error => Self::Plugin(error),
        }
    }
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<Needs> for Stop {
    fn from(needs: Needs) -> Self {
        Self::Needs(needs)
    }
}

/// All that a client learns of a failure whose cause has paths and offsets, which are for the log.
pub(crate) fn hidden_message(code: Code) -> &'static str {
    match code {
        Code::Damaged => "stored data is damaged; see the server's log",
        Code::Io => "device I/O failed; see the server's log",
        Code::ReadOnly => {
            "read-only after a device failure, or the loss of its file; see the server's log"
        }
        Code::Unavailable => "the cluster has no leader or no majority; nothing was done",
        Code::InDoubt => "the leader was lost; the write may or may not have happened",
        Code::Misplaced | Code::Arriving => "the key belongs to another server, or is being moved",
        _ => "the store refused the request; see the server's log",
    }
}

/// Makes one worker's faults, and logs and counts them.
pub(super) struct Faults {
    counters: WorkerCounters,
    last_logged: Cell<Option<Instant>>,
}

impl Faults {
    pub(super) fn new(counters: WorkerCounters) -> Self {
        Self { counters, last_logged: Cell::new(None) }
    }

    #[cold]
    pub(super) fn of_store(&self, error: &Error) -> Fault {
        let hidden = |code| {
            self.log(error);
            self.count(Fault::new(code, hidden_message(code)))
        };
        let code = match *error {
            Error::ConditionFailed { current, position, .. } => {
                let fault = Fault::new(Code::ConditionFailed, error.to_string());
                return self.count(Fault { current, position: position as u32, ..fault });
            }
            Error::Full { cause: Shortage::Quota, .. } => Code::Quota,
            Error::Full { .. } => {
                self.log(error);
                self.counters.own().add(Counter::RefusedWrites, 1);
                Code::Full
            }
            Error::TooLarge { .. } | Error::TooMany { .. } => Code::TooLarge,
            Error::OutOfRange { .. } => Code::OutOfRange,
            Error::NoSuchPool { .. } => Code::NoSuchPool,
            Error::PoolExists { .. } => Code::PoolExists,
            Error::Interrupted { .. } => Code::Interrupted,
            Error::TooManyScans { .. } => {
                self.counters.own().add(Counter::RefusedScans, 1);
                Code::Overloaded
            }
            Error::TooManyOpen { .. } => {
                self.counters.own().add(Counter::RefusedViews, 1);
                Code::Overloaded
            }
            Error::Overloaded { .. } => Code::Overloaded,
            Error::NotLeader => return self.count(udepot_replica::unavailable()),
            Error::ReadOnly { ref cause, .. } if matches!(**cause, Error::InDoubt) => {
                return self.count(udepot_replica::unavailable());
            }
            Error::InDoubt => {
                return self.count(Fault::new(Code::InDoubt, hidden_message(Code::InDoubt)));
            }
            Error::Conflict => Code::Conflict,
            Error::NotOrdered { .. } => Code::NotOrdered,
            Error::InvalidArgument { .. } => Code::Invalid,
            Error::Damaged { .. } => return hidden(Code::Damaged),
            Error::Io { .. } => return hidden(Code::Io),
            Error::ReadOnly { .. } => return hidden(Code::ReadOnly),
            _ => return hidden(Code::Internal),
        };
        self.count(Fault::new(code, error.to_string()))
    }

    #[cold]
    pub(super) fn of_plugin(&self, error: &udepot_ado::Error) -> Fault {
        use udepot_ado::Error;
        let code = match error {
            Error::NoSuchPlugin { .. } => Code::NoSuchPlugin,
            Error::InvalidArgument { .. } => Code::Invalid,
            Error::TooLarge { .. } => Code::TooLarge,
            Error::Refused { .. } => Code::PluginRefused,
            Error::Stopped { .. } => {
                self.log(error);
                Code::PluginStopped
            }
            Error::Conflict => Code::Interrupted,
            Error::Overloaded { .. } => Code::Overloaded,
            _ => Code::Internal,
        };
        self.count(Fault::new(code, error.to_string()))
    }

    pub(super) fn count(&self, fault: Fault) -> Fault {
        self.counters.own().latencies.note_fault(fault.code);
        fault
    }

    pub(super) fn log(&self, error: &impl Display) {
        if self.last_logged.get().is_none_or(|logged| logged.elapsed() >= LOG_INTERVAL) {
            self.last_logged.set(Some(Instant::now()));
            // The debug form of a string has its control characters escaped.
            tracing::warn!(error = ?error.to_string(), "a request failed");
        }
    }
}
