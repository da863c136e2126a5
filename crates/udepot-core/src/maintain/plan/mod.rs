//! What the cleaner does next, and when it gives up on a write.

mod cache;
mod pressure;
mod reuse;

use std::collections::BTreeSet;

use udepot_log::{
    Location, SegmentId, SegmentUsage, Sequence, SpacePriority, Victim, choose_victim,
};

use super::order::has_room_to_cluster;
use super::pass::{Ending, Eviction};
use crate::log::Log;
use crate::trace::reached;
use crate::volume::Count;
use crate::{Error, Shortage};
use cache::Evictor;
use reuse::Padding;

/// Cleaning a victim gains at least a twenty-third of a segment, so this many steps must free a
/// whole segment.
const PATIENCE: u32 = 64;
/// How long after a stuck task or a refused write the planner forgets what it has tried.
const SETBACK_MS: u64 = 2000;

/// Snapshots may take a store this part beyond its capacity, which is half of the room that keeps
/// cleaning affordable. Up to there, writers only get slower.
const HELD_EXCESS_PART: u64 = 32;
/// Snapshots may hold this part of a cache, which evicts that much more for them.
const HELD_CACHE_PART: u64 = 4;

pub(super) enum Step {
    Stop,
    /// Wait for the writes in flight, since they may change the usage table.
    Settle,
    /// Free these dead segments.
    Release(Vec<SegmentId>),
    Checkpoint,
    /// Empty the segment, and others like it on the other devices.
    Clean(SegmentId),
    /// Empty only this segment, for the sake of [`reuse`].
    Reuse(SegmentId),
    Evict(SegmentId, Eviction),
    /// Drop the segment's expired and cleared records from the index.
    Sweep(SegmentId),
    /// Drop chunks that no head holds.
    Reap {
        despite_readers: bool,
    },
    /// Move values that ranges read together next to each other.
    Cluster,
    /// The write that was waiting has been refused.
    Refused,
    /// A snapshot that held back too much has been ended.
    EndedSnapshot,
    /// The entries that were kept for a peer may now be cleaned.
    GaveUpEntries,
}

/// A piece of the cleaner's work that can get stuck, and is then skipped for a while.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Task {
    Segment(SegmentId),
    Reaping,
}

/// Counts the steps taken without progress. `since` is a value that changes with any progress.
#[derive(Default)]
struct Effort<T> {
    since: T,
    steps: u32,
}

impl<T: PartialEq> Effort<T> {
    fn steps_since(&mut self, mark: T) -> &mut u32 {
        if self.since != mark {
            *self = Self { since: mark, steps: 0 };
        }
        &mut self.steps
    }
}

#[derive(Default)]
pub(super) struct Planner {
    /// The steps taken for waiting writes since a user's write was last logged.
    urgent: Effort<Sequence>,
    /// The steps taken in the background since users' writes last opened a segment, or clustering
    /// last filled one.
    background: Effort<(Sequence, u64)>,
    /// The tasks that got stuck when they were last tried. `fault` is the device's error, if there
    /// was one.
    skipped: BTreeSet<Task>,
    fault: Option<Error>,
    /// When the efforts, the skipped tasks and the fault are forgotten.
    retry_at_ms: Option<u64>,
    now_ms: u64,
    /// Whether the last background step dropped cleared records or orphaned chunks.
    has_discarded: bool,
    last_segment: SegmentId,
    /// A write is waiting for space, so no entry is kept for peers until a user's write follows this number.
    gives_up_entries_at: Option<Sequence>,
    evictor: Evictor,
    padding: Padding,
}

/// How many more free segments are needed so that writers find one on whichever device is least
/// loaded.
fn for_spreading(log: &Log) -> i64 {
    let geometry = log.usage_table().geometry();
    (4 * (geometry.spread.devices - 1)).min(geometry.segment_count / 16).into()
}

/// The most that a store's keys and the records that are held back may take together.
fn crowded_bytes(log: &Log) -> u64 {
    let usable_bytes = log.usage_table().geometry().usable_bytes();
    usable_bytes + usable_bytes / HELD_EXCESS_PART
}

