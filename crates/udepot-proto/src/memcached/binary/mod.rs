//! The binary protocol: packets with a header of 24 bytes, and then extras, a key and a value.

mod request;
mod response;

pub(super) use request::{Frame, REQUEST_MAGIC, take};
pub use request::{Operation, Packet};
pub use response::{Header, Status};

const HEADER_BYTES: usize = 24;
