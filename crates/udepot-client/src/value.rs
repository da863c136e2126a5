//! What reads return.

use std::ops::Deref;
use std::time::SystemTime;

use bytes::Bytes;
use udepot_proto::command::{self, Head};

use crate::Version;

/// A shorter value is copied, so that keeping it does not keep the buffer that it arrived in.
const SHORTEST_SHARED_BYTES: usize = 32 << 10;

/// A value. It derefs to `[u8]`, and [`Bytes::from`] takes it without a copy.
#[derive(Clone)]
pub struct Value {
    head: Head,
    data: Bytes,
}

impl Value {
    pub(crate) fn new(head: Head, data: Bytes) -> Self {
        Self {
            head,
            data: if data.len() < SHORTEST_SHARED_BYTES {
                Bytes::copy_from_slice(&data)
            } else {
                data
            },
        }
    }

    /// The version of the write that stored it.
    pub fn version(&self) -> Version {
        self.head.version
    }

    /// The flags that it was stored with.
    pub fn flags(&self) -> u32 {
        self.head.flags
    }

    /// Whether it was stored as [stale](crate::PutOptions::stale).
    pub fn is_stale(&self) -> bool {
        self.head.is_stale
    }

    /// Whether it was stored as [claimed](crate::PutOptions::claimed).
    pub fn is_claimed(&self) -> bool {
        self.head.is_claimed
    }

    /// When it expires, if ever, by the server's clock.
    pub fn expiry(&self) -> Option<SystemTime> {
        self.head.expiry
    }
}

impl Deref for Value {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.data
    }
}

impl AsRef<[u8]> for Value {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<Value> for Bytes {
    fn from(value: Value) -> Self {
        value.data
    }
}

impl std::fmt::Debug for Value {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Value").field(&self.head).finish()
    }
}

/// A key and its value, as a scan or a range finds them.
#[derive(Debug)]
#[non_exhaustive]
pub struct Entry {
    /// The key.
    pub key: Vec<u8>,
    /// The value, or `None` if it is longer than
    /// [`MAX_RECORD_VALUE_BYTES`](crate::MAX_RECORD_VALUE_BYTES).
    /// [`Client::reader`](crate::Client::reader) reads such a one.
    pub value: Option<Value>,
    /// The value's length.
    pub value_bytes: u64,
}

impl Entry {
    pub(crate) fn new(command::Entry { key, value_bytes, value, .. }: command::Entry) -> Self {
        Self {
            key: key.to_vec(),
            value: value.map(|(head, data)| Value::new(head, data)),
            value_bytes,
        }
    }
}

/// A server's state and counters, by the names of the fields of the embedded store's `Stats`.
#[derive(Clone, Debug)]
pub struct Stats(pub(crate) command::Stats);

impl Stats {
    /// A count or a size, such as `keys` or `used_bytes`. `writable` and `direct_io` are 0 or 1.
    pub fn number(&self, name: &str) -> Option<u64> {
        self.0.numbers.iter().find(|(known, _)| known == name).map(|&(_, number)| number)
    }

    /// `backend`, `durability`, `mode` or `version`.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.texts.iter().find(|(known, _)| known == name).map(|(_, text)| text.as_str())
    }
}
