//! Reusable tasks that run requests, so that starting a request allocates nothing.
//!
//! A task is one boxed future that takes a job, executes it, hands the completion over, and starts
//! again. The executor's future is built in place inside it, and is never moved.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use slab::Slab;
use udepot_proto::command::{Code, Fault, Request};

use super::wakes::{Source, WakeList};
use crate::executor::{Budget, Client, Executor, Needs};
use crate::pipeline::{Completion, EntryId};

/// How many idle tasks outlive a [trim](Tasks::trim).
const KEPT_TASKS: usize = 256;

pub(super) struct Job {
    pub(super) client: Rc<Client>,
    pub(super) request: Request,
    pub(super) budget: Budget,
}

/// The connection and the request that a task works for.
#[derive(Clone, Copy)]
pub(super) struct Owner {
    pub(super) connection: usize,
    pub(super) entry: EntryId,
}

/// Where a task's future finds its job, and leaves its completion.
#[derive(Default)]
struct Handover {
    job: Cell<Option<Job>>,
    completion: Cell<Option<Completion>>,
}

struct Task {
    future: LocalBoxFuture<'static, Infallible>,
    handover: Rc<Handover>,
    waker: Waker,
    /// `None` while the task is idle.
    owner: Option<Owner>,
}

pub(super) struct Tasks {
    executor: Rc<Executor>,
    wakes: WakeList,
    tasks: Slab<Task>,
    idle: Vec<usize>,
}

async fn work(executor: Rc<Executor>, handover: Rc<Handover>) -> Infallible {
    loop {
        let next = poll_fn(|_| handover.job.take().map_or(Poll::Pending, Poll::Ready));
        let Job { client, request, budget } = next.await;
        handover.completion.set(Some(match executor.execute(&client, &request, &budget).await {
            Ok(answer) => Completion::Answered(answer, Some(budget.reservation)),
            Err(Needs(bytes)) => Completion::Needs(request, bytes),
        }));
    }
}

impl Tasks {
    pub(super) fn new(executor: Rc<Executor>, wakes: WakeList) -> Self {
        Self { executor, wakes, tasks: Slab::new(), idle: Vec::new() }
    }

    /// Starts a job. Unless it completes at once, its task is woken as a [`Source::Task`].
    #[inline]
    pub(super) fn start(&mut self, owner: Owner, job: Job) -> Option<Completion> {
        let number = self.idle.pop().unwrap_or_else(|| self.add());
        let task = &mut self.tasks[number];
        task.handover.job.set(Some(job));
        task.owner = Some(owner);
        self.poll(number)
    }

    /// How many tasks have a job.
    #[inline]
    pub(super) fn running(&self) -> usize {
        self.tasks.len() - self.idle.len()
    }

    /// Whom the task with this number works for, if it exists and has a job.
    #[inline]
    pub(super) fn owner(&self, number: usize) -> Option<Owner> {
        self.tasks.get(number)?.owner
    }

    /// Polls a task that has a job.
    #[inline]
    pub(super) fn poll(&mut self, number: usize) -> Option<Completion> {
        let Task { future, handover, waker, owner } = &mut self.tasks[number];
        let poll = || future.poll_unpin(&mut Context::from_waker(waker));
        if catch_unwind(AssertUnwindSafe(poll)).is_err() {
            return Some(self.abandon(number));
        }
        let completion = handover.completion.take()?;
        *owner = None;
        self.idle.push(number);
        Some(completion)
    }

    /// A panic fails one request, and not the worker's other connections.
    #[cold]
    fn abandon(&mut self, number: usize) -> Completion {
        self.tasks.remove(number);
        let fault = Fault::new(Code::Internal, "the request met a bug; see the server's log");
        Completion::Answered(Err(self.executor.refuse(fault)), None)
    }

    #[cold]
    fn add(&mut self) -> usize {
        let (handover, place) = (Rc::<Handover>::default(), self.tasks.vacant_entry());
        let future = work(Rc::clone(&self.executor), Rc::clone(&handover)).boxed_local();
        let (number, waker) = (place.key(), self.wakes.waker(Source::Task(place.key())));
        place.insert(Task { future, handover, waker, owner: None });
        number
    }

    /// Frees the tasks that a burst has left idle.
    pub(super) fn trim(&mut self) {
        let surplus = self.idle.len().saturating_sub(KEPT_TASKS);
        self.idle.drain(..surplus).for_each(|number| drop(self.tasks.remove(number)));
    }
}
