//! The index against a set of entries, through displacement, the stash, growth and wide tables.
#![no_main]

use std::collections::BTreeSet;

use arbitrary::{Arbitrary, Result, Unstructured};
use libfuzzer_sys::fuzz_target;
use udepot_fuzz::reached;
use udepot_index::{Cursor, Index, Layout, Scanner};

/// The most bits of a fingerprint above the bucket's.
const MAX_DEPTH: u32 = 20;
/// Fingerprints that the input chooses can double the directory once for each bit above the
/// bucket's. A keyed hash denies users that choice, and this limit denies it to the fuzzer.
const MAX_INDEX_BYTES: u64 = 4 << 20;
const MAX_ENTRIES: usize = 1500;
/// A neighbourhood's slots. Further entries with one fingerprint can only be in the stash.
const NEIGHBOURHOOD: usize = 32;
/// A series of inserts ends at this many with one fingerprint, since each is checked against all.
const MAX_COLLIDING: usize = NEIGHBOURHOOD + 8;

type Entry = (u64, u64);

#[derive(Arbitrary)]
enum Step {
    /// Inserts entries whose fingerprints differ from `near` at most in the bits of `spread`.
    Insert {
        near: u32,
        spread: u32,
        count: u8,
    },
    /// Removes the entries from `near` on.
    Remove {
        near: u32,
        count: u8,
    },
    Replace {
        near: u32,
        count: u8,
    },
    /// Asks for the payload of the entry after `near`, under `near`, where it seldom is.
    Miss {
        near: u32,
    },
    /// Takes a walk further, or starts one.
    Walk {
        tables: u8,
    },
    PrepareGrowth,
}

struct Walk {
    cursor: Cursor,
    tables_at_start: usize,
    /// The entries that have been in the index since the walk began.
    stayers: BTreeSet<Entry>,
    seen: BTreeSet<Entry>,
}

struct Pair {
    index: Index,
    model: BTreeSet<Entry>,
    walk: Option<Walk>,
    fingerprint_mask: u64,
    payload_bits: u32,
    random: fastrand::Rng,
}

