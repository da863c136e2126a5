//! One table, which is also one lock stripe.
//!
//! Writers hold the lock, and keep `version` odd while they change anything. Readers take no
//! lock: they scan, and believe the result only if `version` was even and has not moved.

use crate::Candidates;
use crate::layout::{Layout, MAX_PREFIX_PARTS};
use crate::memory::Storage;
use crate::pool::Array;
use crate::prefixes::{Part, Prefixes};
use crate::rlimit;
use crate::slots::{Placed, Slots};
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU64, fence};
use crate::sync::{Mutex, SpinGuard, SpinLock};

/// A stash of fewer entries grows without a look at the process's limits.
const SMALL_STASH: usize = 64;

/// Fingerprints and payloads whose neighbourhood was full.
pub(crate) type Stash = Vec<(u64, u64)>;

/// All but the stash and the second part of the prefixes is on one cache line.
#[repr(C, align(64))]
pub(crate) struct Table {
    version: AtomicU64,
    /// The table covers the fingerprints that share their leading `depth` bits with `first`.
    first: u64,
    words: Array<AtomicU64>,
    counts: SpinLock<Counts>,
    depth: AtomicU8,
    /// How many of `parts` the table still needs at its depth.
    part_count: AtomicU8,
    has_stash: AtomicBool,
    parts: [Part; MAX_PREFIX_PARTS],
    /// Locked only under `counts`.
    stash: Mutex<Stash>,
}

#[cfg(not(shuttle))]
const _: () = assert!(std::mem::offset_of!(Table, parts) + size_of::<Part>() <= 64);

#[derive(Default)]
struct Counts {
    /// Not those of the stash. No table has more than 16,415 slots.
    entries: u16,
    /// It wraps around.
    displacements: u16,
}

impl Table {
    /// `stash` is empty, and has room for all that a split may put there.
    pub(crate) fn new(
        layout: &Layout,
        (first, depth): (u64, u32),
        storage: Storage,
        stash: Stash,
    ) -> Self {
        Self {
            version: AtomicU64::new(0),
            first,
            words: storage.words,
            counts: SpinLock::default(),
            depth: AtomicU8::new(depth as u8),
            part_count: AtomicU8::new(layout.prefix_parts(depth) as u8),
            has_stash: AtomicBool::new(false),
            parts: storage.parts,
            stash: Mutex::new(stash),
        }
    }

    /// The fingerprints covered: the first, and the number of leading bits that all share.
    #[inline(always)]
    pub(crate) fn range(&self) -> (u64, u32) {
        (self.first, self.depth.load(Relaxed).into())
    }

    /// Null unless the table is wide.
    pub(crate) fn first_prefix(&self) -> *const AtomicU16 {
        if self.part_count.load(Relaxed) == 0 { std::ptr::null() } else { self.parts[0].as_ptr() }
    }

    pub(crate) fn first_word(&self) -> *const AtomicU64 {
        self.words.as_ptr()
    }

    #[inline(always)]
    fn covers(&self, layout: &Layout, fingerprint: u64) -> bool {
        let (first, depth) = self.range();
        layout.leading(fingerprint ^ first, depth) == 0
    }

    #[inline(always)]
    fn slots<'a>(&'a self, layout: &'a Layout) -> Slots<'a> {
        let parts = &self.parts[..self.part_count.load(Relaxed).into()];
        Slots { words: &self.words, prefixes: Prefixes(parts), layout }
    }

