//! Snapshots: reading the store as it was at one point of the log.
//!
//! A snapshot copies nothing. It opens at a *cut*, between two commits, and from then on the
//! [`History`] is shown each change before the index gets it:
//!
//! - A new record gets a [birth](births), by which older snapshots know to ignore it.
//! - A record that leaves the index is [held](held) if a snapshot needs it. The cleaner treats it as
//!   live, and moves it with the rest.
//!
//! So a snapshot's view of a key is the index's entries that were born before it, and the held ones.
//! The history needs the changes in the log's order, so while any snapshot is open, commits are
//! applied one at a time. If the history outgrows its memory, or writes lack the space that it
//! holds, the oldest snapshot is *ended*: it lets go of everything, and its reads fail.
//!
//! A handle's scans, ranges and `get_many` each open a snapshot of their own, which holds only their pool.

mod births;
mod cursor;
mod held;
mod history;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use udepot_log::commit::Commit;
use udepot_log::{Address, HeldBytes, Location, SegmentId, Sequence, UsageTable};

use crate::pending::Change;
use crate::sync::RwLock;
use crate::sync::atomic::{AtomicBool, Ordering::SeqCst};
use crate::trace::reached;
use crate::volume::{
    Candidate, Count, Key, Now, OrderTable, PoolCell, PoolDirectory, PoolIds, PoolTable, Stored,
    Stretch, Volume,
};
use history::History;

/// How many slots are searched for one segment's held records in one hold of the lock.
const SLOTS_PER_SEARCH: u32 = 1 << 16;

/// What a snapshot is opened for, which decides what it holds back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Any reads, any number of times.
    Reads,
    /// One scan, which needs no record that it has passed, and no chunk.
    Scan,
    /// One scan that also reads large values.
    Backup,
}

/// What is to open at a cut.
#[derive(Clone)]
pub(crate) enum Opening {
    /// A snapshot of one pool, or of all.
    Snapshot { pool: Option<Arc<PoolCell>>, purpose: Purpose },
    /// A scan of an open snapshot, for the pool with this id or for all.
    Scan { snapshot: u64, pool: Option<u32> },
}

/// All of a snapshot but its records.
pub(crate) struct Moment {
    /// Whatever had expired by this time is absent, and nothing else.
    pub(crate) now: Now,
    pub(crate) pools: Arc<PoolTable>,
    pub(crate) orders: Arc<OrderTable>,
}

/// A record that a scan has read, and that may be live or held.
pub(crate) struct ScannedRecord {
    pub(crate) fingerprint: u64,
    pub(crate) stored: Stored,
    pub(crate) at: Location,
    /// Where the key is in the scan's buffer. The value follows it.
    pub(crate) key: Range<usize>,
}

/// What open snapshots hold back.
pub(crate) struct Backlog {
    pub(crate) snapshots: u64,
    pub(crate) device_bytes: u64,
    pub(crate) resident_bytes: u64,
}

struct State {
    history: History,
    /// Those that wait for their cuts, with the times at which they were asked for.
    openings: BTreeMap<u64, (Opening, Now)>,
    next_number: u64,
}

/// The history under its lock. A reader's method gives `None` if its snapshot has ended.
pub(crate) struct Snapshots {
    volume: Arc<Volume>,
    pools: Arc<PoolDirectory>,
    is_any_open: AtomicBool,
    /// The index changes only under this lock while a snapshot is open, so both always agree.
    state: RwLock<State>,
}

impl Snapshots {
    pub(crate) fn new(volume: Arc<Volume>, pools: Arc<PoolDirectory>) -> Self {
        let state = State {
            history: History::new(volume.clone()),
            openings: BTreeMap::new(),
            next_number: 0,
        };
        Self { volume, pools, is_any_open: AtomicBool::new(false), state: RwLock::new(state) }
    }

    #[inline]
    pub(crate) fn is_any_open(&self) -> bool {
        self.is_any_open.load(SeqCst)
    }

    /// Gives a snapshot or a scan its number. The log [opens](Self::open) them in that order.
    pub(crate) fn announce(&self, opening: Opening, now: Now) -> u64 {
        let state = &mut *self.state.write();
        state.next_number += 1;
        state.openings.insert(state.next_number, (opening, now));
        state.next_number
    }

    /// Opens what was announced, unless it was closed meanwhile. No commit is being applied, so the
    /// index has exactly the records that `table` counts.
    pub(crate) fn open(&self, number: u64, table: &UsageTable) {
        let State { history, openings, .. } = &mut *self.state.write();
        let (pool, purpose, now) = match openings.remove(&number) {
            None => return,
            Some((Opening::Scan { snapshot, pool }, _)) => {
                return history.open_scan(number, snapshot, pool, table);
            }
            Some((Opening::Snapshot { pool, purpose }, now)) => (pool, purpose, now),
        };
        let pools = self.pools.table();
        let ids = pool.and_then(|pool| pools.named(&pool.name)).map(|(_, one)| PoolIds::of(one));
        let orders = self.orders(ids, purpose);
        history.open(number, Moment { now, pools, orders }, ids, purpose);
        if purpose != Purpose::Reads {
            history.open_scan(number, number, ids.map(|ids| ids.id), table);
        }
        self.is_any_open.store(true, SeqCst);
    }

