//! Replies on their way to a socket. All that is queued leaves in one vectored write.
//!
//! A value that waits for a slow client can be *shed*: only its key and its hash stay, and it is read
//! again when the client comes to it.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::AsyncWrite;

use crate::command::weight;

/// No further reply is queued once this much is waiting for the client to read it, or this much of
/// text, which cannot be shed.
const MAX_QUEUED_BYTES: usize = 256 << 10;
const MAX_TEXT_BYTES: usize = 60 << 10;
/// A shorter value is copied, which costs less than keeping track of its buffer. With its key to
/// keep too, that holds up to the second length.
const SHORTEST_SHARED_BYTES: usize = 512;
const SHORTEST_KEYED_BYTES: usize = 2048;
/// A text buffer that grew beyond this is freed once it is sent.
const KEPT_TEXT_BYTES: usize = 128 << 10;
const SLICES_PER_WRITE: usize = 256;
/// This much of the first value is kept. Once that has left, the client is reading again.
const BAIT_BYTES: usize = 64;

static HASHER: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);

enum Piece {
    Text(Bytes),
    /// One that has no key cannot be shed.
    Value {
        key: Option<Bytes>,
        value: Bytes,
        sent: usize,
    },
    Shed {
        key: Bytes,
        hash: u64,
        bytes: usize,
        sent: usize,
    },
}

impl Piece {
    fn unsent(&self) -> Option<&[u8]> {
        match self {
            Self::Text(text) => Some(text),
            Self::Value { value, sent, .. } => Some(&value[*sent..]),
            Self::Shed { .. } => None,
        }
    }
}

/// The bytes to send are those of `pieces`, then those of `text`.
pub(crate) struct Output {
    pieces: VecDeque<Piece>,
    /// What is unsent of the pieces, and of those that are text.
    piece_bytes: usize,
    piece_text_bytes: usize,
    /// The memory of their values.
    value_bytes: usize,
    text: BytesMut,
    text_grew: bool,
}

impl Output {
    pub(crate) fn new() -> Self {
        let (pieces, text) = (VecDeque::new(), BytesMut::new());
        Self { pieces, piece_bytes: 0, piece_text_bytes: 0, value_bytes: 0, text, text_grew: false }
    }

    /// The end of the queue, to append to.
    pub(crate) fn text(&mut self) -> &mut BytesMut {
        &mut self.text
    }

    /// `value` is what a get of `key` gave.
    pub(crate) fn push_value(&mut self, key: &Bytes, value: impl AsRef<[u8]> + Into<Bytes>) {
        self.push(Some(key), value);
    }

    /// Queues bytes that cannot be had again.
    pub(crate) fn push_bytes(&mut self, bytes: impl AsRef<[u8]> + Into<Bytes>) {
        self.push(None, bytes);
    }

    #[inline]
    fn push(&mut self, key: Option<&Bytes>, value: impl AsRef<[u8]> + Into<Bytes>) {
        let shortest = if key.is_some() { SHORTEST_KEYED_BYTES } else { SHORTEST_SHARED_BYTES };
        if value.as_ref().len() < shortest {
            return self.text.extend_from_slice(value.as_ref());
        }
        let value: Bytes = value.into();
        self.text_grew |= self.text.capacity() > KEPT_TEXT_BYTES;
        self.piece_bytes += self.text.len() + value.len();
        self.piece_text_bytes += self.text.len();
        self.value_bytes += weight(value.len());
        let value = Piece::Value { key: key.cloned(), value, sent: 0 };
        self.pieces.extend([Piece::Text(self.text.split().freeze()), value]);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.piece_bytes == 0 && self.text.is_empty()
    }

    /// Whether there is something to send next.
    pub(crate) fn is_ready(&self) -> bool {
        self.pieces.front().map_or(!self.text.is_empty(), |piece| piece.unsent().is_some())
    }

    pub(crate) fn has_room(&self) -> bool {
        self.piece_bytes + self.text.len() < MAX_QUEUED_BYTES
            && self.piece_text_bytes + self.text.len() < MAX_TEXT_BYTES
    }

    pub(crate) fn value_bytes(&self) -> usize {
        self.value_bytes
    }

    /// Gives up its memory, when it is empty. Its buffer can be put back through [`text`](Self::text).
    pub(crate) fn rest(&mut self) -> BytesMut {
        std::mem::replace(self, Self::new()).text
    }

