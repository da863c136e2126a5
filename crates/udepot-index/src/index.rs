//! The index's operations: find the table, act on it, and split it when it is full.

use crate::directory::Directory;
use crate::memory::{Arrays, Memory};
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicU64};
use crate::table::{Locked, Stash, Table};
use crate::{Candidates, Layout, Scanner, sizing};

/// How far a batch prefetches ahead of the entry in hand.
const AHEAD: usize = 12;
/// A small index keeps a spare table for each two in use, up to this.
const FEW_SPARE_TABLES: usize = 16;

/// A concurrent multimap from fingerprints to payloads.
///
/// Fingerprints and payloads must fit their [`Layout`], and a payload is never zero: methods
/// panic otherwise. Each method is atomic, and a batch for each of its entries.
///
/// No method aborts when the system refuses memory. The index then stops growing, and its owner is
/// to keep within [`room`](Self::room). If a stash cannot grow either, the entry is dropped and
/// the index is no longer [whole](Self::is_whole).
pub struct Index {
    layout: Layout,
    scanner: Scanner,
    directory: Directory,
    /// The tables in `directory` point into this.
    memory: Memory,
    initial_depth: u32,
    /// No table splits beyond this.
    max_depth: u32,
    room: AtomicU64,
    is_whole: AtomicBool,
}

/// The system refused the memory for a new index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the system refused the memory for an index")]
pub struct OutOfMemory;

/// How far a walk over the index has come. The default is the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor(u64);

impl Index {
    /// An empty index that takes about `entries` entries before it grows.
    ///
    /// # Panics
    ///
    /// Where [`Index::try_new`] fails.
    pub fn new(layout: Layout, entries: u64) -> Self {
        Self::with_scanner(layout, entries, Scanner::detect())
    }

    /// As [`Index::new`], with a chosen scan.
    pub fn with_scanner(layout: Layout, entries: u64, scanner: Scanner) -> Self {
        Self { scanner, ..Self::try_new(layout, entries).expect("memory for an index") }
    }

    /// As [`Index::new`], but fails if the system refuses the memory for that many entries.
    pub fn try_new(layout: Layout, entries: u64) -> Result<Self, OutOfMemory> {
        // An index that was refused memory ends fuller than a new one starts. It must fit again.
        let tight = sizing::depth_of(&layout, entries);
        let roomy = Self::at_depth(layout, sizing::depth_for(&layout, entries));
        roomy.or_else(|| Self::at_depth(layout, tight)).ok_or(OutOfMemory)
    }

    fn at_depth(layout: Layout, depth: u32) -> Option<Self> {
        let (memory, arrays) = (Memory::new(&layout), Arrays::of(&layout, depth, 1 << depth));
        memory.reserve(arrays, arrays)?;
        let directory = Directory::new(depth, |place| {
            // SAFETY: only the index reaches its tables, and it owns `memory`.
            let storage = unsafe { memory.take(layout.prefix_parts(depth)) }?;
            Some(Table::new(&layout, (place * layout.span(depth), depth), storage, Stash::new()))
        })?;
        Some(Self {
            layout,
            scanner: Scanner::detect(),
            directory,
            memory,
            initial_depth: depth,
            max_depth: layout.max_depth(),
            room: AtomicU64::new(u64::MAX),
            is_whole: AtomicBool::new(true),
        })
    }

    /// How many entries an index holds well in `bytes` of memory.
    pub fn capacity_within(layout: Layout, bytes: u64) -> u64 {
        sizing::capacity_within(&layout, bytes)
    }

    /// `layout`, with the smallest tables at which `bytes` of memory hold `entries` entries, or
    /// else with those at which it holds the most.
    pub fn layout_within(layout: Layout, bytes: u64, entries: u64) -> Layout {
        let shortfall =
            |size: &Layout| entries.saturating_sub(sizing::capacity_within(size, bytes));
        let enough = sizing::sizes(layout).find(|size| shortfall(size) == 0);
        enough.or_else(|| sizing::sizes(layout).min_by_key(shortfall)).unwrap_or(layout)
    }

