//! Starts commands in order, whatever the order in which their futures are first polled.
//!
//! A future is made with a ticket and not with a command. On its first poll it trades the ticket
//! for the oldest command that no future has taken, and polls that at once.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use crate::command::Command;

/// The commands that may start, each with its step's number and its memory. Each has one ticket out.
#[derive(Clone, Default)]
pub(super) struct Queue(Rc<RefCell<VecDeque<(u64, Command, usize)>>>);

/// The right to run one command.
pub(crate) struct Ticket(Queue);

impl Queue {
    pub(super) fn push(&self, number: u64, command: Command, bytes: usize) -> Ticket {
        self.0.borrow_mut().push_back((number, command, bytes));
        Ticket(self.clone())
    }
}

impl Ticket {
    /// Runs the command that is oldest at the first poll, and hands its number back.
    pub(crate) async fn run<F: Future>(
        self,
        execute: impl FnOnce(u64, Command, usize) -> F,
    ) -> (u64, F::Output) {
        let Self(Queue(queue)) = self;
        let (number, command, bytes) =
            queue.borrow_mut().pop_front().expect("each ticket has a command");
        (number, execute(number, command, bytes).await)
    }
}
