//! The per-thread driver: futures on one side, a back end's queue on the other.
//!
//! A request only joins a list and wakes the task that turns the driver. That task runs after the
//! others that were ready, so one system call submits up to [`BATCH`] that they asked for.
//!
//! The driver owns each buffer until the kernel is done with it, whatever becomes of the future.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use slab::Slab;

use crate::patience::Patience;
use crate::queue::{Completion, DEPTH, Kind, Operation, Queue};
use crate::remote::Reply;
use crate::{Buffer, Device, Doorbell, Remote};

/// This many waiting requests are submitted at once, so that the device works while more are made.
const BATCH: usize = 64;

/// One thread's access to a device. Clones share it.
///
/// Nothing happens unless some task calls [`turn`](Self::turn) whenever it is woken or the
/// [`doorbell`](Self::doorbell) rings; [`block_on`](Self::block_on) does so itself. A request is
/// queued when it is made, and its future may be dropped at any point. Dropping the last clone
/// waits for what is in flight.
#[derive(Clone)]
pub struct Driver(Rc<RefCell<State>>);

struct State {
    queue: Box<dyn Queue>,
    doorbell: Doorbell,
    remote: Remote,
    alignment: usize,
    requests: Slab<Request>,
    waiting: VecDeque<usize>,
    in_flight: usize,
    reads_in_flight: usize,
    patience: Patience,
    completions: Vec<Completion>,
    wake_ups: Vec<WakeUp>,
}

struct Request {
    offset: u64,
    memory: Memory,
    transferred: usize,
    waiter: Waiter,
}

enum Memory {
    Into(Buffer),
    From(Arc<Buffer>),
    DurablyFrom(Arc<Buffer>),
    None,
}

enum Waiter {
    Task(Waker),
    Thread(Reply),
    Finished(io::Result<()>),
    Gone,
}

/// Wakers run arbitrary code, so they are called once the state is no longer borrowed.
enum WakeUp {
    Task(Waker),
    Thread(Reply, io::Result<Buffer>),
}

impl Driver {
    /// A driver for the calling thread.
    pub fn new(device: &Device) -> io::Result<Self> {
        let doorbell = Doorbell::new()?;
        Ok(Self(Rc::new(RefCell::new(State {
            queue: device.0.queue(&doorbell)?,
            doorbell,
            remote: Remote::default(),
            alignment: device.alignment(),
            requests: Slab::new(),
            waiting: VecDeque::new(),
            in_flight: 0,
            reads_in_flight: 0,
            patience: Patience::default(),
            completions: Vec::new(),
            wake_ups: Vec::new(),
        }))))
    }

    /// Reads exactly `len` bytes.
    #[inline]
    pub fn read(
        &self,
        offset: u64,
        len: usize,
    ) -> impl Future<Output = io::Result<Buffer>> + use<> {
        self.request(offset, Memory::Into(Buffer::new(len)))
            .map(|result| result.map(Memory::into_buffer))
    }

    /// Writes the whole buffer. It is then safe from the death of the process, but not durable.
    pub fn write(
        &self,
        offset: u64,
        buffer: Arc<Buffer>,
    ) -> impl Future<Output = io::Result<()>> + use<> {
        self.request(offset, Memory::From(buffer)).map(|result| result.map(drop))
    }

    /// Writes the whole buffer and makes it durable, in one request. It says nothing of other
    /// writes. The device must [have such writes](Device::has_durable_writes).
    pub fn write_durably(
        &self,
        offset: u64,
        buffer: Arc<Buffer>,
    ) -> impl Future<Output = io::Result<()>> + use<> {
        self.request(offset, Memory::DurablyFrom(buffer)).map(|result| result.map(drop))
    }

    /// Makes every write durable that has completed by now, on any driver of the device.
    pub fn flush(&self) -> impl Future<Output = io::Result<()>> + use<> {
        self.request(0, Memory::None).map(|result| result.map(drop))
    }

    /// The handle through which other threads read, and wake this driver's task.
    pub fn remote(&self) -> Remote {
        self.0.borrow().remote.clone()
    }

    /// The descriptor that announces completions.
    pub fn doorbell(&self) -> Doorbell {
        self.0.borrow().doorbell.clone()
    }

    /// Whether any request is unfinished.
    pub fn is_busy(&self) -> bool {
        let state = self.0.borrow();
        state.in_flight > 0 || !state.waiting.is_empty()
    }

    /// Submits what is queued and delivers what has completed, without blocking. The next
    /// request wakes `waker`. Returns whether anything completed.
    pub fn turn(&self, waker: &Waker) -> bool {
        let remote = self.remote();
        remote.register(waker);
        let mut wake_ups = self.0.borrow_mut().turn(waker);
        let progress = !wake_ups.is_empty();
        for wake_up in wake_ups.drain(..) {
            match wake_up {
                WakeUp::Task(waker) => waker.wake(),
                WakeUp::Thread(reply, result) => drop(reply.send(result)),
            }
        }
        self.0.borrow_mut().wake_ups = wake_ups;
        progress
    }

    /// Whether to turn again without waiting for the doorbell, because a read is likely to
    /// complete within `limit` of its start.
    pub fn is_worth_polling(&self, limit: Duration) -> bool {
        let state = &mut *self.0.borrow_mut();
        // Writes and flushes need kernel threads, which polling would keep from the core.
        state.reads_in_flight == state.in_flight
            && state.patience.polls(state.in_flight, limit, Instant::now)
    }

