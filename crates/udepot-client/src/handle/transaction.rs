//! Transactions, which one server runs for this client.

use std::fmt::{self, Debug, Formatter};
use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::TryStreamExt;
use udepot_proto::command::Command;
use udepot_types::retry_transaction;

use crate::calls::{Target, Values};
#[cfg(doc)]
use crate::*;
use crate::{BlockingClient, Client, Condition, Entry, Error, KeyRange, PutOptions, Result, Value};

/// A serializable transaction over any pools of one server. [`Client::transaction`] runs one, and
/// [`Client::begin`] makes one to be committed by hand.
///
/// Like a client, it works on one pool, and is cheap to clone. Its reads see its own writes. Once another
/// write has changed anything that it has read, its next call gives [`Error::Conflict`]. It may read a
/// value that is not yet durable, so act on what it has read only once it has committed.
///
/// Each call is a round trip. It reads values of up to 1 MiB (or more, by the server's `--max-item-size`), takes up to
/// [`MAX_TRANSACTION_KEYS`](crate::MAX_TRANSACTION_KEYS) keys, and writes as much as a
/// [`Batch`](crate::Batch). If the connection is lost before the commit, nothing is written and calls
/// give [`Error::Interrupted`].
#[derive(Clone)]
pub struct Transaction<C> {
    target: Target,
    handle: PhantomData<C>,
}

impl<C> Transaction<C> {
    /// Begins a transaction, without waiting for the server's answer.
    fn begin(target: &Target) -> Result<Self> {
        let link = target.only_link("a transaction")?;
        Ok(Self {
            target: target.open_view(link, |view| Command::Begin { view }),
            handle: PhantomData,
        })
    }
}

versions! {
    /// Runs `body` as a [`Transaction`] on one server. If `body` returns `Ok`, its writes commit as one
    /// batch. If it returns an error, nothing is written.
    ///
    /// After a conflict `body` runs again, so it should do nothing that cannot be repeated.
    /// Transactions that keep conflicting take turns, so all of them get through.
    ///
    /// # Errors
    ///
    /// The errors of `body`, [`begin`](Self::begin) and [`apply`](Self::apply), and [`Error::Conflict`]
    /// after [`MAX_TRANSACTION_ATTEMPTS`] tries.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the writes may still happen, all or none.
    ///
    /// # Examples
    ///
    /// ```
    /// client.put("ann", "100").await?;
    /// let left = client.transaction(async |tx| {
    ///     tx.increment("bob", 30).await?;
    ///     tx.increment("ann", -30).await
    /// }).await?;
    /// assert_eq!(left, 70);
    /// ```
    Client in Client: pub async fn transaction<T, E: From<Error>>(
        &self,
        body: impl AsyncFnOnce(Transaction<Self>) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        let transaction = Transaction::<Self>::begin(&self.target)?;
        retry_transaction!(transaction => body.clone()(transaction.clone()).await, .await)
    }

    BlockingClient in BlockingClient: pub fn transaction<T, E: From<Error>>(
        &self,
        mut body: impl FnMut(Transaction<Self>) -> Result<T, E>,
    ) -> Result<T, E> {
        let transaction = Transaction::<Self>::begin(&self.target)?;
        retry_transaction!(transaction => body(transaction.clone()),)
    }
}

methods! {
    /// Begins a transaction that you commit yourself, and restart after a conflict. Dropping it writes
    /// nothing.
    ///
    /// [`transaction`](Self::transaction) does those steps for you, and suits most callers.
    ///
    /// # Errors
    ///
    /// The errors of [`snapshot`](Self::snapshot).
    ///
    /// # Examples
    ///
    /// ```
    /// let tx = client.begin().await?;
    /// assert!(tx.get("k").await?.is_none());
    /// tx.put("k", "mine").await?;
    /// client.put("k", "theirs").await?;
    /// assert!(matches!(tx.commit().await, Err(Error::Conflict)));
    /// ```
    async fn begin(&self) -> Result<Transaction<Self>> {
        let transaction = Transaction::begin(&self.target)?;
        transaction.target.view().opened().await?;
        Ok(transaction)
    }
}