/// Whether snapshots that hold `held_bytes` have to give some up.
fn holds_too_much(log: &Log, held_bytes: u64) -> bool {
    let usable_bytes = log.usage_table().geometry().usable_bytes();
    match log.volume().budget.is_cache() {
        true => held_bytes > usable_bytes / HELD_CACHE_PART,
        false => {
            let is_crowded = log.accounts().used_bytes() + held_bytes > crowded_bytes(log);
            held_bytes > 0 && is_crowded && log.need() == Some(Shortage::Segments)
        }
    }
}

impl Planner {
    /// The cleaner's next step. `None` if there is nothing to do before the log's next event.
    pub(super) fn next(&mut self, log: &mut Log, awaits_checkpoint: bool) -> Option<Step> {
        if log.has_no_requests_left() || log.health().check_health().is_err() {
            return Some(Step::Stop);
        }
        let now_ms = log.seal().time_ms;
        if self.retry_at_ms.is_some_and(|retry_at_ms| retry_at_ms <= now_ms) {
            self.forget_efforts();
        }
        self.now_ms = now_ms;
        let held = log.snapshots().held_bytes();
        let held_bytes = held.values().copied().map(u64::from).sum();
        if holds_too_much(log, held_bytes) && log.snapshots().end_for_space() {
            return Some(Step::EndedSnapshot);
        }
        log.note_held(held);
        if log.is_replica() {
            let free_bytes =
                crowded_bytes(log).saturating_sub(log.accounts().used_bytes() + held_bytes);
            log.retain(self.retained_from(log), free_bytes / 2);
        }
        if !log.volume().budget.is_cache() {
            return self.choose(log, awaits_checkpoint);
        }
        self.evictor.observe(log, now_ms);
        self.choose(log, awaits_checkpoint).inspect(|step| self.evictor.begin(step))
    }

    /// The number from which entries are kept for peers.
    fn retained_from(&self, log: &Log) -> Option<Sequence> {
        let last_write = log.accounts().last_user_write();
        log.needed_from().filter(|_| self.gives_up_entries_at != Some(last_write))
    }

    fn forget_efforts(&mut self) {
        let (evictor, gives_up_entries_at) =
            (std::mem::take(&mut self.evictor), self.gives_up_entries_at);
        *self = Self { evictor, gives_up_entries_at, ..Self::default() };
        self.evictor.forgive();
    }

    fn choose(&mut self, log: &mut Log, awaits_checkpoint: bool) -> Option<Step> {
        let (dead, now_ms) = (log.space().dead(log.usage_table()), self.expired_by_ms(log));
        if !dead.is_empty() {
            return Some(Step::Release(dead));
        }
        // The number of keys, and so the spare segments, can change while a write waits.
        log.recheck_waiters();
        // The segment that is being discarded may be all that the waiting write lacks.
        if log.need().is_some() && log.space().is_lending() {
            return None;
        }
        if log.volume().budget.is_cache() && log.need() != Some(Shortage::Quota) {
            return self.in_cache(log, awaits_checkpoint);
        }
        let Some(need) = log.need() else {
            return if awaits_checkpoint { None } else { self.in_background(log) };
        };
        if !log.is_settled_for_need() {
            return Some(Step::Settle);
        }
        let expired = |pools: u64| {
            let is_due =
                |row: &SegmentUsage| row.earliest_expiry_ms <= now_ms && row.pools & pools != 0;
            self.expiring(log, is_due).map(Step::Sweep)
        };
        let relief = match need {
            Shortage::Segments => None,
            Shortage::Quota => expired(log.needy_pool_bits()),
            _ => self.discarded(log).or_else(|| expired(!0)).or_else(|| self.reaping(log, true)),
        };
        let step = match relief {
            None if need != Shortage::Segments => None,
            Some(step) if log.accounts().has_room_to_sweep() => Some(step),
            _ if log.volume().budget.is_cache() => return self.in_cache(log, awaits_checkpoint),
            _ if awaits_checkpoint => return None,
            _ => self.make_room(log),
        };
        Some(step.unwrap_or_else(|| self.refuse(log, need)))
    }

