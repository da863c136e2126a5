//! uDepot's own protocol: one connection's requests, which start in order and are answered as they
//! finish.
//!
//! A client may have a window of requests unanswered. One more is refused at once, and not left in
//! the socket, so the time that a request waits is bounded whatever the load.

use std::collections::VecDeque;
use std::task::{Context, Poll};

use bytes::BytesMut;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use udepot_core::{Durability, MAX_RECORD_VALUE_BYTES};
use udepot_proto::command::{Code, Command, Fault, Reply, Request, Welcome};
use udepot_proto::native::{
    Frame, HEADER_BYTES, MAX_BODY_BYTES, MAX_HELLO_BYTES, decode_request, encode_answer,
};

use crate::auth::Need;
use crate::command::{Answer, Caller, Data, LEAST_READ_BYTES, Needs, expect, least_bytes, weight};
use crate::connection::{Conversation, RESTING_REQUESTS};
use crate::counters::Counter;
use crate::output::Output;
use crate::tickets::{Queue, Ticket};

/// The most requests that wait or run, and the most of those that run.
const WINDOW: usize = 1024;
const MAX_RUNNING: usize = 128;
/// No request is read while this many answers wait for the output.
const MAX_FINISHED: usize = 128;
/// Nor once requests come to this much, and no read starts that would take values beyond it.
const MAX_BYTES: usize = 4 << 20;

struct Job {
    id: u64,
    request: Request,
    /// What the request takes, with this.
    input_bytes: usize,
    /// While it waits, the least memory that it can start with. Then what it may read, or has.
    value_bytes: usize,
}

impl Job {
    /// Its reply's length is not known beforehand.
    #[inline]
    fn is_open_ended(&self) -> bool {
        matches!(self.request.command, Command::Get { .. } | Command::Invoke { .. })
    }

    /// Such a put takes its place among the writes only when its last chunk is written.
    #[inline]
    fn is_upload(&self) -> bool {
        matches!(&self.request.command, Command::Put { value, .. } if value.len() > MAX_RECORD_VALUE_BYTES)
    }
}

struct Session<'a, S, F> {
    caller: &'a Caller,
    run: u64,
    start: S,
    waiting: VecDeque<Job>,
    ready: Queue<Job>,
    running: FuturesUnordered<F>,
    finished: VecDeque<(Job, Answer)>,
    /// Whether no request has come yet.
    is_new: bool,
    is_welcome: bool,
    is_finished: bool,
    /// Whether a put of a large value runs, which no later write may overtake.
    is_uploading: bool,
    awaited_bytes: usize,
    input_bytes: usize,
    value_bytes: usize,
    expected_bytes: usize,
}

/// `run` is the server's, for the welcome.
pub(crate) fn conversation(caller: &Caller, run: u64) -> impl Conversation {
    let start = move |ticket: Ticket<Job>| async move {
        let job = ticket.trade();
        let outcome = caller.call(&job.request, job.value_bytes).await;
        (job, outcome)
    };
    Session {
        caller,
        run,
        start,
        waiting: VecDeque::new(),
        ready: Queue::new(),
        running: FuturesUnordered::new(),
        finished: VecDeque::new(),
        is_new: true,
        is_welcome: caller.pass.allows(Need::Token),
        is_finished: false,
        is_uploading: false,
        awaited_bytes: 0,
        input_bytes: 0,
        value_bytes: 0,
        expected_bytes: LEAST_READ_BYTES,
    }
}

/// What a client over the connection limit is told.
pub(crate) fn rejection() -> BytesMut {
    let (mut frame, fault) =
        (BytesMut::new(), Fault::new(Code::Overloaded, "the server has too many connections"));
    _ = encode_answer::<Data>(0, Err(fault), &mut frame);
    frame
}

