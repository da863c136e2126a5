//! The embedded store and the client, whose methods have the same names.

use std::ops::Deref;
use std::time::UNIX_EPOCH;

use udepot_client::BlockingClient;
use udepot_core::BlockingStore;

#[derive(Clone)]
pub(crate) enum Either<L, R> {
    Local(L),
    Remote(R),
}

/// A handle on one pool.
pub(crate) type Backend = Either<BlockingStore, BlockingClient>;

/// A snapshot or a transaction, for one pool.
#[derive(Clone)]
pub(crate) enum View {
    Snapshot(Either<udepot_core::Snapshot<BlockingStore>, udepot_client::Snapshot<BlockingClient>>),
    Transaction(Transaction),
}

pub(crate) type Transaction =
    Either<udepot_core::Transaction<BlockingStore>, udepot_client::Transaction<BlockingClient>>;

/// A key, and its value if values were asked for.
pub type Found = (Vec<u8>, Option<Value>);
/// What a scan goes through.
pub(crate) type Items = Box<dyn Iterator<Item = crate::Result<Found>> + Send>;

/// Expands the body for each of the two.
macro_rules! either {
    ($value:expr, |$inner:ident| $body:expr) => {
        match $value {
            $crate::backend::Either::Local($inner) => $body,
            $crate::backend::Either::Remote($inner) => $body,
        }
    };
}

/// As [`either`], and wraps what the body gives in the variant that matched.
macro_rules! map_either {
    ($value:expr, |$inner:ident| $body:expr) => {
        match $value {
            $crate::backend::Either::Local($inner) => $crate::backend::Either::Local($body),
            $crate::backend::Either::Remote($inner) => $crate::backend::Either::Remote($body),
        }
    };
}

/// A value, in the buffer that it was read into. It outlives its store.
pub struct Value(Either<udepot_core::Value, udepot_client::Value>);

impl Value {
    /// The version of the write that stored it.
    pub fn version(&self) -> u64 {
        either!(&self.0, |value| value.version().into())
    }

    /// The flags that it was stored with.
    pub fn flags(&self) -> u32 {
        either!(&self.0, |value| value.flags())
    }

    /// When it expires, in milliseconds since 1970. Zero is never.
    pub fn expiry_ms(&self) -> u64 {
        let expiry = either!(&self.0, |value| value.expiry());
        let since = expiry.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        since.map_or(0, |since| since.as_millis().min(i64::MAX as u128) as u64)
    }
}

impl Deref for Value {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        either!(&self.0, |value| value)
    }
}

impl From<udepot_core::Value> for Value {
    fn from(value: udepot_core::Value) -> Self {
        Self(Either::Local(value))
    }
}

impl From<udepot_client::Value> for Value {
    fn from(value: udepot_client::Value) -> Self {
        Self(Either::Remote(value))
    }
}
