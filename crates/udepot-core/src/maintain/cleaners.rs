//! The threads that clean: maintenance itself, and further ones that start when they are first needed.
//!
//! Each further thread has a driver and a job runner of its own. So it reads its part, copies the
//! records, writes their commits and applies them without the others.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use futures_channel::{mpsc, oneshot};
use futures_util::StreamExt;
use udepot_io::Driver;

use super::Spawn;
use super::pass::{Halt, Leftover, Part, Pass};
use crate::engine::Engine;
use crate::write::{JobRunner, PanicGuard};

type Order = (Part, oneshot::Sender<Result<Leftover, Halt>>);

struct Thread {
    orders: mpsc::UnboundedSender<Order>,
    /// Is cancelled when the thread has let go of the store.
    ended: oneshot::Receiver<()>,
}

pub(super) struct Cleaners<'a> {
    engine: &'a Arc<Engine>,
    driver: &'a Driver,
    spawn: Option<Spawn>,
    /// `None` for a thread that the system has refused.
    threads: RefCell<Vec<Option<Thread>>>,
    /// Counts the parts that were handed out, so that the victims of several devices use all threads.
    turn: Cell<usize>,
}

impl<'a> Cleaners<'a> {
    pub(super) fn new(engine: &'a Arc<Engine>, driver: &'a Driver, spawn: Option<Spawn>) -> Self {
        Self { engine, driver, spawn, threads: RefCell::default(), turn: Cell::new(0) }
    }

    pub(super) fn engine(&self) -> &'a Engine {
        self.engine
    }

    /// A pass on the maintenance thread.
    pub(super) fn pass(&self, part: Part) -> Pass<'a> {
        Pass::new(self.engine, (self.driver, self.engine.writes().maintenance_mailbox()), part)
    }

    /// Scans the part at this `place` of a segment. Maintenance takes the first, and any that no
    /// other thread can.
    pub(super) async fn scan(&self, place: usize, part: Part) -> Result<Leftover, Halt> {
        let (reply, result) = oneshot::channel();
        if place > 0 {
            self.send((part.clone(), reply));
            if let Ok(result) = result.await {
                return result;
            }
        }
        self.pass(part).scan().await
    }

    /// Drops the order if there is no thread for it.
    fn send(&self, order: Order) {
        let place = self.turn.replace(self.turn.get() + 1)
            % self.engine.volume.budget.cleaner_threads as usize;
        let mut threads = self.threads.borrow_mut();
        if place == threads.len() {
            threads.push(self.start());
        }
        if let Some(thread) = &threads[place] {
            _ = thread.orders.unbounded_send(order);
        }
    }

    fn start(&self) -> Option<Thread> {
        let ((orders, received), (alive, ended)) = (mpsc::unbounded(), oneshot::channel());
        let engine = self.engine.clone();
        let body = move || {
            serve(engine, received);
            drop::<oneshot::Sender<()>>(alive);
        };
        let started = self.spawn?("udepot-clean", Box::new(body));
        started
            .inspect_err(|error| tracing::warn!("the cleaner cannot start another thread: {error}"))
            .ok()?;
        Some(Thread { orders, ended })
    }

    /// Ends the further threads.
    pub(super) async fn stop(self) {
        for Thread { orders, ended } in self.threads.into_inner().into_iter().flatten() {
            drop(orders);
            _ = ended.await;
        }
    }
}

/// Scans parts until the channel closes.
fn serve(engine: Arc<Engine>, orders: mpsc::UnboundedReceiver<Order>) {
    let driver = match engine.volume.array.driver() {
        Ok(driver) => driver,
        Err(error) => return tracing::warn!("the cleaner does without another thread: {error}"),
    };
    let mailbox = engine.writes().new_mailbox();
    let mut runner = JobRunner::new(engine.writes().clone(), driver.clone(), mailbox.clone());
    let on_panic = PanicGuard(engine.writes());
    let mut scans = pin!(orders.for_each_concurrent(None, async |(part, reply)| {
        _ = reply.send(Pass::new(&engine, (&driver, &mailbox), part).scan().await);
    }));
    driver.block_on(poll_fn(|context| {
        let result = scans.as_mut().poll(context);
        runner.poll(context);
        result
    }));
    std::mem::forget(on_panic);
}
