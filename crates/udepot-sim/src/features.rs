//! Which of the store's wider features a run uses, and how the model's keys map to the store's.

use udepot_core::Mode;
use udepot_log::Geometry;

use crate::dice::Dice;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Features {
    /// With the default one. Keys are dealt to them in turn, so each pool has the same bytes as keys.
    pub(crate) pools: usize,
    pub(crate) quota_bytes: Option<u64>,
    /// That a request is a batch or a transaction, a clear or the like, or a scan. Zero is never.
    pub(crate) batch_odds: usize,
    pub(crate) clear_odds: usize,
    pub(crate) scan_odds: usize,
    /// That a request is a snapshot, a range or a `get_many`.
    pub(crate) snapshot_odds: usize,
    /// Whether new pools are ordered, and the odds that a request gives a pool an order or takes it.
    pub(crate) is_ordered: bool,
    pub(crate) reorder_odds: usize,
    pub(crate) snapshot_bytes: Option<u64>,
    /// The longest value of one record, and the length of a chunk.
    pub(crate) chunking: Option<(usize, u32)>,
    /// The longest value in a batch.
    pub(crate) member_bytes: usize,
    pub(crate) cache_bytes: u64,
    /// How many more segments the disk has room for.
    pub(crate) spare_segments: u32,
    pub(crate) mode: Mode,
}

pub(crate) const MAX_MEMBERS: usize = 4;

impl Features {
    pub(crate) const NONE: Self = Self {
        pools: 1,
        quota_bytes: None,
        batch_odds: 0,
        clear_odds: 0,
        scan_odds: 0,
        snapshot_odds: 0,
        is_ordered: false,
        reorder_odds: 0,
        snapshot_bytes: None,
        chunking: None,
        member_bytes: 0,
        cache_bytes: 0,
        spare_segments: 0,
        mode: Mode::Store,
    };

    pub(crate) fn draw(dice: &mut Dice, geometry: &Geometry, value_bytes: usize) -> Self {
        let is_chunked = value_bytes >= 60 && dice.one_in(2);
        let chunking = is_chunked.then_some((value_bytes / 2, (value_bytes / 4) as u32));
        let share = geometry.segment_capacity() as usize / (2 * MAX_MEMBERS) - 200;
        let is_ordered = dice.one_in(2);
        Self {
            pools: dice.pick(&[1, 3]),
            quota_bytes: dice.one_in(4).then_some(geometry.usable_bytes() / 4),
            batch_odds: dice.pick(&[0, 12, 3]),
            clear_odds: dice.pick(&[0, 5000, 200, 25]),
            scan_odds: dice.pick(&[0, 100, 25]),
            snapshot_odds: dice.pick(&[0, 40, 8]),
            is_ordered,
            reorder_odds: if is_ordered { dice.pick(&[0, 300, 30]) } else { 0 },
            snapshot_bytes: dice.one_in(4).then_some(1500),
            chunking,
            member_bytes: share.min(chunking.map_or(value_bytes, |(longest, _)| longest)),
            cache_bytes: dice.pick(&[0, 0, 4096, 65536]),
            spare_segments: dice.pick(&[0, 0, 3]),
            mode: Mode::Store,
        }
    }

    pub(crate) fn record_bytes(&self) -> usize {
        self.chunking.map_or(usize::MAX, |(longest, _)| longest)
    }

    pub(crate) fn pool_of(&self, key: usize) -> usize {
        key % self.pools
    }

    /// How many of the store's keys stand for this one. Twins are written only together, in a
    /// batch, and either may be read. So they are one linearizable key only if batches are atomic.
    /// A cache has none, since it may evict one of the two.
    pub(crate) fn sides(&self, key: usize) -> usize {
        1 + usize::from(self.batch_odds != 0 && key % 5 == 1 && self.mode == Mode::Store)
    }

    /// The first key is empty, and some are longer than others' headers.
    pub(crate) fn key_bytes(&self, key: usize, side: usize) -> Vec<u8> {
        let text = match key / self.pools {
            0 => String::new(),
            number => format!("{number:-<0$}", [1, 5, 9, 70][number % 4]),
        };
        (text + &"'".repeat(side)).into_bytes()
    }

    /// The key that these bytes are of, if they are of any.
    pub(crate) fn key_named(&self, pool: usize, bytes: &[u8]) -> usize {
        let digits = String::from_utf8_lossy(bytes).replace(['-', '\''], "");
        digits.parse().unwrap_or(0) * self.pools + pool
    }

    /// The key and the side that have these bytes.
    pub(crate) fn key_of(&self, pool: usize, bytes: &[u8]) -> (usize, usize) {
        let (key, side) = (self.key_named(pool, bytes), usize::from(bytes.ends_with(b"'")));
        let is_genuine = side < self.sides(key) && self.key_bytes(key, side) == bytes;
        assert!(is_genuine, "P5: nobody wrote the key {}", bytes.escape_ascii());
        (key, side)
    }
}

pub(crate) const POOL_NAMES: [&str; 3] = ["", "first", "second"];
