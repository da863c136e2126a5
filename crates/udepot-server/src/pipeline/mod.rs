//! Overlaps the commands of one connection, with the results of running them one by one.
//!
//! The store orders writes among themselves by when they start, but not a read against a write in
//! flight. So writes start in order, and a command waits for any earlier one that it must
//! [follow](Access::follows). Others go past it. The oldest command never waits, so there is no
//! deadlock.
//!
//! A read starts only with memory for it, which is a guess from the values before. If that is too
//! little the store says so without reading, and the command waits for more.

mod access;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::ops::Deref;
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use self::access::Access;
use crate::command::{Command, Fetch, Kind, LEAST_READ_BYTES, Outcome, expect, weight};
use crate::tickets;

/// The most steps between a connection's input and its output. Each key of a `get` is one.
const MAX_STEPS: usize = 128;
/// No step is admitted once requests come to this much, and no read starts that would take values
/// beyond it.
const MAX_BYTES: usize = 4 << 20;

/// A step's number, its command and its memory.
type Job = (u64, Command, usize);
pub(crate) type Ticket = tickets::Ticket<Job>;

impl Ticket {
    /// Runs the command that is oldest at the first poll, and hands its number back.
    pub(crate) async fn run<F: Future>(
        self,
        execute: impl FnOnce(u64, Command, usize) -> F,
    ) -> (u64, F::Output) {
        let (number, command, bytes) = self.trade();
        (number, execute(number, command, bytes).await)
    }
}

/// One unit of a protocol's work.
pub(crate) struct Step<T> {
    /// What the protocol needs to answer it.
    pub(crate) tag: T,
    /// `None` if it needs only its place among the replies.
    pub(crate) command: Option<Command>,
    /// The input that it was decoded from, all of which its keys and values may keep alive.
    pub(crate) input_bytes: usize,
}

/// Steps are numbered as they arrive. `start` gives a future that runs a ticket.
pub(crate) struct Pipeline<T, V, S, F> {
    start: S,
    ready: tickets::Queue<Job>,
    running: FuturesUnordered<F>,
    slots: VecDeque<Slot<T, V>>,
    /// The number of the first slot.
    oldest: u64,
    hasher: RandomState,
    /// How many commands of each kind there are.
    present: [usize; Kind::Clear as usize + 1],
    /// How many wait, and how many of those start in order.
    waiting: usize,
    waiting_in_order: usize,
    /// Whether a waiting command may have become free to start.
    moved: bool,
    /// Whether a read waits for memory, which later ones then do too.
    is_starved: bool,
    input_bytes: usize,
    value_bytes: usize,
    expected_bytes: usize,
}

struct Slot<T, V> {
    tag: T,
    access: Option<Access>,
    /// What it takes, beside the key, to run it again.
    fetch: Option<Box<Fetch>>,
    input_bytes: usize,
    /// What it may read, or has.
    value_bytes: usize,
    state: State<V>,
}

enum State<V> {
    /// The command may start once every step numbered below `until` has left.
    Waiting {
        command: Command,
        until: u64,
        /// The memory that it was found to need.
        needs: Option<usize>,
    },
    Running,
    Finished(Outcome<V>),
}