    /// Runs `body` on the slots. It is inlined once for each width, so the code for a table that
    /// is not wide has no trace of prefixes.
    #[inline(always)]
    fn with_slots<T>(&self, layout: &Layout, body: impl FnOnce(Slots<'_>) -> T) -> T {
        let slots = |parts| Slots { words: &self.words, prefixes: Prefixes(parts), layout };
        let part_count = self.part_count.load(Relaxed);
        if part_count == 0 {
            body(slots(&[]))
        } else if part_count == 1 {
            body(slots(&self.parts[..1]))
        } else {
            body(slots(&self.parts))
        }
    }

    /// Runs `read` without the lock. `None` means that the caller must take it.
    #[inline(always)]
    pub(crate) fn try_read<T>(
        &self,
        layout: &Layout,
        fingerprint: u64,
        read: impl FnOnce(Slots<'_>) -> T,
    ) -> Option<T> {
        let version = self.version.load(Acquire);
        let usable = self.covers(layout, fingerprint) && !self.has_stash.load(Relaxed);
        let found = self.with_slots(layout, read);
        fence(Acquire);
        (usable && version & 1 == 0 && self.version.load(Relaxed) == version).then_some(found)
    }

    /// Locks the table, unless a split has taken `fingerprint` elsewhere.
    #[inline(always)]
    pub(crate) fn lock<'a>(&'a self, layout: &'a Layout, fingerprint: u64) -> Option<Locked<'a>> {
        let counts = self.counts.lock();
        self.covers(layout, fingerprint).then_some(Locked { table: self, counts, layout })
    }
}

pub(crate) struct Locked<'a> {
    table: &'a Table,
    counts: SpinGuard<'a, Counts>,
    layout: &'a Layout,
}

impl<'a> Locked<'a> {
    pub(crate) fn table(&self) -> &'a Table {
        self.table
    }

    pub(crate) fn stash_length(&self) -> usize {
        self.table.stash.lock().len()
    }

    pub(crate) fn entry_count(&self) -> u64 {
        u64::from(self.counts.entries) + self.stash_length() as u64
    }

    pub(crate) fn displacements(&self) -> u64 {
        self.counts.displacements.into()
    }

    /// A sparse table with a full neighbourhood holds colliding keys, which no split would part.
    pub(crate) fn is_worth_splitting(&self) -> bool {
        self.counts.entries as usize >= self.layout.buckets() / 2
    }

    /// A table that is filled in the order of its buckets, as from a checkpoint, can overflow while
    /// it is still sparse. A split empties the stash again, which keeps readers off the lock.
    #[inline(always)]
    pub(crate) fn is_full_with_stash(&self) -> bool {
        self.table.has_stash.load(Relaxed)
            && self.counts.entries as usize >= self.layout.buckets() / 4 * 3
    }

