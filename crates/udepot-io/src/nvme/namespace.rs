//! One namespace: turning operations into commands, and asking about its zones.

use std::fs::File;
use std::io;

use super::command::{
    Command, DATASET_MANAGEMENT, FLUSH, Identity, READ, WRITE, ZONE_RECEIVE, ZONE_SEND,
};
use crate::queue::{Kind, Operation, Perform};
use crate::{Buffer, Zone, ZoneState, fork};

const FORCE_UNIT_ACCESS: u32 = 1 << 30;
const DEALLOCATE: u64 = 1 << 2;
const FINISH: u32 = 2;
const RESET: u32 = 4;
/// The header then counts the zones that follow it, and not all that there are.
const PARTIAL_REPORT: u32 = 1 << 16;
/// The size of a report's header too.
const DESCRIPTOR_BYTES: usize = 64;

pub(super) struct Namespace {
    pub(super) file: File,
    pub(super) identity: Identity,
    pub(super) max_transfer_bytes: usize,
}

impl Namespace {
    /// The command for as much of a transfer or a flush as one may take, and how much that is.
    #[inline]
    pub(super) fn command(&self, operation: Operation) -> (Command, usize) {
        let Identity { namespace, sector_bits, has_volatile_cache, .. } = self.identity;
        let (opcode, flags) = match operation.kind {
            Kind::Read => (READ, 0),
            Kind::DurableWrite if has_volatile_cache => (WRITE, FORCE_UNIT_ACCESS),
            Kind::Write | Kind::DurableWrite => (WRITE, 0),
            _ => return (Command::new(FLUSH, namespace, 0, [0; 2]), 0),
        };
        let len = operation.len.min(self.max_transfer_bytes);
        // The drive counts from zero.
        let count = ((len >> sector_bits) as u32).wrapping_sub(1) & 0xffff;
        let command =
            Command::new(opcode, namespace, operation.offset >> sector_bits, [flags | count, 0]);
        (command.with_memory(operation.start, len), len)
    }

    /// Zones from the one at `offset` on, each with its capacity.
    pub(super) fn report(&self, mut offset: u64, count: usize) -> io::Result<Vec<(Zone, u64)>> {
        let Identity { namespace, sector_bits, .. } = self.identity;
        let mut zones = Vec::with_capacity(count);
        // A further report starts with the last zone of the one before.
        let mut skipped = 0;
        while zones.len() < count {
            let wanted = (1 + skipped + count - zones.len()) * DESCRIPTOR_BYTES;
            let mut page =
                Buffer::zeroed(wanted.next_multiple_of(512).min(self.max_transfer_bytes));
            let words = [page.len() as u32 / 4 - 1, PARTIAL_REPORT];
            let command = Command::new(ZONE_RECEIVE, namespace, offset >> sector_bits, words);
            // SAFETY: the page is ours, and as long as the command says.
            fork::read_safely(&mut page, |page| unsafe {
                command.with_memory(page.as_mut_ptr(), page.len()).run(&self.file)
            })?;
            let word = |bytes: &[u8], index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
            let found = word(&page, 0) as usize;
            if found <= skipped {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            for bytes in page.chunks(DESCRIPTOR_BYTES).skip(1).take(found).skip(skipped) {
                let [capacity, start, pointer] = [1, 2, 3].map(|i| word(bytes, i) << sector_bits);
                let (state, written_bytes) = match bytes[1] >> 4 {
                    0x1 => (ZoneState::Empty, 0),
                    0x2..=0x4 => (ZoneState::Open, pointer.saturating_sub(start)),
                    0xd => (ZoneState::ReadOnly, capacity),
                    0xe => (ZoneState::Full, capacity),
                    _ => (ZoneState::Offline, capacity),
                };
                zones.push((Zone { state, written_bytes }, capacity));
                offset = start;
            }
            skipped = 1;
        }
        zones.truncate(count);
        Ok(zones)
    }
}

impl Perform for Namespace {
    unsafe fn perform(&self, operation: Operation) -> io::Result<usize> {
        let Identity { namespace, sector_bits, .. } = self.identity;
        let (sector, mut range) = (operation.offset >> sector_bits, Buffer::zeroed(512));
        let (command, len) = match operation.kind {
            Kind::Reset => (Command::new(ZONE_SEND, namespace, sector, [0, RESET]), 0),
            Kind::Finish => (Command::new(ZONE_SEND, namespace, sector, [0, FINISH]), 0),
            Kind::Discard => {
                range[4..8].copy_from_slice(&((operation.len >> sector_bits) as u32).to_le_bytes());
                range[8..16].copy_from_slice(&sector.to_le_bytes());
                let command = Command::new(DATASET_MANAGEMENT, namespace, DEALLOCATE << 32, [0; 2]);
                (command.with_memory(range.start(), range.len()), operation.len)
            }
            _ => self.command(operation),
        };
        // SAFETY: the caller vouches for the operation's memory, and the range is ours.
        unsafe { command.run(&self.file) }.map(|()| len)
    }
}
