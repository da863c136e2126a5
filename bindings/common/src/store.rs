//! The calls.

use std::path::Path;
use std::sync::Arc;

use udepot_core::{PoolInfo, PoolOptions};

use crate::backend::Either::{Local, Remote};
use crate::backend::{Backend, Items};
use crate::session::Session;
use crate::{Result, Scan, Setting, Terms, Value, Writes, options, terms};

/// A handle on whichever pool has its name at the time of each call. The methods are those of
/// `udepot_core::BlockingStore`, with versions as numbers, of which zero is none.
pub struct Store {
    session: Arc<Session>,
    pool: String,
    /// Whether opening or connecting made it.
    is_root: bool,
}

/// How full a store is, as in `udepot_core::Stats`. Several servers' figures are added up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Usage {
    pub keys: u64,
    pub used_bytes: u64,
    pub usable_bytes: u64,
    pub capacity_bytes: u64,
}

#[allow(missing_docs)]
impl Store {
    pub fn open(path: &Path, settings: &[Setting]) -> Result<Self> {
        Ok(Self::new(Local(options::open(path, settings)?)))
    }

    /// Several servers' addresses have commas between them.
    pub fn connect(addresses: &str, settings: &[Setting]) -> Result<Self> {
        Ok(Self::new(Remote(options::connect(addresses, settings)?)))
    }

    fn new(root: Backend) -> Self {
        Self { session: Arc::new(Session::new(root)), pool: String::new(), is_root: true }
    }

    #[inline]
    fn backend(&self) -> Result<Arc<Backend>> {
        self.session.pool(&self.pool)
    }

    /// For what works even once this handle's pool is dropped.
    fn root(&self) -> Result<Arc<Backend>> {
        self.session.pool("")
    }

    /// On the first handle it ends all of them, and their scans. On another it does nothing.
    pub fn close(&self) -> Result<()> {
        if self.is_root { self.session.close() } else { Ok(()) }
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Result<Option<Value>> {
        either!(&*self.backend()?, |pool| Ok(pool.get(key)?.map(Value::from)))
    }

    /// It fails if any key does.
    pub fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<Value>>> {
        either!(&*self.backend()?, |pool| {
            pool.get_many(keys)?.into_iter().map(|value| Ok(value?.map(Value::from))).collect()
        })
    }

    /// It does not read all of a large value.
    pub fn contains(&self, key: &[u8]) -> Result<bool> {
        either!(&*self.backend()?, |pool| Ok(pool.reader(key)?.is_some()))
    }

    pub fn put(&self, key: &[u8], value: &[u8], terms: Terms) -> Result<u64> {
        either!(&*self.backend()?, |pool| Ok(pool.put_with(key, value, terms.options()?)?.into()))
    }

    pub fn delete(&self, key: &[u8], terms: Terms) -> Result<bool> {
        either!(&*self.backend()?, |pool| Ok(pool.delete_if(key, terms.condition()?)?))
    }

    pub fn touch(&self, key: &[u8], ttl_ms: u64) -> Result<bool> {
        either!(&*self.backend()?, |pool| Ok(pool.touch(key, terms::expiry(ttl_ms))?))
    }

    pub fn apply(&self, writes: &Writes) -> Result<Vec<u64>> {
        let versions = either!(&*self.backend()?, |pool| pool.apply(&writes.0)?);
        Ok(versions.into_iter().map(|version| version.unwrap_or_default().into()).collect())
    }

    pub fn clear(&self) -> Result<()> {
        either!(&*self.backend()?, |pool| Ok(pool.clear()?))
    }

    pub fn pool_info(&self) -> Result<PoolInfo> {
        either!(&*self.backend()?, |pool| Ok(pool.pool_info()?))
    }

    /// A large value is read when its turn comes, and left out if it is gone by then.
    pub fn scan(&self, prefix: &[u8], has_values: bool) -> Result<Scan> {
        let items: Items = either!(&*self.backend()?, |pool| if has_values {
            let (entries, pool) = (pool.entries(prefix), pool.clone());
            let entries = entries.map(move |entry| {
                let entry = entry?;
                let value = entry.value.map_or_else(|| pool.get(&entry.key), |v| Ok(Some(v)))?;
                Ok(value.map(|value| (entry.key, Some(Value::from(value)))))
            });
            Box::new(entries.filter_map(Result::transpose))
        } else {
            Box::new(pool.keys(prefix).map(|key| Ok((key?, None))))
        });
        Scan::new(self.session.clone(), items)
    }

    /// It fails if there is no such pool.
    pub fn pool(&self, name: &str) -> Result<Self> {
        let pool = self.named(name);
        pool.pool_info().map(|_| pool)
    }

    fn named(&self, name: &str) -> Self {
        Self { session: self.session.clone(), pool: name.into(), is_root: false }
    }

    pub fn create_pool(&self, name: &str, quota_bytes: Option<u64>) -> Result<Self> {
        let options = quota_bytes.into_iter().fold(PoolOptions::new(), PoolOptions::quota);
        either!(&*self.root()?, |root| drop(root.create_pool(name, options)?));
        self.session.forget(name);
        Ok(self.named(name))
    }

    pub fn drop_pool(&self, name: &str) -> Result<()> {
        either!(&*self.root()?, |root| root.drop_pool(name)?);
        self.session.forget(name);
        Ok(())
    }

    pub fn pools(&self) -> Result<Vec<PoolInfo>> {
        match &*self.root()? {
            Local(store) => Ok(store.pools()),
            Remote(client) => Ok(client.pools()?),
        }
    }

    pub fn flush(&self) -> Result<()> {
        either!(&*self.root()?, |root| Ok(root.flush()?))
    }

    pub fn grow(&self, capacity_bytes: u64) -> Result<()> {
        either!(&*self.root()?, |root| Ok(root.grow(capacity_bytes)?))
    }

    pub fn usage(&self) -> Result<Usage> {
        match &*self.root()? {
            Local(store) => {
                let udepot_core::Stats { keys, used_bytes, usable_bytes, capacity_bytes, .. } =
                    store.stats();
                Ok(Usage { keys, used_bytes, usable_bytes, capacity_bytes })
            }
            Remote(client) => {
                let stats = client.servers().into_iter().map(|(_, server)| server.stats());
                let stats = stats.collect::<Result<Vec<_>, _>>()?;
                let sum = |name| {
                    stats.iter().filter_map(|one| one.number(name)).fold(0, u64::saturating_add)
                };
                let [keys, used_bytes, usable_bytes, capacity_bytes] =
                    ["keys", "used_bytes", "usable_bytes", "capacity_bytes"].map(sum);
                Ok(Usage { keys, used_bytes, usable_bytes, capacity_bytes })
            }
        }
    }
}
