//! The back end of last resort: ordinary system calls, on threads that start as they are needed.

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::task::Waker;
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender, bounded};
use rustix::io::{ReadWriteFlags, pwritev2};

use super::{Completion, DEPTH, Kind, Operation, Queue};
use crate::Doorbell;

const MAX_THREADS: usize = 32;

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
    file: Arc<File>,
    operations: Receiver<Operation>,
    completions: Sender<Completion>,
    doorbell: Doorbell,
}

impl Helper {
    fn start(&self) -> io::Result<JoinHandle<()>> {
        let helper = self.clone();
        std::thread::Builder::new().name("udepot-blocking".into()).spawn(move || {
            for operation in &helper.operations {
                let completion = (operation.token, helper.perform(operation));
                helper.completions.send(completion).expect("the queue outlives its threads");
                helper.doorbell.ring();
            }
        })
    }

    fn perform(&self, Operation { kind, offset, start, len, .. }: Operation) -> io::Result<usize> {
        match kind {
            Kind::Read => {
                // SAFETY: the memory is this operation's alone until it completes.
                self.file.read_at(unsafe { std::slice::from_raw_parts_mut(start, len) }, offset)
            }
            Kind::Write | Kind::DurableWrite => {
                // SAFETY: nothing writes the memory until this operation completes.
                let bytes = unsafe { std::slice::from_raw_parts(start, len) };
                if kind == Kind::Write {
                    return self.file.write_at(bytes, offset);
                }
                Ok(pwritev2(&self.file, &[IoSlice::new(bytes)], offset, ReadWriteFlags::DSYNC)?)
            }
            Kind::Flush => self.file.sync_data().map(|()| 0),
        }
    }
}

impl BlockingQueue {
    pub(super) fn new(file: Arc<File>, doorbell: Doorbell) -> io::Result<Self> {
        let (submit, operations) = bounded(DEPTH);
        let (complete, completions) = bounded(DEPTH);
        let helper = Helper { file, operations, completions: complete, doorbell };
        let threads = vec![helper.start()?];
        Ok(Self { operations: Some(submit), completions, helper, threads, in_flight: 0 })
    }
}

impl Queue for BlockingQueue {
    unsafe fn push(&mut self, operation: Operation) {
        self.in_flight += 1;
        if self.threads.len() < self.in_flight.min(MAX_THREADS) {
            // At a limit on threads, those that run already do the work.
            self.threads.extend(self.helper.start());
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
