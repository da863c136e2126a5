//! The directory: from a fingerprint's leading bits to its table.
//!
//! Tables and outgrown pointer arrays live as long as the directory, so readers need neither a
//! lock nor a reclamation scheme. The outgrown arrays sum to less than the current one.

use std::sync::Arc;

use crate::layout::Layout;
use crate::memory::prefetch;
use crate::scan::GLANCE;
use crate::sync::Mutex;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicPtr, AtomicU64};
use crate::table::Table;

struct Level {
    depth: u32,
    links: Box<[Link]>,
}

struct Link {
    table: AtomicPtr<Table>,
    /// Only for prefetching, which then need not wait for the table's own cache line.
    words: AtomicPtr<AtomicU64>,
}

impl Link {
    fn to(table: &Table) -> Self {
        Self {
            table: AtomicPtr::new(std::ptr::from_ref(table).cast_mut()),
            words: AtomicPtr::new(table.first_word().cast_mut()),
        }
    }

    fn copy(&self) -> Self {
        Self {
            table: AtomicPtr::new(self.table.load(Relaxed)),
            words: AtomicPtr::new(self.words.load(Relaxed)),
        }
    }
}

pub(crate) struct Directory {
    current: AtomicPtr<Level>,
    owned: Mutex<Owned>,
}

struct Owned {
    levels: Vec<Arc<Level>>,
    tables: Vec<Arc<Table>>,
}

impl Directory {
    /// `tables` are a power of two in number, and in fingerprint order.
    pub(crate) fn new(tables: Vec<Arc<Table>>) -> Self {
        let links = tables.iter().map(|table| Link::to(table)).collect();
        let level = Arc::new(Level { depth: tables.len().ilog2(), links });
        Self {
            current: AtomicPtr::new(Arc::as_ptr(&level).cast_mut()),
            owned: Mutex::new(Owned { levels: vec![level], tables }),
        }
    }

    #[inline]
    fn link(&self, layout: Layout, fingerprint: u64) -> &Link {
        // SAFETY: the pointer comes from an `Arc` in `owned`, which releases none until the
        // directory is dropped.
        let level = unsafe { &*self.current.load(Acquire) };
        &level.links[layout.prefix(fingerprint, level.depth) as usize]
    }

    /// The table that covered `fingerprint` a moment ago.
    #[inline]
    pub(crate) fn table(&self, layout: Layout, fingerprint: u64) -> &Table {
        // SAFETY: as in `link`.
        unsafe { &*self.link(layout, fingerprint).table.load(Acquire) }
    }

    /// Starts to load what an operation on `fingerprint` will most likely touch.
    #[inline]
    pub(crate) fn prefetch<const WRITES: bool>(&self, layout: Layout, fingerprint: u64) {
        let link = self.link(layout, fingerprint);
        let bucket = link.words.load(Relaxed).wrapping_add(layout.bucket(fingerprint));
        prefetch::<WRITES>(bucket.cast());
        prefetch::<WRITES>(bucket.wrapping_add(GLANCE - usize::from(!WRITES)).cast());
        if WRITES {
            prefetch::<WRITES>(bucket.wrapping_add(2 * GLANCE).cast());
        }
        prefetch::<WRITES>(link.table.load(Relaxed).cast());
    }

    /// Points the new half of a split table's fingerprints at it.
    pub(crate) fn publish(&self, layout: Layout, table: Table) {
        let (first, depth) = table.range();
        let table = Arc::new(table);
        let mut owned = self.owned.lock();
        let mut level = owned.levels.last().expect("a directory has a level").clone();
        if depth > level.depth {
            let doubled = level.links.iter().flat_map(|link| [link.copy(), link.copy()]);
            level = Arc::new(Level { depth, links: doubled.collect() });
            owned.levels.push(level.clone());
        }
        let start = layout.prefix(first, level.depth) as usize;
        for link in &level.links[start..][..1 << (level.depth - depth)] {
            link.words.store(table.first_word().cast_mut(), Relaxed);
            link.table.store(Arc::as_ptr(&table).cast_mut(), Release);
        }
        owned.tables.push(table);
        self.current.store(Arc::as_ptr(&level).cast_mut(), Release);
    }

    pub(crate) fn tables(&self) -> Vec<Arc<Table>> {
        self.owned.lock().tables.clone()
    }

    pub(crate) fn table_count(&self) -> usize {
        self.owned.lock().tables.len()
    }
}
