//! Reads that other threads queue for a driver.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst, fence};

use crossbeam_queue::SegQueue;
use futures_util::FutureExt;
use futures_util::task::AtomicWaker;

use crate::Buffer;

pub(crate) type Reply = oneshot::Sender<io::Result<Buffer>>;

/// A way to reach a [`Driver`](crate::Driver) from any thread.
#[derive(Clone, Default)]
pub struct Remote(Arc<Inbox>);

#[derive(Default)]
struct Inbox {
    reads: SegQueue<(u64, Buffer, Reply)>,
    waker: AtomicWaker,
    closed: AtomicBool,
}

impl Remote {
    /// Queues a read for the driver's thread. The future may be dropped at any point.
    pub fn read(
        &self,
        offset: u64,
        len: usize,
    ) -> impl Future<Output = io::Result<Buffer>> + Unpin + use<> {
        let (reply, result) = oneshot::channel();
        self.0.reads.push((offset, Buffer::new(len), reply));
        fence(SeqCst);
        if self.0.closed.load(SeqCst) {
            self.close();
        }
        self.wake();
        let stopped = |_| Err(io::Error::other("the I/O thread has stopped"));
        result.into_future().map(move |result| result.unwrap_or_else(stopped))
    }

    /// Wakes the task that turns the driver.
    pub fn wake(&self) {
        self.0.waker.wake();
    }

    pub(crate) fn register(&self, waker: &std::task::Waker) {
        self.0.waker.register(waker);
    }

    pub(crate) fn pop(&self) -> Option<(u64, Buffer, Reply)> {
        // Popping from an empty queue takes a fence, and every turn of a driver comes here.
        if self.0.reads.is_empty() { None } else { self.0.reads.pop() }
    }

    /// Fails every read that is queued now or later.
    pub(crate) fn close(&self) {
        self.0.closed.store(true, SeqCst);
        fence(SeqCst);
        while self.pop().is_some() {}
    }
}
