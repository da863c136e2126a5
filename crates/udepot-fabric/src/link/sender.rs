//! The outgoing half of a link.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::Range;

use zerocopy::IntoBytes;

use super::{
    ACKNOWLEDGED, ACKNOWLEDGEMENT, Chunk, DATA, END, HEADER_BYTES, Header, Operation, Totals,
    Transport, WINDOW, violation,
};
use crate::Role;
use crate::layout::{MESSAGE_BYTES, Memory, OUTBOUND, RING_BYTES, SEND_SLOTS, send_slot};

/// A run of bytes that is at least this long goes by RMA.
const SHORTEST_CHUNKED_BYTES: usize = 16 << 10;
/// With two chunks in a ring, one is copied while the other moves.
const LONGEST_CHUNK_BYTES: usize = RING_BYTES / 2;

/// A message that has not been sent yet.
struct Outgoing {
    kind: u32,
    slot: usize,
    /// With the header.
    len: usize,
    /// The bytes of its chunk in the outbound ring.
    ring: Range<usize>,
    chunk: Chunk,
}

pub(super) struct Sender {
    role: Role,
    free_slots: Vec<usize>,
    queue: VecDeque<Outgoing>,
    /// Of the stream's messages: those that were made, were sent, and were consumed by the peer.
    made: Totals,
    sent: Totals,
    credited: Totals,
    /// What the peer has been told that this side has consumed.
    reported: Totals,
    has_ended: bool,
    is_held_up: bool,
}

impl Sender {
    pub(super) fn new(role: Role) -> Self {
        let (queue, made, sent, credited, reported, has_ended, is_held_up) = Default::default();
        let free_slots = (0..SEND_SLOTS).collect();
        Self { role, free_slots, queue, made, sent, credited, reported, has_ended, is_held_up }
    }

    /// A slot for the stream's next message, if there is credit for one.
    fn take_slot(&mut self) -> Option<usize> {
        let has_credit = self.made.since(self.credited).messages < WINDOW;
        if has_credit && !self.has_ended { self.free_slots.pop() } else { None }
    }

    fn enqueue(&mut self, kind: u32, slot: usize, len: usize, chunk_bytes: usize) {
        let start = OUTBOUND.start + self.made.ring_offset();
        let (ring, chunk) = (start..start + chunk_bytes, Chunk::new(self.role, chunk_bytes));
        self.queue.push_back(Outgoing { kind, slot, len, ring, chunk });
        self.made.add_message(chunk_bytes);
    }

    pub(super) fn write(&mut self, memory: &mut Memory, slices: &[IoSlice<'_>]) -> usize {
        let mut slices = slices.iter().map(|slice| &**slice).filter(|slice| !slice.is_empty());
        let (mut rest, mut written) = (slices.next(), 0);
        while rest.is_some()
            && let Some(slot) = self.take_slot()
        {
            let (mut len, mut chunk_bytes) = (HEADER_BYTES, 0);
            while let Some(bytes) = rest.filter(|_| chunk_bytes == 0) {
                let is_chunked = bytes.len() >= SHORTEST_CHUNKED_BYTES;
                let (offset, room) = match is_chunked {
                    true => (OUTBOUND.start + self.made.ring_offset(), self.ring_room()),
                    false => (send_slot(slot) + len, MESSAGE_BYTES - len),
                };
                let taken = room.min(bytes.len());
                if taken == 0 {
                    break;
                }
                memory.write(offset, &bytes[..taken]);
                *if is_chunked { &mut chunk_bytes } else { &mut len } += taken;
                rest = if taken < bytes.len() { Some(&bytes[taken..]) } else { slices.next() };
            }
            if len + chunk_bytes == HEADER_BYTES {
                self.free_slots.push(slot);
                break;
            }
            self.enqueue(DATA, slot, len, chunk_bytes);
            written += len - HEADER_BYTES + chunk_bytes;
        }
        written
    }

    /// How long the next chunk may be. A chunk does not wrap around.
    fn ring_room(&self) -> usize {
        let free = RING_BYTES - self.made.since(self.credited).ring_bytes as usize;
        free.min(RING_BYTES - self.made.ring_offset()).min(LONGEST_CHUNK_BYTES)
    }

    pub(super) fn end(&mut self) -> bool {
        if let Some(slot) = self.take_slot() {
            self.enqueue(END, slot, HEADER_BYTES, 0);
            self.has_ended = true;
        }
        self.has_ended
    }

    /// Starts what is due, and reports that this side has `consumed` so much. Returns whether a
    /// message was sent.
    pub(super) fn post(
        &mut self,
        transport: &mut impl Transport,
        consumed: Totals,
    ) -> io::Result<bool> {
        let mut has_sent = false;
        self.is_held_up = false;
        for message in self.queue.iter_mut().filter(|message| message.chunk == Chunk::Due) {
            if !transport.post(Operation::Write(message.slot), message.ring.clone())? {
                self.is_held_up = true;
                break;
            }
            message.chunk = Chunk::Moving;
        }
        while let Some(&Outgoing { kind, slot, len, ref ring, chunk: Chunk::Settled }) =
            self.queue.front()
        {
            let chunk_bytes = ring.len();
            if !self.send(transport, (kind, slot, len, chunk_bytes), consumed)? {
                return Ok(has_sent);
            }
            self.sent.add_message(chunk_bytes);
            self.queue.pop_front();
            has_sent = true;
        }
        let unreported = consumed.since(self.reported);
        if (unreported.messages >= ACKNOWLEDGED.messages
            || unreported.ring_bytes >= ACKNOWLEDGED.ring_bytes)
            && let Some(&slot) = self.free_slots.last()
            && self.send(transport, (ACKNOWLEDGEMENT, slot, HEADER_BYTES, 0), consumed)?
        {
            self.free_slots.pop();
            has_sent = true;
        }
        Ok(has_sent)
    }

    /// Returns whether the provider has taken the message.
    fn send(
        &mut self,
        transport: &mut impl Transport,
        (kind, slot, len, chunk_bytes): (u32, usize, usize, usize),
        consumed: Totals,
    ) -> io::Result<bool> {
        let header = Header {
            kind: kind.into(),
            chunk_bytes: (chunk_bytes as u32).into(),
            consumed_messages: consumed.messages.into(),
            consumed_ring_bytes: consumed.ring_bytes.into(),
        };
        transport.memory_mut().write(send_slot(slot), header.as_bytes());
        let is_taken =
            transport.post(Operation::Send(slot), send_slot(slot)..send_slot(slot) + len)?;
        if is_taken {
            self.reported = consumed;
        }
        self.is_held_up |= !is_taken;
        Ok(is_taken)
    }

    pub(super) fn note_chunk(&mut self, slot: usize) {
        let message = self.queue.iter_mut().find(|message| message.slot == slot);
        message.expect("a message waits for its chunk").chunk = Chunk::Settled;
    }

    pub(super) fn note_sent(&mut self, slot: usize) {
        self.free_slots.push(slot);
    }

    /// Takes the peer's word that it has `consumed` so much.
    pub(super) fn credit(&mut self, consumed: Totals) -> io::Result<()> {
        let (claimed, possible) = (consumed.since(self.credited), self.sent.since(self.credited));
        if claimed.messages > possible.messages || claimed.ring_bytes > possible.ring_bytes {
            return Err(violation("acknowledges more than it was sent"));
        }
        self.credited = consumed;
        Ok(())
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.free_slots.len() == SEND_SLOTS
    }

    pub(super) fn is_held_up(&self) -> bool {
        self.is_held_up
    }
}
