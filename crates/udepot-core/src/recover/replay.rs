//! Replaying the tail: following the chain of commits from the checkpoint's cut to the log's end.
//!
//! The log ends at the first commit that is missing or flawed, because a crash can tear the last
//! writes. But if a later commit, a seal or the superblock says that the commit was durable, the
//! flaw is damage:
//!
//! - A damaged value costs only its key.
//! - One flipped bit in a header or a key is located by the checksum, and costs at most that key.
//! - Worse damage fails the opening.

use std::collections::{BTreeMap, VecDeque};

use udepot_io::Driver;
use udepot_log::catalog_record::CatalogRecord;
use udepot_log::commit::Commit;
use udepot_log::record::{Kind, RemovedEntry};
use udepot_log::seal::Seal;
use udepot_log::stamp::Stamp;
use udepot_log::superblock::Superblock;
use udepot_log::{Effect, Location, SegmentId, Sequence, UsageTable};

use super::load::Progress;
use super::segment_scan::SegmentScan;
use super::selection::Selection;
use crate::Result;
use crate::log::{Logged, Recovered};
use crate::trace::reached;
use crate::volume::{CORRECTED, OrderChange, OrderState, Volume, Window};

/// The latest durable number and time that replay found, and how many bytes it replayed.
pub(super) struct Tail {
    pub(super) seal: Seal,
    pub(super) bytes: u64,
    pub(super) entries: Recovered,
    /// On a replica, each segment that replay has emptied, and the end of the commit that did so.
    pub(super) emptied: BTreeMap<SegmentId, Sequence>,
}

impl Tail {
    pub(super) fn empty(superblock: &Superblock, seal: Seal) -> Self {
        let base = superblock.replica.as_ref().and_then(|replica| replica.base.clone());
        let entries =
            Recovered { committed: base.map(Logged::checkpointed), tail: VecDeque::new() };
        Self { seal, bytes: 0, entries, emptied: BTreeMap::new() }
    }
}

/// The worst flaw in a commit, with its location.
enum Flaw {
    /// A value or the segment's header is unreadable, but the commit's effects are still known.
    Harmless(Location),
    /// Some of the commit's effects cannot be read.
    Fatal(Location),
}

struct Replay<'a> {
    volume: &'a Volume,
    driver: &'a Driver,
    superblock: &'a Superblock,
    selection: &'a Selection,
    usage_table: &'a mut UsageTable,
    segment_scan: SegmentScan,
    /// A read window for each lane.
    windows: Vec<Window<'a>>,
    effects: Vec<Effect>,
    /// For each of the effects that changes an order: its place among them, the change, and the key.
    order_changes: VecDeque<(usize, OrderChange, Vec<u8>)>,
    /// The number of entries in the index. Asking the index would visit each of its tables.
    entries: u64,
    /// The stamp of the commit that was verified last, if that is an entry.
    stamp: Option<Stamp>,
    tail: Tail,
    has_searched: bool,
}

pub(super) async fn replay(
    volume: &Volume,
    driver: &Driver,
    (superblock, selection): (&Superblock, &Selection),
    seal: Seal,
    usage_table: &mut UsageTable,
) -> Result<Tail> {
    let mut replay = Replay {
        volume,
        driver,
        superblock,
        selection,
        segment_scan: SegmentScan::take(volume, driver, usage_table.last()).await?,
        windows: usage_table.cursors().iter().map(|_| Window::new(volume, driver)).collect(),
        usage_table,
        effects: Vec::new(),
        order_changes: VecDeque::new(),
        entries: volume.index.entry_count(),
        stamp: None,
        tail: Tail::empty(superblock, seal),
        has_searched: false,
    };
    let most_bytes =
        (replay.segment_scan.segments.len() as u64 + 1) * u64::from(volume.geometry.segment_bytes);
    let (mut bytes, mut progress) = (0, Progress::start());
    while let Some((commit, has_header)) = replay.next().await? {
        let start = Location { offset: 0, ..commit.at };
        let flaw = replay.verify(commit).await?.or((!has_header).then_some(Flaw::Harmless(start)));
        match flaw {
            Some(_) if replay.known_durable().await? < commit.last => {
                reached("recovery meets a torn commit", || true);
                break;
            }
            Some(Flaw::Fatal(at)) => {
                replay.windows[commit.lane()].mend_records(commit).await?;
                if let Some(Flaw::Fatal(at)) = replay.verify(commit).await? {
                    let what = "a record in the log is unreadable; run `udepot repair`";
                    return Err(volume.damaged(at, what));
                }
                reached("replay corrects a flipped bit", || true);
                tracing::error!("{}; at most one key is affected", volume.damaged(at, CORRECTED));
            }
            Some(Flaw::Harmless(at)) => {
                reached("recovery meets a damaged value", || at != start);
                tracing::error!(
                    "{}",
                    volume.damaged(at, "a checksum fails; at most one key is affected")
                );
            }
            None => {}
        }
        replay.apply(&commit)?;
        volume.budget.check(&volume.path, replay.entries, 0)?;
        bytes += volume.geometry.to_units(commit.bytes as usize) as u64;
        progress.report("replaying the log", bytes, most_bytes);
    }
    if replay.known_durable().await? > replay.usage_table.last() {
        let what = "the log breaks off here or at another open segment's end, and was durable \
                    beyond; run `udepot repair`";
        return Err(volume.damaged(replay.missing_commit_location(), what));
    }
    Ok(Tail { bytes, ..replay.tail })
}

