//! All that a client learns of a store's error. Paths and offsets are for the log.

use udepot_core::{Error, Shortage};
use udepot_proto::command::{Code, Fault};

use super::{Executor, Failure};
use crate::counters::Counter;

impl Executor {
    #[cold]
    pub(super) fn fault(&self, error: &Error) -> Fault {
        let hidden = |code, failure: Failure| {
            self.log(error);
            Fault::new(code, failure.message())
        };
        let code = match *error {
            Error::ConditionFailed { current, position, .. } => {
                let fault = Fault::new(Code::ConditionFailed, error.to_string());
                return Fault { current, position: position as u32, ..fault };
            }
            Error::Full { cause: Shortage::Quota, .. } => Code::Quota,
            Error::Full { .. } => {
                self.log(error);
                self.tally().add(Counter::RefusedWrites, 1);
                Code::Full
            }
            Error::TooLarge { .. } | Error::TooMany { .. } => Code::TooLarge,
            Error::OutOfRange { .. } => Code::OutOfRange,
            Error::NoSuchPool { .. } => Code::NoSuchPool,
            Error::PoolExists { .. } => Code::PoolExists,
            Error::Interrupted { .. } => Code::Interrupted,
            Error::TooManyScans { .. } => {
                self.tally().add(Counter::RefusedScans, 1);
                Code::Overloaded
            }
            Error::Overloaded { .. } => Code::Overloaded,
            Error::InvalidArgument { .. } => Code::Invalid,
            Error::Damaged { .. } => return hidden(Code::Damaged, Failure::Damaged),
            Error::Io { .. } => return hidden(Code::Io, Failure::Io),
            Error::ReadOnly { .. } => return hidden(Code::ReadOnly, Failure::ReadOnly),
            _ => return hidden(Code::Internal, Failure::Other),
        };
        Fault::new(code, error.to_string())
    }
}
