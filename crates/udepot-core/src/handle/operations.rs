//! The operations on keys, and on the store as a whole.

use crate::{Batch, Change, Condition, Expiry, PutOptions, Segment, Stats, Value, Version};

methods! {
    /// The key's value, if it is present. A hit takes one read of the device, and a miss none.
    /// A large value is read whole into memory: [`reader`](Self::reader) streams it.
    ///
    /// The future may be dropped at any point.
    ///
    #[doc = example!(
        r#"store.put("k", "v").await?;"#
        r#"assert_eq!(store.get("k").await?.as_deref(), Some(&b"v"[..]));"#
        r#"assert!(store.get("other").await?.is_none());"#
    )]
    async fn get(&self, key: impl AsRef<[u8]>) -> Option<Value> {
        self.engine().get(&self.io()?, &self.pool, key.as_ref(), |_| u64::MAX).await
    }

    /// As [`get`](Self::get), for a caller who budgets memory. If the read would take more than `bytes`,
    /// it is not made, and [`Error::TooLarge`](crate::Error::TooLarge) says what it takes: the key and
    /// the value, up to a quarter more, and up to two sectors. That says nothing of whether the key is
    /// present, and a value that is being written meanwhile may pass the limit.
    ///
    /// The future may be dropped at any point.
    ///
    #[doc = example!(
        r#"store.put("k", vec![0; 100_000]).await?;"#
        r#"let Err(Error::TooLarge { bytes, .. }) = store.get_within("k", 4096).await else { panic!() };"#
        r#"assert_eq!(store.get_within("k", bytes).await?.unwrap().len(), 100_000);"#
    )]
    async fn get_within(&self, key: impl AsRef<[u8]>, bytes: u64) -> Option<Value> {
        self.engine().get(&self.io()?, &self.pool, key.as_ref(), move |_| bytes).await
    }

    /// What [`get`](Self::get) gives for each key, in order, with up to 256 reads in flight. All keys
    /// are read as of one moment, and each can fail on its own. It takes up to
    /// [`MAX_KEYS_PER_CALL`](crate::MAX_KEYS_PER_CALL) keys.
    ///
    /// The future may be dropped at any point.
    ///
    #[doc = example!(
        r#"store.put("a", "1").await?;"#
        r#"let values: Result<Vec<_>> = store.get_many(&["a", "b"]).await?.into_iter().collect();"#
        r#"assert!(matches!(&values?[..], [Some(_), None]));"#
    )]
    async fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Vec<crate::Result<Option<Value>>> {
        self.engine().get_many(&self.io()?, &self.pool, keys).await
    }

    /// Stores a value, with no flags and no expiry, and returns its version.
    ///
    /// If the future is dropped, the write may still happen, but never after a later write of
    /// its key.
    ///
    #[doc = example!(
        r#"let version = store.put("k", vec![1, 2, 3]).await?;"#
        r#"assert_eq!(store.get("k").await?.unwrap().version(), version);"#
    )]
    async fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Version {
        let (key, value) = (key.as_ref(), value.as_ref());
        self.engine().put(&self.io()?, &self.pool, key, value, PutOptions::new()).await
    }

    /// As [`put`](Self::put), with a condition, an expiry or flags.
    ///
    /// If the future is dropped, the write may still happen, but never after a later write of
    /// its key.
    ///
    #[doc = example!(
        r#"let once = PutOptions::new().condition(Condition::Absent).flags(7);"#
        r#"store.put_with("k", "first", once).await?;"#
        r#"let second = store.put_with("k", "second", once).await;"#
        r#"assert!(matches!(second, Err(Error::ConditionFailed { .. })));"#
    )]
    async fn put_with(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        options: PutOptions,
    ) -> Version {
        self.engine().put(&self.io()?, &self.pool, key.as_ref(), value.as_ref(), options).await
    }

    /// Overwrites part of a value atomically, and returns its new version. The length, the flags and
    /// the expiry stay. It takes up to [`MAX_RECORD_VALUE_BYTES`](crate::MAX_RECORD_VALUE_BYTES), and
    /// rewrites only the chunks that those fall in. An absent key fails the condition.
    ///
    /// If the future is dropped, the write may still happen, but never after a later write of
    /// its key.
    ///
    #[doc = example!(
        r#"store.put("k", "abcdef").await?;"#
        r#"store.put_range("k", 2, "XY", Condition::Always).await?;"#
        r#"assert_eq!(&*store.get("k").await?.unwrap(), b"abXYef");"#
    )]
    async fn put_range(
        &self,
        key: impl AsRef<[u8]>,
        offset: u64,
        bytes: impl AsRef<[u8]>,
        condition: Condition,
    ) -> Version {
        let (key, part) = (key.as_ref(), (offset, bytes.as_ref()));
        self.engine().put_range(&self.io()?, &self.pool, key, part, condition).await
    }

    /// Deletes a key, and returns whether it was present. It works in a full store too.
    ///
    /// If the future is dropped, the write may still happen, but never after a later write of
    /// its key.
    ///
    #[doc = example!(
        r#"store.put("k", "v").await?;"#
        r#"assert!(store.delete("k").await?);"#
        r#"assert!(!store.delete("k").await?);"#
    )]
    async fn delete(&self, key: impl AsRef<[u8]>) -> bool {
        self.engine().delete(&self.io()?, &self.pool, key.as_ref(), Condition::Always).await
    }

    /// As [`delete`](Self::delete), with a condition.
    ///
    /// If the future is dropped, the write may still happen, but never after a later write of
    /// its key.
    ///
    #[doc = example!(
        r#"let mine = store.put("lock", "me").await?;"#
        r#"assert!(store.delete_if("lock", Condition::Version(mine)).await?);"#
    )]
    async fn delete_if(&self, key: impl AsRef<[u8]>, condition: Condition) -> bool {
        self.engine().delete(&self.io()?, &self.pool, key.as_ref(), condition).await
    }

    /// Gives a key a new expiry, and returns whether it was present. The value, the flags and the
    /// version stay. It costs a get and a put, and no more for a large value.
    ///
    /// If the future is dropped, the write may still happen, but never after a later write of
    /// its key.
    ///
    #[doc = example!(
        r#"store.put("session", "data").await?;"#
        r#"let hour = Expiry::After(std::time::Duration::from_secs(3600));"#
        r#"assert!(store.touch("session", hour).await?);"#
    )]
    async fn touch(&self, key: impl AsRef<[u8]>, expiry: Expiry) -> bool {
        self.engine().touch(&self.io()?, &self.pool, key.as_ref(), expiry).await
    }

    /// Changes a key atomically, by a function of its value. Returns the key's version afterwards.
    ///
    /// `change` runs again whenever another write gets in between, and may see a value that is not
    /// yet durable. Act on what its last run saw only once this has returned `Ok`.
    ///
    /// If the future is dropped, the write may still happen, but never after a later write of
    /// its key.
    ///
    #[doc = example!(
        r#"let increment = |old: Option<&Value>| Change::put(vec![old.map_or(0, |old| old[0]) + 1]);"#
        r#"store.update("count", increment).await?;"#
        r#"store.update("count", increment).await?;"#
        r#"assert_eq!(store.get("count").await?.unwrap()[0], 2);"#
    )]
    async fn update(
        &self,
        key: impl AsRef<[u8]>,
        change: impl FnMut(Option<&Value>) -> Change,
    ) -> Option<Version> {
        self.engine().update(&self.io()?, &self.pool, key.as_ref(), change).await
    }

    /// Adds `amount` to the key's number atomically, and returns the sum. The number is stored as
    /// decimal text, and an absent key counts as zero. The flags and the expiry stay.
    ///
    /// If the future is dropped, the write may still happen, but never after a later write of
    /// its key.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if the value is not a number, or if the
    /// sum does not fit an `i64`.
    ///
    #[doc = example!(
        r#"assert_eq!(store.increment("visits", 1).await?, 1);"#
        r#"assert_eq!(store.increment("visits", 41).await?, 42);"#
        r#"assert_eq!(&*store.get("visits").await?.unwrap(), b"42");"#
    )]
    async fn increment(&self, key: impl AsRef<[u8]>, amount: i64) -> i64 {
        self.engine().increment(&self.io()?, &self.pool, key.as_ref(), amount).await
    }

    /// Carries out all of a batch or none of it, both to readers and across a crash. Returns, for
    /// each operation, the version that its key has afterwards.
    ///
    /// It takes up to [`MAX_BATCH_BYTES`](crate::MAX_BATCH_BYTES), and values of up to
    /// [`MAX_RECORD_VALUE_BYTES`](crate::MAX_RECORD_VALUE_BYTES). If the future is dropped, the batch
    /// may still happen, but never after a later write of one of its keys.
    ///
    #[doc = example!(
        r#"let seen = store.put("from", "10").await?;"#
        r#"let mut batch = Batch::new();"#
        r#"batch.delete_if("from", Condition::Version(seen)).put("to", "10");"#
        r#"store.apply(&batch).await?;"#
        r#"let again = store.apply(&batch).await;"#
        r#"assert!(matches!(again, Err(Error::ConditionFailed { position: 0, .. })));"#
    )]
    async fn apply(&self, batch: &Batch) -> Vec<Option<Version>> {
        self.engine().apply(&self.io()?, &self.pool, batch).await
    }

    /// Waits until every write that has been acknowledged, through any handle, survives power loss.
    ///
    /// The future may be dropped at any point.
    ///
    #[doc = example!(
        r#"store.put("k", "v").await?;"#
        r#"store.flush().await?;"#
    )]
    async fn flush(&self) -> () {
        self.engine().flush().await
    }

    /// Makes the store this large, up to [`Stats::max_capacity_bytes`], while it goes on serving. A
    /// file is extended, and a block device must be large enough already.
    ///
    /// If the future is dropped, the store may still grow.
    ///
    #[doc = example!(
        r#"store.grow(64 << 20).await?;"#
        r#"assert_eq!(store.stats().capacity_bytes, 64 << 20);"#
    )]
    async fn grow(&self, capacity_bytes: u64) -> () {
        self.engine().grow(capacity_bytes).await
    }

    /// The state and counters of the whole store. It does no I/O.
    ///
    #[doc = example!(
        r#"store.put("k", "v").await?;"#
        r#"assert_eq!(store.stats().keys, 1);"#
    )]
    plain fn stats(&self) -> Stats {
        self.engine().stats()
    }

    /// What each segment of the device is used for, in order. It does no I/O.
    ///
    #[doc = example!(
        r#"assert!(store.segments().contains(&Segment::Free));"#
    )]
    plain fn segments(&self) -> Vec<Segment> {
        self.engine().segments()
    }
}