impl Replay<'_> {
    /// Finds the commit that follows the last applied commit. Also returns whether the header of
    /// the commit's segment is intact.
    async fn next(&mut self) -> Result<Option<(Commit, bool)>> {
        let last = self.usage_table.last();
        let mut best = self.segment_scan.first_commits.get(&last).copied();
        for (lane, &cursor) in self.usage_table.cursors().iter().enumerate() {
            let Some(at) = cursor else { continue };
            let generation = self.usage_table.segment(at.segment).generation;
            if let Some(commit) = self.windows[lane].commit(at, generation).await?
                && commit.previous == last
                && best.is_none_or(|(other, _)| other.sequence < commit.sequence)
            {
                best = Some((commit, true));
            }
        }
        // An earlier recovery ended the log before these commits, and users have since seen the
        // store without them.
        let is_void = |commit: &Commit| {
            self.superblock.recovered < commit.sequence && commit.sequence <= self.superblock.floor
        };
        reached("recovery meets a commit that an earlier one gave up", || {
            best.is_some_and(|(commit, _)| is_void(&commit))
        });
        Ok(best.filter(|(commit, _)| !is_void(commit)))
    }

    /// Verifies every record of a commit, and collects the records' effects in `self.effects`.
    async fn verify(&mut self, commit: Commit) -> Result<Option<Flaw>> {
        let mut flaw = None;
        self.effects.clear();
        self.order_changes.clear();
        self.stamp = None;
        for item in self.windows[commit.lane()].records(commit).await? {
            let (record, at, bytes) = match item {
                Ok(item) => item,
                Err(at) => return Ok(Some(Flaw::Fatal(at))),
            };
            match (record.header.kind, record.verified_value(bytes)) {
                (Kind::Removals, None) => return Ok(Some(Flaw::Fatal(at))),
                (Kind::Catalog, value) => match value.and_then(CatalogRecord::decode) {
                    Some(catalog_record) => self.effects.push(catalog_record.into()),
                    None => return Ok(Some(Flaw::Fatal(at))),
                },
                (Kind::Removals, Some(value)) => {
                    self.effects.extend(RemovedEntry::decode_all(value).map(Effect::from))
                }
                (Kind::Stamp, value) => match value.and_then(Stamp::decode) {
                    Some(stamp) => self.stamp = Some(stamp),
                    None => return Ok(Some(Flaw::Fatal(at))),
                },
                (Kind::Held, value) => {
                    flaw = flaw.or(value.is_none().then_some(Flaw::Harmless(at)))
                }
                (_, value) => {
                    flaw = flaw.or(value.is_none().then_some(Flaw::Harmless(at)));
                    let fingerprint = self.volume.fingerprint_of(&record);
                    if self.volume.is_fingerprint(fingerprint) {
                        self.volume.index.prefetch_for_change(fingerprint);
                    }
                    let change = OrderChange::of(&record.header);
                    self.order_changes.extend(
                        change.map(|change| (self.effects.len(), change, record.key.to_vec())),
                    );
                    self.effects.push(Effect::of(&record, fingerprint, &self.volume.geometry, at));
                }
            }
        }
        Ok(flaw)
    }

    fn apply(&mut self, commit: &Commit) -> Result<()> {
        let Volume { geometry, .. } = self.volume;
        let contradiction =
            || self.volume.damaged(commit.at, "a commit contradicts the log before it");
        if commit.opens_segment() && self.usage_table.segment(commit.at.segment).records > 0
            || commit.device != self.volume.placement.device_of(commit.at.segment)
        {
            return Err(contradiction());
        }
        self.usage_table.begin(commit);
        let mut orders = self.volume.orders.lock();
        for (place, effect) in self.effects.iter().enumerate() {
            let is_live = |old: udepot_log::record::RecordRef| {
                geometry.contains(old.address)
                    && self.usage_table.segment(geometry.location(old.address).segment).records > 0
            };
            if !self.volume.is_fingerprint(effect.fingerprint)
                || !effect.removes.is_none_or(is_live)
            {
                return Err(contradiction());
            }
            reached("a key that shares its fingerprint is replayed", || {
                self.volume.index.get(effect.fingerprint).len() > 1
            });
            reached("a catalog record is replayed", || effect.catalog_record().is_some());
            let adds =
                effect.adds.filter(|new| self.selection.keeps(geometry, new.address, commit.last));
            let found = self.volume.change_entry(effect.fingerprint, effect.removes, adds);
            self.entries += u64::from(adds.is_some());
            self.entries -= u64::from(found && effect.removes.is_some());
            if let Some((_, change, key)) =
                self.order_changes.front().filter(|next| next.0 == place)
            {
                reached("a fold is replayed", || *change != OrderChange::Key);
                orders.apply(*change, effect.pool, key, effect.adds.map(|_| effect.expiry_ms));
                self.order_changes.pop_front();
            }
            if effect.removes_unknown_key() {
                orders.note_unknown_removal();
            }
            if let Some((name, new)) = effect.catalog_record().and_then(CatalogRecord::subject) {
                let old = self.usage_table.catalog().named(name).map(|old| &old.settings);
                // The keys that a build adds are not in the log, so a build starts over.
                orders.change_pool(old, new, OrderState::Missing);
            }
            self.usage_table.apply(effect);
            if let Some(old) = effect.removes.filter(|_| self.superblock.replica.is_some()) {
                let segment = geometry.location(old.address).segment;
                if self.usage_table.segment(segment).records == 0 {
                    self.tail.emptied.insert(segment, commit.last);
                }
            }
            reached("replay removes an entry that the checkpoint lacks", || !found);
        }
        if let Some(stamp) = self.stamp.take() {
            self.tail.entries.push(Logged::new(stamp, commit));
        }
        self.tail.seal =
            self.tail.seal.merge(Seal { durable: commit.durable, time_ms: commit.time_ms });
        Ok(())
    }

    /// How far the log is known to have been durable. The first call searches the commits beyond
    /// the last applied commit for evidence.
    async fn known_durable(&mut self) -> Result<Sequence> {
        if !std::mem::replace(&mut self.has_searched, true) {
            let durable = self
                .segment_scan
                .highest_durable(self.volume, self.driver, self.usage_table)
                .await?;
            self.tail.seal.durable = self.tail.seal.durable.max(durable);
        }
        // A replica may have discarded commits that were durable.
        let (durable, &Superblock { recovered, floor, .. }) =
            (self.tail.seal.durable, self.superblock);
        let is_discarded = self.superblock.replica.is_some() && durable <= floor;
        Ok(if is_discarded { durable.min(recovered) } else { durable })
    }

    /// The most likely location of the missing commit, for the error message.
    fn missing_commit_location(&self) -> Location {
        let geometry = &self.volume.geometry;
        let headless = self.segment_scan.segments.iter().find(|&(_, &generation)| {
            generation > self.usage_table.last()
                && self
                    .segment_scan
                    .first_commits
                    .values()
                    .all(|(first, _)| first.generation != generation)
        });
        let headless = headless.map(|(&segment, _)| geometry.first_commit(segment));
        headless.or(self.usage_table.open_ends().next()).unwrap_or_default()
    }
}
