//! One thread's pass over part of a segment: moving live and held records out, and dropping those that have
//! expired or were cleared, or that a cache gives up.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use udepot_index::Cursor;
use udepot_io::Driver;
use udepot_log::record::{Kind, Record, RecordRef};
use udepot_log::{
    Address, CHUNK_POOL, Location, SegmentId, SegmentUsage, SpacePriority, checksum, earlier_expiry,
};

use crate::engine::Engine;
use crate::log::{Answer, Log, outcome};
use crate::trace::reached;
use crate::volume::{CORRECTED, RecordBytes, Stored, Volume, Window};
use crate::write::{Mailbox, RelocationBatch};
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Empty the segment.
    Clean,
    /// Only drop what has expired or was cleared.
    Sweep,
    Evict(Eviction),
}

/// Drop a segment's live records, and so empty it. A chunk goes only with its head, so it stays.
/// Leaves and held records are moved.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Eviction {
    /// Records that were read are moved, as long as this lasts.
    pub(super) rescue_bytes: usize,
    /// The pass ends after the commit in which this many are dropped.
    pub(super) keys: u64,
    /// Whether chunks are moved after all.
    pub(super) moves_chunks: bool,
}

pub(super) enum Ending {
    Done,
    /// The store is closing, or a sweep ran out of room.
    Interrupted,
    /// Another try now would end the same way.
    Stuck,
    /// The device failed a read. The fault may pass, so nothing was given up for lost.
    Unreadable(Error),
}

/// Why a pass ends early.
pub(super) enum Halt {
    Ended(Ending),
    Unreadable(Error),
    Failed(Error),
}

/// The commits of one segment that start within `offsets`.
#[derive(Clone)]
pub(super) struct Part {
    pub(super) segment: SegmentId,
    /// The segment's row when its evacuation began.
    pub(super) row: SegmentUsage,
    pub(super) offsets: Range<u32>,
    pub(super) purpose: Purpose,
    /// How many more commits than it needs the pass may make.
    pub(super) spare_commits: u32,
}

/// What a pass has left in its part.
#[derive(Clone, Copy, Default)]
pub(super) struct Leftover {
    /// The first expiry among the records that stay. Zero if none.
    pub(super) next_expiry_ms: u64,
    /// The chunks that an eviction has passed over.
    pub(super) chunks: u32,
    /// Whether an eviction has stopped because it had dropped enough keys.
    pub(super) is_sated: bool,
}

pub(super) struct Pass<'a> {
    engine: &'a Engine,
    volume: &'a Volume,
    driver: &'a Driver,
    /// The mailbox of this thread's job runner, which writes and applies the pass's commits.
    mailbox: &'a Arc<Mailbox>,
    part: Part,
    batch: RelocationBatch,
    /// Whether each pool id that was met had been cleared by then.
    cleared: BTreeMap<u32, bool>,
    /// Comes when the batch before is applied. At most two batches are in flight.
    previous: Option<Answer>,
    leftover: Leftover,
}

impl<'a> Pass<'a> {
    pub(super) fn new(
        engine: &'a Engine,
        (driver, mailbox): (&'a Driver, &'a Arc<Mailbox>),
        part: Part,
    ) -> Self {
        let (volume, (cleared, previous, leftover)) = (&*engine.volume, Default::default());
        let batch = RelocationBatch::new(volume.geometry);
        Self { engine, volume, driver, mailbox, part, batch, cleared, previous, leftover }
    }

    /// Reads the part in order, and takes only the records that are whole.
    pub(super) async fn scan(mut self) -> Result<Leftover, Halt> {
        let Part { segment, row, offsets: Range { start, end }, .. } = self.part;
        let mut window = Window::new(self.volume, self.driver).until(end);
        let mut at = Location { segment, offset: start };
        while let Some(commit) =
            window.next_commit(at, end, row.generation).await.map_err(Halt::Unreadable)?
        {
            for (record, at, bytes) in
                window.records(commit).await.map_err(Halt::Unreadable)?.flatten()
            {
                self.gather(&record, at, bytes, false);
                if self.batch.is_full() || self.ends_batch_early() {
                    self.submit().await?;
                }
            }
            self.leftover.is_sated =
                matches!(self.part.purpose, Purpose::Evict(Eviction { keys: 0, .. }));
            if commit.last >= row.last_commit || self.leftover.is_sated {
                break;
            }
            at = commit.end(&self.volume.geometry);
        }
        self.finish().await
    }

