//! Salvaging what is left of a store. The index is rebuilt, and then one pass through the segments
//! hands each indexed record to a [`Sink`].
//!
//! A salvaged value is wrong only if a later record of its key is gone. A readable checkpoint
//! vouches for everything before its cut. Without a checkpoint, tombstones may have been cleaned
//! away. So a value that is older than the last hole in the log is *doubtful*. A store keeps and
//! reports a doubtful value, and a cache leaves it out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use udepot_index::Cursor;
use udepot_io::{Driver, position};
use udepot_log::catalog_record::{CatalogRecord, PoolSettings};
use udepot_log::large::Large;
use udepot_log::record::{Header, Kind, Record};
use udepot_log::superblock::Superblock;
use udepot_log::{Address, CHUNK_POOL, Catalog, Location, Sequence, UsageTable};

use super::blocks::{visit_blocks, with_digest};
use super::history::History;
use super::rebuild::Rebuild;
use super::segments::{Search, Segments};
use super::walk::{Fetched, Step, Walker, walk_by_reads};
use super::{
    Event, FLIPPED_IN_CHECKPOINT, FLIPPED_IN_COMMIT, FLIPPED_IN_RECORD, Harm, Reporter, Summary,
};
use crate::fill::{Fill, Name, Sink};
use crate::recover::{Loaded, read_seals};
use crate::volume::{Stretch, Volume};
use crate::{Mode, Result};

const CHUNKS_IN_FLIGHT: usize = 8;
const MAY_BE_OLD: &str = "the key may have been overwritten or deleted since this value";
/// This bit of an entry's address is inverted if a readable block of a damaged checkpoint vouches
/// for the entry. The bit is part of the size class, so the entry's location stays the same.
const VOUCHED: u64 = 1;

struct Salvage<'a> {
    volume: &'a Volume,
    driver: &'a Driver,
    reporter: Reporter<'a>,
    history: History,
    /// The names of the pools that were handed over, by id. `None` for a pool that was cleared.
    pools: BTreeMap<u32, Option<Arc<str>>>,
    /// An id that is below this number and not in `pools` belongs to a cleared pool too.
    known_ids: u32,
    /// A record up to this number may have been replaced by a record that is gone.
    doubtful_through: Sequence,
    /// How many doubtful index entries the pass has met.
    doubtful_entries: u64,
    is_cache: bool,
    /// Whether a cache has left out a doubtful value.
    has_left_out: bool,
    /// The index entries of the chunks that the pass has met. These entries stay in the index, so
    /// that the heads of large values can find their chunks.
    chunks: Vec<u64>,
    /// The heads of large values from the last read, whose chunks are yet to be fetched.
    heads: Vec<(LiveRecord, Vec<u8>, Large)>,
}

/// A key's last record.
#[derive(Clone, Copy)]
struct LiveRecord {
    header: Header,
    offset: u64,
    is_doubtful: bool,
}

