//! The codec of the requests that other members of the cluster forward to their leader.

use std::rc::Rc;

use bytes::BytesMut;
use udepot_proto::native::{
    HEADER_BYTES, MAX_BODY_BYTES, decode_forwarded, encode_forwarded_answer,
};

use crate::connection::{Codec, Output};
use crate::executor::{Answer, Client, ValueLimits};
use crate::frames::FrameReader;
use crate::pipeline::{Order, Work};

pub(crate) struct ForwardedCodec {
    client: Rc<Client>,
    max_body_bytes: usize,
    frames: FrameReader,
}

impl ForwardedCodec {
    /// A memcached client's value has up to `value_bytes`, and arrives in one frame.
    pub(crate) fn new(client: &Rc<Client>, value_bytes: usize) -> Self {
        client.visit.is_peer.set(true);
        Self {
            client: Rc::clone(client),
            max_body_bytes: MAX_BODY_BYTES + value_bytes,
            frames: FrameReader::default(),
        }
    }
}

impl Codec for ForwardedCodec {
    /// The frame's id.
    type Tag = u64;

    const ORDER: Order = Order::Relaxed;
    const MAX_LINE_BYTES: usize = HEADER_BYTES;

    fn decode(&mut self, input: &mut BytesMut) -> Option<(u64, Work)> {
        let frame = match self.frames.next(input, self.max_body_bytes)? {
            Ok(frame) => frame,
            Err((id, fault)) => return Some((id, Work::Answer(Err(fault)))),
        };
        let id = frame.id;
        let work = decode_forwarded(frame).map(|(request, limits)| {
            let (reply_bytes, stores_large_values) =
                (limits.reply_bytes as usize, limits.stores_large_values);
            self.client.limits.set(ValueLimits { reply_bytes, stores_large_values });
            Work::Run(request)
        });
        Some((id, work.unwrap_or_else(|fault| Work::Answer(Err(fault)))))
    }

    fn encode(&mut self, id: u64, answer: Answer, output: &mut Output) {
        if let Some(value) = encode_forwarded_answer(id, answer, output.text()) {
            output.push_value(value);
        }
    }

    fn awaited_bytes(&self) -> usize {
        self.frames.awaited_bytes()
    }

    fn is_finished(&self) -> bool {
        self.frames.is_finished()
    }

    fn is_stranger(&self) -> bool {
        false
    }
}
