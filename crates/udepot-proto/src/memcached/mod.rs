//! memcached's text, meta and binary protocols, as memcached 1.6.18 speaks them.
//!
//! ```
//! use bytes::BytesMut;
//! use udepot_proto::memcached::{Decoder, Reply, Request};
//!
//! let mut decoder = Decoder::new(1 << 20);
//! let mut input = BytesMut::from("set greeting 0 0 5\r\nhel");
//! assert_eq!(decoder.decode(&mut input), None);
//!
//! input.extend_from_slice(b"lo\r\n");
//! let Some(Ok(Request::Store(item))) = decoder.decode(&mut input) else { panic!() };
//! assert_eq!(item.value, "hello");
//!
//! let mut output = BytesMut::new();
//! Reply::Stored.encode(&mut output);
//! assert_eq!(output, "STORED\r\n");
//! ```

pub mod binary;
mod decoder;
mod line;
pub mod meta;
mod refusal;
mod reply;
mod request;
mod words;

pub use decoder::Decoder;
pub use refusal::{Reason, Refusal};
pub use reply::Reply;
pub use request::{Exptime, Item, Keys, Request, StoreMode, Topic};
pub use words::counter;

/// The longest key.
pub const MAX_KEY_BYTES: usize = 250;

/// The longest command line, with its line ending. Only a `get` of many keys comes near it.
pub const MAX_LINE_BYTES: usize = 1 << 20;

/// What ends a reply line, and the data block of an item in either direction.
pub const TERMINATOR: &[u8] = b"\r\n";
