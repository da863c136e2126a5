//! One connection: its bytes on their way through its codec and its pipeline, and back.
//!
//! Each stage takes only what the next has room for, so a client that does not read is soon not read
//! from. Every write that has arrived whole is carried out, even once no reply can be sent.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::BorrowedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::task::Waker;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use udepot_proto::command::{Code, Fault};

use super::codec::Codec;
use super::input::{Awaited, Input, InputSpares};
use super::output::Output;
use super::runner::Runner;
use super::socket::Socket;
use super::tasks::Owner;
use crate::auth::GREETING_PATIENCE;
use crate::counters::{Counter, Tally};
use crate::executor::{Client, Executor};
use crate::memory::{Lease, Memory, Priority, Reservation, Spares, Stall};
use crate::pipeline::{Completion, Entries, EntryId, Outlet, Pipeline, Work};
use crate::stream::Stream;

/// What a connection may hold of requests, and again of values, without the shared pools.
const OWN_BYTES: usize = 4 << 10;
/// After this many pipelines full of requests, other connections get their turn.
const ROUNDS_PER_TURN: usize = 8;

/// What the connections of one event loop share.
pub(super) struct Resources<T> {
    pub(super) executor: Rc<Executor>,
    pub(super) entries: Entries<T>,
    pub(super) runner: Runner,
    pub(super) inputs: InputSpares,
    pub(super) outputs: Spares<Box<Output>>,
}

/// What a connection needs after its turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Next {
    /// Nothing, until it is woken or one of its requests completes.
    Sleep,
    Turn,
    Close,
}

/// A turn calls these methods in order: [`begin_read`](Self::begin_read), [`end_read`](Self::end_read),
/// [`admit`](Self::admit), [`advance`](Self::advance), [`begin_write`](Self::begin_write), [`end_write`](Self::end_write), and
/// [`end_turn`](Self::end_turn).
pub(super) struct Connection<C> {
    /// The connection's number in its event loop.
    number: usize,
    socket: Socket,
    codec: C,
    client: Rc<Client>,
    input: Input,
    pipeline: Pipeline,
    /// `None` while every reply has been sent.
    output: Option<Box<Output>>,
    output_memory: Reservation,
    /// Whether the codec has taken all that it can of the input.
    needs_input: bool,
    has_input_ended: bool,
    /// Whether replies can no longer be sent.
    is_client_gone: bool,
    /// Whether the codec has panicked, and must not be called again.
    is_broken: bool,
    /// Whether the connection has a part in the event loop's next read or write of many sockets.
    has_transfer: bool,
    /// Whether anything has changed in this turn, so that another turn could get further.
    has_progressed: bool,
    /// Whether the last turn ended with the connection holding shared memory and waiting for its client.
    may_stall: bool,
    stall: Stall,
    /// Since when the client has been seen to move no byte. `None` after it has moved one.
    silent_since: Option<Instant>,
}

impl<C: Codec> Connection<C> {
    pub(super) fn new(
        (number, waker): (usize, Waker),
        stream: Stream,
        codec: C,
        client: Rc<Client>,
        memory: &Memory,
    ) -> Self {
        let [requests, values] =
            [&memory.requests, &memory.values].map(|pool| Lease::new(pool, OWN_BYTES));
        Self {
            number,
            socket: Socket::new(stream, waker),
            codec,
            client,
            input: Input::new(&requests),
            pipeline: Pipeline::new(C::ORDER, &requests, &values),
            output: None,
            output_memory: Reservation::new(&values),
            needs_input: true,
            has_input_ended: false,
            is_client_gone: false,
            is_broken: false,
            has_transfer: false,
            has_progressed: false,
            may_stall: false,
            stall: Stall::default(),
            silent_since: None,
        }
    }

    pub(super) fn number(&self) -> usize {
        self.number
    }

    /// The stream of a connection that is done, and whether its input has been read to the end.
    pub(super) fn close(self) -> (Stream, bool) {
        (self.socket.into_stream(), self.has_input_ended)
    }

    #[inline]
    pub(super) fn note_wake_up(&mut self) {
        self.socket.note_wake_up();
    }

