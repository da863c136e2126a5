//! A store that is open here, or one that a server has. Commands do not tell them apart.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use bytes::Bytes;
use udepot_client::BlockingClient;
use udepot_core::{
    Batch, BlockingStore, Condition, Expiry, KeyRange, PoolInfo, PoolOptions, PutOptions, Version,
};

#[derive(Clone)]
pub(crate) enum Either<L, R> {
    Local(L),
    Remote(R),
}

use Either::{Local, Remote};

/// A handle on one pool.
pub(crate) type Handle = Either<BlockingStore, BlockingClient>;
pub(crate) type Snapshot =
    Either<udepot_core::Snapshot<BlockingStore>, udepot_client::Snapshot<BlockingClient>>;
pub(crate) type Transaction =
    Either<udepot_core::Transaction<BlockingStore>, udepot_client::Transaction<BlockingClient>>;
pub(crate) type Reader =
    Either<udepot_core::Reader<BlockingStore>, udepot_client::Reader<BlockingClient>>;
pub(crate) type Writer =
    Either<udepot_core::Writer<BlockingStore>, udepot_client::Writer<BlockingClient>>;
pub(crate) type Items<T> = Box<dyn Iterator<Item = Result<T>>>;

/// What a value was stored with.
pub(crate) struct Label {
    pub(crate) flags: u32,
    pub(crate) expiry: Option<SystemTime>,
    pub(crate) is_stale: bool,
}

/// A key, and its value unless that is large.
pub(crate) type Entry = (Vec<u8>, Option<(Label, Bytes)>);

/// The two kinds have methods of the same names. `wrap` is the variant that matched.
macro_rules! either {
    ($value:expr, |$inner:ident $(, $wrap:ident)?| $body:expr) => {
        match $value {
            Local($inner) => {
                $(let $wrap = Local;)?
                $body
            }
            Remote($inner) => {
                $(let $wrap = Remote;)?
                $body
            }
        }
    };
}

macro_rules! label {
    ($value:expr) => {
        Label { flags: $value.flags(), expiry: $value.expiry(), is_stale: $value.is_stale() }
    };
}

macro_rules! entry {
    ($entry:expr) => {{
        let entry = $entry;
        (entry.key, entry.value.map(|value| (label!(value), value.into())))
    }};
}

macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) -> $output:ty;)*) => {$(
        pub(crate) fn $name(&self, $($argument: $kind),*) -> Result<$output> {
            Ok(either!(self, |inner| inner.$name($($argument),*)?))
        }
    )*};
}

impl Handle {
    forward! {
        fn put_with(key: &[u8], value: &[u8], options: PutOptions) -> Version;
        fn delete_if(key: &[u8], condition: Condition) -> bool;
        fn increment(key: &[u8], amount: i64) -> i64;
        fn apply(batch: &Batch) -> Vec<Option<Version>>;
        fn pool_info() -> PoolInfo;
        fn drop_pool(name: &str) -> ();
        fn clear() -> ();
        fn clear_at(deadline: Expiry) -> ();
        fn set_quota(bytes: Option<u64>) -> ();
        fn set_ordered(is_ordered: bool) -> ();
        fn grow(bytes: u64) -> ();
    }

    /// It fails if there is no such pool.
    pub(crate) fn pool(&self, name: &str) -> Result<Self> {
        let pool: Self = either!(self, |inner, wrap| wrap(inner.pool(name)?));
        pool.pool_info().map(|_| pool)
    }

    pub(crate) fn create_pool(&self, name: &str, options: PoolOptions) -> Result<Self> {
        Ok(either!(self, |inner, wrap| wrap(inner.create_pool(name, options)?)))
    }

    pub(crate) fn pool_or_create(&self, name: &str) -> Result<Self> {
        Ok(either!(self, |inner, wrap| wrap(inner.pool_or_create(name, PoolOptions::new())?)))
    }

    pub(crate) fn pools(&self) -> Result<Vec<PoolInfo>> {
        match self {
            Local(store) => Ok(store.pools()),
            Remote(client) => Ok(client.pools()?),
        }
    }

