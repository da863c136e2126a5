//! The incoming half of a link. Everything in a message is checked before it is used.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use zerocopy::FromBytes;

use super::{
    ACKNOWLEDGEMENT, Chunk, DATA, END, HEADER_BYTES, Header, Operation, Totals, Transport, WINDOW,
    violation,
};
use crate::Role;
use crate::layout::{INBOUND, MESSAGE_BYTES, Memory, RECEIVE_SLOTS, RING_BYTES, receive_slot};

/// A message of the stream that has not been read to its end.
struct Incoming {
    slot: usize,
    /// What is unread of its own bytes, and of its chunk in the inbound ring.
    unread: [Range<usize>; 2],
    chunk_bytes: usize,
    chunk: Chunk,
}

pub(super) struct Receiver {
    role: Role,
    /// The slots in the order in which messages fill them, each with its length once it is filled.
    posted: VecDeque<(usize, Option<usize>)>,
    queue: VecDeque<Incoming>,
    /// The slots that have been read and must be posted again, each with the length of its chunk.
    emptied: Vec<(usize, usize)>,
    /// Of the stream's messages: those that have arrived, and those whose slots are posted again.
    admitted: Totals,
    consumed: Totals,
    has_heard_end: bool,
}

impl Receiver {
    pub(super) fn new(role: Role, transport: &mut impl Transport) -> io::Result<Self> {
        let (posted, queue, emptied, admitted, consumed, has_heard_end) = Default::default();
        let mut receiver = Self { role, posted, queue, emptied, admitted, consumed, has_heard_end };
        (0..RECEIVE_SLOTS).try_for_each(|slot| receiver.post_slot(transport, slot))?;
        Ok(receiver)
    }

    fn post_slot(&mut self, transport: &mut impl Transport, slot: usize) -> io::Result<()> {
        let start = receive_slot(slot);
        if !transport.post(Operation::Receive(slot), start..start + MESSAGE_BYTES)? {
            return Err(io::Error::other("libfabric takes fewer receives than it has promised"));
        }
        self.posted.push_back((slot, None));
        Ok(())
    }

    pub(super) fn note_message(&mut self, slot: usize, len: usize) {
        let posted = self.posted.iter_mut().find(|(posted, _)| *posted == slot);
        posted.expect("the receive was posted").1 = Some(len);
    }

    pub(super) fn note_chunk(&mut self, slot: usize) {
        let message = self.queue.iter_mut().find(|message| message.slot == slot);
        message.expect("a message waits for its chunk").chunk = Chunk::Settled;
    }

    /// Takes in the next message, if it has arrived, and returns what the peer has consumed.
    pub(super) fn admit(&mut self, transport: &mut impl Transport) -> io::Result<Option<Totals>> {
        let Some(&(slot, Some(len))) = self.posted.front() else { return Ok(None) };
        self.posted.pop_front();
        if !(HEADER_BYTES..=MESSAGE_BYTES).contains(&len) {
            return Err(violation("sends a message without a header"));
        }
        let start = receive_slot(slot);
        let header = Header::read_from_bytes(transport.memory().bytes(start..start + HEADER_BYTES));
        let header = header.expect("the length is a header's");
        let chunk_bytes = header.chunk_bytes.get() as usize;
        let is_bare = len == HEADER_BYTES && chunk_bytes == 0;
        match (header.kind.get(), is_bare) {
            (ACKNOWLEDGEMENT, true) => self.post_slot(transport, slot)?,
            (kind @ DATA, false) | (kind @ END, true) if !self.has_heard_end => {
                let (held, offset) =
                    (self.admitted.since(self.consumed), self.admitted.ring_offset());
                let ring_room = RING_BYTES - offset.max(held.ring_bytes as usize);
                if held.messages >= WINDOW || chunk_bytes > ring_room {
                    return Err(violation("sends more than it has credit for"));
                }
                self.admitted.add_message(chunk_bytes);
                self.has_heard_end = kind == END;
                let ring = INBOUND.start + offset..INBOUND.start + offset + chunk_bytes;
                let (unread, chunk) =
                    ([start + HEADER_BYTES..start + len, ring], Chunk::new(self.role, chunk_bytes));
                self.queue.push_back(Incoming { slot, unread, chunk_bytes, chunk });
            }
            _ => return Err(violation("sends a message that has no meaning")),
        }
        let (messages, ring_bytes) =
            (header.consumed_messages.get(), header.consumed_ring_bytes.get());
        Ok(Some(Totals { messages, ring_bytes }))
    }

    /// Starts what is due, and returns what the peer may be told that this side has consumed.
    pub(super) fn post(&mut self, transport: &mut impl Transport) -> io::Result<Totals> {
        while let Some((slot, chunk_bytes)) = self.emptied.pop() {
            self.post_slot(transport, slot)?;
            self.consumed.add_message(chunk_bytes);
        }
        for message in self.queue.iter_mut().filter(|message| message.chunk == Chunk::Due) {
            if !transport.post(Operation::Read(message.slot), message.unread[1].clone())? {
                break;
            }
            message.chunk = Chunk::Moving;
        }
        Ok(self.consumed)
    }

    pub(super) fn read(
        &mut self,
        memory: &Memory,
        most: usize,
        mut take: impl FnMut(&[u8]),
    ) -> usize {
        let mut room = most;
        while let Some(message) = self.queue.front_mut() {
            let parts = if message.chunk == Chunk::Settled { 2 } else { 1 };
            for part in &mut message.unread[..parts] {
                let taken = room.min(part.len());
                take(memory.bytes(part.start..part.start + taken));
                (part.start, room) = (part.start + taken, room - taken);
            }
            if !message.unread.iter().all(Range::is_empty) {
                break;
            }
            self.emptied.push((message.slot, message.chunk_bytes));
            self.queue.pop_front();
        }
        most - room
    }

    pub(super) fn is_drained(&self) -> bool {
        self.queue.is_empty()
    }

    pub(super) fn has_heard_end(&self) -> bool {
        self.has_heard_end
    }

    pub(super) fn awaits_chunks(&self) -> bool {
        self.queue.iter().any(|message| message.chunk != Chunk::Settled)
    }

    pub(super) fn is_held_up(&self) -> bool {
        self.queue.iter().any(|message| message.chunk == Chunk::Due)
    }
}
