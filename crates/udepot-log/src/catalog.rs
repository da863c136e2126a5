//! The pools, and the chunks that no head holds.
//!
//! A record whose pool id is not here was cleared. It stays in the index until it is swept, but no
//! lookup hashes to it. So clearing takes the same time however much a pool holds.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;
use std::sync::Arc;

use crate::catalog_record::{CatalogRecord, PoolSettings};
use crate::delta::PoolDelta;
use crate::format::take;
use crate::large::{Chunk, Large};
use crate::{CatalogChange, Effect, UsageDelta};

/// The pool id of the chunks of large values.
pub const CHUNK_POOL: u32 = u32::MAX;
/// Stands for the pool of a record that was unreadable. Real ids are below it.
pub const UNKNOWN_POOL: u32 = u32::MAX - 1;
/// A pool in a checkpoint, without its name and its plugin metadata.
const ROW_BYTES: usize = 43;
/// An orphaned large value in a checkpoint.
const ORPHAN_BYTES: i64 = 12;

/// A segment's row has a filter of this many bits, which says what pools it may hold. Pools share a
/// bit only when there are more pools than bits, and the default pool never shares one.
const FILTER_BITS: usize = 64;

/// A pool, and what it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    /// The pool's name, id and limits.
    pub settings: PoolSettings,
    /// The number of keys, expired ones included.
    pub keys: u64,
    /// The footprints of the keys' records, and the lengths of their large values.
    pub bytes: u64,
    /// Whether a key was given an expiry since the pool was last empty.
    pub has_expiring: bool,
    filter_bit: u8,
}

/// Which segments may hold the keys that a catalog record has cleared.
#[derive(Clone, Copy, Debug)]
pub struct Cleared {
    /// The pool's bit in [`SegmentUsage::pools`](crate::SegmentUsage::pools).
    pub bit: u64,
    /// Whether the bit stands for no other pool.
    pub is_alone: bool,
}

