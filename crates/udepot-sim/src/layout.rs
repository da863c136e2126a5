//! The devices that a run's disk is cut into.

use udepot_io::Zones;
use udepot_io::simulated::Shape;
use udepot_log::{Geometry, Room, Spread};

use crate::dice::Dice;

/// The most zones that wear out in a run.
pub(crate) const WORN_ZONES: u32 = 2;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub(crate) shape: Shape,
    /// How many devices the store starts with. The others join later.
    pub(crate) first_devices: usize,
}

impl Layout {
    pub(crate) const PLAIN: Self =
        Self { shape: Shape { devices: 1, zones: None, discards: false }, first_devices: 1 };

    /// With zones, `geometry` gets the segments that their reserve and their wear take.
    pub(crate) fn draw(dice: &mut Dice, geometry: &mut Geometry) -> Self {
        let devices = dice.pick(&[1, 1, 1, 2, 3]);
        let zones = dice.one_in(3).then(|| {
            geometry.segment_count += 2 + WORN_ZONES;
            geometry.spread = Spread { is_zoned: true, retired: WORN_ZONES, ..Spread::ONE };
            geometry.max_segments = 128;
            let capacity_bytes = dice.pick(&[16 << 10, 20 << 10, 48 << 10]);
            Zones { size_bytes: capacity_bytes + 4096, capacity_bytes, max_open: 7 }
        });
        let shape = Shape { devices, zones, discards: zones.is_none() && dice.one_in(3) };
        Self { shape, first_devices: dice.pick(&[1, devices, devices]) }
    }

    /// Whether it is one device without zones, which alone can grow.
    pub(crate) fn is_simple(&self) -> bool {
        self.shape.devices == 1 && self.shape.zones.is_none()
    }

    /// That of one device with `segments`.
    pub(crate) fn room(&self, geometry: &Geometry, segments: u32) -> Room {
        let zone_bytes = self.shape.zones.map_or(0, |zones| zones.size_bytes);
        let room = Room { capacity_bytes: 0, zone_bytes };
        let bytes = u64::from(segments) * room.stride(geometry.segment_bytes);
        Room { capacity_bytes: room.data_offset() + bytes, ..room }
    }
}
