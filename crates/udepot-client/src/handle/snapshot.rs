//! Snapshots: reading every pool of one server as it was at one moment.

use std::fmt::{self, Debug, Formatter};
use std::marker::PhantomData;
use std::sync::Arc;

use futures_util::TryStreamExt;
use udepot_proto::command::Command;

use super::block_on::block_on;
use crate::calls::{Target, Values, list_pools};
#[cfg(doc)]
use crate::*;
use crate::{BlockingClient, Client, Entry, KeyRange, Reader, Result, Value};

/// One server's store as it was at one moment. [`Client::snapshot`] makes one.
///
/// Like a client, it works on one pool, and is cheap to clone. The server keeps the old values that it
/// needs until the last clone is dropped. Its reads give [`Error::Interrupted`](crate::Error::Interrupted)
/// once the connection was lost, or once the server has ended it for holding too much.
#[derive(Clone)]
pub struct Snapshot<C> {
    target: Target,
    handle: PhantomData<C>,
}

methods! {
    /// Returns a snapshot of every pool of one server, which has each write that was acknowledged
    /// before this call.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the client has several servers, [`Error::Overloaded`] if the
    /// connection has 1,024 snapshots, transactions and ranges open, and the errors of
    /// [any read](Error#reads).
    ///
    /// # Examples
    ///
    /// ```
    /// client.put("k", "old").await?;
    /// let snapshot = client.snapshot().await?;
    /// client.put("k", "new").await?;
    /// assert_eq!(&*snapshot.get("k").await?.unwrap(), b"old");
    /// ```
    async fn snapshot(&self) -> Result<Snapshot<Self>> {
        let target = self.target.open_view(self.target.only_link("a snapshot")?, |view| Command::OpenSnapshot { view });
        target.view().opened().await?;
        Ok(Snapshot { target, handle: PhantomData })
    }
}

