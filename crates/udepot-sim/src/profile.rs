//! The character of one run. Runs differ widely, since some faults hide unless others are absent.

use udepot_core::Mode;
use udepot_log::{Geometry, Room, Spread};

use crate::dice::Dice;
use crate::features::Features;
use crate::layout::Layout;

/// The I/O that a slow disk holds back.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Straggler {
    Oldest,
    OldestRead,
    /// A write that looks like a full block of a checkpoint.
    Block,
}

/// Each `_odds` is a chance of one in so many, and zero is never.
#[derive(Clone, Debug)]
pub(crate) struct Profile {
    /// That of one device.
    pub(crate) geometry: Geometry,
    pub(crate) layout: Layout,
    pub(crate) features: Features,
    pub(crate) sector_bytes: usize,
    pub(crate) bucket_bits: u32,
    pub(crate) lives: usize,
    /// The most requests in a life, and in flight.
    pub(crate) requests: usize,
    pub(crate) depth: usize,
    pub(crate) keys: usize,
    pub(crate) hot_key_odds: usize,
    /// Whether the next request is of the key that the cleaner has just moved.
    pub(crate) chases: bool,
    pub(crate) value_bytes: usize,
    pub(crate) delete_odds: usize,
    pub(crate) expiry_odds: usize,
    pub(crate) drop_odds: usize,
    pub(crate) straggler: Straggler,
    /// That the straggler gets its turn, while anything else can happen.
    pub(crate) straggler_odds: usize,
    /// That a crash comes right after a rare event.
    pub(crate) ambush_odds: usize,
    /// For each I/O.
    pub(crate) error_odds: usize,
    /// For each life.
    pub(crate) damage_odds: usize,
    pub(crate) clock_step_odds: usize,
    pub(crate) downtime_odds: usize,
    /// That a cache gets less memory than it had.
    pub(crate) squeeze_odds: usize,
}

impl Profile {
    pub(crate) fn draw(dice: &mut Dice) -> Self {
        let (unit, block, segment) = dice.pick(&[
            (512, 4096, 8192),
            (512, 4096, 8192),
            (512, 2048, 16384),
            (1024, 8192, 16384),
        ]);
        let segment_count = dice.pick(&[10, 11, 12, 14, 20]);
        let geometry = Geometry {
            fingerprint_bits: dice.pick(&[5, 8, 10, 12, 20]),
            segment_bytes: segment,
            segment_count,
            max_segments: 64,
            write_unit_bytes: unit,
            grain_bytes: dice.pick(&[8, 8, 32]),
            block_bytes: block,
            max_keys: dice.pick(&[1 << 20, 1 << 20, 1 << 20, 40]),
            spread: Spread::ONE,
        };
        geometry.validate().expect("a possible geometry");
        let value_bytes =
            dice.pick(&[8, 60, 300, 1000, geometry.segment_capacity() as usize / 2 - 200]);
        let fitting = geometry.usable_bytes() as usize / (100 + value_bytes / 2);
        let drawn = Self {
            geometry,
            layout: Layout::PLAIN,
            features: Features::NONE,
            sector_bytes: dice.pick(&[512, unit as usize]),
            bucket_bits: dice.pick(&[2, 4, 6]),
            lives: dice.pick(&[8, 20, 40]),
            requests: dice.pick(&[12, 60, 200, 400]),
            depth: dice.pick(&[1, 4, 8, 24]),
            keys: (fitting * dice.pick(&[10, 50, 90, 120, 300]) / 100).clamp(2, 1200),
            hot_key_odds: dice.pick(&[0, 8, 2]),
            chases: dice.one_in(2),
            value_bytes,
            delete_odds: dice.pick(&[3, 8, 40]),
            expiry_odds: dice.pick(&[0, 10, 2]),
            drop_odds: dice.pick(&[0, 30, 5]),
            straggler: dice.pick(&[Straggler::Oldest, Straggler::OldestRead, Straggler::Block]),
            straggler_odds: dice.pick(&[1, 1, 30, 600]),
            ambush_odds: dice.pick(&[0, 20, 3]),
            error_odds: dice.pick(&[0, 0, 0, 300, 40]),
            damage_odds: dice.pick(&[0, 0, 0, 4]),
            clock_step_odds: dice.pick(&[0, 3]),
            downtime_odds: dice.pick(&[0, 6]),
            squeeze_odds: 0,
        };
        let mut drawn = match dice.below(12) {
            10 => drawn.crowded(dice),
            11 => drawn.contested(),
            _ => drawn,
        };
        if dice.one_in(2) {
            drawn.features = Features::draw(dice, &drawn.geometry, drawn.value_bytes);
            drawn.keys = drawn.keys.max(drawn.features.pools);
        }
        if dice.one_in(4) {
            (drawn.features.mode, drawn.squeeze_odds) = (Mode::Cache, dice.pick(&[0, 5]));
            // A cache starts afresh after most damage, so its cleaner seldom meets any.
            drawn.damage_odds = dice.pick(&[0, 0, 2]);
            drawn.keys = (drawn.keys * dice.pick(&[1, 3, 8])).min(1200);
        }
        drawn.layout = Layout::draw(dice, &mut drawn.geometry);
        if drawn.layout.shape.devices > 1 {
            drawn.keys = (drawn.keys * dice.pick(&[1, 3, 6])).min(1200);
        }
        drawn
    }