/// All that a store knows beside its keys and its segments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Catalog {
    pools: BTreeMap<u32, Pool>,
    ids: BTreeMap<Arc<str>, u32>,
    /// The id of each ordered pool, by the id of its order.
    orders: BTreeMap<u32, u32>,
    deadlines: BTreeSet<(u64, u32)>,
    next_id: u32,
    /// How many pools have each bit of the filter.
    pools_per_bit: [u32; FILTER_BITS],
    /// The keys of all pools.
    keys: u64,
    /// What the pools take in a checkpoint.
    pool_row_bytes: u64,
    metadata_bytes: usize,
    /// The room that a checkpoint keeps for the ordered indexes. It is not stored.
    order_bytes: u64,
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
        let (pools_per_bit, keys, pool_row_bytes, metadata_bytes) = ([0; FILTER_BITS], 0, 0, 0);
        Self {
            pools,
            ids,
            orders: BTreeMap::new(),
            order_bytes: 0,
            deadlines,
            next_id,
            pools_per_bit,
            keys,
            pool_row_bytes,
            metadata_bytes,
            orphaned,
        }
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
        if id == UNKNOWN_POOL { !0 } else { self.owner(id).map_or(0, |pool| 1 << pool.filter_bit) }
    }

    /// The pool whose keys, or the leaves of whose order, carry this id.
    #[inline]
    pub fn owner(&self, id: u32) -> Option<&Pool> {
        self.pool(id).or_else(|| self.pool(*self.orders.get(&id)?))
    }

    /// The room that a checkpoint keeps for the ordered indexes.
    pub fn order_bytes(&self) -> u64 {
        self.order_bytes
    }

    /// Sets [`order_bytes`](Self::order_bytes).
    pub fn set_order_bytes(&mut self, bytes: u64) {
        self.order_bytes = bytes;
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

    /// The large values that no head holds, and how many chunks each has.
    pub fn orphaned(&self) -> &BTreeMap<NonZeroU64, u32> {
        &self.orphaned
    }

    /// The catalog's size in a checkpoint, beyond that of an empty catalog.
    #[inline]
    pub fn checkpoint_bytes(&self) -> u64 {
        self.pool_row_bytes + self.order_bytes + ORPHAN_BYTES as u64 * self.orphaned.len() as u64
    }

    /// What a pool adds to [`checkpoint_bytes`](Self::checkpoint_bytes).
    pub fn checkpoint_bytes_for(settings: &PoolSettings) -> u64 {
        let PoolSettings { name, plugin_metadata, order_id, .. } = settings;
        let row_bytes = if name.is_empty() { 0 } else { ROW_BYTES + name.len() };
        (row_bytes + plugin_metadata.len() + 4 * usize::from(*order_id != 0)) as u64
    }

    /// The change in [`checkpoint_bytes`](Self::checkpoint_bytes) that `delta` would make. A pool that shrinks counts
    /// as no change.
    pub fn checkpoint_bytes_added_by(&self, delta: &UsageDelta) -> i64 {
        let is_orphaned = |id| i64::from(self.orphaned.contains_key(&id));
        let added = |change: &CatalogChange| match change {
            CatalogChange::Grows(chunk) => ORPHAN_BYTES * (1 - is_orphaned(chunk.id)),
            CatalogChange::Holds { large, releases } => {
                let adopted = large.map_or(0, |large| is_orphaned(large.id));
                ORPHAN_BYTES * (i64::from(releases.is_some()) - adopted)
            }
            CatalogChange::Record(CatalogRecord::Pool(new)) => {
                let old = self
                    .named(&new.name)
                    .map_or(0, |old| Self::checkpoint_bytes_for(&old.settings));
                Self::checkpoint_bytes_for(new).saturating_sub(old) as i64
            }
            CatalogChange::Record(_) => 0,
        };
        delta.catalog_changes().map(added).sum()
    }

    /// The change in the [`bytes`](Pool::bytes) of the pool `id` that `delta` would make.
    pub fn bytes_added_by(&self, delta: &UsageDelta, id: u32) -> i64 {
        let records = delta.pools.iter().filter(|pool| pool.id == id).map(|pool| pool.bytes);
        let changes = delta.catalog_changes.iter().filter(|(pool, _)| *pool == id);
        records.chain(changes.map(|(_, change)| self.chunk_bytes_added_by(change))).sum()
    }

    /// A pool counts a large value's length from when a head adopts the chunks.
    fn chunk_bytes_added_by(&self, change: &CatalogChange) -> i64 {
        let CatalogChange::Holds { large, releases } = *change else { return 0 };
        let adopted = large.filter(|large| self.orphaned.contains_key(&large.id));
        let [gained, lost] = [adopted, releases].map(|one| one.map_or(0, Large::bytes) as i64);
        gained - lost
    }

    /// The length of all pools' plugin metadata.
    pub fn metadata_bytes(&self) -> usize {
        self.metadata_bytes
    }

    /// Applies one effect. If that clears a pool with keys, says where those may lie.
    #[inline]
    pub fn apply(&mut self, effect: &Effect) -> Option<Cleared> {
        let mut delta = PoolDelta { id: effect.pool, ..PoolDelta::default() };
        delta.add(effect);
        self.change_pool(&delta);
        self.apply_change(effect.pool, effect.catalog_change.as_deref()?)
    }

    /// Applies a group of effects. Tells `on_clear` of each pool with keys that it clears.
    pub fn apply_delta(&mut self, delta: &UsageDelta, mut on_clear: impl FnMut(Cleared)) {
        delta.pools.iter().for_each(|pool| self.change_pool(pool));
        for (pool, change) in &delta.catalog_changes {
            self.apply_change(*pool, change).map(&mut on_clear);
        }
    }

    /// The counts saturate because the pool and the size of an unreadable record are unknown.
    #[inline]
    fn change_pool(&mut self, delta: &PoolDelta) {
        let Some(pool) = self.pools.get_mut(&delta.id) else { return };
        let keys = pool.keys.saturating_add_signed(delta.keys);
        self.keys = self.keys.wrapping_sub(pool.keys).wrapping_add(keys);
        (pool.keys, pool.bytes) = (keys, pool.bytes.saturating_add_signed(delta.bytes));
        pool.has_expiring = keys > 0 && (pool.has_expiring || delta.has_expiring);
    }

    fn apply_change(&mut self, pool: u32, change: &CatalogChange) -> Option<Cleared> {
        let bytes = self.chunk_bytes_added_by(change);
        self.change_pool(&PoolDelta { id: pool, bytes, ..PoolDelta::default() });
        match change {
            CatalogChange::Record(record) => return self.apply_record(record),
            CatalogChange::Grows(chunk) => {
                self.orphaned.insert(chunk.id, chunk.number.saturating_add(1));
            }
            CatalogChange::Holds { large, releases } => {
                large.inspect(|large| _ = self.orphaned.remove(&large.id));
                self.orphaned.extend(releases.map(|old| (old.id, old.chunks())));
            }
        }
        None
    }

    /// As [`apply`](Self::apply), for a catalog record.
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
                let emptiest = || {
                    (1..FILTER_BITS)
                        .min_by_key(|&filter_bit| self.pools_per_bit[filter_bit])
                        .expect("there are some")
                };
                let filter_bit = match &old {
                    Some(old) => old.filter_bit,
                    None if settings.name.is_empty() => 0,
                    None => emptiest() as u8,
                };
                // The leaves of an order that is replaced are swept as cleared keys are.
                if let Some(old) = old.as_ref().filter(|old| old.settings.id == settings.id)
                    && ![0, settings.order_id].contains(&old.settings.order_id)
                {
                    self.insert(Pool { settings: settings.clone(), ..*old });
                    return Some(Cleared { bit: 1 << filter_bit, is_alone: false });
                }
                let kept = old.take_if(|old| old.settings.id == settings.id);
                let (keys, bytes, has_expiring) =
                    kept.map(|old| (old.keys, old.bytes, old.has_expiring)).unwrap_or_default();
                self.insert(Pool {
                    settings: settings.clone(),
                    keys,
                    bytes,
                    has_expiring,
                    filter_bit,
                });
                old
            }
        };
        let (filter_bit, itself) = (
            old.filter(|old| old.keys > 0 || old.settings.order_id != 0)?.filter_bit,
            matches!(catalog_record, CatalogRecord::Pool(_)),
        );
        Some(Cleared {
            bit: 1 << filter_bit,
            is_alone: self.pools_per_bit[usize::from(filter_bit)] == u32::from(itself),
        })
    }

    fn insert(&mut self, pool: Pool) {
        let PoolSettings { ref name, id, order_id, clear_at_ms, .. } = pool.settings;
        // Only a forged log gives one id to two names.
        if let Some(other) = self.pools.get(&id).map(|other| other.settings.name.clone()) {
            self.remove(&other);
        }
        self.ids.insert(name.clone(), id);
        self.deadlines.extend((clear_at_ms != 0).then_some((clear_at_ms, id)));
        self.orders.extend((order_id != 0).then_some((order_id, id)));
        self.next_id = self.next_id.max(id.max(order_id) + 1);
        self.pool_row_bytes += Self::checkpoint_bytes_for(&pool.settings);
        self.metadata_bytes += pool.settings.plugin_metadata.len();
        self.pools_per_bit[usize::from(pool.filter_bit)] += 1;
        self.keys = self.keys.wrapping_add(pool.keys);
        self.pools.insert(id, pool);
    }

    fn remove(&mut self, name: &str) -> Option<Pool> {
        let pool = self.pools.remove(&self.ids.remove(name)?)?;
        self.orders.remove(&pool.settings.order_id);
        self.deadlines.remove(&(pool.settings.clear_at_ms, pool.settings.id));
        self.pool_row_bytes -= Self::checkpoint_bytes_for(&pool.settings);
        self.metadata_bytes -= pool.settings.plugin_metadata.len();
        self.pools_per_bit[usize::from(pool.filter_bit)] -= 1;
        self.keys = self.keys.wrapping_sub(pool.keys);
        Some(pool)
    }

    /// The catalog's bytes in a checkpoint.
    pub fn encode(&self) -> Vec<u8> {
        let counts = [self.next_id, self.pools.len() as u32, self.orphaned.len() as u32];
        let mut bytes = counts.map(u32::to_le_bytes).concat();
        for pool in self.pools.values() {
            pool.settings.encode(&mut bytes);
            bytes.extend([pool.keys, pool.bytes].map(u64::to_le_bytes).concat());
            bytes.extend([pool.has_expiring.into(), pool.filter_bit]);
        }
        bytes.extend(self.orphaned.iter().flat_map(|(&id, &number)| Chunk { id, number }.key()));
        bytes
    }

    /// Reads a catalog from a checkpoint. Also returns the bytes after it, which are the ordered
    /// indexes.
    pub fn decode(mut bytes: &[u8]) -> Option<(Self, &[u8])> {
        let bytes = &mut bytes;
        let [next_id, pools, orphaned] =
            [take(bytes)?, take(bytes)?, take(bytes)?].map(u32::from_le_bytes);
        let mut catalog = Self::blank(next_id);
        for _ in 0..pools {
            let settings = PoolSettings::decode(bytes)?;
            let [keys, held] = [take(bytes)?, take(bytes)?].map(u64::from_le_bytes);
            catalog.remove(&settings.name);
            let [has_expiring, filter_bit] =
                take(bytes).filter(|&[_, filter_bit]| usize::from(filter_bit) < FILTER_BITS)?;
            catalog.insert(Pool {
                settings,
                keys,
                bytes: held,
                has_expiring: has_expiring != 0,
                filter_bit,
            });
        }
        for _ in 0..orphaned {
            catalog.apply_record(&CatalogRecord::Trimmed(Chunk::decode(bytes)?));
        }
        catalog.named("").is_some().then_some((catalog, *bytes))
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
            order_id: if id % 3 == 1 { id + 1000 } else { 0 },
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
    assert_eq!(bytes.len() - empty, catalog.checkpoint_bytes() as usize);
    assert_eq!((catalog.next_id(), catalog.next_to_clear().unwrap().id), (1254, 254));
    assert_eq!(Catalog::decode(&bytes), Some((catalog, &[][..])));
    assert_eq!(Catalog::decode(&bytes[..bytes.len() - 1]), None);
}
