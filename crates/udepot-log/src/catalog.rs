//! The pools, and the chunks that no head holds.
//!
//! A record whose pool id is not here was cleared. It stays in the index until it is swept, but no
//! lookup hashes to it. So clearing takes the same time however much a pool holds.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;
use std::sync::Arc;

use crate::checkpoint::ENTRY_BYTES;
use crate::format::take;
use crate::large::Chunk;
use crate::note::{Note, Terms};
use crate::record::Record;
use crate::{Effect, More};

/// The pool id of the chunks of large values.
pub const CHUNK_POOL: u32 = u32::MAX;
/// Stands for the pool of a record that was unreadable. Real ids are below it.
pub const UNKNOWN_POOL: u32 = u32::MAX - 1;
/// A pool in a checkpoint, without its name and its annex.
const ROW_BYTES: usize = 43;

/// A segment notes which pools it holds with one bit for each lane. Pools share a lane only when
/// there are more of them than this, and the default pool never does.
const LANES: usize = 64;

/// A pool, and what it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    /// What it is.
    pub terms: Terms,
    /// Its keys, expired ones included.
    pub keys: u64,
    /// The footprints of their records, and the lengths of their large values.
    pub bytes: u64,
    /// Whether a key was given an expiry since it was last empty.
    pub has_expiring: bool,
    lane: u8,
}

/// Which segments may hold the keys that a note has cleared.
#[derive(Clone, Copy, Debug)]
pub struct Cleared {
    /// Their bit in [`SegmentUsage::pools`](crate::SegmentUsage::pools).
    pub bit: u64,
    /// Whether that stands for no other pool.
    pub is_alone: bool,
}

/// All that a store knows beside its keys and its segments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Catalog {
    pools: BTreeMap<u32, Pool>,
    ids: BTreeMap<Arc<str>, u32>,
    deadlines: BTreeSet<(u64, u32)>,
    next_id: u32,
    /// How many pools each lane has, and how many keys they all have.
    lanes: [u32; LANES],
    keys: u64,
    /// How many of a checkpoint's entries the pools are worth.
    pool_entries: u64,
    annex_bytes: usize,
    /// How many chunks each value has that is being written, was abandoned, or was replaced.
    loose: BTreeMap<NonZeroU64, u32>,
}

impl Default for Catalog {
    fn default() -> Self {
        let mut catalog = Self::blank(0);
        catalog.note(&Note::Pool(Terms::new("".into(), 0)));
        catalog
    }
}

impl Catalog {
    fn blank(next_id: u32) -> Self {
        let (pools, ids, deadlines, loose) = Default::default();
        let (lanes, keys, pool_entries, annex_bytes) = ([0; LANES], 0, 0, 0);
        Self { pools, ids, deadlines, next_id, lanes, keys, pool_entries, annex_bytes, loose }
    }

    /// The same pools, with no key and no chunk.
    pub(crate) fn without_records(&self) -> Self {
        let mut catalog = Self::blank(self.next_id);
        for pool in self.pools.values() {
            catalog.insert(Pool { keys: 0, bytes: 0, has_expiring: false, ..pool.clone() });
        }
        catalog
    }

    /// The pool with this id, unless it was cleared or dropped since.
    #[inline]
    pub fn pool(&self, id: u32) -> Option<&Pool> {
        self.pools.get(&id)
    }

    /// The bits that a record with this id sets in its segment's [`pools`](crate::SegmentUsage::pools).
    #[inline]
    pub fn bits(&self, id: u32) -> u64 {
        if id == UNKNOWN_POOL { !0 } else { self.pool(id).map_or(0, |pool| 1 << pool.lane) }
    }

    /// The keys of all pools.
    pub fn keys(&self) -> u64 {
        self.keys
    }

    /// The pool of this name.
    pub fn named(&self, name: &str) -> Option<&Pool> {
        self.pool(*self.ids.get(name)?)
    }

    /// Every pool, by name.
    pub fn pools(&self) -> impl ExactSizeIterator<Item = &Pool> {
        self.ids.values().map(|id| &self.pools[id])
    }

    /// An id that no pool has had.
    pub fn next_id(&self) -> u32 {
        self.next_id
    }

