//! What a driver has in hand: the requests, and their way through each device's queue.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use slab::Slab;

use super::bypass::Bypass;
use super::read_queue::Completed;
use super::split_position;
use crate::fork::{self, Forks};
use crate::patience::Patience;
use crate::queue::{Completion, DEPTH, Kind, Operation, Perform, Queue};
use crate::remote::Reply;
use crate::retry::{self, IMMEDIATE_RETRIES};
use crate::{Buffer, Doorbell, Remote};

pub(super) struct State {
    pub(super) ports: Vec<Port>,
    pub(super) doorbell: Doorbell,
    pub(super) remote: Remote,
    pub(super) requests: Slab<Request>,
    /// Those of all ports.
    pub(super) waiting: usize,
    pub(super) in_flight: usize,
    pub(super) reads_in_flight: usize,
    /// The writes in flight that need not become durable.
    pub(super) writes_in_flight: usize,
    /// The requests that have failed, each with the time of its next try.
    pub(super) delayed: Vec<(Instant, usize)>,
    pub(super) has_warned_of_blocking: bool,
    pub(super) read_limit: usize,
    /// A device with slow writes may still have reads that are worth polling for.
    pub(super) read_patience: Patience,
    pub(super) write_patience: Patience,
    pub(super) completions: Vec<Completion>,
    pub(super) wake_ups: Vec<WakeUp>,
}

/// The way to one device. A slow one holds up no other.
pub(super) struct Port {
    pub(super) queue: Box<dyn Queue>,
    pub(super) blocking_calls: Option<Arc<dyn Perform>>,
    pub(super) bypass: Bypass,
    pub(super) alignment: usize,
    pub(super) is_writable: bool,
    pub(super) waiting: VecDeque<usize>,
    pub(super) in_flight: usize,
}

pub(super) struct Request {
    position: u64,
    pub(super) memory: Memory,
    transferred: usize,
    retries: u8,
    /// As of its last submission.
    forks: Forks,
    pub(super) waiter: Waiter,
}

impl Request {
    #[inline]
    pub(super) fn new(position: u64, memory: Memory, waiter: Waiter) -> Self {
        Self { position, memory, transferred: 0, retries: 0, forks: Forks::default(), waiter }
    }

    /// The part that is left to do.
    #[inline]
    fn rest(&self, token: usize) -> Operation {
        let (kind, start, len) = self.memory.parts();
        let start = if start.is_null() { start } else { start.wrapping_add(self.transferred) };
        let offset = split_position(self.position).1 + self.transferred as u64;
        Operation { token, kind, offset, start, len: len - self.transferred }
    }
}

pub(super) enum Memory {
    Into(Buffer),
    From(Arc<Buffer>),
    DurablyFrom(Arc<Buffer>),
    None(Kind, usize),
}

pub(super) enum Waiter {
    Task(Waker),
    Queue(Rc<Completed>, usize),
    Thread(Reply),
    Finished(io::Result<()>),
    Gone,
}

/// Wakers run arbitrary code, so they are called once the state is no longer borrowed.
pub(super) enum WakeUp {
    Task(Waker),
    Thread(Reply, io::Result<Buffer>),
}

impl Memory {
    pub(super) fn into_buffer(self) -> Buffer {
        let Self::Into(buffer) = self else { unreachable!("only a read yields a buffer") };
        buffer
    }

    pub(super) fn parts(&self) -> (Kind, *mut u8, usize) {
        match self {
            Self::Into(buffer) => (Kind::Read, buffer.start(), buffer.byte_count()),
            Self::From(buffer) => (Kind::Write, buffer.start(), buffer.byte_count()),
            Self::DurablyFrom(buffer) => (Kind::DurableWrite, buffer.start(), buffer.byte_count()),
            &Self::None(kind, len) => (kind, std::ptr::null_mut(), len),
        }
    }
}

impl State {
    #[inline]
    pub(super) fn enqueue(&mut self, position: u64, memory: Memory, waiter: Waiter) -> usize {
        let token = self.requests.insert(Request::new(position, memory, waiter));
        self.queue_up(token);
        token
    }

