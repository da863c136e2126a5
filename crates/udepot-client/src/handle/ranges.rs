//! Ranges of an ordered pool.

use futures_util::TryStreamExt;

use crate::calls::Values;
#[cfg(doc)]
use crate::*;
use crate::{Entry, KeyRange, Value};

methods! {
    /// Returns the keys of this handle's pool that lie in `range`, in order, with their values.
    ///
    /// The pool must be [ordered](PoolOptions::ordered). A [`KeyRange`] can also set a direction, a
    /// limit and where to resume. The keys of several servers are merged, and each server's keys are of
    /// one moment.
    ///
    /// # Errors
    ///
    /// [`Error::NotOrdered`] if the pool has no order, [`Error::Interrupted`] if the connection is lost
    /// or the server cannot keep the old values, and the errors of [any read](Error#reads).
    /// [`Error::Damaged`] concerns one item, and the other items follow it. Any other error is the last
    /// item.
    ///
    /// # Examples
    ///
    /// ```
    /// let feed = client.create_pool("feed", PoolOptions::new().ordered(true)).await?;
    /// feed.load([("ann:1", "a"), ("ann:2", "b"), ("ann:3", "c"), ("bob:1", "d")]).await?;
    /// let newest = KeyRange::prefix("ann:").reverse().limit(2);
    /// let page = feed.range(newest).try_collect::<Vec<_>>().await?;
    /// assert!(page.iter().map(|(key, _)| key).eq([b"ann:3", b"ann:2"]));
    /// ```
    stream fn range(&self, range: impl Into<KeyRange>) -> (Vec<u8>, Value) {
        self.target.pairs(range.into())
    }

    /// Returns the entries of an ordered pool that lie in `range`, in order and in bounded memory.
    ///
    /// Unlike [`range`](Self::range), this gives only the length of a value that is longer than
    /// [`MAX_RECORD_VALUE_BYTES`].
    ///
    /// # Errors
    ///
    /// The errors of [`range`](Self::range).
    ///
    /// # Examples
    ///
    /// ```
    /// client.set_ordered(true).await?;
    /// client.put("video", vec![0; 2 << 20]).await?;
    /// let entry = client.range_entries(..).try_next().await?.unwrap();
    /// assert!(entry.value.is_none() && entry.value_bytes == 2 << 20);
    /// ```
    stream fn range_entries(&self, range: impl Into<KeyRange>) -> Entry {
        self.target.range(range.into(), Values::Small)
    }

    /// Returns the keys of an ordered pool that lie in `range`, in order. It reads no value.
    ///
    /// # Errors
    ///
    /// The errors of [`range`](Self::range).
    ///
    /// # Examples
    ///
    /// ```
    /// client.set_ordered(true).await?;
    /// client.load([("c", ""), ("a", ""), ("b", "")]).await?;
    /// assert_eq!(client.range_keys("a".."c").try_collect::<Vec<_>>().await?, [b"a", b"b"]);
    /// ```
    stream fn range_keys(&self, range: impl Into<KeyRange>) -> Vec<u8> {
        self.target.range(range.into(), Values::None).map_ok(|entry| entry.key)
    }
}
