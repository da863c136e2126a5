//! Memory that the drive can reach, and how a command points to it.

use std::io;

use memmap2::{MmapMut, MmapRaw};

use super::function::Function;

/// The size of a page for the controller, whatever the host's is.
pub(super) const PAGE_BYTES: usize = 4096;
/// The most that one command moves. Its list of pages then fills at most half of a page.
pub(super) const MAX_TRANSFER_BYTES: usize = 1 << 20;
const ENTRIES_PER_LIST: usize = PAGE_BYTES / size_of::<u64>();
const LIST_STRIDE: usize = MAX_TRANSFER_BYTES / PAGE_BYTES;
const _: () = assert!(2 * LIST_STRIDE <= ENTRIES_PER_LIST);

/// Zeroed pages that are the driver's own. The kernel keeps them until the function is dropped, so
/// a late write of the drive hits nothing else, even after these have been unmapped.
pub(super) struct Pages {
    memory: MmapRaw,
    /// Where the drive sees them.
    pub(super) address: u64,
}

impl Pages {
    pub(super) fn new(function: &mut dyn Function, bytes: usize) -> io::Result<Self> {
        let memory = MmapMut::map_anon(bytes.next_multiple_of(rustix::param::page_size()))?;
        let memory = MmapRaw::from(memory);
        // SAFETY: nothing else has these pages, and they are reached only through raw pointers.
        let address = unsafe { function.map(memory.as_mut_ptr(), memory.len()) }?;
        Ok(Self { memory, address })
    }

    #[inline]
    pub(super) fn start(&self) -> *mut u8 {
        self.memory.as_mut_ptr()
    }
}

/// Memory for the data of commands.
///
/// A command names its first page, and points to a list of its other pages (a PRP list). The drive
/// sees a region as one run of addresses, so all of those lists can be written in advance. List
/// page `n` names the 512 pages from page `256 * n` on. Since the list pages overlap, the list of
/// any transfer is a slice of one of them.
pub(super) struct Region {
    start: usize,
    len: usize,
    address: u64,
    lists: Pages,
}

impl Region {
    /// Describes the `len` bytes at `start`, which the drive sees at `address`.
    pub(super) fn new(
        function: &mut dyn Function,
        (start, len): (*mut u8, usize),
        address: u64,
    ) -> io::Result<Self> {
        let count = len.div_ceil(MAX_TRANSFER_BYTES);
        let lists = Pages::new(function, count * PAGE_BYTES)?;
        for index in 0..count * ENTRIES_PER_LIST {
            let page = index / ENTRIES_PER_LIST * LIST_STRIDE + index % ENTRIES_PER_LIST;
            let entry = address + (page * PAGE_BYTES) as u64;
            // SAFETY: the entry lies in the lists, which no command names yet.
            unsafe { lists.start().cast::<u64>().add(index).write(entry.to_le()) };
        }
        Ok(Self { start: start.addr(), len, address, lists })
    }

    /// The two data pointers of a command that moves `len` bytes at `start`, or `None` if those
    /// lie outside the region.
    #[inline]
    pub(super) fn pointers(&self, start: *const u8, len: usize) -> Option<[u64; 2]> {
        let offset = start.addr().wrapping_sub(self.start);
        if offset >= self.len || len > self.len - offset {
            return None;
        }
        debug_assert!(len <= MAX_TRANSFER_BYTES);
        let second_page = offset / PAGE_BYTES + 1;
        let second = match (offset % PAGE_BYTES + len).div_ceil(PAGE_BYTES) {
            0 | 1 => 0,
            2 => self.address + (second_page * PAGE_BYTES) as u64,
            _ => {
                let index =
                    second_page / LIST_STRIDE * ENTRIES_PER_LIST + second_page % LIST_STRIDE;
                self.lists.address + (index * size_of::<u64>()) as u64
            }
        };
        Some([self.address + offset as u64, second])
    }
}

/// Orders the accesses to memory before it and after it, as the drive sees them.
#[inline]
pub(super) fn barrier() {
    // A fence for threads does not reach devices on this architecture.
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the instruction changes no register and no memory.
    unsafe {
        std::arch::asm!("dmb osh", options(nostack, preserves_flags));
    }
    // x86-64 keeps the order of reads, and of writes, so there this restrains only the compiler.
    std::sync::atomic::fence(std::sync::atomic::Ordering::AcqRel);
}