    /// The orders that a snapshot of this pool, or of all pools, can read.
    fn orders(&self, pool: Option<PoolIds>, purpose: Purpose) -> Arc<OrderTable> {
        if purpose != Purpose::Reads || self.volume.orders.is_empty() {
            return Arc::default();
        }
        let orders = self.volume.orders.lock();
        let only = |ids: PoolIds| orders.table().get(&ids.id).map(|order| (ids.id, order.clone()));
        pool.map_or_else(|| orders.table().clone(), |ids| Arc::new(only(ids).into_iter().collect()))
    }

    /// Closes a snapshot or a scan, whether it is open, is yet to open or has ended.
    pub(crate) fn close(&self, number: u64) {
        let mut state = self.state.write();
        let garbage = (state.openings.remove(&number), state.history.close(number));
        self.is_any_open.store(state.history.len() > 0, SeqCst);
        drop(state);
        drop(garbage);
    }

    /// Shows the history the next changes of `commit`, and has `apply` make them. `apply` returns the
    /// memory that the orders have left to snapshots.
    pub(crate) fn observe(&self, commit: &Commit, changes: &[Change], apply: impl FnOnce() -> u64) {
        let history = &mut self.state.write().history;
        history.observe(commit, changes);
        history.keep_order_bytes(u64::MAX, apply());
        let limit = self.volume.budget.snapshot_bytes_beside(self.volume.orders.resident_bytes());
        while history.resident_bytes() > limit {
            history.compact();
            if history.resident_bytes() > limit - limit / 8 {
                reached("a snapshot is ended for its memory", || true);
                self.end_oldest(history, "memory");
            }
        }
    }

    /// Ends the oldest snapshot that holds records. Returns false if none does.
    pub(crate) fn end_for_space(&self) -> bool {
        let history = &mut self.state.write().history;
        let holds_records = !history.held().is_empty();
        if holds_records {
            reached("a snapshot is ended for its space", || true);
            self.end_oldest(history, "space");
        }
        holds_records
    }

    fn end_oldest(&self, history: &mut History, lack: &str) {
        drop(history.close(history.oldest_holder().expect("something is held")));
        self.is_any_open.store(history.len() > 0, SeqCst);
        self.volume.counters.add(Count::SnapshotsEnded, 1);
        tracing::warn!(path = ?self.volume.path, "a snapshot, scan or backup was ended, since it held back too much {lack}");
    }

    /// Frees what closed snapshots have left behind. Called every 50 ms.
    pub(crate) fn tick(&self) {
        if self.is_any_open() {
            self.state.write().history.compact();
        }
    }

    pub(crate) fn backlog(&self) -> Backlog {
        let history = &self.state.read().history;
        let (device_bytes, resident_bytes) = (history.held().bytes(), history.resident_bytes());
        Backlog { snapshots: history.len() as u64, device_bytes, resident_bytes }
    }

    pub(crate) fn held_bytes(&self) -> HeldBytes {
        if self.is_any_open() {
            self.state.read().history.held().bytes_by_segment()
        } else {
            HeldBytes::new()
        }
    }

    /// Whether a record that the index no longer has is held.
    pub(crate) fn is_held(&self, fingerprint: u64, address: Address) -> bool {
        self.is_any_open() && self.state.read().history.held().find(fingerprint, address).is_some()
    }

    /// The fingerprints and addresses of the held records in a segment.
    pub(crate) fn held_in(&self, segment: SegmentId) -> Vec<(u64, Address)> {
        let mut found = Vec::new();
        for first in (0..).step_by(SLOTS_PER_SEARCH as usize) {
            let state = self.state.read();
            let held = state.history.held();
            if first >= held.slots() || found.len() >= held.count_in(segment) as usize {
                break;
            }
            let records = (first..held.slots().min(first + SLOTS_PER_SEARCH))
                .filter_map(|slot| held.get(slot));
            let places = records.map(|held| (held.fingerprint, held.place.address));
            found.extend(
                places.filter(|&(_, address)| {
                    self.volume.geometry.location(address).segment == segment
                }),
            );
        }
        found
    }

    pub(crate) fn moment(&self, snapshot: u64) -> Option<Arc<Moment>> {
        self.state.read().history.moment(snapshot)
    }

    /// What the index had for `key` at the snapshot.
    #[inline]
    pub(crate) fn candidates(
        &self,
        snapshot: u64,
        key: Key<'_>,
    ) -> Option<SmallVec<[Candidate; 2]>> {
        self.state.read().history.candidates(snapshot, key)
    }

    /// Shows `visit` what the index had for each of `keys`, in one hold of the lock.
    pub(crate) fn visit_candidates(
        &self,
        snapshot: u64,
        keys: &[Key<'_>],
        mut visit: impl FnMut(&[Candidate]),
    ) -> Option<()> {
        let history = &self.state.read().history;
        keys.iter().try_for_each(|&key| history.candidates(snapshot, key).map(|some| visit(&some)))
    }

    /// The next stretch for a scan to read, of a segment whose generation is not among the `busy`.
    pub(crate) fn next_stretch(&self, scan: u64, busy: &[Sequence]) -> Option<Option<Stretch>> {
        self.state.read().history.next_stretch(scan, busy)
    }

    /// As [`History::visit`].
    pub(crate) fn visit<'a>(
        &self,
        scan: u64,
        passed: (Stretch, Option<Location>),
        records: &'a [ScannedRecord],
        found: impl FnMut(&'a ScannedRecord),
    ) -> Option<Option<Location>> {
        self.state.write().history.visit(scan, passed, records, found)
    }
}
