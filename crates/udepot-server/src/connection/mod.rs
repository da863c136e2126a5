//! One client's socket: its input to a conversation, and the replies to its output.
//!
//! Each stage takes only what the next has room for, so a client that does not read is soon not
//! read from. Whatever was received is carried out, even once replies can no longer be sent.

mod in_order;
mod pressure;
mod spares;
mod stall;

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use futures_util::future::LocalBoxFuture;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;

pub(crate) use self::in_order::{Protocol, in_order};
pub(crate) use self::spares::Spares;
use self::stall::Watch;
use crate::command::{Executor, Outcome};
use crate::counters::{Counter, Tally};
use crate::memory::{Lease, Memory, OWN_BYTES};
use crate::output::Output;
use crate::stream::Stream;

const INPUT_BYTES: usize = 64 << 10;
/// A read is offered at least this much room.
const SHORTEST_READ_BYTES: usize = 4096;
/// After this many rounds of at most one read and one write, other connections get their turn.
const ROUNDS_PER_TURN: usize = 8;
/// An idle connection keeps room for this many requests.
pub(crate) const RESTING_REQUESTS: usize = 4;
/// How long input is discarded after the last reply. Closing with input unread resets the
/// connection, which would throw away replies that have not left yet.
const LINGER: Duration = Duration::from_secs(2);

/// One connection's requests, from its input to its output.
pub(crate) trait Conversation {
    /// The longest input that gives neither a request nor a length to await.
    const LONGEST_LINE_BYTES: usize;

    /// Takes the next request off the input, and gives its length, or `None` until more has
    /// arrived. `affords` says whether its values may come to so many bytes.
    fn admit(&mut self, input: &mut BytesMut, affords: impl FnMut(usize) -> bool) -> Option<usize>;

    /// Starts what may start, and collects what has finished.
    fn poll(&mut self, context: &mut Context<'_>, affords: impl FnMut(usize) -> bool);

    /// Answers one request, if it can.
    fn answer(&mut self, output: &mut Output) -> bool;

    /// How long the input must grow before there is a next request, or 0 if that is not known.
    fn awaited_bytes(&self) -> usize;

    /// The input that it has taken and keeps.
    fn input_bytes(&self) -> usize;

    /// What its commands may read, or have.
    fn value_bytes(&self) -> usize;

    /// After a `poll`, the memory without which it can get no further.
    fn wanted_bytes(&self) -> Option<usize>;

    /// Gives it that.
    fn grant(&mut self, bytes: usize);

    /// Drops the values that it can read again, and gives the memory of the others.
    fn shed(&mut self) -> usize;

    /// Gives back what a burst has made it take. It is empty.
    fn rest(&mut self);

    /// Whether every request has been answered.
    fn is_empty(&self) -> bool;

    fn has_room(&self) -> bool;

    /// Whether a value that is read again for the output might have been changed by this client.
    fn has_writes(&self) -> bool;

    /// Whether it wants no more input.
    fn is_finished(&self) -> bool;

    /// Whether the client has yet to show a token.
    fn is_stranger(&self) -> bool;
}

/// What a worker gives each of its connections.
#[derive(Clone, Copy)]
pub(crate) struct Host<'a> {
    pub(crate) executor: &'a Executor,
    pub(crate) tally: &'a Tally,
    pub(crate) memory: &'a Memory,
    pub(crate) spares: &'a Spares,
    pub(crate) idle: Option<Duration>,
}

/// Serves a client until it is done, or until `stopping` closes and its input runs out.
pub(crate) async fn serve(
    socket: Stream,
    conversation: impl Conversation,
    host: Host<'_>,
    stopping: watch::Receiver<()>,
) {
    let mut connection = Connection {
        socket,
        conversation,
        host,
        input: BytesMut::new(),
        input_grew: false,
        is_resting: true,
        input_ended: false,
        output: Output::new(),
        flow: Flow::Flushed,
        has_shed: false,
        has_written: false,
        was_leasing: false,
        rereading: None,
        requests: Lease::new(&host.memory.requests),
        values: Lease::new(&host.memory.values),
        watch: Watch::new(),
    };
    tokio::select! {
        biased;
        () = connection.run() => return,
        () = closed(stopping) => {}
    }
    // Reads now give what has already arrived, and then the end of the input. It fails only if
    // the connection is gone, when they do the same.
    _ = rustix::net::shutdown(connection.socket.descriptor(), rustix::net::Shutdown::Read);
    connection.run().await;
}

