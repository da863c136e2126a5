//! Memory for tables that all threads use at random.

use std::io;
use std::sync::atomic::AtomicU64;

use memmap2::{MmapMut, MmapRaw};

/// Atomic words that start as zero, in huge pages where the system has them, so that a lookup
/// seldom misses the TLB. A page takes memory only once it is used.
pub struct Words(MmapRaw);

impl Words {
    /// Maps `count` words.
    pub fn new(count: usize) -> io::Result<Self> {
        let mut memory = MmapMut::map_anon(count.saturating_mul(size_of::<u64>()))?;
        crate::os::advise_huge_pages(memory.as_mut_ptr(), memory.len());
        Ok(Self(memory.into()))
    }
}

impl std::ops::Deref for Words {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        let count = self.0.len() / size_of::<u64>();
        // SAFETY: the mapping is aligned and began zeroed, and only atomics change it.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), count) }
    }
}
