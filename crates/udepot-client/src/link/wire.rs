//! Frames on one socket.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use udepot_proto::command::{Answer, Fault, Request};
use udepot_proto::native::{Frame, MAX_BODY_BYTES, decode_answer, encode_request};

const INPUT_BYTES: usize = 64 << 10;
/// No request is encoded while this much is unsent, so that it can still fail as never sent.
const MAX_UNSENT_BYTES: usize = 256 << 10;
/// A shorter value is copied into the output.
const SHORTEST_SHARED_BYTES: usize = 16 << 10;

pub(super) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

/// What is to be sent is `pieces`, then `text`.
pub(super) struct Wire {
    socket: Box<dyn Socket>,
    input: BytesMut,
    pieces: VecDeque<Bytes>,
    piece_bytes: usize,
    text: BytesMut,
}

fn garbled(fault: Fault) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, fault.message.into_owned())
}

impl Wire {
    pub(super) fn new(socket: Box<dyn Socket>) -> Self {
        Self {
            socket,
            input: BytesMut::new(),
            pieces: VecDeque::new(),
            piece_bytes: 0,
            text: BytesMut::new(),
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.piece_bytes + self.text.len() < MAX_UNSENT_BYTES
    }

    pub(super) fn push(&mut self, id: u64, request: &Request) {
        match encode_request(id, request, &mut self.text) {
            Some(tail) if tail.len() >= SHORTEST_SHARED_BYTES => {
                self.piece_bytes += self.text.len() + tail.len();
                self.pieces.extend([self.text.split().freeze(), tail.clone()]);
            }
            Some(tail) => self.text.extend_from_slice(tail),
            None => {}
        }
    }

    /// Ready once all has been sent.
    pub(super) fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.piece_bytes + self.text.len() > 0 {
            let pieces = self.pieces.iter().map(|piece| IoSlice::new(piece));
            let slices: Vec<_> = pieces.chain([IoSlice::new(&self.text)]).collect();
            let mut sent =
                ready!(Pin::new(&mut self.socket).poll_write_vectored(context, &slices))?;
            if sent == 0 {
                return Poll::Ready(Err(ErrorKind::WriteZero.into()));
            }
            while let Some(piece) = self.pieces.front_mut().filter(|_| sent > 0) {
                let taken = sent.min(piece.len());
                piece.advance(taken);
                (sent, self.piece_bytes) = (sent - taken, self.piece_bytes - taken);
                if piece.is_empty() {
                    self.pieces.pop_front();
                }
            }
            self.text.advance(sent);
        }
        Pin::new(&mut self.socket).poll_flush(context)
    }

    /// The next reply, and its request's id.
    pub(super) fn poll_receive(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<(u64, Answer)>> {
        loop {
            let bytes =
                Frame::measure(&self.input, MAX_BODY_BYTES).map_err(|(_, fault)| garbled(fault))?;
            let Some(missing @ 1..) = bytes.checked_sub(self.input.len()) else {
                let frame = Frame::take(&mut self.input, bytes);
                return Poll::Ready(Ok((frame.id, decode_answer(frame).map_err(garbled)?)));
            };
            if self.input.capacity() - self.input.len() < missing.max(INPUT_BYTES / 16) {
                self.input.reserve(missing.max(INPUT_BYTES));
            }
            if ready!(pin!(self.socket.read_buf(&mut self.input)).poll(context))? == 0 {
                return Poll::Ready(Err(io::Error::new(
                    ErrorKind::UnexpectedEof,
                    "the server has closed the connection",
                )));
            }
        }
    }
}
