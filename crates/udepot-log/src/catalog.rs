//! The pools, and the chunks that no head holds.
//!
//! A record whose pool id is not here was cleared. It stays in the index until it is swept, but no
//! lookup hashes to it. So clearing takes the same time however much a pool holds.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;
use std::sync::Arc;

use crate::catalog_record::{CatalogRecord, PoolSettings};
use crate::checkpoint::ENTRY_BYTES;
use crate::format::take;
use crate::large::Chunk;
use crate::record::Record;
use crate::{CatalogChange, Effect};

/// The pool id of the chunks of large values.
pub const CHUNK_POOL: u32 = u32::MAX;
/// Stands for the pool of a record that was unreadable. Real ids are below it.
pub const UNKNOWN_POOL: u32 = u32::MAX - 1;
/// A pool in a checkpoint, without its name and its plugin metadata.
const ROW_BYTES: usize = 43;

/// A segment notes which pools it holds with one bit for each lane. Pools share a lane only when
/// there are more of them than this, and the default pool never does.
const LANES: usize = 64;

/// A pool, and what it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    /// What it is.
    pub settings: PoolSettings,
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
    metadata_bytes: usize,
    /// How many chunks each value has that is being written, was abandoned, or was replaced.
    orphaned: BTreeMap<NonZeroU64, u32>,
}

impl Default for Catalog {
    fn default() -> Self {
        let mut catalog = Self::blank(0);
        catalog.apply_record(&CatalogRecord::Pool(PoolSettings::new("".into(), 0)));
        catalog
    }
}

