//! The event loop that serves one worker's connections of one pipelined protocol.
//!
//! The loop is a single Tokio task. It works in *turns*, and each turn takes a batch of the
//! connections that have something to do through the same steps:
//!
//! 1. Read all their sockets, in one system call.
//! 2. Decode all their requests, so that the cache misses of the index lookups overlap.
//! 3. Start the requests, and encode the replies of those that have finished.
//! 4. Let the store's driver submit the reads and writes that this has asked for.
//! 5. Write all their sockets, in one system call, while the device works.
//!
//! Requests live in a slab, and buffers come from spares. The usual get is finished straight from its
//! read, and other requests run on reusable tasks. So a connection
//! that is idle holds almost nothing, and a get allocates nothing.

mod codec;
mod input;
mod output;
mod runner;
mod socket;
mod state;
mod tasks;
mod wakes;

use std::collections::{BTreeSet, VecDeque};
use std::future::poll_fn;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use slab::Slab;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Interval, MissedTickBehavior};
use udepot_io::SocketBatch;

pub(crate) use self::codec::Codec;
use self::input::InputSpares;
pub(crate) use self::output::Output;
use self::runner::Runner;
use self::state::{Connection, Next, Resources};
use self::tasks::Owner;
use self::wakes::{Source, WakeList};
use crate::Config;
use crate::executor::{Client, Executor};
use crate::linger::close_gently;
use crate::memory::{Memory, Spares, Stall};
use crate::pipeline::{Completion, Entries};
use crate::stream::Stream;

/// The longest time between two sweeps, which look for silent clients and free idle memory.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// Takes a connection's stream once it is done, and whether its input has been read to the end.
type Farewell = oneshot::Sender<(Stream, bool)>;

enum Message<C> {
    Serve(Box<(Stream, C, Rc<Client>, Farewell)>),
    Stop,
}

/// The way to an event loop. Dropping it ends the loop, with any connections that are left.
pub(crate) struct Connections<C>(mpsc::UnboundedSender<Message<C>>);

impl<C> Connections<C> {
    /// Has the loop serve a client, and finishes once the connection is closed.
    pub(crate) fn serve(
        &self,
        stream: Stream,
        codec: C,
        client: Rc<Client>,
    ) -> impl Future<Output = ()> + use<C> {
        let (farewell, ending) = oneshot::channel();
        // The limit on connections bounds the queue.
        _ = self.0.send(Message::Serve(Box::new((stream, codec, client, farewell))));
        async {
            let Ok((mut stream, has_input_ended)) = ending.await else { return };
            Box::pin(close_gently(&mut stream, has_input_ended)).await;
        }
    }

    /// Has every connection, present or future, end once it has answered what it has received.
    pub(crate) fn stop(&self) {
        _ = self.0.send(Message::Stop);
    }
}

struct Slot<C> {
    /// `None` while the connection is in the batch.
    connection: Option<Box<Connection<C>>>,
    is_due: bool,
    farewell: Farewell,
}

pub(crate) struct EventLoop<C: Codec> {
    slots: Slab<Slot<C>>,
    /// The connections that need a turn, and those that have one now.
    due: VecDeque<usize>,
    batch: Vec<Box<Connection<C>>>,
    /// The connections that may have stalled.
    suspects: BTreeSet<usize>,
    resources: Resources<C::Tag>,
    memory: Rc<Memory>,
    wakes: WakeList,
    messages: mpsc::UnboundedReceiver<Message<C>>,
    chores: Waker,
    stall_timer: Interval,
    sweep_timer: Interval,
    idle_limit: Option<Duration>,
    /// Whether a client can be disconnected for its silence.
    has_time_limits: bool,
    is_stopping: bool,
}

fn timer(period: Duration) -> Interval {
    let mut timer = tokio::time::interval(period.max(Duration::from_millis(1)));
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    timer
}

/// Lets the tasks run that are ready, without asking the kernel for events as Tokio's own yield does.
async fn let_ready_tasks_run() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

