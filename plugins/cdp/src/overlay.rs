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

/// The map of `range` after these writes, of which the later count: in order, with neighbours
/// joined, and without blocks that were never written. It stops before an extent beyond `limit`,
/// and also gives the block that it has reached.
pub fn overlay(writes: &[Extent], range: Range<u64>, limit: usize) -> (Vec<Extent>, u64) {
    let mut starts: Vec<(u64, usize)> = writes.iter().map(|write| write.start).zip(0..).collect();
    starts.sort_unstable_by_key(|&(start, _)| start);
    // The heap has the writes that have begun, the latest on top. One that has ended goes once it is there.
    let (mut starts, mut begun) = (starts.into_iter().peekable(), BinaryHeap::new());
    let (mut map, mut at) = (Vec::<Extent>::new(), range.start);
    while at < range.end {
        while let Some((_, write)) = starts.next_if(|&(start, _)| start <= at) {
            // Most writes are buried under the one on top, which saves their place in the heap.
            let covers = |&top: &usize| top > write && writes[top].end() >= writes[write].end();
            if !begun.peek().is_some_and(covers) {
                begun.push(write);
            }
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
