//! The per-thread driver: futures on one side, a back end's queue on the other.
//!
//! A request only joins a list and wakes the task that turns the driver. That task runs after the
//! others that were ready, so one system call submits up to [`BATCH`] that they asked for.
//!
//! The driver owns each buffer until the kernel is done with it, whatever becomes of the future.

mod bypass;
mod read_queue;
mod state;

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
use crate::queue::Kind;
use crate::{Buffer, Device, Doorbell, Remote};
use bypass::Bypass;
pub use read_queue::{ReadQueue, TaggedRead};
use state::{Memory, Port, Request, State, Waiter, WakeUp};

/// This many waiting requests are submitted at once, so that the device works while more are made.
const BATCH: usize = 64;
const OFFSET_BITS: u32 = 56;

/// Names a byte of one of a driver's devices. On the first, it is the offset itself.
#[inline]
pub fn position(device: usize, offset: u64) -> u64 {
    (device as u64) << OFFSET_BITS | offset
}

/// The device and the offset of a [`position`].
#[inline]
pub fn split_position(position: u64) -> (usize, u64) {
    ((position >> OFFSET_BITS) as usize, position & ((1 << OFFSET_BITS) - 1))
}

/// One thread's access to a device, or to several, by [`position`]. Clones share it.
///
/// Nothing happens unless some task calls [`turn`](Self::turn) whenever it is woken or the
/// [`doorbell`](Self::doorbell) rings; [`block_on`](Self::block_on) does so itself. A request is
/// queued when it is made, and its future may be dropped at any point. Dropping the last clone
/// waits for what is in flight.
#[derive(Clone)]
pub struct Driver(Rc<Inner>);

struct Inner {
    state: RefCell<State>,
    /// The state has it too. This one runs wakers, which the state must not be borrowed for.
    remote: Remote,
}

impl Driver {
    /// A driver for the calling thread.
    pub fn new(device: &Device) -> io::Result<Self> {
        Self::over([device]).map_err(|(_, cause)| cause)
    }