    fn refuse(&mut self, log: &mut Log, need: Shortage) -> Step {
        // Any shortage may be for want of a segment to sweep into.
        let may_help = need == Shortage::Segments || !log.accounts().has_room_to_sweep();
        if may_help && self.retained_from(log).is_some() {
            self.gives_up_entries_at = Some(log.accounts().last_user_write());
            self.forget_efforts();
            return Step::GaveUpEntries;
        }
        if may_help && log.snapshots().end_for_space() {
            self.forget_efforts();
            return Step::EndedSnapshot;
        }
        self.retry_at_ms.get_or_insert(self.now_ms + SETBACK_MS);
        let is_evictable = log.volume().budget.is_cache() && need != Shortage::Quota;
        let is_to_blame = need == Shortage::Segments || is_evictable || !self.skipped.is_empty();
        log.refuse_for_space(self.fault.clone().filter(|_| is_to_blame));
        Step::Refused
    }

    pub(super) fn note(&mut self, task: Task, ending: Ending) {
        if let Task::Segment(segment) = task {
            self.last_segment = segment;
        }
        match ending {
            Ending::Done | Ending::Interrupted => return,
            Ending::Stuck => {}
            Ending::Unreadable(error) => self.fault = Some(error),
        }
        self.skipped.insert(task);
        self.retry_at_ms.get_or_insert(self.now_ms + SETBACK_MS);
    }

    /// The segments to clean together: `victim`, and the best segment of each other device if that
    /// is about as good, so that all devices are read at once. The reserve of free segments has
    /// room for all of their live records.
    pub(super) fn with_companions(&self, log: &Log, victim: SegmentId) -> Vec<SegmentId> {
        let (usage_table, space, geometry) =
            (log.usage_table(), log.space(), log.usage_table().geometry());
        if geometry.spread.devices == 1 || space.spare(log.checkpoint_bytes()) < 1 {
            return vec![victim];
        }
        let (whole, live_bytes) =
            (geometry.segment_capacity(), |one| space.occupied_bytes(usage_table, one));
        let most = (live_bytes(victim) + whole / 8).min(whole - whole / 16);
        let mut best: Vec<Option<SegmentId>> = vec![None; geometry.spread.devices as usize];
        for one in space.closed(usage_table).filter(|&one| live_bytes(one) <= most) {
            let place = &mut best[space.device_of(one)];
            if !space.is_in_tail(usage_table, one)
                && !self.skips(one)
                && place.is_none_or(|other| live_bytes(one) < live_bytes(other))
            {
                *place = Some(one);
            }
        }
        best[space.device_of(victim)] = Some(victim);
        reached("several devices are cleaned at once", || best.iter().flatten().count() > 1);
        best.into_iter().flatten().collect()
    }

    /// The time up to which expired keys may be dropped.
    fn expired_by_ms(&self, log: &Log) -> u64 {
        self.now_ms.min(log.volume().clock.reclaim_limit_ms())
    }

    fn skips(&self, segment: SegmentId) -> bool {
        self.skipped.contains(&Task::Segment(segment))
    }

    /// The next step that drops orphaned chunks or cleared records, which still count as live.
    fn discarded(&self, log: &Log) -> Option<Step> {
        self.reaping(log, false).or_else(|| {
            let rows =
                log.usage_table().geometry().segments().zip(log.usage_table().segments().iter());
            let cleared = rows.filter(|&(segment, row)| {
                row.records > 0 && row.cleared.0 != 0 && !self.skips(segment)
            });
            // Segments are swept round-robin, so that frequent clears starve none.
            let next = cleared
                .map(|(segment, _)| segment)
                .min_by_key(|&segment| segment <= self.last_segment);
            next.map(Step::Sweep)
        })
    }

    fn reaping(&self, log: &Log, despite_readers: bool) -> Option<Step> {
        let first = log.reapable(despite_readers).next();
        first
            .filter(|_| !self.skipped.contains(&Task::Reaping))
            .map(|_| Step::Reap { despite_readers })
    }

