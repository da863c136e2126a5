//! A store's dimensions, and the arithmetic that follows from them.
//!
//! A store is cut into *segments*, which are allocated and cleaned whole. Within a segment, commits
//! are aligned to the *write unit* and records to the *grain*. [`Geometry`] holds these sizes. It
//! packs a record's location and size into an [`Address`], and works out how many live bytes the
//! store can hold while the cleaner still makes progress.

mod plan;

use std::ops::Range;

use crate::format::{checkpoint, commit, record};
use crate::{Address, Location, MAX_DEVICES, SegmentId};

/// 2.25 MiB holds two of the largest records, where 2 MiB would hold only one.
const SMALLEST_SEGMENT_BYTES: u64 = 9 << 18;
const LARGEST_SEGMENT_BYTES: u64 = SMALLEST_SEGMENT_BYTES << 9;
const SECTOR_BYTES: u32 = 512;
/// The slots for the superblock and the seals lie this far apart, so a larger write unit would span
/// two slots.
const LARGEST_UNIT_BYTES: u32 = 64 << 10;
const SIZE_CLASS_BITS: u32 = 6;
/// The format has 48 bits for a fingerprint, and as many for an address.
const MAX_FIELD_BITS: u32 = 48;
const MAX_SEGMENTS: u32 = 1 << 24;

/// A store's dimensions. Formatting fixes all of them but the number of segments and the `spread`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// The size of a segment.
    pub segment_bytes: u32,
    /// How many segments there are.
    pub segment_count: u32,
    /// The most segments that the store can grow to. This limit sets the width of an address.
    pub max_segments: u32,
    /// Commits start and end on multiples of this size, so no write shares a sector with another.
    pub write_unit_bytes: u32,
    /// Records start on multiples of this size.
    pub grain_bytes: u32,
    /// The size of a checkpoint's block, and the least that the cleaner gathers for a commit.
    pub block_bytes: u32,
    /// The most keys that the store takes.
    pub max_keys: u64,
    /// How many leading bits of a key's hash the index keeps.
    pub fingerprint_bits: u32,
    /// The devices that the segments lie on.
    pub spread: Spread,
}

/// The facts about a store's devices that decide how many segments the store keeps in reserve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spread {
    /// The number of devices. Each device has an open segment for each stream.
    pub devices: u32,
    /// Whether segments are zones.
    pub is_zoned: bool,
    /// How many zones are known to be worn out.
    pub retired: u32,
}

impl Spread {
    /// One device without zones.
    pub const ONE: Self = Self { devices: 1, is_zoned: false, retired: 0 };

    /// The number of free segments that are kept to replace zones which wear out just as they are
    /// being freed.
    pub(crate) fn wear_reserve(self) -> u32 {
        2 * u32::from(self.is_zoned)
    }

    /// The number of free segments that are kept for the cleaner: the reserve for worn zones, and
    /// one for each device after the first, so that all devices can be cleaned at once.
    pub(crate) fn cushion(self) -> u32 {
        self.wear_reserve() + self.devices - 1
    }
}

/// Dimensions that no store can have.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct GeometryError(String);

impl Geometry {
    /// Where the first segment starts. The superblocks and seals come before it.
    pub const DATA_OFFSET: u64 = 256 << 10;
    /// The smallest store.
    pub const MIN_CAPACITY: u64 = 32 << 20;
    /// The largest store.
    pub const MAX_CAPACITY: u64 = 1 << 50;
    /// The segments that users' data may not fill, in a store on one device: two open segments, two
    /// for rounding up two checkpoints, and four that keep deletes and the cleaner going.
    const RESERVED_SEGMENTS: u32 = 8;

    /// Checks every invariant that the other methods rely on.
    pub fn validate(&self) -> Result<(), GeometryError> {
        let Self {
            segment_bytes,
            write_unit_bytes: unit,
            grain_bytes: grain,
            block_bytes: block,
            ..
        } = *self;
        let require =
            |holds: bool, rule: &str| holds.then_some(()).ok_or_else(|| GeometryError(rule.into()));
        require((1..=1 << 41).contains(&self.max_keys), "max_keys must be from 1 to 2^41")?;
        require(
            (1..=MAX_FIELD_BITS).contains(&self.fingerprint_bits),
            "a fingerprint has 1 to 48 bits",
        )?;
        require(self.max_segments <= MAX_SEGMENTS, "max_capacity is too far above the capacity")?;
        require(
            unit.is_power_of_two()
                && grain.is_power_of_two()
                && (SECTOR_BYTES..=LARGEST_UNIT_BYTES).contains(&unit)
                && (8..=unit).contains(&grain)
                && (4 * unit..=4 << 20).contains(&block)
                && block % unit == 0
                && segment_bytes % block == 0
                && (16 * u64::from(unit)..=LARGEST_SEGMENT_BYTES).contains(&segment_bytes.into())
                && self.worst_padding_bytes() < self.payload_bytes() / 2,
            "the sizes of segment, block, write unit and grain do not fit together",
        )?;
        require(
            (1..=MAX_DEVICES).contains(&(self.spread.devices as usize)),
            "a store has at most 64 devices",
        )?;
        require(
            (self.reserved_segments() + 1..=self.max_segments).contains(&self.segment_count),
            "the number of segments is out of range",
        )?;
        require(self.address_bits() <= MAX_FIELD_BITS, "an address needs more than 48 bits")
    }