    pub(crate) fn discard(&mut self) {
        if !self.is_empty() {
            *self = Self::new();
        }
    }

    pub(crate) fn shed(&mut self) {
        let mut bait = None;
        for (place, piece) in self.pieces.iter_mut().enumerate() {
            let Piece::Value { key: Some(key), value, sent } = piece else { continue };
            self.value_bytes -= weight(value.len());
            if place == 0 {
                let end = value.len().min(*sent + BAIT_BYTES);
                bait = Some(Bytes::copy_from_slice(&value[std::mem::replace(sent, end)..end]));
            }
            let (key, hash) = (Bytes::copy_from_slice(key), HASHER.hash_one(&value[..]));
            *piece = Piece::Shed { key, hash, bytes: value.len(), sent: *sent };
        }
        self.pieces
            .retain(|piece| !matches!(piece, Piece::Shed { bytes, sent, .. } if bytes == sent));
        if let Some(bait) = bait {
            self.piece_text_bytes += bait.len();
            self.pieces.push_front(Piece::Text(bait));
        }
    }

    /// The key and the length of the value that is to be sent next, if that was shed.
    pub(crate) fn missing(&self) -> Option<(Bytes, usize)> {
        let Piece::Shed { key, bytes, .. } = self.pieces.front()? else { return None };
        Some((key.clone(), *bytes))
    }

    /// Takes the missing value back. Returns whether it is the same.
    pub(crate) fn restore(&mut self, value: Bytes) -> bool {
        match self.pieces.front() {
            Some(&Piece::Shed { ref key, hash, bytes, sent })
                if (bytes, hash) == (value.len(), HASHER.hash_one(&value[..])) =>
            {
                self.pieces[0] = Piece::Value { key: Some(key.clone()), value, sent };
                self.value_bytes += weight(bytes);
                true
            }
            _ => false,
        }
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
            let queued = self
                .pieces
                .iter()
                .map(Piece::unsent)
                .chain([Some(&self.text[..])])
                .map_while(|bytes| bytes);
            let used = slices.iter_mut().zip(queued).map(|(to, from)| *to = IoSlice::new(from));
            let used = used.count();
            ready!(socket.poll_write_vectored(context, &slices[..used]))?
        };
        self.advance(sent);
        Poll::Ready(Ok(sent))
    }

    fn advance(&mut self, mut sent: usize) {
        while let Some(piece) = self.pieces.front_mut() {
            let Some(unsent) = piece.unsent().map(<[u8]>::len) else { return };
            let taken = sent.min(unsent);
            match piece {
                Piece::Text(text) => {
                    text.advance(taken);
                    self.piece_text_bytes -= taken;
                }
                Piece::Value { value, .. } if taken == unsent => {
                    self.value_bytes -= weight(value.len())
                }
                Piece::Value { sent, .. } | Piece::Shed { sent, .. } => *sent += taken,
            }
            self.piece_bytes -= taken;
            sent -= taken;
            if taken < unsent {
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

#[tokio::test]
async fn shedding_at_any_byte_changes_none_and_a_changed_value_is_refused() {
    use tokio::io::AsyncReadExt;

    let values =
        [2048, 2100].map(|len| Bytes::from_iter((0..len).map(|place| (place % 251) as u8)));
    for window in [1, 7, 64, 2040, 5000] {
        let (mut output, mut received) = (Output::new(), Vec::new());
        let (mut ours, mut theirs) = tokio::io::duplex(window);
        for (key, value) in (0..).zip(&values) {
            output.text().extend_from_slice(b"head");
            output.push_value(&vec![key].into(), value.clone());
        }
        while !output.is_empty() {
            if let Some((key, _)) = output.missing() {
                let value = &values[usize::from(key[0])];
                assert!(
                    !output.restore(vec![0; value.len()].into()) && output.restore(value.clone())
                );
            }
            std::future::poll_fn(|context| output.poll_send(Pin::new(&mut ours), context))
                .await
                .unwrap();
            output.shed();
            assert_eq!(output.value_bytes(), 0);
            received.reserve(window);
            theirs.read_buf(&mut received).await.unwrap();
        }
        assert_eq!(received, [b"head", &values[0][..], b"head", &values[1]].concat());
    }
}