    /// The pool that is to be cleared first.
    #[inline]
    pub fn next_to_clear(&self) -> Option<&Terms> {
        self.deadlines.first().map(|(_, id)| &self.pools[id].terms)
    }

    /// The values without a head, and how many chunks each has.
    pub fn loose(&self) -> &BTreeMap<NonZeroU64, u32> {
        &self.loose
    }

    /// How many entries would take as much of a checkpoint as this does, beyond an empty one.
    #[inline]
    pub fn entries(&self) -> u64 {
        self.pool_entries + self.loose.len() as u64
    }

    /// What a pool adds to [`entries`](Self::entries).
    pub fn entries_for(Terms { name, annex, .. }: &Terms) -> u64 {
        let row_bytes = if name.is_empty() { 0 } else { ROW_BYTES + name.len() };
        (row_bytes + annex.len()).div_ceil(ENTRY_BYTES) as u64
    }

    /// By how many a key's record would raise the [`entries`](Self::entries).
    #[inline]
    pub fn entries_added_by(&self, record: &Record<'_>) -> i64 {
        let is_loose = |id| i64::from(self.loose.contains_key(&id));
        match More::of(record) {
            Some(More::Grows(chunk)) => 1 - is_loose(chunk.id),
            Some(More::Holds { large, releases }) => {
                i64::from(releases.is_some()) - large.map_or(0, |large| is_loose(large.id))
            }
            _ => 0,
        }
    }

    /// The length of all pools' annexes.
    pub fn annex_bytes(&self) -> usize {
        self.annex_bytes
    }

    /// Takes in an effect. Says so if that has cleared any keys.
    #[inline]
    pub fn apply(&mut self, effect: &Effect) -> Option<Cleared> {
        let (mut gained, mut lost) = (0, 0);
        match effect.more.as_deref() {
            None => {}
            Some(More::Note(note)) => return self.note(note),
            Some(More::Grows(chunk)) => {
                self.loose.insert(chunk.id, chunk.number.saturating_add(1));
            }
            Some(&More::Holds { large, releases }) => {
                let adopted = large.filter(|large| self.loose.remove(&large.id).is_some());
                self.loose.extend(releases.map(|old| (old.id, old.chunks())));
                [gained, lost] = [adopted, releases].map(|one| one.map_or(0, |one| one.bytes()));
            }
        }
        let pool = self.pools.get_mut(&effect.pool)?;
        gained += effect.adds.map_or(0, |new| u64::from(new.footprint));
        lost += effect.removes.map_or(0, |old| u64::from(old.footprint));
        pool.bytes = (pool.bytes + gained).saturating_sub(lost);
        self.keys = self.keys.wrapping_sub(pool.keys);
        pool.keys += u64::from(effect.adds.is_some());
        pool.keys = pool.keys.saturating_sub(effect.removes.is_some().into());
        self.keys = self.keys.wrapping_add(pool.keys);
        pool.has_expiring = pool.keys > 0 && (pool.has_expiring || effect.expiry_ms != 0);
        None
    }

    /// As [`apply`](Self::apply), for a note.
    pub fn note(&mut self, note: &Note) -> Option<Cleared> {
        let old = match note {
            Note::Trimmed(Chunk { id, number: 0 }) => return self.loose.remove(id).and(None),
            Note::Trimmed(chunk) => return self.loose.insert(chunk.id, chunk.number).and(None),
            Note::Dropped(name) => self.remove(name),
            Note::Pool(terms) => {
                let mut old = self.remove(&terms.name);
                let emptiest =
                    || (1..LANES).min_by_key(|&lane| self.lanes[lane]).expect("there are some");
                let lane = match &old {
                    Some(old) => old.lane,
                    None if terms.name.is_empty() => 0,
                    None => emptiest() as u8,
                };
                let kept = old.take_if(|old| old.terms.id == terms.id);
                let (keys, bytes, has_expiring) =
                    kept.map(|old| (old.keys, old.bytes, old.has_expiring)).unwrap_or_default();
                self.insert(Pool { terms: terms.clone(), keys, bytes, has_expiring, lane });
                old
            }
        };
        let (lane, itself) = (old.filter(|old| old.keys > 0)?.lane, matches!(note, Note::Pool(_)));
        Some(Cleared { bit: 1 << lane, is_alone: self.lanes[usize::from(lane)] == itself.into() })
    }