/// Hands the store's pools and surviving keys to `sink`, and reports what is lost to `listener`. A
/// cache that `is_stale` may lack its last writes, so all of its values are doubtful.
pub(crate) async fn salvage(
    volume: &Volume,
    driver: &Driver,
    (superblock, is_stale): (&Superblock, bool),
    listener: &mut dyn FnMut(Event),
    sink: &mut Sink<'_>,
) -> Result<Summary> {
    let (mut reporter, mut loaded) = (Reporter::new(&volume.array, listener), Loaded::default());
    let checkpoint = with_digest(volume, driver, &superblock.checkpoint).await;
    let cut = checkpoint.cut;
    let lacks_device = report_missing_devices(volume, &mut reporter);
    let usage_table = match loaded.load(volume, driver, &checkpoint).await {
        Ok(usage_table) => {
            for &at in &loaded.mended {
                let offset = volume.placement.position(at);
                reporter.report(Harm::Correctable, offset, FLIPPED_IN_CHECKPOINT);
            }
            Some(usage_table)
        }
        Err(error) => {
            let offset = volume.array.position_of(&error);
            reporter.report(Harm::Damaged, offset, "the checkpoint is unreadable");
            drain_index(volume, |_| {});
            None
        }
    };
    let (segments, mut history) =
        read_history((volume, driver), superblock, usage_table.as_ref(), &mut reporter).await;
    let rebuild = Rebuild::new(volume, driver, &mut history);
    let added = rebuild.run(&segments.tail, cut, &mut reporter).await;
    report_gaps(volume, &history, cut, &mut reporter);

    // In a store, the cleaner changes no key's value, and removes only what has expired or was
    // cleared. So a gap in the cleaner's commits makes no value doubtful.
    let is_store = superblock.mode == Some(Mode::Store);
    let mut doubtful_through =
        history.last_hole(|gap| !(is_store && gap.is_cleaners && gap.after >= cut));
    // The last commits, and the seals that would tell of them, may have been on a missing device.
    if is_stale || lacks_device && !superblock.closed {
        doubtful_through = Sequence(u64::MAX);
    }
    let is_cache = superblock.mode == Some(Mode::Cache);
    let mut surplus = None;
    if usage_table.is_none() {
        surplus = count_surplus(volume, superblock, added, &mut reporter);
        // Only the checkpoint shows whether a cache has dropped its keys, so without the checkpoint
        // everything up to the cut is doubtful.
        doubtful_through = doubtful_through.max(if is_cache { cut } else { Sequence(0) });
        if (Sequence(1)..=cut).contains(&doubtful_through) {
            mark_vouched(volume, driver, superblock).await;
        }
    }

    let catalog_records = std::mem::take(&mut history.catalog_records);
    let (pools, chunks, heads) = Default::default();
    let mut salvage = Salvage {
        volume,
        driver,
        reporter,
        history,
        pools,
        known_ids: 0,
        doubtful_through,
        doubtful_entries: 0,
        is_cache,
        has_left_out: false,
        chunks,
        heads,
    };
    let (catalog, since) = Catalog::decode(&loaded.catalog)
        .map_or_else(Default::default, |(catalog, _)| (catalog, cut));
    salvage.hand_over_pools(
        catalog,
        catalog_records.iter().filter(|(number, _)| *number > since),
        sink,
    )?;
    salvage.hand_over_entries(&segments.in_use, sink).await?;
    Ok(salvage.finish(surplus))
}

/// Reports each missing device, and returns whether there is any.
fn report_missing_devices(volume: &Volume, reporter: &mut Reporter<'_>) -> bool {
    let is_missing = |&&drive: &&usize| volume.array.drives[drive].size().is_ok_and(|all| all == 0);
    let missing: Vec<_> = volume.placement.drives.iter().filter(is_missing).collect();
    for &&drive in &missing {
        reporter.report(Harm::Gap, position(drive, 0), "the device is missing, with its keys");
    }
    !missing.is_empty()
}

/// Finds the log's segments and reads its history. Segments that look unused are searched only if
/// the log has a hole.
async fn read_history(
    (volume, driver): (&Volume, &Driver),
    superblock: &Superblock,
    usage_table: Option<&UsageTable>,
    reporter: &mut Reporter<'_>,
) -> (Segments, History) {
    let seal = superblock.seal.merge(read_seals(volume, driver).await.0);
    let known = (seal, usage_table.map_or(Sequence(0), UsageTable::last));
    let bytes = |all: &[Stretch]| -> u64 {
        all.iter().map(|one| u64::from(one.end - one.from.offset)).sum()
    };
    let mut search = Search::Written;
    loop {
        let segments = Segments::find((volume, driver), usage_table, search).await;
        (reporter.done, reporter.total) = (0, 2 * bytes(&segments.tail) + bytes(&segments.in_use));
        let history = History::read((volume, driver), superblock, known, &segments, reporter).await;
        if search == Search::All || history.last_hole(|_| false).0 == 0 {
            return (segments, history);
        }
        search = Search::All;
    }
}

fn report_gaps(volume: &Volume, history: &History, cut: Sequence, reporter: &mut Reporter<'_>) {
    let mut has_gap_in_tail = false;
    for (gap, is_superseded) in history.gaps() {
        let offset = volume.placement.position(gap.at);
        if is_superseded {
            reporter.report(Harm::Damaged, offset, "records that were replaced are unreadable");
        } else {
            reporter.report(Harm::Gap, offset, "records are unreadable, with their keys");
            has_gap_in_tail |= gap.last > cut;
        }
    }
    if !has_gap_in_tail && history.last_hole(|_| false) > cut {
        reporter.report(Harm::Gap, None, "part of the log is missing, with its keys");
    }
}

