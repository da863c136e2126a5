//! Aligned buffers, and the pool that recycles them.
//!
//! The pool is only a cache of idle buffers. When it is empty the arena serves, and when that is
//! full the allocator, so a buffer that a user keeps costs its own memory and starves nobody.

use std::alloc::{self, Layout};
use std::cell::RefCell;
use std::ptr::NonNull;

use crossbeam_queue::ArrayQueue;
use rustix::mm::{self, MapFlags, ProtFlags};

use crate::arena::{Arena, EXPORTED, HUGE_PAGE_BYTES, arena};
use crate::fork::PerProcess;
use crate::os::{MAX_ALIGNMENT, advise_huge_pages};

const SMALLEST_BYTES: usize = 512;
/// Capacities are powers of two. Those up to 4 MiB are pooled.
const POOLED_CLASSES: usize = 14;
/// The arena's blocks up to 16 KiB are kept per thread, where taking one costs no atomic operation.
const LOCAL_CLASSES: usize = 6;
const LOCAL_BUFFERS: usize = 256;
/// The most idle memory that the shared pool keeps in one class.
const SHARED_BYTES: usize = 4 << 20;

const PREFETCHED_BYTES: usize = 2048;

/// Blocks of this size and more are mapped on their own: an allocator might keep their memory.
const MAPPED_BYTES: usize = 64 << 10;

/// Scans read this much at once, and two of them outgrow the arena. Some devices fill scattered pages
/// five times more slowly, so further blocks of this size are mapped in pairs, as one huge page.
const PAIRED_BYTES: usize = HUGE_PAGE_BYTES / 2;

/// The idle buffers that threads share, by class.
fn shared() -> &'static [ArrayQueue<Block>; POOLED_CLASSES] {
    static SHARED: PerProcess<[ArrayQueue<Block>; POOLED_CLASSES]> = PerProcess::new();
    SHARED.get_or_init(|| {
        std::array::from_fn(|class| ArrayQueue::new((SHARED_BYTES / capacity(class)).min(1024)))
    })
}

thread_local! {
    static LOCAL: RefCell<[Vec<Block>; LOCAL_CLASSES]> = RefCell::default();
}

fn capacity(class: usize) -> usize {
    SMALLEST_BYTES << class
}

/// Where a block's memory is from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Home {
    Allocator,
    Arena,
    Exported,
}

impl Home {
    fn arena(self) -> Option<&'static Arena> {
        match self {
            Self::Allocator => None,
            Self::Arena => arena(),
            Self::Exported => EXPORTED.get(),
        }
    }
}

struct Block {
    start: NonNull<u8>,
    class: u8,
    home: Home,
}

// SAFETY: a block owns its bytes, as a `Box<[u8]>` does.
unsafe impl Send for Block {}
// SAFETY: as for `Send`.
unsafe impl Sync for Block {}

impl Block {
    fn layout(class: usize) -> Layout {
        Layout::from_size_align(capacity(class), capacity(class).min(MAX_ALIGNMENT))
            .expect("a buffer is smaller than the address space")
    }

    /// The arena that it is from, if that is this process's.
    fn arena(&self) -> Option<&'static Arena> {
        self.home.arena().filter(|arena| arena.contains(self.start.as_ptr()))
    }

    /// Whether a new buffer may have it. A parent's exported memory is still the parent's.
    #[inline]
    fn is_reusable(&self) -> bool {
        match EXPORTED.get() {
            Some(exported) => exported.contains(self.start.as_ptr()),
            None => self.home != Home::Exported,
        }
    }

    fn allocate(class: usize) -> Self {
        let layout = Self::layout(class);
        let home = if EXPORTED.get().is_some() { Home::Exported } else { Home::Arena };
        if let Some(start) = home.arena().and_then(|arena| arena.take(layout.size())) {
            return Self { start, class: class as u8, home };
        }
        let at = |start: *mut u8| Self {
            start: NonNull::new(start).unwrap_or_else(|| alloc::handle_alloc_error(layout)),
            class: class as u8,
            home: Home::Allocator,
        };
        match layout.size() {
            // SAFETY: the layout's size is not zero.
            ..MAPPED_BYTES => at(unsafe { alloc::alloc_zeroed(layout) }),
            // A process with exported memory reuses only that, and would discard the spare block.
            PAIRED_BYTES if home == Home::Arena => {
                let page = map_huge_page();
                let first = at(page);
                drop(shared()[class].push(at(page.wrapping_add(PAIRED_BYTES))));
                first
            }
            bytes => at(map(bytes)),
        }
    }
}

/// Maps `bytes` that are zeroed and page-aligned, or returns null.
fn map(bytes: usize) -> *mut u8 {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: a fresh anonymous mapping aliases nothing.
    let mapped =
        unsafe { mm::mmap_anonymous(std::ptr::null_mut(), bytes, access, MapFlags::PRIVATE) };
    mapped.map_or(std::ptr::null_mut(), <*mut _>::cast)
}