    fn insert(&mut self, pool: Pool) {
        let Terms { ref name, id, clear_at_ms, .. } = pool.terms;
        // Only a forged log gives one id to two names.
        if let Some(other) = self.pools.get(&id).map(|other| other.terms.name.clone()) {
            self.remove(&other);
        }
        self.ids.insert(name.clone(), id);
        self.deadlines.extend((clear_at_ms != 0).then_some((clear_at_ms, id)));
        self.next_id = self.next_id.max(id + 1);
        self.pool_entries += Self::entries_for(&pool.terms);
        self.annex_bytes += pool.terms.annex.len();
        self.lanes[usize::from(pool.lane)] += 1;
        self.keys = self.keys.wrapping_add(pool.keys);
        self.pools.insert(id, pool);
    }

    fn remove(&mut self, name: &str) -> Option<Pool> {
        let pool = self.pools.remove(&self.ids.remove(name)?)?;
        self.deadlines.remove(&(pool.terms.clear_at_ms, pool.terms.id));
        self.pool_entries -= Self::entries_for(&pool.terms);
        self.annex_bytes -= pool.terms.annex.len();
        self.lanes[usize::from(pool.lane)] -= 1;
        self.keys = self.keys.wrapping_sub(pool.keys);
        Some(pool)
    }

    /// Its bytes in a checkpoint.
    pub fn encode(&self) -> Vec<u8> {
        let counts = [self.next_id, self.pools.len() as u32, self.loose.len() as u32];
        let mut bytes = counts.map(u32::to_le_bytes).concat();
        for pool in self.pools.values() {
            pool.terms.encode(&mut bytes);
            bytes.extend([pool.keys, pool.bytes].map(u64::to_le_bytes).concat());
            bytes.extend([pool.has_expiring.into(), pool.lane]);
        }
        bytes.extend(self.loose.iter().flat_map(|(&id, &number)| Chunk { id, number }.key()));
        bytes
    }

    /// Reads it from a checkpoint.
    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        let [next_id, pools, loose] =
            [take(bytes)?, take(bytes)?, take(bytes)?].map(u32::from_le_bytes);
        let mut catalog = Self::blank(next_id);
        for _ in 0..pools {
            let terms = Terms::decode(bytes)?;
            let [keys, held] = [take(bytes)?, take(bytes)?].map(u64::from_le_bytes);
            catalog.remove(&terms.name);
            let [has_expiring, lane] =
                take(bytes).filter(|&[_, lane]| usize::from(lane) < LANES)?;
            catalog.insert(Pool {
                terms,
                keys,
                bytes: held,
                has_expiring: has_expiring != 0,
                lane,
            });
        }
        for _ in 0..loose {
            catalog.note(&Note::Trimmed(Chunk::decode(bytes)?));
        }
        (bytes.is_empty() && catalog.named("").is_some()).then_some(catalog)
    }
}

#[test]
fn a_catalog_reads_back_and_fits_the_room_that_it_claims() {
    let mut catalog = Catalog::default();
    let empty = catalog.encode().len();
    assert!(empty <= 64);
    for id in 1..256 {
        let name = "n".repeat(id as usize).into();
        let (clear_at_ms, annex) = (999 - id as u64, vec![1; id as usize % 30].into());
        catalog.note(&Note::Pool(Terms { name, id, quota_bytes: 7, clear_at_ms, annex }));
        catalog.note(&Note::Trimmed(Chunk { id: NonZeroU64::new(id.into()).unwrap(), number: 3 }));
    }
    catalog.note(&Note::Pool(Terms { annex: vec![2; 5000].into(), ..Terms::new("".into(), 0) }));
    catalog.note(&Note::Dropped("n".repeat(255).into()));
    let bytes = catalog.encode();
    assert!(bytes.len() - empty <= catalog.entries() as usize * ENTRY_BYTES);
    assert_eq!((catalog.next_id(), catalog.next_to_clear().unwrap().id), (256, 254));
    assert_eq!(Catalog::decode(&bytes), Some(catalog));
    assert_eq!(Catalog::decode(&bytes[..bytes.len() - 1]), None);
}