    /// The same, for up to 256 devices. A failure comes with the number of its device.
    pub fn over<'a>(
        devices: impl IntoIterator<Item = &'a Device>,
    ) -> Result<Self, (usize, io::Error)> {
        let doorbell = Doorbell::new().map_err(|cause| (0, cause))?;
        let port = |(number, device): (usize, &Device)| {
            let queue = device.medium.queue(&doorbell).map_err(|cause| (number, cause))?;
            let (alignment, is_writable) = (device.alignment(), device.is_writable);
            Ok(Port {
                queue,
                blocking_calls: device.medium.blocking_calls(),
                bypass: Bypass::default(),
                alignment,
                is_writable,
                waiting: VecDeque::new(),
                in_flight: 0,
            })
        };
        let remote = Remote::default();
        let state = RefCell::new(State {
            ports: devices.into_iter().enumerate().map(port).collect::<Result<_, _>>()?,
            doorbell,
            remote: remote.clone(),
            requests: Slab::new(),
            waiting: 0,
            in_flight: 0,
            reads_in_flight: 0,
            writes_in_flight: 0,
            delayed: Vec::new(),
            has_warned_of_blocking: false,
            read_limit: usize::MAX,
            read_patience: Patience::default(),
            write_patience: Patience::default(),
            completions: Vec::new(),
            wake_ups: Vec::new(),
        });
        Ok(Self(Rc::new(Inner { state, remote })))
    }

    /// Reads exactly `len` bytes.
    #[inline]
    pub fn read(
        &self,
        position: u64,
        len: usize,
    ) -> impl Future<Output = io::Result<Buffer>> + use<> {
        self.request(position, Memory::Into(Buffer::new(len)))
            .map(|result| result.map(Memory::into_buffer))
    }

    /// Writes the whole buffer. It is then safe from the death of the process, but not durable.
    pub fn write(
        &self,
        position: u64,
        buffer: Arc<Buffer>,
    ) -> impl Future<Output = io::Result<()>> + use<> {
        self.request(position, Memory::From(buffer)).map(|result| result.map(drop))
    }

    /// Writes the whole buffer and makes it durable, in one request. It says nothing of other
    /// writes. The device must [have such writes](Device::has_durable_writes).
    pub fn write_durably(
        &self,
        position: u64,
        buffer: Arc<Buffer>,
    ) -> impl Future<Output = io::Result<()>> + use<> {
        self.request(position, Memory::DurablyFrom(buffer)).map(|result| result.map(drop))
    }

    /// Makes every write to one device durable that has completed by now, on any driver.
    pub fn flush(&self, device: usize) -> impl Future<Output = io::Result<()>> + use<> {
        self.order(Kind::Flush, position(device, 0), 0)
    }

    /// Tells a device that [takes the hint](Device::discards) that these bytes are not needed.
    pub fn discard(
        &self,
        position: u64,
        len: usize,
    ) -> impl Future<Output = io::Result<()>> + use<> {
        self.order(Kind::Discard, position, len)
    }

    /// Empties the zone that starts here.
    pub fn reset_zone(&self, position: u64) -> impl Future<Output = io::Result<()>> + use<> {
        self.order(Kind::Reset, position, 0)
    }

    /// Makes the zone that starts here full, so that it no longer counts as open.
    pub fn finish_zone(&self, position: u64) -> impl Future<Output = io::Result<()>> + use<> {
        self.order(Kind::Finish, position, 0)
    }

    fn order(
        &self,
        kind: Kind,
        position: u64,
        len: usize,
    ) -> impl Future<Output = io::Result<()>> + use<> {
        self.request(position, Memory::None(kind, len)).map(|result| result.map(drop))
    }

    /// Has each read go to the device in pieces of at most `bytes`, one after another, so that
    /// other drivers' requests wait for one piece only. The limit is a multiple of every alignment.
    pub fn limit_reads(&self, bytes: Option<usize>) {
        self.0.state.borrow_mut().read_limit = bytes.unwrap_or(usize::MAX);
    }

    /// What [`limit_reads`](Self::limit_reads) has set, or else `usize::MAX`.
    pub fn read_limit(&self) -> usize {
        self.0.state.borrow().read_limit
    }

    /// The handle through which other threads read, and wake this driver's task.
    pub fn remote(&self) -> Remote {
        self.0.remote.clone()
    }

    /// The descriptor that announces completions.
    pub fn doorbell(&self) -> Doorbell {
        self.0.state.borrow().doorbell.clone()
    }

    /// Whether any request is unfinished.
    pub fn is_busy(&self) -> bool {
        let state = self.0.state.borrow();
        state.in_flight + state.waiting + state.delayed.len() > 0
    }

    /// Submits what is queued and delivers what has completed, without blocking. The next
    /// request wakes `waker`. Returns whether anything completed.
    pub fn turn(&self, waker: &Waker) -> bool {
        self.0.remote.register(waker);
        let mut wake_ups = self.0.state.borrow_mut().turn(waker);
        let progress = !wake_ups.is_empty();
        for wake_up in wake_ups.drain(..) {
            match wake_up {
                WakeUp::Task(waker) => waker.wake(),
                WakeUp::Thread(reply, result) => drop(reply.send(result)),
            }
        }
        self.0.state.borrow_mut().wake_ups = wake_ups;
        progress
    }

    /// Whether to turn again without waiting for the doorbell: because a polled device rings
    /// none, or a request is likely to complete within `limit` of its start.
    pub fn is_worth_polling(&self, limit: Duration) -> bool {
        let state = &mut *self.0.state.borrow_mut();
        if state.needs_polling() {
            return true;
        }
        let patience = match state.writes_in_flight {
            0 => &mut state.read_patience,
            _ => &mut state.write_patience,
        };
        // Flushes and durable writes may need kernel threads, which polling would keep from the core.
        state.reads_in_flight + state.writes_in_flight == state.in_flight
            && patience.polls(state.in_flight, limit, Instant::now)
    }

    /// Sleeps until a turn is worth taking. It may return early.
    pub fn wait(&self) {
        self.0.state.borrow_mut().wait();
    }

    pub(crate) fn needs_polling(&self) -> bool {
        self.0.state.borrow().needs_polling()
    }

    pub(crate) fn may_have_completions(&self) -> bool {
        let ports = &mut self.0.state.borrow_mut().ports;
        ports.iter_mut().any(|port| port.in_flight > 0 && port.queue.may_have_completions())
    }

    #[inline]
    fn request(&self, position: u64, memory: Memory) -> Pending {
        let is_refused = !matches!(memory.parts().0, Kind::Read | Kind::Flush)
            && !self.0.state.borrow().ports[split_position(position).0].is_writable;
        let token = if is_refused {
            let waiter = Waiter::Finished(Err(ErrorKind::ReadOnlyFilesystem.into()));
            self.0.state.borrow_mut().requests.insert(Request::new(position, memory, waiter))
        } else {
            self.enqueue(position, memory, Waiter::Task(Waker::noop().clone()))
        };
        Pending { driver: self.clone(), token: Some(token) }
    }

    /// Adds a request to its device's list, and returns its token.
    #[inline]
    fn enqueue(&self, position: u64, memory: Memory, waiter: Waiter) -> usize {
        let (mut state, (port, _)) = (self.0.state.borrow_mut(), split_position(position));
        let is_first = state.waiting == 0;
        let token = state.enqueue(position, memory, waiter);
        if state.ports[port].waiting.len() == BATCH {
            state.submit_waiting(port);
            state.ports[port].queue.submit();
        }
        drop(state);
        if is_first {
            self.0.remote.wake();
        }
        token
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
        let mut state = self.driver.0.state.borrow_mut();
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
        let mut state = self.driver.0.state.borrow_mut();
        let waiter = std::mem::replace(&mut state.requests[token].waiter, Waiter::Gone);
        if matches!(waiter, Waiter::Finished(_)) {
            state.requests.remove(token);
        }
        drop(state);
    }
}