methods! {
    [Transaction]

    /// Returns the same transaction, for the pool of this name. If there is no such pool, the first
    /// call says so.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] for a name beyond [`MAX_POOL_NAME_BYTES`].
    ///
    /// # Examples
    ///
    /// ```
    /// let audit = client.create_pool("audit", PoolOptions::new()).await?;
    /// let tx = client.begin().await?;
    /// tx.put("k", "v").await?;
    /// tx.pool("audit")?.put("wrote", "k").await?;
    /// tx.commit().await?;
    /// assert!(audit.get("wrote").await?.is_some());
    /// ```
    plain fn pool(&self, name: &str) -> Result<Self> {
        Ok(Self { target: self.target.pool(name)?, handle: PhantomData })
    }

    /// Returns the key's value, or `None` if the key is absent. A value that this transaction has
    /// written has version zero.
    ///
    /// # Errors
    ///
    /// [`Error::Conflict`] if another write has changed something that the transaction has read,
    /// [`Error::TooLarge`] beyond the transaction's limits, and the errors of [any read](Error#reads).
    ///
    /// # Examples
    ///
    /// ```
    /// let tx = client.begin().await?;
    /// tx.put("k", "v").await?;
    /// assert_eq!(&*tx.get("k").await?.unwrap(), b"v");
    /// ```
    async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
        self.target.view().explain(self.target.get(key.as_ref())).await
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
    /// let tx = client.begin().await?;
    /// tx.put("k", "v").await?;
    /// assert!(matches!(&tx.get_many(&["k", "other"]).await?[..], [Ok(Some(_)), Ok(None)]));
    /// ```
    async fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Result<Option<Value>>>> {
        self.target.view().explain(self.target.get_many(keys)).await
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
    /// let tx = client.begin().await?;
    /// tx.put("k", "v").await?;
    /// assert_eq!(tx.keys("").try_collect::<Vec<_>>().await?, [b"k"]);
    /// ```
    stream fn keys(&self, prefix: impl AsRef<[u8]>) -> Vec<u8> {
        self.target.scan(prefix.as_ref(), false).map_ok(|entry| entry.key.to_vec())
    }

    /// Returns the keys of an ordered pool that lie in `range`, in order, with their values.
    ///
    /// The server reads a page of up to 512 KiB at a time, and another write to any of that is a
    /// conflict. So give the range a limit. Each page includes what this transaction has written by
    /// then.
    ///
    /// # Errors
    ///
    /// [`Error::NotOrdered`] if the pool has no order, and the errors of [`get`](Self::get). An error
    /// is the last item.
    ///
    /// # Examples
    ///
    /// ```
    /// client.set_ordered(true).await?;
    /// let tx = client.begin().await?;
    /// tx.put("k", "v").await?;
    /// let (key, value) = tx.range(KeyRange::all().limit(1)).try_next().await?.unwrap();
    /// assert!(key == b"k" && &*value == b"v");
    /// ```
    stream fn range(&self, range: impl Into<KeyRange>) -> (Vec<u8>, Value) {
        self.target.pairs(range.into())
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
    /// client.set_ordered(true).await?;
    /// let tx = client.begin().await?;
    /// tx.put("k", "v").await?;
    /// assert_eq!(tx.range_entries(..).try_next().await?.unwrap().value_bytes, 1);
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
    /// let tx = client.begin().await?;
    /// tx.put("k", "v").await?;
    /// assert_eq!(tx.range_keys(..).try_collect::<Vec<_>>().await?, [b"k"]);
    /// ```
    stream fn range_keys(&self, range: impl Into<KeyRange>) -> Vec<u8> {
        self.target.range(range.into(), Values::None).map_ok(|entry| entry.key)
    }

    /// Has the commit store a value of up to [`MAX_RECORD_VALUE_BYTES`]. Until then only this
    /// transaction sees the value.
    ///
    /// # Errors
    ///
    /// [`Error::Conflict`] if another write has changed something that the transaction has read, and
    /// [`Error::TooLarge`] beyond the transaction's limits.
    ///
    /// # Examples
    ///
    /// ```
    /// let tx = client.begin().await?;
    /// tx.put("k", "v").await?;
    /// assert!(client.get("k").await?.is_none());
    /// tx.commit().await?;
    /// assert!(client.get("k").await?.is_some());
    /// ```
    async fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.target.put_at_commit(key.as_ref(), value.as_ref(), PutOptions::new()).await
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
    /// let tx = client.begin().await?;
    /// tx.put_with("seat:4", "ann", PutOptions::new().condition(Condition::Absent)).await?;
    /// tx.commit().await?;
    /// ```
    async fn put_with(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, options: PutOptions) -> Result<()> {
        self.target.put_at_commit(key.as_ref(), value.as_ref(), options).await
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
    /// client.put("k", "v").await?;
    /// let tx = client.begin().await?;
    /// tx.delete("k").await?;
    /// tx.commit().await?;
    /// assert!(client.get("k").await?.is_none());
    /// ```
    async fn delete(&self, key: impl AsRef<[u8]>) -> Result<()> {
        let delete = |key| Command::Delete { key, condition: Condition::Always };
        self.target.write(self.target.call_on(key.as_ref(), delete)).await.map(drop)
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
    /// let tx = client.begin().await?;
    /// assert_eq!(tx.increment("visits", 2).await?, 2);
    /// tx.commit().await?;
    /// ```
    async fn increment(&self, key: impl AsRef<[u8]>, amount: i64) -> Result<i64> {
        self.target.write(self.target.increment(key.as_ref(), amount)).await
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
    /// let tx = client.begin().await?;
    /// tx.put("k", "v").await?;
    /// tx.commit().await?;
    /// assert_eq!(&*client.get("k").await?.unwrap(), b"v");
    /// ```
    async fn commit(&self) -> Result<()> {
        if self.target.view().is_in_doubt.load(Relaxed) {
            return Err(Error::interrupted("a write of the transaction has timed out"));
        }
        self.target.end(|view| Command::Commit { view }).await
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
    /// let tx = client.begin().await?;
    /// tx.put("k", "v").await?;
    /// tx.rollback().await?;
    /// assert!(client.get("k").await?.is_none());
    /// ```
    async fn rollback(&self) -> Result<()> {
        self.target.end(|view| Command::Rollback { view }).await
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
    /// let tx = client.begin().await?;
    /// tx.increment("visits", 1).await?;
    /// client.put("visits", "10").await?;
    /// assert!(matches!(tx.commit().await, Err(Error::Conflict)));
    /// tx.restart().await?;
    /// assert_eq!(tx.increment("visits", 1).await?, 11);
    /// tx.commit().await?;
    /// ```
    async fn restart(&self) -> Result<()> {
        self.target.end(|view| Command::Restart { view }).await?;
        self.target.view().is_in_doubt.store(false, Relaxed);
        Ok(())
    }
}

impl<C> Debug for Transaction<C> {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        self.target.describe("Transaction", formatter)
    }
}