impl<C: Codec> EventLoop<C> {
    pub(crate) fn new(
        executor: &Rc<Executor>,
        memory: &Rc<Memory>,
        config: &Config,
    ) -> (Self, Connections<C>) {
        let ((sender, messages), wakes) = (mpsc::unbounded_channel(), WakeList::default());
        let resources = Resources {
            executor: Rc::clone(executor),
            entries: Entries::new(),
            runner: Runner::new(executor, &wakes),
            inputs: InputSpares::new(memory.spare_bytes),
            outputs: Spares::new(memory.spare_bytes),
        };
        let idle_limit = config.limits.idle;
        let this = Self {
            slots: Slab::new(),
            due: VecDeque::new(),
            batch: Vec::new(),
            suspects: BTreeSet::new(),
            resources,
            memory: Rc::clone(memory),
            chores: wakes.waker(Source::Chores),
            wakes,
            messages,
            stall_timer: timer(Stall::CHECK_INTERVAL),
            sweep_timer: timer(
                idle_limit.map_or(SWEEP_INTERVAL, |idle| SWEEP_INTERVAL.min(idle / 4)),
            ),
            idle_limit,
            has_time_limits: idle_limit.is_some() || config.tokens.is_some(),
            is_stopping: false,
        };
        (this, Connections(sender))
    }

    /// Runs until the [`Connections`] are dropped. The loop takes its own care to be fair, so run it
    /// [unconstrained](tokio::task::unconstrained).
    pub(crate) async fn run(mut self, tries_io_uring: bool) {
        let (mut woken, mut sockets) = (Vec::new(), None);
        self.chores.wake_by_ref();
        loop {
            self.wakes.wait().await;
            loop {
                self.wakes.take(&mut woken);
                if woken.drain(..).try_for_each(|source| self.poll(source)).is_break() {
                    return;
                }
                for _ in 0..self.due.len().div_ceil(SocketBatch::MAX_SOCKETS) {
                    self.turn(sockets.get_or_insert_with(|| SocketBatch::new(tries_io_uring)))
                        .await;
                }
                if self.due.is_empty() {
                    break;
                }
                tokio::task::yield_now().await;
            }
        }
    }

    #[inline]
    fn poll(&mut self, source: Source) -> ControlFlow<()> {
        let Self { slots, due, resources: Resources { runner, entries, .. }, .. } = self;
        let mut complete = |entries: &mut _, owner: Owner, completion: Completion| {
            let slot = &mut slots[owner.connection];
            let connection = slot.connection().expect("no turn is under way");
            connection.complete(entries, owner.entry, completion);
            slot.schedule(owner.connection, due);
        };
        match source {
            Source::Connection(number) => {
                if let Some(slot) = slots.get_mut(number)
                    && let Some(connection) = slot.connection()
                {
                    connection.note_wake_up();
                    slot.schedule(number, due);
                }
            }
            Source::Reads => runner.finish_gets(entries, complete),
            Source::Task(number) => {
                if let Some((owner, completion)) = runner.poll_task(number) {
                    complete(entries, owner, completion);
                }
            }
            Source::Chores => return self.do_chores(),
        }
        ControlFlow::Continue(())
    }

    async fn turn(&mut self, sockets: &mut SocketBatch) {
        let Self { slots, due, batch, resources, .. } = self;
        for number in due.drain(..due.len().min(SocketBatch::MAX_SOCKETS)) {
            slots[number].is_due = false;
            batch.extend(slots[number].connection.take());
        }
        batch.iter_mut().for_each(|connection| connection.begin_read(resources));
        let results =
            sockets.read(batch.iter_mut().filter_map(|connection| connection.read_target()));
        for (connection, result) in batch.iter_mut().filter(|one| one.has_transfer()).zip(results) {
            connection.end_read(result, resources.executor.tally());
        }

        batch.iter_mut().for_each(|connection| connection.admit(resources));
        let running = resources.runner.running();
        resources.executor.read_clock();
        batch.iter_mut().for_each(|connection| connection.advance(resources));
        if resources.runner.running() > running {
            let_ready_tasks_run().await;
        }

        let tally = resources.executor.tally();
        batch.iter_mut().for_each(|connection| connection.begin_write(tally));
        let results =
            sockets.write(batch.iter().filter_map(|connection| connection.write_source()));
        for (connection, result) in batch.iter_mut().filter(|one| one.has_transfer()).zip(results) {
            connection.end_write(result, tally);
        }
        while let Some(connection) = self.batch.pop() {
            self.end_turn(connection);
        }
    }

