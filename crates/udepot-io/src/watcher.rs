//! Turns a doorbell into wake-ups, for executors whose reactor cannot watch it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Waker;
use std::thread::JoinHandle;

use futures_util::task::AtomicWaker;

use crate::Doorbell;

/// A thread that wakes a task whenever a doorbell rings. It does no I/O itself.
pub struct Watcher {
    doorbell: Doorbell,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    waker: AtomicWaker,
    stop: AtomicBool,
}

impl Watcher {
    /// Starts watching, until the watcher is dropped.
    pub fn new(doorbell: Doorbell) -> io::Result<Self> {
        let shared = Arc::<Shared>::default();
        let (bell, state) = (doorbell.clone(), shared.clone());
        let thread =
            std::thread::Builder::new().name("udepot-watcher".into()).spawn(move || {
                while !state.stop.load(SeqCst) {
                    bell.wait(None);
                    state.waker.wake();
                }
            })?;
        Ok(Self { doorbell, shared, thread: Some(thread) })
    }

    /// Has `waker` woken at the next ring. Call it before the driver's turn, or a ring is missed.
    pub fn register(&self, waker: &Waker) {
        self.shared.waker.register(waker);
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.shared.stop.store(true, SeqCst);
        self.doorbell.ring();
        self.thread.take().map(JoinHandle::join);
    }
}
