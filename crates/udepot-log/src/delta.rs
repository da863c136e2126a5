//! The sum of several effects on the usage table.
//!
//! A writer adds up its group of records by itself. The shared tables then take the whole group in
//! a few steps, where they would otherwise need several steps for each record.

use smallvec::SmallVec;

use crate::{CatalogChange, Effect, Geometry, SegmentId};

/// What a group of records changes. All of the group's new records lie in one segment.
#[derive(Clone, Debug, Default)]
pub struct UsageDelta {
    pub(crate) added: Added,
    /// The segment and the live bytes of each record that is removed.
    pub(crate) removed: SmallVec<[(SegmentId, u32); 2]>,
    removed_bytes: u64,
    /// Consecutive effects on one pool share an item.
    pub(crate) pools: SmallVec<[PoolDelta; 1]>,
    /// Each change comes with the id of its record's pool. They count after the sums above.
    pub(crate) catalog_changes: Vec<(u32, CatalogChange)>,
}

/// New records in one segment.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Added {
    pub(crate) records: u32,
    pub(crate) live_bytes: u32,
    /// Zero if none of the records expires.
    pub(crate) earliest_expiry_ms: u64,
    pub(crate) latest_expiry_ms: u64,
}

/// The change in what one pool holds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PoolDelta {
    pub(crate) id: u32,
    pub(crate) keys: i64,
    pub(crate) bytes: i64,
    pub(crate) has_new_records: bool,
    pub(crate) has_expiring: bool,
}

/// The earlier of two expiries, where zero is never.
pub fn earlier_expiry(one_ms: u64, other_ms: u64) -> u64 {
    if one_ms == 0 || other_ms == 0 { one_ms.max(other_ms) } else { one_ms.min(other_ms) }
}

impl Added {
    #[inline]
    fn add(&mut self, other: Self) {
        self.records += other.records;
        self.live_bytes += other.live_bytes;
        self.earliest_expiry_ms = earlier_expiry(self.earliest_expiry_ms, other.earliest_expiry_ms);
        self.latest_expiry_ms = self.latest_expiry_ms.max(other.latest_expiry_ms);
    }

    /// The record that `effect` adds, if any.
    #[inline]
    pub(crate) fn by(effect: &Effect, geometry: &Geometry) -> Option<Self> {
        effect.adds.map(|new| Self {
            records: 1,
            live_bytes: geometry.live_bytes(new.footprint) as u32,
            earliest_expiry_ms: effect.expiry_ms,
            latest_expiry_ms: effect.expiry_ms,
        })
    }
}

impl PoolDelta {
    #[inline]
    pub(crate) fn add(&mut self, effect: &Effect) {
        if let Some(new) = effect.adds {
            (self.keys, self.bytes) = (self.keys + 1, self.bytes + i64::from(new.footprint));
            self.has_new_records = true;
        }
        if let Some(old) = effect.removes {
            (self.keys, self.bytes) = (self.keys - 1, self.bytes - i64::from(old.footprint));
        }
        self.has_expiring |= effect.expiry_ms != 0;
    }
}

impl UsageDelta {
    /// Adds an effect. The address of its new record is not needed yet, and is ignored.
    #[inline]
    pub fn push(&mut self, effect: &Effect, geometry: &Geometry) {
        if let Some(new) = Added::by(effect, geometry) {
            self.added.add(new);
        }
        if let Some(old) = effect.removes {
            let live_bytes = geometry.live_bytes(old.footprint);
            self.removed.push((geometry.location(old.address).segment, live_bytes as u32));
            self.removed_bytes += live_bytes;
        }
        self.pool_mut(effect.pool).add(effect);
        if let Some(change) = &effect.catalog_change {
            self.catalog_changes.push((effect.pool, (**change).clone()));
        }
    }

    /// Adds the group that follows in the same segment. Returns false, and adds nothing, if this
    /// group changes the catalog, since those changes would then count after the other's sums.
    pub fn merge(&mut self, next: &Self) -> bool {
        if !self.catalog_changes.is_empty() {
            return false;
        }
        self.added.add(next.added);
        self.removed.extend_from_slice(&next.removed);
        self.removed_bytes += next.removed_bytes;
        for pool in &next.pools {
            let sum = self.pool_mut(pool.id);
            (sum.keys, sum.bytes) = (sum.keys + pool.keys, sum.bytes + pool.bytes);
            sum.has_new_records |= pool.has_new_records;
            sum.has_expiring |= pool.has_expiring;
        }
        self.catalog_changes.extend_from_slice(&next.catalog_changes);
        true
    }

    #[inline]
    fn pool_mut(&mut self, id: u32) -> &mut PoolDelta {
        if self.pools.last().is_none_or(|last| last.id != id) {
            self.pools.push(PoolDelta { id, ..PoolDelta::default() });
        }
        self.pools.last_mut().expect("the last item is the pool's")
    }

    /// The change in the number of the index's entries.
    pub fn keys(&self) -> i64 {
        i64::from(self.added.records) - self.removed.len() as i64
    }

    /// The change in the store's live bytes.
    pub fn live_bytes(&self) -> i64 {
        i64::from(self.added.live_bytes) - self.removed_bytes as i64
    }

    /// Whether the group has a record that the index will lead to.
    pub fn has_new_records(&self) -> bool {
        self.added.records > 0
    }

    /// The ids of the pools that get new records.
    pub fn written_pools(&self) -> impl Iterator<Item = u32> {
        self.pools.iter().filter(|pool| pool.has_new_records).map(|pool| pool.id)
    }

    /// The ids of the pools that the group changes.
    pub fn pools(&self) -> impl Iterator<Item = u32> {
        self.pools.iter().map(|pool| pool.id)
    }

    /// The changes to the catalog, in order.
    pub fn catalog_changes(&self) -> impl Iterator<Item = &CatalogChange> {
        self.catalog_changes.iter().map(|(_, change)| change)
    }
}