    fn slots(&self) -> Slots<'a> {
        self.table.slots(self.layout)
    }

    /// Runs `change` while readers without the lock are turned away.
    #[inline(always)]
    fn change<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> T {
        let version = self.table.version.load(Relaxed);
        self.table.version.store(version + 1, Relaxed);
        fence(Release);
        let result = change(self);
        self.table.version.store(version + 2, Release);
        result
    }

    fn change_stash<T>(&self, change: impl FnOnce(&mut Stash) -> T) -> T {
        let mut stash = self.table.stash.lock();
        let result = change(&mut stash);
        self.table.has_stash.store(!stash.is_empty(), Relaxed);
        result
    }

    pub(crate) fn get(&self, fingerprint: u64) -> Candidates {
        let stash = self.table.stash.lock();
        let stashed = stash.iter().filter(|stashed| stashed.0 == fingerprint).map(|s| s.1);
        self.slots().payloads(fingerprint).into_iter().chain(stashed).collect()
    }

    /// Returns false if the neighbourhood is full.
    #[inline(always)]
    pub(crate) fn insert(&mut self, fingerprint: u64, payload: u64) -> bool {
        self.change(
            #[inline(always)]
            |table| table.place(fingerprint, payload),
        )
    }

    /// Returns false if the entry needed the stash, and that could not grow.
    pub(crate) fn insert_or_stash(&mut self, fingerprint: u64, payload: u64) -> bool {
        let push = |stash: &mut Stash| {
            let is_admitted = stash.len() < stash.capacity().max(SMALL_STASH)
                || rlimit::admits_stash(2 * size_of_val(&stash[..]));
            let has_room = is_admitted && stash.try_reserve(1).is_ok();
            stash.extend(has_room.then_some((fingerprint, payload)));
            has_room
        };
        self.change(|table| table.place(fingerprint, payload) || table.change_stash(push))
    }

    #[inline(always)]
    fn place(&mut self, fingerprint: u64, payload: u64) -> bool {
        let placed = self.table.with_slots(
            self.layout,
            #[inline(always)]
            |slots| slots.insert(fingerprint, payload),
        );
        let displaced = match placed {
            Placed::Alone => 0,
            Placed::Displacing => 1,
            Placed::Not => return false,
        };
        self.counts.entries += 1;
        self.counts.displacements = self.counts.displacements.wrapping_add(displaced);
        true
    }

    /// Gives the entry a new payload, or removes it. Returns whether it was there.
    pub(crate) fn update(&mut self, fingerprint: u64, old: u64, new: Option<u64>) -> bool {
        let Self { table, layout, .. } = *self;
        table.with_slots(
            layout,
            #[inline(always)]
            |slots| self.update_in(slots, fingerprint, old, new),
        )
    }

    #[inline(always)]
    fn update_in(
        &mut self,
        slots: Slots<'_>,
        fingerprint: u64,
        old: u64,
        new: Option<u64>,
    ) -> bool {
        let placed = slots.find(fingerprint, |payload| payload == old);
        self.change(
            #[inline(always)]
            |table| match (placed, new) {
                (Some(slot), Some(new)) => {
                    slots.set_payload(slot, new);
                    true
                }
                (Some(slot), None) => {
                    slots.remove(slot);
                    table.counts.entries -= 1;
                    true
                }
                (None, _) => table.change_stash(|stash| {
                    let at = stash.iter().position(|&stashed| stashed == (fingerprint, old));
                    let found = at.map(|at| stash.swap_remove(at));
                    stash.extend(found.and(new).map(|new| (fingerprint, new)));
                    found.is_some()
                }),
            },
        )
    }

    pub(crate) fn for_each(&self, mut visit: impl FnMut(u64, u64)) {
        self.table.with_slots(
            self.layout,
            #[inline(always)]
            |slots| slots.for_each(self.table.first, &mut visit),
        );
        let stash = self.table.stash.lock();
        stash.iter().for_each(|&(fingerprint, payload)| visit(fingerprint, payload));
    }

    /// Moves the upper half of the fingerprints into the empty table `upper`, and allocates
    /// nothing. The caller publishes `upper` before it unlocks this table, so whoever is turned
    /// away here finds it.
    ///
    /// Returns the part of the prefixes that this table has outgrown, if any.
    pub(crate) fn split(&mut self, upper: &Table) -> Option<&'a Part> {
        let (table, layout, (middle, depth)) = (self.table, self.layout, upper.range());
        let (had, needs) = (table.part_count.load(Relaxed).into(), layout.prefix_parts(depth));
        let mut other = upper.lock(layout, middle).expect("covers its first");
        self.change(|lower| {
            [lower.counts.entries, other.counts.entries] = table.with_slots(
                layout,
                #[inline(always)]
                |slots| slots.deal(table.first, middle, other.slots()),
            );
            table.depth.store(depth as u8, Relaxed);
            table.part_count.store(needs as u8, Relaxed);
            let mut stash = lower.change_stash(std::mem::take);
            stash.retain(|&(fingerprint, payload)| {
                if fingerprint < middle {
                    return !lower.place(fingerprint, payload);
                }
                if !other.place(fingerprint, payload) {
                    other.change_stash(|stash| stash.push((fingerprint, payload)));
                }
                false
            });
            other.change_stash(|stash| {
                if stash.is_empty() {
                    *stash = Stash::new()
                }
            });
            if !stash.is_empty() {
                lower.change_stash(|kept| *kept = stash);
            }
        });
        table.parts[needs..had].first()
    }
}
