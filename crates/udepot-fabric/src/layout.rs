//! A connection's registered memory, which both sides lay out alike.
//!
//! ```text
//! | slots for received messages | slots for sent messages | outbound ring | inbound ring |
//! ```

use std::io;
use std::ops::Range;

use memmap2::{MmapMut, MmapRaw};

/// The longest message, with its header.
pub(crate) const MESSAGE_BYTES: usize = 16 << 10;
pub(crate) const RECEIVE_SLOTS: usize = 22;
pub(crate) const SEND_SLOTS: usize = 10;
/// The size of each ring. Positions in a ring wrap with a `u32`, so it is a power of two.
pub(crate) const RING_BYTES: usize = 256 << 10;

pub(crate) const MESSAGES: Range<usize> = 0..(RECEIVE_SLOTS + SEND_SLOTS) * MESSAGE_BYTES;
pub(crate) const OUTBOUND: Range<usize> = MESSAGES.end..MESSAGES.end + RING_BYTES;
pub(crate) const INBOUND: Range<usize> = OUTBOUND.end..OUTBOUND.end + RING_BYTES;

/// The memory that each side of a connection registers.
pub const CONNECTION_BYTES: usize = INBOUND.end;

pub(crate) fn receive_slot(slot: usize) -> usize {
    slot * MESSAGE_BYTES
}

pub(crate) fn send_slot(slot: usize) -> usize {
    (RECEIVE_SLOTS + slot) * MESSAGE_BYTES
}

/// Fresh pages for each connection, so that none ever holds another's bytes.
pub(crate) struct Memory(MmapRaw);

impl Memory {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(MmapMut::map_anon(CONNECTION_BYTES)?.into()))
    }

    pub(crate) fn start_of(&self, range: &Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= CONNECTION_BYTES);
        self.0.as_mut_ptr().wrapping_add(range.start)
    }

    pub(crate) fn write(&mut self, offset: usize, bytes: &[u8]) {
        let start = self.start_of(&(offset..offset + bytes.len()));
        // SAFETY: the range lies in the mapping, and `&mut self` rules out a slice of it.
        unsafe { start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }

    /// The caller must copy the bytes before it looks at them. A peer that breaks the protocol could
    /// change them meanwhile, and must garble no more than its own data by that.
    pub(crate) fn bytes(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: the range lies in the mapping, which is initialised.
        unsafe { std::slice::from_raw_parts(self.start_of(&range), range.len()) }
    }

    /// Frees the pages but keeps their addresses for good, so that a late write harms nothing.
    pub(crate) fn abandon(self) {
        // SAFETY: nothing reads the bytes again. A failure only keeps the pages.
        _ = unsafe { self.0.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
        std::mem::forget(self);
    }
}
