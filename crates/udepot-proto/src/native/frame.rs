//! The header that every message has.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::command::{Code, Fault};

/// The length of a header.
pub const HEADER_BYTES: usize = 16;
/// The version of the protocol.
pub const VERSION: u8 = 1;
const MAGIC: u8 = 0xd7;

/// A whole message.
#[derive(Debug)]
pub struct Frame {
    /// Chosen by the client, and repeated in the reply.
    pub id: u64,
    /// What the body holds.
    pub kind: u8,
    /// A slice of the input.
    pub body: Bytes,
}

impl Frame {
    /// How long the first frame is, or a header's length while that is not known. It allocates
    /// nothing. After a fault, which comes with the frame's id, no later frame can be found.
    #[inline]
    pub fn measure(input: &[u8], max_body_bytes: usize) -> Result<usize, (u64, Fault)> {
        if input.first().is_some_and(|&first| first != MAGIC) {
            let message =
                "this is not uDepot's native protocol: check the port, and whether it has TLS";
            return Err((0, Fault::new(Code::Malformed, message)));
        }
        let Some(mut header) = input.get(..HEADER_BYTES) else { return Ok(HEADER_BYTES) };
        let [_, version, _, reserved] = header.get_u32_le().to_le_bytes();
        let (bytes, id) = (header.get_u32_le() as usize, header.get_u64_le());
        let fault = if version != VERSION {
            let message = format!("the frame has version {version}, and this end speaks {VERSION}");
            Fault::new(Code::Unsupported, message)
        } else if reserved != 0 {
            Fault::new(Code::Malformed, "the header's reserved byte is not zero")
        } else if bytes > max_body_bytes {
            let message = format!("the frame has {bytes} bytes, and the limit is {max_body_bytes}");
            Fault::new(Code::TooLarge, message)
        } else {
            return Ok(HEADER_BYTES + bytes);
        };
        Err((id, fault))
    }

    /// Takes the first frame off the input, which has all the `bytes` that were measured.
    #[inline]
    pub fn take(input: &mut BytesMut, bytes: usize) -> Self {
        let (kind, id) = (input[2], (&input[8..]).get_u64_le());
        input.advance(HEADER_BYTES);
        Self { id, kind, body: input.split_to(bytes - HEADER_BYTES).freeze() }
    }
}

/// Appends a frame. `body` writes all of it but a trailing value, which it gives with the kind.
#[inline]
pub(super) fn encode<D: AsRef<[u8]>>(
    id: u64,
    output: &mut BytesMut,
    body: impl FnOnce(&mut BytesMut) -> (u8, Option<D>),
) -> Option<D> {
    let start = output.len();
    output.put_slice(&[MAGIC, VERSION, 0, 0, 0, 0, 0, 0]);
    output.put_u64_le(id);
    let (kind, tail) = body(output);
    let tail_bytes = tail.as_ref().map_or(0, |tail| tail.as_ref().len());
    let bytes = output.len() - start - HEADER_BYTES + tail_bytes;
    output[start + 2] = kind;
    // The other end refuses a frame of that length.
    output[start + 4..start + 8]
        .copy_from_slice(&u32::try_from(bytes).unwrap_or(u32::MAX).to_le_bytes());
    tail
}
