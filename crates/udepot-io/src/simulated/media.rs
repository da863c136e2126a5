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
    block_bytes: usize,
    /// For the offset of each unflushed sector, its earlier contents. The first is durable.
    unflushed: BTreeMap<usize, Vec<Overwritten>>,
    writes: u64,
}

impl Media {
    pub(super) fn new(bytes: Vec<u8>, sector_bytes: usize) -> Self {
        Self {
            bytes,
            sector_bytes,
            block_bytes: sector_bytes,
            unflushed: BTreeMap::new(),
            writes: 0,
        }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn sector_bytes(&self) -> usize {
        self.sector_bytes
    }

    pub(super) fn block_bytes(&self) -> usize {
        self.block_bytes
    }

    pub(super) fn set_block_bytes(&mut self, bytes: usize) {
        assert!(bytes.is_power_of_two() && bytes >= self.sector_bytes, "a block is whole sectors");
        self.block_bytes = bytes;
    }

    /// Writes again the other sectors of the blocks that `written` touches. Returns those blocks.
    pub(super) fn rewrite_around(&mut self, written: Range<usize>) -> Range<usize> {
        if written.is_empty() {
            return written;
        }
        let start = written.start / self.block_bytes * self.block_bytes;
        let end = written.end.next_multiple_of(self.block_bytes).min(self.bytes.len());
        for offset in (start..written.start).chain(written.end..end).step_by(self.sector_bytes) {
            let same = self.bytes[offset..][..self.sector_bytes].to_vec();
            self.write(offset, &same);
        }
        start..end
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
        let torn_blocks = self.unflushed_blocks();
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
        for start in torn_blocks {
            if random.u32(..400) < harm_percent {
                harmed += 1;
                random.fill(&mut self.bytes[start..][..self.block_bytes]);
            }
        }
        harmed
    }

    /// The offsets of the blocks of several sectors that are being rewritten whole.
    fn unflushed_blocks(&self) -> Vec<usize> {
        let sectors = self.block_bytes / self.sector_bytes;
        let is_whole = |&start: &usize| {
            start % self.block_bytes == 0
                && self.unflushed.range(start..start + self.block_bytes).count() == sectors
        };
        self.unflushed.keys().copied().filter(|_| sectors > 1).filter(is_whole).collect()
    }
}