    /// Keeps the tables within `bytes`. What finds no place in them goes to the slow stash, which
    /// is next to nothing up to [`capacity_within`](Self::capacity_within).
    pub fn limited_to(self, bytes: u64) -> Self {
        let depth = sizing::depth_within(&self.layout, bytes).unwrap_or(0);
        Self { max_depth: depth.min(self.layout.max_depth()), ..self }
    }

    /// While the system refuses the index more memory, how many entries it holds well. It may
    /// already have a few more. Otherwise `u64::MAX`.
    #[inline]
    pub fn room(&self) -> u64 {
        self.room.load(Relaxed)
    }

    /// Whether every insert has found memory. If not, a lookup may miss an entry.
    #[inline]
    pub fn is_whole(&self) -> bool {
        self.is_whole.load(Acquire)
    }

    /// Every payload filed under `fingerprint`. Takes no lock unless it meets a writer.
    #[inline]
    pub fn get(&self, fingerprint: u64) -> Candidates {
        match self.scanner.run(
            #[inline(always)]
            move |scanner| self.find_single(scanner, fingerprint),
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
                    match self.find_single(scanner, fingerprint) {
                        Some(0) => each(place, &[]),
                        Some(payload) => each(place, &[payload]),
                        None => each(place, &self.search(fingerprint)),
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn find_single(&self, scanner: Scanner, fingerprint: u64) -> Option<u64> {
        let table = self.directory.table(&self.layout, fingerprint);
        table.try_read(
            &self.layout,
            fingerprint,
            #[inline(always)]
            |slots| slots.find_single(scanner, fingerprint),
        )?
    }

    #[cold]
    fn search(&self, fingerprint: u64) -> Candidates {
        let table = self.directory.table(&self.layout, fingerprint);
        let found = table.try_read(
            &self.layout,
            fingerprint,
            #[inline(always)]
            |slots| slots.payloads(fingerprint),
        );
        found.unwrap_or_else(|| self.lock(fingerprint).get(fingerprint))
    }

    /// Starts to load what a lookup will read. Called for a batch before its lookups, it lets
    /// their cache misses overlap.
    #[inline]
    pub fn prefetch(&self, fingerprint: u64) {
        self.directory.prefetch::<false>(&self.layout, fingerprint);
    }

    /// As [`prefetch`](Self::prefetch), before an insert, a replacement or a removal.
    #[inline]
    pub fn prefetch_for_change(&self, fingerprint: u64) {
        self.directory.prefetch::<true>(&self.layout, fingerprint);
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
        if table.is_full_with_stash() || !table.insert(fingerprint, payload) {
            self.grow(table, fingerprint, payload);
        }
    }

    #[cold]
    fn grow<'a>(&'a self, mut table: Locked<'a>, fingerprint: u64, payload: u64) {
        if table.is_worth_splitting() && table.table().range().1 < self.max_depth {
            // While memory is refused, `prepare_growth` does the asking, and not every insert.
            match self.split(&mut table, self.room() == u64::MAX) {
                Some(()) => {
                    drop(table);
                    table = self.lock(fingerprint);
                }
                None => self.note_refusal(),
            }
        }
        if !table.insert_or_stash(fingerprint, payload) {
            self.is_whole.store(false, Release);
        }
    }

    /// `None` if there is no memory for it. The table is then unchanged.
    fn split(&self, lower: &mut Locked<'_>, may_map: bool) -> Option<()> {
        let (layout, (first, depth)) = (&self.layout, lower.table().range());
        let (depth, mut stash) = (depth + 1, Stash::new());
        let upper = self.directory.add(depth, || {
            // SAFETY: as in `at_depth`.
            let take = || unsafe { self.memory.take(layout.prefix_parts(depth)) };
            stash.try_reserve_exact(lower.stash_length()).ok()?;
            let storage = take().or_else(|| {
                may_map
                    .then(|| self.memory.reserve(Arrays::of(layout, depth, 1), self.most()))??;
                take()
            })?;
            Some(Table::new(layout, (first + layout.span(depth), depth), storage, stash))
        })?;
        let outgrown = lower.split(upper);
        // SAFETY: both come from the directory.
        unsafe { self.directory.publish(layout, [lower.table(), upper]) };
        outgrown.inspect(|part| self.memory.discard(part));
        Some(())
    }

    /// The arrays that the index will have taken once all its tables are at the greatest depth.
    fn most(&self) -> Arrays {
        Arrays::on_the_way(&self.layout, self.initial_depth, self.max_depth)
    }

    fn note_refusal(&self) {
        self.room.store(sizing::capacity_at(&self.layout, self.memory.tables().ilog2()), Relaxed);
    }

    /// Changes an entry's payload from `old` to `new`. Returns whether there was such an entry.
    pub fn replace(&self, fingerprint: u64, old: u64, new: u64) -> bool {
        self.check(new);
        self.prefetch_for_change(fingerprint);
        self.lock(fingerprint).update(fingerprint, old, Some(new))
    }

    /// Removes an entry. Returns whether it was there.
    pub fn remove(&self, fingerprint: u64, payload: u64) -> bool {
        self.prefetch_for_change(fingerprint);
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
        self.after(&table)
    }

    fn after(&self, table: &Locked<'_>) -> Option<Cursor> {
        let (first, depth) = table.table().range();
        let next = first + self.layout.span(depth);
        (next < self.layout.span(0)).then_some(Cursor(next))
    }

    fn sum(&self, count: impl Fn(&Locked<'_>) -> u64) -> u64 {
        let (mut sum, mut cursor) = (0, Some(Cursor::default()));
        while let Some(Cursor(first)) = cursor {
            let table = self.lock(first);
            (sum, cursor) = (sum + count(&table), self.after(&table));
        }
        sum
    }

    /// Allocates and touches the memory for the next splits. Call it from a background thread,
    /// or an insert has to do so. Once memory has been refused, only this asks for it again.
    pub fn prepare_growth(&self) {
        let tables = self.directory.table_count();
        // Tables fill at the same pace, so splits come in waves that are wider in a larger index.
        let wanted = tables.div_ceil(2).min(FEW_SPARE_TABLES).max(tables / 32);
        let spare = Arrays::of(&self.layout, tables.ilog2() + 1, wanted);
        match self.memory.reserve(spare, self.most()) {
            Some(()) => self.room.store(u64::MAX, Relaxed),
            None => self.note_refusal(),
        }
    }

    /// How many tables there are. It rises by one with each split.
    pub fn table_count(&self) -> usize {
        self.directory.table_count()
    }

    /// How many entries there are. It locks each table in turn.
    pub fn entry_count(&self) -> u64 {
        self.sum(|table| table.entry_count())
    }

    /// How many inserts have moved other entries aside, for tests: a table's count wraps around at
    /// 65,536. It locks each table in turn.
    pub fn displacements(&self) -> u64 {
        self.sum(|table| table.displacements())
    }

    /// The memory held by the directory and the tables, spare ones included.
    pub fn memory_bytes(&self) -> u64 {
        self.memory.bytes() + self.table_count() as u64 * sizing::UPKEEP_BYTES
    }

    #[inline(always)]
    fn lock(&self, fingerprint: u64) -> Locked<'_> {
        loop {
            let table = self.directory.table(&self.layout, fingerprint);
            if let Some(locked) = table.lock(&self.layout, fingerprint) {
                return locked;
            }
        }
    }

    #[inline]
    fn check(&self, payload: u64) {
        assert!((1..self.layout.step()).contains(&payload), "payload {payload} does not fit");
    }
}
