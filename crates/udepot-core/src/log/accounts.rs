//! The accounts of space: what is decided, what is applied, and whether a further write fits.
//!
//! Space is admitted when a write is decided, so the usage and the catalog are kept twice. One copy
//! has all that was decided. The other is part of the usage table, and has what was applied.

use std::sync::Arc;

use udepot_log::catalog_record::CatalogRecord;
use udepot_log::commit::Commit;
use udepot_log::{
    Catalog, CatalogChange, Pool, SegmentId, SegmentUsage, Sequence, Space, SpacePriority, Stream,
    Usage, UsageDelta, UsageTable,
};

use super::group::Growth;
use super::{GroupSummary, OrderRoom, Origin};
use crate::Shortage;
use crate::volume::{Stage, Volume};

/// A leader keeps room for one more key beside so many that it has.
const SPARED_KEYS: u64 = 32;

/// What a group of users' writes takes.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    least_bytes: usize,
    keys: i64,
    live_bytes: i64,
    catalog_bytes: i64,
    pool: u32,
    pool_bytes: i64,
    priority: SpacePriority,
    /// Whether the capacity does not count. A fold takes what the room for the deltas has already paid
    /// for, and the leader has admitted what comes from a peer.
    is_paid_for: bool,
    /// Whether the group must leave a part of the keys' limit free, for followers that have yet to drop
    /// what their leader has dropped.
    spares_keys: bool,
    /// Whether the group adds keys to an order.
    extends_order: bool,
}

impl Demand {
    /// The bytes of log that must be found in one piece.
    pub(super) fn least_bytes(&self) -> usize {
        self.least_bytes
    }

    pub(super) fn pool(&self) -> u32 {
        self.pool
    }

    /// Whether this takes more of what `other` lacks.
    pub(super) fn competes_with(&self, other: &Self, lack: Shortage) -> bool {
        match lack {
            Shortage::Quota => self.pool == other.pool && self.pool_bytes > 0,
            Shortage::Capacity => self.live_bytes > 0,
            _ => self.keys > 0,
        }
    }
}

pub(crate) struct Accounts {
    volume: Arc<Volume>,
    table: UsageTable,
    space: Space,
    capacity_bytes: u64,
    usage: Usage,
    catalog: Catalog,
    last_user_write: Sequence,
    last_pool_change: Sequence,
    last_deadline_change: Sequence,
    order_room: OrderRoom,
}

impl Accounts {
    pub(super) fn new(
        volume: Arc<Volume>,
        table: UsageTable,
        space: Space,
        capacity_bytes: u64,
    ) -> Self {
        let delta_step_bytes = volume.budget.delta_step_bytes;
        Self {
            volume,
            space,
            capacity_bytes,
            usage: table.usage(),
            catalog: table.catalog().clone(),
            last_user_write: table.last(),
            last_pool_change: Sequence(0),
            last_deadline_change: Sequence(0),
            order_room: OrderRoom {
                most_bytes: 2 * delta_step_bytes,
                lacks_memory: false,
                fault: None,
            },
            table,
        }
    }

    pub(super) fn volume(&self) -> &Volume {
        &self.volume
    }

    pub(super) fn table(&self) -> &UsageTable {
        &self.table
    }

    pub(super) fn space(&self) -> &Space {
        &self.space
    }

    pub(crate) fn capacity_bytes(&self) -> u64 {
        self.capacity_bytes
    }

    /// How much is taken, by all that was decided.
    pub(super) fn usage(&self) -> Usage {
        self.usage
    }

    /// The part of the capacity that is taken, by all that was decided.
    pub(crate) fn used_bytes(&self) -> u64 {
        self.usage.bytes(self.table.geometry())
    }

    pub(super) fn catalog(&self, stage: Stage) -> &Catalog {
        if stage == Stage::Decided { &self.catalog } else { self.table.catalog() }
    }

    pub(super) fn is_cleared(&self, pool: u32) -> bool {
        pool < udepot_log::UNKNOWN_POOL && self.catalog.owner(pool).is_none()
    }

    /// The most that the next checkpoint may have to hold.
    pub(super) fn checkpoint_bytes(&self) -> u64 {
        self.usage.checkpoint_bytes(self.table.geometry()).max(self.table.checkpoint_bytes())
    }

    /// Changes whenever a user's write is decided and logged.
    pub(crate) fn last_user_write(&self) -> Sequence {
        self.last_user_write
    }

    pub(super) fn last_pool_change(&self) -> Sequence {
        self.last_pool_change
    }

    /// Whether a change to any pool's deadline was decided and is not applied.
    pub(crate) fn is_deadline_pending(&self) -> bool {
        self.last_deadline_change > self.table.last()
    }

