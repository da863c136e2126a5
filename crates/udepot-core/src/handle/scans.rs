//! Scans of a pool, and backups of the whole store.

use bytes::Bytes;

use super::items::flatten;
use crate::Entry;
use crate::engine::ScanOptions;
use crate::generate::generate;
use crate::snapshot::Purpose;
#[cfg(doc)]
use crate::*;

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
    /// Returns the keys of this handle's pool that start with `prefix`, in no order.
    ///
    /// This scan reads the whole pool, whatever the prefix. An ordered pool has the faster
    /// [`range_keys`](Self::range_keys). Each key that is present when the first item is asked for
    /// comes exactly once. A scan may be paused or dropped at any point.
    ///
    /// # Errors
    ///
    /// [`Error::TooManyScans`] beyond [`MAX_SCANS`], [`Error::Interrupted`] if the store cannot keep
    /// the values that are overwritten ahead of the scan, and the errors of [any read](Error#reads).
    /// [`Error::Damaged`] concerns one item, and the other items follow it. Any other error is the last
    /// item.
    ///
    /// # Examples
    ///
    /// ```
    /// store.load([("user:1", "a"), ("item:1", "b")]).await?;
    /// assert_eq!(store.keys("user:").try_collect::<Vec<_>>().await?, [b"user:1"]);
    /// ```
    stream fn keys(&self, prefix: impl AsRef<[u8]>) -> Vec<u8> {
        flatten(scan!(self, prefix, false), |item| item.key().to_vec())
    }

    /// Returns the keys of this handle's pool that start with `prefix`, in no order, with their values.
    ///
    /// This scans as [`keys`](Self::keys) does. It gives only the length of a value that is longer than
    /// [`MAX_RECORD_VALUE_BYTES`].
    ///
    /// # Errors
    ///
    /// The errors of [`keys`](Self::keys).
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", "v").await?;
    /// let mut entries = store.entries("");
    /// while let Some(entry) = entries.try_next().await? {
    ///     assert!(entry.key == b"k" && entry.value.as_deref() == Some(b"v"));
    /// }
    /// ```
    stream fn entries(&self, prefix: impl AsRef<[u8]>) -> Entry {
        flatten(scan!(self, prefix, true), Entry::from)
    }

    /// Returns the bytes of a backup of every pool, which [`Builder::restore`] turns into a store.
    ///
    /// The store goes on serving. The backup is as of the moment when its first bytes are asked for.
    ///
    /// # Errors
    ///
    /// The errors of [`keys`](Self::keys), each of which ends the backup. [`Error::Damaged`] comes
    /// after the last byte of a usable backup, which lacks only the damaged keys. [`verify_backup`]
    /// lists those keys.
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", "v").await?;
    /// let backup = store.backup().try_collect::<Vec<_>>().await?.concat();
    /// assert_eq!(udepot_core::verify_backup(&backup[..], drop)?.keys, 1);
    /// ```
    stream fn backup(&self) -> Bytes {
        let handle = self.clone();
        generate(|outlet| async move { handle.engine().back_up(&handle.io()?, outlet).await })
    }
}
