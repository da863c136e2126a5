//! The disk's side of a run: which I/O completes, how, and what decays.

use std::collections::BTreeSet;

use udepot_io::ZoneState;
use udepot_io::simulated::{InFlight, Outcome};
use udepot_log::seal;

use crate::layout::WORN_ZONES;
use crate::profile::{Profile, Straggler};
use crate::world::World;

/// What a sweep does to its chosen I/O.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// It fails with EIO.
    Error,
    /// The process dies instead.
    Kill,
    /// Power is lost instead.
    PowerCut,
}

/// Which keys may give errors for damage.
#[derive(Clone, Debug)]
pub(crate) enum Damage {
    /// Only these, and the store must open.
    Values(BTreeSet<usize>),
    /// Any. The store may be refused, unless only one bit has flipped.
    Anywhere,
}

impl Damage {
    pub(crate) fn excuses(&self, key: usize) -> bool {
        match self {
            Self::Values(keys) => keys.contains(&key),
            Self::Anywhere => true,
        }
    }
}

/// The faults of the present life.
#[derive(Default)]
pub(crate) struct Weather {
    pub(crate) error_odds: usize,
    pub(crate) ambush_odds: usize,
    pub(crate) drop_odds: usize,
    pub(crate) misdirects_next: bool,
    pub(crate) has_failed_read: bool,
    pub(crate) has_failed_write: bool,
    /// A crash that is due before anything else happens.
    pub(crate) crash: Option<Mishap>,
}

impl World {
    /// Completes one I/O. Returns false if it holds the only one back, which needs `may_stall`.
    pub(crate) fn complete_io(&mut self, may_stall: bool) -> bool {
        let in_flight = self.disk.in_flight();
        let mut position = self.dice.below(in_flight);
        if self.is_straggler(position) && !self.dice.one_in(self.profile.straggler_odds) {
            if in_flight == 1 && may_stall {
                return false;
            }
            position = (position + 1) % in_flight;
        }
        let operation = self.disk.describe(position);
        self.completions += 1;
        let outcome = match self.scripted.take_if(|(at, _)| *at == self.completions) {
            None => self.draw_outcome(&operation),
            Some((_, Mishap::Error)) => Outcome::Error(libc::EIO),
            Some((_, crash)) => {
                self.weather.crash = Some(crash);
                return true;
            }
        };
        if self.disk.complete(position, outcome) {
            let is_read = matches!(operation, InFlight::Read(_));
            self.weather.has_failed_read |= is_read;
            // The store must get over these.
            let is_minor = matches!(operation, InFlight::Discard(_))
                || matches!(outcome, Outcome::WearsOut(_));
            self.weather.has_failed_write |= !is_read && !is_minor;
        }
        if matches!(outcome, Outcome::Error(_) | Outcome::Short) {
            self.leave_unfinished(&operation);
        }
        self.record(operation, outcome);
        true
    }

    /// The process dies.
    pub(crate) fn kill(&mut self) {
        for position in 0..self.disk.in_flight() {
            self.leave_unfinished(&self.disk.describe(position));
        }
        self.disk.kill();
    }

    fn leave_unfinished(&mut self, operation: &InFlight) {
        if let InFlight::Write(range) = operation {
            self.unfinished_writes.insert(range.start % self.profile.room().capacity_bytes);
        }
    }

    fn is_straggler(&self, position: usize) -> bool {
        let block_bytes = u64::from(self.profile.geometry.block_bytes);
        match (self.profile.straggler, self.disk.describe(position)) {
            (Straggler::Oldest, _) | (Straggler::OldestRead, InFlight::Read(_)) => position == 0,
            (Straggler::Block, InFlight::Write(range)) => {
                range.start % block_bytes == 0 && range.end - range.start == block_bytes
            }
            _ => false,
        }
    }

    fn draw_outcome(&mut self, operation: &InFlight) -> Outcome {
        let is_write = matches!(operation, InFlight::Write(_));
        let room = self.profile.room();
        if let InFlight::Reset(offset) = operation
            && offset % room.capacity_bytes >= room.data_offset()
            && self.worn_zones < WORN_ZONES
            && self.dice.one_in(200)
        {
            self.worn_zones += 1;
            return Outcome::WearsOut(self.dice.pick(&[ZoneState::ReadOnly, ZoneState::Offline]));
        }
        // Without its seal, damage to the last commit would rightly pass for a torn write.
        if self.weather.misdirects_next
            && room.zone_bytes == 0
            && matches!(operation, InFlight::Write(range) if !seal::OFFSETS.contains(&(range.start % room.capacity_bytes)))
        {
            self.weather.misdirects_next = false;
            (self.damage, self.must_open) = (Damage::Anywhere, false);
            return Outcome::Misdirected(self.draw_offset());
        }
        if !self.dice.one_in(self.weather.error_odds) {
            return Outcome::Success;
        }
        match self.dice.below(4) {
            0 | 1 if is_write || matches!(operation, InFlight::Read(_)) => Outcome::Short,
            2 if is_write => Outcome::Error(libc::ENOSPC),
            _ => Outcome::Error(libc::EIO),
        }
    }

