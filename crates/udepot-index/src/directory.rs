//! The directory: from a fingerprint's leading bits to its table.
//!
//! Tables and outgrown pointer arrays live as long as the directory, so readers need neither a
//! lock nor a reclamation scheme. The outgrown arrays sum to less than the current one.

use std::sync::Arc;

use crate::layout::Layout;
use crate::sync::Mutex;
use crate::sync::atomic::AtomicPtr;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::table::Table;

struct Level {
    depth: u32,
    tables: Box<[AtomicPtr<Table>]>,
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
        let pointers = tables.iter().map(|table| AtomicPtr::new(Arc::as_ptr(table).cast_mut()));
        let level = Arc::new(Level { depth: tables.len().ilog2(), tables: pointers.collect() });
        Self {
            current: AtomicPtr::new(Arc::as_ptr(&level).cast_mut()),
            owned: Mutex::new(Owned { levels: vec![level], tables }),
        }
    }

    /// The table that covered `fingerprint` a moment ago.
    #[inline]
    pub(crate) fn table(&self, layout: Layout, fingerprint: u64) -> &Table {
        // SAFETY: every pointer stored in `current` or in a level comes from an `Arc` in `owned`,
        // which releases none until the directory is dropped.
        unsafe {
            let level = &*self.current.load(Acquire);
            &*level.tables[layout.prefix(fingerprint, level.depth) as usize].load(Acquire)
        }
    }

    /// Points the new half of a split table's fingerprints at it.
    pub(crate) fn publish(&self, layout: Layout, table: Table) {
        let (first, depth) = table.range();
        let table = Arc::new(table);
        let mut owned = self.owned.lock();
        let mut level = owned.levels.last().expect("a directory has a level").clone();
        if depth > level.depth {
            let doubled = level.tables.iter().flat_map(|table| [table.load(Relaxed); 2]);
            level = Arc::new(Level { depth, tables: doubled.map(AtomicPtr::new).collect() });
            owned.levels.push(level.clone());
        }
        let start = layout.prefix(first, level.depth) as usize;
        for pointer in &level.tables[start..][..1 << (level.depth - depth)] {
            pointer.store(Arc::as_ptr(&table).cast_mut(), Release);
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
