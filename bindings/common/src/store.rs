//! The calls.

use std::path::Path;
use std::sync::Arc;

use udepot_core::{Condition, PoolInfo, PoolOptions};

use crate::backend::Either::{Local, Remote};
use crate::backend::{Backend, Items, Transaction, View};
use crate::held::Held;
use crate::session::{Dial, Session};
use crate::{Bounds, Error, Result, Scan, Setting, Terms, Value, Writes, options, terms};

/// A handle on whichever pool has its name at the time of each call. The methods are those of
/// `udepot_core::BlockingStore`, with versions as numbers, of which zero is none.
pub struct Store {
    session: Arc<Session>,
    pool: String,
    /// The snapshot or the transaction that its calls are made in.
    view: Option<Arc<Held<View>>>,
    /// Whether it was made by opening, by connecting or with its view, and not for another pool.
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

/// Expands the body for each type that a handle may read from.
macro_rules! read {
    ($store:expr, |$pool:ident| $body:expr) => {
        match $store.view()? {
            None => either!(&*$store.backend()?, |$pool| $body),
            Some(View::Snapshot(view)) => either!(&view, |$pool| $body),
            Some(View::Transaction(view)) => either!(&view, |$pool| $body),
        }
    };
}

/// The entries of a scan, with each large value read by itself.
macro_rules! entries {
    ($pool:expr, $prefix:expr) => {{
        let (entries, pool) = ($pool.entries($prefix), $pool.clone());
        let entries = entries.map(move |entry| {
            let entry = entry?;
            let value = entry.value.map_or_else(|| pool.get(&entry.key), |v| Ok(Some(v)))?;
            Ok(value.map(|value| (entry.key, Some(Value::from(value)))))
        });
        Box::new(entries.filter_map(Result::transpose))
    }};
}

fn pool_options(quota_bytes: Option<u64>, is_ordered: bool) -> PoolOptions {
    quota_bytes.into_iter().fold(PoolOptions::new().ordered(is_ordered), PoolOptions::quota)
}

#[allow(missing_docs)]
impl Store {
    pub fn open(path: &Path, settings: &[Setting]) -> Result<Self> {
        Ok(Self::new(Session::embedded(options::open(path, settings)?)))
    }

    /// Several servers' addresses have commas between them.
    pub fn connect(addresses: &str, settings: &[Setting]) -> Result<Self> {
        Session::connect(Dial { addresses: addresses.into(), settings: settings.into() })
            .map(Self::new)
    }

    fn new(session: Arc<Session>) -> Self {
        Self { session, pool: String::new(), view: None, is_root: true }
    }

    #[inline]
    fn backend(&self) -> Result<Arc<Backend>> {
        self.outside_view(&self.pool)
    }

    /// For what works even once this handle's pool is dropped.
    fn root(&self) -> Result<Arc<Backend>> {
        self.outside_view("")
    }

    #[inline]
    fn outside_view(&self, pool: &str) -> Result<Arc<Backend>> {
        if self.view.is_some() {
            return Err(Error::invalid("the call cannot be made in a snapshot or a transaction"));
        }
        self.session.current()?.pool(pool)
    }

    /// The handle's snapshot or transaction for its pool, if it has one.
    #[inline]
    fn view(&self) -> Result<Option<View>> {
        let Some(view) = &self.view else { return Ok(None) };
        Ok(Some(match view.with(|view| view.clone())? {
            View::Snapshot(root) => {
                View::Snapshot(map_either!(root, |root| root.pool(&self.pool)?))
            }
            View::Transaction(root) => {
                View::Transaction(map_either!(root, |root| root.pool(&self.pool)?))
            }
        }))
    }

    /// The handle's transaction for its pool, if it has one.
    #[inline]
    fn transaction(&self) -> Result<Option<Transaction>> {
        match self.view()? {
            Some(View::Snapshot(_)) => Err(Error::invalid("a snapshot can only be read")),
            Some(View::Transaction(transaction)) => Ok(Some(transaction)),
            None => Ok(None),
        }
    }

