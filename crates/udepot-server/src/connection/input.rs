//! The bytes that a connection has received, and the buffers that hold them.
//!
//! A request's key and value stay slices of the buffer that they arrived in. So a full buffer is not
//! overwritten, but *retired*, and counts against the connection until its last request is done.

use std::mem;
use std::rc::Rc;
use std::task::Waker;

use bytes::BytesMut;

use crate::memory::{Lease, Priority, Reservation, Spares};

/// The two sizes of buffer that are reused. The small one fits a connection's own memory.
const SMALL_BYTES: usize = 2 << 10;
const LARGE_BYTES: usize = 64 << 10;
/// A read of unknown length is offered at least this much room.
const SHORTEST_READ_BYTES: usize = 512;

/// A worker's idle buffers.
pub(super) struct InputSpares {
    small: Spares<BytesMut>,
    large: Spares<BytesMut>,
}

impl InputSpares {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { small: Spares::new(max_bytes), large: Spares::new(max_bytes) }
    }

    #[inline]
    fn of_size(&mut self, size: usize) -> Option<&mut Spares<BytesMut>> {
        match size {
            SMALL_BYTES => Some(&mut self.small),
            LARGE_BYTES => Some(&mut self.large),
            _ => None,
        }
    }
}

/// A buffer, and the size that it was allocated with.
#[derive(Default)]
struct Buffer {
    bytes: BytesMut,
    size: usize,
}

impl Buffer {
    /// If no slice of the buffer is left, gives it away and returns its size.
    #[inline]
    fn release(&mut self, spares: &mut InputSpares) -> Option<usize> {
        self.bytes.try_reclaim(self.size).then_some(())?;
        let Self { bytes, size } = mem::take(self);
        if let Some(idle) = spares.of_size(size) {
            idle.give(bytes, size);
        }
        Some(size)
    }
}

/// What a connection's codec is waiting for.
#[derive(Clone, Copy)]
pub(super) struct Awaited {
    /// How long the input must grow, or 0 if that is not known.
    pub(super) bytes: usize,
    /// The most that the input has to grow while `bytes` is 0.
    pub(super) max_line_bytes: usize,
}

pub(super) struct Input {
    current: Buffer,
    retired: Vec<Buffer>,
    /// The sizes of all these buffers.
    memory: Reservation,
    /// Whether the last reads suggest that the client sends more than a small buffer at a time.
    is_heavy: bool,
    /// Whether the current buffer was made for a line of unknown length.
    is_for_line: bool,
}

impl Input {
    pub(super) fn new(lease: &Rc<Lease>) -> Self {
        let (current, retired, is_heavy, is_for_line) = Default::default();
        Self { current, retired, memory: Reservation::new(lease), is_heavy, is_for_line }
    }

    /// The bytes that the codec has not taken. A read appends to them, within their capacity.
    #[inline]
    pub(super) fn bytes(&mut self) -> &mut BytesMut {
        &mut self.current.bytes
    }

    /// The most that one read may take. What follows a long line must fit a small buffer.
    #[inline]
    pub(super) fn read_limit(&self) -> usize {
        if self.is_for_line { SMALL_BYTES } else { usize::MAX }
    }

    /// Whether the connection waits for memory while it holds the buffer of a long line. Only a
    /// command whose value is announced by such a line leads to that.
    pub(super) fn is_hoarding(&self) -> bool {
        self.is_for_line && self.lease().is_waiting()
    }

    #[inline]
    pub(super) fn lease(&self) -> &Lease {
        self.memory.lease()
    }

