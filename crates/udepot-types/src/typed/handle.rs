//! What a typed pool needs of the handle that it wraps. These traits are not a stable interface.

use futures_core::Stream;

use crate::{Change, PutOptions, Readable};

/// Any handle, snapshot or transaction.
pub trait Reads: Readable {
    /// The error for a key or a value that does not fit its type.
    fn encoding_error(cause: String) -> Self::Error;
}

/// A handle or a transaction.
pub trait Writes: Reads {
    /// What the handle's own `put` returns.
    type Stored;
    /// What the handle's own `delete` returns.
    type Deleted;

    /// Calls the handle's own `put_with`.
    fn put_with(
        &self,
        key: &[u8],
        value: &[u8],
        options: PutOptions,
    ) -> impl Future<Output = Result<Self::Stored, Self::Error>>;

    /// Calls the handle's own `delete`.
    fn delete(&self, key: &[u8]) -> impl Future<Output = Result<Self::Deleted, Self::Error>>;
}

/// A key, and its value unless that is too large for a scan.
pub type Scanned<V> = (Vec<u8>, Option<V>);

/// A handle on the live store, outside any snapshot or transaction.
pub trait Live: Writes {
    /// Calls the handle's own `update`.
    fn update(
        &self,
        key: &[u8],
        change: impl FnMut(Option<&Self::Value>) -> Change,
    ) -> impl Future<Output = Result<(), Self::Error>>;

    /// Calls the handle's own `entries`.
    fn entries(&self) -> impl Stream<Item = Result<Scanned<Self::Value>, Self::Error>> + Unpin;
}

/// A type whose futures and streams block, and so are ready at their first poll.
pub trait Blocks: Reads {}

/// Implements these traits for a handle, its snapshots and its transactions. `$stream` and `$wait` are
/// as for `impl_readable!`. The caller has its crate's root in scope.
#[doc(hidden)]
#[macro_export]
macro_rules! impl_typed {
    ($stream:path, $wait:tt: $handle:ty) => {
        $crate::impl_typed!(@reads $wait: $handle, Snapshot<$handle>, Transaction<$handle>);
        $crate::impl_typed!(@writes $wait: $handle, Version, bool);
        $crate::impl_typed!(@writes $wait: Transaction<$handle>, (), ());

        impl $crate::typed::handle::Live for $handle {
            async fn update(&self, key: &[u8], change: impl FnMut(Option<&Value>) -> Change) -> Result<()> {
                $crate::impl_readable!(@wait $wait Self::update(self, key, change)).map(drop)
            }

            fn entries(&self) -> impl futures_core::Stream<Item = Result<(Vec<u8>, Option<Value>)>> + Unpin {
                futures_util::TryStreamExt::map_ok($stream(Self::entries(self, "")), |entry| (entry.key, entry.value))
            }
        }
    };
    (@reads $wait:tt: $($reader:ty),*) => {$(
        impl $crate::typed::handle::Reads for $reader {
            fn encoding_error(cause: String) -> Error {
                Error::Encoding { cause }
            }
        }
        $crate::impl_typed!(@mark $wait $reader);
    )*};
    (@mark awaits $reader:ty) => {};
    (@mark blocks $reader:ty) => { impl $crate::typed::handle::Blocks for $reader {} };
    (@writes $wait:tt: $writer:ty, $stored:ty, $deleted:ty) => {
        impl $crate::typed::handle::Writes for $writer {
            type Stored = $stored;
            type Deleted = $deleted;

            async fn put_with(&self, key: &[u8], value: &[u8], options: PutOptions) -> Result<$stored> {
                $crate::impl_readable!(@wait $wait Self::put_with(self, key, value, options))
            }

            async fn delete(&self, key: &[u8]) -> Result<$deleted> {
                $crate::impl_readable!(@wait $wait Self::delete(self, key))
            }
        }
    };
}
