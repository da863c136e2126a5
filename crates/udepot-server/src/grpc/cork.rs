//! Gathers a connection's short writes into one system call.
//!
//! h2 flushes after each frame of over 256 bytes, which would be one TCP segment for each reply. A
//! [`Corked`] stream ignores those flushes, and [`Corked::drive`] sends what is left once the
//! connection has nothing more to do.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::stream::Stream;

/// The most that is held back. A longer write goes straight to the socket.
const CORK_BYTES: usize = 16 << 10;

struct Shared {
    stream: Stream,
    /// It has no memory between two polls of the connection, unless the socket is full.
    unsent: BytesMut,
}

/// Clones share the stream.
#[derive(Clone)]
pub(super) struct Corked(Rc<RefCell<Shared>>);

impl Shared {
    fn poll_drain(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(context, &self.unsent))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                bytes => self.unsent.advance(bytes),
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_uncork(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(context))?;
        self.unsent = BytesMut::new();
        Pin::new(&mut self.stream).poll_flush(context)
    }
}

impl Corked {
    pub(super) fn new(stream: Stream) -> Self {
        Self(Rc::new(RefCell::new(Shared { stream, unsent: BytesMut::new() })))
    }

    /// Runs the `connection` that writes to this stream, until it ends or the stream fails.
    pub(super) async fn drive(&self, mut connection: Pin<&mut impl Future>) {
        poll_fn(|context| {
            let has_ended = connection.as_mut().poll(context).is_ready();
            let sent = self.0.borrow_mut().poll_uncork(context);
            let has_failed = matches!(sent, Poll::Ready(Err(_)));
            if has_ended || has_failed { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

impl AsyncRead for Corked {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.borrow_mut().stream).poll_read(context, into)
    }
}

impl AsyncWrite for Corked {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let shared = &mut *self.0.borrow_mut();
        let bytes = slices.iter().map(|slice| slice.len()).sum();
        if shared.unsent.len() + bytes > CORK_BYTES {
            ready!(shared.poll_drain(context))?;
        }
        if bytes > CORK_BYTES {
            return Pin::new(&mut shared.stream).poll_write_vectored(context, slices);
        }
        shared.unsent.reserve(CORK_BYTES - shared.unsent.len());
        slices.iter().for_each(|slice| shared.unsent.extend_from_slice(slice));
        Poll::Ready(Ok(bytes))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let shared = &mut *self.0.borrow_mut();
        ready!(shared.poll_drain(context))?;
        Pin::new(&mut shared.stream).poll_shutdown(context)
    }
}

#[tokio::test]
async fn every_byte_arrives_in_order_although_the_socket_fills_and_nobody_flushes() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let (near, mut far) = tokio::net::UnixStream::pair().unwrap();
    let (corked, mut rng) = (Corked::new(Stream::Unix(near)), fastrand::Rng::with_seed(1));
    let lengths = (0..400).map(|_| [1, 900, CORK_BYTES, CORK_BYTES + 1][rng.usize(..4)]).chain([5]);
    let parts = Vec::from_iter(lengths.enumerate().map(|(number, len)| vec![number as u8; len]));
    let write = std::pin::pin!(async {
        for part in &parts {
            corked.clone().write_all(part).await.unwrap();
        }
        std::future::pending::<()>().await
    });
    let mut received = vec![0; parts.concat().len()];
    let read =
        tokio::time::timeout(std::time::Duration::from_secs(60), far.read_exact(&mut received));
    tokio::select! {
        () = corked.drive(write) => panic!("the stream failed"),
        read = read => assert!(read.unwrap().is_ok()),
    }
    assert!(received == parts.concat());
}