    /// On the first handle it ends all of them, and their scans. On the handle that opened a snapshot or
    /// a transaction it ends that. On another it does nothing.
    pub fn close(&self) -> Result<()> {
        match &self.view {
            _ if !self.is_root => {}
            Some(view) => view.close(),
            None => self.session.close()?,
        }
        Ok(())
    }

    pub fn snapshot(&self) -> Result<Self> {
        self.in_view(
            "snapshot",
            View::Snapshot(map_either!(&*self.root()?, |root| root.snapshot()?)),
        )
    }

    pub fn begin(&self) -> Result<Self> {
        let transaction = match &*self.root()? {
            Local(store) => Local(store.begin()),
            Remote(client) => Remote(client.begin()?),
        };
        self.in_view("transaction", View::Transaction(transaction))
    }

    fn in_view(&self, what: &'static str, view: View) -> Result<Self> {
        let view = Some(Arc::new(Held::new(self.session.current()?, what, view)?));
        Ok(Self { view, is_root: true, ..self.named(&self.pool) })
    }

    fn own_transaction(&self) -> Result<Transaction> {
        match self.view.as_ref().map(|view| view.with(|view| view.clone())).transpose()? {
            Some(View::Transaction(transaction)) => Ok(transaction),
            _ => Err(Error::invalid("the handle is not of a transaction")),
        }
    }

    pub fn commit(&self) -> Result<()> {
        either!(self.own_transaction()?, |transaction| Ok(transaction.commit()?))
    }

    pub fn rollback(&self) -> Result<()> {
        either!(self.own_transaction()?, |transaction| Ok(transaction.rollback()?))
    }

