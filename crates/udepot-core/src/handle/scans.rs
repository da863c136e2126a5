//! Scans of a pool, and backups of the whole store.

use bytes::Bytes;

use super::items::flatten;
use crate::Entry;
use crate::engine::ScanOptions;
use crate::generate::generate;
use crate::snapshot::Purpose;

macro_rules! scan {
    ($handle:expr, $prefix:expr, $checks_values:expr) => {{
        let handle = $handle.clone();
        let options =
            ScanOptions { prefix: $prefix.as_ref().to_vec(), checks_values: $checks_values };
        generate(|outlet| async move {
            let (engine, io) = (handle.engine(), handle.io()?);
            let permit = Some(engine.scan_permit()?);
            let view =
                engine.view(&io, &handle.pool, (Purpose::Scan, engine.stage()), permit).await?;
            view.scan(&io, &options, outlet).await
        })
    }};
}

methods! {
    /// The keys of this handle's pool that start with `prefix`, in no order. Whatever the prefix, it
    /// reads every segment that holds any of the pool. An ordered pool has the faster
    /// [`range_keys`](Self::range_keys).
    ///
    /// It gives each key that was present at its first poll, exactly once.
    /// [`Error::Damaged`](crate::Error::Damaged) is an item, after which the rest follow. A scan may
    /// be paused or dropped at any point. The store keeps the values that are replaced ahead of it, as
    /// for a [`Snapshot`](crate::Snapshot), and if those take too much the scan ends with
    /// [`Error::Interrupted`](crate::Error::Interrupted).
    ///
    #[doc = example!(
        r#"store.put("user:1", "a").await?;"#
        r#"store.put("item:1", "b").await?;"#
        r#"let users: Vec<_> = store.keys("user:").try_collect().await?;"#
        r#"assert_eq!(users, [b"user:1"]);"#
    )]
    stream fn keys(&self, prefix: impl AsRef<[u8]>) -> Vec<u8> {
        flatten(scan!(self, prefix, false), |item| item.key().to_vec())
    }

    /// As [`keys`](Self::keys), with the value that each key had at that moment.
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
    /// The backup is of one moment, that of the first poll. Any error ends it.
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
