//! Waiting for a connection's next event.
//!
//! After any activity a side polls for [`SPIN`], since the answer of a fabric often comes sooner than
//! a sleeping thread wakes. It then sleeps on the completion queue's descriptor.
//!
//! The `shm` provider has no descriptor, and makes progress only while both sides poll. There a side
//! wakes its peer with a byte on the control socket. It saves that system call while the peer must
//! still be polling: both sides have one clock, and the peer polls for `SPIN` after each message.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use socket2::SockRef;
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Sleep;

const SPIN: Duration = Duration::from_micros(200);
/// How often a link is polled if no event will tell of its progress.
const RETRY_INTERVAL: Duration = Duration::from_millis(1);

pub(crate) struct Waiter {
    completions: Option<AsyncFd<OwnedFd>>,
    pub(crate) control: TcpStream,
    is_peer_gone: bool,
    polls_until: Instant,
    peer_polls_until: Instant,
    retry: Pin<Box<Sleep>>,
}

impl Waiter {
    pub(crate) fn new(control: TcpStream, descriptor: Option<OwnedFd>) -> io::Result<Self> {
        // SAFETY: an owned descriptor stays open, and the same, for as long as it lives.
        let register =
            |descriptor| unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) };
        let (completions, now) = (descriptor.map(register).transpose()?, Instant::now());
        let retry = Box::pin(tokio::time::sleep(RETRY_INTERVAL));
        Ok(Self {
            completions,
            control,
            is_peer_gone: false,
            polls_until: now,
            peer_polls_until: now,
            retry,
        })
    }

    /// Whether the control socket has been seen to end.
    pub(crate) fn is_peer_gone(&self) -> bool {
        self.is_peer_gone
    }

    /// Ends the control socket, so that each side takes the other for gone.
    pub(crate) fn hang_up(&self) {
        // This fails only if the connection is gone already.
        _ = SockRef::from(&self.control).shutdown(Shutdown::Both);
    }

    pub(crate) fn note_activity(&mut self) {
        self.polls_until = Instant::now() + SPIN;
    }

    /// Sees to it that the peer polls after this moment. `sent_after` is a time before a message that
    /// has just been sent, if one has.
    pub(crate) fn rouse_peer(&mut self, sent_after: Option<Instant>) {
        if self.completions.is_some() {
            return;
        }
        let now = Instant::now();
        if now >= self.peer_polls_until {
            // A full socket has enough bytes to wake the peer, and a failed one shows when it is read.
            _ = self.control.try_write(&[0]);
            self.peer_polls_until = now + SPIN;
        }
        self.peer_polls_until =
            self.peer_polls_until.max(sent_after.map_or(self.peer_polls_until, |time| time + SPIN));
    }

    /// Whether a link that was polled after `time`, and had nothing, should be polled again.
    pub(crate) fn polls_after(&self, time: Instant) -> bool {
        time < self.polls_until
    }

    pub(crate) fn has_descriptor(&self) -> bool {
        self.completions.is_some()
    }

    /// Takes in what has come on the control socket, and returns whether anything has. If not, the
    /// task is woken when something does.
    pub(crate) fn read_control(&mut self, context: &mut Context<'_>) -> bool {
        let mut bytes = [0; 256];
        let mut bytes = ReadBuf::new(&mut bytes);
        let Poll::Ready(result) = Pin::new(&mut self.control).poll_read(context, &mut bytes) else {
            return false;
        };
        // A peer whose provider has a descriptor never rings.
        self.is_peer_gone = result.is_err() || bytes.filled().is_empty() || self.has_descriptor();
        self.note_activity();
        true
    }

    /// Has the task woken once the runtime has run its other tasks and looked for events.
    pub(crate) fn poll_again(context: &mut Context<'_>) {
        _ = pin!(tokio::task::yield_now()).poll(context);
    }

    /// Has the task woken after [`RETRY_INTERVAL`].
    pub(crate) fn retry_later(&mut self, context: &mut Context<'_>) {
        self.retry.as_mut().reset(tokio::time::Instant::now() + RETRY_INTERVAL);
        if self.retry.as_mut().poll(context).is_ready() {
            context.waker().wake_by_ref();
        }
    }

    /// Ready if the descriptor has been signalled since the last call.
    pub(crate) fn poll_descriptor(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(descriptor) = &self.completions else { return Poll::Pending };
        let mut guard = ready!(descriptor.poll_read_ready(context))?;
        if guard.ready().is_read_closed() {
            return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
        }
        guard.clear_ready();
        Poll::Ready(Ok(()))
    }
}
