//! The typed pool for plain threads.

use std::borrow::Borrow;

use futures_util::{FutureExt, Stream, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handle::{Blocks, Live, Reads, Writes};
use super::key::Key;
use super::pool::TypedPool;
use super::range::TypedRange;
use crate::PutOptions;

/// A [`TypedPool`] whose methods block. It wraps a blocking store or client, or a snapshot or a
/// transaction of either.
pub struct BlockingTypedPool<K, V, H>(TypedPool<K, V, H>);

/// Runs a future whose only waits are calls of a blocking handle.
fn finish<T>(future: impl Future<Output = T>) -> T {
    future.now_or_never().expect("a blocking handle's future is ready at once")
}

fn iterate<T>(mut items: impl Stream<Item = T> + Unpin) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || finish(items.next()))
}

impl<K, V, H> BlockingTypedPool<K, V, H> {
    /// Wraps a handle, a snapshot or a transaction. Keys and values go to its pool.
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_core::*;
    /// # let store = Store::temporary()?.blocking();
    /// let pool = store.pool_or_create("ages", PoolOptions::new())?;
    /// let ages = BlockingTypedPool::<String, u8, _>::new(pool);
    /// ages.put("ann", &31)?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(handle: H) -> Self {
        Self(TypedPool::new(handle))
    }

    /// Has values stored as JSON, in place of CBOR. Use this to share a pool with other languages, or
    /// to read what `udepot import` has stored. Every user of a pool must make the same choice.
    ///
    /// JSON has no NaN and no infinity, and serde writes those as `null`.
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_core::*;
    /// # let store = Store::temporary()?.blocking();
    /// # let ages = BlockingTypedPool::<String, u8, _>::new(store);
    /// let ages = ages.json();
    /// ages.put("ann", &31)?;
    /// assert_eq!(&*ages.handle().get("ann")?.unwrap(), b"31");
    /// # Ok::<(), Error>(())
    /// ```
    #[must_use]
    pub fn json(self) -> Self {
        Self(self.0.json())
    }

    /// Returns the wrapped handle, for the calls that need no types.
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_core::*;
    /// # let store = Store::temporary()?.blocking();
    /// # let ages = BlockingTypedPool::<String, u8, _>::new(store);
    /// ages.put("ann", &31)?;
    /// assert_eq!(ages.handle().pool_info()?.keys, 1);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn handle(&self) -> &H {
        self.0.handle()
    }
}

impl<K: Key, V: Serialize + DeserializeOwned, H: Reads + Blocks> BlockingTypedPool<K, V, H> {
    /// Returns the key's value, or `None` if the key is absent.
    ///
    /// # Errors
    ///
    /// `Error::Encoding` if the stored value is not a `V`, and the errors of the handle's own `get`.
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_core::*;
    /// # let store = Store::temporary()?.blocking();
    /// # let ages = BlockingTypedPool::<String, u8, _>::new(store);
    /// ages.put("ann", &31)?;
    /// assert_eq!(ages.get("ann")?, Some(31));
    /// assert_eq!(ages.get("bob")?, None);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn get<Q: Key + ?Sized>(&self, key: &Q) -> Result<Option<V>, H::Error>
    where
        K: Borrow<Q>,
    {
        finish(self.0.get(key))
    }

    /// Returns the keys of an ordered pool that lie in `range`, in order, with their values.
    ///
    /// # Errors
    ///
    /// `Error::Encoding` if a key is not a `K` or a value is not a `V`, and the errors of the handle's
    /// own `range`. An encoding error concerns one entry, and the others follow.
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_core::*;
    /// # let store = Store::temporary()?.blocking();
    /// # let ages = BlockingTypedPool::<String, u8, _>::new(store);
    /// ages.handle().set_ordered(true)?;
    /// ages.put("bob", &25)?;
    /// ages.put("ann", &31)?;
    /// let all = ages.range(..).collect::<Result<Vec<_>>>()?;
    /// assert_eq!(all, [("ann".to_owned(), 31), ("bob".to_owned(), 25)]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn range(
        &self,
        range: impl Into<TypedRange<K>>,
    ) -> impl Iterator<Item = Result<(K, V), H::Error>> {
        iterate(self.0.range(range))
    }
}