impl<S: FnMut(Ticket<Job>) -> F, F> Session<'_, S, F> {
    /// Answers with no command.
    fn settle(&mut self, id: u64, answer: Answer) {
        let request = Request { pool: Default::default(), command: Command::Ping };
        let answer = answer.map_err(|fault| self.caller.count(fault));
        self.finished.push_back((Job { id, request, input_bytes: 0, value_bytes: 0 }, answer));
    }

    /// Judges the first request, if that is a `Hello` or should have been.
    #[cold]
    fn greet(&mut self, request: &Result<Request, Fault>) -> Answer {
        let Caller { pass, executor, .. } = self.caller;
        if let Ok(Request { command: Command::Hello { token }, .. }) = request {
            self.is_welcome = pass.show(token);
            executor.tally().add(Counter::Logins, (!token.is_empty()).into());
        }
        executor.tally().add(Counter::FailedLogins, (!self.is_welcome).into());
        self.is_finished = !self.is_welcome;
        pass.check(Need::Token)?;
        let is_sync = executor.durability() == Durability::Sync;
        Ok(Reply::Welcome(Welcome { window: WINDOW as u32, run: self.run, is_sync }))
    }

    #[inline]
    fn next_to_start(&self) -> Option<&Job> {
        let is_ordered = |command| {
            matches!(command, &Command::Put { .. } | &Command::Delete { .. } | &Command::Apply(_))
        };
        let job = self.waiting.front().filter(|_| self.running.len() < MAX_RUNNING)?;
        (!self.is_uploading || !is_ordered(&job.request.command)).then_some(job)
    }

    #[inline]
    fn start_waiting(&mut self, affords: &mut impl FnMut(usize) -> bool) {
        while let Some(job) = self.next_to_start() {
            let expected = if job.is_open_ended() { self.expected_bytes } else { 0 };
            let bytes = job.value_bytes.max(expected);
            let total = self.value_bytes + bytes;
            if bytes > 0 && (total > MAX_BYTES || !affords(total)) {
                return;
            }
            self.start_oldest(bytes);
        }
    }

    #[inline]
    fn start_oldest(&mut self, value_bytes: usize) {
        let job = self.waiting.pop_front().expect("it waits");
        self.value_bytes += value_bytes;
        self.is_uploading |= job.is_upload();
        self.running.push((self.start)(self.ready.push(Job { value_bytes, ..job })));
    }

    #[inline]
    fn finish(&mut self, mut job: Job, outcome: Result<Answer, Needs>) {
        self.value_bytes -= job.value_bytes;
        self.is_uploading &= !job.is_upload();
        job.value_bytes = match &outcome {
            Ok(Ok(Reply::Value(_, data) | Reply::Data(data))) => weight(data.as_ref().len()),
            Ok(Ok(Reply::Entries(_) | Reply::Pools(..))) => job.value_bytes,
            Ok(_) => 0,
            &Err(Needs(bytes)) => bytes,
        };
        if job.is_open_ended() {
            self.expected_bytes = expect(self.expected_bytes, job.value_bytes.min(MAX_BYTES));
        }
        match outcome {
            Ok(answer) => {
                self.value_bytes += job.value_bytes;
                self.finished.push_back((job, answer));
            }
            Err(_) => self.waiting.push_front(job),
        }
    }
}

