//! The directory: from a fingerprint's leading bits to its table.
//!
//! Tables and outgrown pointer arrays live as long as the directory, so readers need neither a
//! lock nor a reclamation scheme. The outgrown arrays sum to less than the current one.
//!
//! A method that allocates returns `None` if memory is refused, and the directory stays usable.

use crate::layout::Layout;
use crate::memory::prefetch;
use crate::scan::GLANCE;
use crate::sync::Mutex;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicPtr, AtomicU16, AtomicU64};
use crate::table::Table;

struct Level {
    depth: u32,
    links: Vec<Link>,
}

#[derive(Default)]
struct Link {
    table: AtomicPtr<Table>,
    // These two are only for prefetching, which then need not wait for the table's own cache line.
    words: AtomicPtr<AtomicU64>,
    prefixes: AtomicPtr<AtomicU16>,
}

impl Link {
    fn set(&self, table: &Table) {
        self.words.store(table.first_word().cast_mut(), Relaxed);
        self.prefixes.store(table.first_prefix().cast_mut(), Relaxed);
        self.table.store(std::ptr::from_ref(table).cast_mut(), Release);
    }

    fn copy(&self) -> Self {
        Self {
            table: AtomicPtr::new(self.table.load(Relaxed)),
            words: AtomicPtr::new(self.words.load(Relaxed)),
            prefixes: AtomicPtr::new(self.prefixes.load(Relaxed)),
        }
    }
}

/// Values that never move. Each has a `Vec` of its own, since a `Box` cannot report a failure to
/// allocate.
struct Arena<T>(Vec<Vec<T>>);

impl<T> Arena<T> {
    /// Calls `make` only once there is room for its result.
    fn add(&mut self, make: impl FnOnce() -> Option<T>) -> Option<*mut T> {
        let mut home = Vec::new();
        home.try_reserve_exact(1).and(self.0.try_reserve(1)).ok()?;
        home.push(make()?);
        let address = home.as_mut_ptr();
        self.0.push(home);
        Some(address)
    }
}

fn try_collect<T>(count: usize, item: impl FnMut(usize) -> T) -> Option<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(count).ok()?;
    items.extend((0..count).map(item));
    Some(items)
}

pub(crate) struct Directory {
    current: AtomicPtr<Level>,
    owned: Mutex<Owned>,
}

struct Owned {
    levels: Arena<Level>,
    tables: Arena<Table>,
}

impl Directory {
    /// A directory of `2^depth` tables, which `make` gives in fingerprint order.
    pub(crate) fn new(depth: u32, mut make: impl FnMut(u64) -> Option<Table>) -> Option<Self> {
        let (mut levels, mut tables) = (Arena(Vec::new()), Arena(Vec::new()));
        let links = try_collect(1 << depth, |_| Link::default())?;
        for (place, link) in (0..).zip(&links) {
            // SAFETY: `tables` has just given the address, and keeps the table there.
            link.set(unsafe { &*tables.add(|| make(place))? });
        }
        let current = AtomicPtr::new(levels.add(|| Some(Level { depth, links }))?);
        Some(Self { current, owned: Mutex::new(Owned { levels, tables }) })
    }

    #[inline]
    fn level(&self) -> &Level {
        // SAFETY: the pointer comes from `owned`, which frees nothing until the directory is dropped.
        unsafe { &*self.current.load(Acquire) }
    }

    #[inline]
    fn link(&self, layout: &Layout, fingerprint: u64) -> &Link {
        let level = self.level();
        &level.links[layout.leading(fingerprint, level.depth) as usize]
    }

    /// The table that covered `fingerprint` a moment ago.
    #[inline]
    pub(crate) fn table(&self, layout: &Layout, fingerprint: u64) -> &Table {
        // SAFETY: as in `level`.
        unsafe { &*self.link(layout, fingerprint).table.load(Acquire) }
    }

    /// Starts to load what an operation on `fingerprint` will most likely touch.
    #[inline]
    pub(crate) fn prefetch<const WRITES: bool>(&self, layout: &Layout, fingerprint: u64) {
        let (link, bucket) = (self.link(layout, fingerprint), layout.bucket(fingerprint));
        let word = link.words.load(Relaxed).wrapping_add(bucket);
        prefetch::<WRITES>(word.cast());
        prefetch::<WRITES>(word.wrapping_add(GLANCE - usize::from(!WRITES)).cast());
        if WRITES {
            prefetch::<WRITES>(word.wrapping_add(2 * GLANCE).cast());
        }
        prefetch::<WRITES>(link.table.load(Relaxed).cast());
        let prefixes = link.prefixes.load(Relaxed);
        if !prefixes.is_null() {
            prefetch::<WRITES>(prefixes.wrapping_add(bucket).cast());
            prefetch::<WRITES>(prefixes.wrapping_add(bucket + GLANCE - 1).cast());
        }
    }

    /// Keeps the table of `depth` that `make` gives, and makes room for its links. No lookup
    /// finds the table until it is [published](Self::publish).
    pub(crate) fn add(&self, depth: u32, make: impl FnOnce() -> Option<Table>) -> Option<&Table> {
        let mut owned = self.owned.lock();
        let Level { depth: current, links } = self.level();
        if depth > *current {
            let links = try_collect(2 * links.len(), |place| links[place / 2].copy())?;
            self.current.store(owned.levels.add(|| Some(Level { depth, links }))?, Release);
        }
        // SAFETY: as in `level`.
        Some(unsafe { &*owned.tables.add(make)? })
    }

    /// Points the fingerprints of each half of a split table at that half.
    ///
    /// # Safety
    ///
    /// Both must be tables of this directory.
    pub(crate) unsafe fn publish(&self, layout: &Layout, halves: [&Table; 2]) {
        // A level that was copied meanwhile would miss some of the new links.
        let _owned = self.owned.lock();
        let level = self.level();
        for table in halves {
            let (first, depth) = table.range();
            let start = layout.leading(first, level.depth) as usize;
            level.links[start..][..1 << (level.depth - depth)]
                .iter()
                .for_each(|link| link.set(table));
        }
    }

    pub(crate) fn table_count(&self) -> usize {
        self.owned.lock().tables.0.len()
    }
}
