//! A submission queue and its completion queue: two rings in our memory, each with a doorbell.

use std::io;

use super::dma::{PAGE_BYTES, Pages, barrier};
use super::registers::Registers;
use crate::device::unsuitable;
use crate::nvme::Command;

pub(super) type SubmissionEntry = [u32; 16];
pub(super) type CompletionEntry = [u32; 4];
/// The drive inverts this bit of a completion's last word each time that it goes around the ring.
pub(super) const PHASE: u32 = 1 << 16;

pub(super) struct Completed {
    pub(super) id: u16,
    pub(super) status: u16,
    pub(super) result: u32,
}

/// A pair must not be used once its function has been dropped, since the doorbells go with that.
pub(super) struct QueuePair {
    pub(super) number: u16,
    pub(super) entries: usize,
    /// The submissions, and after them the completions.
    rings: Pages,
    completions_offset: usize,
    doorbells: [*mut u32; 2],
    /// The submissions' tail and the completions' head.
    positions: [usize; 2],
    /// The same, as the drive was last told.
    announced: [usize; 2],
    phase: u32,
}

// SAFETY: the doorbells are this pair's alone, and any thread may write them.
unsafe impl Send for QueuePair {}

impl QueuePair {
    pub(super) fn new(registers: &mut Registers, number: u16, entries: usize) -> io::Result<Self> {
        let doorbells = registers.doorbells(number);
        let doorbells =
            doorbells.ok_or_else(|| unsuitable("the drive lacks a queue's doorbell"))?;
        let completions_offset =
            (entries * size_of::<SubmissionEntry>()).next_multiple_of(PAGE_BYTES);
        let bytes = completions_offset + entries * size_of::<CompletionEntry>();
        let rings = Pages::new(&mut *registers.function, bytes)?;
        let (positions, announced) = Default::default();
        Ok(Self {
            number,
            entries,
            rings,
            completions_offset,
            doorbells,
            positions,
            announced,
            phase: PHASE,
        })
    }

    /// Where the drive sees the submissions and the completions.
    pub(super) fn addresses(&self) -> [u64; 2] {
        [0, self.completions_offset as u64].map(|offset| self.rings.address + offset)
    }

    #[inline]
    fn completions(&self) -> *mut CompletionEntry {
        self.rings.start().wrapping_add(self.completions_offset).cast()
    }

    /// Empties both rings. The controller must be disabled.
    pub(super) fn clear(&mut self) {
        (self.positions, self.announced, self.phase) = ([0; 2], [0; 2], PHASE);
        // SAFETY: the ring has this many entries, and a disabled controller writes none.
        unsafe { self.completions().write_bytes(0, self.entries) };
    }

    /// Adds a command, of which [`ring`](Self::ring) tells the drive. Together with this one, fewer
    /// commands than the pair has entries may be in flight.
    ///
    /// # Safety
    /// The memory that `pointers` name must be the command's until the command completes.
    #[inline]
    pub(super) unsafe fn push(&mut self, id: u16, command: Command, pointers: [u64; 2]) {
        let mut entry: SubmissionEntry = [0; 16];
        (entry[0], entry[1]) = (u32::from(id) << 16 | u32::from(command.opcode), command.namespace);
        let [first, second] = pointers.map(|pointer| [pointer as u32, (pointer >> 32) as u32]);
        entry[6..10].copy_from_slice([first, second].as_flattened());
        entry[10..14].copy_from_slice(&command.words);
        let tail = self.positions[0];
        // SAFETY: the entry lies in the ring, and the drive has fetched what was there before.
        unsafe {
            self.rings.start().cast::<SubmissionEntry>().add(tail).write(entry.map(u32::to_le))
        };
        self.positions[0] = if tail + 1 == self.entries { 0 } else { tail + 1 };
    }

    /// Takes the next completion, if the drive has written one.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<Completed> {
        let entry = self.completions().wrapping_add(self.positions[1]).cast::<u32>();
        // SAFETY: the word lies in the ring, which only the drive writes.
        let word = |index| u32::from_le(unsafe { entry.add(index).read_volatile() });
        if word(3) & PHASE != self.phase {
            return None;
        }
        // The rest of the entry, and the data, are valid only after the phase.
        barrier();
        let (result, last) = (word(0), word(3));
        self.positions[1] += 1;
        if self.positions[1] == self.entries {
            (self.positions[1], self.phase) = (0, self.phase ^ PHASE);
        }
        Some(Completed { id: last as u16, status: (last >> 17) as u16, result })
    }

    #[inline]
    pub(super) fn has_unannounced_commands(&self) -> bool {
        self.positions[0] != self.announced[0]
    }

    /// Tells the drive of the completions that were taken, and of the commands that were added.
    #[inline]
    pub(super) fn ring(&mut self) {
        for half in [1, 0] {
            let position = self.positions[half];
            if std::mem::replace(&mut self.announced[half], position) != position {
                barrier();
                // SAFETY: the doorbell is valid while the function lives.
                unsafe { self.doorbells[half].write_volatile((position as u32).to_le()) };
            }
        }
    }
}
