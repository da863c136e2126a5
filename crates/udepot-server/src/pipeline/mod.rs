//! Overlaps the commands of one connection, with the results of running them one by one.
//!
//! The store orders writes among themselves by when they start, but not a read against a write in
//! flight. So writes start in order, and a command waits for any earlier one that it must
//! [follow](Access::follows). Others go past it. The oldest command never waits, so there is no
//! deadlock.

mod access;
#[cfg(test)]
mod tests;
mod tickets;

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::ops::Deref;
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use self::access::Access;
pub(crate) use self::tickets::Ticket;
use crate::command::{Command, Fetch, Kind, Outcome};

/// The most steps between a connection's input and its output. Each key of a `get` is one.
const MAX_STEPS: usize = 128;
/// No step is admitted once requests and expected values come to this much. Nor is a value kept
/// waiting for its turn once this much in values is.
const MAX_BYTES: usize = 4 << 20;
/// What a connection's values are taken to weigh until some have been read.
const FIRST_EXPECTED_BYTES: usize = 128 << 10;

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
    ready: tickets::Queue,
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
    charged_bytes: usize,
    value_bytes: usize,
    expected_bytes: usize,
}

struct Slot<T, V> {
    tag: T,
    access: Option<Access>,
    /// What it takes, beside the key, to run it again.
    fetch: Option<Box<Fetch>>,
    charged_bytes: usize,
    state: State<V>,
}

enum State<V> {
    /// The command may start once every step numbered below `until` has left.
    Waiting {
        command: Command,
        until: u64,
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
            ready: tickets::Queue::default(),
            running: FuturesUnordered::new(),
            slots: VecDeque::new(),
            oldest: 0,
            hasher: RandomState::new(),
            present: Default::default(),
            waiting: 0,
            waiting_in_order: 0,
            moved: false,
            charged_bytes: 0,
            value_bytes: 0,
            expected_bytes: FIRST_EXPECTED_BYTES,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub(crate) fn has_room(&self) -> bool {
        self.slots.len() < MAX_STEPS && self.charged_bytes < MAX_BYTES
    }

    pub(crate) fn push(&mut self, Step { tag, command, input_bytes }: Step<T>) {
        let state = State::Finished(Outcome::Done);
        let mut slot = Slot { tag, access: None, fetch: None, charged_bytes: input_bytes, state };
        if let Some(command) = command {
            let access =
                Access { key_hash: self.hasher.hash_one(command.key()), kind: command.kind() };
            let until = self.last_to_follow(access).map_or(0, |number| number + 1);
            slot.access = Some(access);
            if let Command::Fetch { fetch, .. } = &command {
                slot.fetch = Some(fetch.clone());
            }
            slot.charged_bytes += if access.reads() { self.expected_bytes } else { 0 };
            self.present[access.kind as usize] += 1;
            slot.state = if until > 0 || (access.starts_in_order() && self.waiting_in_order > 0) {
                self.waiting += 1;
                self.waiting_in_order += usize::from(access.starts_in_order());
                State::Waiting { command, until }
            } else {
                self.launch(self.slots.len(), command);
                State::Running
            };
        }
        self.charged_bytes += slot.charged_bytes;
        self.slots.push_back(slot);
    }

    /// Starts what may start, and collects what has finished. Call it again after a `pop`.
    pub(crate) fn poll(&mut self, context: &mut Context<'_>) {
        if mem::take(&mut self.moved) && self.waiting > 0 {
            self.start_waiting();
        }
        while let Poll::Ready(Some((number, outcome))) = self.running.poll_next_unpin(context) {
            self.finish(number, outcome);
        }
    }

    /// Takes the oldest step, if it has finished.
    pub(crate) fn pop(&mut self) -> Option<(T, Outcome<V>)> {
        let State::Finished(outcome) = &mut self.slots.front_mut()?.state else { return None };
        let outcome = mem::replace(outcome, Outcome::Done);
        let slot = self.slots.pop_front()?;
        self.oldest += 1;
        self.moved = true;
        self.charged_bytes -= slot.charged_bytes;
        if let Some(access) = slot.access {
            self.present[access.kind as usize] -= 1;
        }
        self.value_bytes -= value_bytes(&outcome);
        Some((slot.tag, outcome))
    }

    fn launch(&mut self, place: usize, command: Command) {
        let ticket = self.ready.push(self.oldest + place as u64, command);
        self.running.push((self.start)(ticket));
    }

    /// The latest step that has to leave first.
    fn last_to_follow(&self, access: Access) -> Option<u64> {
        let is_alike = matches!(access.kind, Kind::Read | Kind::Write)
            && self.present[access.kind as usize] == self.present.iter().sum();
        if is_alike {
            return None;
        }
        let follows =
            |slot: &Slot<T, V>| slot.access.is_some_and(|earlier| access.follows(earlier));
        Some(self.oldest + self.slots.iter().rposition(follows)? as u64)
    }

    fn start_waiting(&mut self) {
        let mut is_held = false;
        for place in 0..self.slots.len() {
            let Slot { state, access: Some(access), .. } = &mut self.slots[place] else { continue };
            let State::Waiting { until, .. } = *state else { continue };
            let in_order = access.starts_in_order();
            if until > self.oldest || (in_order && is_held) {
                is_held |= in_order;
            } else if let State::Waiting { command, .. } = mem::replace(state, State::Running) {
                self.waiting -= 1;
                self.waiting_in_order -= usize::from(in_order);
                self.launch(place, command);
            }
        }
    }

    fn finish(&mut self, number: u64, outcome: Outcome<V>) {
        let slot = &mut self.slots[(number - self.oldest) as usize];
        let (access, bytes) = (slot.access.expect("it has a command"), value_bytes(&outcome));
        if access.reads() {
            self.expected_bytes = bytes.max(self.expected_bytes - self.expected_bytes / 8);
        }
        slot.state = match outcome {
            // A value's size is not known until it is read. One that there is no room for is read
            // again in its turn, which is safe because later writes to its key still wait for it.
            Outcome::Found { key, .. } if number > self.oldest && self.value_bytes >= MAX_BYTES => {
                self.waiting += 1;
                self.waiting_in_order += usize::from(access.starts_in_order());
                let command = match slot.fetch.clone() {
                    Some(fetch) => Command::Fetch { key, fetch },
                    None => Command::Get { key },
                };
                State::Waiting { command, until: number }
            }
            outcome => {
                self.value_bytes += bytes;
                State::Finished(outcome)
            }
        };
    }
}

fn value_bytes(outcome: &Outcome<impl Deref<Target = [u8]>>) -> usize {
    if let Outcome::Found { value, .. } | Outcome::Won(value) = outcome { value.len() } else { 0 }
}
