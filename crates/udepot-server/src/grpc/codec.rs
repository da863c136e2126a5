//! Protocol buffers for tonic, with a limit on what a message may swell to.

use std::marker::PhantomData;

use bytes::{Buf, Bytes};
use prost::encoding::{DecodeContext, decode_key, skip_field};
use prost::{DecodeError, Message};
use tonic::Status;
use tonic::codec::{BufferSettings, DecodeBuf, EncodeBuf};
use udepot_core::MAX_KEYS_PER_CALL;
use udepot_proto::command::{Code, Fault};

use super::status;

/// A repeated field takes two bytes to send, and over a hundred in memory.
const MAX_FIELDS: usize = MAX_KEYS_PER_CALL + 16;
/// Buffers start small and grow to the message.
const FIRST_BYTES: usize = 256;
const YIELD_BYTES: usize = 16 << 10;

/// Reads `I`, and writes `O`.
pub(super) struct Codec<I, O>(PhantomData<fn() -> (I, O)>);

impl<I, O> Codec<I, O> {
    pub(super) fn new() -> Self {
        Self(PhantomData)
    }
}

impl<I: Message + Default + 'static, O: Message + 'static> tonic::codec::Codec for Codec<I, O> {
    type Encode = O;
    type Decode = I;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self::new()
    }

    fn decoder(&mut self) -> Self {
        Self::new()
    }
}

impl<I, O: Message> tonic::codec::Encoder for Codec<I, O> {
    type Item = O;
    type Error = Status;

    fn encode(&mut self, message: O, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.reserve(message.encoded_len());
        message.encode(buffer).map_err(|error| Status::internal(error.to_string()))
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(FIRST_BYTES, YIELD_BYTES)
    }
}

impl<I: Message + Default, O> tonic::codec::Decoder for Codec<I, O> {
    type Item = I;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<I>, Status> {
        let message = buffer.copy_to_bytes(buffer.remaining());
        let malformed =
            |error: DecodeError| status::of(Fault::new(Code::Malformed, error.to_string()));
        if message.len() > 2 * MAX_FIELDS && has_too_many_fields(&message).map_err(malformed)? {
            let message =
                format!("the message has over {MAX_KEYS_PER_CALL} keys or operations: split it");
            return Err(status::of(Fault::new(Code::TooLarge, message)));
        }
        I::decode(message).map(Some).map_err(malformed)
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(FIRST_BYTES, YIELD_BYTES)
    }
}

fn has_too_many_fields(message: &Bytes) -> Result<bool, DecodeError> {
    let rest = &mut &message[..];
    for _ in 0..MAX_FIELDS {
        if rest.is_empty() {
            break;
        }
        let (number, kind) = decode_key(rest)?;
        skip_field(kind, number, rest, DecodeContext::default())?;
    }
    Ok(!rest.is_empty())
}