impl<T, V, S, F> Pipeline<T, V, S, F>
where
    V: Deref<Target = [u8]>,
    S: FnMut(Ticket) -> F,
    F: Future<Output = (u64, Outcome<V>)>,
{
    pub(crate) fn new(start: S) -> Self {
        Self {
            start,
            ready: tickets::Queue::new(),
            running: FuturesUnordered::new(),
            slots: VecDeque::new(),
            oldest: 0,
            hasher: RandomState::new(),
            present: Default::default(),
            waiting: 0,
            waiting_in_order: 0,
            moved: false,
            is_starved: false,
            input_bytes: 0,
            value_bytes: 0,
            expected_bytes: LEAST_READ_BYTES,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub(crate) fn has_room(&self) -> bool {
        self.slots.len() < MAX_STEPS && self.input_bytes < MAX_BYTES
    }

    /// Gives back what a burst has made its queues take, but for this many steps.
    pub(crate) fn shrink_to(&mut self, steps: usize) {
        self.slots.shrink_to(steps);
        self.ready.shrink_to(steps);
    }

    /// Whether any step may change a value.
    pub(crate) fn has_writes(&self) -> bool {
        self.present[Kind::Write as usize..].iter().any(|&count| count > 0)
    }

    pub(crate) fn input_bytes(&self) -> usize {
        self.input_bytes
    }

    pub(crate) fn value_bytes(&self) -> usize {
        self.value_bytes
    }

    /// `affords` says whether its values may come to so many bytes.
    pub(crate) fn push(
        &mut self,
        Step { tag, command, input_bytes }: Step<T>,
        mut affords: impl FnMut(usize) -> bool,
    ) {
        let state = State::Finished(Outcome::Done);
        let mut slot = Slot { tag, access: None, fetch: None, input_bytes, value_bytes: 0, state };
        if let Some(command) = command {
            let access =
                Access { key_hash: self.hasher.hash_one(command.key()), kind: command.kind() };
            let until = self.last_to_follow(access).map_or(0, |number| number + 1);
            slot.access = Some(access);
            if let Command::Fetch { fetch, .. } = &command {
                slot.fetch = Some(fetch.clone());
            }
            self.present[access.kind as usize] += 1;
            let is_free = until == 0 && !(access.starts_in_order() && self.waiting_in_order > 0);
            slot.state = match is_free.then(|| self.reserve(access, None, &mut affords)).flatten() {
                Some(bytes) => {
                    slot.value_bytes = bytes;
                    self.launch(self.slots.len(), command, bytes);
                    State::Running
                }
                None => self.hold(access, command, until, None),
            };
        }
        self.input_bytes += input_bytes;
        self.slots.push_back(slot);
    }

    /// Starts what may start, and collects what has finished. Call it again after a `pop`.
    pub(crate) fn poll(
        &mut self,
        context: &mut Context<'_>,
        mut affords: impl FnMut(usize) -> bool,
    ) {
        loop {
            if mem::take(&mut self.moved) && self.waiting > 0 {
                self.start_waiting(&mut affords);
            }
            while let Poll::Ready(Some((number, outcome))) = self.running.poll_next_unpin(context) {
                self.finish(number, outcome);
            }
            if !self.moved {
                return;
            }
        }
    }

    /// After a `poll`, the memory that the oldest step waits for.
    pub(crate) fn wanted_bytes(&self) -> Option<usize> {
        let State::Waiting { needs, .. } = self.slots.front()?.state else { return None };
        Some(needs.unwrap_or(LEAST_READ_BYTES))
    }

    pub(crate) fn start_oldest(&mut self, bytes: usize) {
        self.release(0, bytes);
        self.is_starved &= self.waiting > 0;
    }

    /// Drops the values that wait for their turn. Each is read again, which is safe because later
    /// writes to its key still wait for it. Gives the memory of those that cannot be.
    pub(crate) fn shed(&mut self) -> usize {
        let mut kept = 0;
        for place in 0..self.slots.len() {
            let slot = &mut self.slots[place];
            let State::Finished(outcome) = &mut slot.state else { continue };
            let is_repeatable = slot.fetch.as_deref().is_none_or(Fetch::is_repeatable);
            let (Outcome::Found { key, .. }, Some(access), true) =
                (outcome, slot.access, is_repeatable)
            else {
                kept += slot.value_bytes;
                continue;
            };
            let (key, bytes) = (mem::take(key), mem::take(&mut slot.value_bytes));
            let command = match slot.fetch.clone() {
                Some(fetch) => Command::Fetch { key, fetch },
                None => Command::Get { key },
            };
            self.value_bytes -= bytes;
            self.slots[place].state =
                self.hold(access, command, 0, Some(bytes.max(LEAST_READ_BYTES)));
        }
        kept
    }

    /// Takes the oldest step, if it has finished.
    pub(crate) fn pop(&mut self) -> Option<(T, Outcome<V>)> {
        let State::Finished(outcome) = &mut self.slots.front_mut()?.state else { return None };
        let outcome = mem::replace(outcome, Outcome::Done);
        let slot = self.slots.pop_front()?;
        self.oldest += 1;
        self.moved = true;
        self.input_bytes -= slot.input_bytes;
        if let Some(access) = slot.access {
            self.present[access.kind as usize] -= 1;
        }
        self.value_bytes -= slot.value_bytes;
        Some((slot.tag, outcome))
    }

    /// The memory that a command may start with, if there is any.
    fn reserve(
        &mut self,
        access: Access,
        needs: Option<usize>,
        affords: &mut impl FnMut(usize) -> bool,
    ) -> Option<usize> {
        if !access.reads() {
            return Some(0);
        }
        let bytes = needs.unwrap_or(self.expected_bytes);
        let total = self.value_bytes + bytes;
        self.is_starved = self.is_starved || total > MAX_BYTES || !affords(total);
        (!self.is_starved).then_some(bytes)
    }

    fn hold(
        &mut self,
        access: Access,
        command: Command,
        until: u64,
        needs: Option<usize>,
    ) -> State<V> {
        self.waiting += 1;
        self.waiting_in_order += usize::from(access.starts_in_order());
        State::Waiting { command, until, needs }
    }

    fn release(&mut self, place: usize, bytes: usize) {
        let slot = &mut self.slots[place];
        let (State::Waiting { command, .. }, Some(access)) =
            (mem::replace(&mut slot.state, State::Running), slot.access)
        else {
            unreachable!("it was waiting");
        };
        slot.value_bytes = bytes;
        self.waiting -= 1;
        self.waiting_in_order -= usize::from(access.starts_in_order());
        self.launch(place, command, bytes);
    }

    fn launch(&mut self, place: usize, command: Command, bytes: usize) {
        self.value_bytes += bytes;
        let ticket = self.ready.push((self.oldest + place as u64, command, bytes));
        self.running.push((self.start)(ticket));
    }

    /// The latest step that has to leave first.
    fn last_to_follow(&self, access: Access) -> Option<u64> {
        let is_alike = matches!(access.kind, Kind::Read | Kind::Write)
            && self.present[access.kind as usize] == self.present.iter().sum::<usize>();
        if is_alike {
            return None;
        }
        let follows =
            |slot: &Slot<T, V>| slot.access.is_some_and(|earlier| access.follows(earlier));
        Some(self.oldest + self.slots.iter().rposition(follows)? as u64)
    }

    fn start_waiting(&mut self, affords: &mut impl FnMut(usize) -> bool) {
        let mut is_held = false;
        self.is_starved = false;
        for place in 0..self.slots.len() {
            let Slot { state: State::Waiting { until, needs, .. }, access: Some(access), .. } =
                self.slots[place]
            else {
                continue;
            };
            let in_order = access.starts_in_order();
            let is_free = until <= self.oldest && !(in_order && is_held);
            match is_free.then(|| self.reserve(access, needs, affords)).flatten() {
                Some(bytes) => self.release(place, bytes),
                None => is_held |= in_order,
            }
        }
    }

    fn finish(&mut self, number: u64, outcome: Outcome<V>) {
        let place = (number - self.oldest) as usize;
        let access = self.slots[place].access.expect("it has a command");
        let (state, held, seen) = match outcome {
            Outcome::Needs(command, bytes) => {
                self.moved = true;
                (self.hold(access, *command, 0, Some(bytes)), 0, bytes)
            }
            Outcome::Found { ref value, .. } | Outcome::Won(ref value) => {
                let bytes = weight(value.len());
                (State::Finished(outcome), bytes, bytes)
            }
            outcome => (State::Finished(outcome), 0, 0),
        };
        if access.reads() {
            self.expected_bytes = expect(self.expected_bytes, seen);
        }
        let slot = &mut self.slots[place];
        self.value_bytes = self.value_bytes + held - mem::replace(&mut slot.value_bytes, held);
        slot.state = state;
    }
}
