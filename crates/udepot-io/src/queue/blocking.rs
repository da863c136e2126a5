//! The back end of last resort: ordinary system calls, on threads that start as they are needed.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::task::Waker;
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender, bounded};

use super::{Completion, DEPTH, Kind, Operation, Queue};
use crate::{Doorbell, os};

const MAX_THREADS: usize = 32;

/// What can carry out an operation on the calling thread.
pub(crate) trait Perform: Send + Sync {
    /// Returns how many bytes it dealt with.
    ///
    /// # Safety
    /// The operation's memory must be as [`Queue::push`] demands.
    unsafe fn perform(&self, operation: Operation) -> io::Result<usize>;
}

pub(super) struct BlockingQueue {
    /// `None` once the queue is being dropped, which ends the threads.
    operations: Option<Sender<Operation>>,
    completions: Receiver<Completion>,
    helper: Helper,
    threads: Vec<JoinHandle<()>>,
    in_flight: usize,
}

#[derive(Clone)]
struct Helper {
    performer: Arc<dyn Perform>,
    operations: Receiver<Operation>,
    completions: Sender<Completion>,
    doorbell: Doorbell,
}

impl Helper {
    fn start(&self) -> io::Result<JoinHandle<()>> {
        let helper = self.clone();
        let thread = std::thread::Builder::new().name("udepot-blocking".into()).spawn(move || {
            for operation in &helper.operations {
                // SAFETY: `push` vouches for the memory.
                let completion = (operation.token, unsafe { helper.performer.perform(operation) });
                helper.completions.send(completion).expect("the queue outlives its threads");
                helper.doorbell.ring();
            }
        });
        thread.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot start a thread: {error}"))
        })
    }
}

impl Perform for File {
    unsafe fn perform(&self, operation: Operation) -> io::Result<usize> {
        let Operation { kind, offset, start, len, .. } = operation;
        match kind {
            Kind::Read => {
                // SAFETY: the memory is this operation's alone until it completes.
                self.read_at(unsafe { std::slice::from_raw_parts_mut(start, len) }, offset)
            }
            Kind::Write | Kind::DurableWrite => {
                // SAFETY: nothing writes the memory until this operation completes.
                let bytes = unsafe { std::slice::from_raw_parts(start, len) };
                if kind == Kind::Write {
                    return self.write_at(bytes, offset);
                }
                os::write_durably(self, bytes, offset)
            }
            Kind::Flush => os::flush(self).map(|()| 0),
            Kind::Discard => os::discard(self, offset, len).map(|()| len),
            Kind::Reset | Kind::Finish => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

impl BlockingQueue {
    pub(super) fn new(performer: Arc<dyn Perform>, doorbell: &Doorbell) -> Self {
        let (submit, operations) = bounded(DEPTH);
        let (complete, completions) = bounded(DEPTH);
        let doorbell = doorbell.clone();
        let helper = Helper { performer, operations, completions: complete, doorbell };
        Self { operations: Some(submit), completions, helper, threads: Vec::new(), in_flight: 0 }
    }

    /// The same, with a thread in hand.
    pub(super) fn started(mut self) -> io::Result<Self> {
        self.threads.push(self.helper.start()?);
        Ok(self)
    }
}

impl Queue for BlockingQueue {
    unsafe fn push(&mut self, operation: Operation) {
        self.in_flight += 1;
        if self.threads.len() < self.in_flight.min(MAX_THREADS) {
            match self.helper.start() {
                Ok(thread) => self.threads.push(thread),
                Err(_) if self.threads.is_empty() => {
                    // SAFETY: the caller's promise is the same.
                    let done =
                        (operation.token, unsafe { self.helper.performer.perform(operation) });
                    return self.helper.completions.send(done).expect("it has the receiver");
                }
                // At a limit on threads, those that run already do the work.
                Err(_) => {}
            }
        }
        let operations = self.operations.as_ref().expect("present until drop");
        operations.send(operation).expect("the queue holds a receiver");
    }

    fn turn(&mut self, _: &Waker, completions: &mut Vec<Completion>) {
        let before = completions.len();
        completions.extend(self.completions.try_iter());
        self.in_flight -= completions.len() - before;
    }

    fn may_have_completions(&mut self) -> bool {
        !self.completions.is_empty()
    }
}

impl Drop for BlockingQueue {
    fn drop(&mut self) {
        self.operations = None;
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