    /// Reads whatever the index still has in the whole segment, and moves it even if it is damaged.
    pub(super) async fn salvage(self) -> Result<Leftover, Halt> {
        let (segment, Volume { geometry, index, .. }) = (self.part.segment, self.volume);
        let (mut entries, mut cursor) = (Vec::new(), Some(Cursor::default()));
        while let Some(table) = cursor {
            cursor = index.visit(table, |fingerprint, address| {
                if geometry.location(Address(address)).segment == segment {
                    entries.push((fingerprint, Address(address)));
                }
            });
            futures_lite::future::yield_now().await;
        }
        self.take_each(entries).await
    }

    /// Reads the records with these fingerprints and addresses one by one, and takes them even if they
    /// are damaged.
    pub(super) async fn take_each(
        mut self,
        entries: Vec<(u64, Address)>,
    ) -> Result<Leftover, Halt> {
        let (row, Volume { geometry, salt, .. }) = (self.part.row, self.volume);
        for (fingerprint, address) in entries {
            let read = self.volume.read_record(self.driver, address, usize::MAX).await;
            let (RecordBytes { mut buffer, start, .. }, at) =
                (read.map_err(Halt::Unreadable)?, geometry.location(address));
            if Record::decode(&buffer[start..], *salt, row.generation, at).is_none()
                && Record::mend(&mut buffer[start..], *salt, row.generation, at)
            {
                reached("the cleaner corrects a flipped bit", || true);
                tracing::warn!("{}", self.volume.damaged(at, CORRECTED));
            }
            let bytes = &buffer[start..];
            match Record::decode(bytes, *salt, row.generation, at) {
                Some(record) if record.bytes() <= bytes.len() => {
                    self.gather(&record, at, bytes, true);
                }
                // A held record stays where it is, until its snapshots are gone.
                _ if !self.volume.is_indexed(fingerprint, address) => {}
                _ => {
                    tracing::error!("{}", self.volume.damaged(at, "a record is lost"));
                    self.batch.condemn(fingerprint, RecordRef { address, footprint: 0 });
                }
            }
            if self.batch.is_full() {
                self.submit().await?;
            }
        }
        self.finish().await
    }

    /// While reads are [paced](super::pace), so are commits, as far as their padding is affordable.
    fn ends_batch_early(&mut self) -> bool {
        let is_early =
            self.part.spare_commits > 0 && self.batch.weight() >= self.driver.read_limit();
        reached("the cleaner shortens a commit for readers", || is_early);
        self.part.spare_commits -= u32::from(is_early);
        is_early
    }

    /// Adds a record to the batch, if the record is live or held, and has to go.
    fn gather(&mut self, record: &Record<'_>, at: Location, bytes: &[u8], even_damaged: bool) {
        let header = record.header;
        let is_cleared = header.kind == Kind::Value && self.is_cleared(header.pool);
        let stays_anyway =
            self.part.purpose == Purpose::Sweep && header.expiry_ms == 0 && !is_cleared;
        if stays_anyway || !matches!(header.kind, Kind::Value | Kind::Lost | Kind::Held) {
            return;
        }
        let key = self.volume.key(header.pool, record.key);
        let place = record.place(&self.volume.geometry, at);
        let fingerprint = record.lost_fingerprint().unwrap_or(self.volume.fingerprint(key.hash));
        if !self.volume.is_fingerprint(fingerprint) {
            return;
        }
        let stored = Stored { header, place };
        if !self.volume.is_indexed(fingerprint, place.address) {
            if self.part.purpose != Purpose::Sweep
                && header.has_value()
                && self.engine.writes().snapshots().is_held(fingerprint, place.address)
                && let Some((stored, value)) = to_copy(record, stored, bytes, even_damaged)
            {
                self.batch.copy_held(key, fingerprint, stored, value);
            }
        } else if header.kind == Kind::Lost {
            self.batch.condemn(fingerprint, place);
        } else if is_cleared
            || header.expiry_ms <= self.volume.clock.reclaim_limit_ms()
                && self.volume.clock.has_passed(header.expiry_ms)
        {
            self.batch.remove(key, stored);
        } else if header.pool == CHUNK_POOL
            && matches!(self.part.purpose, Purpose::Evict(Eviction { moves_chunks: false, .. }))
        {
            self.leftover.chunks += 1;
        } else if self.evicts(record, bytes, fingerprint) {
            self.batch.evict(key, stored);
        } else if self.part.purpose == Purpose::Sweep {
            self.leftover.next_expiry_ms =
                earlier_expiry(self.leftover.next_expiry_ms, header.expiry_ms);
        } else if let Some((stored, value)) = to_copy(record, stored, bytes, even_damaged) {
            self.batch.copy(key, stored, value);
        }
    }

