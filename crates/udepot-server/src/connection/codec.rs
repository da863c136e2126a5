//! What a protocol must provide to be served by an [`EventLoop`](super::EventLoop).

use bytes::BytesMut;

use super::output::Output;
use crate::executor::Answer;
use crate::pipeline::{Order, Work};

/// One connection's translation from bytes to requests, and from answers to bytes.
pub(crate) trait Codec: 'static {
    /// What the codec remembers of a message until it encodes the reply.
    type Tag;

    const ORDER: Order;

    /// The longest input from which the codec learns neither a message nor a length to await.
    const MAX_LINE_BYTES: usize;

    /// Takes the next message off the input, or returns `None` until more has arrived.
    fn decode(&mut self, input: &mut BytesMut) -> Option<(Self::Tag, Work)>;

    /// Appends the reply to a message, if it has one.
    fn encode(&mut self, tag: Self::Tag, answer: Answer, output: &mut Output);

    /// How long the input must grow before there is a next message, or 0 if that is not known.
    fn awaited_bytes(&self) -> usize;

    /// Whether the next message may be decoded only once all earlier messages are answered.
    fn awaits_replies(&self) -> bool {
        false
    }

    /// Whether the codec wants no more input.
    fn is_finished(&self) -> bool;

    /// Whether the client has yet to show a token.
    fn is_stranger(&self) -> bool;
}
