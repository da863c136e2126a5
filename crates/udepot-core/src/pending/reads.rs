//! What an open transaction has read, and whether that still holds.

use std::sync::OnceLock;

use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU64, Ordering::SeqCst};
use crate::trace::reached;
use crate::volume::{Clock, Key};
use crate::{Error, KeyRange, Result};

const MAX_RANGES: usize = 1024;
const MAX_BOUNDS_BYTES: usize = 1 << 20;

/// How much of a range a transaction has seen.
pub(crate) enum Progress {
    Nothing,
    /// Every key up to this one, in the range's direction.
    Through(Vec<u8>),
    All,
}

struct ReadRange {
    pool: u32,
    bounds: KeyRange,
    progress: Progress,
    /// The first key in the range's direction that was written since the range was opened.
    first_written: Option<Vec<u8>>,
}

impl ReadRange {
    fn is_before(&self, one: &[u8], other: &[u8]) -> bool {
        if self.bounds.is_reversed { one > other } else { one < other }
    }

    /// A write beyond what was seen is no conflict, so taking the head of a queue never conflicts
    /// with appending to it.
    fn is_outdated(&self) -> bool {
        self.first_written.as_ref().is_some_and(|written| match &self.progress {
            Progress::Nothing => false,
            Progress::Through(last) => !self.is_before(last, written),
            Progress::All => true,
        })
    }
}

/// Writers tell a read set of each write to what it has read, and it is then *outdated* for good.
pub(crate) struct ReadSet {
    /// The advisory lock that stands for the key or the range which was written first.
    conflict: OnceLock<u64>,
    /// When the first of the keys that were read expires.
    expiry_ms: AtomicU64,
    ranges: Mutex<Vec<ReadRange>>,
}

impl Default for ReadSet {
    fn default() -> Self {
        Self {
            conflict: OnceLock::new(),
            expiry_ms: AtomicU64::new(u64::MAX),
            ranges: Mutex::default(),
        }
    }
}

impl ReadSet {
    /// The advisory lock for all ranges of the pool with this id. That of a key is its hash.
    pub(crate) fn lock_of_ranges(pool: u32) -> u64 {
        pool.into()
    }

    pub(crate) fn is_outdated(&self, clock: &Clock) -> bool {
        let expiry_ms = self.expiry_ms.load(SeqCst);
        self.conflict.get().is_some() || expiry_ms != u64::MAX && clock.has_passed(expiry_ms)
    }

    pub(crate) fn conflict(&self) -> Option<u64> {
        self.conflict.get().copied()
    }

    pub(crate) fn outdate(&self, lock: u64) {
        self.conflict.get_or_init(|| lock);
    }

    /// Notes the expiry of a key that was read. Zero is never.
    pub(crate) fn note_expiry(&self, expiry_ms: u64) {
        if expiry_ms != 0 {
            self.expiry_ms.fetch_min(expiry_ms, SeqCst);
        }
    }

    /// Adds a range of which nothing is seen yet, and returns its number.
    pub(crate) fn add_range(&self, pool: u32, bounds: KeyRange) -> Result<usize> {
        let (ranges, mut bytes) = (&mut *self.ranges.lock(), 0);
        // A range keeps its bounds, and two keys that are about as long.
        for range in ranges.iter().map(|range| &range.bounds).chain([&bounds]) {
            bytes += range.start.len() + range.end.as_ref().map_or(0, Vec::len);
        }
        if ranges.len() == MAX_RANGES || bytes > MAX_BOUNDS_BYTES {
            return Err(Error::invalid(format!(
                "a transaction reads at most {MAX_RANGES} ranges, whose bounds take at most {MAX_BOUNDS_BYTES} bytes"
            )));
        }
        ranges.push(ReadRange { pool, bounds, progress: Progress::Nothing, first_written: None });
        Ok(ranges.len() - 1)
    }

    pub(crate) fn advance(&self, range: usize, progress: Progress) {
        self.change_range(range, |range| range.progress = progress);
    }

    /// Tells a range of the keys that are being written in its pool, which are sorted by their bytes.
    pub(crate) fn note_writes(&self, range: usize, keys: &[Key<'_>]) {
        self.change_range(range, |range| {
            let keys = &keys[keys.partition_point(|key| key.bytes < &range.bounds.start[..])..];
            let keys = &keys[..keys.partition_point(|key| range.bounds.contains(key.bytes))];
            let Some(key) = (if range.bounds.is_reversed { keys.last() } else { keys.first() })
            else {
                return;
            };
            if range.first_written.as_ref().is_none_or(|other| range.is_before(key.bytes, other)) {
                range.first_written = Some(key.bytes.to_vec());
            }
        });
    }

    fn change_range(&self, range: usize, change: impl FnOnce(&mut ReadRange)) {
        let range = &mut self.ranges.lock()[range];
        change(range);
        if range.is_outdated() {
            reached("a write falls into a range that a transaction has read", || true);
            self.outdate(Self::lock_of_ranges(range.pool));
        }
    }
}