    /// Whether a live record is given up. One that is spared has to be read again to be spared again.
    fn evicts(&mut self, record: &Record<'_>, bytes: &[u8], fingerprint: u64) -> bool {
        let (Purpose::Evict(eviction), Some(recency)) =
            (&mut self.part.purpose, &self.volume.recency)
        else {
            return false;
        };
        if record.header.pool == CHUNK_POOL || record.header.is_leaf {
            return false;
        }
        let cost = self.volume.geometry.to_grains(record.bytes());
        let is_spared = recency.unmark(fingerprint)
            && cost <= eviction.rescue_bytes
            && !record.header.is_damaged
            && record.verified_value(bytes).is_some();
        reached("a record that was read is spared", || is_spared);
        if is_spared {
            eviction.rescue_bytes -= cost;
        } else {
            eviction.keys = eviction.keys.saturating_sub(1);
        }
        !is_spared
    }

    fn is_cleared(&mut self, pool: u32) -> bool {
        *self
            .cleared
            .entry(pool)
            .or_insert_with(|| self.engine.log().with(|log| log.is_cleared(pool)))
    }

    async fn submit(&mut self) -> Result<(), Halt> {
        let log = self.engine.log();
        log.check_health().map_err(Halt::Failed)?;
        if log.peek(Log::has_no_requests_left) {
            return Err(Halt::Ended(Ending::Interrupted));
        }
        let (priority, without_room) = match self.part.purpose {
            Purpose::Clean | Purpose::Evict(_) => (SpacePriority::Cleaner, Ending::Stuck),
            Purpose::Sweep => {
                (log.peek(|log| log.accounts().sweep_priority()), Ending::Interrupted)
            }
        };
        if !self
            .batch
            .submit(self.engine.writes(), self.mailbox, priority)
            .await
            .map_err(Halt::Failed)?
        {
            return Err(Halt::Ended(without_room));
        }
        let applied = log.with(Log::when_applied).map_err(Halt::Failed)?;
        wait_for(self.previous.replace(applied)).await
    }

    async fn finish(mut self) -> Result<Leftover, Halt> {
        self.submit().await?;
        wait_for(self.previous.take()).await.map(|()| self.leftover)
    }
}

/// The record and the value to copy. A damaged value is copied only if `even_damaged`, and marked.
fn to_copy<'a>(
    record: &Record<'a>,
    mut stored: Stored,
    bytes: &'a [u8],
    even_damaged: bool,
) -> Option<(Stored, &'a [u8])> {
    if let Some(value) = record.verified_value(bytes) {
        return Some((stored, value));
    }
    let value = even_damaged.then(|| &bytes[record.value_range()])?;
    reached("a damaged value is cleaned", || true);
    (stored.header.is_damaged, stored.header.value_checksum) = (true, checksum(value));
    Some((stored, value))
}

async fn wait_for(applied: Option<Answer>) -> Result<(), Halt> {
    let Some(applied) = applied else { return Ok(()) };
    outcome(applied).await.map(drop).map_err(Halt::Failed)
}
