//! Choosing the dimensions of a store that is new, grows, or gains a device.

use super::{
    Geometry, GeometryError, LARGEST_SEGMENT_BYTES, LARGEST_UNIT_BYTES, MAX_FIELD_BITS,
    SMALLEST_SEGMENT_BYTES, Spread,
};
use crate::Room;

const BLOCK_BYTES: u32 = 256 << 10;
/// A device that joins a store must hold this many segments, which is well above what the device
/// adds to the reserve.
const MIN_ADDED_SEGMENTS: u32 = 8;
/// A fingerprint has this many bits beyond those that tell `max_keys` keys apart, so that under 1%
/// of lookups meet another key's record.
const SPARE_FINGERPRINT_BITS: u32 = 7;

impl Geometry {
    /// The dimensions for a device of `capacity` bytes.
    pub fn plan(
        capacity: u64,
        max_capacity: Option<u64>,
        max_keys: Option<u64>,
    ) -> Result<Self, GeometryError> {
        Self::plan_over(&[Room::plain(capacity)], None, max_capacity, max_keys)
    }

    /// The dimensions of a new store on the first of `rooms`. The other rooms are about to
    /// [join](Self::joined), so the sizes are chosen for all rooms together. `zone_capacity` is the
    /// least that any of their zones holds.
    pub fn plan_over(
        rooms: &[Room],
        zone_capacity: Option<u64>,
        max_capacity: Option<u64>,
        max_keys: Option<u64>,
    ) -> Result<Self, GeometryError> {
        let sizes = rooms.iter().map(|room| room.capacity_bytes);
        let (smallest, capacity) =
            (sizes.clone().min().unwrap_or(0), sizes.fold(0, u64::saturating_add));
        let max_capacity = max_capacity.unwrap_or_else(|| {
            let roomy = capacity.saturating_mul(64).min(256 << 30);
            roomy.max(capacity.saturating_mul(2)).min(Self::MAX_CAPACITY)
        });
        let is_out_of_range =
            |bytes: &u64| !(Self::MIN_CAPACITY..=Self::MAX_CAPACITY).contains(bytes);
        if let Some(capacity) = [smallest, capacity].into_iter().find(is_out_of_range) {
            return Err(GeometryError(format!(
                "the capacity is {capacity} bytes, and must be from 32 MiB to 1 PiB"
            )));
        }
        if !(capacity..=Self::MAX_CAPACITY).contains(&max_capacity) {
            return Err(GeometryError(format!(
                "max_capacity is {max_capacity} bytes, and must be from the capacity to 1 PiB"
            )));
        }
        // At least 256 segments keep the reserve small. At most 16,384 keep recovery's segment scan
        // short.
        let doublings = |bytes: u64| (bytes / SMALLEST_SEGMENT_BYTES).max(1).ilog2();
        let doublings = doublings(smallest / 256).min(5).max(doublings(capacity / 8192));
        let segment_bytes = zone_capacity.map_or(SMALLEST_SEGMENT_BYTES << doublings, |bytes| {
            bytes - bytes % u64::from(BLOCK_BYTES)
        });
        let segment_bytes = segment_bytes.min(LARGEST_SEGMENT_BYTES);
        if segment_bytes < SMALLEST_SEGMENT_BYTES {
            return Err(GeometryError("a zone must hold at least 2.25 MiB".into()));
        }
        let max_keys = max_keys.unwrap_or((capacity / 128).max(max_capacity / 512).min(1 << 41));
        // A coarser grain frees address bits for the index's tags, but wastes half a grain for each
        // record on average.
        let coarsest = (capacity / max_keys.max(1) / 2).clamp(8, 4096);
        let finest = max_capacity.next_power_of_two() >> 41;
        let grain = (max_capacity >> 36).min(coarsest).max(finest).max(8);
        let geometry = Self {
            segment_bytes: segment_bytes as u32,
            segment_count: rooms[0].segments(segment_bytes as u32),
            max_segments: (max_capacity / segment_bytes) as u32,
            write_unit_bytes: 4096,
            grain_bytes: 1 << grain.ilog2(),
            block_bytes: BLOCK_BYTES,
            max_keys,
            fingerprint_bits: (u64::BITS - max_keys.saturating_sub(1).leading_zeros()
                + SPARE_FINGERPRINT_BITS)
                .min(MAX_FIELD_BITS),
            spread: Spread { is_zoned: zone_capacity.is_some(), ..Spread::ONE },
        };
        if geometry.spread.is_zoned && geometry.segment_count <= geometry.reserved_segments() {
            return Err(GeometryError("a store needs at least 15 zones on one device".into()));
        }
        geometry.validate().map(|()| geometry)
    }

    /// Raises the write unit for devices that rewrite `block_bytes` at a time. `block_bytes` is a
    /// power of two.
    pub fn for_blocks(self, block_bytes: usize) -> Result<Self, GeometryError> {
        if block_bytes > LARGEST_UNIT_BYTES as usize {
            return Err(GeometryError(format!(
                "a device rewrites {block_bytes} bytes at a time, and a store can be kept safe only \
                 on blocks of up to {LARGEST_UNIT_BYTES}: use another device"
            )));
        }
        let fitted =
            Self { write_unit_bytes: self.write_unit_bytes.max(block_bytes as u32), ..self };
        fitted.validate().map(|()| fitted)
    }