    #[inline]
    pub(super) fn complete(
        &mut self,
        entries: &mut Entries<C::Tag>,
        id: EntryId,
        completion: Completion,
    ) {
        self.pipeline.finish(entries, id, completion);
    }

    /// From now on, reads give what has already arrived, and then the end of the input.
    pub(super) fn stop_reading(&self) {
        self.socket.shut_down(Shutdown::Read);
    }

    #[inline]
    fn wants_input(&self) -> bool {
        self.needs_input && !self.has_input_ended && !self.codec.is_finished()
    }

    /// Prepares to read, if that is worthwhile. A layered socket is read at once.
    #[inline]
    pub(super) fn begin_read(&mut self, resources: &mut Resources<C::Tag>) {
        if !self.wants_input() || !self.socket.is_readable() {
            return;
        }
        let awaited =
            Awaited { bytes: self.codec.awaited_bytes(), max_line_bytes: C::MAX_LINE_BYTES };
        let priority = if self.pipeline.is_empty() { Priority::Next } else { Priority::Ahead };
        if !self.input.make_room(awaited, priority, self.socket.waker(), &mut resources.inputs) {
            if self.input.is_hoarding() {
                resources.executor.tally().add(Counter::SlowKicks, 1);
                self.disconnect();
            }
            return;
        }
        self.has_transfer = self.socket.plain().is_some();
        if !self.has_transfer {
            let most = self.input.read_limit();
            let result = self.socket.read_layered(self.input.bytes(), most);
            self.end_read(result, resources.executor.tally());
        }
    }

    #[inline]
    pub(super) fn has_transfer(&self) -> bool {
        self.has_transfer
    }

    /// The connection's part in a read of many sockets.
    #[inline]
    pub(super) fn read_target(&mut self) -> Option<(BorrowedFd<'_>, &mut BytesMut, usize)> {
        let (socket, most) =
            (self.socket.plain().filter(|_| self.has_transfer)?, self.input.read_limit());
        Some((socket, self.input.bytes(), most))
    }

