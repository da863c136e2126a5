//! The ordered indexes, or *orders*, of the pools that have one.
//!
//! An order lists keys and their expiries, and no addresses, so neither a get nor the move of a value changes or needs it.
//! Most of it is on the device, as [leaves](udepot_log::leaf) that are hidden records of the log.
//! Memory has each leaf's separator, and its delta: the changes since the leaf was written.
//!
//! ```text
//!  memory    separators    ""            "cat"            "m"
//!            deltas        +bee          -dog +cow
//!                           │              │               │     found through the hash index
//!  device    leaves        [ant ape]     [cat dog eel]    [mole owl]
//! ```
//!
//! A write that changes the order says so in its header, and applying the write extends a delta. In
//! the background a delta is [folded](crate::maintain) into its leaf, and the leaf's new record says
//! how many bytes of the delta it has taken in. Such records are applied in the log's order, so a
//! replay arrives at the same deltas, byte for byte. A checkpoint holds the separators and deltas.

mod leaves;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::task::Waker;

use futures_util::task::AtomicWaker;
use udepot_log::Catalog;
use udepot_log::catalog_record::PoolSettings;
use udepot_log::leaf::Presence;
use udepot_log::record::Header;

use super::PoolIds;
use crate::Error;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use crate::trace::reached;
use leaves::take_word;
pub(crate) use leaves::{Leaf, Leaves, Size};

/// An order in a checkpoint, beside its leaves.
const STORED_ORDER_BYTES: u64 = 12;
/// A checkpoint has [`Order::may_have_strays`] in this bit of the number of leaves.
const STRAYS_BIT: u32 = 1 << 31;
/// The most leaves that are noted as due. Further ones are folded in their turn.
const MAX_DUE_LEAVES: usize = 1024;

/// The most leaves that are noted as scattered. Further ones are noted when a range next reads them.
const MAX_SCATTERED_LEAVES: usize = 256;

/// What a record does to an order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OrderChange {
    /// The key comes, goes or gets another expiry.
    Key,
    /// A leaf is written or removed, with so many bytes of its delta.
    Leaf { folded: u32 },
}

impl OrderChange {
    #[inline]
    pub(crate) fn of(header: &Header) -> Option<Self> {
        let change = if header.is_leaf { Self::Leaf { folded: header.flags } } else { Self::Key };
        header.changes_order.then_some(change)
    }
}

#[derive(Clone)]
pub(crate) enum OrderState {
    /// Nothing usable is left of the order. It is to be built again, under a new id.
    Missing,
    /// A scan is adding the keys that the pool had. The order already follows writes.
    Building,
    /// The order is complete, and would be missing after a crash until a checkpoint has it.
    Unsaved,
    Ready,
    /// The order could not be built.
    Failed(Error),
}

impl OrderState {
    pub(crate) fn is_complete(&self) -> bool {
        matches!(self, Self::Unsaved | Self::Ready)
    }

    pub(crate) fn failure(&self) -> Option<&Error> {
        if let Self::Failed(error) = self { Some(error) } else { None }
    }

    pub(crate) fn follows_writes(&self) -> bool {
        self.is_complete() || matches!(self, Self::Building)
    }
}

/// One pool's order.
#[derive(Clone)]
pub(crate) struct Order {
    pub(crate) name: Arc<str>,
    pub(crate) ids: PoolIds,
    pub(crate) state: OrderState,
    pub(crate) leaves: Leaves,
    /// Whether it may list a key that is gone, since a cache has evicted a record whose key was unreadable.
    pub(crate) may_have_strays: bool,
}

/// Orders by the ids of their pools.
pub(crate) type OrderTable = BTreeMap<u32, Arc<Order>>;

/// All of a store's orders, under the lock of [`Orders`].
#[derive(Default)]
pub(crate) struct OrderSet {
    table: Arc<OrderTable>,
    /// The id of each order's pool, by the order's own id.
    pool_ids: BTreeMap<u32, u32>,
    /// The pools whose orders have yet to be built or saved.
    unfinished: BTreeSet<u32>,
    /// The pools and separators of leaves that should be folded at once.
    due: BTreeSet<(u32, Vec<u8>)>,
    /// The leaves whose values should be clustered, with the ids of their orders.
    scattered: VecDeque<(PoolIds, Vec<u8>)>,
    /// A leaf is due once its delta is this long.
    due_bytes: usize,
    size: Size,
    unshared_bytes: u64,
}

impl OrderSet {
    pub(crate) fn table(&self) -> &Arc<OrderTable> {
        &self.table
    }

