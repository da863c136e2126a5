//! The operations on keys, and on a store as a whole.

use bytes::Bytes;
use udepot_proto::command::{Command, Reply};
use udepot_types::load::load;

use crate::calls::{found, stored};
use crate::error::check_length;
#[cfg(doc)]
use crate::*;
use crate::{
    Batch, Change, Condition, Error, Expiry, LoadError, MAX_RECORD_VALUE_BYTES, PutOptions, Result,
    Stats, Value, Version,
};

methods! {
    /// Returns the key's value, or `None` if the key is absent.
    ///
    /// The whole value is read into memory, so use [`reader`](Self::reader) for a very long one.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`] for a value beyond [`Builder::max_get_bytes`], and the errors of
    /// [any read](Error#reads).
    ///
    /// # Examples
    ///
    /// ```
    /// client.put("k", "v").await?;
    /// assert_eq!(client.get("k").await?.as_deref(), Some(&b"v"[..]));
    /// assert!(client.get("other").await?.is_none());
    /// ```
    async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
        self.target.get(key.as_ref()).await
    }

    /// Returns the value of each key, in order. The keys of one server are read as of one moment.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`] for more than [`MAX_KEYS_PER_CALL`] keys. Each key can fail by itself, with
    /// the errors of [`get`](Self::get).
    ///
    /// # Examples
    ///
    /// ```
    /// client.put("a", "1").await?;
    /// let values = client.get_many(&["a", "b"]).await?;
    /// assert!(matches!(&values[..], [Ok(Some(_)), Ok(None)]));
    /// ```
    async fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Result<Option<Value>>>> {
        self.target.get_many(keys).await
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
    /// let version = client.put("k", vec![1, 2, 3]).await?;
    /// assert_eq!(client.get("k").await?.unwrap().version(), version);
    /// ```
    async fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<Version> {
        self.target.put(key.as_ref(), value.as_ref(), PutOptions::new()).await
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
    /// client.put_with("k", "first", only_new).await?;
    /// let second = client.put_with("k", "second", only_new).await;
    /// assert!(matches!(second, Err(Error::ConditionFailed { .. })));
    /// ```
    async fn put_with(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, options: PutOptions) -> Result<Version> {
        self.target.put(key.as_ref(), value.as_ref(), options).await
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
    /// client.put("k", "abcdef").await?;
    /// client.put_range("k", 2, "XY", Condition::Always).await?;
    /// assert_eq!(&*client.get("k").await?.unwrap(), b"abXYef");
    /// ```
    async fn put_range(&self, key: impl AsRef<[u8]>, offset: u64, bytes: impl AsRef<[u8]>, condition: Condition) -> Result<Version> {
        check_length("range", bytes.as_ref().len() as u64, MAX_RECORD_VALUE_BYTES as u64)?;
        let data = Bytes::copy_from_slice(bytes.as_ref());
        stored(self.target.call_on(key.as_ref(), |key| Command::PutRange { key, condition, offset, data }).await?)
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
    /// client.put("k", "v").await?;
    /// assert!(client.delete("k").await?);
    /// assert!(!client.delete("k").await?);
    /// ```
    async fn delete(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        self.target.delete(key.as_ref(), Condition::Always).await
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
    /// let mine = client.put("lock", "me").await?;
    /// assert!(client.delete_if("lock", Condition::Version(mine)).await?);
    /// ```
    async fn delete_if(&self, key: impl AsRef<[u8]>, condition: Condition) -> Result<bool> {
        self.target.delete(key.as_ref(), condition).await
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
    /// client.put("session", "data").await?;
    /// let hour = Expiry::After(std::time::Duration::from_secs(3600));
    /// assert!(client.touch("session", hour).await?);
    /// ```
    async fn touch(&self, key: impl AsRef<[u8]>, expiry: Expiry) -> Result<bool> {
        found(self.target.call_on(key.as_ref(), |key| Command::Touch { key, expiry }).await?)
    }

    /// Changes a key atomically by a function of its value, and returns the key's version afterwards.
    ///
    /// The client reads the key, and then writes it on the condition that its version is unchanged. So
    /// `change` runs again whenever another write gets in between. A touch does not count as such a
    /// write.
    ///
    /// # Errors
    ///
    /// [`Error::ConditionFailed`] if the change has a condition that does not hold, and the errors of
    /// [any write](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// client.put("name", "ann").await?;
    /// client.update("name", |old| match old {
    ///     Some(name) => Change::put(name.to_ascii_uppercase()),
    ///     None => Change::Keep,
    /// }).await?;
    /// assert_eq!(&*client.get("name").await?.unwrap(), b"ANN");
    /// ```
    async fn update(&self, key: impl AsRef<[u8]>, change: impl FnMut(Option<&Value>) -> Change) -> Result<Option<Version>> {
        self.target.update(key.as_ref(), change).await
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
    /// assert_eq!(client.increment("visits", 1).await?, 1);
    /// assert_eq!(client.increment("visits", 41).await?, 42);
    /// assert_eq!(&*client.get("visits").await?.unwrap(), b"42");
    /// ```
    async fn increment(&self, key: impl AsRef<[u8]>, amount: i64) -> Result<i64> {
        self.target.increment(key.as_ref(), amount).await
    }

    /// Carries out all of a batch or none of it, both for readers and across a crash. Returns, for each
    /// operation, the version that its key has afterwards.
    ///
    /// A batch has up to [`MAX_BATCH_BYTES`], in values of up to [`MAX_RECORD_VALUE_BYTES`]. Its keys
    /// must all be on one server: see [`Builder::hash_tag`].
    ///
    /// # Errors
    ///
    /// [`Error::ConditionFailed`] with the position of a condition that does not hold,
    /// [`Error::InvalidArgument`] if the keys are on several servers, and the errors of
    /// [any write](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// let seen = client.put("from", "10").await?;
    /// let mut batch = Batch::new();
    /// batch.delete_if("from", Condition::Version(seen)).put("to", "10");
    /// client.apply(&batch).await?;
    /// let again = client.apply(&batch).await;
    /// assert!(matches!(again, Err(Error::ConditionFailed { position: 0, .. })));
    /// ```
    async fn apply(&self, batch: &Batch) -> Result<Vec<Option<Version>>> {
        self.target.apply(batch).await
    }

    /// Stores any number of keys and values, in order, and returns how many it stored.
    ///
    /// The entries are written in batches of about 1 MiB, so a load needs little memory and few
    /// flushes. The load as a whole is not atomic. If a key comes twice, its later value stays. Each
    /// batch is split among the servers by its keys.
    ///
    /// # Errors
    ///
    /// A [`LoadError`] holds the error of [the write](Error#writes) that failed, and the number of
    /// entries that were stored before that write. With several servers, or after [`Error::Uncertain`],
    /// some entries of the next batch may be stored too.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, each server keeps its entries up to some point in the input.
    ///
    /// # Examples
    ///
    /// ```
    /// let squares = (0..1000_u64).map(|n| (n.to_string(), (n * n).to_string()));
    /// assert_eq!(client.load(squares).await?, 1000);
    /// assert_eq!(&*client.get("12").await?.unwrap(), b"144");
    /// ```
    async fn load(&self, entries: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>) -> Result<u64, LoadError<Error>> {
        load(&self.target, entries.into_iter()).await
    }

    /// Waits until every acknowledged write would survive power loss, on every server.
    ///
    /// # Errors
    ///
    /// [`Error::Restarted`] if a server has restarted and may have lost writes of this client, and the
    /// errors of [any write](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// client.put("k", "v").await?;
    /// client.flush().await?;
    /// ```
    async fn flush(&self) -> Result<()> {
        self.target.flush().await
    }

    /// Makes one server's store this large, while it goes on serving.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the client has several addresses or the store cannot grow to this
    /// size, and the errors of [any write](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// client.grow(128 << 20).await?;
    /// assert_eq!(client.stats().await?.number("capacity_bytes"), Some(128 << 20));
    /// ```
    async fn grow(&self, capacity_bytes: u64) -> Result<()> {
        let link = self.target.only_link("growing")?;
        if link.is_group() {
            return Err(Error::invalid("each member of a group grows by itself: give one member's address, the followers' first"));
        }
        link.call(self.target.request(Command::Grow { capacity_bytes })).await.map(drop)
    }

    /// Returns the state and the counters of one server's store.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the client has several servers, and the errors of
    /// [any read](Error#reads).
    ///
    /// # Examples
    ///
    /// ```
    /// client.put("k", "v").await?;
    /// assert_eq!(client.stats().await?.number("keys"), Some(1));
    /// ```
    async fn stats(&self) -> Result<Stats> {
        match self.target.only_link("`stats`")?.call(self.target.request(Command::Stats)).await? {
            Reply::Stats(stats) => Ok(Stats(stats)),
            _ => Err(Error::unexpected()),
        }
    }
}
