//! A worker's handles on pools, by name.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use udepot_core::LocalStore;
use udepot_proto::command::{Code, Fault};

use super::faults::Stop;

const MAX_KNOWN_POOLS: usize = 1024;

/// Finding a pool takes a lock that all workers share, and cloning a handle writes a count that
/// they share. So each worker keeps its handles, and counts references to them by itself.
pub(super) struct Pools {
    default: Rc<LocalStore>,
    named: RefCell<HashMap<Box<[u8]>, Rc<LocalStore>>>,
}

pub(super) fn text(name: &[u8]) -> Result<&str, Fault> {
    str::from_utf8(name).map_err(|_| Fault::new(Code::Invalid, "the pool's name is not UTF-8"))
}

impl Pools {
    pub(super) fn new(default: LocalStore) -> Self {
        Self { default: Rc::new(default), named: RefCell::default() }
    }

    /// The handle that was last found for the name. Its pool may have been dropped since.
    #[inline]
    pub(super) fn remembered(&self, name: &[u8]) -> Option<Rc<LocalStore>> {
        match name {
            [] => Some(Rc::clone(&self.default)),
            name => self.named.borrow().get(name).cloned(),
        }
    }

    /// The [remembered](Self::remembered) handle, or else the [current](Self::current) one.
    #[inline]
    pub(super) fn known(&self, name: &[u8]) -> Result<Rc<LocalStore>, Stop> {
        self.remembered(name).map_or_else(|| self.current(name), Ok)
    }

    /// The handle on the pool that has the name now.
    pub(super) fn current(&self, name: &[u8]) -> Result<Rc<LocalStore>, Stop> {
        if name.is_empty() {
            return Ok(Rc::clone(&self.default));
        }
        let mut named = self.named.borrow_mut();
        named.remove(name);
        let pool = Rc::new(self.default.pool(text(name)?)?);
        if named.len() >= MAX_KNOWN_POOLS {
            named.clear();
        }
        named.insert(name.into(), Rc::clone(&pool));
        Ok(pool)
    }

    /// After a request has found no pool of the name: whether there is one now.
    #[cold]
    pub(super) fn is_replaced(&self, name: &[u8]) -> bool {
        !name.is_empty() && self.current(name).is_ok()
    }
}