    /// The order with these ids, unless its pool was cleared or has another order by now.
    pub(crate) fn get(&self, ids: PoolIds) -> Option<&Order> {
        self.table.get(&ids.id).map(|order| &**order).filter(|order| order.ids == ids)
    }

    pub(crate) fn size(&self) -> Size {
        self.size
    }

    /// The orders that have yet to be built or saved.
    pub(crate) fn unfinished(&self) -> impl Iterator<Item = &Order> {
        self.unfinished.iter().map(|id| &*self.table[id])
    }

    /// The memory that changes have left to snapshots alone, since the last call.
    pub(crate) fn take_unshared_bytes(&mut self) -> u64 {
        std::mem::take(&mut self.unshared_bytes)
    }

    /// Takes in a catalog record. An order that a pool with keys gets starts in the `first` state.
    pub(crate) fn change_pool(
        &mut self,
        old: Option<&PoolSettings>,
        new: Option<&PoolSettings>,
        first: OrderState,
    ) {
        let (old_ids, new_ids) = (old.map(PoolIds::of), new.map(PoolIds::of));
        if old_ids == new_ids {
            return;
        }
        old_ids.filter(|ids| ids.is_ordered()).inspect(|ids| self.remove(ids.id));
        if let Some(new) = new.filter(|new| new.order_id != 0) {
            let is_empty = old.is_none_or(|old| old.id != new.id);
            self.insert(new, if is_empty { OrderState::Ready } else { first }, Leaves::default());
        }
    }

    fn insert(&mut self, pool: &PoolSettings, state: OrderState, leaves: Leaves) {
        let (name, ids) = (pool.name.clone(), PoolIds::of(pool));
        self.size.replace(Size::default(), leaves.size());
        self.pool_ids.insert(ids.order_id, ids.id);
        let order = Order { name, ids, state: state.clone(), leaves, may_have_strays: false };
        Arc::make_mut(&mut self.table).insert(ids.id, Arc::new(order));
        self.set_state(ids, state);
    }

    fn remove(&mut self, pool: u32) {
        let Some(order) = Arc::make_mut(&mut self.table).remove(&pool) else { return };
        self.size.replace(order.leaves.size(), Size::default());
        self.pool_ids.remove(&order.ids.order_id);
        self.unfinished.remove(&pool);
        if Arc::strong_count(&order) > 1 {
            self.unshared_bytes += order.leaves.size().resident_bytes();
        }
    }

    /// Does nothing if the order with these ids is gone.
    pub(crate) fn set_state(&mut self, ids: PoolIds, state: OrderState) {
        if self.get(ids).is_none() {
            return;
        }
        match state {
            OrderState::Ready | OrderState::Failed(_) => self.unfinished.remove(&ids.id),
            _ => self.unfinished.insert(ids.id),
        };
        self.edit(ids.id, |order| {
            if !state.follows_writes() {
                order.leaves = Leaves::default();
            }
            order.state = state;
        });
    }

    /// Gives up an order that has proved damaged. Returns false if it was gone already.
    pub(crate) fn lose(&mut self, ids: PoolIds) -> bool {
        let is_there = self.get(ids).is_some_and(|order| order.state.follows_writes());
        if is_there {
            self.set_state(ids, OrderState::Missing);
        }
        is_there
    }

    /// Notes that a key has gone, which may have been of any order.
    #[cold]
    pub(crate) fn note_unknown_removal(&mut self) {
        let exact = self.table.values().filter(|order| !order.may_have_strays);
        for pool in exact.map(|order| order.ids.id).collect::<Vec<_>>() {
            self.edit(pool, |order| order.may_have_strays = true);
        }
    }

    /// Notes that a build has added every key, unless the order was lost meanwhile.
    pub(crate) fn complete(&mut self, ids: PoolIds) {
        if self.get(ids).is_some_and(|order| matches!(order.state, OrderState::Building)) {
            reached("an order is built while its pool serves", || true);
            self.set_state(ids, OrderState::Unsaved);
        }
    }

    /// Notes that a checkpoint has been written since the order was complete.
    pub(crate) fn mark_saved(&mut self, ids: PoolIds) {
        if self.get(ids).is_some_and(|order| matches!(order.state, OrderState::Unsaved)) {
            self.set_state(ids, OrderState::Ready);
        }
    }

    #[inline]
    fn edit<T>(&mut self, pool: u32, change: impl FnOnce(&mut Order) -> T) -> Option<T> {
        let order = Arc::make_mut(Arc::make_mut(&mut self.table).get_mut(&pool)?);
        let (before, result) = (order.leaves.size(), change(order));
        self.size.replace(before, order.leaves.size());
        self.unshared_bytes += order.leaves.take_unshared_bytes() as u64;
        Some(result)
    }

