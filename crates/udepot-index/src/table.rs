//! One hopscotch table, which is also one lock stripe.
//!
//! Writers hold the lock, and keep `version` odd while they change anything. Readers take no
//! lock: they scan, and believe the result only if `version` was even and has not moved.

use crate::Candidates;
use crate::layout::{Layout, NEIGHBOURHOOD};
use crate::memory::Slots;
use crate::scan::{Neighbourhood, Scanner, positions};
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};
use crate::sync::{Mutex, MutexGuard};

/// How far an insert looks for a free slot to hop back to its neighbourhood.
const PROBE_SLOTS: usize = 512;
const EMPTY: u64 = 0;

#[repr(C, align(64))]
pub(crate) struct Table {
    version: AtomicU64,
    /// The table covers the fingerprints that share their leading `depth` bits with `first`.
    first: u64,
    depth: AtomicU32,
    has_stash: AtomicBool,
    slots: Slots,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    entries: usize,
    displacements: u64,
    /// Fingerprints and payloads whose neighbourhood was full.
    stash: Vec<(u64, u64)>,
}

impl Table {
    pub(crate) fn new(slots: Slots, first: u64, depth: u32) -> Self {
        Self {
            version: AtomicU64::new(0),
            first,
            depth: AtomicU32::new(depth),
            has_stash: AtomicBool::new(false),
            slots,
            state: Mutex::default(),
        }
    }

    /// The fingerprints covered: the first, and the number of leading bits that all share.
    pub(crate) fn range(&self) -> (u64, u32) {
        (self.first, self.depth.load(Relaxed))
    }

    #[inline]
    fn covers(&self, layout: Layout, fingerprint: u64) -> bool {
        layout.prefix(fingerprint ^ self.first, self.depth.load(Relaxed)) == 0
    }

    #[inline]
    fn neighbourhood(&self, bucket: usize) -> &Neighbourhood {
        self.slots[bucket..].first_chunk().expect("slots extend past the last bucket")
    }

    /// The slots that hold `fingerprint`, with their entries.
    #[inline]
    fn matching(
        &self,
        layout: Layout,
        scanner: Scanner,
        fingerprint: u64,
    ) -> impl Iterator<Item = (&AtomicU64, u64)> {
        let (slots, step) = (self.neighbourhood(layout.bucket(fingerprint)), layout.step());
        positions(scanner.matches(slots, !(step - 1), layout.entry(fingerprint, 0), step))
            .map(|i| (&slots[i], slots[i].load(Relaxed)))
            .filter(|&(_, entry)| entry != EMPTY)
    }

    /// Looks up without the lock. `None` means that the caller must take it.
    #[inline]
    pub(crate) fn try_get(
        &self,
        layout: Layout,
        scanner: Scanner,
        fingerprint: u64,
    ) -> Option<Candidates> {
        let version = self.version.load(Acquire);
        let usable = self.covers(layout, fingerprint) && !self.has_stash.load(Relaxed);
        let mut found = Candidates::new();
        for (_, entry) in self.matching(layout, scanner, fingerprint) {
            found.push(layout.payload(entry));
        }
        fence(Acquire);
        (usable && version & 1 == 0 && self.version.load(Relaxed) == version).then_some(found)
    }

    pub(crate) fn entry_count(&self) -> u64 {
        self.state.lock().entries as u64
    }

    pub(crate) fn displacements(&self) -> u64 {
        self.state.lock().displacements
    }

    /// Locks the table, unless a split has taken `fingerprint` elsewhere.
    #[inline]
    pub(crate) fn lock(
        &self,
        layout: Layout,
        scanner: Scanner,
        fingerprint: u64,
    ) -> Option<Locked<'_>> {
        let state = self.state.lock();
        self.covers(layout, fingerprint).then_some(Locked { table: self, state, layout, scanner })
    }
}

pub(crate) struct Locked<'a> {
    table: &'a Table,
    state: MutexGuard<'a, State>,
    layout: Layout,
    scanner: Scanner,
}

