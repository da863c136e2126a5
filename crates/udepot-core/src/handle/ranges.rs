//! Ranges of an ordered pool.

use super::items::flatten;
use crate::engine::Values;
use crate::generate::generate;
use crate::snapshot::Purpose;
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
    /// The keys of this handle's pool that lie in `range`, in order, with their values. The pool must
    /// be [ordered](crate::PoolOptions::ordered). [`KeyRange`] also sets a direction, a limit and where
    /// to resume.
    ///
    /// All is as of the moment of the first poll, for the stream has a [`Snapshot`](crate::Snapshot) of
    /// its own. It takes one read for about 200 keys, and up to one for each value. Values that ranges
    /// read often are moved next to each other, and then share their reads.
    ///
    /// # Errors
    ///
    /// [`Error::NotOrdered`](crate::Error::NotOrdered) if the pool has no order. Damage is an item, after which the
    /// rest follow: it costs one value, or the keys in one part of the order. Any other error is the end.
    ///
    #[doc = example!(
        r#"let feed = store.create_pool("feed", PoolOptions::new().ordered(true)).await?;"#
        r#"for key in ["ann:1", "ann:2", "ann:3", "bob:1"] {"#
        r#"    feed.put(key, "post").await?;"#
        r#"}"#
        r#"let latest: Vec<_> = feed.range(KeyRange::prefix("ann:").reverse().limit(2)).try_collect().await?;"#
        r#"assert!(latest.iter().map(|(key, _)| key).eq([b"ann:3", b"ann:2"]));"#
    )]
    stream fn range(&self, range: impl Into<KeyRange>) -> (Vec<u8>, Value) {
        flatten(range!(self, range, Values::Whole), |listed| listed.into_pair())
    }

    /// As [`range`](Self::range), in bounded memory: like [`entries`](Self::entries), it gives only the
    /// length of a large value.
    ///
    #[doc = example!(
        r#"store.set_ordered(true).await?;"#
        r#"store.put("video", vec![0; 2 << 20]).await?;"#
        r#"let entry = store.range_entries(..).try_next().await?.unwrap();"#
        r#"assert_eq!((entry.value.is_none(), entry.value_bytes), (true, 2 << 20));"#
    )]
    stream fn range_entries(&self, range: impl Into<KeyRange>) -> Entry {
        flatten(range!(self, range, Values::Small), |listed| listed.into_entry())
    }

    /// As [`range`](Self::range), without reading any value.
    ///
    #[doc = example!(
        r#"store.set_ordered(true).await?;"#
        r#"for key in ["c", "a", "b"] {"#
        r#"    store.put(key, "").await?;"#
        r#"}"#
        r#"assert_eq!(store.range_keys("a".."c").try_collect::<Vec<_>>().await?, [b"a", b"b"]);"#
    )]
    stream fn range_keys(&self, range: impl Into<KeyRange>) -> Vec<u8> {
        flatten(range!(self, range, Values::None), |listed| listed.into_key())
    }
}
