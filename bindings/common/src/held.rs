//! What a caller holds of a store, until it or the store is closed.

use std::sync::Arc;

use udepot_types::sync::Mutex;

use crate::session::{Release, Session};
use crate::{Error, Result};

/// Any thread may use or close it.
pub(crate) struct Held<T> {
    session: Arc<Session>,
    slot: Arc<Mutex<Option<T>>>,
    /// Its name in errors.
    what: &'static str,
}

impl<T: Send + 'static> Held<T> {
    pub(crate) fn new(session: &Arc<Session>, what: &'static str, content: T) -> Result<Self> {
        let slot = Arc::new(Mutex::new(Some(content)));
        session.watch(Arc::<Mutex<Option<T>>>::downgrade(&slot))?;
        Ok(Self { session: session.clone(), slot, what })
    }

    pub(crate) fn with<R>(&self, act: impl FnOnce(&mut T) -> R) -> Result<R> {
        self.session.pool("")?;
        self.slot.lock().as_mut().map(act).ok_or_else(|| Error::closed(self.what))
    }

    pub(crate) fn close(&self) {
        if !self.session.is_inherited() {
            self.slot.release();
        }
    }
}

impl<T> Drop for Held<T> {
    fn drop(&mut self) {
        if self.session.is_inherited() {
            std::mem::forget(self.slot.clone());
        }
    }
}
