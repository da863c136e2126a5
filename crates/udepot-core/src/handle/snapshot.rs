//! Snapshots: reading every pool as it was at one moment.

use std::sync::Arc;

use futures_util::TryStreamExt;

use super::items::flatten;
use super::reader::Reader;
use crate::engine::{PoolSnapshot, ScanOptions, Values};
use crate::generate::generate;
use crate::snapshot::Purpose;
#[cfg(doc)]
use crate::*;
use crate::{BlockingStore, Entry, KeyRange, LocalStore, Result, Store, Value};

/// The whole store as it was at one moment. [`Store::snapshot`](crate::Store::snapshot) makes one.
///
/// Like a handle, it works on one pool, and is cheap to clone. Time stands still in it: a key that
/// was present stays so, even once it has expired. The exception is a cache, whose snapshots lose the
/// keys that it evicts.
///
/// While it is open, the store keeps each old value that it needs, which
/// [`Stats::snapshot_held_bytes`](crate::Stats::snapshot_held_bytes) counts. Dropping the last clone,
/// stream and reader lets go of those. If they take too much, the store ends the snapshot rather than
/// refuse a write, and its reads then give [`Error::Interrupted`](crate::Error::Interrupted).
#[derive(Clone)]
pub struct Snapshot<S> {
    view: PoolSnapshot,
    handle: S,
}

methods! {
    /// Returns a snapshot of every pool, which has each write that was acknowledged before this call.
    ///
    /// The snapshot starts on this handle's pool. Opening it takes the same time whatever the store
    /// holds.
    ///
    /// # Errors
    ///
    /// [`Error::TooManyOpen`] beyond [`MAX_SNAPSHOTS`], and the errors of [any read](Error#reads).
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", "old").await?;
    /// let snapshot = store.snapshot().await?;
    /// store.put("k", "new").await?;
    /// assert_eq!(&*snapshot.get("k").await?.unwrap(), b"old");
    /// ```
    async fn snapshot(&self) -> Result<Snapshot<Self>> {
        let (engine, io) = (self.engine(), self.io()?);
        let permit = Some(engine.snapshot_permit()?);
        let snapshot = engine.snapshot(&io, None, (Purpose::Reads, engine.stage()), permit).await?;
        Ok(Snapshot { view: snapshot.view_of(&self.pool)?, handle: self.clone() })
    }
}

macro_rules! scan {
    ($snapshot:expr, $prefix:expr, $checks_values:expr) => {{
        let Snapshot { view, handle } = $snapshot.clone();
        let options =
            ScanOptions { prefix: $prefix.as_ref().to_vec(), checks_values: $checks_values };
        generate(|outlet| async move { view.scan(&handle.io()?, &options, outlet).await })
    }};
}

macro_rules! range {
    ($snapshot:expr, $range:expr, $values:expr) => {{
        let (Snapshot { view, handle }, range) = ($snapshot.clone(), $range.into());
        generate(|outlet| async move { view.range(&handle.io()?, range, $values, outlet).await })
    }};
}