impl Locked<'_> {
    pub(crate) fn depth(&self) -> u32 {
        self.table.depth.load(Relaxed)
    }

    pub(crate) fn len(&self) -> usize {
        self.state.entries
    }

    /// A sparse table with a full neighbourhood holds colliding keys, which no split would part.
    pub(crate) fn is_worth_splitting(&self) -> bool {
        self.len() >= self.layout.buckets() / 2 && self.depth() < self.layout.max_depth()
    }

    /// Runs `change` while readers without the lock are turned away.
    #[inline]
    fn change<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> T {
        let version = self.table.version.load(Relaxed);
        self.table.version.store(version + 1, Relaxed);
        fence(Release);
        let result = change(self);
        self.table.has_stash.store(!self.state.stash.is_empty(), Relaxed);
        self.table.version.store(version + 2, Release);
        result
    }

    pub(crate) fn get(&self, fingerprint: u64) -> Candidates {
        let placed = self.table.matching(self.layout, self.scanner, fingerprint);
        let stashed = self.state.stash.iter().filter(|stashed| stashed.0 == fingerprint);
        placed.map(|(_, entry)| self.layout.payload(entry)).chain(stashed.map(|s| s.1)).collect()
    }

    /// Returns false if the neighbourhood is full and nothing can be displaced.
    #[inline]
    pub(crate) fn insert(&mut self, fingerprint: u64, payload: u64) -> bool {
        self.change(|table| table.place(fingerprint, payload))
    }

    pub(crate) fn insert_or_stash(&mut self, fingerprint: u64, payload: u64) {
        self.change(|table| table.place_or_stash(fingerprint, payload));
    }

    fn place_or_stash(&mut self, fingerprint: u64, payload: u64) {
        if !self.place(fingerprint, payload) {
            self.state.stash.push((fingerprint, payload));
            self.state.entries += 1;
        }
    }

    #[inline]
    fn place(&mut self, fingerprint: u64, payload: u64) -> bool {
        let bucket = self.layout.bucket(fingerprint);
        let free = self.scanner.matches(self.table.neighbourhood(bucket), !0, EMPTY, 0);
        let Some(distance) = positions(free).next().or_else(|| self.displace(bucket)) else {
            return false;
        };
        let entry = self.layout.entry(fingerprint, payload) + distance as u64 * self.layout.step();
        self.table.slots[bucket + distance].store(entry, Relaxed);
        self.state.entries += 1;
        true
    }

    /// Hops the nearest free slot back into the neighbourhood, and returns its distance.
    fn displace(&mut self, bucket: usize) -> Option<usize> {
        let (slots, layout) = (&self.table.slots, self.layout);
        let mut beyond = bucket + NEIGHBOURHOOD..slots.len().min(bucket + PROBE_SLOTS);
        let mut free = beyond.find(|&slot| slots[slot].load(Relaxed) == EMPTY)?;
        while free - bucket >= NEIGHBOURHOOD {
            let (from, entry) = (free + 1 - NEIGHBOURHOOD..free)
                .map(|slot| (slot, slots[slot].load(Relaxed)))
                .find(|&(slot, entry)| layout.distance(entry) + free - slot < NEIGHBOURHOOD)?;
            slots[free].store(entry + (free - from) as u64 * layout.step(), Relaxed);
            slots[from].store(EMPTY, Relaxed);
            free = from;
            self.state.displacements += 1;
        }
        Some(free - bucket)
    }

    /// Gives the entry a new payload, or removes it. Returns whether it was there.
    pub(crate) fn update(&mut self, fingerprint: u64, old: u64, new: Option<u64>) -> bool {
        let (table, layout) = (self.table, self.layout);
        let mut placed = table.matching(layout, self.scanner, fingerprint);
        if let Some((slot, entry)) = placed.find(|&(_, entry)| layout.payload(entry) == old) {
            self.change(|_| slot.store(new.map_or(EMPTY, |new| entry - old + new), Relaxed));
        } else if let Some(at) = self.state.stash.iter().position(|&s| s == (fingerprint, old)) {
            self.change(|table| match new {
                Some(new) => table.state.stash[at].1 = new,
                None => drop(table.state.stash.swap_remove(at)),
            });
        } else {
            return false;
        }
        self.state.entries -= usize::from(new.is_none());
        true
    }

    pub(crate) fn for_each(&self, mut visit: impl FnMut(u64, u64)) {
        for (slot, entry) in self.table.slots.iter().map(|slot| slot.load(Relaxed)).enumerate() {
            if entry != EMPTY {
                let fingerprint = self.layout.fingerprint(self.table.first, slot, entry);
                visit(fingerprint, self.layout.payload(entry));
            }
        }
        self.state.stash.iter().for_each(|&(fingerprint, payload)| visit(fingerprint, payload));
    }

    /// Moves the upper half of the fingerprints into a new table on `slots`. That goes to
    /// `publish` before this table is unlocked, so whoever is turned away here finds it.
    pub(crate) fn split(&mut self, slots: Slots, publish: impl FnOnce(Table)) {
        let (layout, scanner, depth) = (self.layout, self.scanner, self.depth() + 1);
        let upper = Table::new(slots, self.table.first + layout.span(depth), depth);
        self.change(|lower| {
            lower.table.depth.store(depth, Relaxed);
            let mut other = upper.lock(layout, scanner, upper.first).expect("covers its first");
            [lower.state.entries, other.state.entries] = lower.deal(&upper);
            for (fingerprint, payload) in std::mem::take(&mut lower.state.stash) {
                if fingerprint < upper.first {
                    lower.place_or_stash(fingerprint, payload);
                } else {
                    other.place_or_stash(fingerprint, payload);
                }
            }
            upper.has_stash.store(!other.state.stash.is_empty(), Relaxed);
        });
        publish(upper);
    }

    /// Deals each entry to its half, as near its bucket as it now can be: entries left far out
    /// could not be displaced, and the tables would fill less with each split. Returns the counts.
    fn deal(&self, upper: &Table) -> [usize; 2] {
        let layout = self.layout;
        let halves = [&self.table.slots, &upper.slots];
        let mut counts = [0; 2];
        // Bit 31 of a half's word is the current slot; lower bits are the slots before it.
        let mut taken = [0u32; 2];
        for (slot, source) in self.table.slots.iter().enumerate() {
            taken = taken.map(|bits| bits >> 1);
            let entry = source.load(Relaxed);
            if entry == EMPTY {
                continue;
            }
            source.store(EMPTY, Relaxed);
            let half =
                usize::from(layout.fingerprint(self.table.first, slot, entry) >= upper.first);
            let distance = layout.distance(entry);
            let closer = distance - (taken[half] >> (31 - distance)).trailing_ones() as usize;
            halves[half][slot - closer].store(entry - closer as u64 * layout.step(), Relaxed);
            taken[half] |= 1 << (31 - closer);
            counts[half] += 1;
        }
        counts
    }
}
