//! From writes of ranges to the map that they leave.

use std::collections::BinaryHeap;
use std::ops::Range;

/// A run of a volume's blocks that lies in one run of managed blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// Its first block in the volume.
    pub start: u64,
    /// How many blocks it has.
    pub blocks: u64,
    /// Where the first is kept.
    pub managed: u64,
}

impl Extent {
    /// The block after its last.
    pub fn end(&self) -> u64 {
        self.start + self.blocks
    }

    /// Whether it has any block of the range.
    pub fn meets(&self, range: &Range<u64>) -> bool {
        self.start < range.end && range.start < self.end()
    }

    /// Takes `next` in, if that goes on from it both in the volume and in the managed blocks.
    pub(crate) fn absorb(&mut self, next: &Self) -> bool {
        let goes_on = self.end() == next.start && self.managed + self.blocks == next.managed;
        self.blocks += if goes_on { next.blocks } else { 0 };
        goes_on
    }
}

/// Which blocks some writes have covered, as a bit for each. It may forget, but is never wrong.
struct Cover {
    /// Each has the number of a group of 64 blocks, and their bits. There is a power of two of them.
    slots: Vec<(u64, u64)>,
}

impl Cover {
    /// A longer write would take more time here than it can save.
    const MAX_BLOCKS: u64 = 1024;

    fn for_writes(count: usize) -> Self {
        Self { slots: vec![(0, 0); (count / 4).next_power_of_two()] }
    }

    /// False if all of its blocks are known to be covered already.
    fn add(&mut self, write: &Extent) -> bool {
        if write.blocks > Self::MAX_BLOCKS {
            return true;
        }
        let (mut at, end, mask, mut fresh) = (write.start, write.end(), self.slots.len() - 1, 0);
        while at < end {
            let (group, count) = (at / 64, (end - at).min(64 - at % 64));
            let bits = u64::MAX >> (64 - count) << (at % 64);
            let slot = &mut self.slots[group as usize & mask];
            let old = if slot.0 == group { slot.1 } else { 0 };
            (*slot, fresh, at) = ((group, old | bits), fresh | bits & !old, at + count);
        }
        fresh != 0
    }
}

/// The map of `range` after these writes, of which the later count: in order, with neighbours
/// joined, and without blocks that were never written. It stops before an extent beyond `limit`,
/// and also gives the block that it has reached.
pub fn overlay(writes: &[Extent], range: Range<u64>, limit: usize) -> (Vec<Extent>, u64) {
    // Later writes bury most of the earlier ones, which then need no sorting.
    let mut cover = Cover::for_writes(writes.len());
    let unburied = writes.iter().enumerate().rev().filter(|(_, write)| cover.add(write));
    let mut starts: Vec<_> = unburied.map(|(place, write)| (write.start, place)).collect();
    starts.sort_unstable_by_key(|&(start, _)| start);
    // The heap has the writes that have begun, the latest on top. One that has ended goes once it is there.
    let (mut starts, mut begun) = (starts.into_iter().peekable(), BinaryHeap::new());
    let (mut map, mut at) = (Vec::<Extent>::new(), range.start);
    while at < range.end {
        while let Some((_, write)) = starts.next_if(|&(start, _)| start <= at) {
            begun.push(write);
        }
        while begun.peek().is_some_and(|&top| writes[top].end() <= at) {
            begun.pop();
        }
        let mut end = starts.peek().map_or(range.end, |&(start, _)| start.min(range.end));
        if let Some(top) = begun.peek().map(|&top| &writes[top]) {
            end = end.min(top.end());
            let piece =
                Extent { start: at, blocks: end - at, managed: top.managed + (at - top.start) };
            if !map.last_mut().is_some_and(|last| last.absorb(&piece)) {
                if map.len() == limit {
                    break;
                }
                map.push(piece);
            }
        }
        at = end;
    }
    (map, at)
}

#[test]
fn later_writes_cut_earlier_ones_and_neighbours_join() {
    let extents = |all: &[[u64; 3]]| -> Vec<_> {
        all.iter().map(|&[start, blocks, managed]| Extent { start, blocks, managed }).collect()
    };
    let writes = extents(&[[3, 1, 7], [0, 10, 100], [4, 2, 200], [6, 1, 202], [20, 5, 300]]);
    let map = extents(&[[1, 3, 101], [4, 3, 200], [7, 3, 107], [20, 2, 300]]);
    assert_eq!(overlay(&writes, 1..22, 9), (map.clone(), 22));
    assert_eq!(overlay(&writes, 1..22, 2), (map[..2].to_vec(), 7));
    assert_eq!(overlay(&writes, 10..20, 9), (vec![], 20));
}