    /// The bytes that the store would use of one device without zones.
    pub fn device_bytes(&self) -> u64 {
        self.device_offset(Location { segment: SegmentId(self.segment_count), offset: 0 })
    }

    /// Where a location would be on one device without zones.
    #[inline]
    pub fn device_offset(&self, location: Location) -> u64 {
        Self::DATA_OFFSET
            + u64::from(location.segment.0) * u64::from(self.segment_bytes)
            + u64::from(location.offset)
    }

    /// Every segment.
    pub fn segments(&self) -> impl DoubleEndedIterator<Item = SegmentId> + use<> {
        (0..self.segment_count).map(SegmentId)
    }

    /// Where a segment's first commit starts: after its header.
    pub fn first_commit(&self, segment: SegmentId) -> Location {
        Location { segment, offset: self.write_unit_bytes }
    }

    /// `bytes`, rounded up to whole grains.
    #[inline]
    pub fn to_grains(&self, bytes: usize) -> usize {
        (bytes + self.grain_bytes as usize - 1) & !(self.grain_bytes as usize - 1)
    }

    /// `bytes`, rounded up to whole write units.
    pub fn to_units(&self, bytes: usize) -> usize {
        bytes.next_multiple_of(self.write_unit_bytes as usize)
    }

    /// Where a commit's first record starts.
    pub fn commit_header_bytes(&self) -> usize {
        self.to_grains(commit::HEADER_BYTES)
    }

    /// The most that the records of one commit may take.
    pub fn largest_commit_records(&self) -> usize {
        (self.payload_bytes() as usize).min(commit::MAX_COMMIT_BYTES) - self.commit_header_bytes()
    }

    /// The most that a commit takes, unless its first record or batch is larger.
    #[inline]
    pub fn usual_commit_bytes(&self) -> usize {
        (2 * self.block_bytes).min(self.payload_bytes()) as usize
    }

    /// With several devices, about this much of a burst of writes goes to one before the next.
    #[inline]
    pub fn stripe_bytes(&self) -> usize {
        self.to_units(self.block_bytes as usize / 4)
    }

    /// The longest commit that one group of single writes may make.
    #[inline]
    pub fn group_bytes(&self) -> usize {
        if self.spread.devices > 1 { self.stripe_bytes() } else { self.usual_commit_bytes() }
    }

    /// The bytes that the segment has left for the records of a commit which starts at `at`.
    #[inline]
    pub fn room_for_records(&self, at: Location) -> usize {
        ((self.segment_bytes - at.offset) as usize).saturating_sub(self.commit_header_bytes())
    }

    /// How many more commits than it needs the cleaner may make of a segment with `live_bytes`. Their
    /// padding takes at most a quarter of the space that the cleaning is sure to gain.
    pub fn spare_commits(&self, live_bytes: u32) -> u32 {
        let gain = (self.payload_bytes() - self.worst_padding_bytes()).saturating_sub(live_bytes);
        gain / 4 / (self.write_unit_bytes + self.commit_header_bytes() as u32)
    }

    /// The width of an [`Address`].
    #[inline]
    pub fn address_bits(&self) -> u32 {
        self.max_segments.next_power_of_two().ilog2() + self.offset_bits() + SIZE_CLASS_BITS
    }

    #[inline]
    fn offset_bits(&self) -> u32 {
        (self.segment_bytes - 1).ilog2() + 1 - self.grain_bytes.ilog2()
    }

    /// The address of a record of `bytes` at `location`.
    #[inline]
    pub fn address(&self, location: Location, bytes: usize) -> Address {
        let sectors = (location.offset % SECTOR_BYTES + bytes as u32).div_ceil(SECTOR_BYTES);
        let grains = u64::from(location.offset >> self.grain_bytes.ilog2());
        let place = u64::from(location.segment.0) << self.offset_bits() | grains;
        Address(place << SIZE_CLASS_BITS | u64::from(size_class(sectors)))
    }

    /// Where an addressed record starts.
    #[inline]
    pub fn location(&self, address: Address) -> Location {
        let place = address.0 >> SIZE_CLASS_BITS;
        let grains = place as u32 & ((1 << self.offset_bits()) - 1);
        Location {
            segment: SegmentId((place >> self.offset_bits()) as u32),
            offset: grains << self.grain_bytes.ilog2(),
        }
    }

