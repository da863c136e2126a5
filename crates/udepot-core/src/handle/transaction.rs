//! Transactions.

use std::sync::Arc;

use udepot_types::retry_transaction;

use super::items::flatten;
use crate::engine::{Session, Values, Write};
use crate::generate::generate;
use crate::volume::PoolCell;
#[cfg(doc)]
use crate::*;
use crate::{
    BlockingStore, Condition, Entry, Error, KeyRange, LocalStore, PutOptions, Result, Store, Value,
};

/// A serializable transaction over any pools of a store. [`Store::transaction`] runs one, and
/// [`Store::begin`] makes one to be committed by hand.
///
/// Like a handle, it works on one pool, and is cheap to clone. Its reads see its own writes, which
/// stay in memory until the commit. All that it reads was true at one moment: once another write has
/// changed any of that, its next call gives [`Error::Conflict`]. A key that enters or leaves the part
/// of a range that was read counts as such a change.
///
/// It may read a value that is not yet durable. Act on what it has read only once it has committed.
///
/// It takes up to [`MAX_TRANSACTION_KEYS`](crate::MAX_TRANSACTION_KEYS) keys, not counting those of its
/// ranges, and writes as much as a [`Batch`](crate::Batch). A call beyond that fails, and changes nothing.
#[derive(Clone)]
pub struct Transaction<S> {
    session: Arc<Session>,
    pool: Arc<PoolCell>,
    handle: S,
}

/// Ends a transaction even if the application has kept a clone.
struct Scope<'a>(&'a Session);

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        self.0.abandon();
    }
}

versions! {
    /// Runs `body` as a [`Transaction`]. If `body` returns `Ok`, its writes commit as one batch. If it
    /// returns an error, nothing is written.
    ///
    /// After a conflict `body` runs again, so it should do nothing that cannot be repeated.
    /// Transactions that keep conflicting take turns, so all of them get through.
    ///
    /// # Errors
    ///
    /// The errors of `body` and of [`apply`](Self::apply), and [`Error::Conflict`] after
    /// [`MAX_TRANSACTION_ATTEMPTS`] tries.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the writes may still happen, all or none.
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("ann", "100").await?;
    /// let left = store.transaction(async |tx| {
    ///     tx.increment("bob", 30).await?;
    ///     tx.increment("ann", -30).await
    /// }).await?;
    /// assert_eq!(left, 70);
    /// ```
    Store in Store: pub async fn transaction<T, E: From<Error>>(
        &self,
        body: impl AsyncFnOnce(Transaction<Self>) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        let transaction = self.begin();
        let _scope = Scope(&transaction.session);
        retry_transaction!(transaction => body.clone()(transaction.clone()).await, .await)
    }

    LocalStore in LocalStore: pub async fn transaction<T, E: From<Error>>(
        &self,
        body: impl AsyncFnOnce(Transaction<Self>) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        let transaction = self.begin();
        let _scope = Scope(&transaction.session);
        retry_transaction!(transaction => body.clone()(transaction.clone()).await, .await)
    }

    BlockingStore in BlockingStore: pub fn transaction<T, E: From<Error>>(
        &self,
        mut body: impl FnMut(Transaction<Self>) -> Result<T, E>,
    ) -> Result<T, E> {
        let transaction = self.begin();
        let _scope = Scope(&transaction.session);
        retry_transaction!(transaction => body(transaction.clone()),)
    }
}

methods! {
    /// Begins a transaction that you commit yourself, and restart after a conflict. Dropping it writes
    /// nothing.
    ///
    /// [`transaction`](Self::transaction) does those steps for you, and suits most callers.
    ///
    /// # Examples
    ///
    /// ```
    /// let tx = store.begin();
    /// assert!(tx.get("k").await?.is_none());
    /// tx.put("k", "mine").await?;
    /// store.put("k", "theirs").await?;
    /// assert!(matches!(tx.commit().await, Err(Error::Conflict)));
    /// ```
    plain fn begin(&self) -> Transaction<Self> {
        Transaction { session: Arc::new(Session::new(self.engine().clone())), pool: self.pool.clone(), handle: self.clone() }
    }
}

macro_rules! range {
    ($transaction:expr, $range:expr, $values:expr) => {{
        let (Transaction { session, pool, handle }, range) = ($transaction.clone(), $range.into());
        generate(|outlet| async move {
            session.range(&handle.io()?, &pool, (range, $values), outlet).await
        })
    }};
}

