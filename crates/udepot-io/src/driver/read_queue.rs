//! Reads that complete into a list, for a caller that has many in flight and no task for each.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::task::Waker;

use super::Driver;
use super::state::{Memory, Waiter};
use crate::Buffer;

/// A read's tag, and its result.
pub type TaggedRead = (usize, io::Result<Buffer>);

/// Where the driver leaves a queue's finished reads.
pub(super) struct Completed {
    reads: RefCell<Vec<TaggedRead>>,
    waker: Waker,
}

impl Completed {
    /// Adds a read. Returns the waker that must be woken if the list was empty.
    #[inline]
    pub(super) fn push(&self, read: TaggedRead) -> Option<Waker> {
        let mut reads = self.reads.borrow_mut();
        reads.push(read);
        (reads.len() == 1).then(|| self.waker.clone())
    }
}

/// Makes reads through a [`Driver`], and collects their results. One wake-up announces a whole
/// batch of them.
pub struct ReadQueue {
    driver: Driver,
    completed: Rc<Completed>,
}

impl ReadQueue {
    /// `waker` is woken whenever there is something new to [`take`](Self::take).
    pub fn new(driver: &Driver, waker: Waker) -> Self {
        let completed = Rc::new(Completed { reads: RefCell::default(), waker });
        Self { driver: driver.clone(), completed }
    }

    /// Starts to read exactly `len` bytes. The result comes back with `tag`.
    #[inline]
    pub fn read(&self, tag: usize, position: u64, len: usize) {
        let waiter = Waiter::Queue(Rc::clone(&self.completed), tag);
        self.driver.enqueue(position, Memory::Into(Buffer::new(len)), waiter);
    }

    /// Moves the finished reads into `reads`, which must be empty.
    pub fn take(&self, reads: &mut Vec<TaggedRead>) {
        assert!(reads.is_empty(), "finished reads would be lost");
        std::mem::swap(&mut *self.completed.reads.borrow_mut(), reads);
    }
}
