//! The devices of a store, and where segments lie on each.
//!
//! A device starts with four *slots*, for two copies of the superblock and two seals. Its segments
//! follow. Segments are numbered through the devices in the order in which the devices joined the
//! store, so each device has one contiguous range of segment numbers.

use crate::Geometry;

/// The most devices that a store has.
pub const MAX_DEVICES: usize = 64;
/// The number of slots at the start of a device.
const SLOTS: u64 = 4;

/// The space that a device offers to a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    /// How many bytes the store may use, from the start of the device.
    pub capacity_bytes: u64,
    /// The distance from the start of one zone to the start of the next. Zero if the device has no
    /// zones.
    pub zone_bytes: u64,
}

impl Room {
    /// The room on a device without zones.
    pub fn plain(capacity_bytes: u64) -> Self {
        Self { capacity_bytes, zone_bytes: 0 }
    }

    /// The offset of the slot that a device without zones has at `plain_offset`. On a zoned device,
    /// each slot takes a whole zone.
    pub fn slot_offset(&self, plain_offset: u64) -> u64 {
        match self.zone_bytes {
            0 => plain_offset,
            zone_bytes => plain_offset / (Geometry::DATA_OFFSET / SLOTS) * zone_bytes,
        }
    }

    /// The offset of the device's first segment.
    pub fn data_offset(&self) -> u64 {
        self.slot_offset(Geometry::DATA_OFFSET)
    }

    /// The distance from the start of one segment to the start of the next.
    pub fn stride(&self, segment_bytes: u32) -> u64 {
        self.zone_bytes.max(segment_bytes.into())
    }

    /// How many segments the device holds.
    pub fn segments(&self, segment_bytes: u32) -> u32 {
        let count =
            self.capacity_bytes.saturating_sub(self.data_offset()) / self.stride(segment_bytes);
        count.try_into().unwrap_or(u32::MAX)
    }
}

/// One device of a store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// A random number that identifies the device.
    pub id: u64,
    /// The space that the store has on the device.
    pub room: Room,
    /// The device's path when the store was last opened. Errors name a missing device by this path.
    pub name: String,
}
