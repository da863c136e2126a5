//! The operations on keys, and on the store as a whole.

#[cfg(doc)]
use crate::*;
use crate::{
    Batch, BlockingStore, Change, Condition, Expiry, PutOptions, Result, Segment, Stats, Store,
    Value, Version,
};

versions! {
    /// Makes every acknowledged write durable, writes a checkpoint and releases the file.
    ///
    /// Every handle of the store, for any pool, then gives [`Error::Closed`]. Closing again gives the
    /// first result.
    ///
    /// # Errors
    ///
    /// [`Error::Io`] or [`Error::ReadOnly`] if the device has failed, or if the store's file was
    /// removed or replaced.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped after its first poll, the store still closes.
    ///
    /// # Examples
    ///
    /// ```
    /// store.close().await?;
    /// assert!(matches!(store.get("k").await, Err(Error::Closed)));
    /// ```
    Store in Store: pub async fn close(&self) -> Result<()> {
        self.shared.close().await
    }

    BlockingStore in BlockingStore: pub fn close(&self) -> Result<()> {
        pollster::block_on(self.shared.close())
    }
}

methods! {
    /// Returns the key's value, or `None` if the key is absent.
    ///
    /// A hit takes one read of the device, and a miss takes none. The whole value is read into memory,
    /// so use [`reader`](Self::reader) for a very long one.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`] for a value beyond [`Builder::max_get_bytes`], and the errors of
    /// [any read](Error#reads).
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", "v").await?;
    /// assert_eq!(store.get("k").await?.as_deref(), Some(&b"v"[..]));
    /// assert!(store.get("other").await?.is_none());
    /// ```
    async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
        self.engine().get(&self.io()?, &self.pool, key.as_ref(), |_| u64::MAX).await
    }

    /// Returns the key's value, unless reading it would take more than `bytes` of memory.
    ///
    /// A read takes the key and the value, up to a quarter more, and up to two sectors. A value that is
    /// being written meanwhile may pass the limit.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`] gives the bytes that the read would take. It does not show that the key is
    /// present. The other errors are those of [any read](Error#reads).
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", vec![0; 100_000]).await?;
    /// let Err(Error::TooLarge { bytes, .. }) = store.get_within("k", 4096).await else { panic!() };
    /// assert_eq!(store.get_within("k", bytes).await?.unwrap().len(), 100_000);
    /// ```
    async fn get_within(&self, key: impl AsRef<[u8]>, bytes: u64) -> Result<Option<Value>> {
        self.engine().get(&self.io()?, &self.pool, key.as_ref(), move |_| bytes).await
    }

    /// Returns the value of each key, in order. All keys are read as of one moment, with up to 256
    /// reads in flight.
    ///
    /// # Errors
    ///
    /// [`Error::TooMany`] for more than [`MAX_KEYS_PER_CALL`] keys, and the errors of
    /// [any read](Error#reads). Each key can also fail by itself.
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("a", "1").await?;
    /// let values = store.get_many(&["a", "b"]).await?;
    /// assert!(matches!(&values[..], [Ok(Some(_)), Ok(None)]));
    /// ```
    async fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Result<Option<Value>>>> {
        self.engine().get_many(&self.io()?, &self.pool, keys).await
    }

    /// Stores a value, and returns its version. The value replaces any earlier one, and has no expiry
    /// and no flags.
    ///
    /// # Errors
    ///
    /// The errors of [any write](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// let version = store.put("k", vec![1, 2, 3]).await?;
    /// assert_eq!(store.get("k").await?.unwrap().version(), version);
    /// ```
    async fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<Version> {
        let (key, value) = (key.as_ref(), value.as_ref());
        self.engine().put(&self.io()?, &self.pool, key, value, PutOptions::new()).await
    }

    /// Stores a value with a condition, an expiry or flags, and returns its version.
    ///
    /// # Errors
    ///
    /// [`Error::ConditionFailed`] if the condition does not hold, and the errors of
    /// [any write](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// let only_new = PutOptions::new().condition(Condition::Absent);
    /// store.put_with("k", "first", only_new).await?;
    /// let second = store.put_with("k", "second", only_new).await;
    /// assert!(matches!(second, Err(Error::ConditionFailed { .. })));
    /// ```
    async fn put_with(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        options: PutOptions,
    ) -> Result<Version> {
        self.engine().put(&self.io()?, &self.pool, key.as_ref(), value.as_ref(), options).await
    }

    /// Overwrites part of a value atomically, and returns the value's new version.
    ///
    /// The part starts at `offset`, and has up to [`MAX_RECORD_VALUE_BYTES`]. The value keeps its
    /// length, flags and expiry. Of a large value, only the chunks that the part falls in are written
    /// again.
    ///
    /// # Errors
    ///
    /// [`Error::ConditionFailed`] if the key is absent or the condition does not hold,
    /// [`Error::OutOfRange`] if the part ends beyond the value, and the errors of
    /// [any write](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", "abcdef").await?;
    /// store.put_range("k", 2, "XY", Condition::Always).await?;
    /// assert_eq!(&*store.get("k").await?.unwrap(), b"abXYef");
    /// ```
    async fn put_range(
        &self,
        key: impl AsRef<[u8]>,
        offset: u64,
        bytes: impl AsRef<[u8]>,
        condition: Condition,
    ) -> Result<Version> {
        let (key, part) = (key.as_ref(), (offset, bytes.as_ref()));
        self.engine().put_range(&self.io()?, &self.pool, key, part, condition).await
    }

    /// Deletes a key, and returns whether it was present. This works in a full store too.
    ///
    /// # Errors
    ///
    /// The errors of [any write](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", "v").await?;
    /// assert!(store.delete("k").await?);
    /// assert!(!store.delete("k").await?);
    /// ```
    async fn delete(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        self.engine().delete(&self.io()?, &self.pool, key.as_ref(), Condition::Always).await
    }

    /// Deletes a key if `condition` holds, and returns whether the key was present.
    ///
    /// # Errors
    ///
    /// [`Error::ConditionFailed`] if the condition does not hold, and the errors of
    /// [any write](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// let mine = store.put("lock", "me").await?;
    /// assert!(store.delete_if("lock", Condition::Version(mine)).await?);
    /// ```
    async fn delete_if(&self, key: impl AsRef<[u8]>, condition: Condition) -> Result<bool> {
        self.engine().delete(&self.io()?, &self.pool, key.as_ref(), condition).await
    }

    /// Gives a key a new expiry, and returns whether the key was present.
    ///
    /// The value, the flags and the version stay. A touch costs about as much as a get and a put, and
    /// does not rewrite a large value.
    ///
    /// # Errors
    ///
    /// The errors of [any write](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("session", "data").await?;
    /// let hour = Expiry::After(std::time::Duration::from_secs(3600));
    /// assert!(store.touch("session", hour).await?);
    /// ```
    async fn touch(&self, key: impl AsRef<[u8]>, expiry: Expiry) -> Result<bool> {
        self.engine().touch(&self.io()?, &self.pool, key.as_ref(), expiry).await
    }

    /// Changes a key atomically by a function of its value, and returns the key's version afterwards.
    ///
    /// `change` runs again whenever another write gets in between. It may see a value that is not yet
    /// durable, so act on what it saw only after this call has returned `Ok`.
    ///
    /// # Errors
    ///
    /// [`Error::ConditionFailed`] if the change has a condition that does not hold, and the errors of
    /// [any write](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("name", "ann").await?;
    /// store.update("name", |old| match old {
    ///     Some(name) => Change::put(name.to_ascii_uppercase()),
    ///     None => Change::Keep,
    /// }).await?;
    /// assert_eq!(&*store.get("name").await?.unwrap(), b"ANN");
    /// ```
    async fn update(
        &self,
        key: impl AsRef<[u8]>,
        change: impl FnMut(Option<&Value>) -> Change,
    ) -> Result<Option<Version>> {
        self.engine().update(&self.io()?, &self.pool, key.as_ref(), change).await
    }

    /// Adds `amount` to the key's number atomically, and returns the sum.
    ///
    /// The number is stored as decimal text, and an absent key counts as zero. The flags and the expiry
    /// stay.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the value is not a number or the sum does not fit an `i64`, and
    /// the errors of [any write](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// assert_eq!(store.increment("visits", 1).await?, 1);
    /// assert_eq!(store.increment("visits", 41).await?, 42);
    /// assert_eq!(&*store.get("visits").await?.unwrap(), b"42");
    /// ```
    async fn increment(&self, key: impl AsRef<[u8]>, amount: i64) -> Result<i64> {
        self.engine().increment(&self.io()?, &self.pool, key.as_ref(), amount).await
    }

    /// Carries out all of a batch or none of it, both for readers and across a crash. Returns, for each
    /// operation, the version that its key has afterwards.
    ///
    /// A batch has up to [`MAX_BATCH_BYTES`], in values of up to [`MAX_RECORD_VALUE_BYTES`].
    ///
    /// # Errors
    ///
    /// [`Error::ConditionFailed`] with the position of a condition that does not hold, and the errors
    /// of [any write](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// let seen = store.put("from", "10").await?;
    /// let mut batch = Batch::new();
    /// batch.delete_if("from", Condition::Version(seen)).put("to", "10");
    /// store.apply(&batch).await?;
    /// let again = store.apply(&batch).await;
    /// assert!(matches!(again, Err(Error::ConditionFailed { position: 0, .. })));
    /// ```
    async fn apply(&self, batch: &Batch) -> Result<Vec<Option<Version>>> {
        self.engine().apply(&self.io()?, &self.pool, batch).await
    }

    /// Waits until every acknowledged write, through any handle, would survive power loss.
    ///
    /// Under the default durability, [`Durability::Sync`], each write has waited for that already.
    ///
    /// # Errors
    ///
    /// The errors of [any write](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", "v").await?;
    /// store.flush().await?;
    /// ```
    async fn flush(&self) -> Result<()> {
        self.engine().flush().await
    }

    /// Makes the store this large, while it goes on serving.
    ///
    /// A file is extended. A block device must be large enough already.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the store cannot grow to this size, such as beyond
    /// [`Stats::max_capacity_bytes`], and the errors of [any write](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// store.grow(128 << 20).await?;
    /// assert_eq!(store.stats().capacity_bytes, 128 << 20);
    /// ```
    async fn grow(&self, capacity_bytes: u64) -> Result<()> {
        self.engine().grow(capacity_bytes).await
    }

    /// Returns the state and the counters of the whole store. This does no I/O.
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", "v").await?;
    /// assert_eq!(store.stats().keys, 1);
    /// ```
    plain fn stats(&self) -> Stats {
        self.engine().stats()
    }

    /// Returns what each segment of the device is used for, in order. This does no I/O.
    ///
    /// # Examples
    ///
    /// ```
    /// assert!(store.segments().contains(&Segment::Free));
    /// ```
    plain fn segments(&self) -> Vec<Segment> {
        self.engine().segments()
    }
}
