//! uDepot's own protocol, for both of its ends. `docs/protocol.md` specifies it.
//!
//! A [`Frame`] is taken off the input, and its body is then read as a request or as an
//! answer. Keys and values stay slices of the input. Encoding leaves a trailing value to the
//! caller, who can send it from where it is.

mod fields;
mod forwarded;
mod frame;
mod reply;
mod request;
mod shard;

pub use forwarded::{ClientLimits, decode_forwarded, encode_forwarded, encode_forwarded_answer};
pub use frame::{Frame, HEADER_BYTES, VERSION};
pub use reply::{decode_answer, encode_answer};
pub use request::{decode_request, encode_request};
pub use shard::{decode_placement, encode_placement};

/// The longest body of a frame: 4 MiB.
pub const MAX_BODY_BYTES: usize = 4 << 20;
/// The longest body before a client has been welcomed.
pub const MAX_HELLO_BYTES: usize = 4096;
/// The longest value that travels in one frame. A longer one is a stream.
pub const MAX_INLINE_BYTES: usize = 4_000_000;
/// The most that one `Read` gives: 1 MiB.
pub const MAX_READ_BYTES: u32 = 1 << 20;
