//! What a driver has in hand: the requests, and their way through each device's queue.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::task::Waker;

use slab::Slab;

use super::split_position;
use crate::patience::Patience;
use crate::queue::{Completion, DEPTH, Kind, Operation, Queue};
use crate::remote::Reply;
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
    pub(super) patience: Patience,
    pub(super) completions: Vec<Completion>,
    pub(super) wake_ups: Vec<WakeUp>,
}

/// The way to one device. A slow one holds up no other.
pub(super) struct Port {
    pub(super) queue: Box<dyn Queue>,
    pub(super) alignment: usize,
    pub(super) is_writable: bool,
    pub(super) waiting: VecDeque<usize>,
    pub(super) in_flight: usize,
}

pub(super) struct Request {
    pub(super) position: u64,
    pub(super) memory: Memory,
    pub(super) transferred: usize,
    pub(super) waiter: Waiter,
}

pub(super) enum Memory {
    Into(Buffer),
    From(Arc<Buffer>),
    DurablyFrom(Arc<Buffer>),
    None(Kind, usize),
}

pub(super) enum Waiter {
    Task(Waker),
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
        let token = self.requests.insert(Request { position, memory, transferred: 0, waiter });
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
            let Request { position, memory, transferred, waiter } = &self.requests[token];
            let unwanted = match waiter {
                Waiter::Thread(reply) => reply.is_closed(),
                other => matches!(other, Waiter::Gone),
            };
            if unwanted {
                self.requests.remove(token);
                continue;
            }
            let (kind, start, len) = memory.parts();
            let start = if start.is_null() { start } else { start.wrapping_add(*transferred) };
            let (offset, len) =
                (split_position(*position).1 + *transferred as u64, len - transferred);
            // SAFETY: the request keeps its buffer, untouched, until `complete` sees the token;
            // a shared buffer is only read; and the loop's condition bounds the depth.
            unsafe { port.queue.push(Operation { token, kind, offset, start, len }) };
            port.in_flight += 1;
            self.in_flight += 1;
            self.reads_in_flight += usize::from(kind == Kind::Read);
        }
    }

    fn complete(&mut self, token: usize, result: io::Result<usize>) {
        let request = &mut self.requests[token];
        let (kind, _, len) = request.memory.parts();
        let remaining = len - request.transferred;
        let alignment = self.ports[split_position(request.position).0].alignment;
        self.reads_in_flight -= usize::from(kind == Kind::Read);
        self.patience.completed();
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
            Err(error) if error.kind() == ErrorKind::Interrupted => {
                return self.queue_up(token);
            }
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
            Waiter::Thread(reply) => {
                let buffer = self.requests.remove(token).memory.into_buffer();
                self.wake_ups.push(WakeUp::Thread(reply, result.map(|()| buffer)));
            }
            Waiter::Gone | Waiter::Finished(_) => drop(self.requests.remove(token)),
        }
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
