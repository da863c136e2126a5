//! The scheduler of one connection's requests, for every protocol that pipelines them.
//!
//! A [`Pipeline`] overlaps requests as far as its protocol's [`Order`] allows. A request waits for
//! each earlier request that it conflicts with, and others go past it. Writes start in order. The
//! oldest request waits for no other, so there is no deadlock.
//!
//! The pipeline does no I/O. Its caller runs the requests that [`start`](Pipeline::start) hands
//! out, and reports each [`Completion`].

mod access;
mod entries;
#[cfg(test)]
mod tests;

use std::rc::Rc;
use std::task::Waker;

use udepot_proto::command::{Command, Request};

pub(crate) use self::access::Order;
use self::access::{Access, Conflict};
pub(crate) use self::entries::{Entries, EntryId};
use self::entries::{Entry, Queue, State};
use crate::executor::{Answer, Budget, Kind};
use crate::memory::{Lease, Priority, Reservation};

/// The most requests of one connection that run at a time. Under [`Order::Serial`] it is also the
/// most that are unanswered, and under [`Order::Relaxed`] the most replies that wait for the socket.
const DEPTH: usize = 128;
/// Under [`Order::Relaxed`], the most requests that wait or run.
pub(crate) const WINDOW: usize = 1024;
/// About the memory of the future that runs a request.
const FUTURE_BYTES: usize = 1536;

/// The memory that every request in a pipeline takes, whatever its size.
const fn entry_bytes<T>() -> usize {
    size_of::<Entry<T>>() + FUTURE_BYTES
}

/// What a codec has made of one message.
pub(crate) enum Work {
    Run(Request),
    /// The message needs only its place among the replies.
    Answer(Answer),
}

/// How a run of a request has ended.
pub(crate) enum Completion {
    /// With the memory of the reply.
    Answered(Answer, Option<Reservation>),
    /// The request has done nothing, because it needs this much memory.
    Needs(Request, usize),
}

/// The state of a connection's socket, as far as it decides which requests start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outlet {
    /// Every encoded reply has been sent.
    Drained,
    Sending,
    /// No reply can be sent any more.
    Closed,
}

pub(crate) struct Pipeline {
    order: Order,
    /// The requests that have not started, in the order of their arrival.
    waiting: Queue<0>,
    /// The requests in the order of their replies. Under [`Order::Relaxed`] a request joins this
    /// queue only when it has finished.
    replies: Queue<1>,
    next_number: u64,
    len: usize,
    running: usize,
    /// How many of those may be waiting for a transaction's turn. They do not count towards the depth, or
    /// they could keep the transaction that has the turn from going on.
    awaiting_turns: usize,
    /// How many requests wait or run, in all and of each kind.
    unfinished: usize,
    unfinished_by_kind: [u16; Kind::ALL.len()],
    /// How many requests have blockers.
    blocked: usize,
    /// The memory of the entries.
    requests: Reservation,
    values: Rc<Lease>,
}

