//! One trait for all that can be read.

use std::ops::Deref;

use bytes::Bytes;
use futures_core::Stream;

use crate::KeyRange;

/// Reading one pool, through a handle of an embedded store, a network client, or a snapshot or a
/// transaction of either. Code that is generic over this trait works with all of them.
///
/// Each method does what the type's own method of that name does. On a blocking handle, polling a
/// future or a stream blocks.
pub trait Readable: Sized {
    /// A value that was read.
    type Value: Deref<Target = [u8]> + AsRef<[u8]> + Into<Bytes> + Send + Sync + 'static;
    /// Why a read failed.
    type Error: std::error::Error + Send + Sync + 'static;

    /// The same reader, for the pool of this name.
    ///
    /// # Errors
    ///
    /// If there is no such pool. A client says so only at its first read.
    fn pool(&self, name: &str) -> Result<Self, Self::Error>;

    /// The key's value, if it is present.
    fn get(
        &self,
        key: impl AsRef<[u8]>,
    ) -> impl Future<Output = Result<Option<Self::Value>, Self::Error>>;

    /// The value of each key, all as of one moment. Each key can fail on its own.
    #[expect(clippy::type_complexity, reason = "an alias would hide what the call gives")]
    fn get_many(
        &self,
        keys: &[impl AsRef<[u8]>],
    ) -> impl Future<Output = Result<Vec<Result<Option<Self::Value>, Self::Error>>, Self::Error>>;

    /// The keys that start with `prefix`, in no order. This reads the whole pool.
    fn keys(
        &self,
        prefix: impl AsRef<[u8]>,
    ) -> impl Stream<Item = Result<Vec<u8>, Self::Error>> + Unpin;

    /// The keys of an ordered pool that lie in `range`, in order, with their values.
    fn range(
        &self,
        range: impl Into<KeyRange>,
    ) -> impl Stream<Item = Result<(Vec<u8>, Self::Value), Self::Error>> + Unpin;

    /// As [`range`](Self::range), without the values.
    fn range_keys(
        &self,
        range: impl Into<KeyRange>,
    ) -> impl Stream<Item = Result<Vec<u8>, Self::Error>> + Unpin;
}