    fn make_room(&mut self, log: &Log) -> Option<Step> {
        let victim =
            choose_victim(log.usage_table(), log.space(), true, |segment| !self.skips(segment));
        let steps = self.urgent.steps_since(log.accounts().last_user_write());
        *steps = steps.saturating_add(1);
        // The last resort is a checkpoint, which frees the segments that deletes have filled.
        let (step, spent) = match victim {
            _ if *steps > PATIENCE => return None,
            Victim::Segment(segment) if *steps < PATIENCE => (Step::Clean(segment), *steps),
            Victim::Checkpoint => (Step::Checkpoint, *steps),
            _ if log.usage_table().last() > log.space().cut() => (Step::Checkpoint, *steps),
            // The skipped segments may be readable by now.
            _ if !self.skipped.is_empty() => {
                self.skipped.clear();
                (Step::Settle, *steps + PATIENCE / 8)
            }
            _ => return None,
        };
        *steps = spent;
        Some(step)
    }

    fn in_background(&mut self, log: &Log) -> Option<Step> {
        // Sweeping and reaping take turns with cleaning, which a large pool's sweep would otherwise
        // hold up.
        let discarded = self.discarded(log).filter(|_| log.accounts().has_room_to_sweep());
        self.has_discarded = discarded.is_some() && !self.has_discarded;
        if self.has_discarded {
            return discarded;
        }
        let geometry = log.usage_table().geometry();
        let spare = log.space().spare(log.checkpoint_bytes()) - SpacePriority::Put as i64;
        let hot = log.usage_table().cursors().iter().step_by(2).flatten();
        let hot = hot.map(|at| log.usage_table().segment(at.segment).generation).max();
        let skipped = &self.skipped;
        let orders = &log.volume().orders;
        // Clustering leaves garbage as users' writes do, so it too makes further cleaning worthwhile.
        let clustered =
            if orders.is_empty() { 0 } else { log.volume().counters.total(Count::ClusteredBytes) };
        let steps = self
            .background
            .steps_since((hot.unwrap_or_default(), clustered / u64::from(geometry.segment_bytes)));
        let wanted = i64::from(geometry.segment_count / 128).clamp(2, 16) + for_spreading(log);
        if spare <= wanted && *steps < PATIENCE {
            // A segment that gives back little is worth its cost only to a write that waits.
            let worthwhile = geometry.segment_capacity() - geometry.segment_capacity() / 16;
            let eligible = |segment: SegmentId| {
                log.space().occupied_bytes(log.usage_table(), segment) <= worthwhile
                    && !skipped.contains(&Task::Segment(segment))
            };
            let step = match choose_victim(log.usage_table(), log.space(), spare < 0, eligible) {
                Victim::Segment(segment) => Some(Step::Clean(segment)),
                Victim::Checkpoint => Some(Step::Checkpoint),
                Victim::None => None,
            };
            if step.is_some() {
                *steps += 1;
                return step;
            }
        }
        let sweep = || self.ripe(log).filter(|_| log.accounts().has_room_to_sweep());
        let has_scattered = || !orders.is_empty() && orders.lock().has_scattered();
        let cluster = || (has_scattered() && has_room_to_cluster(log)).then_some(Step::Cluster);
        discarded
            .or_else(sweep)
            .or_else(|| self.reuse(log).filter(|_| spare > wanted))
            .or_else(cluster)
    }

    /// The sweep of a segment in which every record with an expiry has expired, if there is one.
    fn ripe(&self, log: &Log) -> Option<Step> {
        // One sweep then drops all of a segment's expiring records. An open segment may still get
        // more, so it is left out.
        let generation = |end: Location| log.usage_table().segment(end.segment).generation;
        let open: Vec<_> = log.usage_table().open_ends().map(generation).collect();
        let is_ripe = |row: &SegmentUsage| {
            row.latest_expiry_ms <= self.expired_by_ms(log) && !open.contains(&row.generation)
        };
        self.expiring(log, is_ripe).map(Step::Sweep)
    }

    /// Among the segments that have expiring records and that `is_due` accepts, the segment whose
    /// last expiry comes first.
    fn expiring(&self, log: &Log, is_due: impl Fn(&SegmentUsage) -> bool) -> Option<SegmentId> {
        let rows = log.usage_table().geometry().segments().zip(log.usage_table().segments().iter());
        rows.filter(|(segment, row)| {
            row.records > 0 && row.earliest_expiry_ms != 0 && is_due(row) && !self.skips(*segment)
        })
        .min_by_key(|(_, row)| row.latest_expiry_ms)
        .map(|(segment, _)| segment)
    }
}