impl<K: Key, V: Serialize + DeserializeOwned, H: Writes + Blocks> BlockingTypedPool<K, V, H> {
    /// Stores a value. Returns what the handle's own `put` does: the version, or `()` in a transaction.
    ///
    /// # Errors
    ///
    /// `Error::Encoding` if serde cannot serialize the value, and the errors of the handle's own `put`.
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_core::*;
    /// # let store = Store::temporary()?.blocking();
    /// # let ages = BlockingTypedPool::<String, u8, _>::new(store);
    /// ages.put("ann", &31)?;
    /// assert_eq!(ages.get("ann")?, Some(31));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn put<Q: Key + ?Sized>(&self, key: &Q, value: &V) -> Result<H::Stored, H::Error>
    where
        K: Borrow<Q>,
    {
        finish(self.0.put(key, value))
    }

    /// Stores a value with a condition, an expiry or flags.
    ///
    /// # Errors
    ///
    /// `Error::Encoding` if serde cannot serialize the value, and the errors of the handle's own
    /// `put_with`.
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_core::*;
    /// # let store = Store::temporary()?.blocking();
    /// # let ages = BlockingTypedPool::<String, u8, _>::new(store);
    /// let only_new = PutOptions::new().condition(Condition::Absent);
    /// ages.put_with("ann", &31, only_new)?;
    /// assert!(ages.put_with("ann", &32, only_new).is_err());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn put_with<Q: Key + ?Sized>(
        &self,
        key: &Q,
        value: &V,
        options: PutOptions,
    ) -> Result<H::Stored, H::Error>
    where
        K: Borrow<Q>,
    {
        finish(self.0.put_with(key, value, options))
    }

    /// Deletes a key. Returns what the handle's own `delete` does: whether the key was present, or `()`
    /// in a transaction.
    ///
    /// # Errors
    ///
    /// The errors of the handle's own `delete`.
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_core::*;
    /// # let store = Store::temporary()?.blocking();
    /// # let ages = BlockingTypedPool::<String, u8, _>::new(store);
    /// ages.put("ann", &31)?;
    /// assert!(ages.delete("ann")?);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn delete<Q: Key + ?Sized>(&self, key: &Q) -> Result<H::Deleted, H::Error>
    where
        K: Borrow<Q>,
    {
        finish(self.0.delete(key))
    }
}

impl<K: Key, V: Serialize + DeserializeOwned, H: Live + Blocks> BlockingTypedPool<K, V, H> {
    /// Replaces a key's value atomically by what `change` makes of it, and returns the new value.
    /// `None` stands for an absent key, so returning `None` deletes the key. The expiry and the flags
    /// stay.
    ///
    /// `change` runs again if another write gets in between.
    ///
    /// # Errors
    ///
    /// `Error::Encoding` if the old value is not a `V` or the new one cannot be serialized, and the
    /// errors of the handle's own `update`. The key then stays as it was.
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_core::*;
    /// # let store = Store::temporary()?.blocking();
    /// # let ages = BlockingTypedPool::<String, u8, _>::new(store);
    /// ages.put("ann", &31)?;
    /// assert_eq!(ages.update("ann", |age| age.map(|age| age + 1))?, Some(32));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn update<Q: Key + ?Sized>(
        &self,
        key: &Q,
        change: impl FnMut(Option<V>) -> Option<V>,
    ) -> Result<Option<V>, H::Error>
    where
        K: Borrow<Q>,
    {
        finish(self.0.update(key, change))
    }

    /// Returns every key of the pool with its value, in no order.
    ///
    /// The entries are of one moment. The exception is a value of over 1 MiB, which is read when its
    /// turn comes, and left out if it is gone by then.
    ///
    /// # Errors
    ///
    /// `Error::Encoding` if a key is not a `K` or a value is not a `V`, and the errors of the handle's
    /// own `entries`. An encoding error concerns one entry, and the others follow.
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_core::*;
    /// # let store = Store::temporary()?.blocking();
    /// # let ages = BlockingTypedPool::<String, u8, _>::new(store);
    /// ages.put("ann", &31)?;
    /// assert_eq!(ages.entries().collect::<Result<Vec<_>>>()?, [("ann".to_owned(), 31)]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn entries(&self) -> impl Iterator<Item = Result<(K, V), H::Error>> {
        iterate(self.0.entries())
    }
}

impl<K, V, H: Clone> Clone for BlockingTypedPool<K, V, H> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, V, H: std::fmt::Debug> std::fmt::Debug for BlockingTypedPool<K, V, H> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}
