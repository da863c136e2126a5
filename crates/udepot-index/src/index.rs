//! The index's operations: find the table, act on it, and split it when it is full.

use std::sync::Arc;

use crate::directory::Directory;
use crate::memory::{self, Words};
use crate::sync::Mutex;
use crate::table::{Locked, Table};
use crate::{Candidates, Layout, Scanner};

/// How far a batch prefetches ahead of the entry in hand.
const AHEAD: usize = 12;

/// A concurrent multimap from fingerprints to payloads.
///
/// Fingerprints and payloads must fit their [`Layout`], and a payload is never zero: methods
/// panic otherwise. Each method is atomic, and a batch for each of its entries.
pub struct Index {
    layout: Layout,
    scanner: Scanner,
    directory: Directory,
    spare: Mutex<Vec<Words>>,
    max_tables: usize,
}

/// How far a walk over the index has come. The default is the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor(u64);

impl Index {
    /// An empty index that takes about `entries` entries before it grows.
    pub fn new(layout: Layout, entries: u64) -> Self {
        Self::with_scanner(layout, entries, Scanner::detect())
    }

    /// As [`Index::new`], with a chosen scan.
    pub fn with_scanner(layout: Layout, entries: u64, scanner: Scanner) -> Self {
        let wanted = (entries + entries / 4).div_ceil(layout.buckets() as u64).next_power_of_two();
        let depth = wanted.ilog2().clamp(layout.initial_depth(), layout.max_depth());
        let mut tables = Vec::new();
        let mut spare = Vec::new();
        for prefix in 0..1 << depth {
            if spare.is_empty() {
                spare = memory::allocate(layout.slots(), memory::batch(layout.slots(), 1 << depth));
            }
            let slots = spare.pop().expect("just refilled");
            tables.push(Arc::new(Table::new(slots, prefix * layout.span(depth), depth)));
        }
        let (directory, spare) = (Directory::new(tables), Mutex::new(spare));
        Self { layout, scanner, directory, spare, max_tables: usize::MAX }
    }

    /// How many entries an index holds well in `bytes` of memory.
    pub fn capacity_within(layout: Layout, bytes: u64) -> u64 {
        // Tables fill at the same pace, so they come in powers of two.
        let depth = memory::tables_within(layout.slots(), bytes).checked_ilog2();
        let depth = depth.filter(|&depth| depth >= layout.initial_depth());
        depth.map_or(0, |depth| ((layout.buckets() as u64) << depth) / 5 * 4)
    }

    /// Keeps the tables within `bytes`. What finds no place in them goes to the slow stash, which
    /// is next to nothing up to [`capacity_within`](Self::capacity_within).
    pub fn limited_to(self, bytes: u64) -> Self {
        Self { max_tables: memory::tables_within(self.layout.slots(), bytes), ..self }
    }

    /// Every payload filed under `fingerprint`. Takes no lock unless it meets a writer.
    #[inline]
    pub fn get(&self, fingerprint: u64) -> Candidates {
        match self.scanner.run(
            #[inline(always)]
            move |scanner| self.glance(scanner, fingerprint),
        ) {
            Some(payload) => Candidates::from_buf_and_len([payload, 0], (payload != 0).into()),
            None => self.search(fingerprint),
        }
    }