methods! {
    [Snapshot]

    /// Returns the same snapshot, for the pool that had this name at the snapshot's moment.
    ///
    /// # Errors
    ///
    /// [`Error::NoSuchPool`] if no pool had this name.
    ///
    /// # Examples
    ///
    /// ```
    /// store.create_pool("users", PoolOptions::new()).await?.put("k", "v").await?;
    /// let snapshot = store.snapshot().await?;
    /// store.drop_pool("users").await?;
    /// assert!(snapshot.pool("users")?.get("k").await?.is_some());
    /// ```
    plain fn pool(&self, name: &str) -> Result<Self> {
        Ok(Self { view: self.view.snapshot.view(name)?, handle: self.handle.clone() })
    }

    /// Returns the value that the key had at the snapshot's moment, or `None` if the key was absent.
    ///
    /// # Errors
    ///
    /// [`Error::Interrupted`] if the snapshot was ended, and the errors of [any read](Error#reads).
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", "v").await?;
    /// let snapshot = store.snapshot().await?;
    /// store.delete("k").await?;
    /// assert_eq!(&*snapshot.get("k").await?.unwrap(), b"v");
    /// ```
    async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
        self.view.get(&self.handle.io()?, key.as_ref(), |_| u64::MAX).await
    }

    /// Returns the value that the key had, unless reading it would take more than `bytes` of memory.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`] with the bytes that the read would take, and the errors of
    /// [`get`](Self::get).
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", vec![0; 100_000]).await?;
    /// let snapshot = store.snapshot().await?;
    /// assert!(matches!(snapshot.get_within("k", 4096).await, Err(Error::TooLarge { .. })));
    /// ```
    async fn get_within(&self, key: impl AsRef<[u8]>, bytes: u64) -> Result<Option<Value>> {
        self.view.get(&self.handle.io()?, key.as_ref(), move |_| bytes).await
    }

    /// Returns the value that each key had, in order, with many reads in flight.
    ///
    /// # Errors
    ///
    /// [`Error::TooMany`] for more than [`MAX_KEYS_PER_CALL`] keys, and the errors of
    /// [`get`](Self::get). Each key can also fail by itself.
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", "v").await?;
    /// let snapshot = store.snapshot().await?;
    /// store.put("later", "v").await?;
    /// assert!(matches!(&snapshot.get_many(&["k", "later"]).await?[..], [Ok(Some(_)), Ok(None)]));
    /// ```
    async fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Result<Option<Value>>>> {
        self.view.get_many(&self.handle.io()?, keys).await
    }

    /// Returns the keys that the pool had with this prefix, in no order. This reads the whole pool.
    ///
    /// # Errors
    ///
    /// [`Error::Interrupted`] if the snapshot was ended, and the errors of [any read](Error#reads).
    /// [`Error::Damaged`] concerns one item, and the other items follow it. Any other error is the last
    /// item.
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", "v").await?;
    /// let snapshot = store.snapshot().await?;
    /// store.delete("k").await?;
    /// assert_eq!(snapshot.keys("").try_collect::<Vec<_>>().await?, [b"k"]);
    /// ```
    stream fn keys(&self, prefix: impl AsRef<[u8]>) -> Vec<u8> {
        flatten(scan!(self, prefix, false), |item| item.key().to_vec())
    }

    /// Returns the entries that the pool had with this prefix, in no order. This reads the whole pool,
    /// and gives only the length of a value that is longer than [`MAX_RECORD_VALUE_BYTES`].
    ///
    /// # Errors
    ///
    /// The errors of [`keys`](Self::keys).
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", "v").await?;
    /// let snapshot = store.snapshot().await?;
    /// store.delete("k").await?;
    /// let entry = snapshot.entries("").try_next().await?.unwrap();
    /// assert_eq!(&*entry.value.unwrap(), b"v");
    /// ```
    stream fn entries(&self, prefix: impl AsRef<[u8]>) -> Entry {
        flatten(scan!(self, prefix, true), Entry::from)
    }

    /// Returns the entries that every pool had with this prefix, in one pass through the store. Each
    /// entry comes with its pool's name.
    ///
    /// # Errors
    ///
    /// The errors of [`keys`](Self::keys).
    ///
    /// # Examples
    ///
    /// ```
    /// store.create_pool("users", PoolOptions::new()).await?.put("k", "v").await?;
    /// let snapshot = store.snapshot().await?;
    /// let (pool, entry) = snapshot.all_entries("").try_next().await?.unwrap();
    /// assert!(&*pool == "users" && entry.key == b"k");
    /// ```
    stream fn all_entries(&self, prefix: impl AsRef<[u8]>) -> (Arc<str>, Entry) {
        let (snapshot, handle) = (self.view.snapshot.clone(), self.handle.clone());
        let (pools, options) = (snapshot.pools.clone(), ScanOptions { prefix: prefix.as_ref().to_vec(), checks_values: true });
        let items = generate(|outlet| async move { snapshot.scan(&handle.io()?, None, &options, outlet).await });
        flatten(items, std::convert::identity).map_ok(move |item| {
            let pool = pools.owner(item.stored.header.pool).expect("a scan gives keys of the snapshot's pools");
            (pool.name.clone(), Entry::from(item))
        })
    }

    /// Returns the keys that an ordered pool had in `range`, in order, with their values.
    ///
    /// # Errors
    ///
    /// [`Error::NotOrdered`] if the pool has no order, [`Error::Interrupted`] if the snapshot was
    /// ended, and the errors of [any read](Error#reads). [`Error::Damaged`] concerns one item, and the
    /// other items follow it. Any other error is the last item.
    ///
    /// # Examples
    ///
    /// ```
    /// store.set_ordered(true).await?;
    /// store.put("k", "v").await?;
    /// let snapshot = store.snapshot().await?;
    /// store.delete("k").await?;
    /// let (key, value) = snapshot.range("a".."z").try_next().await?.unwrap();
    /// assert!(key == b"k" && &*value == b"v");
    /// ```
    stream fn range(&self, range: impl Into<KeyRange>) -> (Vec<u8>, Value) {
        flatten(range!(self, range, Values::Whole), |listed| listed.into_pair())
    }

    /// Returns the entries that an ordered pool had in `range`, in order. It gives only the length of a
    /// value that is longer than [`MAX_RECORD_VALUE_BYTES`].
    ///
    /// # Errors
    ///
    /// The errors of [`range`](Self::range).
    ///
    /// # Examples
    ///
    /// ```
    /// store.set_ordered(true).await?;
    /// store.put("k", "v").await?;
    /// let snapshot = store.snapshot().await?;
    /// store.delete("k").await?;
    /// assert_eq!(snapshot.range_entries(..).try_next().await?.unwrap().value_bytes, 1);
    /// ```
    stream fn range_entries(&self, range: impl Into<KeyRange>) -> Entry {
        flatten(range!(self, range, Values::Small), |listed| listed.into_entry())
    }

    /// Returns the keys that an ordered pool had in `range`, in order. It reads no value.
    ///
    /// # Errors
    ///
    /// The errors of [`range`](Self::range).
    ///
    /// # Examples
    ///
    /// ```
    /// store.set_ordered(true).await?;
    /// store.put("k", "v").await?;
    /// let snapshot = store.snapshot().await?;
    /// store.delete("k").await?;
    /// assert_eq!(snapshot.range_keys(..).try_collect::<Vec<_>>().await?, [b"k"]);
    /// ```
    stream fn range_keys(&self, range: impl Into<KeyRange>) -> Vec<u8> {
        flatten(range!(self, range, Values::None), |listed| listed.into_key())
    }
}

