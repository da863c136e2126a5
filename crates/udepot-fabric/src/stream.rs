//! A connection as an asynchronous stream of bytes.

use std::cell::Cell;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::endpoint::Endpoint;
use crate::handshake::SharedMemoryNames;
use crate::link::Link;
use crate::waiter::Waiter;

/// A connection over libfabric. It must be read and written by one task, on Tokio.
///
/// The connection makes progress only while it is polled, so a write must be followed by a flush.
/// Dropping the stream frees all that it holds, whatever has become of the peer.
pub struct Stream {
    /// The endpoint is closed before the control socket, whose end tells the peer of that.
    pub(crate) link: Link<Endpoint>,
    pub(crate) waiter: Waiter,
    /// The names go once the peer has been heard from, for the provider needs them no longer.
    names: Option<SharedMemoryNames>,
    /// Why the link no longer works.
    failure: Option<(ErrorKind, String)>,
    /// The waker of each [`Direction`] that waits.
    wakers: [Option<Waker>; 2],
    stops_reading: Cell<bool>,
    /// Whether this side has ended the control socket.
    has_hung_up: Cell<bool>,
}

#[derive(Clone, Copy)]
enum Direction {
    Reading,
    Writing,
}

impl Stream {
    pub(crate) fn new(
        link: Link<Endpoint>,
        control: TcpStream,
        names: Option<SharedMemoryNames>,
    ) -> io::Result<Self> {
        let waiter = Waiter::new(control, link.transport.descriptor()?)?;
        let (failure, wakers, stops_reading, has_hung_up) = Default::default();
        Ok(Self { link, waiter, names, failure, wakers, stops_reading, has_hung_up })
    }

    /// From now on, reads give what has already arrived, and then the end. This wakes no task.
    pub fn stop_reading(&self) {
        self.stops_reading.set(true);
    }

    /// Ends the connection at once, in both directions.
    pub fn abort(&self) {
        self.has_hung_up.set(true);
        self.waiter.hang_up();
    }

    fn fail(&mut self, error: &io::Error) {
        self.failure.get_or_insert_with(|| (error.kind(), error.to_string()));
    }

    /// Runs one of the link's steps, unless the link has failed.
    fn step(&mut self, step: impl FnOnce(&mut Link<Endpoint>) -> io::Result<()>) {
        if self.failure.is_none()
            && let Err(error) = step(&mut self.link)
        {
            self.fail(&error);
        }
    }

    /// Works the link until `attempt` has a result, or the link has failed.
    fn poll_until<T>(
        &mut self,
        context: &mut Context<'_>,
        direction: Direction,
        mut attempt: impl FnMut(&mut Self) -> Option<T>,
    ) -> Poll<io::Result<T>> {
        self.wakers[direction as usize] = None;
        loop {
            let start = Instant::now();
            self.step(Link::reap);
            let result = attempt(self);
            self.step(Link::post);
            self.pass_on_activity(start);
            if let Some(result) = result {
                return Poll::Ready(Ok(result));
            }
            if self.waiter.is_peer_gone() {
                self.fail(&io::Error::new(ErrorKind::ConnectionReset, "the peer has gone"));
            }
            if let Some((kind, cause)) = &self.failure {
                return Poll::Ready(Err(io::Error::new(*kind, cause.clone())));
            }
            if self.poll_event(context, start)?.is_pending() {
                self.wakers[direction as usize] = Some(context.waker().clone());
                return Poll::Pending;
            }
        }
    }

    /// Tells the peer, and the other direction, of what the link has done since `start`.
    fn pass_on_activity(&mut self, start: Instant) {
        let activity = self.link.take_activity();
        if activity.has_sent || self.link.is_busy() || self.link.is_held_up() {
            self.waiter.rouse_peer(activity.has_sent.then_some(start));
        }
        if activity.has_completed || activity.has_sent {
            self.waiter.note_activity();
            self.wakers.iter_mut().filter_map(Option::take).for_each(Waker::wake);
        }
    }

    /// Ready if the link should be polled again at once. It was last polled after `start`.
    fn poll_event(&mut self, context: &mut Context<'_>, start: Instant) -> Poll<io::Result<()>> {
        // Other tasks get their turn after each read, however much a peer sends on the control socket.
        if self.waiter.read_control(context) || self.waiter.polls_after(start) {
            Waiter::poll_again(context);
            return Poll::Pending;
        }
        let has_descriptor = self.waiter.has_descriptor();
        if has_descriptor && !self.link.transport.may_sleep()? {
            Waiter::poll_again(context);
            return Poll::Pending;
        }
        if self.link.is_held_up() || !has_descriptor && self.link.is_busy() {
            self.waiter.retry_later(context);
        }
        self.waiter.poll_descriptor(context)
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.get_mut().poll_until(context, Direction::Reading, |this| {
            if this.link.read(into.remaining(), |piece| into.put_slice(piece)) > 0 {
                this.names.take_if(|names| names.are_the_clients());
                return Some(());
            }
            let is_stopped = this.stops_reading.get() && this.link.is_drained();
            (is_stopped || this.link.has_ended() || into.remaining() == 0).then_some(())
        })
    }
}

impl AsyncWrite for Stream {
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
        self.get_mut().poll_until(context, Direction::Writing, |this| {
            let written = if this.failure.is_none() { this.link.write(slices) } else { 0 };
            (written > 0 || slices.iter().all(|slice| slice.is_empty())).then_some(written)
        })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.link.is_flushed() {
            return Poll::Ready(Ok(()));
        }
        self.get_mut()
            .poll_until(context, Direction::Writing, |this| this.link.is_flushed().then_some(()))
    }

    /// Ends this side's stream, and waits until the peer has dropped its own. Nothing sooner shows
    /// that the last bytes have arrived.
    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll_until(context, Direction::Writing, |this| {
            this.link.end();
            (this.waiter.is_peer_gone() || this.failure.is_some()).then_some(())
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if !self.waiter.is_peer_gone() || self.has_hung_up.get() {
            self.link.transport.note_peer_outlives();
        }
    }
}
