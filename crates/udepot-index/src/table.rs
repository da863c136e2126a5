//! One table, which is also one lock stripe.
//!
//! Writers hold the lock, and keep `version` odd while they change anything. Readers take no
//! lock: they scan, and believe the result only if `version` was even and has not moved.

use crate::Candidates;
use crate::layout::Layout;
use crate::memory::Words;
use crate::slots::{Placed, Slots};
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};
use crate::sync::{Mutex, MutexGuard};

/// All but the stash is on one cache line.
#[repr(C, align(64))]
pub(crate) struct Table {
    version: AtomicU64,
    /// The table covers the fingerprints that share their leading `depth` bits with `first`.
    first: u64,
    words: Words,
    depth: AtomicU32,
    counts: Mutex<Counts>,
    has_stash: AtomicBool,
    /// Fingerprints and payloads whose neighbourhood was full. Locked only under `counts`.
    stash: Mutex<Vec<(u64, u64)>>,
}

#[derive(Default)]
struct Counts {
    /// Not those of the stash.
    entries: u32,
    displacements: u32,
}

impl Table {
    pub(crate) fn new(words: Words, first: u64, depth: u32) -> Self {
        Self {
            version: AtomicU64::new(0),
            first,
            words,
            depth: AtomicU32::new(depth),
            counts: Mutex::default(),
            has_stash: AtomicBool::new(false),
            stash: Mutex::default(),
        }
    }

    /// The fingerprints covered: the first, and the number of leading bits that all share.
    pub(crate) fn range(&self) -> (u64, u32) {
        (self.first, self.depth.load(Relaxed))
    }

    pub(crate) fn first_word(&self) -> *const AtomicU64 {
        self.words.as_ptr()
    }

    #[inline(always)]
    fn covers(&self, layout: Layout, fingerprint: u64) -> bool {
        layout.prefix(fingerprint ^ self.first, self.depth.load(Relaxed)) == 0
    }

    #[inline(always)]
    fn slots(&self, layout: Layout) -> Slots<'_> {
        Slots { words: &self.words, layout }
    }

    /// Runs `read` without the lock. `None` means that the caller must take it.
    #[inline(always)]
    pub(crate) fn try_read<T>(
        &self,
        layout: Layout,
        fingerprint: u64,
        read: impl FnOnce(Slots<'_>) -> T,
    ) -> Option<T> {
        let version = self.version.load(Acquire);
        let usable = self.covers(layout, fingerprint) && !self.has_stash.load(Relaxed);
        let found = read(self.slots(layout));
        fence(Acquire);
        (usable && version & 1 == 0 && self.version.load(Relaxed) == version).then_some(found)
    }

    pub(crate) fn entry_count(&self) -> u64 {
        let counts = self.counts.lock();
        u64::from(counts.entries) + self.stash.lock().len() as u64
    }

    pub(crate) fn displacements(&self) -> u64 {
        self.counts.lock().displacements.into()
    }

    /// Locks the table, unless a split has taken `fingerprint` elsewhere.
    #[inline(always)]
    pub(crate) fn lock(&self, layout: Layout, fingerprint: u64) -> Option<Locked<'_>> {
        let counts = self.counts.lock();
        self.covers(layout, fingerprint).then_some(Locked { table: self, counts, layout })
    }
}

pub(crate) struct Locked<'a> {
    table: &'a Table,
    counts: MutexGuard<'a, Counts>,
    layout: Layout,
}

impl<'a> Locked<'a> {
    pub(crate) fn depth(&self) -> u32 {
        self.table.depth.load(Relaxed)
    }

    /// A sparse table with a full neighbourhood holds colliding keys, which no split would part.
    pub(crate) fn is_worth_splitting(&self) -> bool {
        self.counts.entries as usize >= self.layout.buckets() / 2
            && self.depth() < self.layout.max_depth()
    }

    #[inline(always)]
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

    fn change_stash<T>(&self, change: impl FnOnce(&mut Vec<(u64, u64)>) -> T) -> T {
        let mut stash = self.table.stash.lock();
        let result = change(&mut stash);
        self.table.has_stash.store(!stash.is_empty(), Relaxed);
        result
    }

    pub(crate) fn get(&self, fingerprint: u64) -> Candidates {
        let stash = self.table.stash.lock();
        let stashed = stash.iter().filter(|stashed| stashed.0 == fingerprint).map(|s| s.1);
        self.slots().matching(fingerprint).map(|(_, payload)| payload).chain(stashed).collect()
    }

    /// Returns false if the neighbourhood is full.
    #[inline(always)]
    pub(crate) fn insert(&mut self, fingerprint: u64, payload: u64) -> bool {
        self.change(
            #[inline(always)]
            |table| table.place(fingerprint, payload),
        )
    }

    pub(crate) fn insert_or_stash(&mut self, fingerprint: u64, payload: u64) {
        self.change(|table| table.place_or_stash(fingerprint, payload));
    }

    fn place_or_stash(&mut self, fingerprint: u64, payload: u64) {
        if !self.place(fingerprint, payload) {
            self.change_stash(|stash| stash.push((fingerprint, payload)));
        }
    }

    #[inline(always)]
    fn place(&mut self, fingerprint: u64, payload: u64) -> bool {
        let displaced = match self.slots().insert(fingerprint, payload) {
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
        let slots = self.slots();
        let placed = slots.matching(fingerprint).find(|&(_, payload)| payload == old);
        self.change(|table| match (placed, new) {
            (Some((slot, _)), Some(new)) => {
                slots.set_payload(slot, new);
                true
            }
            (Some((slot, _)), None) => {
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
        })
    }

    pub(crate) fn for_each(&self, mut visit: impl FnMut(u64, u64)) {
        self.slots().for_each(self.table.first, &mut visit);
        let stash = self.table.stash.lock();
        stash.iter().for_each(|&(fingerprint, payload)| visit(fingerprint, payload));
    }

    /// Moves the upper half of the fingerprints into a new table on `words`. That goes to
    /// `publish` before this table is unlocked, so whoever is turned away here finds it.
    pub(crate) fn split(&mut self, words: Words, publish: impl FnOnce(Table)) {
        let (layout, first, depth) = (self.layout, self.table.first, self.depth() + 1);
        let upper = Table::new(words, first + layout.span(depth), depth);
        self.change(|lower| {
            lower.table.depth.store(depth, Relaxed);
            let mut other = upper.lock(layout, upper.first).expect("covers its first");
            [lower.counts.entries, other.counts.entries] =
                lower.slots().deal(first, upper.first, other.slots());
            for (fingerprint, payload) in lower.change_stash(std::mem::take) {
                if fingerprint < upper.first {
                    lower.place_or_stash(fingerprint, payload);
                } else {
                    other.place_or_stash(fingerprint, payload);
                }
            }
        });
        publish(upper);
    }
}