    #[inline]
    fn end_turn(&mut self, mut connection: Box<Connection<C>>) {
        let (number, next) = (connection.number(), connection.end_turn(&mut self.resources));
        if next == Next::Close {
            _ = self.slots.remove(number).farewell.send(connection.close());
            // With no connection left, the timer for sweeps stops.
            if self.slots.is_empty() {
                self.sweep();
            }
            return;
        }
        if connection.may_stall() && self.suspects.insert(number) && self.suspects.len() == 1 {
            self.stall_timer.reset();
            self.chores.wake_by_ref();
        }
        self.slots[number].connection = Some(connection);
        if next == Next::Turn {
            self.slots[number].schedule(number, &mut self.due);
        }
    }

    fn do_chores(&mut self) -> ControlFlow<()> {
        let waker = self.chores.clone();
        let context = &mut Context::from_waker(&waker);
        while let Poll::Ready(message) = self.messages.poll_recv(context) {
            match message {
                Some(Message::Serve(arrival)) => self.adopt(*arrival),
                Some(Message::Stop) => {
                    self.is_stopping = true;
                    self.slots
                        .iter_mut()
                        .filter_map(|(_, slot)| slot.connection())
                        .for_each(|one| one.stop_reading());
                }
                None => return ControlFlow::Break(()),
            }
        }
        while !self.suspects.is_empty() && self.stall_timer.poll_tick(context).is_ready() {
            self.suspects.retain(|&number| {
                let connection = self.slots.get_mut(number).and_then(Slot::connection);
                let suspect = connection.filter(|connection| connection.may_stall());
                suspect
                    .map(|suspect| suspect.check_stall(self.resources.executor.tally()))
                    .is_some()
            });
        }
        while !self.slots.is_empty() && self.sweep_timer.poll_tick(context).is_ready() {
            self.sweep();
        }
        ControlFlow::Continue(())
    }

    fn adopt(&mut self, (stream, codec, client, farewell): (Stream, C, Rc<Client>, Farewell)) {
        let number = self.slots.vacant_key();
        let name = (number, self.wakes.waker(Source::Connection(number)));
        let connection = Box::new(Connection::new(name, stream, codec, client, &self.memory));
        if self.is_stopping {
            connection.stop_reading();
        }
        self.slots.insert(Slot { connection: Some(connection), is_due: false, farewell });
        self.slots[number].schedule(number, &mut self.due);
    }

    fn sweep(&mut self) {
        self.resources.entries.trim();
        self.resources.runner.trim();
        if self.has_time_limits {
            let (now, tally) = (Instant::now(), self.resources.executor.tally());
            for connection in self.slots.iter_mut().filter_map(|(_, slot)| slot.connection()) {
                connection.check_silence(self.idle_limit, now, tally);
            }
        }
    }
}

impl<C> Slot<C> {
    #[inline]
    fn connection(&mut self) -> Option<&mut Connection<C>> {
        self.connection.as_deref_mut()
    }

    /// Puts the slot's connection, which has this `number`, among those that are `due` for a turn.
    #[inline]
    fn schedule(&mut self, number: usize, due: &mut VecDeque<usize>) {
        if !std::mem::replace(&mut self.is_due, true) {
            due.push_back(number);
        }
    }
}
