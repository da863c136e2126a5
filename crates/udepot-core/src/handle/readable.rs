//! [`Readable`] for each handle, and for its snapshots and transactions.

use futures_core::Stream;

use crate::{
    BlockingStore, Error, KeyRange, LocalStore, Readable, Result, Snapshot, Store, Transaction,
    Value,
};

/// `$stream` makes a stream of the type's own items, and `$wait` follows each call that may wait.
macro_rules! readable {
    ($stream:path, $wait:tt: $($reader:ty),*) => {$(
        impl Readable for $reader {
            type Value = Value;
            type Error = Error;

            fn pool(&self, name: &str) -> Result<Self> {
                Self::pool(self, name)
            }

            async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
                readable!(@wait $wait Self::get(self, key))
            }

            async fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Result<Option<Value>>>> {
                readable!(@wait $wait Self::get_many(self, keys))
            }

            fn keys(&self, prefix: impl AsRef<[u8]>) -> impl Stream<Item = Result<Vec<u8>>> + Unpin {
                $stream(Self::keys(self, prefix))
            }

            fn range(&self, range: impl Into<KeyRange>) -> impl Stream<Item = Result<(Vec<u8>, Value)>> + Unpin {
                $stream(Self::range(self, range))
            }

            fn range_keys(&self, range: impl Into<KeyRange>) -> impl Stream<Item = Result<Vec<u8>>> + Unpin {
                $stream(Self::range_keys(self, range))
            }
        }
    )*};
    (@wait awaits $call:expr) => { $call.await };
    (@wait blocks $call:expr) => { $call };
}

readable!(std::convert::identity, awaits: Store, Snapshot<Store>, Transaction<Store>);
readable!(std::convert::identity, awaits: LocalStore, Snapshot<LocalStore>, Transaction<LocalStore>);
readable!(futures_util::stream::iter, blocks: BlockingStore, Snapshot<BlockingStore>, Transaction<BlockingStore>);
