//! A connection's socket, and whether it is worth reading or writing.
//!
//! Tokio reports the readiness of a plain socket, and the event loop moves its bytes in a batch with
//! those of others. A *layered* socket, which has TLS or a fabric between it and its bytes, is read and
//! written here.

use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;
use std::os::fd::BorrowedFd;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use bytes::{BufMut, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite, Interest};

use crate::stream::Stream;

/// The most that rustls holds of what the socket has not taken.
const TLS_BUFFER_BYTES: usize = 64 << 10;
const SLICES_PER_LAYERED_WRITE: usize = 64;

pub(super) struct Socket {
    stream: Stream,
    /// Is woken when the socket becomes readable or writable.
    waker: Waker,
    /// Whether the socket had nothing more to read, or took nothing more, and `waker` has not been
    /// woken since.
    is_exhausted: bool,
    is_blocked: bool,
    /// Whether the layer may hold bytes that were written.
    is_unflushed: bool,
}

fn would_block<T>(poll: Poll<io::Result<T>>) -> io::Result<T> {
    if let Poll::Ready(result) = poll { result } else { Err(ErrorKind::WouldBlock.into()) }
}

impl Socket {
    pub(super) fn new(stream: Stream, waker: Waker) -> Self {
        Self { stream, waker, is_exhausted: false, is_blocked: false, is_unflushed: false }
    }

    pub(super) fn into_stream(self) -> Stream {
        self.stream
    }

    #[inline]
    pub(super) fn waker(&self) -> &Waker {
        &self.waker
    }

    /// The descriptor through which the event loop moves the bytes. `None` if the socket is layered.
    #[inline]
    pub(super) fn plain(&self) -> Option<BorrowedFd<'_>> {
        self.stream.plain()
    }

    /// Has both directions tried again.
    #[inline]
    pub(super) fn note_wake_up(&mut self) {
        (self.is_exhausted, self.is_blocked) = (false, false);
    }

    #[inline]
    pub(super) fn is_exhausted(&self) -> bool {
        self.is_exhausted
    }

    #[inline]
    pub(super) fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    /// The memory that the layer may hold for the client.
    #[inline]
    pub(super) fn unflushed_bytes(&self) -> usize {
        if self.is_unflushed { TLS_BUFFER_BYTES } else { 0 }
    }

    /// Whether a read may find something.
    #[inline]
    pub(super) fn is_readable(&mut self) -> bool {
        self.is_exhausted = self.is_exhausted || !self.is_ready(Interest::READABLE);
        !self.is_exhausted
    }

    /// Notes that a read has taken all that there was.
    #[inline]
    pub(super) fn note_exhausted(&mut self) {
        self.is_exhausted = true;
        self.await_readiness(Interest::READABLE);
    }

    /// Notes that a write took nothing.
    pub(super) fn note_blocked(&mut self) {
        self.is_blocked = true;
        self.await_readiness(Interest::WRITABLE);
    }

    /// Tokio's reactor runs on this thread, and has not run since the transfer that found the socket
    /// unready. So clearing the readiness loses no event.
    #[inline]
    fn await_readiness(&self, interest: Interest) {
        let clear = || Err::<(), _>(io::Error::from(ErrorKind::WouldBlock));
        _ = match &self.stream {
            Stream::Tcp(socket) => socket.try_io(interest, clear),
            Stream::Unix(socket) => socket.try_io(interest, clear),
            // The transfer itself has registered the waker.
            Stream::Tls(_) | Stream::Fabric(_) => return,
        };
        // A socket that is closed stays ready, and gives no further event.
        if self.is_ready(interest) {
            self.waker.wake_by_ref();
        }
    }

    /// If the socket is not ready, this registers the waker.
    #[inline]
    fn is_ready(&self, interest: Interest) -> bool {
        let context = &mut Context::from_waker(&self.waker);
        match (&self.stream, interest.is_readable()) {
            (Stream::Tcp(socket), true) => socket.poll_read_ready(context).is_ready(),
            (Stream::Tcp(socket), false) => socket.poll_write_ready(context).is_ready(),
            (Stream::Unix(socket), true) => socket.poll_read_ready(context).is_ready(),
            (Stream::Unix(socket), false) => socket.poll_write_ready(context).is_ready(),
            (Stream::Tls(_) | Stream::Fabric(_), _) => true,
        }
    }

    /// Appends up to `most` bytes to `input`, within its capacity.
    pub(super) fn read_layered(&mut self, input: &mut BytesMut, most: usize) -> io::Result<usize> {
        let (mut room, context) = (input.limit(most), &mut Context::from_waker(&self.waker));
        would_block(pin!(self.stream.read_buf(&mut room)).poll(context))
    }

    pub(super) fn write_layered<'a>(
        &mut self,
        slices: impl Iterator<Item = &'a [u8]>,
    ) -> io::Result<usize> {
        let mut vector = [IoSlice::new(&[]); SLICES_PER_LAYERED_WRITE];
        let used = vector.iter_mut().zip(slices).map(|(to, from)| *to = IoSlice::new(from)).count();
        self.is_unflushed = true;
        let context = &mut Context::from_waker(&self.waker);
        would_block(Pin::new(&mut self.stream).poll_write_vectored(context, &vector[..used]))
    }

    /// Passes on what the layer holds.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        let flushed = Pin::new(&mut self.stream).poll_flush(&mut Context::from_waker(&self.waker));
        self.is_unflushed = flushed.is_pending();
        would_block(flushed)
    }

    /// Gives up on writing.
    pub(super) fn abandon_output(&mut self) {
        (self.is_blocked, self.is_unflushed) = (false, false);
    }

    pub(super) fn shut_down(&self, how: Shutdown) {
        self.stream.shut_down(how);
        // A fabric gives no event for it.
        self.waker.wake_by_ref();
    }
}
