//! The typed pool for async code.

use std::any::type_name;
use std::borrow::Borrow;
use std::marker::PhantomData;

use futures_util::stream::{Stream, StreamExt, TryStreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::encoding::Encoding;
use super::handle::{Live, Reads, Writes};
use super::key::{Key, from_bytes, to_bytes};
use super::range::TypedRange;
use crate::{Change, PutOptions};

/// A pool whose keys are of type `K`, and whose values are of type `V`.
///
/// `H` is the handle that it wraps: a store or a client, or a snapshot or a transaction of either.
/// A snapshot can only be read. Wrapping does no I/O.
///
/// A key is a string, an integer, or a tuple of those: see [`Key`]. A value is any type that serde
/// can serialize, nested up to 128 levels deep. Values are stored as CBOR, with the names of their
/// fields, so a struct can gain a field that has `#[serde(default)]`. The pool does not record its
/// types.
///
/// # Examples
///
/// ```
/// # use udepot_core::*;
/// # pollster::block_on(async {
/// # let store = Store::temporary()?;
/// #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
/// struct User {
///     name: String,
/// }
///
/// let users = TypedPool::<u64, User, _>::new(store.pool_or_create("users", PoolOptions::new()).await?);
/// users.put(&7, &User { name: "Ann".into() }).await?;
/// assert_eq!(users.get(&7).await?, Some(User { name: "Ann".into() }));
/// # Ok::<(), Error>(()) }).unwrap();
/// ```
pub struct TypedPool<K, V, H> {
    handle: H,
    encoding: Encoding,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K, V, H> TypedPool<K, V, H> {
    /// Wraps a handle, a snapshot or a transaction. Keys and values go to its pool.
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_core::*;
    /// # pollster::block_on(async {
    /// # let store = Store::temporary()?;
    /// let pool = store.pool_or_create("ages", PoolOptions::new()).await?;
    /// let ages = TypedPool::<String, u8, _>::new(pool);
    /// ages.put("ann", &31).await?;
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    pub fn new(handle: H) -> Self {
        Self { handle, encoding: Encoding::Cbor, types: PhantomData }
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
    /// # pollster::block_on(async {
    /// # let store = Store::temporary()?;
    /// # let ages = TypedPool::<String, u8, _>::new(store);
    /// let ages = ages.json();
    /// ages.put("ann", &31).await?;
    /// assert_eq!(&*ages.handle().get("ann").await?.unwrap(), b"31");
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    #[must_use]
    pub fn json(self) -> Self {
        Self { encoding: Encoding::Json, ..self }
    }

    /// Returns the wrapped handle, for the calls that need no types.
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_core::*;
    /// # pollster::block_on(async {
    /// # let store = Store::temporary()?;
    /// # let ages = TypedPool::<String, u8, _>::new(store);
    /// ages.put("ann", &31).await?;
    /// assert_eq!(ages.handle().pool_info()?.keys, 1);
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    pub fn handle(&self) -> &H {
        &self.handle
    }
}

impl<K: Key, V: Serialize + DeserializeOwned, H: Reads> TypedPool<K, V, H> {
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
    /// # pollster::block_on(async {
    /// # let store = Store::temporary()?;
    /// # let ages = TypedPool::<String, u8, _>::new(store);
    /// ages.put("ann", &31).await?;
    /// assert_eq!(ages.get("ann").await?, Some(31));
    /// assert_eq!(ages.get("bob").await?, None);
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    pub async fn get<Q: Key + ?Sized>(&self, key: &Q) -> Result<Option<V>, H::Error>
    where
        K: Borrow<Q>,
    {
        let key = to_bytes(key, true);
        let value = self.handle.get(&key).await?;
        value.map(|value| self.decode(&key, &value)).transpose()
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
    /// # pollster::block_on(async {
    /// # let store = Store::temporary()?;
    /// # let ages = TypedPool::<String, u8, _>::new(store);
    /// use futures_util::TryStreamExt;
    ///
    /// ages.handle().set_ordered(true).await?;
    /// ages.put("bob", &25).await?;
    /// ages.put("ann", &31).await?;
    /// let all = ages.range(..).try_collect::<Vec<_>>().await?;
    /// assert_eq!(all, [("ann".to_owned(), 31), ("bob".to_owned(), 25)]);
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    pub fn range(
        &self,
        range: impl Into<TypedRange<K>>,
    ) -> impl Stream<Item = Result<(K, V), H::Error>> + Unpin {
        self.handle.range(range.into().0).map(|pair| {
            let (key, value) = pair?;
            self.decode_pair(&key, &value)
        })
    }

    fn decode(&self, key: &[u8], value: &[u8]) -> Result<V, H::Error> {
        self.encoding.decode(value).map_err(|cause| {
            let (key, name) = (key.escape_ascii(), type_name::<V>());
            H::encoding_error(format!("the value of \"{key}\" is not of type {name}: {cause}"))
        })
    }

    fn decode_pair(&self, key: &[u8], value: &[u8]) -> Result<(K, V), H::Error> {
        let Some(typed) = from_bytes(key) else {
            let (key, name) = (key.escape_ascii(), type_name::<K>());
            return Err(H::encoding_error(format!("the key \"{key}\" is not of type {name}")));
        };
        Ok((typed, self.decode(key, value)?))
    }
}

impl<K: Key, V: Serialize + DeserializeOwned, H: Writes> TypedPool<K, V, H> {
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
    /// # pollster::block_on(async {
    /// # let store = Store::temporary()?;
    /// # let ages = TypedPool::<String, u8, _>::new(store);
    /// ages.put("ann", &31).await?;
    /// assert_eq!(ages.get("ann").await?, Some(31));
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    pub async fn put<Q: Key + ?Sized>(&self, key: &Q, value: &V) -> Result<H::Stored, H::Error>
    where
        K: Borrow<Q>,
    {
        self.put_with(key, value, PutOptions::new()).await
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
    /// # pollster::block_on(async {
    /// # let store = Store::temporary()?;
    /// # let ages = TypedPool::<String, u8, _>::new(store);
    /// let only_new = PutOptions::new().condition(Condition::Absent);
    /// ages.put_with("ann", &31, only_new).await?;
    /// assert!(ages.put_with("ann", &32, only_new).await.is_err());
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    pub async fn put_with<Q: Key + ?Sized>(
        &self,
        key: &Q,
        value: &V,
        options: PutOptions,
    ) -> Result<H::Stored, H::Error>
    where
        K: Borrow<Q>,
    {
        let (key, value) = (to_bytes(key, true), self.encode(value)?);
        self.handle.put_with(&key, &value, options).await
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
    /// # pollster::block_on(async {
    /// # let store = Store::temporary()?;
    /// # let ages = TypedPool::<String, u8, _>::new(store);
    /// ages.put("ann", &31).await?;
    /// assert!(ages.delete("ann").await?);
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    pub async fn delete<Q: Key + ?Sized>(&self, key: &Q) -> Result<H::Deleted, H::Error>
    where
        K: Borrow<Q>,
    {
        self.handle.delete(&to_bytes(key, true)).await
    }

    fn encode(&self, value: &V) -> Result<Vec<u8>, H::Error> {
        self.encoding.encode(value).map_err(|cause| {
            H::encoding_error(format!("cannot serialize the {}: {cause}", type_name::<V>()))
        })
    }
}

impl<K: Key, V: Serialize + DeserializeOwned, H: Live> TypedPool<K, V, H> {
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
    /// # pollster::block_on(async {
    /// # let store = Store::temporary()?;
    /// # let ages = TypedPool::<String, u8, _>::new(store);
    /// ages.put("ann", &31).await?;
    /// assert_eq!(ages.update("ann", |age| age.map(|age| age + 1)).await?, Some(32));
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    pub async fn update<Q: Key + ?Sized>(
        &self,
        key: &Q,
        mut change: impl FnMut(Option<V>) -> Option<V>,
    ) -> Result<Option<V>, H::Error>
    where
        K: Borrow<Q>,
    {
        let (key, mut outcome) = (to_bytes(key, true), Ok(None));
        let mut attempt = |old: Option<&H::Value>| {
            let new = change(old.map(|old| self.decode(&key, old)).transpose()?);
            let bytes = new.as_ref().map(|new| self.encode(new)).transpose()?;
            Ok((new, bytes.map_or(Change::Delete, Change::put)))
        };
        let update = self.handle.update(&key, |old| {
            let (result, change) = match attempt(old) {
                Ok((new, change)) => (Ok(new), change),
                Err(error) => (Err(error), Change::Keep),
            };
            outcome = result;
            change
        });
        update.await?;
        outcome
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
    /// # pollster::block_on(async {
    /// # let store = Store::temporary()?;
    /// # let ages = TypedPool::<String, u8, _>::new(store);
    /// use futures_util::TryStreamExt;
    ///
    /// ages.put("ann", &31).await?;
    /// assert_eq!(ages.entries().try_collect::<Vec<_>>().await?, [("ann".to_owned(), 31)]);
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    pub fn entries(&self) -> impl Stream<Item = Result<(K, V), H::Error>> + Unpin {
        Box::pin(self.handle.entries().try_filter_map(move |(key, value)| async move {
            let value = match value {
                None => self.handle.get(&key).await?,
                small => small,
            };
            value.map(|value| self.decode_pair(&key, &value)).transpose()
        }))
    }
}

impl<K, V, H: Clone> Clone for TypedPool<K, V, H> {
    fn clone(&self) -> Self {
        Self { handle: self.handle.clone(), ..*self }
    }
}

impl<K, V, H: std::fmt::Debug> std::fmt::Debug for TypedPool<K, V, H> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("TypedPool").field(&self.handle).field(&self.encoding).finish()
    }
}
