//! Going through a pool.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::session::Session;
use crate::{Error, Result, Value};

/// A key, and its value if values were asked for.
type Found = (Vec<u8>, Option<Value>);
pub(crate) type Items = Box<dyn Iterator<Item = Result<Found>> + Send>;

enum State {
    Running(Items),
    Ended,
    Closed,
}

/// A scan that any thread may advance or close.
pub struct Scan {
    session: Arc<Session>,
    state: Mutex<State>,
}

impl Scan {
    pub(crate) fn new(session: Arc<Session>, items: Items) -> Self {
        Self { session, state: Mutex::new(State::Running(items)) }
    }

    /// The next key, with its value if the scan has values. After damage, the rest follow.
    pub fn next(&self) -> Result<Option<Found>> {
        self.session.pool("").inspect_err(|_| self.close())?;
        let mut state = self.state.lock();
        let found = match &mut *state {
            State::Running(items) => items.next(),
            State::Ended => None,
            State::Closed => return Err(Error::closed("scan")),
        };
        if found.is_none() {
            *state = State::Ended;
        }
        found.transpose()
    }

    /// Gives up its place among the store's open scans.
    pub fn close(&self) {
        if !self.session.is_inherited() {
            *self.state.lock() = State::Closed;
        }
    }
}

impl Drop for Scan {
    fn drop(&mut self) {
        if self.session.is_inherited() {
            std::mem::forget(std::mem::replace(self.state.get_mut(), State::Closed));
        }
    }
}