impl Pair {
    fn new(input: &mut Unstructured<'_>) -> Result<Self> {
        let bucket_bits = input.int_in_range(0..=9)?;
        let fingerprint_bits = input.int_in_range(1..=bucket_bits + MAX_DEPTH)?;
        let payload_bits = input.int_in_range(1..=52)?;
        let layout = Layout::with_bucket_bits(fingerprint_bits, payload_bits, bucket_bits);
        let mut layout =
            layout.expect("it fits").stretched(input.int_in_range(1..=2 << bucket_bits)?);
        let tag_bits = input.int_in_range(0..=2 * MAX_DEPTH)?;
        let prefix_bits = fingerprint_bits.saturating_sub(bucket_bits + tag_bits);
        if prefix_bits > 0 {
            layout = layout.with_tag_bits(tag_bits);
        }
        reached("tables start wide", prefix_bits > 0);
        reached("a prefix has two parts", prefix_bits > 16);
        let scanner = if input.arbitrary()? { Scanner::portable() } else { Scanner::detect() };
        reached("the portable scan", scanner == Scanner::portable());
        reached("the vector scan", scanner != Scanner::portable());
        let expected_entries = input.arbitrary::<u8>()?.into();
        Ok(Self {
            index: Index::with_scanner(layout, expected_entries, scanner)
                .limited_to(MAX_INDEX_BYTES),
            model: BTreeSet::new(),
            walk: None,
            fingerprint_mask: (1 << fingerprint_bits) - 1,
            payload_bits,
            random: fastrand::Rng::with_seed(0),
        })
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Insert { near, spread, count } => {
                for _ in 0..usize::from(count).min(MAX_ENTRIES - self.model.len()) {
                    let fingerprint = near ^ (self.random.u32(..) & spread);
                    if self.insert(self.fingerprint(fingerprint)) >= MAX_COLLIDING {
                        break;
                    }
                }
            }
            Step::Remove { near, count } => {
                self.entries_from(near, count).into_iter().for_each(|old| self.change(old, None));
            }
            Step::Replace { near, count } => {
                for old in self.entries_from(near, count) {
                    let payload = self.fresh_payload(old.0);
                    self.change(old, payload);
                }
            }
            Step::Miss { near } => {
                for (_, payload) in self.entries_from(near, 1) {
                    let entry = (self.fingerprint(near), payload);
                    let new = self.fresh_payload(entry.0);
                    self.change(entry, new);
                    self.change(entry, None);
                }
            }
            Step::Walk { tables } => (0..=tables % 16).for_each(|_| self.walk_one_table()),
            Step::PrepareGrowth => self.index.prepare_growth(),
        }
    }

    fn fingerprint(&self, bits: u32) -> u64 {
        u64::from(bits) & self.fingerprint_mask
    }

    fn entries_from(&self, near: u32, count: u8) -> Vec<Entry> {
        self.model.range((self.fingerprint(near), 0)..).take(count.into()).copied().collect()
    }

    /// `None` if the payload drawn is taken: the store never files one entry twice.
    fn fresh_payload(&mut self, fingerprint: u64) -> Option<u64> {
        let payload = self.random.u64(1..1 << self.payload_bits);
        (!self.model.contains(&(fingerprint, payload))).then_some(payload)
    }

    /// Returns how many entries then have the fingerprint.
    fn insert(&mut self, fingerprint: u64) -> usize {
        let Some(payload) = self.fresh_payload(fingerprint) else { return self.check(fingerprint) };
        let tables = self.index.table_count();
        self.index.insert(fingerprint, payload);
        self.model.insert((fingerprint, payload));
        let (candidates, has_split) = (self.check(fingerprint), self.index.table_count() > tables);
        reached("a table splits", has_split);
        reached("an entry is stashed", candidates > NEIGHBOURHOOD);
        reached("a table with a stash splits", has_split && candidates > NEIGHBOURHOOD + 1);
        candidates
    }

    /// Replaces or removes an entry, which may be absent.
    fn change(&mut self, old @ (fingerprint, payload): Entry, new: Option<u64>) {
        let was_found = match new {
            Some(new) => self.index.replace(fingerprint, payload, new),
            None => self.index.remove(fingerprint, payload),
        };
        assert_eq!(was_found, self.model.remove(&old), "whether {old:?} was there");
        self.model.extend(new.filter(|_| was_found).map(|new| (fingerprint, new)));
        if let Some(walk) = &mut self.walk {
            walk.stayers.remove(&old);
        }
        let candidates = self.check(fingerprint);
        reached("an absent entry is asked for", !was_found);
        reached("an entry changes beside a stash", was_found && candidates > NEIGHBOURHOOD);
    }

    /// Returns how many entries have the fingerprint.
    fn check(&self, fingerprint: u64) -> usize {
        let mut found = self.index.get(fingerprint);
        found.sort_unstable();
        let expected = self.model.range((fingerprint, 0)..(fingerprint + 1, 0));
        assert!(found.iter().eq(expected.map(|entry| &entry.1)), "{fingerprint} gives {found:?}");
        found.len()
    }

    fn walk_one_table(&mut self) {
        let mut walk = self.walk.take().unwrap_or_else(|| Walk {
            cursor: Cursor::default(),
            tables_at_start: self.index.table_count(),
            stayers: self.model.clone(),
            seen: BTreeSet::new(),
        });
        let next = self.index.visit(walk.cursor, |fingerprint, payload| {
            let entry = (fingerprint, payload);
            assert!(self.model.contains(&entry), "a walk shows {entry:?}, which is absent");
            assert!(walk.seen.insert(entry), "a walk shows {entry:?} twice");
        });
        if let Some(cursor) = next {
            self.walk = Some(Walk { cursor, ..walk });
        } else {
            assert_eq!(walk.stayers.difference(&walk.seen).next(), None, "a walk misses an entry");
            let has_grown = self.index.table_count() > walk.tables_at_start;
            reached("the index grows during a walk", has_grown);
        }
    }

    fn finish(mut self) {
        // The first walk may have begun earlier. The second sees the index at rest.
        for _ in 0..2 {
            self.walk_one_table();
            while self.walk.is_some() {
                self.walk_one_table();
            }
        }
        for fingerprint in self.model.iter().map(|entry| entry.0).collect::<BTreeSet<_>>() {
            self.check(fingerprint);
        }
        reached("an entry is displaced", self.index.displacements() > 0);
    }
}

fuzz_target!(|bytes: &[u8]| {
    let mut input = Unstructured::new(bytes);
    let Ok(mut pair) = Pair::new(&mut input) else { return };
    while !input.is_empty()
        && let Ok(step) = input.arbitrary()
    {
        pair.take(step);
    }
    pair.finish();
});
