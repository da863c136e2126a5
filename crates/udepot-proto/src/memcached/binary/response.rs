//! Packets to clients.

use bytes::{BufMut, BytesMut};

const RESPONSE_MAGIC: u8 = 0x81;

/// What a response repeats of its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub(super) opcode: u8,
    pub(super) opaque: u32,
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It was carried out.
    Success = 0x00,
    /// The key is absent.
    NotFound = 0x01,
    /// The key is present, or has another CAS token.
    Exists = 0x02,
    /// The value is over the limit.
    TooLarge = 0x03,
    /// The packet's parts do not fit its opcode.
    Invalid = 0x04,
    /// There is nothing to append to.
    NotStored = 0x05,
    /// The value is no counter.
    NotANumber = 0x06,
    /// The client has not authenticated, or may not do this.
    Forbidden = 0x20,
    /// No command has this opcode.
    UnknownCommand = 0x81,
    /// The store is full.
    Full = 0x82,
    /// The store has failed.
    Internal = 0x84,
}

impl Status {
    /// memcached's words for it.
    pub fn message(self) -> &'static str {
        match self {
            Self::Success => "",
            Self::NotFound => "Not found",
            Self::Exists => "Data exists for key.",
            Self::TooLarge => "Too large.",
            Self::Invalid => "Invalid arguments",
            Self::NotStored => "Not stored.",
            Self::NotANumber => "Non-numeric server-side value for incr or decr",
            Self::Forbidden => "Auth failure.",
            Self::UnknownCommand => "Unknown command",
            Self::Full => "Out of memory",
            Self::Internal => "Internal error",
        }
    }
}

impl Header {
    /// Appends all of a response but its value, which the caller sends itself and so need not copy.
    pub fn begin(
        self,
        (status, cas): (Status, u64),
        [extras, key]: [&[u8]; 2],
        value_bytes: usize,
        output: &mut BytesMut,
    ) {
        output.put_slice(&[RESPONSE_MAGIC, self.opcode]);
        output.put_u16(key.len() as u16);
        output.put_slice(&[extras.len() as u8, 0]);
        output.put_u16(status as u16);
        output.put_u32((extras.len() + key.len() + value_bytes) as u32);
        output.put_u32(self.opaque);
        output.put_u64(cas);
        output.put_slice(extras);
        output.put_slice(key);
    }

    /// Appends a whole response that has no extras.
    pub fn respond(
        self,
        (status, cas): (Status, u64),
        key: &[u8],
        value: &[u8],
        output: &mut BytesMut,
    ) {
        self.begin((status, cas), [&[], key], value.len(), output);
        output.put_slice(value);
    }
}