    /// What a group of users' writes to the pool with this id takes.
    pub(super) fn demand(&self, group: &GroupSummary, pool: u32, is_replica: bool) -> Demand {
        let delta = group.delta();
        // Of a transaction's pools, the demand names the first that lacks room in its quota.
        let lacks_room = |&id: &u32| self.exceeds_quota(id, self.catalog.bytes_added_by(delta, id));
        let pool = delta
            .pools()
            .any(|id| id != pool)
            .then(|| delta.pools().find(lacks_room))
            .flatten()
            .unwrap_or(pool);
        let catalog_bytes = self.catalog.checkpoint_bytes_added_by(delta);
        let grows = delta.has_new_records() || group.changes_pools() && catalog_bytes > 0;
        // In a run of single writes, a put must fit without the deletes that follow it.
        let Growth { keys, live_bytes, pool_bytes } = group.peak().unwrap_or(Growth {
            keys: delta.keys(),
            live_bytes: delta.live_bytes(),
            pool_bytes: self.catalog.bytes_added_by(delta, pool),
        });
        Demand {
            least_bytes: group.least_bytes(),
            keys,
            live_bytes,
            catalog_bytes,
            pool,
            pool_bytes: if group.origin() == Origin::User { pool_bytes } else { 0 },
            priority: if grows { SpacePriority::Put } else { SpacePriority::Delete },
            is_paid_for: group.origin() != Origin::User,
            spares_keys: is_replica && group.origin() == Origin::User && keys > 0,
            extends_order: group.order_bytes() > 0 && keys > 0 && group.origin() != Origin::Entry,
        }
    }

    fn exceeds_quota(&self, pool: u32, added_bytes: i64) -> bool {
        let exceeds = |pool: &Pool| pool.bytes + added_bytes as u64 > pool.settings.quota_bytes;
        added_bytes > 0 && self.catalog.pool(pool).is_some_and(exceeds)
    }

    /// What `demand` lacks, if anything. It `opens` a segment if no open one has room.
    pub(super) fn shortage(&self, demand: &Demand, opens: bool) -> Option<Shortage> {
        if self.exceeds_quota(demand.pool, demand.pool_bytes) {
            return Some(Shortage::Quota);
        }
        let geometry = self.table.geometry();
        let usage = Usage {
            keys: self.usage.keys.saturating_add_signed(demand.keys),
            live_bytes: self.usage.live_bytes.saturating_add_signed(demand.live_bytes),
            catalog_bytes: self.usage.catalog_bytes.saturating_add_signed(demand.catalog_bytes),
        };
        let keys = usage.keys + if demand.spares_keys { usage.keys / SPARED_KEYS } else { 0 };
        if keys > geometry.max_keys {
            return Some(Shortage::Keys);
        }
        // Once the system refuses memory, the index may hold more keys than it has room for.
        if keys > self.volume.max_keys() && demand.keys > 0
            || demand.extends_order && self.order_room.lacks_memory
        {
            return Some(Shortage::Memory);
        }
        let is_cache = self.volume.budget.is_cache();
        if !is_cache
            && !demand.is_paid_for
            && usage.bytes(geometry) > geometry.usable_bytes().max(self.used_bytes())
        {
            return Some(Shortage::Capacity);
        }
        let priority = if is_cache { SpacePriority::Cached } else { demand.priority };
        let checkpoint_bytes = usage.checkpoint_bytes(geometry).max(self.checkpoint_bytes());
        (!self.space.admits(priority, opens, checkpoint_bytes)).then_some(Shortage::Segments)
    }

    /// Whether a sweep might find an expired key of the pool. If some decided keys `are_hidden` from
    /// the usage table, the table cannot rule that out.
    #[cold]
    pub(super) fn may_have_expired(&self, pool: u32, are_hidden: bool) -> bool {
        let (bits, now_ms) = (self.catalog.bits(pool), self.volume.clock.now().store_ms);
        let is_due = |row: &SegmentUsage| {
            row.records > 0
                && row.pools & bits != 0
                && (1..=now_ms).contains(&row.earliest_expiry_ms)
        };
        self.catalog.pool(pool).is_some_and(|pool| pool.has_expiring)
            && (are_hidden || self.table.segments().iter().any(is_due))
    }

    /// Counts a group that ends at `last` as decided.
    pub(super) fn decide(&mut self, group: &GroupSummary, last: Sequence) {
        let delta = group.delta();
        for change in delta.catalog_changes() {
            match change {
                CatalogChange::Record(CatalogRecord::Pool(new)) => {
                    let old = self.catalog.pool(new.id);
                    if old.is_some_and(|old| old.settings.clear_at_ms != new.clear_at_ms) {
                        self.last_deadline_change = last;
                    }
                    self.last_pool_change = last;
                }
                CatalogChange::Record(CatalogRecord::Dropped(_)) => self.last_pool_change = last,
                _ => {}
            }
        }
        self.catalog.apply_delta(delta, drop);
        self.usage = Usage {
            keys: self.usage.keys.saturating_add_signed(delta.keys()),
            live_bytes: self.usage.live_bytes.saturating_add_signed(delta.live_bytes()),
            catalog_bytes: self.catalog.checkpoint_bytes(),
        };
        if group.stream() == Stream::Hot {
            self.last_user_write = last;
        }
    }

