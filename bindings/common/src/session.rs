//! What all handles of one opening or connection share: whether it is still open, its pools
//! and its scans.

use std::process;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use udepot_types::sync::{Mutex, RwLock};

use crate::backend::Either::{Local, Remote};
use crate::backend::{Backend, Items};
use crate::{Error, Kind, Result};

/// A scan's items, until it is closed.
pub(crate) type Cursor = Mutex<Option<Items>>;

pub(crate) struct Session {
    open: RwLock<Option<Open>>,
    /// After a fork the child has none of the store's threads, and shares its descriptors. It may
    /// touch nothing, not even to clean up.
    process: u32,
}

struct Open {
    root: Arc<Backend>,
    /// Finding an embedded store's pool takes the lock of its log, so that is done once.
    pools: HashMap<String, Arc<Backend>>,
    /// Each would keep the threads and the connections alive after closing.
    scans: Vec<Weak<Cursor>>,
}

impl Session {
    pub(crate) fn new(root: Backend) -> Self {
        let open = Open { root: Arc::new(root), pools: HashMap::default(), scans: Vec::new() };
        Self { open: RwLock::new(Some(open)), process: process::id() }
    }

    pub(crate) fn is_inherited(&self) -> bool {
        self.process != process::id()
    }

    /// A handle on the pool that has this name now.
    #[inline]
    pub(crate) fn pool(&self, name: &str) -> Result<Arc<Backend>> {
        if self.is_inherited() {
            let message = "the store was opened before a fork: open or connect in this process";
            return Err(Error::new(Kind::Closed, message));
        }
        match &*self.open.read() {
            None => return Err(Error::closed("store")),
            Some(Open { root, .. }) if name.is_empty() => return Ok(root.clone()),
            Some(Open { root, pools, .. }) => match (&**root, pools.get(name)) {
                (Remote(client), _) => return Ok(Arc::new(Remote(client.pool(name)?))),
                (_, Some(pool)) => return Ok(pool.clone()),
                (_, None) => {}
            },
        }
        self.find(name)
    }

    fn find(&self, name: &str) -> Result<Arc<Backend>> {
        let mut open = self.open.write();
        let Some(Open { root, pools, .. }) = &mut *open else { return Err(Error::closed("store")) };
        let Local(store) = &**root else { unreachable!("a client's pools are not looked up") };
        let pool = Arc::new(Local(store.pool(name)?));
        pools.insert(name.into(), pool.clone());
        Ok(pool)
    }

    /// The name may stand for another pool from now on.
    pub(crate) fn forget(&self, name: &str) {
        self.open.write().as_mut().map(|open| open.pools.remove(name));
    }

    /// Has the items dropped when the store closes.
    pub(crate) fn watch(&self, items: Items) -> Result<Arc<Cursor>> {
        let cursor = Arc::new(Mutex::new(Some(items)));
        let mut open = self.open.write();
        let Some(Open { scans, .. }) = &mut *open else { return Err(Error::closed("store")) };
        if scans.len() == scans.capacity() {
            scans.retain(|scan| scan.strong_count() > 0);
            scans.reserve(scans.len());
        }
        scans.push(Arc::downgrade(&cursor));
        Ok(cursor)
    }

    /// A call that is under way on another thread either finishes or finds the store closed.
    pub(crate) fn close(&self) -> Result<()> {
        if self.is_inherited() {
            return Ok(());
        }
        let Ok(root) = self.pool("") else { return Ok(()) };
        // Whoever else closes meanwhile must also wait until the file is released.
        let result = if let Local(store) = &*root { store.close() } else { Ok(()) };
        let open = self.open.write().take();
        for scan in open.iter().flat_map(|open| &open.scans).filter_map(Weak::upgrade) {
            scan.lock().take();
        }
        Ok(result?)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.open.get_mut().take());
        }
    }
}