/// Waits for the sender to go. Only its first poll and its last take the channel's lock, so it must
/// stay in one task.
pub(crate) async fn closed(channel: watch::Receiver<()>) {
    let mut waiter = channel.clone();
    let (mut closing, mut is_registered) = (pin!(waiter.changed()), false);
    poll_fn(|context| {
        if is_registered && channel.has_changed().is_ok() {
            return Poll::Pending;
        }
        is_registered = true;
        // Tokio may otherwise return early for fairness, with no waker registered.
        pin!(tokio::task::unconstrained(&mut closing)).poll(context).map(drop)
    })
    .await;
}

/// How the last write to the socket went.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    Flushed,
    /// TLS may still hold some of it.
    Written,
    Blocked,
    /// Replies are thrown away.
    Failed,
}

struct Connection<'a, V> {
    socket: Stream,
    conversation: V,
    host: Host<'a>,
    input: BytesMut,
    input_grew: bool,
    input_ended: bool,
    /// Whether it has given up its buffers.
    is_resting: bool,
    output: Output,
    flow: Flow,
    /// Whether it gave up its values. It then starts nothing new until its replies have left.
    has_shed: bool,
    /// Whether a value in the output may be one that this client has since changed.
    has_written: bool,
    /// Whether it held a lease when it last had to wait.
    was_leasing: bool,
    /// The read of one that it gave up, and the memory for that.
    rereading: Option<(LocalBoxFuture<'a, Outcome>, usize)>,
    requests: Lease<'a>,
    values: Lease<'a>,
    watch: Watch,
}

