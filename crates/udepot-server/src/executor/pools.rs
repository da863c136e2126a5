//! A worker's handles on pools, by name.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use udepot_core::{LocalStore, PoolInfo};
use udepot_proto::command::{Code, Fault, Reply};

use super::budget::Budget;
use super::faults::{Attempt, Stop};
use crate::auth::{Need, Pass, Right};

const MAX_KNOWN_POOLS: usize = 1024;
/// The most pools in one reply, and the most memory that they take.
const POOLS_PER_REPLY: usize = 1024;
const POOLS_BYTES: usize = POOLS_PER_REPLY * 400;

/// Finding a pool takes a lock that all workers share, and cloning a handle writes a count that
/// they share. So each worker keeps its handles, and counts references to them by itself.
pub(super) struct Pools {
    default: Rc<LocalStore>,
    named: RefCell<HashMap<Box<[u8]>, Rc<LocalStore>>>,
}

pub(super) fn text(name: &[u8]) -> Result<&str, Fault> {
    str::from_utf8(name).map_err(|_| Fault::new(Code::Invalid, "the pool's name is not UTF-8"))
}

/// The first of `all` that the token may read, among those named `from` or later.
pub(super) fn page(
    all: impl IntoIterator<Item = PoolInfo>,
    from: &[u8],
    pass: &Pass,
    budget: &Budget,
) -> Attempt {
    budget.require(POOLS_BYTES)?;
    let mut listed = all.into_iter().filter(|pool| {
        let name = pool.name.as_bytes();
        name >= from && pass.allows(Need::Pool(Right::Read, name))
    });
    Ok(Reply::Pools(listed.by_ref().take(POOLS_PER_REPLY).collect(), listed.next().is_some()))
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
