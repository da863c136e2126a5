//! Stand-ins for the buffers that the drive cannot reach, which are those from beyond the arena.

use std::io;

use buddy_system_allocator::FrameAllocator;

use super::dma::{Pages, Region};
use super::function::Function;

const POOL_BYTES: usize = 512 << 10;
pub(super) const MAX_BOUNCE_BYTES: usize = POOL_BYTES / 2;
const SMALLEST_BYTES: usize = 512;

/// Each channel has its own, so that none waits for a thread that is not polling.
pub(super) struct BouncePool {
    pages: Pages,
    region: Region,
    /// By offset.
    free: FrameAllocator,
}

/// A part of a pool.
pub(super) struct Bounce {
    offset: usize,
    bytes: usize,
}

impl BouncePool {
    pub(super) fn new(function: &mut dyn Function) -> io::Result<Self> {
        let (pages, mut free) = (Pages::new(function, POOL_BYTES)?, FrameAllocator::new());
        let region = Region::new(function, (pages.start(), POOL_BYTES), pages.address)?;
        free.insert(0..POOL_BYTES);
        Ok(Self { pages, region, free })
    }

    /// Returns `len` bytes and a command's pointers to them, if so many are free.
    pub(super) fn take(&mut self, len: usize) -> Option<(Bounce, [u64; 2])> {
        let bytes = len.max(SMALLEST_BYTES).next_power_of_two();
        let bounce = Bounce { offset: self.free.alloc(bytes)?, bytes };
        let pointers = self.region.pointers(self.start(&bounce), len);
        Some((bounce, pointers.expect("the region is the pool")))
    }

    pub(super) fn start(&self, bounce: &Bounce) -> *mut u8 {
        self.pages.start().wrapping_add(bounce.offset)
    }

    pub(super) fn give_back(&mut self, bounce: Bounce) {
        self.free.dealloc(bounce.offset, bounce.bytes);
    }
}