    /// So many keys that a checkpoint has many blocks, and is slow enough for much to happen.
    fn crowded(self, dice: &mut Dice) -> Self {
        let (segment_bytes, block_bytes, write_unit_bytes) =
            (dice.pick(&[12288, 16384]), 2048, 512);
        let geometry = Geometry {
            fingerprint_bits: dice.pick(&[10, 14]),
            segment_bytes,
            block_bytes,
            write_unit_bytes,
            segment_count: 20,
            max_keys: 1 << 20,
            ..self.geometry
        };
        Self {
            geometry,
            sector_bytes: 512,
            lives: 5,
            requests: 1500,
            keys: dice.pick(&[300, 1100]),
            value_bytes: 8,
            straggler: Straggler::Block,
            straggler_odds: 2000,
            ..self.calm()
        }
    }

    /// Few keys in a nearly full store, so that clients keep meeting the cleaner.
    fn contested(self) -> Self {
        let geometry = Geometry { segment_count: 10, ..self.geometry };
        let keys = geometry.usable_bytes() as usize / 500;
        Self {
            geometry,
            keys,
            value_bytes: 1000,
            requests: 400,
            depth: 24,
            delete_odds: 3,
            hot_key_odds: 0,
            chases: true,
            ..self
        }
    }

    /// The same, without the faults that come at random.
    pub(crate) fn calm(self) -> Self {
        Self { ambush_odds: 0, error_odds: 0, damage_odds: 0, squeeze_odds: 0, ..self }
    }

    /// How many of the model's keys fit the store for certain, with values of one record.
    pub(crate) fn fitting_keys(&self) -> usize {
        let largest = self.geometry.live_bytes(self.value_bytes as u32 + 200) + 24;
        let room = self.geometry.usable_bytes() - 100 * (self.features.pools as u64 - 1);
        (room / largest).min(self.geometry.max_keys) as usize / self.features.sides(1)
    }

    /// Whether the keys could fill the store. Chunks take room before their key lets go of any, and
    /// not even a cache can evict those of a value that is being written. An order takes about as
    /// much as the keys.
    pub(crate) fn can_fill(&self) -> bool {
        self.features.mode == Mode::Store && self.keys > self.fitting_keys()
            || self.features.chunking.is_some()
            || self.features.mode == Mode::Store
                && self.features.is_ordered
                && 2 * self.keys + 8 > self.fitting_keys()
    }

    /// What each of the disk's devices has.
    pub(crate) fn room(&self) -> Room {
        let spare = if self.layout.is_simple() { self.features.spare_segments } else { 0 };
        self.layout.room(&self.geometry, self.geometry.segment_count + spare)
    }

    /// The size of the disk.
    pub(crate) fn disk_bytes(&self) -> u64 {
        self.room().capacity_bytes * self.layout.shape.devices as u64
    }
}
