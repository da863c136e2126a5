//! What has changed since each open snapshot.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;
use udepot_log::commit::Commit;
use udepot_log::record::RecordRef;
use udepot_log::{Address, CHUNK_POOL, Location, Sequence, Stream, UNKNOWN_POOL, UsageTable};

use super::births::Births;
use super::cursor::ScanCursor;
use super::held::{Held, HeldRecords};
use super::{Moment, Purpose, ScannedRecord};
use crate::pending::{Change, Role};
use crate::trace::reached;
use crate::volume::{Candidate, Key, PoolIds, Stretch, Volume};

struct Snapshot {
    moment: Arc<Moment>,
    /// The only pool that the snapshot reads, if it has one.
    pool: Option<PoolIds>,
    purpose: Purpose,
    /// The slots of the held records that the snapshot owns, and some that it no longer does.
    owned: Vec<u32>,
    /// The memory that the snapshot keeps for old states of orders, and the most that this can be.
    order_bytes: u64,
    most_order_bytes: u64,
}

impl Snapshot {
    /// Whether the snapshot may read records that carry the id `pool`.
    fn reads(&self, pool: u32) -> bool {
        let reads_leaves = self.purpose == Purpose::Reads;
        match (pool, self.pool) {
            (UNKNOWN_POOL, _) => true,
            (CHUNK_POOL, _) => self.purpose != Purpose::Scan,
            (_, Some(ids)) => {
                pool == ids.id || reads_leaves && ids.is_ordered() && pool == ids.order_id
            }
            (_, None) => {
                self.moment.pools.owner(pool).is_some_and(|one| reads_leaves || one.id == pool)
            }
        }
    }
}

struct Scan {
    snapshot: u64,
    /// The id of the pool, or `None` for every pool.
    pool: Option<u32>,
    cursor: ScanCursor,
}

impl Scan {
    fn wants(&self, pool: u32) -> bool {
        pool == UNKNOWN_POOL || self.pool.map_or(pool != CHUNK_POOL, |wanted| wanted == pool)
    }
}

/// The open snapshots and scans, which draw their numbers from one sequence. A snapshot that exists
/// for one scan shares its number with that scan.
pub(super) struct History {
    volume: Arc<Volume>,
    snapshots: BTreeMap<u64, Snapshot>,
    scans: BTreeMap<u64, Scan>,
    /// The birth of the records that are applied now.
    next_birth: u64,
    births: Births,
    /// Whether a snapshot has closed since the births were last compacted.
    has_stale_births: bool,
    held: HeldRecords,
    order_bytes: u64,
}

/// Opening and closing.
impl History {
    pub(super) fn new(volume: Arc<Volume>) -> Self {
        Self {
            snapshots: BTreeMap::new(),
            scans: BTreeMap::new(),
            next_birth: 0,
            births: Births::default(),
            has_stale_births: false,
            held: HeldRecords::new(volume.geometry),
            order_bytes: 0,
            volume,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.snapshots.len()
    }

    pub(super) fn held(&self) -> &HeldRecords {
        &self.held
    }

    pub(super) fn resident_bytes(&self) -> u64 {
        let cursors: u64 = self.scans.values().map(|scan| scan.cursor.resident_bytes()).sum();
        self.held.resident_bytes() + self.births.resident_bytes() + self.order_bytes + cursors
    }

    pub(super) fn open(
        &mut self,
        number: u64,
        moment: Moment,
        pool: Option<PoolIds>,
        purpose: Purpose,
    ) {
        debug_assert!(number >= self.next_birth, "snapshots open in the order of their numbers");
        let most_order_bytes =
            if moment.orders.is_empty() { 0 } else { self.volume.orders.resident_bytes() };
        let (moment, owned) = (Arc::new(moment), Vec::new());
        let snapshot = Snapshot { moment, pool, purpose, owned, order_bytes: 0, most_order_bytes };
        self.snapshots.insert(number, snapshot);
        self.next_birth = number + 1;
    }

    /// Starts a scan of a snapshot, unless that has ended. `table` counts what the index has.
    pub(super) fn open_scan(
        &mut self,
        number: u64,
        snapshot: u64,
        pool: Option<u32>,
        table: &UsageTable,
    ) {
        if self.snapshots.contains_key(&snapshot) {
            let cursor = ScanCursor::new(table, &self.held, pool);
            self.scans.insert(number, Scan { snapshot, pool, cursor });
        }
    }

    /// Closes a snapshot or a scan. The result may be large, and is best dropped outside all locks.
    pub(super) fn close(&mut self, number: u64) -> impl Sized + use<> {
        self.scans.retain(|&other, scan| other != number && scan.snapshot != number);
        let Some(snapshot) = self.snapshots.remove(&number) else { return (None, None) };
        if self.snapshots.is_empty() {
            let old = std::mem::replace(self, Self::new(self.volume.clone()));
            return (Some(snapshot), Some(old));
        }
        for &slot in &snapshot.owned {
            if self.held.get(slot).is_some_and(|held| held.owner == number) {
                self.pass_on(slot);
            }
        }
        self.order_bytes -= snapshot.order_bytes;
        self.keep_order_bytes(number, snapshot.order_bytes);
        self.has_stale_births = true;
        (Some(snapshot), None)
    }

    /// The oldest snapshot that holds anything back by itself, or else the oldest.
    pub(super) fn oldest_holder(&self) -> Option<u64> {
        let holds = |(_, one): &(_, &Snapshot)| !one.owned.is_empty() || one.order_bytes > 0;
        let holder = self.snapshots.iter().find(holds).or(self.snapshots.first_key_value());
        holder.map(|(&number, _)| number)
    }

    /// Frees what closed snapshots have left in the births.
    pub(super) fn compact(&mut self) {
        if std::mem::take(&mut self.has_stale_births) {
            let Self { snapshots, births, next_birth, .. } = self;
            births.compact(|birth| round(snapshots, *next_birth, birth));
        }
    }
}

/// The one birth that stands for all which the same open snapshots see as `birth`.
fn round(snapshots: &BTreeMap<u64, Snapshot>, next_birth: u64, birth: u64) -> u64 {
    match snapshots.range(birth..).next() {
        Some((number, _))
            if snapshots.first_key_value().is_some_and(|(first, _)| first == number) =>
        {
            0
        }
        Some((&number, _)) => number,
        None => next_birth,
    }
}

/// Following the log.
impl History {
    fn locate(&self, address: Address) -> (Sequence, Location) {
        let at = self.volume.geometry.location(address);
        (self.volume.generation(at.segment), at)
    }

