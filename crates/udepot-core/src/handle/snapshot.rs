//! Snapshots: reading every pool as it was at one moment.

use std::sync::Arc;

use futures_util::TryStreamExt;

use super::items::flatten;
use super::reader::Reader;
use crate::engine::{PoolSnapshot, ScanOptions, Values};
use crate::generate::generate;
use crate::snapshot::Purpose;
use crate::{Entry, KeyRange, Result, Value};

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
    /// A snapshot of every pool, with each write that was acknowledged before this call. It takes the
    /// same time whatever the store holds, and starts on this handle's pool.
    ///
    /// # Errors
    ///
    /// [`Error::TooManyOpen`](crate::Error::TooManyOpen) beyond [`MAX_SNAPSHOTS`](crate::MAX_SNAPSHOTS).
    ///
    #[doc = example!(
        r#"store.put("k", "old").await?;"#
        r#"let snapshot = store.snapshot().await?;"#
        r#"store.put("k", "new").await?;"#
        r#"assert_eq!(&*snapshot.get("k").await?.unwrap(), b"old");"#
    )]
    async fn snapshot(&self) -> Snapshot<Self> {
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

    /// The same snapshot, for the pool that had this name at its moment.
    plain fn pool(&self, name: &str) -> Result<Self> {
        Ok(Self { view: self.view.snapshot.view(name)?, handle: self.handle.clone() })
    }

    /// The value that the key had, as [`Store::get`](crate::Store::get) gives it.
    async fn get(&self, key: impl AsRef<[u8]>) -> Option<Value> {
        self.view.get(&self.handle.io()?, key.as_ref(), |_| u64::MAX).await
    }

    /// As [`Store::get_within`](crate::Store::get_within).
    async fn get_within(&self, key: impl AsRef<[u8]>, bytes: u64) -> Option<Value> {
        self.view.get(&self.handle.io()?, key.as_ref(), move |_| bytes).await
    }

    /// As [`Store::get_many`](crate::Store::get_many).
    async fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Vec<Result<Option<Value>>> {
        self.view.get_many(&self.handle.io()?, keys).await
    }

    /// As [`Store::keys`](crate::Store::keys).
    stream fn keys(&self, prefix: impl AsRef<[u8]>) -> Vec<u8> {
        flatten(scan!(self, prefix, false), |item| item.key().to_vec())
    }

    /// As [`Store::entries`](crate::Store::entries).
    stream fn entries(&self, prefix: impl AsRef<[u8]>) -> Entry {
        flatten(scan!(self, prefix, true), Entry::from)
    }

    /// As [`entries`](Self::entries), for every pool in one pass. Each entry comes with its pool's name.
    stream fn all_entries(&self, prefix: impl AsRef<[u8]>) -> (Arc<str>, Entry) {
        let (snapshot, handle) = (self.view.snapshot.clone(), self.handle.clone());
        let (pools, options) = (snapshot.pools.clone(), ScanOptions { prefix: prefix.as_ref().to_vec(), checks_values: true });
        let items = generate(|outlet| async move { snapshot.scan(&handle.io()?, None, &options, outlet).await });
        flatten(items, std::convert::identity).map_ok(move |item| {
            let pool = pools.owner(item.stored.header.pool).expect("a scan gives keys of the snapshot's pools");
            (pool.name.clone(), Entry::from(item))
        })
    }

    /// As [`Store::range`](crate::Store::range).
    stream fn range(&self, range: impl Into<KeyRange>) -> (Vec<u8>, Value) {
        flatten(range!(self, range, Values::Whole), |listed| listed.into_pair())
    }

    /// As [`Store::range_entries`](crate::Store::range_entries).
    stream fn range_entries(&self, range: impl Into<KeyRange>) -> Entry {
        flatten(range!(self, range, Values::Small), |listed| listed.into_entry())
    }

    /// As [`Store::range_keys`](crate::Store::range_keys).
    stream fn range_keys(&self, range: impl Into<KeyRange>) -> Vec<u8> {
        flatten(range!(self, range, Values::None), |listed| listed.into_key())
    }
}

macro_rules! reader {
    ($($handle:ty, $kind:ident: $($async:ident)?;)*) => {$(
        impl Snapshot<$handle> {
            /// As [`Store::reader`](crate::Store::reader). The reader keeps the snapshot open.
            pub $($async)? fn reader(&self, key: impl AsRef<[u8]>) -> Result<Option<Reader<$handle>>> {
                let open = async {
                    let opened = self.view.open(&self.handle.io()?, key.as_ref()).await?;
                    Ok(opened.map(|opened| Reader::new(opened, self.handle.clone())))
                };
                reader!(@$kind open)
            }
        }
    )*};
    (@awaits $future:ident) => { $future.await };
    (@blocks $future:ident) => { pollster::block_on($future) };
}

reader! {
    crate::Store, awaits: async;
    crate::LocalStore, awaits: async;
    crate::BlockingStore, blocks: ;
}

impl<S> Snapshot<S> {
    /// The names of the pools at the snapshot's moment, in order.
    pub fn pool_names(&self) -> Vec<Arc<str>> {
        self.view.snapshot.pools.settings().map(|pool| pool.name.clone()).collect()
    }
}

impl<S> std::fmt::Debug for Snapshot<S> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Snapshot").field("pool", &self.view.name).finish_non_exhaustive()
    }
}
