//! Whether the store behind a connection is the one that the list of servers means.
//!
//! A store can be replaced only while its server is down. So a link reads the store's placement on
//! each new connection, and sends nothing else until that has passed this check.

use std::sync::{Mutex, MutexGuard};

use udepot_proto::command::Placed;
use udepot_proto::placement::Phase;

use crate::{Error, Result};

/// What the client knows of its servers' records.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Expected {
    /// The servers are caches, or have not been asked yet.
    Anything,
    /// No server that answered has a record.
    Unplaced {
        /// Whether a server did not answer. Its record may say that an empty store is a replacement.
        doubts_empty: bool,
    },
    /// Every store has a record with this id, at this step or a later one.
    Placed { id: u64, earliest: (u64, Phase) },
}

pub(crate) struct Identity {
    name: String,
    /// Whether the link reads from a member that may have missed a move.
    pub(super) may_lag: bool,
    state: Mutex<State>,
}

struct State {
    expected: Expected,
    /// The store's latest reply.
    seen: Option<Placed>,
    verdict: Result<()>,
    /// Whether the link must read the store's placement again before it sends anything else.
    is_due: bool,
}

impl Expected {
    /// Says why `placed` is not from the store of the server `name`.
    pub(crate) fn check(self, name: &str, placed: &Placed) -> Result<()> {
        let cause = match (self, placed.record.as_ref().map(|(_, record)| record)) {
            (Self::Anything, _) => return Ok(()),
            (Self::Unplaced { .. }, Some(record)) if record.phase != Phase::Forming => {
                "has a list of servers that this client has not read yet: try again".into()
            }
            (Self::Unplaced { doubts_empty: true }, _) if placed.is_empty => {
                "is empty and has no placement, and may be a replacement. The servers that could tell \
                 are out of reach"
                    .into()
            }
            (Self::Unplaced { .. }, _) => return Ok(()),
            (Self::Placed { .. }, None) => {
                "has no placement, so its store has been replaced. Restore the store, or give its keys up \
                 with `udepot placement accept`"
                    .into()
            }
            (Self::Placed { id, .. }, Some(record)) if record.id != id => {
                "has a store of another set of servers: check its address".into()
            }
            (Self::Placed { .. }, Some(record)) if record.name != name => {
                format!("has the store of the server {:?}: check its name and its address", record.name)
            }
            (Self::Placed { earliest, .. }, Some(record)) if record.step() < earliest => {
                "has a copy of its store from before the latest rebalance".into()
            }
            (Self::Placed { .. }, Some(_)) => return Ok(()),
        };
        Err(Error::misplaced(format!("the server {name:?} {cause}")))
    }
}

impl Identity {
    pub(crate) fn new(name: String) -> Self {
        let state =
            State { expected: Expected::Anything, seen: None, verdict: Ok(()), is_due: false };
        Self { name, may_lag: false, state: Mutex::new(state) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under the lock")
    }

    pub(crate) fn expect(&self, expected: Expected) {
        let state = &mut *self.state();
        // A store that has passed takes part in later moves, though its last reply is from before them.
        let has_passed = matches!(state.expected, Expected::Placed { .. }) && state.verdict.is_ok();
        state.expected = expected;
        state.is_due |= has_passed && self.may_lag;
        if let Some(seen) = state.seen.as_ref().filter(|_| !has_passed) {
            state.verdict = expected.check(&self.name, seen);
        }
    }

    pub(super) fn observe(&self, placed: &Placed) {
        let state = &mut *self.state();
        state.verdict = state.expected.check(&self.name, placed);
        state.seen = Some(placed.clone());
    }

    /// Whether the link must read the placement again. The caller then [observes](Self::observe) the
    /// reply, or else [falls back](Self::judge_last_reply).
    pub(super) fn take_due(&self) -> bool {
        self.may_lag && std::mem::take(&mut self.state().is_due)
    }

    pub(super) fn judge_last_reply(&self) {
        let state = &mut *self.state();
        if let Some(seen) = &state.seen {
            state.verdict = state.expected.check(&self.name, seen);
        }
    }

    pub(super) fn verdict(&self) -> Result<()> {
        self.state().verdict.clone()
    }
}