impl Catalog {
    fn blank(next_id: u32) -> Self {
        let (pools, ids, deadlines, orphaned) = Default::default();
        let (lanes, keys, pool_entries, metadata_bytes) = ([0; LANES], 0, 0, 0);
        Self { pools, ids, deadlines, next_id, lanes, keys, pool_entries, metadata_bytes, orphaned }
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
    pub fn next_to_clear(&self) -> Option<&PoolSettings> {
        self.deadlines.first().map(|(_, id)| &self.pools[id].settings)
    }

    /// The values without a head, and how many chunks each has.
    pub fn orphaned(&self) -> &BTreeMap<NonZeroU64, u32> {
        &self.orphaned
    }

    /// How many entries would take as much of a checkpoint as this does, beyond an empty one.
    #[inline]
    pub fn entries(&self) -> u64 {
        self.pool_entries + self.orphaned.len() as u64
    }

    /// What a pool adds to [`entries`](Self::entries).
    pub fn entries_for(PoolSettings { name, plugin_metadata, .. }: &PoolSettings) -> u64 {
        let row_bytes = if name.is_empty() { 0 } else { ROW_BYTES + name.len() };
        (row_bytes + plugin_metadata.len()).div_ceil(ENTRY_BYTES) as u64
    }

    /// By how many a key's record would raise the [`entries`](Self::entries).
    #[inline]
    pub fn entries_added_by(&self, record: &Record<'_>) -> i64 {
        let is_orphaned = |id| i64::from(self.orphaned.contains_key(&id));
        match CatalogChange::of(record) {
            Some(CatalogChange::Grows(chunk)) => 1 - is_orphaned(chunk.id),
            Some(CatalogChange::Holds { large, releases }) => {
                i64::from(releases.is_some()) - large.map_or(0, |large| is_orphaned(large.id))
            }
            _ => 0,
        }
    }

    /// The length of all pools' plugin metadata.
    pub fn metadata_bytes(&self) -> usize {
        self.metadata_bytes
    }

    /// Takes in an effect. Says so if that has cleared any keys.
    #[inline]
    pub fn apply(&mut self, effect: &Effect) -> Option<Cleared> {
        let (mut gained, mut lost) = (0, 0);
        match effect.catalog_change.as_deref() {
            None => {}
            Some(CatalogChange::Record(catalog_record)) => {
                return self.apply_record(catalog_record);
            }
            Some(CatalogChange::Grows(chunk)) => {
                self.orphaned.insert(chunk.id, chunk.number.saturating_add(1));
            }
            Some(&CatalogChange::Holds { large, releases }) => {
                let adopted = large.filter(|large| self.orphaned.remove(&large.id).is_some());
                self.orphaned.extend(releases.map(|old| (old.id, old.chunks())));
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
    pub fn apply_record(&mut self, catalog_record: &CatalogRecord) -> Option<Cleared> {
        let old = match catalog_record {
            CatalogRecord::Trimmed(Chunk { id, number: 0 }) => {
                return self.orphaned.remove(id).and(None);
            }
            CatalogRecord::Trimmed(chunk) => {
                return self.orphaned.insert(chunk.id, chunk.number).and(None);
            }
            CatalogRecord::Dropped(name) => self.remove(name),
            CatalogRecord::Pool(settings) => {
                let mut old = self.remove(&settings.name);
                let emptiest =
                    || (1..LANES).min_by_key(|&lane| self.lanes[lane]).expect("there are some");
                let lane = match &old {
                    Some(old) => old.lane,
                    None if settings.name.is_empty() => 0,
                    None => emptiest() as u8,
                };
                let kept = old.take_if(|old| old.settings.id == settings.id);
                let (keys, bytes, has_expiring) =
                    kept.map(|old| (old.keys, old.bytes, old.has_expiring)).unwrap_or_default();
                self.insert(Pool { settings: settings.clone(), keys, bytes, has_expiring, lane });
                old
            }
        };
        let (lane, itself) = (
            old.filter(|old| old.keys > 0)?.lane,
            matches!(catalog_record, CatalogRecord::Pool(_)),
        );
        Some(Cleared { bit: 1 << lane, is_alone: self.lanes[usize::from(lane)] == itself.into() })
    }

    fn insert(&mut self, pool: Pool) {
        let PoolSettings { ref name, id, clear_at_ms, .. } = pool.settings;
        // Only a forged log gives one id to two names.
        if let Some(other) = self.pools.get(&id).map(|other| other.settings.name.clone()) {
            self.remove(&other);
        }
        self.ids.insert(name.clone(), id);
        self.deadlines.extend((clear_at_ms != 0).then_some((clear_at_ms, id)));
        self.next_id = self.next_id.max(id + 1);
        self.pool_entries += Self::entries_for(&pool.settings);
        self.metadata_bytes += pool.settings.plugin_metadata.len();
        self.lanes[usize::from(pool.lane)] += 1;
        self.keys = self.keys.wrapping_add(pool.keys);
        self.pools.insert(id, pool);
    }

    fn remove(&mut self, name: &str) -> Option<Pool> {
        let pool = self.pools.remove(&self.ids.remove(name)?)?;
        self.deadlines.remove(&(pool.settings.clear_at_ms, pool.settings.id));
        self.pool_entries -= Self::entries_for(&pool.settings);
        self.metadata_bytes -= pool.settings.plugin_metadata.len();
        self.lanes[usize::from(pool.lane)] -= 1;
        self.keys = self.keys.wrapping_sub(pool.keys);
        Some(pool)
    }

    /// Its bytes in a checkpoint.
    pub fn encode(&self) -> Vec<u8> {
        let counts = [self.next_id, self.pools.len() as u32, self.orphaned.len() as u32];
        let mut bytes = counts.map(u32::to_le_bytes).concat();
        for pool in self.pools.values() {
            pool.settings.encode(&mut bytes);
            bytes.extend([pool.keys, pool.bytes].map(u64::to_le_bytes).concat());
            bytes.extend([pool.has_expiring.into(), pool.lane]);
        }
        bytes.extend(self.orphaned.iter().flat_map(|(&id, &number)| Chunk { id, number }.key()));
        bytes
    }

    /// Reads it from a checkpoint.
    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        let [next_id, pools, orphaned] =
            [take(bytes)?, take(bytes)?, take(bytes)?].map(u32::from_le_bytes);
        let mut catalog = Self::blank(next_id);
        for _ in 0..pools {
            let settings = PoolSettings::decode(bytes)?;
            let [keys, held] = [take(bytes)?, take(bytes)?].map(u64::from_le_bytes);
            catalog.remove(&settings.name);
            let [has_expiring, lane] =
                take(bytes).filter(|&[_, lane]| usize::from(lane) < LANES)?;
            catalog.insert(Pool {
                settings,
                keys,
                bytes: held,
                has_expiring: has_expiring != 0,
                lane,
            });
        }
        for _ in 0..orphaned {
            catalog.apply_record(&CatalogRecord::Trimmed(Chunk::decode(bytes)?));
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
        let (clear_at_ms, plugin_metadata) = (999 - id as u64, vec![1; id as usize % 30].into());
        catalog.apply_record(&CatalogRecord::Pool(PoolSettings {
            name,
            id,
            quota_bytes: 7,
            clear_at_ms,
            plugin_metadata,
        }));
        catalog.apply_record(&CatalogRecord::Trimmed(Chunk {
            id: NonZeroU64::new(id.into()).unwrap(),
            number: 3,
        }));
    }
    catalog.apply_record(&CatalogRecord::Pool(PoolSettings {
        plugin_metadata: vec![2; 5000].into(),
        ..PoolSettings::new("".into(), 0)
    }));
    catalog.apply_record(&CatalogRecord::Dropped("n".repeat(255).into()));
    let bytes = catalog.encode();
    assert!(bytes.len() - empty <= catalog.entries() as usize * ENTRY_BYTES);
    assert_eq!((catalog.next_id(), catalog.next_to_clear().unwrap().id), (256, 254));
    assert_eq!(Catalog::decode(&bytes), Some(catalog));
    assert_eq!(Catalog::decode(&bytes[..bytes.len() - 1]), None);
}