impl Pipeline {
    pub(crate) fn new(order: Order, requests: &Rc<Lease>, values: &Rc<Lease>) -> Self {
        let (waiting, replies, next_number, len, running, unfinished, unfinished_by_kind, blocked) =
            Default::default();
        let (requests, values) = (Reservation::new(requests), Rc::clone(values));
        Self {
            order,
            waiting,
            replies,
            next_number,
            len,
            running,
            awaiting_turns: 0,
            unfinished,
            unfinished_by_kind,
            blocked,
            requests,
            values,
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether any request has yet to start, or has finished and not been taken.
    #[inline]
    pub(crate) fn has_backlog(&self) -> bool {
        self.len > self.running
    }

    /// Whether another request may be [pushed](Self::push).
    #[inline]
    pub(crate) fn has_room<T>(&self) -> bool {
        let counted = match self.order {
            Order::Serial => self.len,
            Order::Relaxed => self.len - self.unfinished,
        };
        self.is_empty()
            || counted < DEPTH && self.requests.lease().allows(entry_bytes::<T>(), Priority::Ahead)
    }

    /// Whether a further request would have to wait for others to finish.
    #[inline]
    pub(crate) fn is_saturated(&self) -> bool {
        self.unfinished >= DEPTH
    }

    /// Whether a further request has to be refused.
    #[inline]
    pub(crate) fn is_window_full(&self) -> bool {
        self.unfinished >= WINDOW
    }

    #[inline]
    pub(crate) fn push<T>(&mut self, entries: &mut Entries<T>, tag: T, work: Work) {
        let mut bytes = entry_bytes::<T>();
        let (access, state) = match work {
            Work::Answer(answer) => (None, State::Answered { answer, _memory: None }),
            Work::Run(request) => {
                // A batch has been copied out of its input, into more than it came in.
                if let Command::Apply(batch) = &request.command {
                    bytes += 2 * batch.bytes();
                }
                (Some(Access::of(&request, self.order)), State::Unfinished(Some(request)))
            }
        };
        let blockers = access.map_or(0, |access| self.count_blockers(entries, access));
        let number = self.next_number;
        let id = entries.insert(Entry {
            tag,
            number,
            access,
            blockers,
            bytes,
            needs: 0,
            state,
            links: [None; 2],
        });
        self.next_number += 1;
        self.len += 1;
        self.requests.set(self.requests.bytes() + bytes);
        if let Some(access) = access {
            self.unfinished += 1;
            self.unfinished_by_kind[access.kind as usize] += 1;
            self.blocked += usize::from(blockers > 0);
            self.waiting.push(entries, id);
        }
        if self.order == Order::Serial || access.is_none() {
            self.replies.push(entries, id);
        }
    }

    /// The counts by kind give the answer unless keys have to be compared, which only
    /// [`Order::Serial`] asks for. Its queue of replies has every request.
    #[inline]
    fn count_blockers<T>(&self, entries: &Entries<T>, access: Access) -> usize {
        let mut blockers = 0;
        if self.unfinished == 0 {
            return blockers;
        }
        for (kind, &count) in Kind::ALL.into_iter().zip(&self.unfinished_by_kind) {
            match self.order.conflict(kind, access.kind) {
                Conflict::OnSameKey if count > 0 => {
                    let earlier = self.replies.iter(entries).filter_map(|id| entries[id].access);
                    return earlier.filter(|&earlier| access.follows(earlier, self.order)).count();
                }
                Conflict::Always => blockers += usize::from(count),
                Conflict::OnSameKey | Conflict::Never => {}
            }
        }
        blockers
    }

    /// Calls `run` for each request that may start. `run` may take the request or leave it in its
    /// entry, and returns the completion if there is one at once. If a request has to wait for other
    /// connections' memory, `waker` is woken at its turn.
    #[inline]
    pub(crate) fn start<T>(
        &mut self,
        entries: &mut Entries<T>,
        outlet: Outlet,
        waker: &Waker,
        mut run: impl FnMut(EntryId, &mut Option<Request>, Budget) -> Option<Completion>,
    ) {
        // Once a request that starts in order has been passed over, so is every later one.
        let (mut previous, mut is_order_held) = (None, false);
        while self.running - self.awaiting_turns < DEPTH
            && let Some(id) = self.waiting.after(entries, previous)
        {
            let Entry { access: Some(access), needs, blockers, .. } = entries[id] else {
                unreachable!("the queue has only waiting requests")
            };
            if blockers > 0 || is_order_held && access.starts_in_order() {
                (previous, is_order_held) = (Some(id), is_order_held || access.starts_in_order());
                continue;
            }
            if outlet == Outlet::Closed && access.is_only_for_reply() {
                self.waiting.remove_after(entries, previous, id);
                self.conclude(entries, id, State::Dropped);
                continue;
            }
            let (reservation, priority) =
                (Reservation::new(&self.values), self.priority(id, outlet));
            if needs > 0 && !reservation.poll_cover(needs, priority, waker) {
                return;
            }
            self.waiting.remove_after(entries, previous, id);
            self.running += 1;
            self.awaiting_turns += usize::from(access.may_await_turn);
            if let Some(completion) = run(id, entries.request(id), Budget { reservation, priority })
            {
                self.finish(entries, id, completion);
            }
        }
        self.values.stop_waiting();
    }

    /// A reply that has to wait for an earlier request must not hold memory that the earlier request
    /// may need. So only the reply that would be sent first counts as next.
    #[inline]
    fn priority(&self, id: EntryId, outlet: Outlet) -> Priority {
        let is_next = match self.order {
            Order::Serial => self.replies.first() == Some(id) && outlet != Outlet::Sending,
            Order::Relaxed => !self.values.holds_shared(),
        };
        if is_next { Priority::Next } else { Priority::Ahead }
    }

    /// Takes the completion of a request that was running. Call [`start`](Self::start) afterwards.
    #[inline]
    pub(crate) fn finish<T>(
        &mut self,
        entries: &mut Entries<T>,
        id: EntryId,
        completion: Completion,
    ) {
        self.running -= 1;
        self.awaiting_turns -=
            usize::from(entries[id].access.is_some_and(|access| access.may_await_turn));
        match completion {
            Completion::Answered(answer, _memory) => {
                self.conclude(entries, id, State::Answered { answer, _memory })
            }
            Completion::Needs(request, bytes) => {
                (*entries.request(id), entries[id].needs) = (Some(request), bytes);
                let is_earlier = |&other: &EntryId| entries[other].number < entries[id].number;
                let previous = self.waiting.iter(entries).take_while(is_earlier).last();
                self.waiting.insert_after(entries, previous, id);
            }
        }
    }

    #[inline]
    fn conclude<T>(&mut self, entries: &mut Entries<T>, id: EntryId, state: State) {
        let entry = &mut entries[id];
        let (access, number) =
            (entry.access.take().expect("a request finishes once"), entry.number);
        entry.state = state;
        self.unfinished -= 1;
        self.unfinished_by_kind[access.kind as usize] -= 1;
        if self.order == Order::Relaxed {
            self.replies.push(entries, id);
        }
        let mut previous = None;
        while self.blocked > 0
            && let Some(other) = self.waiting.after(entries, previous)
        {
            let later = &mut entries[other];
            if later.number > number
                && later.access.is_some_and(|one| one.follows(access, self.order))
            {
                later.blockers -= 1;
                self.blocked -= usize::from(later.blockers == 0);
            }
            previous = Some(other);
        }
    }

    /// Takes the next reply, if its request has finished. A request that was dropped has no answer.
    #[inline]
    pub(crate) fn pop<T>(&mut self, entries: &mut Entries<T>) -> Option<(T, Option<Answer>)> {
        let id = self.replies.first().filter(|&id| entries[id].is_finished())?;
        self.replies.remove_after(entries, None, id);
        let Entry { tag, bytes, state, .. } = entries.remove(id);
        self.len -= 1;
        self.requests.set(self.requests.bytes() - bytes);
        Some((tag, if let State::Answered { answer, .. } = state { Some(answer) } else { None }))
    }
}