methods! {
    [Snapshot]

    /// Returns the same snapshot, for the pool that had this name at the snapshot's moment. If there
    /// was no such pool, the first read says so.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] for a name beyond [`MAX_POOL_NAME_BYTES`].
    ///
    /// # Examples
    ///
    /// ```
    /// client.create_pool("users", PoolOptions::new()).await?.put("k", "v").await?;
    /// let snapshot = client.snapshot().await?;
    /// client.drop_pool("users").await?;
    /// assert!(snapshot.pool("users")?.get("k").await?.is_some());
    /// ```
    plain fn pool(&self, name: &str) -> Result<Self> {
        Ok(Self { target: self.target.pool(name)?, handle: PhantomData })
    }

    /// Returns the names that the pools had at the snapshot's moment, in order. It leaves out the pools
    /// that the token may not read.
    ///
    /// # Errors
    ///
    /// [`Error::Interrupted`] if the snapshot was ended, and the errors of [any read](Error#reads).
    ///
    /// # Examples
    ///
    /// ```
    /// let snapshot = client.snapshot().await?;
    /// client.create_pool("later", PoolOptions::new()).await?;
    /// assert_eq!(snapshot.pool_names().await?.len(), 1);
    /// ```
    async fn pool_names(&self) -> Result<Vec<Arc<str>>> {
        let pools = list_pools(&self.target, &self.target.view().number.link).await?;
        Ok(pools.into_iter().map(|pool| pool.name.into()).collect())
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
    /// client.put("k", "v").await?;
    /// let snapshot = client.snapshot().await?;
    /// client.delete("k").await?;
    /// assert_eq!(&*snapshot.get("k").await?.unwrap(), b"v");
    /// ```
    async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
        self.target.get(key.as_ref()).await
    }

    /// Returns the value that each key had, in order, with many reads in flight.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`] for more than [`MAX_KEYS_PER_CALL`] keys, and the errors of
    /// [`get`](Self::get). Each key can also fail by itself.
    ///
    /// # Examples
    ///
    /// ```
    /// client.put("k", "v").await?;
    /// let snapshot = client.snapshot().await?;
    /// client.put("later", "v").await?;
    /// assert!(matches!(&snapshot.get_many(&["k", "later"]).await?[..], [Ok(Some(_)), Ok(None)]));
    /// ```
    async fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Result<Option<Value>>>> {
        self.target.get_many(keys).await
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
    /// client.put("k", "v").await?;
    /// let snapshot = client.snapshot().await?;
    /// client.delete("k").await?;
    /// assert_eq!(snapshot.keys("").try_collect::<Vec<_>>().await?, [b"k"]);
    /// ```
    stream fn keys(&self, prefix: impl AsRef<[u8]>) -> Vec<u8> {
        self.target.scan(prefix.as_ref(), false).map_ok(|entry| entry.key.to_vec())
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
    /// client.put("k", "v").await?;
    /// let snapshot = client.snapshot().await?;
    /// client.delete("k").await?;
    /// let entry = snapshot.entries("").try_next().await?.unwrap();
    /// assert_eq!(&*entry.value.unwrap(), b"v");
    /// ```
    stream fn entries(&self, prefix: impl AsRef<[u8]>) -> Entry {
        self.target.scan(prefix.as_ref(), true).map_ok(Entry::new)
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
    /// client.create_pool("users", PoolOptions::new()).await?.put("k", "v").await?;
    /// let snapshot = client.snapshot().await?;
    /// let (pool, entry) = snapshot.all_entries("").try_next().await?.unwrap();
    /// assert!(&*pool == "users" && entry.key == b"k");
    /// ```
    stream fn all_entries(&self, prefix: impl AsRef<[u8]>) -> (Arc<str>, Entry) {
        let entries = self.target.scan_by(prefix.as_ref(), |stream, prefix| Command::OpenStoreScan { stream, prefix });
        entries.map_ok(|entry| (String::from_utf8_lossy(&entry.pool).into(), Entry::new(entry)))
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
    /// client.set_ordered(true).await?;
    /// client.put("k", "v").await?;
    /// let snapshot = client.snapshot().await?;
    /// client.delete("k").await?;
    /// let (key, value) = snapshot.range("a".."z").try_next().await?.unwrap();
    /// assert!(key == b"k" && &*value == b"v");
    /// ```
    stream fn range(&self, range: impl Into<KeyRange>) -> (Vec<u8>, Value) {
        self.target.pairs(range.into())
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
    /// client.set_ordered(true).await?;
    /// client.put("k", "v").await?;
    /// let snapshot = client.snapshot().await?;
    /// client.delete("k").await?;
    /// assert_eq!(snapshot.range_entries(..).try_next().await?.unwrap().value_bytes, 1);
    /// ```
    stream fn range_entries(&self, range: impl Into<KeyRange>) -> Entry {
        self.target.range(range.into(), Values::Small)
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
    /// client.set_ordered(true).await?;
    /// client.put("k", "v").await?;
    /// let snapshot = client.snapshot().await?;
    /// client.delete("k").await?;
    /// assert_eq!(snapshot.range_keys(..).try_collect::<Vec<_>>().await?, [b"k"]);
    /// ```
    stream fn range_keys(&self, range: impl Into<KeyRange>) -> Vec<u8> {
        self.target.range(range.into(), Values::None).map_ok(|entry| entry.key)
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
    /// client.put("k", "v").await?;
    /// let snapshot = client.snapshot().await?;
    /// client.delete("k").await?;
    /// assert_eq!(snapshot.reader("k").await?.unwrap().read_range(..).await?, "v");
    /// ```
    Client in Snapshot<Client>: pub async fn reader(&self, key: impl AsRef<[u8]>) -> Result<Option<Reader<Client>>> {
        Ok(self.target.open(key.as_ref()).await?.map(Reader::new))
    }

    BlockingClient in Snapshot<BlockingClient>: pub fn reader(&self, key: impl AsRef<[u8]>) -> Result<Option<Reader<BlockingClient>>> {
        Ok(block_on(self.target.open(key.as_ref()))?.map(Reader::new))
    }
}

impl<C> Debug for Snapshot<C> {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        self.target.describe("Snapshot", formatter)
    }
}