    #[inline]
    fn queue_up(&mut self, token: usize) {
        self.ports[split_position(self.requests[token].position).0].waiting.push_back(token);
        self.waiting += 1;
    }

    pub(super) fn needs_polling(&self) -> bool {
        self.ports.iter().any(|port| port.in_flight > 0 && port.queue.needs_polling())
    }

    pub(super) fn wait(&mut self) {
        if self.needs_polling() {
            return std::thread::yield_now();
        }
        let busy = self.ports.iter().position(|port| port.in_flight > 0);
        self.ports[busy.unwrap_or(0)].queue.wait(&self.doorbell);
    }

    pub(super) fn turn(&mut self, waker: &Waker) -> Vec<WakeUp> {
        while let Some((position, buffer, reply)) = self.remote.pop() {
            self.enqueue(position, Memory::Into(buffer), Waiter::Thread(reply));
        }
        if !self.delayed.is_empty() {
            let now = Instant::now();
            let due: Vec<_> = self.delayed.extract_if(.., |(time, _)| *time <= now).collect();
            due.into_iter().for_each(|(_, token)| self.queue_up(token));
        }
        let mut completions = std::mem::take(&mut self.completions);
        for number in 0..self.ports.len() {
            loop {
                self.submit_waiting(number);
                self.reap(number, waker, &mut completions);
                completions.drain(..).for_each(|(token, result)| self.complete(token, result));
                let port = &self.ports[number];
                if port.waiting.is_empty() || port.in_flight == DEPTH {
                    break;
                }
            }
        }
        self.completions = completions;
        std::mem::take(&mut self.wake_ups)
    }

    fn reap(&mut self, port: usize, waker: &Waker, completions: &mut Vec<Completion>) {
        let port = &mut self.ports[port];
        if port.in_flight > 0 {
            port.queue.turn(waker, completions);
            completions.append(&mut port.bypass.completions);
            port.in_flight -= completions.len();
            self.in_flight -= completions.len();
        }
    }

    pub(super) fn submit_waiting(&mut self, port: usize) {
        let port = &mut self.ports[port];
        while port.in_flight < DEPTH
            && let Some(token) = port.waiting.pop_front()
        {
            self.waiting -= 1;
            let request = &mut self.requests[token];
            let unwanted = match &request.waiter {
                Waiter::Thread(reply) => reply.is_closed(),
                other => matches!(other, Waiter::Gone),
            };
            if unwanted {
                self.requests.remove(token);
                continue;
            }
            let mut operation = request.rest(token);
            // The rest of a piece follows as that of any short transfer does.
            if matches!(request.memory, Memory::Into(_)) {
                operation.len = operation.len.min(self.read_limit);
            }
            request.forks = Forks::now();
            if !port.bypass.takes(operation) {
                // SAFETY: the request keeps its buffer, untouched, until `complete` sees the token;
                // a shared buffer is only read; and the loop's condition bounds the depth.
                unsafe { port.queue.push(operation) };
            }
            port.in_flight += 1;
            self.in_flight += 1;
            self.reads_in_flight += usize::from(operation.kind == Kind::Read);
            self.writes_in_flight += usize::from(operation.kind == Kind::Write);
        }
    }

