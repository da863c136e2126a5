//! Zeroed arrays of one length, cut from blocks that stay mapped until the pool is dropped.

use std::ptr::NonNull;

use crate::mapping::{Cell, HUGE_PAGE_BYTES, Mapping};
use crate::rlimit;

/// A block has a bit for each of its arrays.
const MAX_BLOCK_ARRAYS: usize = u128::BITS as usize;

/// One array of a pool. The default is empty.
pub(crate) struct Array<T> {
    first: NonNull<T>,
    length: u32,
    block: u32,
}

// SAFETY: an array is a shared slice.
unsafe impl<T: Sync> Send for Array<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Sync> Sync for Array<T> {}

impl<T> Default for Array<T> {
    fn default() -> Self {
        Self { first: NonNull::dangling(), length: 0, block: 0 }
    }
}

impl<T> std::ops::Deref for Array<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the array is empty, or part of a pool that the caller of `take` keeps alive.
        unsafe { std::slice::from_raw_parts(self.first.as_ptr(), self.length as usize) }
    }
}

/// The shape of a block that is still to be mapped.
#[derive(Clone, Copy)]
pub(crate) struct Order {
    arrays: usize,
    cells: usize,
}

impl Order {
    /// `None` if the system refuses the memory, or the process would be left with too little.
    pub(crate) fn map<T: Cell>(self) -> Option<Block<T>> {
        let mapping =
            rlimit::admits_tables(self.cells * T::BYTES).then(|| Mapping::new(self.cells));
        Some(Block { mapping: mapping??, arrays: self.arrays, discarded: 0 })
    }
}

pub(crate) struct Block<T> {
    mapping: Mapping<T>,
    arrays: usize,
    discarded: u128,
}

pub(crate) struct Pool<T> {
    length: usize,
    blocks: Vec<Block<T>>,
    /// The block of the first spare array, and its place there.
    next: (usize, usize),
    mapped: usize,
    spare: usize,
    bytes: u64,
}

impl<T: Cell> Pool<T> {
    pub(crate) fn new(length: usize) -> Self {
        Self { length, blocks: Vec::new(), next: (0, 0), mapped: 0, spare: 0, bytes: 0 }
    }

    /// What an array takes at most, with its share of what a huge page has left over.
    pub(crate) fn array_bytes(length: usize) -> u64 {
        HUGE_PAGE_BYTES.div_ceil(Self::in_huge_page(length)) as u64
    }

    fn in_huge_page(length: usize) -> usize {
        HUGE_PAGE_BYTES / (length * T::BYTES)
    }

    /// How many arrays there are, taken or spare.
    pub(crate) fn mapped(&self) -> usize {
        self.mapped
    }

    pub(crate) fn spare(&self) -> usize {
        self.spare
    }

    /// The memory of the arrays that have not been discarded.
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The next block on the way to `spare` spare arrays, unless the pool has those, or `most` in
    /// all. Blocks double until they fill a huge page.
    pub(crate) fn order(&self, spare: usize, most: usize) -> Option<Order> {
        let (lacking, full) = (spare.saturating_sub(self.spare), Self::in_huge_page(self.length));
        let allowed = most.saturating_sub(self.mapped).min(full).min(MAX_BLOCK_ARRAYS);
        let arrays = lacking.max(self.mapped).min(allowed);
        // The kernel aligns a mapping to a huge page only if its length is a multiple of one.
        let cells = if arrays == full { HUGE_PAGE_BYTES / T::BYTES } else { arrays * self.length };
        (lacking > 0 && arrays > 0).then_some(Order { arrays, cells })
    }

    /// `None` if the list of blocks cannot grow.
    pub(crate) fn add(&mut self, block: Block<T>) -> Option<()> {
        self.blocks.try_reserve(1).ok()?;
        self.mapped += block.arrays;
        self.spare += block.arrays;
        self.bytes += (block.mapping.cells().len() * T::BYTES) as u64;
        self.blocks.push(block);
        Some(())
    }

    /// Takes a spare array, of which there must be one.
    ///
    /// # Safety
    ///
    /// The array must not be read once the pool is dropped.
    pub(crate) unsafe fn take(&mut self) -> Array<T> {
        let (block, place) = self.next;
        let Block { mapping, arrays, .. } = &self.blocks[block];
        let cells = NonNull::from(&mapping.cells()[place * self.length..][..self.length]);
        self.next = if place + 1 == *arrays { (block + 1, 0) } else { (block, place + 1) };
        self.spare -= 1;
        Array { first: cells.cast(), length: self.length as u32, block: block as u32 }
    }

    /// Frees the memory of an array that will not be written again. It stays readable.
    pub(crate) fn discard(&mut self, array: &Array<T>) {
        let Block { mapping, arrays, discarded } = &mut self.blocks[array.block as usize];
        let cells = mapping.cells();
        let place = (array.as_ptr().addr() - cells.as_ptr().addr()) / size_of::<T>() / self.length;
        *discarded |= 1 << place;
        // A page that two arrays share goes with the second, so the whole run of them is named.
        let start =
            place + 1 - (*discarded << (MAX_BLOCK_ARRAYS - 1 - place)).leading_ones() as usize;
        let end = place + (*discarded >> place).trailing_ones() as usize;
        let last = if end == *arrays { cells.len() } else { end * self.length };
        mapping.discard(start * self.length..last);
        let own =
            if place + 1 == *arrays { cells.len() - place * self.length } else { self.length };
        self.bytes -= (own * T::BYTES) as u64;
    }
}
