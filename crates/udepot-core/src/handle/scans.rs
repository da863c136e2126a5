//! Scans of a pool, and backups of the whole store.

use bytes::Bytes;
use futures_util::stream::{self, Stream, StreamExt};

use crate::engine::{Item, Scope};
use crate::generate::generate;
use crate::{Entry, Result};

/// Turns a stream of each read's items into a stream of single items.
fn flatten<T>(
    reads: impl Stream<Item = Result<Vec<Result<Item>>>> + Unpin,
    convert: fn(Item) -> T,
) -> impl Stream<Item = Result<T>> + Unpin {
    let items = reads.flat_map(|read| stream::iter(read.unwrap_or_else(|error| vec![Err(error)])));
    items.map(move |item| item.map(convert))
}

macro_rules! scan {
    ($handle:expr, $prefix:expr, $checks_values:expr) => {{
        let (handle, prefix) = ($handle.clone(), $prefix.as_ref().to_vec());
        let scope =
            Scope { pool: Some(handle.pool.clone()), prefix, checks_values: $checks_values };
        generate(|outlet| async move { handle.engine().scan(&handle.io()?, &scope, outlet).await })
    }};
}

methods! {
    /// The keys of this handle's pool that start with `prefix`, in no order. Whatever the prefix, it
    /// reads every segment that holds any of the pool.
    ///
    /// A key that is present all along appears exactly once, even if it is overwritten, and no key
    /// appears twice. [`Error::Damaged`](crate::Error::Damaged) is an item, after which the rest
    /// follow. A scan pins nothing, and may be paused or dropped at any point; one that falls too
    /// far behind the writes ends with [`Error::Interrupted`](crate::Error::Interrupted).
    ///
    #[doc = example!(
        r#"store.put("user:1", "a").await?;"#
        r#"store.put("item:1", "b").await?;"#
        r#"let users: Vec<_> = store.keys("user:").try_collect().await?;"#
        r#"assert_eq!(users, [b"user:1"]);"#
    )]
    stream fn keys(&self, prefix: impl AsRef<[u8]>) -> Vec<u8> {
        flatten(scan!(self, prefix, false), |item| item.key.to_vec())
    }

    /// As [`keys`](Self::keys), with a value that each key had at some moment of the scan.
    ///
    #[doc = example!(
        r#"store.put("k", "v").await?;"#
        r#"let mut entries = store.entries("");"#
        r#"while let Some(entry) = entries.try_next().await? {"#
        r#"    assert_eq!((&entry.key[..], entry.value.as_deref()), (&b"k"[..], Some(&b"v"[..])));"#
        r#"}"#
    )]
    stream fn entries(&self, prefix: impl AsRef<[u8]>) -> Entry {
        flatten(scan!(self, prefix, true), Entry::from)
    }

    /// The bytes of a backup of every pool, for [`Builder::restore`](crate::Builder::restore). The
    /// store goes on serving.
    ///
    /// It is a scan, and no snapshot: each key has a value that it had at some moment meanwhile, and
    /// a batch that is applied meanwhile may be there in part. Any error ends it, such as
    /// that of a [`put_range`](Self::put_range) into a large value while that is being copied.
    ///
    /// Damage does not stop it. [`Error::Damaged`](crate::Error::Damaged) comes after the last
    /// byte, and the backup then has every key but the damaged ones, which
    /// [`verify_backup`](crate::verify_backup) lists.
    ///
    #[doc = example!(
        r#"store.put("k", "v").await?;"#
        r#"let backup = store.backup().try_collect::<Vec<_>>().await?.concat();"#
        r#"let copy = Store::builder(directory.path().join("copy"));"#
        r#"assert_eq!(copy.restore(&backup[..])?.keys, 1);"#
    )]
    stream fn backup(&self) -> Bytes {
        let handle = self.clone();
        generate(|outlet| async move { handle.engine().back_up(&handle.io()?, outlet).await })
    }
}
