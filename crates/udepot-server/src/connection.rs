//! One client's socket: input to the protocol, steps to the pipeline, replies to the output.
//!
//! Each stage takes only what the next has room for, so a client that does not read is soon not
//! read from. Whatever was received is carried out, even once replies can no longer be sent.

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;

use crate::command::{Executor, Item, Outcome};
use crate::counters::{Counter, Tally};
use crate::output::Output;
use crate::pipeline::{Pipeline, Step, Ticket};

const INPUT_BYTES: usize = 64 << 10;
/// A read is offered at least this much room.
const SHORTEST_READ_BYTES: usize = 4096;
/// After this many rounds of at most one read and one write, other connections get their turn.
const ROUNDS_PER_TURN: usize = 8;
/// How long input is discarded after the last reply. Closing with input unread resets the
/// connection, which would throw away replies that have not left yet.
const LINGER: Duration = Duration::from_secs(2);

/// One connection's side of a protocol that answers in order.
pub(crate) trait Protocol {
    /// What is remembered of a step until it is answered.
    type Tag;

    /// Takes the next step off the input, or gives `None` until more has arrived.
    fn next_step(&mut self, input: &mut BytesMut) -> Option<Step<Self::Tag>>;

    /// How long the input must grow before there is a next step, or 0 if that is not known.
    fn awaited_bytes(&self) -> usize;

    /// Whether the protocol wants no more input.
    fn is_finished(&self) -> bool;

    /// Answers the oldest step.
    fn answer(&mut self, tag: Self::Tag, outcome: Outcome, output: &mut Output);
}

/// Serves a client until it is done, or until `stopping` closes and its input runs out.
pub(crate) async fn serve(
    socket: impl AsyncRead + AsyncWrite + AsFd + Unpin,
    protocol: impl Protocol,
    executor: &Executor,
    tally: &Tally,
    stopping: watch::Receiver<()>,
) {
    let start = |ticket: Ticket| ticket.run(|_, command| executor.execute(command));
    let mut connection = Connection {
        socket,
        protocol,
        pipeline: Pipeline::new(start),
        tally,
        input: BytesMut::new(),
        input_grew: false,
        input_ended: false,
        output: Output::new(),
        output_failed: false,
    };
    tokio::select! {
        biased;
        () = connection.run() => return,
        () = closed(stopping) => {}
    }
    // Reads now give what has already arrived, and then the end of the input. It fails only if
    // the connection is gone, when they do the same.
    _ = rustix::net::shutdown(&connection.socket, rustix::net::Shutdown::Read);
    connection.run().await;
}

/// Waits for the sender to go. Only its first poll and its last take the channel's lock, so it must
/// stay in one task.
async fn closed(channel: watch::Receiver<()>) {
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

struct Connection<'a, C, P: Protocol, S, F> {
    socket: C,
    protocol: P,
    pipeline: Pipeline<P::Tag, Item, S, F>,
    tally: &'a Tally,
    input: BytesMut,
    input_grew: bool,
    input_ended: bool,
    output: Output,
    output_failed: bool,
}

impl<C, P, S, F> Connection<'_, C, P, S, F>
where
    C: AsyncRead + AsyncWrite + Unpin,
    P: Protocol,
    S: FnMut(Ticket) -> F,
    F: Future<Output = (u64, Outcome)>,
{
    /// May be cancelled and called again.
    async fn run(&mut self) {
        while poll_fn(|context| self.poll_turn(context)).await.is_continue() {
            tokio::task::yield_now().await;
        }
        if !self.input_ended && self.socket.shutdown().await.is_ok() {
            let mut sink = tokio::io::sink();
            _ = tokio::time::timeout(LINGER, tokio::io::copy(&mut self.socket, &mut sink)).await;
        }
    }

    fn poll_turn(&mut self, context: &mut Context<'_>) -> Poll<ControlFlow<()>> {
        for _ in 0..ROUNDS_PER_TURN {
            let mut starved = self.admit();
            let mut progress = starved && self.receive(context);
            if progress {
                starved = self.admit();
            }
            self.pipeline.poll(context);
            while self.output.has_room()
                && let Some((tag, outcome)) = self.pipeline.pop()
            {
                self.protocol.answer(tag, outcome, &mut self.output);
                progress = true;
            }
            progress |= self.send(context);
            if starved
                && self.wants_no_input()
                && self.pipeline.is_empty()
                && self.output.is_empty()
            {
                return Poll::Ready(ControlFlow::Break(()));
            }
            if !progress {
                return Poll::Pending;
            }
        }
        Poll::Ready(ControlFlow::Continue(()))
    }

    fn wants_no_input(&self) -> bool {
        self.input_ended || self.protocol.is_finished()
    }

    /// Fills the pipeline from the input. Returns whether it was the input that ran out.
    fn admit(&mut self) -> bool {
        while self.pipeline.has_room() {
            let Some(step) = self.protocol.next_step(&mut self.input) else { return true };
            self.pipeline.push(step);
        }
        false
    }

    /// Returns whether there was input, or the end of it.
    fn receive(&mut self, context: &mut Context<'_>) -> bool {
        if self.wants_no_input() {
            return false;
        }
        self.make_room_for_input();
        match pin!(self.socket.read_buf(&mut self.input)).poll(context) {
            Poll::Pending => return false,
            Poll::Ready(Ok(0) | Err(_)) => self.input_ended = true,
            Poll::Ready(Ok(bytes)) => self.tally.add(Counter::BytesRead, bytes as u64),
        }
        true
    }

    fn make_room_for_input(&mut self) {
        let missing = self.protocol.awaited_bytes().saturating_sub(self.input.len());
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
        if self.output.is_empty() {
            return false;
        }
        if !self.output_failed {
            match self.output.poll_send(Pin::new(&mut self.socket), context) {
                Poll::Pending => return false,
                Poll::Ready(Ok(0) | Err(_)) => self.output_failed = true,
                Poll::Ready(Ok(bytes)) => self.tally.add(Counter::BytesWritten, bytes as u64),
            }
        }
        if self.output_failed {
            self.output.discard();
        }
        true
    }
}
