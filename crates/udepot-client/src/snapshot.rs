//! Snapshots: reading every pool of one server as it was at one moment.

use std::fmt::{self, Debug, Formatter};
use std::marker::PhantomData;
use std::sync::Arc;

use futures_util::TryStreamExt;
use udepot_proto::command::Command;

use crate::handle::{Inner, block_on};
use crate::ranges::Values;
use crate::{BlockingClient, Client, Entry, KeyRange, Reader, Result, Value, pools};

/// One server's store as it was at one moment. [`Client::snapshot`] makes one.
///
/// Like a client, it works on one pool, and is cheap to clone. The server keeps the old values that it
/// needs until the last clone is dropped. Its reads give [`Error::Interrupted`](crate::Error::Interrupted)
/// once the connection was lost, or once the server has ended it for holding too much.
#[derive(Clone)]
pub struct Snapshot<C> {
    inner: Inner,
    handle: PhantomData<C>,
}

methods! {
    /// A snapshot of every pool of one server, with each write that was acknowledged before this call.
    /// A connection has up to 1024 snapshots, transactions and ranges open.
    async fn snapshot(&self) -> Snapshot<Self> {
        let inner = self.inner.open_view(self.inner.only_link("a snapshot")?, |view| Command::OpenSnapshot { view });
        inner.view().opened().await?;
        Ok(Snapshot { inner, handle: PhantomData })
    }
}

methods! {
    [Snapshot]

    /// The same snapshot, for the pool that had this name at its moment.
    plain fn pool(&self, name: &str) -> Result<Self> {
        Ok(Self { inner: self.inner.pool(name)?, handle: PhantomData })
    }

    /// The names of the pools at the snapshot's moment that the token may read, in order.
    async fn pool_names(&self) -> Vec<Arc<str>> {
        let pools = pools::list(&self.inner, &self.inner.view().number.link).await?;
        Ok(pools.into_iter().map(|pool| pool.name.into()).collect())
    }

    /// The value that the key had, as [`Client::get`] gives it.
    async fn get(&self, key: impl AsRef<[u8]>) -> Option<Value> {
        self.inner.get(key.as_ref()).await
    }

    /// As [`Client::get_many`].
    async fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Vec<Result<Option<Value>>> {
        self.inner.get_many(keys).await
    }

    /// As [`Client::keys`].
    stream fn keys(&self, prefix: impl AsRef<[u8]>) -> Vec<u8> {
        self.inner.scan(prefix.as_ref(), false).map_ok(|entry| entry.key.to_vec())
    }

    /// As [`Client::entries`].
    stream fn entries(&self, prefix: impl AsRef<[u8]>) -> Entry {
        self.inner.scan(prefix.as_ref(), true).map_ok(Entry::new)
    }

    /// As [`entries`](Self::entries), in one pass for every pool that the token may read. Each entry
    /// comes with its pool's name.
    stream fn all_entries(&self, prefix: impl AsRef<[u8]>) -> (Arc<str>, Entry) {
        let entries = self.inner.scan_by(prefix.as_ref(), |stream, prefix| Command::OpenStoreScan { stream, prefix });
        entries.map_ok(|entry| (String::from_utf8_lossy(&entry.pool).into(), Entry::new(entry)))
    }

    /// As [`Client::range`].
    stream fn range(&self, range: impl Into<KeyRange>) -> (Vec<u8>, Value) {
        self.inner.pairs(range.into())
    }

    /// As [`Client::range_entries`].
    stream fn range_entries(&self, range: impl Into<KeyRange>) -> Entry {
        self.inner.range(range.into(), Values::Small)
    }

    /// As [`Client::range_keys`].
    stream fn range_keys(&self, range: impl Into<KeyRange>) -> Vec<u8> {
        self.inner.range(range.into(), Values::None).map_ok(|entry| entry.key)
    }
}

impl Snapshot<Client> {
    /// As [`Client::reader`].
    pub async fn reader(&self, key: impl AsRef<[u8]>) -> Result<Option<Reader<Client>>> {
        Ok(self.inner.open(key.as_ref()).await?.map(Reader::new))
    }
}

impl Snapshot<BlockingClient> {
    /// As [`Client::reader`].
    pub fn reader(&self, key: impl AsRef<[u8]>) -> Result<Option<Reader<BlockingClient>>> {
        Ok(block_on(self.inner.open(key.as_ref()))?.map(Reader::new))
    }
}

impl<C> Debug for Snapshot<C> {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        self.inner.describe("Snapshot", formatter)
    }
}