    #[inline]
    pub(super) fn end_read(&mut self, result: io::Result<usize>, tally: &Tally) {
        let is_plain = std::mem::take(&mut self.has_transfer);
        match result {
            Ok(0) => (self.has_input_ended, self.has_progressed) = (true, true),
            Ok(bytes) => {
                self.note_transfer(Counter::BytesRead, bytes, tally);
                self.needs_input = false;
                // A short read of a layered socket says nothing of what the socket or the layer still has.
                if !self.input.note_read(bytes) && is_plain {
                    self.socket.note_exhausted();
                }
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.socket.note_exhausted(),
            // rustls gives this for a client that closes its end without a closing alert.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.end_read(Ok(0), tally),
            Err(_) => {
                self.has_input_ended = true;
                self.abandon_output();
            }
        }
    }

    #[inline]
    fn note_transfer(&mut self, counter: Counter, bytes: usize, tally: &Tally) {
        tally.add(counter, bytes as u64);
        self.stall.note(bytes);
        (self.silent_since, self.has_progressed) = (None, true);
    }

    /// Starts requests, and encodes the replies of those that have finished.
    #[inline]
    pub(super) fn advance(&mut self, resources: &mut Resources<C::Tag>) {
        self.start(resources);
        // Requests that were answered at once, or refused, have made room for more.
        for _ in 1..ROUNDS_PER_TURN {
            if !self.answer(resources) || self.needs_input {
                return;
            }
            self.admit(resources);
            self.start(resources);
        }
        self.answer(resources);
    }

    /// Decodes as many requests as the pipeline has room for.
    #[inline]
    pub(super) fn admit(
        &mut self,
        Resources { executor, entries, inputs, .. }: &mut Resources<C::Tag>,
    ) {
        if self.needs_input {
            return;
        }
        while self.pipeline.has_room::<C::Tag>()
            && (self.pipeline.is_empty() || !self.codec.awaits_replies())
        {
            let Some((tag, mut work)) =
                self.with_codec(|codec, input| codec.decode(input)).flatten()
            else {
                (self.needs_input, self.has_progressed) = (true, true);
                return;
            };
            match &work {
                Work::Run(_) if self.pipeline.is_window_full() => {
                    let fault = Fault::new(Code::Overloaded, "the window is full");
                    work = Work::Answer(Err(executor.refuse(fault)));
                }
                Work::Run(request) if !self.pipeline.is_saturated() => executor.prefetch(request),
                Work::Run(_) | Work::Answer(_) => {}
            }
            self.pipeline.push(entries, tag, work);
            self.input.note_message(inputs);
            self.has_progressed = true;
        }
    }

    #[inline]
    fn start(&mut self, Resources { entries, runner, .. }: &mut Resources<C::Tag>) {
        let outlet = match &self.output {
            _ if self.is_client_gone => Outlet::Closed,
            Some(output) if !output.is_empty() => Outlet::Sending,
            _ => Outlet::Drained,
        };
        self.pipeline.start(entries, outlet, self.socket.waker(), |entry, request, budget| {
            runner.start(Owner { connection: self.number, entry }, &self.client, request, budget)
        });
    }

    /// Returns whether any request has left the pipeline.
    #[inline]
    fn answer(&mut self, Resources { entries, outputs, .. }: &mut Resources<C::Tag>) -> bool {
        let mut has_answered = false;
        while self.has_room_for_reply()
            && let Some((tag, answer)) = self.pipeline.pop(entries)
        {
            has_answered = true;
            let Some(answer) = answer else { continue };
            let mut output = self.output.take().or_else(|| outputs.take()).unwrap_or_default();
            self.with_codec(|codec, _| codec.encode(tag, answer, &mut output));
            if !self.is_client_gone {
                self.output_memory.set(output.memory_bytes());
                self.output = Some(output);
            }
        }
        self.has_progressed |= has_answered;
        has_answered
    }

    /// A reply's text is known only once it is encoded. So while the pool can spare nothing, a
    /// connection exceeds its own memory by at most one reply.
    #[inline]
    fn has_room_for_reply(&self) -> bool {
        let is_affordable = || {
            self.output_memory.bytes() < OWN_BYTES / 2
                || self.output_memory.lease().allows(0, Priority::Ahead)
        };
        !self.socket.is_blocked()
            && self.output.as_ref().is_none_or(|output| output.has_room() && is_affordable())
    }

    /// A panic in a codec ends one connection, and not the worker's others.
    #[inline]
    fn with_codec<T>(&mut self, call: impl FnOnce(&mut C, &mut BytesMut) -> T) -> Option<T> {
        if self.is_broken {
            return None;
        }
        let result = catch_unwind(AssertUnwindSafe(|| call(&mut self.codec, self.input.bytes())));
        if result.is_err() {
            self.is_broken = true;
            self.disconnect();
        }
        result.ok()
    }

    /// Prepares to write, if there is anything to write. A layered socket is written at once.
    #[inline]
    pub(super) fn begin_write(&mut self, tally: &Tally) {
        if self.socket.is_blocked() {
            return;
        }
        let output = self.output.as_deref().filter(|output| !output.is_empty());
        if self.socket.plain().is_some() {
            self.has_transfer = output.is_some();
            return;
        }
        if let Some(result) = output.map(|output| self.socket.write_layered(output.slices())) {
            self.end_write(result, tally);
        }
        if self.socket.unflushed_bytes() > 0 && !self.socket.is_blocked() {
            match self.socket.flush() {
                // The memory that the layer has freed may let a request start.
                Ok(()) => self.has_progressed = true,
                Err(error) => self.end_write(Err(error), tally),
            }
        }
    }

    /// The connection's part in a write of many sockets.
    #[inline]
    pub(super) fn write_source(&self) -> Option<(BorrowedFd<'_>, impl Iterator<Item = &[u8]>)> {
        Some((self.socket.plain().filter(|_| self.has_transfer)?, self.output.as_ref()?.slices()))
    }

    #[inline]
    pub(super) fn end_write(&mut self, result: io::Result<usize>, tally: &Tally) {
        self.has_transfer = false;
        match result {
            Ok(bytes @ 1..) => {
                self.output.iter_mut().for_each(|output| output.advance(bytes));
                self.note_transfer(Counter::BytesWritten, bytes, tally);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.socket.note_blocked();
                self.output.iter_mut().for_each(|output| output.shrink());
            }
            Ok(0) | Err(_) => self.abandon_output(),
        }
    }

    /// Gives back the memory that the connection no longer needs.
    #[inline]
    pub(super) fn end_turn(&mut self, resources: &mut Resources<C::Tag>) -> Next {
        if let Some(output) = self.output.take_if(|output| output.is_empty()) {
            let bytes = output.capacity_bytes();
            resources.outputs.give(output, bytes);
        }
        let unsent_bytes = self.output.as_ref().map_or(0, |output| output.memory_bytes())
            + self.socket.unflushed_bytes();
        self.output_memory.set(unsent_bytes);
        let is_between_messages = self.codec.awaited_bytes() == 0;
        self.input.release(is_between_messages, !self.pipeline.is_empty(), &mut resources.inputs);

        if is_between_messages && self.pipeline.is_empty() && self.socket.is_exhausted() {
            self.input.lease().note_idle();
            self.output_memory.lease().note_idle();
        }

        let holds_shared =
            self.input.lease().holds_shared() || self.output_memory.lease().holds_shared();
        self.may_stall = holds_shared && self.waits_for_client();

        let has_progressed = std::mem::take(&mut self.has_progressed);
        let has_work = !self.needs_input
            || self.wants_input() && !self.socket.is_exhausted()
            || self.pipeline.has_backlog()
            || unsent_bytes > 0 && !self.socket.is_blocked();
        if self.needs_input && !self.wants_input() && self.pipeline.is_empty() && unsent_bytes == 0
        {
            Next::Close
        } else if has_progressed && has_work {
            Next::Turn
        } else {
            Next::Sleep
        }
    }

    /// Whether the connection can get no further until the client sends or reads.
    #[inline]
    fn waits_for_client(&self) -> bool {
        self.socket.is_blocked() || self.pipeline.is_empty() && self.socket.is_exhausted()
    }

    /// Whether the client could be keeping shared memory from others.
    #[inline]
    pub(super) fn may_stall(&self) -> bool {
        self.may_stall
    }

    /// Disconnects a client that has stalled. Call it once in each [`Stall::CHECK_INTERVAL`] while
    /// the connection [may stall](Self::may_stall).
    pub(super) fn check_stall(&mut self, tally: &Tally) {
        let leases = [self.input.lease(), self.output_memory.lease()];
        if leases.map(|lease| lease.is_wanted() | lease.holds_overdrawn()) == [false; 2] {
            return;
        }
        if self.stall.strike() {
            tally.add(Counter::SlowKicks, 1);
            self.disconnect();
        }
        // The kernel reports a socket as writable only once a third of its buffer is free, which
        // would make a slow reader look stalled. A write of a plain socket finds any room.
        self.socket.waker().wake_by_ref();
    }

    /// Disconnects a client that has been silent for `limit`, or for too long before its greeting.
    pub(super) fn check_silence(&mut self, limit: Option<Duration>, now: Instant, tally: &Tally) {
        let greeting = self.codec.is_stranger().then_some(GREETING_PATIENCE);
        if !self.waits_for_client() || self.is_client_gone {
            self.silent_since = None;
        } else if let Some(limit) = limit.into_iter().chain(greeting).min()
            && now - *self.silent_since.get_or_insert(now) >= limit
        {
            tally.add(Counter::IdleKicks, 1);
            self.disconnect();
        }
    }

    /// Ends the connection, once the writes that have arrived whole are carried out.
    #[cold]
    fn disconnect(&mut self) {
        (self.has_input_ended, self.may_stall) = (true, false);
        self.input.lease().stop_waiting();
        self.abandon_output();
        self.socket.shut_down(Shutdown::Both);
    }

    #[cold]
    fn abandon_output(&mut self) {
        (self.is_client_gone, self.has_progressed, self.output) = (true, true, None);
        self.output_memory.set(0);
        self.socket.abandon_output();
    }
}
