//! The huge pages that buffers are cut from while there is room.
//!
//! A buffer in a huge page is contiguous for the device too, so a transfer is one segment and not
//! one for each 4 KiB. There is one arena in a process. It takes memory as it is used, up to its
//! size, and gives none back.

use std::ptr::NonNull;

use buddy_system_allocator::FrameAllocator;
use memmap2::{MmapMut, MmapRaw};
use udepot_types::sync::Mutex;

use crate::fork::PerProcess;

pub(crate) const HUGE_PAGE_BYTES: usize = 2 << 20;
/// For commits and the cleaner. Each core adds one, which holds a full queue of 4 KiB values.
const SHARED_PAGES: usize = 3;
const MAX_PAGES: usize = 16;
const LARGEST_BLOCK_BYTES: usize = 1 << 20;
/// The arena takes at most this part of the memory that the process is allowed.
const ALLOWANCE_DIVISOR: u64 = 8;

static ARENA: PerProcess<Option<Arena>> = PerProcess::new();

/// Memory that another process can map. Once there is any, it takes the place of [`arena`].
pub(crate) static EXPORTED: PerProcess<Arena> = PerProcess::new();

static ARENA_BYTES: PerProcess<usize> = PerProcess::new();

/// This process's arena, unless it could not be mapped.
pub(crate) fn arena() -> Option<&'static Arena> {
    ARENA.get_or_init(|| Arena::new(arena_bytes())).as_ref()
}

/// The most that this process keeps in huge pages for buffers.
pub fn arena_bytes() -> usize {
    arena_bytes_within(usize::MAX)
}

/// The same. If this is the first use of the arena, it gets no more than `bytes`, or one page.
pub fn arena_bytes_within(bytes: usize) -> usize {
    *ARENA_BYTES.get_or_init(|| {
        let cores = crate::usable_cores();
        // Resource limits count the whole mapping at once.
        let allowed = crate::memory_allowance().least_bytes().unwrap_or(u64::MAX);
        let bytes = bytes.min(usize::try_from(allowed / ALLOWANCE_DIVISOR).unwrap_or(usize::MAX));
        (SHARED_PAGES + cores).min(MAX_PAGES).min(bytes / HUGE_PAGE_BYTES).max(1) * HUGE_PAGE_BYTES
    })
}

pub(crate) struct Arena {
    pub(crate) memory: MmapRaw,
    largest_block_bytes: usize,
    /// By offset.
    free: Mutex<FrameAllocator>,
}

impl Arena {
    fn new(bytes: usize) -> Option<Self> {
        let mut memory = MmapMut::map_anon(bytes).ok()?;
        crate::os::advise_huge_pages(memory.as_mut_ptr(), bytes);
        Some(Self::over(memory.into(), LARGEST_BLOCK_BYTES))
    }

    pub(crate) fn over(memory: MmapRaw, largest_block_bytes: usize) -> Self {
        let mut free = FrameAllocator::new();
        free.insert(0..memory.len());
        Self { memory, largest_block_bytes, free: Mutex::new(free) }
    }

    /// Initialised bytes that nobody else has, aligned to their length or to a page. `bytes` is a
    /// power of two.
    pub(crate) fn take(&self, bytes: usize) -> Option<NonNull<u8>> {
        let offset =
            (bytes <= self.largest_block_bytes).then(|| self.free.lock().alloc(bytes))??;
        NonNull::new(self.memory.as_mut_ptr().wrapping_add(offset))
    }

    /// Whether the byte is one of this arena's.
    #[inline]
    pub(crate) fn contains(&self, byte: *const u8) -> bool {
        byte.addr().wrapping_sub(self.memory.as_ptr().addr()) < self.memory.len()
    }

    /// Takes back what [`take`](Self::take) gave.
    pub(crate) fn give_back(&self, start: NonNull<u8>, bytes: usize) {
        self.free.lock().dealloc(start.addr().get() - self.memory.as_ptr().addr(), bytes);
    }

    /// All of it, if locking it in memory costs nobody else. A limit on locked memory is shared by
    /// all of a user's processes, and rings cannot be made once it is reached.
    #[cfg(not(portable))]
    pub(crate) fn lockable(&self) -> Option<libc::iovec> {
        use rustix::process::{Resource, getrlimit};
        use rustix::thread::{CapabilitySet, capabilities};

        let is_exempt =
            capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
        (is_exempt || getrlimit(Resource::Memlock).current.is_none()).then(|| libc::iovec {
            iov_base: self.memory.as_mut_ptr().cast(),
            iov_len: self.memory.len(),
        })
    }
}

#[test]
fn small_blocks_that_come_back_make_a_large_one_again() {
    let arena = Arena::new(HUGE_PAGE_BYTES).unwrap();
    let mut blocks: Vec<_> = std::iter::from_fn(|| arena.take(8192)).collect();
    blocks.sort();
    assert_eq!(blocks.len(), 256);
    assert!(blocks.windows(2).all(|pair| pair[1].addr().get() - pair[0].addr().get() == 8192));
    assert_eq!(arena.take(512), None);
    blocks.into_iter().for_each(|block| arena.give_back(block, 8192));
    assert_eq!(arena.take(2 * LARGEST_BLOCK_BYTES), None);
    assert!(arena.take(LARGEST_BLOCK_BYTES).is_some());
}
