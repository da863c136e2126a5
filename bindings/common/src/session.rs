//! What all handles of one opening or connection share: whether it is still open, its pools
//! and what is held of it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use once_cell::race::OnceBox;
use udepot_io::Process;
use udepot_types::sync::{Mutex, RwLock};

use crate::backend::Backend;
use crate::backend::Either::{Local, Remote};
use crate::{Error, Kind, Result, Setting, options};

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
    /// What a child connects with. An embedded store has none, since its file is locked by the parent.
    dial: Option<Dial>,
    /// Whether a child must not connect, because the session was closed before the fork or after it.
    is_closed: AtomicBool,
    /// In a child, the session that has taken the place of this one. It is set without a lock, which
    /// the fork could have copied while another thread held it.
    successor: OnceBox<Arc<Session>>,
}

/// The addresses and the options of a connection.
#[derive(Clone)]
pub(crate) struct Dial {
    pub(crate) addresses: String,
    pub(crate) settings: Vec<Setting>,
}

struct Open {
    root: Arc<Backend>,
    /// Finding an embedded store's pool takes the lock of its log, so that is done once.
    pools: HashMap<String, Arc<Backend>>,
    /// Each would keep the threads and the connections alive after closing.
    held: Vec<Weak<dyn Release>>,
}

impl Session {
    pub(crate) fn embedded(store: udepot_core::BlockingStore) -> Arc<Self> {
        Self::new(Local(store), None)
    }

    pub(crate) fn connect(dial: Dial) -> Result<Arc<Self>> {
        Ok(Self::new(Remote(options::connect(&dial.addresses, &dial.settings)?), Some(dial)))
    }

    fn new(root: Backend, dial: Option<Dial>) -> Arc<Self> {
        let open = Open { root: Arc::new(root), pools: HashMap::default(), held: Vec::new() };
        let (is_closed, successor) = Default::default();
        Arc::new(Self {
            open: RwLock::new(Some(open)),
            process: Process::current(),
            dial,
            is_closed,
            successor,
        })
    }

    /// The session that serves this one's handles in the calling process. The first call in a child
    /// connects again.
    #[inline]
    pub(crate) fn current(self: &Arc<Self>) -> Result<&Arc<Self>> {
        match &self.dial {
            Some(dial) if self.is_inherited() => self.reconnect(dial),
            _ => Ok(self),
        }
    }

    #[cold]
    fn reconnect(&self, dial: &Dial) -> Result<&Arc<Self>> {
        if self.is_closed.load(Relaxed) {
            return Err(Error::closed("store"));
        }
        self.successor.get_or_try_init(|| Self::connect(dial.clone()).map(Box::new))?.current()
    }

    pub(crate) fn is_inherited(&self) -> bool {
        self.process != Process::current()
    }

    /// A handle on the pool that has this name now.
    #[inline]
    pub(crate) fn pool(&self, name: &str) -> Result<Arc<Backend>> {
        if self.is_inherited() {
            let message = "this was opened before a fork: open it again in this process";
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
        self.is_closed.store(true, Relaxed);
        if self.is_inherited() {
            return self.successor.get().map_or(Ok(()), |successor| successor.close());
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