impl<V: Conversation> Connection<'_, V> {
    /// May be cancelled and called again.
    async fn run(&mut self) {
        while poll_fn(|context| self.poll_turn(context)).await.is_continue() {
            tokio::task::yield_now().await;
        }
        self.input = BytesMut::new();
        self.requests.trim(0);
        let farewell = async {
            if self.socket.shutdown().await.is_ok() && !self.input_ended {
                _ = tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await;
            }
        };
        _ = tokio::time::timeout(LINGER, farewell).await;
    }

    fn poll_turn(&mut self, context: &mut Context<'_>) -> Poll<ControlFlow<()>> {
        for _ in 0..ROUNDS_PER_TURN {
            self.has_shed &= !self.output.is_empty();
            let mut starved = self.admit();
            let mut progress = starved && self.receive(context);
            if progress {
                starved = self.admit();
            }
            progress |= self.advance(context);
            self.has_written =
                self.conversation.has_writes() || self.has_written && !self.output.is_empty();
            while self.output.has_room() && self.conversation.answer(&mut self.output) {
                progress = true;
            }
            progress |= self.send(context);
            self.values.trim(self.conversation.value_bytes() + self.outgoing_bytes());
            self.requests.trim(self.conversation.input_bytes() + self.long_input_bytes());
            let is_sent =
                self.output.is_empty() && matches!(self.flow, Flow::Flushed | Flow::Failed);
            if starved && self.wants_no_input() && self.conversation.is_empty() && is_sent {
                return Poll::Ready(ControlFlow::Break(()));
            }
            if !progress {
                if is_sent && self.input.is_empty() && self.conversation.is_empty() {
                    self.rest();
                }
                ready!(self.poll_stall(context));
            }
        }
        Poll::Ready(ControlFlow::Continue(()))
    }

    /// An idle connection holds no buffer.
    fn rest(&mut self) {
        if !std::mem::replace(&mut self.is_resting, true) {
            let input = std::mem::take(&mut self.input);
            let input = if std::mem::take(&mut self.input_grew) { BytesMut::new() } else { input };
            self.host.spares.give([input, self.output.rest()]);
            self.conversation.rest();
        }
    }

    fn wants_no_input(&self) -> bool {
        self.input_ended || self.conversation.is_finished()
    }

    fn outgoing_bytes(&self) -> usize {
        self.output.value_bytes() + self.rereading.as_ref().map_or(0, |&(_, bytes)| bytes)
    }

    /// What the request that is arriving may take, if the usual buffer does not hold it.
    fn long_input_bytes(&self) -> usize {
        match self.conversation.awaited_bytes() {
            0 if self.input.len() > INPUT_BYTES => V::LONGEST_LINE_BYTES,
            0..=INPUT_BYTES => 0,
            awaited => awaited,
        }
    }

    /// Fills the conversation from the input. Returns whether it was the input that ran out.
    fn admit(&mut self) -> bool {
        let (outgoing, has_shed) = (self.outgoing_bytes(), self.has_shed);
        while self.conversation.has_room()
            && !has_shed
            && (self.conversation.is_empty()
                || self.requests.try_cover(self.conversation.input_bytes()))
        {
            let affords = |bytes| self.values.try_cover(outgoing + bytes);
            let Some(bytes) = self.conversation.admit(&mut self.input, affords) else {
                return true;
            };
            if bytes > INPUT_BYTES {
                // What follows must not keep the long request's buffer alive.
                (self.input, self.input_grew) = (BytesMut::from(&self.input[..]), true);
            }
        }
        false
    }

    /// Runs the commands, and finds memory for the oldest value. Returns whether it must run again.
    fn advance(&mut self, context: &mut Context<'_>) -> bool {
        let (outgoing, has_shed) = (self.outgoing_bytes(), self.has_shed);
        self.conversation
            .poll(context, |bytes| !has_shed && self.values.try_cover(outgoing + bytes));
        if has_shed {
            return self.reread(context).is_ready();
        }
        let Some(bytes) = self.conversation.wanted_bytes().filter(|_| self.output.is_empty())
        else {
            return false;
        };
        let is_granted = self.poll_room_for_value(bytes, context).is_ready();
        if is_granted {
            self.conversation.grant(bytes);
        }
        is_granted
    }

    /// Returns whether there was input, or the end of it.
    fn receive(&mut self, context: &mut Context<'_>) -> bool {
        if self.wants_no_input() || !self.has_room_for_request(context) {
            return false;
        }
        self.make_room_for_input();
        match pin!(self.socket.read_buf(&mut self.input)).poll(context) {
            Poll::Pending => return false,
            Poll::Ready(Ok(0) | Err(_)) => self.input_ended = true,
            Poll::Ready(Ok(bytes)) => {
                self.host.tally.add(Counter::BytesRead, bytes as u64);
                self.watch.note(bytes);
            }
        }
        true
    }

    /// It waits for others only once its own earlier requests have let go of their lease.
    fn has_room_for_request(&mut self, context: &mut Context<'_>) -> bool {
        let (held, more) = (self.conversation.input_bytes(), self.long_input_bytes());
        more == 0
            || self.requests.covers(held + more)
            || self.requests.try_cover(held + more)
            || held <= OWN_BYTES && self.requests.poll_cover(held, more, context).is_ready()
    }

    fn make_room_for_input(&mut self) {
        if std::mem::take(&mut self.is_resting) {
            [self.input, *self.output.text()] = self.host.spares.take();
        }
        let missing = self.conversation.awaited_bytes().saturating_sub(self.input.len());
        if self.input.is_empty() && missing == 0 {
            if std::mem::take(&mut self.input_grew) {
                self.input = BytesMut::new();
            }
            // Going back to the start keeps a quiet connection on one page of its buffer.
            _ = self.input.try_reclaim(INPUT_BYTES);
        }
        let spare = self.input.capacity() - self.input.len();
        if spare < if missing > 0 { missing } else { SHORTEST_READ_BYTES } {
            self.input.reserve(INPUT_BYTES.max(missing + SHORTEST_READ_BYTES));
            self.input_grew |= self.input.capacity() > 2 * INPUT_BYTES;
        }
    }

    /// Returns whether that made room in the output.
    fn send(&mut self, context: &mut Context<'_>) -> bool {
        let has_output = self.output.is_ready();
        if self.flow == Flow::Failed {
            let had_any = !self.output.is_empty();
            self.output.discard();
            return had_any;
        }
        if has_output {
            self.flow = match self.output.poll_send(Pin::new(&mut self.socket), context) {
                Poll::Pending => Flow::Blocked,
                Poll::Ready(Ok(0) | Err(_)) => Flow::Failed,
                Poll::Ready(Ok(bytes)) => {
                    self.host.tally.add(Counter::BytesWritten, bytes as u64);
                    self.watch.note(bytes);
                    Flow::Written
                }
            };
        }
        let has_moved = has_output && self.flow != Flow::Blocked;
        if !self.output.is_ready() && matches!(self.flow, Flow::Written | Flow::Blocked) {
            self.flow = match Pin::new(&mut self.socket).poll_flush(context) {
                Poll::Pending => Flow::Blocked,
                Poll::Ready(Ok(())) => Flow::Flushed,
                Poll::Ready(Err(_)) => Flow::Failed,
            };
        }
        if self.flow == Flow::Failed {
            self.rereading = None;
            self.output.discard();
            return true;
        }
        has_moved
    }
}