    fn complete(&mut self, token: usize, mut result: io::Result<usize>) {
        let request = &self.requests[token];
        let Operation { kind, len: remaining, .. } = request.rest(token);
        let port = &self.ports[split_position(request.position).0];
        let alignment = port.alignment;
        self.reads_in_flight -= usize::from(kind == Kind::Read);
        self.writes_in_flight -= usize::from(kind == Kind::Write);
        self.read_patience.completed();
        self.write_patience.completed();
        let may_be_lost =
            kind == Kind::Read && request.forks.has_overlapped() && port.blocking_calls.is_some();
        if may_be_lost || result.is_err() {
            let Some(last) = self.retry(token, result) else { return };
            result = last;
        }
        let request = &mut self.requests[token];
        let result = match result {
            Ok(bytes) if bytes == remaining => Ok(()),
            // The rest of a short transfer either goes through or gives the real error.
            Ok(bytes) if bytes >= alignment => {
                request.transferred += bytes - bytes % alignment;
                return self.queue_up(token);
            }
            Ok(bytes) => Err(io::Error::new(
                ErrorKind::UnexpectedEof,
                format!("the device moved {bytes} of {remaining} bytes"),
            )),
            Err(error) => Err(error),
        };
        match std::mem::replace(&mut request.waiter, Waiter::Gone) {
            Waiter::Task(waker) => {
                // What a device wrote is in no cache, and here the misses of a batch overlap.
                if let Memory::Into(buffer) = &request.memory {
                    buffer.prefetch();
                }
                request.waiter = Waiter::Finished(result);
                self.wake_ups.push(WakeUp::Task(waker));
            }
            Waiter::Queue(completed, tag) => {
                let buffer = self.requests.remove(token).memory.into_buffer();
                buffer.prefetch();
                let waker = completed.push((tag, result.map(|()| buffer)));
                self.wake_ups.extend(waker.map(WakeUp::Task));
            }
            Waiter::Thread(reply) => {
                let buffer = self.requests.remove(token).memory.into_buffer();
                self.wake_ups.push(WakeUp::Thread(reply, result.map(|()| buffer)));
            }
            Waiter::Gone | Waiter::Finished(_) => drop(self.requests.remove(token)),
        }
    }

    /// Deals with a failure, or with a read that a fork has overlapped. Returns the result that
    /// counts, or `None` if the request will be submitted again.
    #[cold]
    fn retry(&mut self, token: usize, mut result: io::Result<usize>) -> Option<io::Result<usize>> {
        let request = &mut self.requests[token];
        let (operation, retries) = (request.rest(token), request.retries);
        request.retries = retries.saturating_add(1);
        let needs_blocking = match &result {
            // A program that forks all the time could overlap every try.
            Ok(_) => retries >= IMMEDIATE_RETRIES,
            Err(error) if retry::delay(operation.kind, error, retries).is_none() => false,
            Err(error) => retry::needs_blocking(error, retries),
        };
        let port = &mut self.ports[split_position(request.position).0];
        if let Some(calls) = port.blocking_calls.as_deref().filter(|_| needs_blocking) {
            if result.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ECANCELED)) {
                port.bypass.note_cancellation(operation.kind);
            }
            if let Err(error) = &result
                && !std::mem::replace(&mut self.has_warned_of_blocking, true)
            {
                tracing::warn!(
                    "the kernel refuses asynchronous I/O ({error}), so this thread uses slower \
                     blocking calls meanwhile: raise any limit on threads or processes"
                );
            }
            // SAFETY: the request keeps its buffer, and the queue is done with it.
            result = unsafe { perform(calls, operation) };
            if result.is_ok() {
                return Some(result);
            }
        }
        let delay = match &result {
            Ok(_) => Some(Duration::ZERO),
            Err(error) => retry::delay(operation.kind, error, retries),
        };
        match delay {
            None => return Some(result),
            Some(Duration::ZERO) => self.queue_up(token),
            Some(delay) => self.delayed.push((Instant::now() + delay, token)),
        }
        None
    }
}

/// # Safety
/// As for [`Perform::perform`].
unsafe fn perform(calls: &dyn Perform, operation: Operation) -> io::Result<usize> {
    // SAFETY: the caller vouches for the operation's memory, and `read_safely` for any other.
    unsafe {
        if operation.kind != Kind::Read {
            return calls.perform(operation);
        }
        let into = std::slice::from_raw_parts_mut(operation.start, operation.len);
        fork::read_safely(into, |into| {
            calls.perform(Operation { start: into.as_mut_ptr(), ..operation })
        })
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.remote.close();
        while self.in_flight > 0 {
            (0..self.ports.len()).for_each(|port| self.reap(port, Waker::noop(), &mut Vec::new()));
            if self.in_flight > 0 {
                self.wait();
            }
        }
    }
}