    fn birth(&self, address: Address) -> u64 {
        let (generation, at) = self.locate(address);
        self.births.of(generation, at)
    }

    /// Takes in the next changes of `commit`.
    pub(super) fn observe(&mut self, commit: &Commit, changes: &[Change]) {
        if self.snapshots.is_empty() {
            return;
        }
        if commit.stream == Stream::Hot {
            self.births.extend(commit.generation, commit.at, self.next_birth);
        }
        for change @ Change { effect, role, .. } in changes {
            let Some(old) = effect.removes else { continue };
            match (effect.adds.filter(|_| commit.stream == Stream::Cold), role) {
                (Some(new), Role::HeldCopy) => {
                    let held = self.held.find(effect.fingerprint, old.address);
                    reached("the cleaner moves a record that a snapshot holds", || held.is_some());
                    held.inspect(|&(slot, _)| self.held.relocate(slot, new.address));
                    let from = held.map(|(_, held)| (old.address, held.birth..=held.owner));
                    self.follow(from, new.address, effect.pool);
                }
                (Some(new), _) => {
                    let birth = round(&self.snapshots, self.next_birth, self.birth(old.address));
                    let (generation, at) = self.locate(new.address);
                    self.births.extend(generation, at, birth);
                    self.follow(Some((old.address, birth..=u64::MAX)), new.address, effect.pool);
                }
                (None, _) => self.hold(change, old),
            }
        }
    }

    /// Has the scans follow a move to `to`. `from` has the record's old address and the snapshots
    /// that see it, unless nothing needs the record.
    fn follow(
        &mut self,
        from: Option<(Address, std::ops::RangeInclusive<u64>)>,
        to: Address,
        pool: u32,
    ) {
        let from = from.map(|(address, seers)| (self.locate(address), seers));
        let ((generation, at), end) =
            (self.locate(to), self.volume.geometry.span(to, usize::MAX, 1).end);
        for scan in self.scans.values_mut() {
            let is_unvisited = from.as_ref().is_some_and(|((generation, at), seers)| {
                scan.cursor.mark_seen(*generation, at.offset)
                    && scan.wants(pool)
                    && seers.contains(&scan.snapshot)
            });
            reached("a scan follows a record that the cleaner moves", || is_unvisited);
            scan.cursor.arrive(generation, at, end, is_unvisited);
        }
    }

    /// Holds a record that leaves the index, if a snapshot needs it.
    fn hold(&mut self, Change { effect, needed_before_ms, .. }: &Change, place: RecordRef) {
        let (fingerprint, pool, birth) =
            (effect.fingerprint, effect.pool, self.birth(place.address));
        let held = Held { fingerprint, place, pool, birth, owner: self.next_birth };
        match self.next_owner(&held, *needed_before_ms) {
            Some(owner) => {
                reached("a snapshot holds a record that was replaced", || true);
                let slot = self.held.insert(Held { owner, ..held });
                self.snapshots.entry(owner).and_modify(|snapshot| snapshot.owned.push(slot));
            }
            None => self.forget(place.address),
        }
    }

