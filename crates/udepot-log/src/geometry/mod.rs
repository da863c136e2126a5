//! A store's dimensions, and the arithmetic that follows from them.

mod plan;

use std::ops::Range;

use crate::format::{checkpoint, commit, record};
use crate::{Address, Location, MAX_DEVICES, SegmentId};

/// Holds two of the largest records, where 2 MiB would hold one.
const SMALLEST_SEGMENT_BYTES: u64 = 9 << 18;
const LARGEST_SEGMENT_BYTES: u64 = SMALLEST_SEGMENT_BYTES << 9;
const SECTOR_BYTES: u32 = 512;
/// The copies of the superblock and the seals lie this far apart.
const LARGEST_UNIT_BYTES: u32 = 64 << 10;
const SIZE_CLASS_BITS: u32 = 6;
/// A checkpoint's entry has 48 bits for each of its two halves.
const MAX_FIELD_BITS: u32 = 48;
const MAX_SEGMENTS: u32 = 1 << 24;

/// A store's dimensions. All but the number of segments are fixed when it is formatted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// The size of a segment.
    pub segment_bytes: u32,
    /// How many segments there are.
    pub segment_count: u32,
    /// How many there can be after growth. It sets the width of an address.
    pub max_segments: u32,
    /// Commits start and end on multiples of this, so no write shares a sector with another.
    pub write_unit_bytes: u32,
    /// Records start on multiples of this.
    pub grain_bytes: u32,
    /// The size of a checkpoint's block, and the least that the cleaner gathers for a commit.
    pub block_bytes: u32,
    /// The most keys that the store takes.
    pub max_keys: u64,
    /// What its segments lie on.
    pub spread: Spread,
}

/// What a store's devices mean for the segments that it must keep in reserve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spread {
    /// How many there are. Each has an open segment for either stream.
    pub devices: u32,
    /// Whether segments are zones.
    pub is_zoned: bool,
    /// How many zones are known to be worn out.
    pub retired: u32,
}

impl Spread {
    /// One device without zones.
    pub const ONE: Self = Self { devices: 1, is_zoned: false, retired: 0 };

    /// Free segments that stand in for zones that wear out just as they were to be freed.
    pub(crate) fn for_wear(self) -> u32 {
        2 * u32::from(self.is_zoned)
    }

    /// Those, and one for each further device, so that all can be cleaned at once.
    pub(crate) fn cushion(self) -> u32 {
        self.for_wear() + self.devices - 1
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
    /// Segments of one device that users' data may not fill: two open ones, two for the rounding
    /// of two checkpoints, and four that keep deletes and the cleaner going.
    const RESERVED_SEGMENTS: u32 = 8;

    /// Checks all that the other methods rely on.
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

    /// The width of an [`Address`].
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

    /// The bytes of its segment to read for an addressed record, or for its first `at_most`
    /// bytes. `alignment` is a power of two.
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

    /// The most that the cleaner adds to one segment's records when it moves them.
    fn worst_padding_bytes(&self) -> u32 {
        let per_commit = self.commit_header_bytes() + self.to_grains(record::MAX_HEADER_BYTES);
        (self.payload_bytes() / self.block_bytes + 2) * (self.write_unit_bytes + per_commit as u32)
    }

    /// How much charge a segment counts for. The slack below its size is why cleaning a segment
    /// that holds less always fits a fresh one, and gains space.
    pub fn segment_capacity(&self) -> u32 {
        self.payload_bytes() - (self.payload_bytes() / 16).max(self.worst_padding_bytes())
    }

    /// What a record with this footprint counts against the capacity: its share of a segment that
    /// is filled with its like, so that the gaps that large records leave are paid for.
    pub fn live_bytes(&self, footprint: u32) -> u64 {
        let whole = self.segment_capacity();
        whole.div_ceil((whole / footprint.max(1)).max(1)).into()
    }

    /// The length of a large value's chunks: two share a commit, and they fill a segment evenly.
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

    /// The charge that the store can hold.
    pub fn usable_bytes(&self) -> u64 {
        let usable = self.segment_count.saturating_sub(self.reserved_segments());
        u64::from(usable) * u64::from(self.segment_capacity())
    }

    /// How many segments a checkpoint of `entries` entries needs.
    pub fn checkpoint_segments(&self, entries: u64) -> u32 {
        let blocks = checkpoint::blocks_needed(self, entries);
        blocks.div_ceil((self.segment_bytes / self.block_bytes).into()) as u32
    }
}

/// Exact up to 32 sectors, and then four classes to each doubling, up to 4 MiB.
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