    fn record(&mut self, operation: InFlight, outcome: Outcome) {
        let event = match (operation, outcome) {
            (InFlight::Write(range), Outcome::Success) => {
                if self.writes_durably {
                    self.since_flush.clear();
                }
                let now_ms = self.clock.system_ms();
                return self.witness.saw_write(&self.disk, range, now_ms, &mut self.tally);
            }
            (InFlight::Flush, Outcome::Success) => {
                self.since_flush.clear();
                return self.witness.saw_flush();
            }
            (_, Outcome::Success) => return,
            (_, Outcome::WearsOut(_)) => "a zone wears out",
            (InFlight::Discard(_), _) => "a discard fails",
            (InFlight::Reset(_) | InFlight::Finish(_), _) => "a zone's reset or finish fails",
            (_, Outcome::Short) => "a transfer is short",
            (_, Outcome::Misdirected(_)) => "a write is misdirected",
            (InFlight::Read(_), _) => "a read fails",
            (InFlight::Flush, _) => "a flush fails",
            (_, Outcome::Error(libc::ENOSPC)) => "a write fails with ENOSPC",
            _ => "a write fails with EIO",
        };
        self.tally.add(event, 1);
    }

    /// Somewhere that matters: in a segment, or in one of the four blocks before them.
    fn draw_offset(&mut self) -> u64 {
        let Profile { geometry, layout, .. } = self.profile;
        let device = self.dice.below(self.devices) as u64 * self.profile.room().capacity_bytes;
        let room = layout.room(&geometry, geometry.segment_count);
        if self.dice.one_in(10) {
            let slot = room.slot_offset(self.dice.below(4) as u64 * (64 << 10));
            return device + slot + self.dice.below(200) as u64;
        }
        let segment = self.dice.below(geometry.segment_count as usize) as u64;
        // Headers are at the starts of sectors.
        let within = self.dice.pick(&[100, 512]);
        let sector = self.dice.below(geometry.segment_bytes as usize / 512);
        device
            + room.data_offset()
            + segment * room.stride(geometry.segment_bytes)
            + (sector * 512 + self.dice.below(within)) as u64
    }

    /// Harms the disk once.
    pub(crate) fn decay(&mut self) {
        let bit = self.dice.below(8);
        match self.dice.below(9) {
            0 => self.weather.misdirects_next = true,
            1 => {
                let offset = self.draw_offset();
                self.flip_anywhere(offset, 1 << bit);
            }
            kind @ 2..=5 => {
                let Some(offset) = self.draw_metadata() else { return };
                // No checksum locates two bits.
                self.flip_anywhere(offset, if kind < 4 { 3 << (bit % 7) } else { 1 << bit });
            }
            _ => {
                let Some((key, value)) = self.draw_recent_value() else { return };
                // A part is enough to find it by, and may be all that one chunk has.
                let part = &value[self.dice.below(value.len() - 11)..][..12];
                let Some(start) = self.find_last(part) else { return };
                self.disk.flip(start + self.dice.below(part.len()) as u64, 1 << bit);
                match &mut self.damage {
                    Damage::Values(keys) => drop(keys.insert(key)),
                    Damage::Anywhere => self.must_open = false,
                }
                self.tally.add("a bit flips in a value", 1);
            }
        }
    }

    fn flip_anywhere(&mut self, offset: u64, mask: u8) {
        self.disk.flip(offset, mask);
        // A crash may tear the other copy of a damaged superblock.
        let room = self.profile.room();
        self.must_open = mask.is_power_of_two()
            && offset % room.capacity_bytes >= room.data_offset()
            && matches!(&self.damage, Damage::Values(keys) if keys.is_empty());
        self.damage = Damage::Anywhere;
        self.tally.add("a bit flips anywhere", 1);
    }

    /// A place in a block of a checkpoint, or in the header or the key of a recent record.
    fn draw_metadata(&mut self) -> Option<u64> {
        if self.dice.one_in(3) {
            return Some(self.find_last(b"uDCP")? + self.dice.below(200) as u64);
        }
        let (_, value) = self.draw_recent_value()?;
        Some(self.find_last(&value[..12])? - 1 - self.dice.below(24) as u64)
    }

    fn draw_recent_value(&mut self) -> Option<(usize, Vec<u8>)> {
        self.catalog.borrow().recent().nth(self.dice.below(20))
    }

    /// Where the last copy of `needle` starts in the segments.
    fn find_last(&self, needle: &[u8]) -> Option<u64> {
        let (image, first) = (self.disk.image(), self.profile.room().data_offset());
        let mut places = image[first as usize..].windows(needle.len());
        Some(first + places.rposition(|bytes| bytes[0] == needle[0] && bytes == needle)? as u64)
    }
}
