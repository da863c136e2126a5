//! A worker's open views, and the limits on them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use tokio::sync::RwLock;
use tokio::time::Instant;
use udepot_proto::command::{Code, Fault};

use crate::counters::{Counter, Counters};
use crate::executor::budget::UNUSED_PATIENCE;
use crate::executor::source::Source;

const MAX_VIEWS_OF_CLIENT: usize = 1024;
const MAX_VIEWS_OF_WORKER: usize = 4096;
/// The most that a worker's transactions hold: their keys, their values and their ranges.
const MAX_BYTES_OF_WORKER: usize = 64 << 20;
/// The store refuses a transaction more than this, so calls that it has refused count no further.
const MAX_BYTES_OF_VIEW: usize = 28 << 20;

/// The number of a client, and the number that the client chose.
pub(super) type Place = (u64, u64);

/// A call that is under way and a stream that was opened in the view each keep a reference to it.
pub(in crate::executor) struct View {
    /// `None` until it is open. Reads share the lock, whose waiters are served in order.
    pub(super) source: RwLock<Option<Source>>,
    /// The pools that a transaction has written to, which the token must still allow at the commit.
    pub(super) written: RefCell<BTreeSet<Box<[u8]>>>,
    /// Whether the try of a transaction has asked for a range.
    pub(super) has_ranges: Cell<bool>,
    used: Cell<Instant>,
    /// The bytes that are counted for each key or range, by its hash, and their sum.
    charges: RefCell<BTreeMap<u64, usize>>,
    bytes: Cell<usize>,
    all_bytes: Rc<Cell<usize>>,
}

impl View {
    /// Whether the view has had no call for long enough that others may have what it holds.
    pub(in crate::executor) fn is_stale(&self) -> bool {
        self.used.get().elapsed() >= UNUSED_PATIENCE
    }

    /// Notes that the transaction holds nothing any more.
    pub(super) fn release(&self) {
        self.written.take();
        self.charges.take();
        self.has_ranges.set(false);
        self.all_bytes.update(|all| all - self.bytes.take());
    }
}

impl Drop for View {
    fn drop(&mut self) {
        self.release();
    }
}

#[derive(Default)]
pub(in crate::executor) struct ViewTable {
    open: RefCell<BTreeMap<Place, Rc<View>>>,
    bytes: Rc<Cell<usize>>,
    /// How often a call was refused because no view could be closed.
    refusals: Cell<u64>,
}

pub(super) fn gone() -> Fault {
    Fault::new(
        Code::Interrupted,
        "the snapshot or transaction is not open: its connection was lost, the list of servers \
         has changed, or it was unused while others needed its place",
    )
}

impl ViewTable {
    pub(in crate::executor) fn refusals(&self) -> u64 {
        self.refusals.get()
    }

    pub(super) fn add(&self, place: Place, is_peer: bool) -> Result<Rc<View>, Fault> {
        let overloaded = |message: String| Err(Fault::new(Code::Overloaded, message));
        let open = self.open.borrow();
        if open.contains_key(&place) {
            return Err(Fault::new(Code::Invalid, format!("view {} is open already", place.1)));
        }
        if !is_peer
            && open.len() >= MAX_VIEWS_OF_CLIENT
            && open.range((place.0, 0)..=(place.0, u64::MAX)).count() >= MAX_VIEWS_OF_CLIENT
        {
            return overloaded(format!(
                "the connection has {MAX_VIEWS_OF_CLIENT} snapshots and transactions open: close one"
            ));
        }
        let is_full = open.len() >= MAX_VIEWS_OF_WORKER;
        drop(open);
        if is_full && !self.close_unused(|_| true) {
            return overloaded("too many snapshots and transactions are open: try again".into());
        }
        let view = Rc::new(View {
            source: RwLock::new(None),
            written: RefCell::default(),
            has_ranges: Cell::new(false),
            charges: RefCell::default(),
            used: Cell::new(Instant::now()),
            bytes: Cell::new(0),
            all_bytes: Rc::clone(&self.bytes),
        });
        self.open.borrow_mut().insert(place, Rc::clone(&view));
        Ok(view)
    }

    pub(super) fn find(&self, place: Place) -> Result<Rc<View>, Fault> {
        let view = self.open.borrow().get(&place).cloned().ok_or_else(gone)?;
        view.used.set(Instant::now());
        Ok(view)
    }

    pub(super) fn remove(&self, place: Place) {
        self.open.borrow_mut().remove(&place);
    }

    pub(in crate::executor) fn close_all(&self) {
        drop(self.open.take());
    }

    pub(super) fn remove_client(&self, client: u64) {
        let mut open = self.open.borrow_mut();
        while let Some((&place, _)) = open.range((client, 0)..=(client, u64::MAX)).next() {
            open.remove(&place);
        }
    }

    /// Counts `bytes` for the key or the range that has this `hash`, unless it counts as much already.
    pub(super) fn charge(&self, view: &View, hash: u64, bytes: usize) -> Result<(), Fault> {
        let counted = view.charges.borrow().get(&hash).copied().unwrap_or(0);
        let added = bytes.saturating_sub(counted).min(MAX_BYTES_OF_VIEW - view.bytes.get());
        if added == 0 {
            return Ok(());
        }
        while self.bytes.get() + added > MAX_BYTES_OF_WORKER {
            if !self.close_unused(|view| view.bytes.get() > 0) {
                let message = "open transactions hold too much memory: try again";
                return Err(Fault::new(Code::Overloaded, message));
            }
        }
        view.charges.borrow_mut().insert(hash, counted + added);
        view.bytes.update(|held| held + added);
        self.bytes.update(|all| all + added);
        Ok(())
    }

    /// Closes unused snapshots, and unused transactions with ranges, once any worker has found the store
    /// at its limit of those. It never ends.
    pub(in crate::executor) async fn reclaim(&self, counters: &Counters) {
        loop {
            let before = counters.total(Counter::RefusedViews);
            tokio::time::sleep(UNUSED_PATIENCE / 10).await;
            if counters.total(Counter::RefusedViews) > before {
                self.open.borrow_mut().retain(|_, view| {
                    let is_snapshot = view
                        .source
                        .try_read()
                        .is_ok_and(|source| matches!(*source, Some(Source::Snapshot(_))));
                    let is_unused = Rc::strong_count(view) == 1 && view.is_stale();
                    !(is_unused && (is_snapshot || view.has_ranges.get()))
                });
            }
        }
    }

    /// Closes the view that was unused for the longest, of those that `helps`. Returns whether there was one.
    fn close_unused(&self, helps: impl Fn(&View) -> bool) -> bool {
        let mut open = self.open.borrow_mut();
        let idle = open.iter().filter(|(_, view)| Rc::strong_count(view) == 1 && helps(view));
        let oldest = idle.map(|(&place, view)| (view.used.get(), place)).min();
        let closed = oldest
            .filter(|(used, _)| used.elapsed() >= UNUSED_PATIENCE)
            .and_then(|(_, place)| open.remove(&place));
        self.refusals.update(|count| count + u64::from(closed.is_none()));
        closed.is_some()
    }
}