    /// Takes in a record that carries the id `pool`.
    #[inline]
    pub(crate) fn apply(&mut self, change: OrderChange, pool: u32, key: &[u8], presence: Presence) {
        match change {
            OrderChange::Key => self.change_key(pool, key, presence),
            OrderChange::Leaf { folded } => self.fold(pool, key, folded, presence.is_some()),
        }
    }

    #[inline]
    pub(crate) fn change_key(&mut self, pool: u32, key: &[u8], presence: Presence) {
        let due_bytes = self.due_bytes;
        let due = self.edit(pool, |order| {
            order.state.follows_writes().then_some(())?;
            let (leaf, before) = order.leaves.change(key, presence);
            // A long delta is noted again at each multiple, in case too many leaves were due before.
            let bytes = leaf.delta().len();
            (bytes >= due_bytes && bytes / due_bytes > before / due_bytes)
                .then(|| leaf.separator().to_vec())
        });
        if let Some(separator) = due.flatten() {
            self.make_due(pool, separator);
        }
    }

    fn fold(&mut self, order_id: u32, separator: &[u8], folded: u32, is_stored: bool) {
        let Some(&id) = self.pool_ids.get(&order_id) else { return };
        let is_sound = self.edit(id, |order| {
            !order.state.follows_writes()
                || order.leaves.fold(separator, folded as usize, is_stored).is_some()
        });
        reached("a leaf contradicts its order", || is_sound == Some(false));
        if is_sound == Some(false) {
            return self.set_state(PoolIds { id, order_id }, OrderState::Missing);
        }
        let leaf = self.table[&id].leaves.from(separator).next().expect("there is a first leaf");
        if leaf.delta().len() >= self.due_bytes {
            self.make_due(id, leaf.separator().to_vec());
        }
    }

    /// Has a leaf folded soon, whatever the length of its delta.
    pub(crate) fn make_due(&mut self, pool: u32, separator: Vec<u8>) {
        if self.due.len() < MAX_DUE_LEAVES {
            self.due.insert((pool, separator));
        }
    }

    /// The pools and separators of up to `most` leaves that are due.
    pub(crate) fn take_due(&mut self, most: usize) -> Vec<(u32, Vec<u8>)> {
        std::iter::from_fn(|| self.due.pop_first()).take(most).collect()
    }

    /// Has the values of a leaf's keys clustered soon. Returns false if too many leaves wait for that.
    pub(crate) fn note_scattered(&mut self, ids: PoolIds, separator: &[u8]) -> bool {
        let has_room = self.scattered.len() < MAX_SCATTERED_LEAVES;
        if has_room && !self.scattered.iter().any(|one| one.0 == ids && one.1 == separator) {
            self.scattered.push_back((ids, separator.to_vec()));
        }
        has_room
    }

    pub(crate) fn has_scattered(&self) -> bool {
        !self.scattered.is_empty()
    }

    /// The scattered leaf that has waited longest, among those whose orders are still complete.
    pub(crate) fn take_scattered(&mut self) -> Option<(PoolIds, Leaf)> {
        loop {
            let (ids, separator) = self.scattered.pop_front()?;
            if let Some(order) = self.get(ids).filter(|order| order.state.is_complete()) {
                return Some((ids, order.leaves.from(&separator).next()?.clone()));
            }
        }
    }

    /// What a checkpoint takes for the orders, beside their deltas.
    pub(crate) fn stored_directory_bytes(&self) -> u64 {
        self.size.stored_directory_bytes() + STORED_ORDER_BYTES * self.table.len() as u64
    }

    /// Takes the orders from a checkpoint's `bytes`. Any that `catalog` has beside those is missing.
    pub(crate) fn load(&mut self, catalog: &Catalog, mut bytes: &[u8]) {
        let mut stored = BTreeMap::new();
        let mut next = || {
            let [id, order_id, count] = [(); 3].map(|()| take_word(&mut bytes));
            let leaves = Leaves::decode(&mut bytes, count? & !STRAYS_BIT)?;
            Some(((id?, order_id?), (leaves, count? & STRAYS_BIT != 0)))
        };
        stored.extend(std::iter::from_fn(&mut next));
        *self = Self { due_bytes: self.due_bytes, ..Self::default() };
        for pool in catalog.pools().map(|pool| &pool.settings).filter(|pool| pool.order_id != 0) {
            let (leaves, may_have_strays) = stored.remove(&(pool.id, pool.order_id)).unzip();
            reached("an order is loaded from a checkpoint", || leaves.is_some());
            let state = if leaves.is_some() { OrderState::Ready } else { OrderState::Missing };
            self.insert(pool, state, leaves.unwrap_or_default());
            self.edit(pool.id, |order| order.may_have_strays = may_have_strays == Some(true));
        }
    }
}

