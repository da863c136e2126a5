//! The memory of an index's tables: one pool for their entries, and one for their prefixes.
//!
//! Nothing here aborts when memory is refused.

use crate::layout::{Layout, MAX_PREFIX_PARTS};
use crate::mapping::Cell;
use crate::pool::{Array, Pool};
use crate::prefixes::Part;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU16, AtomicU64};

/// A number of arrays in each pool.
#[derive(Clone, Copy)]
pub(crate) struct Arrays {
    pub(crate) words: usize,
    pub(crate) parts: usize,
}

impl Arrays {
    /// Those of `tables` tables at `depth`.
    pub(crate) fn of(layout: &Layout, depth: u32, tables: usize) -> Self {
        Self { words: tables, parts: tables * layout.prefix_parts(depth) }
    }

    /// Those that an index takes in all, if it starts at depth `from` and grows to depth `to`.
    pub(crate) fn on_the_way(layout: &Layout, from: u32, to: u32) -> Self {
        (from + 1..=to).fold(Self::of(layout, from, 1 << from), |sum, depth| {
            let added = Self::of(layout, depth, 1 << (depth - 1));
            Self { words: sum.words + added.words, parts: sum.parts + added.parts }
        })
    }
}

/// The arrays of one table.
pub(crate) struct Storage {
    pub(crate) words: Array<AtomicU64>,
    pub(crate) parts: [Part; MAX_PREFIX_PARTS],
}

struct Pools {
    words: Pool<AtomicU64>,
    parts: Pool<AtomicU16>,
}

pub(crate) struct Memory {
    pools: Mutex<Pools>,
    /// Held while a block is mapped, so that a split can take a spare array meanwhile.
    mapping: Mutex<()>,
}

impl Memory {
    pub(crate) fn new(layout: &Layout) -> Self {
        let pools = Pools { words: Pool::new(layout.slots()), parts: Pool::new(layout.slots()) };
        Self { pools: Mutex::new(pools), mapping: Mutex::new(()) }
    }

    /// Maps blocks until each pool has `spare` spare arrays, or `most` in all. `None` if memory
    /// is refused.
    pub(crate) fn reserve(&self, spare: Arrays, most: Arrays) -> Option<()> {
        self.fill(|pools| &mut pools.words, spare.words, most.words)?;
        self.fill(|pools| &mut pools.parts, spare.parts, most.parts)
    }

    fn fill<T: Cell>(
        &self,
        pool: fn(&mut Pools) -> &mut Pool<T>,
        spare: usize,
        most: usize,
    ) -> Option<()> {
        loop {
            let _mapping = self.mapping.lock();
            let Some(order) = pool(&mut self.pools.lock()).order(spare, most) else {
                return Some(());
            };
            let block = order.map()?;
            pool(&mut self.pools.lock()).add(block)?;
        }
    }

    /// Spare arrays for a table with `parts` parts of each prefix, if there are any.
    ///
    /// # Safety
    ///
    /// They must not be read once this is dropped.
    pub(crate) unsafe fn take(&self, parts: usize) -> Option<Storage> {
        let mut pools = self.pools.lock();
        if pools.words.spare() == 0 || pools.parts.spare() < parts {
            return None;
        }
        // SAFETY: the caller's promise covers both pools.
        unsafe {
            let part = |part| if part < parts { pools.parts.take() } else { Part::default() };
            Some(Storage { parts: std::array::from_fn(part), words: pools.words.take() })
        }
    }

    /// Frees the memory of prefixes that their table has outgrown.
    pub(crate) fn discard(&self, part: &Part) {
        self.pools.lock().parts.discard(part);
    }

    /// How many tables have memory for their entries, spare ones included.
    pub(crate) fn tables(&self) -> usize {
        self.pools.lock().words.mapped()
    }

    pub(crate) fn bytes(&self) -> u64 {
        let pools = self.pools.lock();
        pools.words.bytes() + pools.parts.bytes()
    }
}

/// Starts to load a small `value` that is about to be changed, so that the miss overlaps with one
/// in the index. The value may straddle two cache lines.
#[inline(always)]
pub fn prefetch_for_write<T>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<u8>();
    prefetch::<true>(start);
    prefetch::<true>(start.wrapping_add(size_of::<T>().saturating_sub(1)));
}

/// Hints that the cache line at `address`, which need not be valid, is about to be used.
#[inline(always)]
pub(crate) fn prefetch<const WRITES: bool>(address: *const u8) {
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        if WRITES {
            std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        } else {
            std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