    pub fn restart(&self) -> Result<()> {
        either!(self.own_transaction()?, |transaction| Ok(transaction.restart()?))
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Result<Option<Value>> {
        read!(self, |pool| Ok(pool.get(key)?.map(Value::from)))
    }

    /// It fails if any key does.
    pub fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<Value>>> {
        read!(self, |pool| {
            pool.get_many(keys)?.into_iter().map(|value| Ok(value?.map(Value::from))).collect()
        })
    }

    /// Outside a transaction, it does not read all of a large value.
    pub fn contains(&self, key: &[u8]) -> Result<bool> {
        match self.view()? {
            None => either!(&*self.backend()?, |pool| Ok(pool.reader(key)?.is_some())),
            Some(View::Snapshot(view)) => either!(view, |pool| Ok(pool.reader(key)?.is_some())),
            Some(View::Transaction(_)) => Ok(self.get(key)?.is_some()),
        }
    }

    /// In a transaction it gives version zero.
    pub fn put(&self, key: &[u8], value: &[u8], terms: Terms) -> Result<u64> {
        let options = terms.options()?;
        match self.transaction()? {
            None => {
                either!(&*self.backend()?, |pool| Ok(pool.put_with(key, value, options)?.into()))
            }
            Some(view) => {
                either!(view, |pool| Ok(pool.put_with(key, value, options).map(|()| 0)?))
            }
        }
    }

    /// In a transaction it does not read the key, and so gives `true`.
    pub fn delete(&self, key: &[u8], terms: Terms) -> Result<bool> {
        match (self.transaction()?, terms.condition()?) {
            (None, condition) => {
                either!(&*self.backend()?, |pool| Ok(pool.delete_if(key, condition)?))
            }
            (Some(view), Condition::Always) => {
                either!(view, |pool| Ok(pool.delete(key).map(|()| true)?))
            }
            _ => Err(Error::invalid("a delete in a transaction takes no condition")),
        }
    }

    pub fn increment(&self, key: &[u8], amount: i64) -> Result<i64> {
        match self.transaction()? {
            None => either!(&*self.backend()?, |pool| Ok(pool.increment(key, amount)?)),
            Some(view) => either!(view, |pool| Ok(pool.increment(key, amount)?)),
        }
    }

    pub fn touch(&self, key: &[u8], ttl_ms: u64) -> Result<bool> {
        either!(&*self.backend()?, |pool| Ok(pool.touch(key, terms::expiry(ttl_ms))?))
    }

    pub fn apply(&self, writes: &Writes) -> Result<Vec<u64>> {
        let versions = either!(&*self.backend()?, |pool| pool.apply(&writes.0)?);
        Ok(versions.into_iter().map(|version| version.unwrap_or_default().into()).collect())
    }

    /// Stores the entries in batches, in order. A failure's message says how many were stored.
    /// `stored` counts them, from the number that earlier calls have stored.
    pub fn load(&self, entries: &[(&[u8], &[u8])], stored: &mut u64) -> Result<()> {
        let loaded = either!(&*self.backend()?, |pool| {
            pool.load(entries.iter().copied())
                .map_err(|error| (error.stored, Error::from(error.cause)))
        });
        let (Ok(count) | Err((count, _))) = &loaded;
        *stored += count;
        loaded.map(drop).map_err(|(_, error)| Error {
            message: format!("stopped after storing {stored} entries: {error}"),
            ..error
        })
    }

    pub fn clear(&self) -> Result<()> {
        either!(&*self.backend()?, |pool| Ok(pool.clear()?))
    }

    pub fn pool_info(&self) -> Result<PoolInfo> {
        either!(&*self.backend()?, |pool| Ok(pool.pool_info()?))
    }

    pub fn set_ordered(&self, is_ordered: bool) -> Result<()> {
        either!(&*self.backend()?, |pool| Ok(pool.set_ordered(is_ordered)?))
    }

    /// Outside a snapshot, a large value is read when its turn comes, and left out if it is gone by then.
    pub fn scan(&self, prefix: &[u8], has_values: bool) -> Result<Scan> {
        let items: Items = match self.view()? {
            _ if !has_values => {
                read!(self, |pool| Box::new(pool.keys(prefix).map(|key| Ok((key?, None)))))
            }
            None => either!(&*self.backend()?, |pool| entries!(pool, prefix)),
            Some(View::Snapshot(view)) => either!(&view, |pool| entries!(pool, prefix)),
            Some(View::Transaction(_)) => {
                return Err(Error::invalid("a transaction scans keys alone: use a range"));
            }
        };
        // A page of entries would read large values ahead.
        Scan::new(self.session.current()?, items, !has_values)
    }

    pub fn range(&self, bounds: Bounds<'_>, has_values: bool) -> Result<Scan> {
        let items: Items = read!(self, |pool| if has_values {
            Box::new(
                pool.range(bounds)
                    .map(|pair| Ok(pair.map(|(key, value)| (key, Some(value.into())))?)),
            )
        } else {
            Box::new(pool.range_keys(bounds).map(|key| Ok((key?, None))))
        });
        // Each value that is taken counts towards clustering. Without a limit the caller may stop
        // anywhere, and the rest of a page would make one pass through a pool look like two.
        Scan::new(self.session.current()?, items, !has_values || bounds.limit.is_some())
    }

    /// It fails if there is no such pool. In a server's snapshot or transaction, the first read says so.
    pub fn pool(&self, name: &str) -> Result<Self> {
        let pool = self.named(name);
        if pool.view()?.is_none() {
            pool.pool_info()?;
        }
        Ok(pool)
    }

    fn named(&self, name: &str) -> Self {
        Self {
            session: self.session.clone(),
            pool: name.into(),
            view: self.view.clone(),
            is_root: false,
        }
    }

    pub fn create_pool(
        &self,
        name: &str,
        quota_bytes: Option<u64>,
        is_ordered: bool,
    ) -> Result<Self> {
        let options = pool_options(quota_bytes, is_ordered);
        either!(&*self.root()?, |root| drop(root.create_pool(name, options)?));
        self.session.current()?.forget(name);
        Ok(self.named(name))
    }

    pub fn pool_or_create(
        &self,
        name: &str,
        quota_bytes: Option<u64>,
        is_ordered: bool,
    ) -> Result<Self> {
        let options = pool_options(quota_bytes, is_ordered);
        either!(&*self.root()?, |root| drop(root.pool_or_create(name, options)?));
        self.session.current()?.forget(name);
        Ok(self.named(name))
    }

    pub fn drop_pool(&self, name: &str) -> Result<()> {
        either!(&*self.root()?, |root| root.drop_pool(name)?);
        self.session.current()?.forget(name);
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