/// The complete orders, as a checkpoint holds them.
#[derive(Default)]
pub(crate) struct SavedOrders(Vec<Arc<Order>>);

impl SavedOrders {
    pub(crate) fn of(table: &OrderTable) -> Self {
        Self(table.values().filter(|order| order.state.is_complete()).cloned().collect())
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = PoolIds> {
        self.0.iter().map(|order| order.ids)
    }

    /// What the orders take in the checkpoint.
    pub(crate) fn bytes(&self) -> u64 {
        let bytes =
            |size: Size| STORED_ORDER_BYTES + size.stored_directory_bytes() + size.delta_bytes;
        self.0.iter().map(|order| bytes(order.leaves.size())).sum()
    }

    pub(crate) fn encode(self, into: &mut Vec<u8>) {
        into.reserve_exact(self.bytes() as usize);
        for Order { ids, leaves, may_have_strays, .. } in self.0.iter().map(|order| &**order) {
            let strays_bit = if *may_have_strays { STRAYS_BIT } else { 0 };
            let words = [ids.id, ids.order_id, leaves.size().leaves as u32 | strays_bit];
            into.extend_from_slice(words.map(u32::to_le_bytes).as_flattened());
            leaves.encode(into);
        }
    }
}

/// The orders, and the little that the log can learn of them without their lock.
pub(crate) struct Orders {
    set: Mutex<OrderSet>,
    is_empty: AtomicBool,
    delta_bytes: AtomicU64,
    resident_bytes: AtomicU64,
    fold_bytes: AtomicU64,
    /// Is woken when leaves should be folded.
    folder: AtomicWaker,
}

impl Orders {
    pub(crate) fn new(leaf_bytes: usize) -> Self {
        let (delta_bytes, resident_bytes, fold_bytes, folder) = Default::default();
        let set = Mutex::new(OrderSet { due_bytes: leaf_bytes, ..OrderSet::default() });
        Self {
            set,
            is_empty: AtomicBool::new(true),
            delta_bytes,
            resident_bytes,
            fold_bytes,
            folder,
        }
    }

    pub(crate) fn lock(&self) -> LockedOrders<'_, impl DerefMut<Target = OrderSet>> {
        LockedOrders { orders: self, set: self.set.lock() }
    }

    /// Whether no pool has an order.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.is_empty.load(Relaxed)
    }

    /// Whether an order was built, and no checkpoint has it yet.
    pub(crate) fn has_unsaved(&self) -> bool {
        !self.is_empty() && self.set.lock().unfinished().any(|order| order.state.is_complete())
    }

    pub(crate) fn delta_bytes(&self) -> u64 {
        self.delta_bytes.load(Relaxed)
    }

    /// The memory that the orders hold.
    pub(crate) fn resident_bytes(&self) -> u64 {
        self.resident_bytes.load(Relaxed)
    }

    /// Whether any leaf is due, or the deltas are longer than `fold_bytes`. If not, `waker` is woken
    /// when that changes.
    pub(crate) fn poll_needs_folding(&self, fold_bytes: u64, waker: &Waker) -> bool {
        let set = self.set.lock();
        self.fold_bytes.store(fold_bytes, Relaxed);
        let needs_folding = self.needs_folding(&set);
        if !needs_folding {
            self.folder.register(waker);
        }
        needs_folding
    }

    fn needs_folding(&self, set: &OrderSet) -> bool {
        !set.due.is_empty() || set.size.delta_bytes > self.fold_bytes.load(Relaxed)
    }
}

/// The orders under their lock. What others read without the lock is brought up to date at the end.
pub(crate) struct LockedOrders<'a, G: Deref<Target = OrderSet>> {
    orders: &'a Orders,
    set: G,
}

impl<G: Deref<Target = OrderSet>> Deref for LockedOrders<'_, G> {
    type Target = OrderSet;

    fn deref(&self) -> &OrderSet {
        &self.set
    }
}

impl<G: DerefMut<Target = OrderSet>> DerefMut for LockedOrders<'_, G> {
    fn deref_mut(&mut self) -> &mut OrderSet {
        &mut self.set
    }
}

impl<G: Deref<Target = OrderSet>> Drop for LockedOrders<'_, G> {
    fn drop(&mut self) {
        let Self { orders, set } = self;
        orders.is_empty.store(set.table.is_empty(), Relaxed);
        orders.delta_bytes.store(set.size.delta_bytes, Relaxed);
        orders.resident_bytes.store(set.size.resident_bytes(), Relaxed);
        if orders.needs_folding(set) {
            orders.folder.wake();
        }
    }
}