versions! {
    /// Opens the value that the key had for reading in parts, or returns `None` if the key was absent.
    ///
    /// # Errors
    ///
    /// The errors of [`get`](Self::get).
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", "v").await?;
    /// let snapshot = store.snapshot().await?;
    /// store.delete("k").await?;
    /// assert_eq!(snapshot.reader("k").await?.unwrap().read_range(..).await?, "v");
    /// ```
    Store in Snapshot<Store>: pub async fn reader(&self, key: impl AsRef<[u8]>) -> Result<Option<Reader<Store>>> {
        let opened = self.view.open(&self.handle.io()?, key.as_ref()).await?;
        Ok(opened.map(|opened| Reader::new(opened, self.handle.clone())))
    }
    LocalStore in Snapshot<LocalStore>: pub async fn reader(&self, key: impl AsRef<[u8]>) -> Result<Option<Reader<LocalStore>>> {
        let opened = self.view.open(&self.handle.io()?, key.as_ref()).await?;
        Ok(opened.map(|opened| Reader::new(opened, self.handle.clone())))
    }
    BlockingStore in Snapshot<BlockingStore>: pub fn reader(&self, key: impl AsRef<[u8]>) -> Result<Option<Reader<BlockingStore>>> {
        let opened = pollster::block_on(self.view.open(&self.handle.io()?, key.as_ref()))?;
        Ok(opened.map(|opened| Reader::new(opened, self.handle.clone())))
    }
}

methods! {
    [Snapshot<H>]

    /// Returns the names that the pools had at the snapshot's moment, in order.
    ///
    /// # Examples
    ///
    /// ```
    /// let snapshot = store.snapshot().await?;
    /// store.create_pool("later", PoolOptions::new()).await?;
    /// assert_eq!(snapshot.pool_names().len(), 1);
    /// ```
    plain fn pool_names(&self) -> Vec<Arc<str>> {
        self.view.snapshot.pools.settings().map(|pool| pool.name.clone()).collect()
    }
}

impl<S> std::fmt::Debug for Snapshot<S> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Snapshot").field("pool", &self.view.name).finish_non_exhaustive()
    }
}
