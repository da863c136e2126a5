//! Replies on their way to a socket. All that is queued leaves in one vectored write.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::AsyncWrite;

/// No further reply is queued once this much is waiting for the client to read it.
const MAX_QUEUED_BYTES: usize = 1 << 20;
/// A shorter value is copied, which costs less than keeping track of its buffer.
const SHORTEST_SHARED_BYTES: usize = 2048;
/// A text buffer that grew beyond this is freed once it is sent.
const KEPT_TEXT_BYTES: usize = 256 << 10;
const FIRST_TEXT_BYTES: usize = 4096;
const SLICES_PER_WRITE: usize = 256;

/// The bytes to send are those of `pieces`, then those of `text`.
pub(crate) struct Output {
    pieces: VecDeque<Bytes>,
    piece_bytes: usize,
    text: BytesMut,
    text_grew: bool,
}

impl Output {
    pub(crate) fn new() -> Self {
        let text = BytesMut::with_capacity(FIRST_TEXT_BYTES);
        Self { pieces: VecDeque::new(), piece_bytes: 0, text, text_grew: false }
    }

    /// The end of the queue, to append to.
    pub(crate) fn text(&mut self) -> &mut BytesMut {
        &mut self.text
    }

    pub(crate) fn push_value(&mut self, value: impl Deref<Target = [u8]> + Into<Bytes>) {
        if value.len() < SHORTEST_SHARED_BYTES {
            return self.text.extend_from_slice(&value);
        }
        self.text_grew |= self.text.capacity() > KEPT_TEXT_BYTES;
        self.piece_bytes += self.text.len() + value.len();
        self.pieces.extend([self.text.split().freeze(), value.into()]);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.piece_bytes == 0 && self.text.is_empty()
    }

    pub(crate) fn has_room(&self) -> bool {
        self.piece_bytes + self.text.len() < MAX_QUEUED_BYTES
    }

    pub(crate) fn discard(&mut self) {
        self.advance(self.piece_bytes + self.text.len());
    }

    /// Makes one write, and gives the number of bytes that it took.
    pub(crate) fn poll_send(
        &mut self,
        socket: Pin<&mut impl AsyncWrite>,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        let sent = if self.pieces.is_empty() {
            ready!(socket.poll_write(context, &self.text))?
        } else {
            let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
            let queued = self.pieces.iter().map(Bytes::deref).chain([&self.text[..]]);
            let used = slices.iter_mut().zip(queued).map(|(to, from)| *to = IoSlice::new(from));
            let used = used.count();
            ready!(socket.poll_write_vectored(context, &slices[..used]))?
        };
        self.advance(sent);
        Poll::Ready(Ok(sent))
    }

    fn advance(&mut self, mut sent: usize) {
        while let Some(piece) = self.pieces.front_mut() {
            let taken = sent.min(piece.len());
            piece.advance(taken);
            self.piece_bytes -= taken;
            sent -= taken;
            if !piece.is_empty() {
                return;
            }
            self.pieces.pop_front();
        }
        self.text_grew |= self.text.capacity() > KEPT_TEXT_BYTES;
        if sent < self.text.len() {
            self.text.advance(sent);
        } else if self.text_grew {
            *self = Self::new();
        } else {
            self.text.clear();
        }
    }
}
