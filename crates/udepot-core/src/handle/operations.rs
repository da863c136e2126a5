//! The operations, written once for the three handles.

use crate::{
    BlockingStore, Change, Condition, Expiry, LocalStore, PutOptions, Result, Stats, Store, Value,
    Version,
};

/// Wraps a doc example in code that makes a `store` and runs it.
macro_rules! example {
    ($($line:literal)*) => {
        concat!(
            "```\n",
            "# use udepot_core::*;\n",
            "# let directory = tempfile::tempdir().unwrap();\n",
            "# futures_lite::future::block_on(async {\n",
            "# let store = Store::builder(directory.path().join(\"s\")).capacity(32 << 20).create()?;\n",
            $($line, "\n",)*
            "# Ok::<(), Error>(()) }).unwrap();\n",
            "```",
        )
    };
}

macro_rules! operations {
    ($(
        $(#[$docs:meta])*
        fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty = $method:ident($($passed:expr),*);
    )*) => {
        impl Store {$(
            $(#[$docs])*
            pub async fn $name(&self $(, $argument: $type)*) -> Result<$output> {
                self.engine().$method(self.port()? $(, $passed)*).await
            }
        )*}

        impl LocalStore {$(
            #[doc = concat!("As [`Store::", stringify!($name), "`].")]
            pub async fn $name(&self $(, $argument: $type)*) -> Result<$output> {
                self.engine().$method(self.port()? $(, $passed)*).await
            }
        )*}

        impl BlockingStore {$(
            #[doc = concat!("As [`Store::", stringify!($name), "`].")]
            pub fn $name(&self $(, $argument: $type)*) -> Result<$output> {
                futures_lite::future::block_on(self.engine().$method(&self.port()? $(, $passed)*))
            }
        )*}
    };
}

operations! {
    /// The key's value, if it is present. A hit takes one read of the device, and a miss none.
    ///
    /// The future may be dropped at any point.
    ///
    #[doc = example!(
        r#"store.put("k", "v").await?;"#
        r#"assert_eq!(store.get("k").await?.as_deref(), Some(&b"v"[..]));"#
        r#"assert!(store.get("other").await?.is_none());"#
    )]
    fn get(key: impl AsRef<[u8]>) -> Option<Value> = get(key.as_ref());

    /// What [`get`](Self::get) gives for each key, in order, with up to 128 reads in flight. Each key
    /// is read at a moment of its own, and fails on its own. It takes up to
    /// [`MAX_KEYS_PER_CALL`](crate::MAX_KEYS_PER_CALL) keys.
    ///
    /// The future may be dropped at any point.
    ///
    #[doc = example!(
        r#"store.put("a", "1").await?;"#
        r#"let values: Result<Vec<_>> = store.get_many(&["a", "b"]).await?.into_iter().collect();"#
        r#"assert!(matches!(&values?[..], [Some(_), None]));"#
    )]
    fn get_many(keys: &[impl AsRef<[u8]>]) -> Vec<Result<Option<Value>>> = get_many(keys);

    /// Stores a value, with no flags and no expiry, and returns its version.
    ///
    /// If the future is dropped, the write may still happen, but never after a later one.
    ///
    #[doc = example!(
        r#"let version = store.put("k", vec![1, 2, 3]).await?;"#
        r#"assert_eq!(store.get("k").await?.unwrap().version(), version);"#
    )]
    fn put(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Version
        = put(key.as_ref(), value.as_ref(), PutOptions::new());

    /// As [`put`](Self::put), with a condition, an expiry or flags.
    ///
    /// If the future is dropped, the write may still happen, but never after a later one.
    ///
    #[doc = example!(
        r#"let once = PutOptions::new().condition(Condition::Absent).flags(7);"#
        r#"store.put_with("k", "first", once).await?;"#
        r#"let second = store.put_with("k", "second", once).await;"#
        r#"assert!(matches!(second, Err(Error::ConditionFailed { .. })));"#
    )]
    fn put_with(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, options: PutOptions) -> Version
        = put(key.as_ref(), value.as_ref(), options);

    /// Deletes a key, and returns whether it was present. It works in a full store too.
    ///
    /// If the future is dropped, the write may still happen, but never after a later one.
    ///
    #[doc = example!(
        r#"store.put("k", "v").await?;"#
        r#"assert!(store.delete("k").await?);"#
        r#"assert!(!store.delete("k").await?);"#
    )]
    fn delete(key: impl AsRef<[u8]>) -> bool = delete(key.as_ref(), Condition::Always);

    /// As [`delete`](Self::delete), with a condition.
    ///
    /// If the future is dropped, the write may still happen, but never after a later one.
    ///
    #[doc = example!(
        r#"let mine = store.put("lock", "me").await?;"#
        r#"assert!(store.delete_if("lock", Condition::Version(mine)).await?);"#
    )]
    fn delete_if(key: impl AsRef<[u8]>, condition: Condition) -> bool = delete(key.as_ref(), condition);

    /// Gives a key a new expiry, and returns whether it was present. The value, the flags and the
    /// version stay. It costs a get and a put.
    ///
    /// If the future is dropped, the write may still happen, but never after a later one.
    ///
    #[doc = example!(
        r#"store.put("session", "data").await?;"#
        r#"let hour = Expiry::After(std::time::Duration::from_secs(3600));"#
        r#"assert!(store.touch("session", hour).await?);"#
    )]
    fn touch(key: impl AsRef<[u8]>, expiry: Expiry) -> bool = touch(key.as_ref(), expiry);

    /// Changes a key atomically, by a function of its value. Returns the key's version afterwards.
    ///
    /// `change` runs again whenever another write gets in between, and may see a value that is not
    /// yet durable. Act on what its last run saw only once this has returned `Ok`.
    ///
    /// If the future is dropped, the write may still happen, but never after a later one.
    ///
    #[doc = example!(
        r#"let increment = |old: Option<&Value>| Change::put(vec![old.map_or(0, |old| old[0]) + 1]);"#
        r#"store.update("count", increment).await?;"#
        r#"store.update("count", increment).await?;"#
        r#"assert_eq!(store.get("count").await?.unwrap()[0], 2);"#
    )]
    fn update(key: impl AsRef<[u8]>, change: impl FnMut(Option<&Value>) -> Change) -> Option<Version>
        = update(key.as_ref(), change);
}

impl Store {
    /// Waits until every write that has been acknowledged, through any handle, survives power loss.
    ///
    /// The future may be dropped at any point.
    ///
    #[doc = example!(
        r#"store.put("k", "v").await?;"#
        r#"store.flush().await?;"#
    )]
    pub async fn flush(&self) -> Result<()> {
        self.engine().flush().await
    }

    /// The store's state and counters. It does no I/O.
    ///
    #[doc = example!(
        r#"store.put("k", "v").await?;"#
        r#"assert_eq!(store.stats().keys, 1);"#
    )]
    pub fn stats(&self) -> Stats {
        self.engine().stats()
    }
}

impl LocalStore {
    /// As [`Store::flush`].
    pub async fn flush(&self) -> Result<()> {
        self.port()?;
        self.engine().flush().await
    }

    /// As [`Store::stats`].
    pub fn stats(&self) -> Stats {
        self.engine().stats()
    }
}

impl BlockingStore {
    /// As [`Store::flush`].
    pub fn flush(&self) -> Result<()> {
        futures_lite::future::block_on(self.engine().flush())
    }

    /// As [`Store::stats`].
    pub fn stats(&self) -> Stats {
        self.engine().stats()
    }
}