    /// Whether an address that was read from the device lies in the store.
    pub fn contains(&self, address: Address) -> bool {
        let Location { segment, offset } = self.location(address);
        address.0 >> self.address_bits() == 0
            && segment.0 < self.segment_count
            && (self.write_unit_bytes..self.segment_bytes).contains(&offset)
    }

    /// The range of its segment to read for the record at `address`, or for the record's first
    /// `at_most` bytes. The range is widened to `alignment`, which is a power of two.
    #[inline]
    pub fn span(&self, address: Address, at_most: usize, alignment: usize) -> Range<u32> {
        let (start, mask) = (self.location(address).offset, alignment as u32 - 1);
        let sectors = class_sectors(address.0 as u32 & ((1 << SIZE_CLASS_BITS) - 1));
        let end = (start / SECTOR_BYTES + sectors) * SECTOR_BYTES;
        let end = (end as usize).min((start as usize).saturating_add(at_most)) as u32;
        start & !mask..((end + mask) & !mask).min(self.segment_bytes)
    }

    fn payload_bytes(&self) -> u32 {
        self.segment_bytes - self.write_unit_bytes
    }

    /// The most padding and header bytes that the cleaner adds when it moves one segment's records.
    fn worst_padding_bytes(&self) -> u32 {
        let per_commit = self.commit_header_bytes() + self.to_grains(record::MAX_HEADER_BYTES);
        (self.payload_bytes() / self.block_bytes + 2) * (self.write_unit_bytes + per_commit as u32)
    }

    /// How many live bytes a full segment counts as. The figure is below the segment's size, so
    /// that cleaning a segment with fewer live bytes always fits a fresh segment, and gains space.
    pub fn segment_capacity(&self) -> u32 {
        self.payload_bytes() - (self.payload_bytes() / 16).max(self.worst_padding_bytes())
    }

    /// The live bytes that a record with this footprint counts against the capacity.
    ///
    /// Records do not span segments, so a 2.25 MiB segment holds only two 800 KiB values. Each of
    /// the two counts as half a segment, which pays for the gap that they leave. In general, a
    /// record counts as one segment divided by how many such records fit in a segment.
    pub fn live_bytes(&self, footprint: u32) -> u64 {
        let capacity = self.segment_capacity();
        capacity.div_ceil((capacity / footprint.max(1)).max(1)).into()
    }

    /// The length of a large value's chunks. The length is chosen so that two chunks share a
    /// commit, and chunks fill a segment evenly.
    pub fn chunk_bytes(&self) -> u32 {
        let longest =
            (self.block_bytes - self.write_unit_bytes).min(record::MAX_VALUE_BYTES as u32);
        let footprint = self.segment_capacity() / self.segment_capacity().div_ceil(longest);
        footprint / self.grain_bytes * self.grain_bytes - record::MAX_HEADER_BYTES as u32
    }

    /// The most that the store can grow to.
    pub fn max_capacity(&self) -> u64 {
        self.device_offset(Location { segment: SegmentId(self.max_segments + 1), offset: 0 }) - 1
    }

    fn reserved_segments(&self) -> u32 {
        let Spread { devices, retired, .. } = self.spread;
        Self::RESERVED_SEGMENTS + 2 * (devices - 1) + self.spread.cushion() + retired
    }

    /// How many live bytes the store can hold.
    pub fn usable_bytes(&self) -> u64 {
        let usable = self.segment_count.saturating_sub(self.reserved_segments());
        u64::from(usable) * u64::from(self.segment_capacity())
    }

    /// About what writing a checkpoint costs, given its [`checkpoint_bytes`](crate::Usage::checkpoint_bytes).
    pub fn checkpoint_cost(&self, checkpoint_bytes: u64) -> u64 {
        checkpoint_bytes + checkpoint::row_bytes(self)
    }

    /// How many segments a checkpoint needs, given its [`checkpoint_bytes`](crate::Usage::checkpoint_bytes).
    pub fn checkpoint_segments(&self, checkpoint_bytes: u64) -> u32 {
        let blocks = checkpoint::blocks_needed(self, checkpoint_bytes);
        blocks.div_ceil((self.segment_bytes / self.block_bytes).into()) as u32
    }
}

/// Rounds a count of sectors up to a 6-bit class. Classes are exact up to 32 sectors. Beyond that,
/// there are four classes to each doubling, up to 4 MiB.
#[inline]
fn size_class(sectors: u32) -> u32 {
    if sectors <= 32 {
        return sectors - 1;
    }
    let shift = (sectors - 1).ilog2() - 2;
    32 + (shift - 3) * 4 + ((sectors - 1) >> shift) - 4
}

#[inline]
fn class_sectors(class: u32) -> u32 {
    if class < 32 { class + 1 } else { (5 + class % 4) << (class / 4 - 5) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_class_is_the_smallest_that_covers_the_record() {
        for sectors in 2..=8192 {
            let class = size_class(sectors);
            assert!(
                class < 64 && class_sectors(class) >= sectors && class_sectors(class - 1) < sectors
            );
        }
    }
}
