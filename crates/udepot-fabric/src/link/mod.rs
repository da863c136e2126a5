//! A byte stream in each direction, made of messages and RMA transfers. A link never waits.
//!
//! Each message carries some bytes of the stream itself, and may announce a *chunk* that follows them.
//! A chunk lies in the sender's outbound ring, and goes to the same offset of the receiver's inbound
//! ring. The server moves the chunks of both directions: it reads a chunk after its announcement, and
//! writes a chunk before announcing it.
//!
//! A sender needs *credit*. It may be [`WINDOW`] messages and one ring ahead of what the receiver has
//! consumed. Every message says how much its sender has consumed. If there is no message to carry
//! that, a bare *acknowledgement* does, which needs no credit.

mod receiver;
mod sender;
#[cfg(test)]
mod tests;

use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Role;
use crate::layout::{Memory, RECEIVE_SLOTS, RING_BYTES};
use receiver::Receiver;
use sender::Sender;

const WINDOW: u32 = 16;
/// An acknowledgement is due once so much has been consumed since the last report.
const ACKNOWLEDGED: Totals = Totals { messages: WINDOW / 2, ring_bytes: RING_BYTES as u32 / 4 };
// Acknowledgements on their way cover at most one window and one ring, and each needs a slot.
const _: () = assert!(
    WINDOW + WINDOW / ACKNOWLEDGED.messages + RING_BYTES as u32 / ACKNOWLEDGED.ring_bytes
        <= RECEIVE_SLOTS as u32
);

/// An operation of the fabric, with the slot of the message to which it belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Receive(usize),
    Send(usize),
    /// Fetches the chunk that a received message announces.
    Read(usize),
    /// Delivers the chunk that a message to be sent will announce.
    Write(usize),
}

/// What a link needs of a fabric. Messages must fill the receives in the order of their posting, but
/// operations may complete in any order.
pub(crate) trait Transport {
    fn memory(&self) -> &Memory;

    fn memory_mut(&mut self) -> &mut Memory;

    /// Starts an operation on these bytes of the memory. Returns `false` if there is no room yet.
    fn post(&mut self, operation: Operation, local: Range<usize>) -> io::Result<bool>;

    /// Adds the operations that have completed. A receive comes with its message's length.
    fn reap(&mut self, completed: &mut Vec<(Operation, usize)>) -> io::Result<()>;
}

/// Counts since the connection began. They wrap around.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Totals {
    messages: u32,
    ring_bytes: u32,
}

impl Totals {
    fn since(self, earlier: Self) -> Self {
        Self {
            messages: self.messages.wrapping_sub(earlier.messages),
            ring_bytes: self.ring_bytes.wrapping_sub(earlier.ring_bytes),
        }
    }

    fn add_message(&mut self, chunk_bytes: usize) {
        self.messages = self.messages.wrapping_add(1);
        self.ring_bytes = self.ring_bytes.wrapping_add(chunk_bytes as u32);
    }

    /// Where in a ring the next chunk starts.
    fn ring_offset(self) -> usize {
        self.ring_bytes as usize % RING_BYTES
    }
}

/// The kinds of message.
const DATA: u32 = 1;
const ACKNOWLEDGEMENT: u32 = 2;
/// The stream ends here.
const END: u32 = 3;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    kind: U32,
    chunk_bytes: U32,
    consumed_messages: U32,
    consumed_ring_bytes: U32,
}

const HEADER_BYTES: usize = size_of::<Header>();

pub(crate) fn violation(what: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("the fabric's peer {what}"))
}

/// What has happened since the link was last asked.
#[derive(Clone, Copy, Default)]
pub(crate) struct Activity {
    pub(crate) has_completed: bool,
    pub(crate) has_sent: bool,
}

pub(crate) struct Link<T> {
    pub(crate) transport: T,
    sender: Sender,
    receiver: Receiver,
    completed: Vec<(Operation, usize)>,
    activity: Activity,
}

impl<T: Transport> Link<T> {
    /// Posts the receives, so it must come before the peer's first message.
    pub(crate) fn new(role: Role, mut transport: T) -> io::Result<Self> {
        let (sender, receiver) = (Sender::new(role), Receiver::new(role, &mut transport)?);
        Ok(Self {
            transport,
            sender,
            receiver,
            completed: Vec::new(),
            activity: Activity::default(),
        })
    }

    /// Takes in what has completed. After an error, only [`read`](Self::read) may be called.
    pub(crate) fn reap(&mut self) -> io::Result<()> {
        self.transport.reap(&mut self.completed)?;
        self.activity.has_completed |= !self.completed.is_empty();
        for (operation, len) in self.completed.drain(..) {
            match operation {
                Operation::Receive(slot) => self.receiver.note_message(slot, len),
                Operation::Read(slot) => self.receiver.note_chunk(slot),
                Operation::Write(slot) => self.sender.note_chunk(slot),
                Operation::Send(slot) => self.sender.note_sent(slot),
            }
        }
        while let Some(consumed) = self.receiver.admit(&mut self.transport)? {
            self.sender.credit(consumed)?;
        }
        Ok(())
    }

    /// Starts the operations that are due. After an error, only [`read`](Self::read) may be called.
    pub(crate) fn post(&mut self) -> io::Result<()> {
        let consumed = self.receiver.post(&mut self.transport)?;
        self.activity.has_sent |= self.sender.post(&mut self.transport, consumed)?;
        Ok(())
    }

    pub(crate) fn take_activity(&mut self) -> Activity {
        std::mem::take(&mut self.activity)
    }

    /// Gives `take` up to `most` bytes of the stream, in pieces, and returns how many.
    pub(crate) fn read(&mut self, most: usize, take: impl FnMut(&[u8])) -> usize {
        self.receiver.read(self.transport.memory(), most, take)
    }

    /// Whether everything has been read of which the peer has told.
    pub(crate) fn is_drained(&self) -> bool {
        self.receiver.is_drained()
    }

    /// Whether the peer has ended its stream, and all of that has been read.
    pub(crate) fn has_ended(&self) -> bool {
        self.receiver.is_drained() && self.receiver.has_heard_end()
    }

    /// Copies as many bytes as there is credit for, and returns how many.
    pub(crate) fn write(&mut self, slices: &[IoSlice<'_>]) -> usize {
        self.sender.write(self.transport.memory_mut(), slices)
    }

    /// Ends this side's stream, if there is credit for that. Returns whether it has been ended.
    pub(crate) fn end(&mut self) -> bool {
        self.sender.end()
    }

    /// Whether all that was written has left.
    pub(crate) fn is_flushed(&self) -> bool {
        self.sender.is_flushed()
    }

    /// Whether an operation other than a receive is unfinished.
    pub(crate) fn is_busy(&self) -> bool {
        !self.sender.is_flushed() || self.receiver.awaits_chunks()
    }

    /// Whether an operation is due for which the provider had no room. No completion need follow.
    pub(crate) fn is_held_up(&self) -> bool {
        self.sender.is_held_up() || self.receiver.is_held_up()
    }
}

/// How far a message's chunk has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Chunk {
    Due,
    Moving,
    /// There is none, or the other side moves it, or it has arrived.
    Settled,
}

impl Chunk {
    fn new(role: Role, bytes: usize) -> Self {
        if role == Role::Server && bytes > 0 { Self::Due } else { Self::Settled }
    }
}
