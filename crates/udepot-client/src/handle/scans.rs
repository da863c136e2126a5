//! Scans of a pool, and backups of a whole store.

use bytes::Bytes;
use futures_util::TryStreamExt;

use crate::Entry;
#[cfg(doc)]
use crate::*;

methods! {
    /// Returns the keys of this handle's pool that start with `prefix`, in no order.
    ///
    /// This scan reads the whole pool, from one server after another. Each server's keys are of one
    /// moment.
    ///
    /// # Errors
    ///
    /// [`Error::Interrupted`] if the connection is lost or the server cannot keep the old values, and
    /// the errors of [any read](Error#reads). [`Error::Damaged`] concerns one item, and the other items
    /// follow it. Any other error is the last item.
    ///
    /// # Examples
    ///
    /// ```
    /// client.load([("user:1", "a"), ("item:1", "b")]).await?;
    /// assert_eq!(client.keys("user:").try_collect::<Vec<_>>().await?, [b"user:1"]);
    /// ```
    stream fn keys(&self, prefix: impl AsRef<[u8]>) -> Vec<u8> {
        self.target.scan(prefix.as_ref(), false).map_ok(|entry| entry.key.to_vec())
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
    /// client.put("k", "v").await?;
    /// let mut entries = client.entries("");
    /// while let Some(entry) = entries.try_next().await? {
    ///     assert!(entry.key == b"k" && entry.value.as_deref() == Some(b"v"));
    /// }
    /// ```
    stream fn entries(&self, prefix: impl AsRef<[u8]>) -> Entry {
        self.target.scan(prefix.as_ref(), true).map_ok(Entry::new)
    }

    /// Returns the bytes of a backup of every pool of one server, which goes on serving. The backup is
    /// of one moment, and `udepot restore` turns it into a store.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the client has several servers, and the errors of
    /// [`keys`](Self::keys). An error ends the backup. [`Error::Damaged`] comes after the last byte of
    /// a usable backup, which lacks only the damaged keys.
    ///
    /// # Examples
    ///
    /// ```
    /// let (mut parts, mut file) = (client.backup(), Vec::new());
    /// while let Some(part) = parts.try_next().await? {
    ///     file.extend_from_slice(&part);
    /// }
    /// assert!(file.starts_with(b"uDepotBK"));
    /// ```
    stream fn backup(&self) -> Bytes {
        self.target.backup()
    }
}
