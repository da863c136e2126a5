//! What all handles of one opening or connection share: whether it is still open, its pools
//! and what is held of it.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use udepot_io::Process;
use udepot_types::sync::{Mutex, RwLock};

use crate::backend::Backend;
use crate::backend::Either::{Local, Remote};
use crate::{Error, Kind, Result};

/// What holds on to a part of the store until it is closed: a scan, a snapshot or a transaction.
pub(crate) trait Release: Send + Sync {
    fn release(&self);
}

impl<T: Send> Release for Mutex<Option<T>> {
    fn release(&self) {
        self.lock().take();
    }
}

pub(crate) struct Session {
    open: RwLock<Option<Open>>,
    /// After a fork the child has none of the store's threads, and shares its descriptors. It may
    /// touch nothing, not even to clean up.
    process: Process,
}

struct Open {
    root: Arc<Backend>,
    /// Finding an embedded store's pool takes the lock of its log, so that is done once.
    pools: HashMap<String, Arc<Backend>>,
    /// Each would keep the threads and the connections alive after closing.
    held: Vec<Weak<dyn Release>>,
}

impl Session {
    pub(crate) fn new(root: Backend) -> Self {
        let open = Open { root: Arc::new(root), pools: HashMap::default(), held: Vec::new() };
        Self { open: RwLock::new(Some(open)), process: Process::current() }
    }

    pub(crate) fn is_inherited(&self) -> bool {
        self.process != Process::current()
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

    /// Has `held` released when the store closes.
    pub(crate) fn watch(&self, held: Weak<dyn Release>) -> Result<()> {
        let mut open = self.open.write();
        let Some(Open { held: all, .. }) = &mut *open else { return Err(Error::closed("store")) };
        if all.len() == all.capacity() {
            all.retain(|one| one.strong_count() > 0);
            all.reserve(all.len());
        }
        all.push(held);
        Ok(())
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
        for held in open.iter().flat_map(|open| &open.held).filter_map(Weak::upgrade) {
            held.release();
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
