//! Transactions.

use std::sync::Arc;

use udepot_types::retry_transaction;

use super::items::flatten;
use crate::engine::{Session, Values, Write};
use crate::generate::generate;
use crate::volume::PoolCell;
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

impl Store {
    /// Runs `body` as a [`Transaction`], and commits its writes as one batch if it returns `Ok`. They are
    /// then as durable as a put's. If it returns an error, nothing is written.
    ///
    /// After a conflict a new clone of `body` runs, so it should do nothing that cannot be repeated.
    /// Transactions that keep meeting each other take turns, so all of them get through. If the future
    /// is dropped, the writes may still happen, all or none.
    ///
    /// # Errors
    ///
    /// Those of `body` and of [`apply`](Self::apply), and [`Error::Conflict`] after
    /// [`MAX_TRANSACTION_ATTEMPTS`](crate::MAX_TRANSACTION_ATTEMPTS) tries.
    ///
    #[doc = example!(
        r#"store.put("ann", "100").await?;"#
        r#"let is_paid = store.transaction(async |tx| {"#
        r#"    if tx.increment("ann", -30).await? < 0 {"#
        r#"        return Err(std::io::Error::other("ann has too little"));"#
        r#"    }"#
        r#"    tx.increment("bob", 30).await?;"#
        r#"    Ok(())"#
        r#"}).await.is_ok();"#
        r#"assert!(is_paid && &*store.get("bob").await?.unwrap() == b"30");"#
    )]
    pub async fn transaction<T, E: From<Error>>(
        &self,
        body: impl AsyncFnOnce(Transaction<Self>) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        let transaction = self.begin();
        let _scope = Scope(&transaction.session);
        retry_transaction!(transaction => body.clone()(transaction.clone()).await, .await)
    }
}

impl LocalStore {
    /// As [`Store::transaction`].
    pub async fn transaction<T, E: From<Error>>(
        &self,
        body: impl AsyncFnOnce(Transaction<Self>) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        let transaction = self.begin();
        let _scope = Scope(&transaction.session);
        retry_transaction!(transaction => body.clone()(transaction.clone()).await, .await)
    }
}

impl BlockingStore {
    /// As [`Store::transaction`].
    pub fn transaction<T, E: From<Error>>(
        &self,
        mut body: impl FnMut(Transaction<Self>) -> Result<T, E>,
    ) -> Result<T, E> {
        let transaction = self.begin();
        let _scope = Scope(&transaction.session);
        retry_transaction!(transaction => body(transaction.clone()),)
    }
}

methods! {
    /// A transaction that the caller commits, and restarts after a conflict. Dropping it writes nothing.
    /// [`transaction`](Self::transaction) does all of that, and suits most callers.
    ///
    #[doc = example!(
        r#"let tx = store.begin();"#
        r#"assert!(tx.get("k").await?.is_none());"#
        r#"tx.put("k", "mine").await?;"#
        r#"store.put("k", "theirs").await?;"#
        r#"assert!(matches!(tx.commit().await, Err(Error::Conflict)));"#
    )]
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

    /// The same transaction, for the pool of this name.
    plain fn pool(&self, name: &str) -> Result<Self> {
        Ok(Self { pool: self.handle.engine().pool(name)?, ..self.clone() })
    }

    /// The key's value, if it is present. A value that the transaction has written has version zero.
    async fn get(&self, key: impl AsRef<[u8]>) -> Option<Value> {
        self.session.get(&self.handle.io()?, &self.pool, key.as_ref(), |_| u64::MAX).await
    }

    /// As [`Store::get_within`].
    async fn get_within(&self, key: impl AsRef<[u8]>, bytes: u64) -> Option<Value> {
        self.session.get(&self.handle.io()?, &self.pool, key.as_ref(), move |_| bytes).await
    }

    /// What [`get`](Self::get) gives for each key, with many reads in flight.
    async fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Vec<Result<Option<Value>>> {
        self.session.get_many(&self.handle.io()?, &self.pool, keys).await
    }

    /// As [`Store::keys`]. Any other write of a key with this prefix is then a conflict.
    stream fn keys(&self, prefix: impl AsRef<[u8]>) -> Vec<u8> {
        let (Self { session, pool, handle }, prefix) = (self.clone(), prefix.as_ref().to_vec());
        flatten(generate(|outlet| async move { session.keys(&handle.io()?, &pool, prefix, outlet).await }), |key| key)
    }

    /// As [`Store::range`], with what the transaction has written by the stream's first poll. Only the
    /// part that is taken from the stream can conflict. Any error is the end.
    stream fn range(&self, range: impl Into<KeyRange>) -> (Vec<u8>, Value) {
        flatten(range!(self, range, Values::Whole), |listed| listed.into_pair())
    }

    /// As [`range`](Self::range), with only the length of a large value.
    stream fn range_entries(&self, range: impl Into<KeyRange>) -> Entry {
        flatten(range!(self, range, Values::Small), |listed| listed.into_entry())
    }

    /// As [`range`](Self::range), without reading any value.
    stream fn range_keys(&self, range: impl Into<KeyRange>) -> Vec<u8> {
        flatten(range!(self, range, Values::None), |listed| listed.into_key())
    }

    /// Has the commit store a value of up to [`MAX_RECORD_VALUE_BYTES`](crate::MAX_RECORD_VALUE_BYTES).
    async fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> () {
        self.session.put(&self.handle.io()?, &self.pool, (key.as_ref(), value.as_ref()), PutOptions::new()).await
    }

    /// As [`put`](Self::put), with a condition, an expiry or flags. A condition reads the key now.
    async fn put_with(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, options: PutOptions) -> () {
        self.session.put(&self.handle.io()?, &self.pool, (key.as_ref(), value.as_ref()), options).await
    }

    /// Has the commit delete a key. It does not read the key, and so causes no conflict.
    async fn delete(&self, key: impl AsRef<[u8]>) -> () {
        self.session.write(&self.handle.io()?, &self.pool, key.as_ref(), (Write::Delete, Condition::Always)).await
    }

    /// As [`Store::increment`].
    async fn increment(&self, key: impl AsRef<[u8]>, amount: i64) -> i64 {
        self.session.increment(&self.handle.io()?, &self.pool, key.as_ref(), amount).await
    }

    /// Carries out all of the writes or none, and ends the transaction.
    ///
    /// # Errors
    ///
    /// Those of [`Store::apply`], and [`Error::Conflict`], after which [`restart`](Self::restart) is due.
    async fn commit(&self) -> () {
        self.session.commit(&self.handle.io()?, true).await
    }

    /// Ends the transaction without its writes. `Ok` says that what it has read is as sound as after a
    /// commit, so that the caller may act on it.
    ///
    /// # Errors
    ///
    /// [`Error::Conflict`], as for a commit.
    async fn rollback(&self) -> () {
        self.session.commit(&self.handle.io()?, false).await
    }

    /// Forgets all that was read and written, for another try. It waits for its turn among the
    /// transactions that it has conflicted with.
    ///
    /// # Errors
    ///
    /// [`Error::Conflict`] after [`MAX_TRANSACTION_ATTEMPTS`](crate::MAX_TRANSACTION_ATTEMPTS) tries.
    async fn restart(&self) -> () {
        self.session.restart().await
    }
}

impl<S> std::fmt::Debug for Transaction<S> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Transaction").field("pool", &self.pool.name).finish_non_exhaustive()
    }
}
