//! Starts jobs in order, whatever the order in which their futures are first polled.
//!
//! A future is made with a ticket and not with a job. On its first poll it trades the ticket for
//! the oldest job that no future has taken, and starts that at once.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

/// The jobs that may start. Each has one ticket out.
pub(crate) struct Queue<J>(Rc<RefCell<VecDeque<J>>>);

/// The right to run one job.
pub(crate) struct Ticket<J>(Queue<J>);

impl<J> Queue<J> {
    pub(crate) fn new() -> Self {
        Self(Rc::default())
    }

    pub(crate) fn push(&self, job: J) -> Ticket<J> {
        self.0.borrow_mut().push_back(job);
        Ticket(Self(Rc::clone(&self.0)))
    }

    pub(crate) fn shrink_to(&self, jobs: usize) {
        self.0.borrow_mut().shrink_to(jobs);
    }
}

impl<J> Ticket<J> {
    pub(crate) fn trade(self) -> J {
        let Self(Queue(queue)) = self;
        queue.borrow_mut().pop_front().expect("each ticket has a job")
    }
}