    /// Counts the next commit as applied.
    pub(super) fn apply<'a>(
        &mut self,
        commit: &Commit,
        deltas: impl Iterator<Item = &'a UsageDelta>,
    ) {
        self.table.begin(commit);
        deltas.for_each(|delta| self.table.apply_delta(commit.at.segment, delta));
    }

    /// Corrects the decided usage once everything is applied. The two copies differ only by records
    /// whose size was lost to damage.
    pub(super) fn settle(&mut self) {
        self.usage = self.table.usage();
    }

    /// The priority of sweeps and of the reaper. They free no segment by themselves, so they may
    /// take only what a put may, unless the segments are fuller than a store lets them get.
    pub(crate) fn sweep_priority(&self) -> SpacePriority {
        let is_overfull = self.used_bytes() > self.table.geometry().usable_bytes();
        let is_cache = self.volume.budget.is_cache();
        if is_overfull || is_cache { SpacePriority::Delete } else { SpacePriority::Put }
    }

    pub(crate) fn has_room_to_sweep(&self) -> bool {
        self.space.admits(self.sweep_priority(), true, self.checkpoint_bytes())
    }

    /// Takes a free segment of a device for one stream of the log.
    pub(super) fn open_segment(
        &mut self,
        lane: (usize, Stream),
        generation: Sequence,
    ) -> SegmentId {
        self.space.open(&self.table, lane, generation)
    }

    pub(super) fn grow(&mut self, capacity_bytes: u64, segment_count: u32) {
        self.capacity_bytes = capacity_bytes;
        self.table.grow(segment_count);
        self.space.grow(segment_count);
    }

    /// The allocator, for freeing and discarding segments.
    pub(crate) fn space_mut(&mut self) -> &mut Space {
        &mut self.space
    }

    /// As [`Space::retain`].
    pub(super) fn retain(&mut self, from: Option<Sequence>, most_garbage_bytes: u64) {
        self.space.retain(&self.table, from, most_garbage_bytes);
    }

    /// Takes a free zone that has worn out from use.
    pub(crate) fn retire_zone(&mut self, segment: SegmentId) {
        self.space.retire(&mut self.table, segment);
    }

    /// Takes the segments for a checkpoint of the usage table as it is, and of orders that take
    /// `order_bytes`, if there are enough. More than was kept for the orders is given only if the
    /// cleaner can do without it.
    pub(crate) fn begin_checkpoint(&mut self, order_bytes: u64) -> Option<Vec<SegmentId>> {
        let bytes = self.table.checkpoint_bytes() - self.catalog.order_bytes() + order_bytes;
        (order_bytes == 0 || self.affords(order_bytes)).then_some(())?;
        self.space.begin_checkpoint(&mut self.table, bytes)
    }

    /// Whether checkpoints can keep this much room for the orders.
    fn affords(&self, order_bytes: u64) -> bool {
        let now = self.checkpoint_bytes();
        let spare = self.space.spare(now - self.catalog.order_bytes() + order_bytes);
        spare >= self.space.spare(now).min(SpacePriority::Delete as i64)
    }

    /// The most that checkpoints could keep for the orders before the store is full. There are two.
    pub(crate) fn order_bytes_within_capacity(&self) -> u64 {
        let used_by_others = self.used_bytes().saturating_sub(2 * self.catalog.order_bytes());
        self.table.geometry().usable_bytes().saturating_sub(used_by_others) / 2
    }

    /// Has checkpoints keep `order_bytes` for the orders, if the store can afford that. Returns what
    /// they keep.
    pub(crate) fn keep_room_for_orders(&mut self, order_bytes: u64) -> u64 {
        if self.affords(order_bytes) {
            self.table.set_order_bytes(order_bytes);
            self.catalog.set_order_bytes(order_bytes);
            self.usage.catalog_bytes = self.catalog.checkpoint_bytes();
        }
        self.catalog.order_bytes()
    }

    pub(crate) fn order_room(&self) -> &OrderRoom {
        &self.order_room
    }

    pub(crate) fn order_room_mut(&mut self) -> &mut OrderRoom {
        &mut self.order_room
    }

    /// As [`UsageTable::note_sweep`].
    pub(crate) fn note_sweep(
        &mut self,
        segment: SegmentId,
        before: &SegmentUsage,
        next_expiry_ms: u64,
    ) {
        self.table.note_sweep(segment, before, next_expiry_ms);
    }
}
