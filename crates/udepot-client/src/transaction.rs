//! Transactions, which one server runs for this client.

use std::fmt::{self, Debug, Formatter};
use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures_util::TryStreamExt;
use udepot_proto::command::{Command, Reply};
use udepot_types::retry_transaction;

use crate::error::check_length;
use crate::handle::Inner;
use crate::ranges::Values;
use crate::{
    BlockingClient, Client, Condition, Entry, Error, KeyRange, MAX_RECORD_VALUE_BYTES, PutOptions,
    Result, Value,
};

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
    inner: Inner,
    handle: PhantomData<C>,
}

impl Inner {
    /// It does not wait for the server.
    fn begin<C>(&self) -> Result<Transaction<C>> {
        let inner =
            self.open_view(self.only_link("a transaction")?, |view| Command::Begin { view });
        Ok(Transaction { inner, handle: PhantomData })
    }

    /// Awaits a call that adds a write to the transaction.
    async fn write<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let result = self.view().explain(call).await;
        if matches!(result, Err(Error::TimedOut { .. })) {
            self.view().is_in_doubt.store(true, Relaxed);
        }
        result
    }

    async fn put_at_commit(&self, key: &[u8], value: &[u8], options: PutOptions) -> Result<()> {
        check_length("value", value.len() as u64, MAX_RECORD_VALUE_BYTES as u64)?;
        let put = |key| Command::Put { key, options, value: Bytes::copy_from_slice(value) };
        self.write(self.call_on(key, put)).await.map(drop)
    }

    /// Sends the command that `ending` makes of the view's number.
    async fn end(&self, ending: fn(u64) -> Command) -> Result<()> {
        let view = self.view();
        view.explain(view.number.call(ending(view.number.id))).await.map(|_: Reply| ())
    }
}

impl Client {
    /// Runs `body` as a [`Transaction`] on one server, and commits its writes as one batch if it returns
    /// `Ok`. After a conflict a new clone of `body` runs, so it should do nothing that cannot be repeated.
    ///
    /// # Errors
    ///
    /// Those of `body` and of [`apply`](Self::apply), and [`Error::Conflict`] after
    /// [`MAX_TRANSACTION_ATTEMPTS`](crate::MAX_TRANSACTION_ATTEMPTS) tries.
    ///
    /// ```no_run
    /// # async fn example(client: udepot_client::Client) -> udepot_client::Result<()> {
    /// client.transaction(async |tx| {
    ///     tx.increment("ann", -30).await?;
    ///     tx.increment("bob", 30).await.map(drop)
    /// }).await
    /// # }
    /// ```
    pub async fn transaction<T, E: From<Error>>(
        &self,
        body: impl AsyncFnOnce(Transaction<Self>) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        let transaction = self.inner.begin::<Self>()?;
        retry_transaction!(transaction => body.clone()(transaction.clone()).await, .await)
    }
}

impl BlockingClient {
    /// As [`Client::transaction`].
    pub fn transaction<T, E: From<Error>>(
        &self,
        mut body: impl FnMut(Transaction<Self>) -> Result<T, E>,
    ) -> Result<T, E> {
        let transaction = self.inner.begin::<Self>()?;
        retry_transaction!(transaction => body(transaction.clone()),)
    }
}

methods! {
    /// A transaction on one server, which the caller commits, and restarts after a conflict. Dropping it
    /// writes nothing. [`transaction`](Self::transaction) does all of that, and suits most callers.
    async fn begin(&self) -> Transaction<Self> {
        let transaction = self.inner.begin()?;
        transaction.inner.view().opened().await?;
        Ok(transaction)
    }
}

methods! {
    [Transaction]

    /// The same transaction, for the pool of this name.
    plain fn pool(&self, name: &str) -> Result<Self> {
        Ok(Self { inner: self.inner.pool(name)?, handle: PhantomData })
    }

    /// The key's value, if it is present. A value that the transaction has written has version zero.
    async fn get(&self, key: impl AsRef<[u8]>) -> Option<Value> {
        self.inner.view().explain(self.inner.get(key.as_ref())).await
    }

    /// What [`get`](Self::get) gives for each key, with many reads in flight.
    async fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Vec<Result<Option<Value>>> {
        self.inner.view().explain(self.inner.get_many(keys)).await
    }

    /// As [`Client::keys`]. Any other write of a key with this prefix is then a conflict.
    stream fn keys(&self, prefix: impl AsRef<[u8]>) -> Vec<u8> {
        self.inner.scan(prefix.as_ref(), false).map_ok(|entry| entry.key.to_vec())
    }

    /// As [`Client::range`], with the transaction's own writes. The server reads up to 512 KiB at a time,
    /// and a write to any of that is a conflict, so give the range a limit. Each such page has the
    /// transaction's writes as of its own call.
    stream fn range(&self, range: impl Into<KeyRange>) -> (Vec<u8>, Value) {
        self.inner.pairs(range.into())
    }

    /// As [`range`](Self::range), with only the length of a large value.
    stream fn range_entries(&self, range: impl Into<KeyRange>) -> Entry {
        self.inner.range(range.into(), Values::Small)
    }

    /// As [`range`](Self::range), without the values.
    stream fn range_keys(&self, range: impl Into<KeyRange>) -> Vec<u8> {
        self.inner.range(range.into(), Values::None).map_ok(|entry| entry.key)
    }

    /// Has the commit store a value of up to [`MAX_RECORD_VALUE_BYTES`].
    async fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> () {
        self.inner.put_at_commit(key.as_ref(), value.as_ref(), PutOptions::new()).await
    }

    /// As [`put`](Self::put), with a condition, an expiry or flags. A condition reads the key now.
    async fn put_with(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, options: PutOptions) -> () {
        self.inner.put_at_commit(key.as_ref(), value.as_ref(), options).await
    }

    /// Has the commit delete a key. It does not read the key, and so causes no conflict.
    async fn delete(&self, key: impl AsRef<[u8]>) -> () {
        let delete = |key| Command::Delete { key, condition: Condition::Always };
        self.inner.write(self.inner.call_on(key.as_ref(), delete)).await.map(drop)
    }

    /// As [`Client::increment`].
    async fn increment(&self, key: impl AsRef<[u8]>, amount: i64) -> i64 {
        self.inner.write(self.inner.increment(key.as_ref(), amount)).await
    }

    /// Carries out all of the writes or none, and ends the transaction.
    ///
    /// # Errors
    ///
    /// Those of [`Client::apply`], and [`Error::Conflict`], after which [`restart`](Self::restart) is due.
    async fn commit(&self) -> () {
        if self.inner.view().is_in_doubt.load(Relaxed) {
            return Err(Error::interrupted("a write of the transaction has timed out"));
        }
        self.inner.end(|view| Command::Commit { view }).await
    }

    /// Ends the transaction without its writes. `Ok` says that what it has read is as sound as after a
    /// commit, so that the caller may act on it.
    async fn rollback(&self) -> () {
        self.inner.end(|view| Command::Rollback { view }).await
    }

    /// Forgets all that was read and written, for another try. It gives [`Error::Conflict`] after
    /// [`MAX_TRANSACTION_ATTEMPTS`](crate::MAX_TRANSACTION_ATTEMPTS) tries.
    async fn restart(&self) -> () {
        self.inner.end(|view| Command::Restart { view }).await?;
        self.inner.view().is_in_doubt.store(false, Relaxed);
        Ok(())
    }
}

impl<C> Debug for Transaction<C> {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        self.inner.describe("Transaction", formatter)
    }
}