    /// Makes room for a read, and returns whether there is any. With [`Priority::Next`] the
    /// connection may join the queue for memory, and `waker` is woken at its turn.
    #[inline]
    pub(super) fn make_room(
        &mut self,
        awaited: Awaited,
        priority: Priority,
        waker: &Waker,
        spares: &mut InputSpares,
    ) -> bool {
        let len = self.current.bytes.len();
        let wanted = if awaited.bytes > len { awaited.bytes } else { len + SHORTEST_READ_BYTES };
        if self.current.bytes.capacity() >= wanted {
            return true;
        }
        self.release_retired(spares);
        let held = self.memory.bytes();
        let wants_large = wanted <= LARGE_BYTES && (self.is_heavy || wanted > SMALL_BYTES);
        // Memory that was waited for holds one request and no part of the next. Otherwise many
        // connections could each hold such memory while they wait for more.
        let size = match wanted {
            _ if wants_large && self.memory.try_cover(held + LARGE_BYTES, Priority::Ahead) => {
                LARGE_BYTES
            }
            ..=SMALL_BYTES => SMALL_BYTES,
            _ if awaited.bytes > len => wanted,
            _ => awaited.max_line_bytes + SHORTEST_READ_BYTES,
        };
        if !self.memory.poll_cover(held + size, priority, waker) {
            return false;
        }
        self.move_to(size, spares);
        self.is_for_line = awaited.bytes <= len && size > LARGE_BYTES;
        true
    }

    /// Notes that the codec has taken a message. The next message leaves the buffer of a long line.
    #[inline]
    pub(super) fn note_message(&mut self, spares: &mut InputSpares) {
        if self.is_for_line {
            self.memory.set(self.memory.bytes() + SMALL_BYTES);
            self.move_to(SMALL_BYTES, spares);
        }
    }

    /// Moves what the codec has not taken to a new buffer, whose memory has been reserved.
    #[inline]
    fn move_to(&mut self, size: usize, spares: &mut InputSpares) {
        let spare = spares.of_size(size).and_then(Spares::take);
        let mut bytes = spare.unwrap_or_else(|| BytesMut::with_capacity(size));
        bytes.extend_from_slice(&self.current.bytes);
        self.replace(Buffer { bytes, size }, spares);
    }

    /// Notes a read of `bytes`. Returns whether it has filled the buffer, so that more may be there.
    #[inline]
    pub(super) fn note_read(&mut self, bytes: usize) -> bool {
        let is_full =
            self.current.bytes.len() == self.current.bytes.capacity() || bytes == self.read_limit();
        self.is_heavy =
            bytes >= SMALL_BYTES || is_full && (self.is_heavy || bytes >= SMALL_BYTES / 2);
        is_full
    }

    /// Gives up the buffers that nothing needs. The current buffer stays while the codec awaits the
    /// rest of a message.
    #[inline]
    pub(super) fn release(
        &mut self,
        is_between_messages: bool,
        has_requests: bool,
        spares: &mut InputSpares,
    ) {
        // While requests are unanswered, the next are likely to follow them into the same buffer.
        let is_kept = has_requests && self.current.size <= LARGE_BYTES;
        if is_between_messages && !is_kept && self.current.bytes.is_empty() {
            self.replace(Buffer::default(), spares);
        }
        self.release_retired(spares);
    }

    #[inline]
    fn replace(&mut self, new: Buffer, spares: &mut InputSpares) {
        let mut old = mem::replace(&mut self.current, new);
        old.bytes.clear();
        self.is_for_line = false;
        match old.release(spares) {
            Some(size) => self.memory.set(self.memory.bytes() - size),
            None => self.retired.push(old),
        }
    }

    #[inline]
    fn release_retired(&mut self, spares: &mut InputSpares) {
        if !self.retired.is_empty() {
            let mut freed = 0;
            self.retired.retain_mut(|buffer| {
                buffer.release(spares).inspect(|size| freed += size).is_none()
            });
            self.memory.set(self.memory.bytes() - freed);
        }
    }
}

#[test]
fn what_follows_a_long_line_does_not_keep_the_lines_buffer() {
    let memory = crate::memory::Memory::new(20 << 20);
    let (mut input, spares) =
        (Input::new(&Lease::new(&memory.requests, 0)), &mut InputSpares::new(0));
    let awaited = Awaited { bytes: 0, max_line_bytes: 1 << 20 };
    while input.bytes().len() < 100_000 {
        assert!(input.make_room(awaited, Priority::Next, Waker::noop(), spares));
        let (limit, bytes) = (input.read_limit(), input.bytes());
        let read = limit.min(bytes.capacity() - bytes.len());
        bytes.resize(bytes.len() + read, b'x');
        input.note_read(read);
    }
    drop(input.bytes().split_to(99_999));
    input.note_message(spares);
    input.release(true, false, spares);
    assert!(!input.bytes().is_empty());
    assert_eq!(input.memory.bytes(), SMALL_BYTES);
}