/// Returns how many more entries the rebuilt index has than the superblock and the tail add up to.
/// If it has fewer, or a device is short, reports that keys are gone. Without a checkpoint there is
/// no other evidence of that.
fn count_surplus(
    volume: &Volume,
    superblock: &Superblock,
    added: i64,
    reporter: &mut Reporter<'_>,
) -> Option<u64> {
    let end =
        superblock.members.iter().zip(&volume.placement.drives).find_map(|(member, &drive)| {
            let size = volume.array.drives[drive].size().ok()?;
            (size < member.room.capacity_bytes).then(|| position(drive, size))
        });
    let entries = superblock.checkpoint.keys.saturating_add_signed(added);
    let surplus = volume.index.entry_count().checked_sub(entries).filter(|_| end.is_none());
    if surplus.is_none() {
        reporter.report(Harm::Gap, end, "records are gone, and no checkpoint says which");
    }
    surplus
}

/// Marks as [`VOUCHED`] each index entry that also appears in a readable block of the damaged
/// checkpoint.
async fn mark_vouched(volume: &Volume, driver: &Driver, superblock: &Superblock) {
    visit_blocks(volume, driver, &superblock.checkpoint, |block| {
        block.visit_entries(|entry| {
            if volume.is_fingerprint(entry.fingerprint) && volume.geometry.contains(entry.address) {
                let Address(address) = entry.address;
                volume.index.replace(entry.fingerprint, address, address ^ VOUCHED);
            }
        });
    })
    .await;
}

/// Empties the index, and calls `visit` with each entry's address.
fn drain_index(volume: &Volume, mut visit: impl FnMut(u64)) {
    let (mut cursor, mut entries) = (Some(Cursor::default()), Vec::new());
    while let Some(table) = cursor {
        cursor =
            volume.index.visit(table, |fingerprint, address| entries.push((fingerprint, address)));
        for (fingerprint, address) in entries.drain(..) {
            volume.index.remove(fingerprint, address);
            visit(address);
        }
    }
}

