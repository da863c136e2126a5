//! The bytes of a simulated disk, and what a power cut may leave of them.

use std::collections::BTreeMap;
use std::ops::Range;

/// A sector's content before one unflushed write.
#[derive(Clone)]
struct Overwritten {
    write: u64,
    bytes: Box<[u8]>,
}

#[derive(Clone)]
pub(super) struct Media {
    /// What reads see.
    bytes: Vec<u8>,
    sector_bytes: usize,
    /// For the offset of each unflushed sector, its earlier contents. The first is durable.
    unflushed: BTreeMap<usize, Vec<Overwritten>>,
    writes: u64,
}

impl Media {
    pub(super) fn new(bytes: Vec<u8>, sector_bytes: usize) -> Self {
        Self { bytes, sector_bytes, unflushed: BTreeMap::new(), writes: 0 }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn sector_bytes(&self) -> usize {
        self.sector_bytes
    }

    pub(super) fn writes(&self) -> u64 {
        self.writes
    }

    pub(super) fn is_dirty(&self) -> bool {
        !self.unflushed.is_empty()
    }

    pub(super) fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.writes += 1;
        let sector = &mut self.bytes[offset..][..self.sector_bytes];
        let earlier = Overwritten { write: self.writes, bytes: (&*sector).into() };
        self.unflushed.entry(offset).or_default().push(earlier);
        sector.copy_from_slice(bytes);
    }

    pub(super) fn flip(&mut self, offset: usize, mask: u8) {
        self.bytes[offset] ^= mask;
    }

    /// Makes one sector durable.
    pub(super) fn settle(&mut self, offset: usize) {
        self.unflushed.remove(&offset);
    }

    /// Makes the writes up to `through` durable, within `range`.
    pub(super) fn flush(&mut self, range: &Range<usize>, through: u64) {
        self.unflushed.retain(|offset, history| {
            history.retain(|earlier| earlier.write > through || !range.contains(offset));
            !history.is_empty()
        });
    }

    /// The offsets of the sectors within `range` that are not durable.
    pub(super) fn unflushed(&self, range: Range<usize>) -> Vec<usize> {
        self.unflushed.range(range).map(|(&offset, _)| offset).collect()
    }

    /// Zeroes `range`, durably.
    pub(super) fn erase(&mut self, range: Range<usize>) {
        self.flush(&range, u64::MAX);
        self.bytes[range].fill(0);
    }

    pub(super) fn cut_power(&mut self, random: &mut fastrand::Rng) -> usize {
        // With one rate for every cut, a write of many sectors would hardly ever survive whole.
        let harm_percent = [0, 3, 10, 30, 60, 100][random.usize(..6)];
        let mut harmed = 0;
        for (offset, history) in std::mem::take(&mut self.unflushed) {
            if random.u32(..100) >= harm_percent {
                continue;
            }
            harmed += 1;
            let sector = &mut self.bytes[offset..][..self.sector_bytes];
            if random.u32(..4) == 0 {
                let from = random.usize(..sector.len());
                random.fill(&mut sector[from..]);
            } else {
                sector.copy_from_slice(&history[random.usize(..history.len())].bytes);
            }
        }
        harmed
    }
}
