//! The bytes of a value in a reply.

use std::ops::Deref;

use bytes::Bytes;
use udepot_core::{LocalStore, Reader, Value};
use udepot_proto::command::{self, Entry, Fault, Head};

use crate::memory::weight;

pub(crate) type Answer = command::Answer<Data>;

pub(crate) enum Data {
    /// In the buffer that the device read it into. Turning that into [`Bytes`] would allocate.
    Read(Value),
    Made(Bytes),
}

#[inline]
pub(super) fn head_of(value: &Value) -> Head {
    let (bytes, version, expiry) = (value.len() as u64, value.version(), value.expiry());
    let (flags, is_stale, is_claimed) = (value.flags(), value.is_stale(), value.is_claimed());
    Head { bytes, version, expiry, flags, is_stale, is_claimed }
}

pub(super) fn head_of_reader(reader: &Reader<LocalStore>) -> Head {
    let (bytes, version, expiry) = (reader.len(), reader.version(), reader.expiry());
    let (flags, is_stale, is_claimed) = (reader.flags(), reader.is_stale(), reader.is_claimed());
    Head { bytes, version, expiry, flags, is_stale, is_claimed }
}

/// The memory of an item of a scan.
pub(super) fn entry_bytes(entry: &Result<Entry<Data>, Fault>) -> usize {
    let owned = |Entry { pool, key, value, .. }: &Entry<Data>| {
        pool.len() + key.len() + value.as_ref().map_or(0, |(_, data)| weight(data.len()))
    };
    size_of_val(entry) + entry.as_ref().map_or(0, owned)
}

impl Deref for Data {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Read(value) => value,
            Self::Made(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for Data {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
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
