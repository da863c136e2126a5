//! Runs the requests that the pipelines start: the usual get directly, and any other on a task.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use slab::Slab;
use udepot_core::GetQueue;
use udepot_io::TaggedRead;
use udepot_proto::command::Request;

use super::tasks::{Job, Owner, Tasks};
use super::wakes::{Source, WakeList};
use crate::executor::{Begun, Budget, Client, DirectGet, Executor};
use crate::pipeline::{Completion, Entries};

/// How many slots for gets outlive a [trim](Runner::trim).
const KEPT_GETS: usize = 512;

/// A direct get that waits for the device. Its request stays in its pipeline's entry.
struct Reading {
    owner: Owner,
    client: Rc<Client>,
    get: DirectGet,
    budget: Budget,
}

pub(super) struct Runner {
    executor: Rc<Executor>,
    tasks: Tasks,
    queue: GetQueue,
    /// By the tags of their reads.
    gets: Slab<Reading>,
    /// Reads that have been taken from the queue. It is empty between calls.
    reads: Vec<TaggedRead>,
}

/// A panic in a direct get counts as declining it. The task that takes over then meets the same bug,
/// and fails only that request.
#[inline]
fn unless_panics<T>(step: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(step)).ok()
}

impl Runner {
    pub(super) fn new(executor: &Rc<Executor>, wakes: &WakeList) -> Self {
        Self {
            executor: Rc::clone(executor),
            tasks: Tasks::new(Rc::clone(executor), wakes.clone()),
            queue: executor.get_queue(wakes.waker(Source::Reads)),
            gets: Slab::new(),
            reads: Vec::new(),
        }
    }

    /// Starts a request, and takes it if it needs a task. Unless the request completes at once, a
    /// [`Source::Reads`] or a [`Source::Task`] is woken later.
    #[inline]
    pub(super) fn start(
        &mut self,
        owner: Owner,
        client: &Rc<Client>,
        request: &mut Option<Request>,
        budget: Budget,
    ) -> Option<Completion> {
        let (queue, waiting) = ((&self.queue, self.gets.vacant_key()), request.as_ref()?);
        match unless_panics(|| self.executor.begin_direct(queue, client, waiting, &budget)) {
            Some(Begun::Answered(answer)) => {
                Some(Completion::Answered(answer, Some(budget.reservation)))
            }
            Some(Begun::Reading(get)) => {
                self.gets.insert(Reading { owner, client: Rc::clone(client), get, budget });
                None
            }
            Some(Begun::Declined) | None => {
                let job = Job { client: Rc::clone(client), request: request.take()?, budget };
                self.tasks.start(owner, job)
            }
        }
    }

    /// Calls `complete` for each direct get that its read has finished.
    #[inline]
    pub(super) fn finish_gets<T>(
        &mut self,
        entries: &mut Entries<T>,
        mut complete: impl FnMut(&mut Entries<T>, Owner, Completion),
    ) {
        let Self { executor, tasks, queue, gets, reads } = self;
        queue.take(reads);
        executor.read_clock();
        for read in reads.drain(..) {
            let Reading { owner, client, get, budget } = gets.remove(read.0);
            let request = entries.request(owner.entry);
            let finish =
                || executor.finish_direct((queue, read), get, &client, request.as_ref()?, &budget);
            let completion = match unless_panics(finish).flatten() {
                Some(answer) => Some(Completion::Answered(answer, Some(budget.reservation))),
                None => {
                    let request = request.take().expect("a direct get leaves its request in place");
                    tasks.start(owner, Job { client, request, budget })
                }
            };
            if let Some(completion) = completion {
                complete(entries, owner, completion);
            }
        }
    }

    /// Polls the task with this number, if it exists and has a job.
    #[inline]
    pub(super) fn poll_task(&mut self, number: usize) -> Option<(Owner, Completion)> {
        Some((self.tasks.owner(number)?, self.tasks.poll(number)?))
    }

    /// How many requests have started and not completed.
    #[inline]
    pub(super) fn running(&self) -> usize {
        self.gets.len() + self.tasks.running()
    }

    /// Frees what a burst has left idle.
    pub(super) fn trim(&mut self) {
        self.tasks.trim();
        if self.gets.capacity() > KEPT_GETS.max(4 * self.gets.len()) {
            self.gets.shrink_to_fit();
        }
    }
}
