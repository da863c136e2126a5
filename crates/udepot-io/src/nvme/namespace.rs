//! One namespace: turning operations into commands, and asking about its zones.

use std::io;

use super::command::{Command, DATASET_MANAGEMENT, FLUSH, READ, WRITE, ZONE_RECEIVE, ZONE_SEND};
use crate::device::unsuitable;
use crate::os::MAX_ALIGNMENT;
use crate::queue::{Kind, Operation};
use crate::{Buffer, Zone, ZoneState, Zones};

/// Offsets in the Identify structures: FLBAS and LBAF of a namespace, and VWC of a controller.
const FORMAT_IN_USE: usize = 26;
const SECTOR_FORMATS: usize = 128;
const VOLATILE_WRITE_CACHE: usize = 525;

const FORCE_UNIT_ACCESS: u32 = 1 << 30;
const DEALLOCATE: u64 = 1 << 2;
const FINISH: u32 = 2;
const RESET: u32 = 4;
/// The header then counts the zones that follow it, and not all that there are.
const PARTIAL_REPORT: u32 = 1 << 16;
/// The size of a report's header too.
const DESCRIPTOR_BYTES: usize = 64;
const LONGEST_REPORT_BYTES: usize = 128 << 10;
/// A command counts sectors in 16 bits.
const LONGEST_TRANSFER_BYTES: usize = 8 << 20;
/// A discard counts sectors in 32 bits.
const LONGEST_DISCARD_BYTES: usize = 1 << 31;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Namespace {
    pub(crate) id: u32,
    pub(crate) sector_bits: u32,
    pub(crate) has_volatile_cache: bool,
    max_transfer_bytes: usize,
}

impl Namespace {
    /// Reads the Identify structures of a namespace and of its controller. A namespace whose
    /// sectors a store cannot use is refused.
    pub(crate) fn new(
        id: u32,
        [namespace, controller]: [&[u8]; 2],
        max_transfer_bytes: usize,
    ) -> io::Result<Self> {
        let format = &namespace[SECTOR_FORMATS + 4 * Self::format_in_use(namespace)..];
        let (metadata_bytes, sector_bits) = (u16::from_le_bytes([format[0], format[1]]), format[2]);
        let sector_bytes = 1_usize << sector_bits.min(31);
        if metadata_bytes != 0 || !(512..=MAX_ALIGNMENT).contains(&sector_bytes) {
            return Err(unsuitable(format!(
                "its sectors have {sector_bytes} bytes and {metadata_bytes} of metadata, and \
                 uDepot's NVMe commands need 512 to 4096 and none"
            )));
        }
        let max_transfer_bytes = max_transfer_bytes.clamp(MAX_ALIGNMENT, LONGEST_TRANSFER_BYTES);
        Ok(Self {
            id,
            sector_bits: sector_bits.into(),
            has_volatile_cache: controller[VOLATILE_WRITE_CACHE] & 1 != 0,
            max_transfer_bytes: max_transfer_bytes & !(MAX_ALIGNMENT - 1),
        })
    }

    /// The number of the sector format that a namespace's Identify structure names.
    pub(crate) fn format_in_use(namespace: &[u8]) -> usize {
        usize::from(namespace[FORMAT_IN_USE] & 0x0f | namespace[FORMAT_IN_USE] >> 1 & 0x30)
    }

    /// Whether the operation is a flush of a drive that has nothing to flush.
    #[inline]
    pub(crate) fn is_needless(&self, operation: Operation) -> bool {
        operation.kind == Kind::Flush && !self.has_volatile_cache
    }

    /// The command for as much of an operation as one command may take, and how much that is. The
    /// memory of a discard's command is its [`discard_range`](Self::discard_range).
    #[inline]
    pub(crate) fn command(&self, operation: Operation) -> (Command, usize) {
        let sector = operation.offset >> self.sector_bits;
        let (opcode, flags) = match operation.kind {
            Kind::Read => (READ, 0),
            Kind::DurableWrite if self.has_volatile_cache => (WRITE, FORCE_UNIT_ACCESS),
            Kind::Write | Kind::DurableWrite => (WRITE, 0),
            Kind::Flush => return (Command::new(FLUSH, self.id, 0, [0; 2]), 0),
            Kind::Reset => return (Command::new(ZONE_SEND, self.id, sector, [0, RESET]), 0),
            Kind::Finish => return (Command::new(ZONE_SEND, self.id, sector, [0, FINISH]), 0),
            Kind::Discard => {
                let command = Command::new(DATASET_MANAGEMENT, self.id, DEALLOCATE << 32, [0; 2]);
                return (command, operation.len.min(LONGEST_DISCARD_BYTES));
            }
        };
        let len = operation.len.min(self.max_transfer_bytes);
        // The drive counts from zero.
        let count = ((len >> self.sector_bits) as u32).wrapping_sub(1) & 0xffff;
        (Command::new(opcode, self.id, sector, [flags | count, 0]), len)
    }

    /// Describes the `len` bytes at `offset` to the command of a discard. It is a whole page, since
    /// some drives fetch that however few ranges the command has.
    pub(crate) fn discard_range(&self, offset: u64, len: usize) -> Buffer {
        let (sector, count) = (offset >> self.sector_bits, len >> self.sector_bits);
        let mut page = Buffer::zeroed(4096);
        page[..16]
            .copy_from_slice(&(u128::from(sector) << 64 | (count as u128) << 32).to_le_bytes());
        page
    }

    /// Describes a namespace that has `count` zones of `size_bytes`. `run` is as for
    /// [`report`](Self::report).
    pub(crate) fn zones(
        &self,
        (count, size_bytes): (usize, u64),
        max_open: u32,
        run: impl FnMut(Command, &mut [u8]) -> io::Result<()>,
    ) -> io::Result<Zones> {
        let capacities = self.list(0, count, run)?.into_iter().map(|(_, capacity)| capacity);
        Ok(Zones { size_bytes, capacity_bytes: capacities.min().unwrap_or(0), max_open })
    }

    /// Asks about `count` zones, from the one at `offset` on. `run` carries out a command that
    /// fills the memory that comes with it.
    pub(crate) fn report(
        &self,
        offset: u64,
        count: usize,
        run: impl FnMut(Command, &mut [u8]) -> io::Result<()>,
    ) -> io::Result<Vec<Zone>> {
        Ok(self.list(offset, count, run)?.into_iter().map(|(zone, _)| zone).collect())
    }

    /// As [`report`](Self::report), with the capacity of each zone.
    fn list(
        &self,
        mut offset: u64,
        count: usize,
        mut run: impl FnMut(Command, &mut [u8]) -> io::Result<()>,
    ) -> io::Result<Vec<(Zone, u64)>> {
        let Self { id, sector_bits, max_transfer_bytes, .. } = *self;
        let mut zones = Vec::with_capacity(count);
        // A further report starts with the last zone of the one before.
        let mut skipped = 0;
        while zones.len() < count {
            let wanted = (1 + skipped + count - zones.len()) * DESCRIPTOR_BYTES;
            let longest = max_transfer_bytes.min(LONGEST_REPORT_BYTES);
            let mut page = Buffer::zeroed(wanted.next_multiple_of(512).min(longest));
            let words = [page.len() as u32 / 4 - 1, PARTIAL_REPORT];
            run(Command::new(ZONE_RECEIVE, id, offset >> sector_bits, words), &mut page)?;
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
