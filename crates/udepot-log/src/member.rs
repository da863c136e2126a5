//! The devices of a store. Each has a run of its segments, in the order in which they joined.

use crate::Geometry;

/// The most devices that a store has.
pub const MAX_DEVICES: usize = 64;
/// Two copies of the superblock and two seals.
const SLOTS: u64 = 4;

/// What a device has to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    /// The bytes that the store may use, from its start.
    pub capacity_bytes: u64,
    /// From the start of one zone to that of the next. Zero if it has none.
    pub zone_bytes: u64,
}

impl Room {
    /// That of a device without zones.
    pub fn plain(capacity_bytes: u64) -> Self {
        Self { capacity_bytes, zone_bytes: 0 }
    }

    /// Where a superblock or a seal is, given its place on a device without zones. With zones,
    /// each has one to itself.
    pub fn slot_offset(&self, plain_offset: u64) -> u64 {
        match self.zone_bytes {
            0 => plain_offset,
            zone_bytes => plain_offset / (Geometry::DATA_OFFSET / SLOTS) * zone_bytes,
        }
    }

    /// Where its first segment starts.
    pub fn data_offset(&self) -> u64 {
        self.slot_offset(Geometry::DATA_OFFSET)
    }

    /// From the start of one segment to that of the next.
    pub fn stride(&self, segment_bytes: u32) -> u64 {
        self.zone_bytes.max(segment_bytes.into())
    }

    /// How many segments it holds.
    pub fn segments(&self, segment_bytes: u32) -> u32 {
        let count =
            self.capacity_bytes.saturating_sub(self.data_offset()) / self.stride(segment_bytes);
        count.try_into().unwrap_or(u32::MAX)
    }
}

/// One device of a store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Random.
    pub id: u64,
    /// What the store has of it.
    pub room: Room,
    /// Its path when the store was last opened, to name it when it is missing.
    pub name: String,
}
