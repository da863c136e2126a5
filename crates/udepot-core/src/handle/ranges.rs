//! Ranges of an ordered pool.

use super::items::flatten;
use crate::engine::Values;
use crate::generate::generate;
use crate::snapshot::Purpose;
#[cfg(doc)]
use crate::*;
use crate::{Entry, KeyRange, Value};

macro_rules! range {
    ($handle:expr, $range:expr, $values:expr) => {{
        let (handle, range) = ($handle.clone(), $range.into());
        generate(|outlet| async move {
            let (engine, io) = (handle.engine(), handle.io()?);
            let permit = Some(engine.snapshot_permit()?);
            let view =
                engine.view(&io, &handle.pool, (Purpose::Reads, engine.stage()), permit).await?;
            view.range(&io, range, $values, outlet).await
        })
    }};
}

methods! {
    /// Returns the keys of this handle's pool that lie in `range`, in order, with their values.
    ///
    /// The pool must be [ordered](PoolOptions::ordered). A [`KeyRange`] can also set a direction, a
    /// limit and where to resume. All items are as of the moment when the first one is asked for.
    ///
    /// A range takes one read of the device for about 200 keys, and up to one for each value.
    ///
    /// # Errors
    ///
    /// [`Error::NotOrdered`] if the pool has no order, [`Error::TooManyOpen`] beyond [`MAX_SNAPSHOTS`],
    /// [`Error::Interrupted`] if the store cannot keep the old values for it, and the errors of
    /// [any read](Error#reads). [`Error::Damaged`] concerns one item, and the other items follow it.
    /// Any other error is the last item.
    ///
    /// # Examples
    ///
    /// ```
    /// let feed = store.create_pool("feed", PoolOptions::new().ordered(true)).await?;
    /// feed.load([("ann:1", "a"), ("ann:2", "b"), ("ann:3", "c"), ("bob:1", "d")]).await?;
    /// let newest = KeyRange::prefix("ann:").reverse().limit(2);
    /// let page = feed.range(newest).try_collect::<Vec<_>>().await?;
    /// assert!(page.iter().map(|(key, _)| key).eq([b"ann:3", b"ann:2"]));
    /// ```
    stream fn range(&self, range: impl Into<KeyRange>) -> (Vec<u8>, Value) {
        flatten(range!(self, range, Values::Whole), |listed| listed.into_pair())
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
    /// store.set_ordered(true).await?;
    /// store.put("video", vec![0; 2 << 20]).await?;
    /// let entry = store.range_entries(..).try_next().await?.unwrap();
    /// assert!(entry.value.is_none() && entry.value_bytes == 2 << 20);
    /// ```
    stream fn range_entries(&self, range: impl Into<KeyRange>) -> Entry {
        flatten(range!(self, range, Values::Small), |listed| listed.into_entry())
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
    /// store.set_ordered(true).await?;
    /// store.load([("c", ""), ("a", ""), ("b", "")]).await?;
    /// assert_eq!(store.range_keys("a".."c").try_collect::<Vec<_>>().await?, [b"a", b"b"]);
    /// ```
    stream fn range_keys(&self, range: impl Into<KeyRange>) -> Vec<u8> {
        flatten(range!(self, range, Values::None), |listed| listed.into_key())
    }
}