    pub(crate) fn reader(&self, key: &[u8]) -> Result<Option<Reader>> {
        Ok(either!(self, |inner, wrap| inner.reader(key)?.map(wrap)))
    }

    pub(crate) fn writer(&self, key: &[u8], options: PutOptions) -> Result<Writer> {
        Ok(either!(self, |inner, wrap| wrap(inner.writer(key, options)?)))
    }

    pub(crate) fn keys(&self, prefix: &[u8]) -> Items<Vec<u8>> {
        either!(self, |inner| Box::new(inner.keys(prefix).map(|key| Ok(key?))))
    }

    pub(crate) fn range_keys(&self, range: KeyRange) -> Items<Vec<u8>> {
        either!(self, |inner| Box::new(inner.range_keys(range).map(|key| Ok(key?))))
    }

    pub(crate) fn snapshot(&self) -> Result<Snapshot> {
        Ok(either!(self, |inner, wrap| wrap(inner.snapshot()?)))
    }

    pub(crate) fn transaction<T>(
        &self,
        mut body: impl FnMut(Transaction) -> Result<T>,
    ) -> Result<T> {
        either!(self, |inner, wrap| inner.transaction(|transaction| body(wrap(transaction))))
    }

    pub(crate) fn backup(&self) -> Items<Bytes> {
        either!(self, |inner| Box::new(inner.backup().map(|part| Ok(part?))))
    }

    /// Makes all that was written durable.
    pub(crate) fn close(&self) -> Result<()> {
        match self {
            Local(store) => Ok(store.close()?),
            Remote(client) => Ok(client.flush()?),
        }
    }
}

impl Snapshot {
    pub(crate) fn reader(&self, pool: &str, key: &[u8]) -> Result<Option<Reader>> {
        Ok(either!(self, |inner, wrap| inner.pool(pool)?.reader(key)?.map(wrap)))
    }

    /// The entries of one pool or of all, each with its pool's name.
    pub(crate) fn entries(
        &self,
        pool: Option<&str>,
        prefix: &[u8],
    ) -> Result<Items<(Arc<str>, Entry)>> {
        Ok(either!(self, |inner| match pool.map(Arc::<str>::from) {
            Some(name) => {
                Box::new(
                    inner
                        .pool(&name)?
                        .entries(prefix)
                        .map(move |entry| Ok((name.clone(), entry!(entry?)))),
                )
            }
            None => Box::new(inner.all_entries(prefix).map(|item| {
                let (name, entry) = item?;
                Ok((name, entry!(entry)))
            })),
        }))
    }
}

impl Transaction {
    forward! {
        fn put(key: &[u8], value: &[u8]) -> ();
        fn delete(key: &[u8]) -> ();
        fn increment(key: &[u8], amount: i64) -> i64;
    }

    pub(crate) fn pool(&self, name: &str) -> Result<Self> {
        Ok(either!(self, |inner, wrap| wrap(inner.pool(name)?)))
    }

    pub(crate) fn get(&self, key: &[u8]) -> Result<Option<(Label, Bytes)>> {
        Ok(either!(self, |inner| inner.get(key)?.map(|value| (label!(value), value.into()))))
    }
}

impl Reader {
    forward! {
        fn read_range(range: Range<u64>) -> Bytes;
    }

    pub(crate) fn parts(&self, range: Range<u64>) -> Items<Bytes> {
        either!(self, |inner| Box::new(inner.parts(range).map(|part| Ok(part?))))
    }

    pub(crate) fn len(&self) -> u64 {
        either!(self, |inner| inner.len())
    }

    pub(crate) fn version(&self) -> Version {
        either!(self, |inner| inner.version())
    }

    pub(crate) fn label(&self) -> Label {
        either!(self, |inner| label!(inner))
    }
}

impl Writer {
    pub(crate) fn finish(self) -> Result<Version> {
        Ok(either!(self, |inner| inner.finish()?))
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        either!(self, |inner| inner.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        either!(self, |inner| inner.flush())
    }
}