impl Salvage<'_> {
    fn hand_over_pools<'n>(
        &mut self,
        mut catalog: Catalog,
        catalog_records: impl Iterator<Item = &'n (Sequence, CatalogRecord)>,
        sink: &mut Sink<'_>,
    ) -> Result<()> {
        self.known_ids = catalog.next_id();
        let mut seen = BTreeSet::new();
        for (_, catalog_record) in catalog_records {
            catalog.apply_record(catalog_record);
            seen.extend(if let CatalogRecord::Pool(settings) = catalog_record {
                Some(settings.id)
            } else {
                None
            });
        }
        self.pools = seen.into_iter().map(|id| (id, None)).collect();
        for pool in catalog.pools() {
            let is_cleared = self.volume.clock.has_passed(pool.settings.clear_at_ms);
            if is_cleared && self.doubtful_through.0 > 0 {
                let what =
                    "the pool's keys are left out for its deadline, which may have been put off";
                self.reporter.report_of(Harm::Gap, None, what, Some(&pool.settings.name), None);
            }
            self.pools.insert(pool.settings.id, (!is_cleared).then(|| pool.settings.name.clone()));
            let clear_at_ms = if is_cleared { 0 } else { pool.settings.clear_at_ms };
            sink(Fill::Pool(PoolSettings { clear_at_ms, ..pool.settings.clone() }))?;
        }
        Ok(())
    }

    async fn hand_over_entries(&mut self, segments: &[Stretch], sink: &mut Sink<'_>) -> Result<()> {
        let (volume, driver) = (self.volume, self.driver);
        walk_by_reads(
            volume,
            driver,
            segments.iter().copied(),
            async |walker: &mut Walker, bytes| {
                let mut result = Ok(());
                walker.parse(volume, bytes, &mut |step| {
                    if result.is_ok() {
                        result = self.take(step, sink);
                    }
                });
                result?;
                while let Some((live, key, large)) = self.heads.pop() {
                    self.hand_over_large(live, &key, large, sink).await?;
                }
                Ok(())
            },
        )
        .await
    }

    fn take(&mut self, step: Step<'_>, sink: &mut Sink<'_>) -> Result<()> {
        let position = |at| self.volume.placement.position(at);
        match step {
            Step::Record { record, at, value, is_corrected, .. } => {
                if !self.history.counts(record.header.sequence) {
                    return Ok(());
                }
                if is_corrected && self.is_used(&record, at) {
                    let pool = self.pools.get(&record.header.pool).and_then(Option::as_deref);
                    let pool = pool.filter(|_| record.header.kind == Kind::Value);
                    let (what, key) = (FLIPPED_IN_RECORD, pool.map(|_| record.key));
                    self.reporter.report_of(Harm::Correctable, position(at), what, pool, key);
                }
                return self.take_record(&record, at, value, sink);
            }
            Step::Corrected(at, number) if self.history.is_in_tail(number) => {
                self.reporter.report(Harm::Correctable, position(at), FLIPPED_IN_COMMIT);
            }
            Step::Advanced(bytes) => self.reporter.advance(bytes),
            // Gaps are not reported here. The entries that are left in the index at the end show
            // what the gaps have cost.
            Step::Commit { .. } | Step::Corrected(..) | Step::Headless(..) | Step::Gap(_) => {}
        }
        Ok(())
    }

    /// Whether the repaired store depends on the record. Any other may be what a crash left of a write.
    fn is_used(&self, record: &Record<'_>, at: Location) -> bool {
        self.history.is_in_tail(record.header.sequence) || self.entry_of(record, at).is_some()
    }

    /// The fingerprint of the record, and the index's entry that points to it.
    fn entry_of(&self, record: &Record<'_>, at: Location) -> Option<(u64, u64)> {
        let (volume, fingerprint) = (self.volume, self.volume.fingerprint_of(record));
        let has_key = matches!(record.header.kind, Kind::Value | Kind::Lost);
        (has_key && volume.is_fingerprint(fingerprint)).then_some(())?;
        let Address(address) = record.place(&volume.geometry, at).address;
        let mut entries = volume.index.get(fingerprint).into_iter();
        Some((fingerprint, entries.find(|entry| entry | VOUCHED == address | VOUCHED)?))
    }

    /// Hands a record over if the index points to it, and removes the record's entry from the
    /// index.
    fn take_record(
        &mut self,
        record: &Record<'_>,
        at: Location,
        value: Option<&[u8]>,
        sink: &mut Sink<'_>,
    ) -> Result<()> {
        let (volume, header) = (self.volume, record.header);
        let Some((fingerprint, entry)) = self.entry_of(record, at) else { return Ok(()) };
        let Address(address) = record.place(&volume.geometry, at).address;
        let is_doubtful = header.sequence <= self.doubtful_through && entry == address;
        self.doubtful_entries += u64::from(is_doubtful);
        if header.kind == Kind::Value && header.pool == CHUNK_POOL {
            self.chunks.push(entry);
            return Ok(());
        }
        volume.index.remove(fingerprint, entry);
        let offset = volume.placement.position(at);
        let live = LiveRecord { header, offset, is_doubtful };
        if header.kind == Kind::Lost {
            let what = "a record was lost to earlier damage, with its key";
            self.reporter.report(Harm::Lost, offset, what);
        } else if header.is_leaf {
            // The new store builds its orders from the keys that were saved.
        } else if let Some(large) = header.large {
            self.heads.push((live, record.key.to_vec(), large));
        } else if let Some(name) = self.name(live, record.key, sink)? {
            let value = value.filter(|_| !header.is_damaged);
            value.map(|value| sink(Fill::Whole(name, value))).transpose()?;
            self.conclude(live, record.key, value.is_some());
        }
        Ok(())
    }

    /// The description under which a key is handed over. `None` if the key has expired or was
    /// cleared, or if its value is doubtful and the store is a cache.
    fn name<'k>(
        &mut self,
        LiveRecord { header, offset, is_doubtful }: LiveRecord,
        key: &'k [u8],
        sink: &mut Sink<'_>,
    ) -> Result<Option<Name<'k>>> {
        if self.volume.clock.has_passed(header.expiry_ms) {
            return Ok(None);
        }
        if is_doubtful && self.is_cache {
            self.has_left_out = true;
            return Ok(None);
        }
        Ok(self.has_pool(header.pool, offset, sink)?.then(|| Name::of(&header, key)))
    }

    /// Counts a key as saved, or reports it as lost. The key must have a [name](Self::name).
    fn conclude(
        &mut self,
        LiveRecord { header, offset, is_doubtful }: LiveRecord,
        key: &[u8],
        is_saved: bool,
    ) {
        let pool = self.pools[&header.pool].as_deref();
        if !is_saved {
            let what = "the key's value is unreadable";
            return self.reporter.report_of(Harm::Lost, offset, what, pool, Some(key));
        }
        if is_doubtful {
            self.reporter.report_of(Harm::Doubtful, offset, MAY_BE_OLD, pool, Some(key));
        }
        self.reporter.summary.keys += 1;
        self.reporter.summary.bytes += key.len() as u64 + header.whole_bytes();
    }

    /// Whether the pool with this id still exists. A pool whose settings are lost is handed over
    /// under a made-up name.
    fn has_pool(&mut self, id: u32, offset: u64, sink: &mut Sink<'_>) -> Result<bool> {
        if id >= self.known_ids && !self.pools.contains_key(&id) {
            let mut name = format!("recovered-{id}");
            while self.pools.values().flatten().any(|taken| **taken == name) {
                name.push('+');
            }
            let what = "a pool's name is lost, and it may have been cleared or dropped";
            self.reporter.report_of(Harm::Doubtful, offset, what, Some(&name), None);
            sink(Fill::Pool(PoolSettings::new(name[..].into(), id)))?;
            self.pools.insert(id, Some(name.into()));
        }
        Ok(self.pools.get(&id).is_some_and(Option::is_some))
    }

    async fn hand_over_large(
        &mut self,
        mut live: LiveRecord,
        key: &[u8],
        large: Large,
        sink: &mut Sink<'_>,
    ) -> Result<()> {
        let Some(name) = self.name(live, key, sink)? else { return Ok(()) };
        let (volume, driver) = (self.volume, self.driver);
        let read = async |number| {
            let key = large.chunk(number).key();
            for entry in volume.index.get(volume.fingerprint(volume.key(CHUNK_POOL, &key).hash)) {
                // With the bit set, the size class is the true one or the next larger.
                let read =
                    Fetched::read(volume, driver, Address(entry | VOUCHED), usize::MAX).await;
                let record = read.record(volume);
                if record.is_some_and(|one| one.header.pool == CHUNK_POOL && one.key == key) {
                    return Some((large.span(number), Address(entry), read));
                }
            }
            None
        };
        sink(Fill::Begin(name))?;
        let mut chunks = stream::iter(0..large.chunks()).map(read).buffered(CHUNKS_IN_FLIGHT);
        while let Some(chunk) = chunks.next().await {
            let part = chunk.as_ref().and_then(|(span, entry, read)| {
                let record = read.record(volume)?;
                let is_vouched = record.place(&volume.geometry, read.at).address != *entry;
                live.is_doubtful |= record.header.sequence <= self.doubtful_through && !is_vouched;
                read.value(&record).filter(|value| {
                    record.header.version() <= live.header.version()
                        && value.len() as u64 == span.end - span.start
                })
            });
            match part {
                Some(_) if live.is_doubtful && self.is_cache => {
                    self.has_left_out = true;
                    return Ok(());
                }
                Some(part) => sink(Fill::More(part))?,
                None => {
                    self.conclude(live, key, false);
                    return Ok(());
                }
            }
        }
        sink(Fill::End).map(|()| self.conclude(live, key, true))
    }

    /// Reports the entries that are left in the index, whose records were unreadable. `surplus` is
    /// the result of [`count_surplus`], if the checkpoint is unreadable.
    fn finish(mut self, surplus: Option<u64>) -> Summary {
        let volume = self.volume;
        self.chunks.sort_unstable();
        drain_index(volume, |entry| {
            if self.chunks.binary_search(&entry).is_err() {
                let offset = volume.placement.position(volume.geometry.location(Address(entry)));
                let what = "a live record is unreadable, with its key";
                self.reporter.report(Harm::Lost, offset, what);
            }
        });
        if self.has_left_out {
            let what = "values that may be out of date are left out, since this is a cache";
            self.reporter.report(Harm::Gap, None, what);
        } else if surplus.is_some_and(|surplus| self.doubtful_entries > surplus) {
            // A deleted key that has come back takes the place of a lost key in the count.
            let what = "keys may be missing: the log has holes, and no checkpoint lists the keys";
            self.reporter.report(Harm::Gap, None, what);
        }
        self.reporter.summary
    }
}