    /// Sleeps until a turn is worth taking. It may return early.
    pub fn wait(&self) {
        let state = &mut *self.0.borrow_mut();
        state.queue.wait(&state.doorbell);
    }

    pub(crate) fn may_have_completions(&self) -> bool {
        let mut state = self.0.borrow_mut();
        state.in_flight > 0 && state.queue.may_have_completions()
    }

    #[inline]
    fn request(&self, offset: u64, memory: Memory) -> Pending {
        let mut state = self.0.borrow_mut();
        let first = state.waiting.is_empty().then(|| state.remote.clone());
        let token = state.enqueue(offset, memory, Waiter::Task(Waker::noop().clone()));
        if state.waiting.len() == BATCH {
            state.submit_waiting();
            state.queue.submit();
        }
        drop(state);
        first.inspect(Remote::wake);
        Pending { driver: self.clone(), token: Some(token) }
    }
}

impl Memory {
    fn into_buffer(self) -> Buffer {
        let Self::Into(buffer) = self else { unreachable!("only a read yields a buffer") };
        buffer
    }

    fn parts(&self) -> (Kind, *mut u8, usize) {
        match self {
            Self::Into(buffer) => (Kind::Read, buffer.start(), buffer.byte_count()),
            Self::From(buffer) => (Kind::Write, buffer.start(), buffer.byte_count()),
            Self::DurablyFrom(buffer) => (Kind::DurableWrite, buffer.start(), buffer.byte_count()),
            Self::None => (Kind::Flush, std::ptr::null_mut(), 0),
        }
    }
}

impl State {
    #[inline]
    fn enqueue(&mut self, offset: u64, memory: Memory, waiter: Waiter) -> usize {
        let token = self.requests.insert(Request { offset, memory, transferred: 0, waiter });
        self.waiting.push_back(token);
        token
    }

    fn turn(&mut self, waker: &Waker) -> Vec<WakeUp> {
        while let Some((offset, buffer, reply)) = self.remote.pop() {
            self.enqueue(offset, Memory::Into(buffer), Waiter::Thread(reply));
        }
        let mut completions = std::mem::take(&mut self.completions);
        loop {
            self.submit_waiting();
            self.queue.turn(waker, &mut completions);
            self.in_flight -= completions.len();
            completions.drain(..).for_each(|(token, result)| self.complete(token, result));
            if self.waiting.is_empty() || self.in_flight == DEPTH {
                break;
            }
        }
        self.completions = completions;
        std::mem::take(&mut self.wake_ups)
    }

    fn submit_waiting(&mut self) {
        while self.in_flight < DEPTH
            && let Some(token) = self.waiting.pop_front()
        {
            let Request { offset, memory, transferred, waiter } = &self.requests[token];
            let unwanted = match waiter {
                Waiter::Thread(reply) => reply.is_closed(),
                other => matches!(other, Waiter::Gone),
            };
            if unwanted {
                self.requests.remove(token);
                continue;
            }
            let (kind, start, len) = memory.parts();
            let (start, len) = (start.wrapping_add(*transferred), len - transferred);
            let offset = offset + *transferred as u64;
            // SAFETY: the request keeps its buffer, untouched, until `complete` sees the token;
            // a shared buffer is only read; and the loop's condition bounds the depth.
            unsafe { self.queue.push(Operation { token, kind, offset, start, len }) };
            self.in_flight += 1;
            self.reads_in_flight += usize::from(kind == Kind::Read);
        }
    }

    fn complete(&mut self, token: usize, result: io::Result<usize>) {
        let request = &mut self.requests[token];
        let (kind, _, len) = request.memory.parts();
        let remaining = len - request.transferred;
        self.reads_in_flight -= usize::from(kind == Kind::Read);
        self.patience.completed();
        let result = match result {
            Ok(bytes) if bytes == remaining => Ok(()),
            // The rest of a short transfer either goes through or gives the real error.
            Ok(bytes) if bytes >= self.alignment => {
                request.transferred += bytes - bytes % self.alignment;
                return self.waiting.push_back(token);
            }
            Ok(bytes) => Err(io::Error::new(
                ErrorKind::UnexpectedEof,
                format!("the device moved {bytes} of {remaining} bytes"),
            )),
            Err(error) if error.kind() == ErrorKind::Interrupted => {
                return self.waiting.push_back(token);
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
            self.queue.turn(Waker::noop(), &mut self.completions);
            self.in_flight -= self.completions.drain(..).count();
            if self.in_flight > 0 {
                self.queue.wait(&self.doorbell);
            }
        }
    }
}

struct Pending {
    driver: Driver,
    /// `None` once the result has been taken.
    token: Option<usize>,
}

impl Future for Pending {
    type Output = io::Result<Memory>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let token = self.token.expect("not polled after completion");
        let mut state = self.driver.0.borrow_mut();
        if let Waiter::Task(waker) = &mut state.requests[token].waiter {
            waker.clone_from(context.waker());
            return Poll::Pending;
        }
        let Request { memory, waiter: Waiter::Finished(result), .. } = state.requests.remove(token)
        else {
            unreachable!("a task's request waits or has finished");
        };
        drop(state);
        self.token = None;
        Poll::Ready(result.map(|()| memory))
    }
}

impl Drop for Pending {
    #[inline]
    fn drop(&mut self) {
        let Some(token) = self.token else { return };
        let mut state = self.driver.0.borrow_mut();
        let waiter = std::mem::replace(&mut state.requests[token].waiter, Waiter::Gone);
        if matches!(waiter, Waiter::Finished(_)) {
            state.requests.remove(token);
        }
        drop(state);
    }
}
