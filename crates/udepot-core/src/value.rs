//! What reads return: a [`Value`] from a get, and an [`Entry`] from a scan.

use std::ops::{Deref, Range};
use std::time::SystemTime;

use bytes::Bytes;
use udepot_io::Buffer;
use udepot_log::record::{Header, Marks};

use crate::Version;
use crate::volume::time_of;

/// A value, in the buffer that the device read it into. It derefs to `[u8]`.
///
/// A `Value` may be kept for any time, even after the store is closed, and costs only its buffer:
/// the record's sectors, rounded up to a power of two. [`Bytes::from`] shares the buffer without a
/// copy.
pub struct Value {
    pub(crate) buffer: Buffer,
    pub(crate) range: Range<usize>,
    pub(crate) version: Version,
    /// When the value expires, by the system clock. Zero is never.
    pub(crate) expiry_ms: u64,
    pub(crate) flags: u32,
    pub(crate) marks: Marks,
}

impl Value {
    /// The value of the record with this `header`, which fills `buffer`.
    #[inline]
    pub(crate) fn of(header: &Header, buffer: Buffer, expiry_ms: u64) -> Self {
        let (range, version) = (0..buffer.len(), Version::from(header.version()));
        Self { buffer, range, version, expiry_ms, flags: header.flags, marks: header.marks }
    }

    /// The version of the write that stored the value.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The flags that the value was stored with.
    pub fn flags(&self) -> u32 {
        self.flags
    }

    /// Whether the value was stored as [stale](crate::PutOptions::stale).
    pub fn is_stale(&self) -> bool {
        self.marks.is_stale
    }

    /// Whether the value was stored as [claimed](crate::PutOptions::claimed).
    pub fn is_claimed(&self) -> bool {
        self.marks.is_claimed
    }

    /// When the value expires, if ever.
    pub fn expiry(&self) -> Option<SystemTime> {
        time_of(self.expiry_ms)
    }
}

/// A key and its value, as a scan or a range finds them.
#[derive(Debug)]
#[non_exhaustive]
pub struct Entry {
    /// The key.
    pub key: Vec<u8>,
    /// The value, or `None` if it is longer than
    /// [`MAX_RECORD_VALUE_BYTES`](crate::MAX_RECORD_VALUE_BYTES). The limit bounds a scan's memory.
    /// Read a longer value with [`Store::reader`](crate::Store::reader).
    pub value: Option<Value>,
    /// The value's length.
    pub value_bytes: u64,
}

impl Deref for Value {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.buffer[self.range.clone()]
    }
}

impl AsRef<[u8]> for Value {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<Value> for Bytes {
    fn from(value: Value) -> Self {
        Self::from_owner(value)
    }
}

impl std::fmt::Debug for Value {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Value")
            .field("bytes", &self.len())
            .field("version", &self.version)
            .field("flags", &self.flags)
            .field("expiry", &self.expiry())
            .finish()
    }
}