    /// The dimensions once the store's only device has grown to `capacity` bytes. `capacity` must
    /// be at least the device's present size.
    pub fn grown(&self, capacity: u64) -> Result<Self, GeometryError> {
        if capacity > self.max_capacity() {
            return Err(GeometryError(format!(
                "{capacity} bytes were asked for, and the store was formatted to grow to at most {} \
                 (its max_capacity): ask for no more than that, or back it up and restore it into \
                 a larger store",
                self.max_capacity()
            )));
        }
        Ok(Self { segment_count: Room::plain(capacity).segments(self.segment_bytes), ..*self })
    }

    /// The dimensions with one more device.
    pub fn joined(&self, room: Room) -> Result<Self, GeometryError> {
        let (added, least) = (room.segments(self.segment_bytes), MIN_ADDED_SEGMENTS);
        if added < least {
            let bytes = room.data_offset() + u64::from(least) * room.stride(self.segment_bytes);
            return Err(GeometryError(format!("each device of this store needs {bytes} bytes")));
        }
        let segment_count = self.segment_count.saturating_add(added);
        if segment_count > self.max_segments {
            return Err(GeometryError(format!(
                "{} more bytes were asked for, and the store was formatted to grow to at most {} in \
                 all (its max_capacity): add less, or back it up and restore it into a larger store",
                room.capacity_bytes,
                self.max_capacity()
            )));
        }
        let spread = Spread { devices: self.spread.devices + 1, ..self.spread };
        let joined = Self { segment_count, spread, ..*self };
        joined.validate().map(|()| joined)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Location, SegmentId, record};

    #[test]
    fn every_capacity_has_a_plan_with_room_for_the_largest_record() {
        for capacity in (25..=50).flat_map(|bits| [1 << bits, (1u64 << bits) / 4 * 5]) {
            let Ok(geometry) = Geometry::plan(capacity, None, None) else {
                assert!(capacity > Geometry::MAX_CAPACITY, "{capacity}");
                continue;
            };
            assert!(geometry.device_bytes() <= capacity);
            assert!(geometry.segment_capacity() as usize > 2 * (record::MAX_VALUE_BYTES + 4096));
            assert!(geometry.max_keys >= (capacity / 128).min(1 << 41));
            assert!(100 * geometry.max_keys < 1 << geometry.fingerprint_bits, "{capacity}");
            let last = SegmentId(geometry.max_segments - 1);
            let location =
                Location { segment: last, offset: geometry.segment_bytes - geometry.grain_bytes };
            let address = geometry.address(location, 8);
            assert_eq!(geometry.location(address), location);
            assert_eq!(address.0 >> geometry.address_bits(), 0);
        }
    }

    #[test]
    fn the_write_unit_follows_blocks_of_up_to_64_kib() {
        for capacity in (25..=50).map(|bits| 1 << bits) {
            let geometry = Geometry::plan(capacity, None, None).unwrap();
            for (block, unit) in [(512, 4096), (16 << 10, 16 << 10), (64 << 10, 64 << 10)] {
                let fitted = geometry.for_blocks(block).unwrap();
                assert_eq!(fitted.write_unit_bytes, unit);
                assert!(fitted.largest_commit_records() > 2 << 20);
            }
            assert!(geometry.for_blocks(128 << 10).is_err());
        }
    }

    #[test]
    fn absurd_plans_are_refused() {
        assert!(Geometry::plan((32 << 20) - 1, None, None).is_err());
        assert!(Geometry::plan(u64::MAX, None, None).is_err());
        assert!(Geometry::plan(1 << 30, Some(1 << 29), None).is_err());
        assert!(Geometry::plan(1 << 30, Some(1 << 50), None).is_err());
        assert!(Geometry::plan(1 << 30, None, Some(0)).is_err());
    }

    #[test]
    fn a_segment_is_what_a_zone_holds_in_whole_blocks() {
        let room = Room { capacity_bytes: 100 << 31, zone_bytes: 1 << 31 };
        let plan = |room, bytes| Geometry::plan_over(&[room], Some(bytes), None, None);
        let geometry = plan(room, (1077 << 20) + 4096).unwrap();
        assert_eq!((geometry.segment_bytes, geometry.segment_count), (1077 << 20, 96));
        assert!(plan(room, 2 << 20).is_err());
        assert!(plan(Room { capacity_bytes: 15 << 31, ..room }, 1 << 30).is_ok());
        assert!(plan(Room { capacity_bytes: 14 << 31, ..room }, 1 << 30).is_err());
    }

    #[test]
    fn each_device_that_joins_adds_to_the_limit_until_there_are_64() {
        let rooms = [Room::plain(32 << 20); 64];
        let mut geometry = Geometry::plan_over(&rooms, None, None, None).unwrap();
        assert!(geometry.joined(Room::plain(16 << 20)).is_err());
        assert!(geometry.joined(Room::plain(1 << 40)).is_err());
        for &room in &rooms[1..] {
            let before = geometry;
            geometry = before.joined(room).unwrap();
            assert!(geometry.usable_bytes() > before.usable_bytes() + (20 << 20));
        }
        assert!(geometry.joined(rooms[0]).is_err());
    }
}
