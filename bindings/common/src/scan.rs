//! Going through a pool.

use std::sync::Arc;

use crate::backend::{Found, Items};
use crate::session::{Cursor, Session};
use crate::{Error, Result};

/// A scan that any thread may advance or close.
pub struct Scan {
    session: Arc<Session>,
    cursor: Arc<Cursor>,
}

impl Scan {
    pub(crate) fn new(session: Arc<Session>, items: Items) -> Result<Self> {
        Ok(Self { cursor: session.watch(items)?, session })
    }

    /// The next key, with its value if the scan has values. After damage, the rest follow.
    pub fn next(&self) -> Result<Option<Found>> {
        self.session.pool("")?;
        let mut cursor = self.cursor.lock();
        let items = cursor.as_mut().ok_or_else(|| Error::closed("scan"))?;
        let found = items.next();
        if found.is_none() {
            *items = Box::new(std::iter::empty());
        }
        found.transpose()
    }

    /// Gives up its place among the store's open scans.
    pub fn close(&self) {
        if !self.session.is_inherited() {
            self.cursor.lock().take();
        }
    }
}

impl Drop for Scan {
    fn drop(&mut self) {
        if self.session.is_inherited() {
            std::mem::forget(self.cursor.clone());
        }
    }
}
