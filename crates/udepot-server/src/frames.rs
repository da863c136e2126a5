//! Cutting a connection's input into the frames of the native protocol.

use bytes::BytesMut;
use udepot_proto::command::Fault;
use udepot_proto::native::{Frame, HEADER_BYTES};

#[derive(Default)]
pub(crate) struct FrameReader {
    is_finished: bool,
    awaited_bytes: usize,
}

impl FrameReader {
    /// Takes the next frame off the input, or returns `None` until more has arrived. A fault comes with
    /// the frame's id, and finishes the reader, since no later frame can be found.
    #[inline]
    pub(crate) fn next(
        &mut self,
        input: &mut BytesMut,
        max_body_bytes: usize,
    ) -> Option<Result<Frame, (u64, Fault)>> {
        self.awaited_bytes = 0;
        if self.is_finished || input.is_empty() {
            return None;
        }
        match Frame::measure(input, max_body_bytes) {
            Ok(bytes) if input.len() >= bytes => Some(Ok(Frame::take(input, bytes))),
            Ok(bytes) => {
                // A header that is cut short says nothing of how much follows.
                self.awaited_bytes = if input.len() < HEADER_BYTES { 0 } else { bytes };
                None
            }
            Err(refusal) => {
                self.finish();
                Some(Err(refusal))
            }
        }
    }

    /// Reads no further frame.
    pub(crate) fn finish(&mut self) {
        self.is_finished = true;
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// How long the input must grow before there is a next frame, or 0 if that is not known.
    pub(crate) fn awaited_bytes(&self) -> usize {
        self.awaited_bytes
    }
}