/// Maps what can become one huge page, or returns null.
fn map_huge_page() -> *mut u8 {
    // Older kernels do not align a mapping to a huge page, so the page is cut from a longer one.
    let start = map(2 * HUGE_PAGE_BYTES);
    if start.is_null() {
        return start;
    }
    let before = start.align_offset(HUGE_PAGE_BYTES);
    // SAFETY: all three ranges lie in the new mapping, which nothing uses yet. A failure to unmap leaks
    // only addresses, and without huge pages small ones serve.
    unsafe {
        let page = start.add(before);
        let _ = mm::munmap(start.cast(), before);
        let _ = mm::munmap(page.add(HUGE_PAGE_BYTES).cast(), HUGE_PAGE_BYTES - before);
        advise_huge_pages(page, HUGE_PAGE_BYTES);
        page
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let layout = Self::layout(self.class.into());
        if self.home != Home::Allocator {
            // A block from before a fork is of the parent's arena, and is leaked with it.
            if let Some(arena) = self.arena() {
                arena.give_back(self.start, layout.size());
            }
        } else if layout.size() < MAPPED_BYTES {
            // SAFETY: `allocate` got this pointer with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr(), layout) }
        } else {
            // SAFETY: `allocate` mapped this much here. A failure only leaks the block.
            let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), layout.size()) };
        }
    }
}

/// Bytes that are aligned for direct I/O on any device whose sector size divides their length.
pub struct Buffer {
    /// `None` only while the buffer is being dropped.
    block: Option<Block>,
    len: usize,
}

impl Buffer {
    /// A buffer of `len` bytes. It may hold what an earlier buffer held.
    #[inline]
    pub fn new(len: usize) -> Self {
        let class = len.div_ceil(SMALLEST_BYTES).next_power_of_two().ilog2() as usize;
        let block = LOCAL
            .try_with(|local| local.borrow_mut().get_mut(class)?.pop())
            .unwrap_or(None)
            .or_else(|| shared().get(class)?.pop())
            .filter(Block::is_reusable)
            .unwrap_or_else(|| Block::allocate(class));
        Self { block: Some(block), len }
    }

    /// A buffer of `len` zero bytes.
    pub fn zeroed(len: usize) -> Self {
        let mut buffer = Self::new(len);
        buffer.fill(0);
        buffer
    }

    /// A buffer with a copy of `bytes`.
    #[inline]
    pub fn copy_of(bytes: &[u8]) -> Self {
        let mut buffer = Self::new(bytes.len());
        buffer.copy_from_slice(bytes);
        buffer
    }

    /// Frees a quarter of the idle buffers that threads share. Called every second or so, it gives
    /// back what a burst took.
    pub fn trim_pool() {
        for idle in shared() {
            (0..idle.len().div_ceil(4)).for_each(|_| drop(idle.pop()));
        }
    }

    /// Shortens the buffer, if it is longer than `len`.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Starts to load its beginning into the processor's cache. The hardware follows on from there.
    #[inline]
    pub(crate) fn prefetch(&self) {
        for line in self[..self.len.min(PREFETCHED_BYTES)].chunks(64) {
            crate::prefetch(&line[0]);
        }
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.block.as_ref().expect("present until drop").start.as_ptr()
    }

    #[inline]
    pub(crate) fn byte_count(&self) -> usize {
        self.len
    }
}

impl std::ops::Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the block has at least `len` bytes, which were zeroed when they were first mapped.
        unsafe { std::slice::from_raw_parts(self.start(), self.len) }
    }
}

impl std::ops::DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and `&mut self` makes the access exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.len) }
    }
}

impl AsRef<[u8]> for Buffer {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Buffer({} bytes)", self.len)
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        let Some(&Block { class, home, .. }) = self.block.as_ref() else { return };
        let (class, is_in_arena) = (usize::from(class), home != Home::Allocator);
        if is_in_arena {
            // This fails only while the thread exits, and the shared pool then takes the block.
            let _ = LOCAL.try_with(|local| match local.borrow_mut().get_mut(class) {
                Some(idle) if idle.len() < LOCAL_BUFFERS => idle.extend(self.block.take()),
                _ => {}
            });
        }
        // A large block goes back to the arena, for whichever size is needed next.
        if let Some(block) = self.block.take()
            && let Some(idle) =
                shared().get(class).filter(|_| !is_in_arena || class < LOCAL_CLASSES)
        {
            drop(idle.push(block));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_are_aligned_for_their_length() {
        for (len, alignment) in [(512, 512), (1536, 512), (4096, 4096), (9 << 20, 4096)] {
            let buffer = Buffer::zeroed(len);
            assert_eq!((buffer.len(), buffer.as_ptr().addr() % alignment), (len, 0));
        }
    }

    #[test]
    fn each_block_of_a_pair_is_separate_and_outlives_the_other() {
        // The largest arena holds 32 of them.
        let mut buffers: Vec<_> = (0..60).map(|_| Buffer::new(PAIRED_BYTES)).collect();
        buffers.iter_mut().zip(0..).for_each(|(buffer, mark)| buffer.fill(mark));
        buffers.retain(|buffer| buffer[0] % 2 == 0);
        let marks: Vec<_> = buffers.iter().map(|buffer| buffer[PAIRED_BYTES - 1]).collect();
        assert_eq!(marks, (0..60).step_by(2).collect::<Vec<_>>());
    }

    #[test]
    fn trimming_gives_back_what_a_burst_took() {
        drop([(); 2].map(|()| Buffer::new(capacity(12))));
        assert_eq!(shared()[12].len(), 2);
        (0..2).for_each(|_| Buffer::trim_pool());
        assert!(shared()[12].is_empty());
    }

    #[test]
    fn a_dropped_buffer_is_reused_and_a_kept_one_is_not() {
        let address = Buffer::new(2000).as_ptr();
        let kept: Vec<_> = (0..5000).map(|_| Buffer::new(2000)).collect();
        assert_eq!(kept[0].as_ptr(), address);
        assert!(kept[1..].iter().all(|buffer| buffer.as_ptr() != address));
    }
}
