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

/// Implements [`Readable`] by a type's own methods. `$stream` makes a stream of the type's items, and
/// `$wait` says whether its calls wait or block. The caller has `Value`, `Error` and `Result` in scope.
#[doc(hidden)]
#[macro_export]
macro_rules! impl_readable {
    ($stream:path, $wait:tt: $($reader:ty),*) => {$(
        impl $crate::Readable for $reader {
            type Value = Value;
            type Error = Error;

            fn pool(&self, name: &str) -> Result<Self> {
                Self::pool(self, name)
            }

            async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
                $crate::impl_readable!(@wait $wait Self::get(self, key))
            }

            async fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Result<Option<Value>>>> {
                $crate::impl_readable!(@wait $wait Self::get_many(self, keys))
            }

            fn keys(&self, prefix: impl AsRef<[u8]>) -> impl futures_core::Stream<Item = Result<Vec<u8>>> + Unpin {
                $stream(Self::keys(self, prefix))
            }

            fn range(&self, range: impl Into<$crate::KeyRange>) -> impl futures_core::Stream<Item = Result<(Vec<u8>, Value)>> + Unpin {
                $stream(Self::range(self, range))
            }

            fn range_keys(&self, range: impl Into<$crate::KeyRange>) -> impl futures_core::Stream<Item = Result<Vec<u8>>> + Unpin {
                $stream(Self::range_keys(self, range))
            }
        }
    )*};
    (@wait awaits $call:expr) => { $call.await };
    (@wait blocks $call:expr) => { $call };
}
