//! A volume as a list of its updates, and an array with a place for each block.

use std::ops::Range;

use udepot_cdp::{Extent, Update};

pub(crate) struct Model {
    pub(crate) updates: Vec<Update>,
    pub(crate) blocks: u64,
    pub(crate) longest: u64,
    pub(crate) rng: fastrand::Rng,
}

impl Model {
    pub(crate) fn new(seed: u64, blocks: u64, longest: u64) -> Self {
        Self { updates: Vec::new(), blocks, longest, rng: fastrand::Rng::with_seed(seed) }
    }

    /// Makes more updates. Some share their time, and some go on from the one before.
    pub(crate) fn extend(&mut self, count: usize) -> Vec<Update> {
        for _ in 0..count {
            let first = Update { time_ns: 10, extent: Extent { start: 0, blocks: 0, managed: 0 } };
            let Update { time_ns, extent: last } = *self.updates.last().unwrap_or(&first);
            let blocks = self.rng.u64(1..=self.longest);
            let start =
                if self.rng.u8(..16) == 0 { last.end() } else { self.rng.u64(..self.blocks) };
            let extent = Extent {
                start: start.min(self.blocks - blocks),
                blocks,
                managed: last.managed + last.blocks,
            };
            self.updates.push(Update { time_ns: time_ns + self.rng.u64(..3), extent });
        }
        self.updates[self.updates.len() - count..].to_vec()
    }

    pub(crate) fn map(&self, time_ns: u64, range: Range<u64>) -> Vec<Extent> {
        let mut places = vec![None; self.blocks as usize];
        for Update { extent, .. } in self.updates.iter().filter(|update| update.time_ns <= time_ns)
        {
            (0..extent.blocks)
                .for_each(|n| places[(extent.start + n) as usize] = Some(extent.managed + n));
        }
        let mut map = Vec::<Extent>::new();
        for (start, managed) in (0..).zip(places).filter(|(block, _)| range.contains(block)) {
            match (map.last_mut(), managed) {
                (_, None) => {}
                (Some(last), Some(managed))
                    if last.end() == start && last.managed + last.blocks == managed =>
                {
                    last.blocks += 1
                }
                (_, Some(managed)) => map.push(Extent { start, blocks: 1, managed }),
            }
        }
        map
    }

    /// A time from `earliest` on, and some blocks or all.
    pub(crate) fn question(&mut self, earliest: u64) -> (u64, Range<u64>) {
        let latest = self.updates.last().map_or(0, |update| update.time_ns) + 2;
        let [one, other] = [(); 2].map(|()| self.rng.u64(..=self.blocks));
        let range = if self.rng.bool() { 0..u64::MAX } else { one.min(other)..one.max(other) };
        (self.rng.u64(earliest..=latest), range)
    }
}
