//! A value with all that protocols tell of it.

use std::ops::Deref;
use std::time::SystemTime;

use bytes::Bytes;
use udepot_core::{Value, Version};

pub(crate) struct Item {
    pub(super) data: Data,
    pub(crate) version: Version,
    pub(crate) flags: u32,
    /// These are as they were before the command.
    pub(crate) expiry: Option<SystemTime>,
    pub(crate) is_stale: bool,
    pub(crate) is_claimed: bool,
    /// Whether the command created it.
    pub(crate) is_new: bool,
}

pub(crate) enum Data {
    /// In the buffer that the device read it into.
    Read(Value),
    Made(Bytes),
}

impl Item {
    /// `data` with all else of `old`, or as a new item. That gets its version once it is stored.
    pub(super) fn like(old: Option<&Value>, data: Bytes) -> Self {
        Self {
            data: Data::Made(data),
            version: old.map_or(0.into(), Value::version),
            flags: old.map_or(0, Value::flags),
            expiry: old.and_then(Value::expiry),
            is_stale: old.is_some_and(Value::is_stale),
            is_claimed: old.is_some_and(Value::is_claimed),
            is_new: old.is_none(),
        }
    }
}

impl From<Value> for Item {
    #[inline]
    fn from(value: Value) -> Self {
        Self {
            version: value.version(),
            flags: value.flags(),
            expiry: value.expiry(),
            is_stale: value.is_stale(),
            is_claimed: value.is_claimed(),
            is_new: false,
            data: Data::Read(value),
        }
    }
}

impl Deref for Item {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.data.as_ref()
    }
}

impl AsRef<[u8]> for Item {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsRef<[u8]> for Data {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Read(value) => value,
            Self::Made(bytes) => bytes,
        }
    }
}

impl From<Item> for Bytes {
    fn from(item: Item) -> Self {
        item.data.into()
    }
}

impl From<Data> for Bytes {
    fn from(data: Data) -> Self {
        match data {
            Data::Read(value) => value.into(),
            Data::Made(bytes) => bytes,
        }
    }
}
