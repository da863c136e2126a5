//! The slab of a worker's requests, and the queues that link one connection's requests within it.

use std::ops::{Index, IndexMut};

use slab::Slab;
use udepot_proto::command::Request;

use super::access::Access;
use crate::executor::Answer;
use crate::memory::Reservation;

/// An empty slab keeps room for this many requests.
const KEPT_ENTRIES: usize = 512;

/// Names a request in its slab.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EntryId(u32);

/// A request, from its decoding until its reply is encoded.
pub(crate) struct Entry<T> {
    /// What the codec needs to encode the reply.
    pub(super) tag: T,
    /// The request's place among those of its connection.
    pub(super) number: u64,
    /// `None` once the request has finished.
    pub(super) access: Option<Access>,
    /// How many unfinished requests must finish before this one starts.
    pub(super) blockers: usize,
    /// The memory that the request takes beside its input.
    pub(super) bytes: usize,
    /// The memory that the request's reply was found to need.
    pub(super) needs: usize,
    pub(super) state: State,
    pub(super) links: [Option<EntryId>; 2],
}

impl<T> Entry<T> {
    #[inline]
    pub(super) fn is_finished(&self) -> bool {
        self.access.is_none()
    }
}

pub(super) enum State {
    /// The request waits or runs. It is `None` once its runner has taken it.
    Unfinished(Option<Request>),
    Answered {
        answer: Answer,
        _memory: Option<Reservation>,
    },
    /// The request was not run, because its client has gone.
    Dropped,
}

/// The requests of all connections of one protocol on one worker. A connection owns no memory for
/// its requests, and a new request takes the entry that was freed last, which is still in the cache.
pub(crate) struct Entries<T>(Slab<Entry<T>>);

impl<T> Entries<T> {
    pub(crate) fn new() -> Self {
        Self(Slab::new())
    }

    #[inline]
    pub(super) fn insert(&mut self, entry: Entry<T>) -> EntryId {
        EntryId(self.0.insert(entry) as u32)
    }

    #[inline]
    pub(super) fn remove(&mut self, id: EntryId) -> Entry<T> {
        self.0.remove(id.0 as usize)
    }

    /// The request of an entry that has not finished, unless its runner has taken it.
    #[inline]
    pub(crate) fn request(&mut self, id: EntryId) -> &mut Option<Request> {
        let State::Unfinished(request) = &mut self[id].state else {
            unreachable!("the request has finished")
        };
        request
    }

    /// Gives back what a burst has made the slab take.
    pub(crate) fn trim(&mut self) {
        if self.0.capacity() > KEPT_ENTRIES.max(4 * self.0.len()) {
            self.0.shrink_to_fit();
        }
    }
}

impl<T> Index<EntryId> for Entries<T> {
    type Output = Entry<T>;

    #[inline]
    fn index(&self, id: EntryId) -> &Entry<T> {
        &self.0[id.0 as usize]
    }
}

impl<T> IndexMut<EntryId> for Entries<T> {
    #[inline]
    fn index_mut(&mut self, id: EntryId) -> &mut Entry<T> {
        &mut self.0[id.0 as usize]
    }
}

/// A singly linked list of entries. An entry can be in one queue for each `LINK`.
#[derive(Default)]
pub(super) struct Queue<const LINK: usize> {
    first: Option<EntryId>,
    last: Option<EntryId>,
}

impl<const LINK: usize> Queue<LINK> {
    /// The entry after `previous`, or the first entry.
    #[inline]
    pub(super) fn after<T>(
        &self,
        entries: &Entries<T>,
        previous: Option<EntryId>,
    ) -> Option<EntryId> {
        previous.map_or(self.first, |previous| entries[previous].links[LINK])
    }

    #[inline]
    pub(super) fn first(&self) -> Option<EntryId> {
        self.first
    }

    pub(super) fn iter<'a, T>(
        &self,
        entries: &'a Entries<T>,
    ) -> impl Iterator<Item = EntryId> + use<'a, T, LINK> {
        std::iter::successors(self.first, |&id| entries[id].links[LINK])
    }

    #[inline]
    pub(super) fn push<T>(&mut self, entries: &mut Entries<T>, id: EntryId) {
        self.insert_after(entries, self.last, id);
    }

    /// Puts an entry after `previous`, or at the front.
    #[inline]
    pub(super) fn insert_after<T>(
        &mut self,
        entries: &mut Entries<T>,
        previous: Option<EntryId>,
        id: EntryId,
    ) {
        entries[id].links[LINK] = self.link(entries, previous).replace(id);
        if self.last == previous {
            self.last = Some(id);
        }
    }

    /// Takes out an entry that comes after `previous`, or is the first.
    #[inline]
    pub(super) fn remove_after<T>(
        &mut self,
        entries: &mut Entries<T>,
        previous: Option<EntryId>,
        id: EntryId,
    ) {
        let next = entries[id].links[LINK];
        *self.link(entries, previous) = next;
        if next.is_none() {
            self.last = previous;
        }
    }

    #[inline]
    fn link<'a, T>(
        &'a mut self,
        entries: &'a mut Entries<T>,
        previous: Option<EntryId>,
    ) -> &'a mut Option<EntryId> {
        previous.map_or(&mut self.first, |previous| &mut entries[previous].links[LINK])
    }
}