impl<S, F> Conversation for Session<'_, S, F>
where
    S: FnMut(Ticket<Job>) -> F,
    F: Future<Output = (Job, Result<Answer, Needs>)>,
{
    const LONGEST_LINE_BYTES: usize = HEADER_BYTES;

    fn admit(
        &mut self,
        input: &mut BytesMut,
        mut affords: impl FnMut(usize) -> bool,
    ) -> Option<usize> {
        self.awaited_bytes = 0;
        if self.is_finished || input.is_empty() {
            return None;
        }
        let bytes = match Frame::measure(
            input,
            if self.is_welcome { MAX_BODY_BYTES } else { MAX_HELLO_BYTES },
        ) {
            Ok(bytes) => bytes,
            Err((id, fault)) => {
                self.is_finished = true;
                self.settle(id, Err(fault));
                return None;
            }
        };
        if input.len() < bytes {
            self.awaited_bytes = bytes;
            return None;
        }
        let frame = Frame::take(input, bytes);
        let (id, is_first) = (frame.id, std::mem::take(&mut self.is_new));
        if self.waiting.len() + self.running.len() >= WINDOW {
            self.settle(id, Err(Fault::new(Code::Overloaded, "the window is full")));
            return Some(bytes);
        }
        match decode_request(frame) {
            first
                if is_first
                    && (!self.is_welcome
                        || matches!(first, Ok(Request { command: Command::Hello { .. }, .. }))) =>
            {
                let answer = self.greet(&first);
                self.settle(id, answer);
            }
            Ok(request) => {
                // A batch has been copied, into more than it came in.
                let kept = if let Command::Apply(batch) = &request.command {
                    2 * batch.bytes()
                } else {
                    bytes
                };
                let (input_bytes, value_bytes) =
                    (kept + size_of::<Job>(), least_bytes(&request.command));
                self.input_bytes += input_bytes;
                self.waiting.push_back(Job { id, request, input_bytes, value_bytes });
                self.start_waiting(&mut affords);
            }
            Err(fault) => self.settle(id, Err(fault)),
        }
        Some(bytes)
    }

    fn poll(&mut self, context: &mut Context<'_>, mut affords: impl FnMut(usize) -> bool) {
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) {
            self.start_waiting(&mut affords);
            while let Poll::Ready(Some((job, outcome))) = self.running.poll_next_unpin(context) {
                has_moved |= outcome.is_err() || job.is_upload();
                self.finish(job, outcome);
            }
        }
    }

    fn answer(&mut self, output: &mut Output) -> bool {
        let Some((job, answer)) = self.finished.pop_front() else { return false };
        self.input_bytes -= job.input_bytes;
        self.value_bytes -= job.value_bytes;
        if matches!(answer, Ok(Reply::Entries(_) | Reply::Pools(..) | Reply::Applied(_))) {
            // These can be long, and count as values only in a buffer of their own.
            let mut frame = BytesMut::new();
            _ = encode_answer(job.id, answer, &mut frame);
            output.push_bytes(frame);
        } else if let Some(data) = encode_answer(job.id, answer, output.text()) {
            output.push_bytes(data);
        }
        true
    }

    fn awaited_bytes(&self) -> usize {
        self.awaited_bytes
    }

    fn input_bytes(&self) -> usize {
        self.input_bytes
    }

    fn value_bytes(&self) -> usize {
        self.value_bytes
    }

    fn wanted_bytes(&self) -> Option<usize> {
        self.next_to_start().filter(|_| self.value_bytes == 0).map(|job| job.value_bytes)
    }

    fn grant(&mut self, bytes: usize) {
        self.start_oldest(bytes);
    }

    /// A read that has not been answered may as well happen later.
    fn shed(&mut self) -> usize {
        let mut kept = 0;
        for (mut job, answer) in std::mem::take(&mut self.finished) {
            if matches!(
                (&job.request.command, &answer),
                (Command::Get { .. }, Ok(Reply::Value(..)))
            ) {
                self.value_bytes -= job.value_bytes;
                job.value_bytes = job.value_bytes.max(LEAST_READ_BYTES);
                self.waiting.push_front(job);
            } else {
                kept += job.value_bytes;
                self.finished.push_back((job, answer));
            }
        }
        kept
    }

    fn rest(&mut self) {
        self.waiting.shrink_to(RESTING_REQUESTS);
        self.ready.shrink_to(RESTING_REQUESTS);
        self.finished.shrink_to(RESTING_REQUESTS);
    }

    fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty() && self.finished.is_empty()
    }

    fn has_room(&self) -> bool {
        self.finished.len() < MAX_FINISHED && self.input_bytes < MAX_BYTES
    }

    fn has_writes(&self) -> bool {
        false
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }

    fn is_stranger(&self) -> bool {
        !self.is_welcome
    }
}