    /// Shows `each` the payloads of each fingerprint, with its place. The cache misses overlap.
    pub fn get_many(&self, fingerprints: &[u64], mut each: impl FnMut(usize, &[u64])) {
        self.scanner.run(
            #[inline(always)]
            |scanner| {
                fingerprints.iter().take(AHEAD).for_each(|&early| self.prefetch(early));
                for (place, &fingerprint) in fingerprints.iter().enumerate() {
                    fingerprints.get(place + AHEAD).inspect(|&&later| self.prefetch(later));
                    match self.glance(scanner, fingerprint) {
                        Some(0) => each(place, &[]),
                        Some(payload) => each(place, &[payload]),
                        None => each(place, &self.search(fingerprint)),
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn glance(&self, scanner: Scanner, fingerprint: u64) -> Option<u64> {
        let table = self.directory.table(self.layout, fingerprint);
        table.try_read(
            self.layout,
            fingerprint,
            #[inline(always)]
            |slots| slots.glance(scanner, fingerprint),
        )?
    }

    #[cold]
    fn search(&self, fingerprint: u64) -> Candidates {
        let table = self.directory.table(self.layout, fingerprint);
        let found = table.try_read(self.layout, fingerprint, |slots| {
            slots.matching(fingerprint).map(|(_, payload)| payload).collect()
        });
        found.unwrap_or_else(|| self.lock(fingerprint).get(fingerprint))
    }

    /// Starts to load what a lookup will read. Called for a batch before its lookups, it lets
    /// their cache misses overlap.
    #[inline]
    pub fn prefetch(&self, fingerprint: u64) {
        self.directory.prefetch::<false>(self.layout, fingerprint);
    }

    /// As [`prefetch`](Self::prefetch), before an insert, a replacement or a removal.
    #[inline]
    pub fn prefetch_for_change(&self, fingerprint: u64) {
        self.directory.prefetch::<true>(self.layout, fingerprint);
    }

    /// Adds an entry, beside any others with the same fingerprint. At worst it splits one table.
    #[inline]
    pub fn insert(&self, fingerprint: u64, payload: u64) {
        // Ordinary loads would wait behind the lock.
        self.prefetch_for_change(fingerprint);
        self.place(fingerprint, payload);
    }

    /// Inserts each fingerprint with its payload. The cache misses overlap.
    pub fn insert_many(&self, entries: &[(u64, u64)]) {
        self.scanner.run(
            #[inline(always)]
            |_| {
                entries.iter().take(AHEAD).for_each(|early| self.prefetch_for_change(early.0));
                for (place, &(fingerprint, payload)) in entries.iter().enumerate() {
                    entries.get(place + AHEAD).inspect(|later| self.prefetch_for_change(later.0));
                    self.place(fingerprint, payload);
                }
            },
        );
    }

    #[inline(always)]
    fn place(&self, fingerprint: u64, payload: u64) {
        self.check(payload);
        let mut table = self.lock(fingerprint);
        if !table.insert(fingerprint, payload) {
            self.grow(table, fingerprint, payload);
        }
    }

    #[cold]
    fn grow<'a>(&'a self, mut table: Locked<'a>, fingerprint: u64, payload: u64) {
        if table.is_worth_splitting() && self.table_count() < self.max_tables {
            table.split(self.take_spare(), |upper| self.directory.publish(self.layout, upper));
            drop(table);
            table = self.lock(fingerprint);
        }
        table.insert_or_stash(fingerprint, payload);
    }

    /// Changes an entry's payload from `old` to `new`. Returns whether there was such an entry.
    pub fn replace(&self, fingerprint: u64, old: u64, new: u64) -> bool {
        self.check(new);
        self.lock(fingerprint).update(fingerprint, old, Some(new))
    }

    /// Removes an entry. Returns whether it was there.
    pub fn remove(&self, fingerprint: u64, payload: u64) -> bool {
        self.lock(fingerprint).update(fingerprint, payload, None)
    }

    /// Shows `visit` the fingerprint and payload of each entry in the table at `cursor`, under
    /// that table's lock, and returns the cursor of the next table, if any.
    ///
    /// An entry that stays in the index for a whole walk is seen exactly once, whatever is
    /// displaced or split meanwhile.
    pub fn visit(&self, cursor: Cursor, visit: impl FnMut(u64, u64)) -> Option<Cursor> {
        let table = self.lock(cursor.0);
        table.for_each(visit);
        let next = cursor.0 + self.layout.span(table.depth());
        (next < self.layout.span(0)).then_some(Cursor(next))
    }

    /// Allocates and touches the memory for the next splits. Call it from a background thread,
    /// or an insert has to do so.
    pub fn prepare_growth(&self) {
        let tables = self.directory.table_count();
        let batch = memory::batch(self.layout.slots(), tables);
        // Tables fill at the same pace, so splits come in waves that are wider in a larger index.
        let wanted = batch.div_ceil(2).max(tables / 32).min(self.max_tables.saturating_sub(tables));
        while self.spare.lock().len() < wanted {
            let fresh = memory::allocate(self.layout.slots(), batch);
            self.spare.lock().extend(fresh);
        }
    }

    /// How many tables there are. It rises by one with each split.
    pub fn table_count(&self) -> usize {
        self.directory.table_count()
    }

    /// How many entries there are. It locks each table in turn.
    pub fn entry_count(&self) -> u64 {
        self.directory.tables().iter().map(|table| table.entry_count()).sum()
    }

    /// How many inserts have moved other entries aside. It locks each table in turn.
    pub fn displacements(&self) -> u64 {
        self.directory.tables().iter().map(|table| table.displacements()).sum()
    }

    /// The memory held by tables, spare ones included.
    pub fn memory_bytes(&self) -> u64 {
        let tables = self.directory.table_count() + self.spare.lock().len();
        (tables * (self.layout.slots() * 8 + size_of::<Table>())) as u64
    }

    #[inline(always)]
    fn lock(&self, fingerprint: u64) -> Locked<'_> {
        loop {
            let table = self.directory.table(self.layout, fingerprint);
            if let Some(locked) = table.lock(self.layout, fingerprint) {
                return locked;
            }
        }
    }

    fn take_spare(&self) -> Words {
        let mut spare = self.spare.lock();
        if spare.is_empty() {
            let batch = memory::batch(self.layout.slots(), self.directory.table_count());
            *spare = memory::allocate(self.layout.slots(), batch);
        }
        spare.pop().expect("just refilled")
    }

    #[inline]
    fn check(&self, payload: u64) {
        assert!((1..self.layout.step()).contains(&payload), "payload {payload} does not fit");
    }
}