methods! {
    [Transaction]

    /// Returns the same transaction, for the pool of this name.
    ///
    /// # Errors
    ///
    /// [`Error::NoSuchPool`] if no pool has this name.
    ///
    /// # Examples
    ///
    /// ```
    /// let audit = store.create_pool("audit", PoolOptions::new()).await?;
    /// let tx = store.begin();
    /// tx.put("k", "v").await?;
    /// tx.pool("audit")?.put("wrote", "k").await?;
    /// tx.commit().await?;
    /// assert!(audit.get("wrote").await?.is_some());
    /// ```
    plain fn pool(&self, name: &str) -> Result<Self> {
        Ok(Self { pool: self.handle.engine().pool(name)?, ..self.clone() })
    }

    /// Returns the key's value, or `None` if the key is absent. A value that this transaction has
    /// written has version zero.
    ///
    /// # Errors
    ///
    /// [`Error::Conflict`] if another write has changed something that the transaction has read,
    /// [`Error::TooLarge`] or [`Error::TooMany`] beyond the transaction's limits, and the errors of
    /// [any read](Error#reads).
    ///
    /// # Examples
    ///
    /// ```
    /// let tx = store.begin();
    /// tx.put("k", "v").await?;
    /// assert_eq!(&*tx.get("k").await?.unwrap(), b"v");
    /// ```
    async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
        self.session.get(&self.handle.io()?, &self.pool, key.as_ref(), |_| u64::MAX).await
    }

    /// Returns the key's value, unless reading it would take more than `bytes` of memory.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`] with the bytes that the read would take, and the errors of
    /// [`get`](Self::get).
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", vec![0; 100_000]).await?;
    /// let tx = store.begin();
    /// assert!(matches!(tx.get_within("k", 4096).await, Err(Error::TooLarge { .. })));
    /// ```
    async fn get_within(&self, key: impl AsRef<[u8]>, bytes: u64) -> Result<Option<Value>> {
        self.session.get(&self.handle.io()?, &self.pool, key.as_ref(), move |_| bytes).await
    }

    /// Returns the value of each key, in order, with many reads in flight.
    ///
    /// # Errors
    ///
    /// The errors of [`get`](Self::get). Each key can also fail by itself.
    ///
    /// # Examples
    ///
    /// ```
    /// let tx = store.begin();
    /// tx.put("k", "v").await?;
    /// assert!(matches!(&tx.get_many(&["k", "other"]).await?[..], [Ok(Some(_)), Ok(None)]));
    /// ```
    async fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Result<Option<Value>>>> {
        self.session.get_many(&self.handle.io()?, &self.pool, keys).await
    }

    /// Returns the keys that start with `prefix`, in no order. This reads the whole pool. Another write
    /// of any key with this prefix is then a conflict.
    ///
    /// # Errors
    ///
    /// The errors of [`get`](Self::get). An error is the last item.
    ///
    /// # Examples
    ///
    /// ```
    /// let tx = store.begin();
    /// tx.put("k", "v").await?;
    /// assert_eq!(tx.keys("").try_collect::<Vec<_>>().await?, [b"k"]);
    /// ```
    stream fn keys(&self, prefix: impl AsRef<[u8]>) -> Vec<u8> {
        let (Self { session, pool, handle }, prefix) = (self.clone(), prefix.as_ref().to_vec());
        flatten(generate(|outlet| async move { session.keys(&handle.io()?, &pool, prefix, outlet).await }), |key| key)
    }

    /// Returns the keys of an ordered pool that lie in `range`, in order, with their values.
    ///
    /// The items include what this transaction has written by the time the first one is asked for. Only
    /// the part of the range that you take can conflict.
    ///
    /// # Errors
    ///
    /// [`Error::NotOrdered`] if the pool has no order, and the errors of [`get`](Self::get). An error
    /// is the last item.
    ///
    /// # Examples
    ///
    /// ```
    /// store.set_ordered(true).await?;
    /// let tx = store.begin();
    /// tx.put("k", "v").await?;
    /// let (key, value) = tx.range(KeyRange::all().limit(1)).try_next().await?.unwrap();
    /// assert!(key == b"k" && &*value == b"v");
    /// ```
    stream fn range(&self, range: impl Into<KeyRange>) -> (Vec<u8>, Value) {
        flatten(range!(self, range, Values::Whole), |listed| listed.into_pair())
    }

    /// Returns the entries of an ordered pool that lie in `range`, in order. It gives only the length
    /// of a value that is longer than [`MAX_RECORD_VALUE_BYTES`].
    ///
    /// # Errors
    ///
    /// The errors of [`range`](Self::range).
    ///
    /// # Examples
    ///
    /// ```
    /// store.set_ordered(true).await?;
    /// let tx = store.begin();
    /// tx.put("k", "v").await?;
    /// assert_eq!(tx.range_entries(..).try_next().await?.unwrap().value_bytes, 1);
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
    /// let tx = store.begin();
    /// tx.put("k", "v").await?;
    /// assert_eq!(tx.range_keys(..).try_collect::<Vec<_>>().await?, [b"k"]);
    /// ```
    stream fn range_keys(&self, range: impl Into<KeyRange>) -> Vec<u8> {
        flatten(range!(self, range, Values::None), |listed| listed.into_key())
    }

    /// Has the commit store a value of up to [`MAX_RECORD_VALUE_BYTES`]. Until then only this
    /// transaction sees the value.
    ///
    /// # Errors
    ///
    /// [`Error::Conflict`] if another write has changed something that the transaction has read, and
    /// [`Error::TooLarge`] or [`Error::TooMany`] beyond the transaction's limits.
    ///
    /// # Examples
    ///
    /// ```
    /// let tx = store.begin();
    /// tx.put("k", "v").await?;
    /// assert!(store.get("k").await?.is_none());
    /// tx.commit().await?;
    /// assert!(store.get("k").await?.is_some());
    /// ```
    async fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.session.put(&self.handle.io()?, &self.pool, (key.as_ref(), value.as_ref()), PutOptions::new()).await
    }

    /// Has the commit store a value with an expiry or flags. A condition reads the key, and is judged
    /// now.
    ///
    /// # Errors
    ///
    /// [`Error::ConditionFailed`] if the condition does not hold, and the errors of [`get`](Self::get).
    ///
    /// # Examples
    ///
    /// ```
    /// let tx = store.begin();
    /// tx.put_with("seat:4", "ann", PutOptions::new().condition(Condition::Absent)).await?;
    /// tx.commit().await?;
    /// ```
    async fn put_with(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, options: PutOptions) -> Result<()> {
        self.session.put(&self.handle.io()?, &self.pool, (key.as_ref(), value.as_ref()), options).await
    }

    /// Has the commit delete a key. This does not read the key, so another write of the key is no
    /// conflict.
    ///
    /// # Errors
    ///
    /// The errors of [`put`](Self::put).
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", "v").await?;
    /// let tx = store.begin();
    /// tx.delete("k").await?;
    /// tx.commit().await?;
    /// assert!(store.get("k").await?.is_none());
    /// ```
    async fn delete(&self, key: impl AsRef<[u8]>) -> Result<()> {
        self.session.write(&self.handle.io()?, &self.pool, key.as_ref(), (Write::Delete, Condition::Always)).await
    }

    /// Reads the key's number, has the commit store it with `amount` added, and returns the sum. An
    /// absent key counts as zero.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the value is not a number or the sum does not fit an `i64`, and
    /// the errors of [`get`](Self::get).
    ///
    /// # Examples
    ///
    /// ```
    /// let tx = store.begin();
    /// assert_eq!(tx.increment("visits", 2).await?, 2);
    /// tx.commit().await?;
    /// ```
    async fn increment(&self, key: impl AsRef<[u8]>, amount: i64) -> Result<i64> {
        self.session.increment(&self.handle.io()?, &self.pool, key.as_ref(), amount).await
    }

    /// Carries out all of the transaction's writes or none, and ends the transaction.
    ///
    /// # Errors
    ///
    /// [`Error::Conflict`] if another write has changed something that the transaction has read, and
    /// the errors of [any write](Error#writes). After a conflict, call [`restart`](Self::restart) and
    /// do the work again.
    ///
    /// # Examples
    ///
    /// ```
    /// let tx = store.begin();
    /// tx.put("k", "v").await?;
    /// tx.commit().await?;
    /// assert_eq!(&*store.get("k").await?.unwrap(), b"v");
    /// ```
    async fn commit(&self) -> Result<()> {
        self.session.commit(&self.handle.io()?, true).await
    }

    /// Ends the transaction without its writes.
    ///
    /// `Ok` means that what the transaction has read is as sound as after a commit, so you may act on
    /// it.
    ///
    /// # Errors
    ///
    /// [`Error::Conflict`] if another write has changed something that the transaction has read.
    ///
    /// # Examples
    ///
    /// ```
    /// let tx = store.begin();
    /// tx.put("k", "v").await?;
    /// tx.rollback().await?;
    /// assert!(store.get("k").await?.is_none());
    /// ```
    async fn rollback(&self) -> Result<()> {
        self.session.commit(&self.handle.io()?, false).await
    }

    /// Forgets all that the transaction has read and written, for another try. It waits for its turn
    /// among the transactions that this one has conflicted with.
    ///
    /// # Errors
    ///
    /// [`Error::Conflict`] after [`MAX_TRANSACTION_ATTEMPTS`] tries.
    ///
    /// # Examples
    ///
    /// ```
    /// let tx = store.begin();
    /// tx.increment("visits", 1).await?;
    /// store.put("visits", "10").await?;
    /// assert!(matches!(tx.commit().await, Err(Error::Conflict)));
    /// tx.restart().await?;
    /// assert_eq!(tx.increment("visits", 1).await?, 11);
    /// tx.commit().await?;
    /// ```
    async fn restart(&self) -> Result<()> {
        self.session.restart().await
    }
}

impl<S> std::fmt::Debug for Transaction<S> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Transaction").field("pool", &self.pool.name).finish_non_exhaustive()
    }
}
