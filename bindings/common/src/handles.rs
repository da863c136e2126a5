//! Numbers that stand for objects. None is used twice, so one that was closed, or made up, gives
//! an error where a pointer would give a crash.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use once_cell::race::OnceBox;
use udepot_io::Process;
use udepot_types::sync::RwLock;

use crate::{Error, Kind, Result};

const MAX_HANDLES: usize = 1 << 20;

/// All tables share it, so that a scan's number is no store's.
static NEXT: AtomicU64 = AtomicU64::new(1);

/// A table of up to 1,048,576 objects.
pub struct Handles<T> {
    what: &'static str,
    first: OnceBox<Table<T>>,
}

/// Each process has its own, since a fork may copy the lock while another thread holds it.
struct Table<T> {
    process: Process,
    objects: RwLock<BTreeMap<u64, Arc<T>>>,
    next: OnceBox<Self>,
}

impl<T> Handles<T> {
    /// `what` names the objects in errors.
    pub const fn new(what: &'static str) -> Self {
        Self { what, first: OnceBox::new() }
    }

    #[inline]
    fn objects(&self) -> &RwLock<BTreeMap<u64, Arc<T>>> {
        let (process, mut link) = (Process::current(), &self.first);
        loop {
            let table = link.get_or_init(|| {
                Box::new(Table { process, objects: RwLock::default(), next: OnceBox::new() })
            });
            if table.process == process {
                return &table.objects;
            }
            link = &table.next;
        }
    }

    #[cold]
    fn void(&self) -> Error {
        match self.first.get() {
            Some(table) if table.process != Process::current() => {
                Error::closed(&format!("{} was made before a fork, or", self.what))
            }
            _ => Error::closed(self.what),
        }
    }

    /// Keeps the object, and gives its number, which is never zero.
    pub fn insert(&self, object: T) -> Result<u64> {
        let mut objects = self.objects().write();
        if objects.len() == MAX_HANDLES {
            let message = format!("{MAX_HANDLES} handles are open already: close some");
            return Err(Error::new(Kind::Overloaded, message));
        }
        let id = NEXT.fetch_add(1, Relaxed);
        objects.insert(id, Arc::new(object));
        Ok(id)
    }

    /// The object, which then lives until the caller is done with it.
    #[inline]
    pub fn get(&self, id: u64) -> Result<Arc<T>> {
        self.objects().read().get(&id).cloned().ok_or_else(|| self.void())
    }

    /// The same, and the number is void from then on.
    pub fn remove(&self, id: u64) -> Result<Arc<T>> {
        self.objects().write().remove(&id).ok_or_else(|| self.void())
    }
}