    /// The newest snapshot before the record's owner that needs the record.
    fn next_owner(&self, held: &Held, needed_before_ms: u64) -> Option<u64> {
        let (generation, at) = self.locate(held.place.address);
        // A scan reads a chunk when it meets the head, wherever the cursor is by then.
        let is_unvisited = |number: &u64| {
            let scan = self.scans.get(number).filter(|_| held.pool != CHUNK_POOL);
            scan.is_none_or(|scan| scan.cursor.covers(generation, at.offset))
        };
        let mut seers = self.snapshots.range(held.birth.min(held.owner)..held.owner);
        let needs = |&(number, snapshot): &(&u64, &Snapshot)| {
            snapshot.moment.now.store_ms < needed_before_ms
                && snapshot.reads(held.pool)
                && is_unvisited(number)
        };
        seers.rfind(needs).map(|(&number, _)| number)
    }

    /// Gives a held record that its owner no longer needs to an older snapshot, or lets it go.
    fn pass_on(&mut self, slot: u32) {
        let held = *self.held.get(slot).expect("the record is held");
        let Some(owner) = self.next_owner(&held, u64::MAX) else {
            self.held.remove(slot);
            return self.forget(held.place.address);
        };
        reached("a held record passes to an older snapshot", || true);
        self.held.set_owner(slot, owner);
        self.snapshots.entry(owner).and_modify(|snapshot| snapshot.owned.push(slot));
    }

    /// Tells the scans that a record is neither live nor held any more.
    fn forget(&mut self, address: Address) {
        let (generation, at) = self.locate(address);
        self.scans.values_mut().for_each(|scan| _ = scan.cursor.mark_seen(generation, at.offset));
    }

    /// Counts `bytes` of old states of orders for the newest snapshot below `number` that has orders.
    pub(super) fn keep_order_bytes(&mut self, number: u64, bytes: u64) {
        let mut older = self.snapshots.range_mut(..number).map(|(_, snapshot)| snapshot);
        if let Some(snapshot) =
            (bytes > 0).then(|| older.rfind(|one| one.most_order_bytes > 0)).flatten()
        {
            let added = bytes.min(snapshot.most_order_bytes - snapshot.order_bytes);
            snapshot.order_bytes += added;
            self.order_bytes += added;
        }
    }
}

/// Reading. Each method gives `None` if its snapshot has ended.
impl History {
    pub(super) fn moment(&self, snapshot: u64) -> Option<Arc<Moment>> {
        self.snapshots.get(&snapshot).map(|snapshot| snapshot.moment.clone())
    }

    /// What the index had for `key` at the snapshot.
    #[inline]
    pub(super) fn candidates(
        &self,
        snapshot: u64,
        key: Key<'_>,
    ) -> Option<SmallVec<[Candidate; 2]>> {
        self.snapshots.contains_key(&snapshot).then_some(())?;
        let live = self.volume.candidates(key).filter(|one| self.birth(one.address) <= snapshot);
        let held = self.held.with_fingerprint(self.volume.fingerprint(key.hash));
        let held = held.filter(|(_, held)| held.is_seen_by(snapshot));
        Some(live.chain(held.map(|(_, held)| self.volume.candidate(held.place.address))).collect())
    }

    /// As [`ScanCursor::next_stretch`].
    pub(super) fn next_stretch(&self, scan: u64, busy: &[Sequence]) -> Option<Option<Stretch>> {
        self.scans.get(&scan).map(|scan| scan.cursor.next_stretch(busy))
    }

    /// Shows `found` each of `records` that the scan has to report, and has the scan pass all that
    /// lies before `stretch`. The result is that of [`ScanCursor::pass`].
    pub(super) fn visit<'a>(
        &mut self,
        number: u64,
        (stretch, junk): (Stretch, Option<Location>),
        records: &'a [ScannedRecord],
        mut found: impl FnMut(&'a ScannedRecord),
    ) -> Option<Option<Location>> {
        let (scan, mut visited) = (self.scans.get_mut(&number)?, Vec::new());
        for record @ ScannedRecord { fingerprint, stored, at, .. } in records {
            let address = stored.place.address;
            let held = match self.volume.is_indexed(*fingerprint, address) {
                true => None,
                false => match self.held.find(*fingerprint, address) {
                    None => continue,
                    held => held,
                },
            };
            if !scan.cursor.mark_seen(stretch.generation, at.offset) {
                continue;
            }
            let is_seen = match held {
                Some((_, held)) => held.is_seen_by(scan.snapshot),
                None => self.births.of(stretch.generation, *at) <= scan.snapshot,
            };
            if is_seen {
                reached("a scan finds a key that was overwritten ahead of it", || held.is_some());
                found(record);
            }
            visited
                .extend(held.filter(|(_, held)| held.owner == number && held.pool != CHUNK_POOL));
        }
        let start = self.volume.geometry.first_commit(stretch.from.segment);
        let missing = scan.cursor.pass(stretch, junk, start);
        visited.into_iter().for_each(|(slot, _)| self.pass_on(slot));
        Some(missing)
    }
}
