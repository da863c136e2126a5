//! What a cache's cleaner does next. Under low pressure it copies what is live out of segments with
//! much garbage, and otherwise evicts from the oldest, sparing what was read. Under high pressure it
//! drops the least recently used segment whole.

use std::collections::BTreeMap;

use udepot_log::record::RemovedEntry;
use udepot_log::{SegmentId, Sequence, SpacePriority, Victim, choose_victim};

use super::pressure::{Gauge, LIVE_SHARES, Watermarks};
use super::{Effort, Eviction, PATIENCE, Planner, Step, Task, for_spreading};
use crate::Shortage;
use crate::log::Log;
use crate::trace::reached;
use crate::volume::{Count, Recency};

/// A write that has waited for this many steps makes the pressure high.
const GENTLE_STEPS: u32 = 4;
/// An eviction *rescues* records that were read, by copying them. Each eviction earns credit for
/// rescuing half a segment, so rescues at most double the writes. This many segments of credit can
/// be saved up.
const MOST_CREDIT_SEGMENTS: u64 = 4;
/// At its limit of keys, a cache keeps room for one more key in this many.
const SPARE_KEYS: u64 = 64;

const WHOLE: Eviction = Eviction { rescue_bytes: 0, keys: u64::MAX, moves_chunks: false };

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Doing {
    #[default]
    Other,
    Cleaning,
    Evicting,
    Releasing,
}

#[derive(Default)]
pub(super) struct Evictor {
    gauge: Gauge,
    credit_bytes: u64,
    doing: Doing,
    /// When each segment was last evicted from. A segment that keeps its chunks thus becomes the
    /// last candidate.
    visits: BTreeMap<SegmentId, Sequence>,
    /// At the last call of `observe`: the time, the bytes that users had written, the padding among
    /// those, and the bytes that the cleaner had moved.
    seen: Option<[u64; 4]>,
    /// The steps taken since the number of keys last changed, or a user last wrote.
    fruitless: Effort<(Sequence, u64)>,
}

impl Evictor {
    pub(super) fn observe(&mut self, log: &Log, now_ms: u64) {
        let [user_bytes, padding_bytes] = log.user_bytes();
        let now =
            [now_ms, user_bytes, padding_bytes, log.volume().counters.total(Count::RelocatedBytes)];
        let before = self.seen.replace(now).unwrap_or(now);
        let [elapsed_ms, written, padding, moved] =
            [0, 1, 2, 3].map(|part| now[part] - before[part]);
        let segment_bytes = u64::from(log.volume().geometry.segment_bytes);
        self.gauge.note_writes(
            [written, padding].map(|bytes| bytes as f64 / segment_bytes as f64),
            elapsed_ms as f64,
        );
        let doing = std::mem::take(&mut self.doing);
        if doing != Doing::Other {
            self.gauge.note_work(elapsed_ms as f64, doing != Doing::Releasing);
        }
        if doing == Doing::Evicting {
            let credit = (self.credit_bytes + segment_bytes / 2).saturating_sub(moved);
            self.credit_bytes = credit.min(MOST_CREDIT_SEGMENTS * segment_bytes);
        }
    }

    pub(super) fn begin(&mut self, step: &Step) {
        self.doing = match step {
            Step::Clean(_) => Doing::Cleaning,
            Step::Evict(..) => Doing::Evicting,
            Step::Release(_) => Doing::Releasing,
            _ => Doing::Other,
        };
    }

    pub(super) fn forgive(&mut self) {
        self.fruitless = Effort::default();
    }

    fn watermarks(&self, log: &Log) -> Watermarks {
        let segments = log.usage_table().geometry().segment_count;
        let marks = self.gauge.watermarks(segments);
        let fixed = log.volume().budget.allowance.reserve_percent.map(|percent| {
            i64::from(segments) * i64::from(percent) / 100 - SpacePriority::Cached as i64
        });
        Watermarks { high: fixed.unwrap_or(marks.high + for_spreading(log)), ..marks }
    }
}

/// What the cache lacks, and how urgently.
#[derive(Clone, Copy)]
struct Pressure {
    /// Free segments beyond the reserve.
    spare: i64,
    lacks_segments: bool,
    excess_keys: u64,
    /// Whether the cleaner has fallen behind.
    is_pressed: bool,
    awaits_checkpoint: bool,
}

fn recency(log: &Log) -> &Recency {
    log.volume().recency.as_ref().expect("it is a cache")
}

impl Planner {
    pub(super) fn in_cache(&mut self, log: &mut Log, awaits_checkpoint: bool) -> Option<Step> {
        let pressure = self.pressure(log, awaits_checkpoint);
        let sweep = || self.discarded(log).or_else(|| self.ripe(log));
        if !pressure.is_pressed
            && log.accounts().has_room_to_sweep()
            && let Some(step) = sweep()
        {
            self.urgent.steps += u32::from(log.need().is_some());
            return Some(step);
        }
        // Opening a cache evicts nothing: only users' writes do, or any write that lacks room.
        // `PutBytes` counts users' puts and deletes, and not the writes that fold an order.
        let put_bytes = log.volume().counters.total(Count::PutBytes);
        let is_unwritten = put_bytes == 0 && log.need().is_none();
        if is_unwritten || !pressure.lacks_segments && pressure.excess_keys == 0 {
            return None;
        }
        // The cleaner gets enough steps to visit every segment twice, in search of a large value's
        // head.
        let patience = PATIENCE + 2 * log.usage_table().geometry().segment_count;
        let progress = (log.accounts().last_user_write(), log.usage().keys);
        let is_hopeful = *self.evictor.fruitless.steps_since(progress) < patience;
        let step = match is_hopeful.then(|| self.relieve(log, pressure)).flatten() {
            Some(Step::Checkpoint) if awaits_checkpoint => return None,
            None if log.need().is_some() && !log.is_settled_for_need() => {
                return Some(Step::Settle);
            }
            None => return log.need().map(|need| self.refuse(log, need)),
            Some(step) => step,
        };
        self.evictor.fruitless.steps += 1;
        self.urgent.steps += u32::from(log.need().is_some());
        // Evictions of a few keys stay with one segment for as long as it yields keys.
        if let Step::Evict(segment, Eviction { keys, .. }) = step
            && (keys == u64::MAX || self.evictor.fruitless.steps > 1)
        {
            reached("a cache drops a segment whole", || pressure.is_pressed && keys == u64::MAX);
            self.evictor.visits.insert(segment, log.draw());
        }
        Some(step)
    }

    fn pressure(&mut self, log: &Log, awaits_checkpoint: bool) -> Pressure {
        let Watermarks { low, high } = self.evictor.watermarks(log);
        let spare = log.space().spare(log.checkpoint_bytes()) - SpacePriority::Cached as i64;
        let max_keys = log.usage_table().geometry().max_keys.min(log.volume().max_keys());
        let wants_keys = matches!(log.need(), Some(Shortage::Keys | Shortage::Memory));
        let margin = max_keys / SPARE_KEYS;
        let is_crowded = wants_keys || log.usage().keys + margin > max_keys;
        let waited = *self.urgent.steps_since(log.accounts().last_user_write());
        Pressure {
            spare,
            lacks_segments: spare < high || log.need().is_some() && !wants_keys,
            excess_keys: if is_crowded { margin + 1 } else { 0 },
            is_pressed: spare < low || log.need().is_some() && waited >= GENTLE_STEPS,
            awaits_checkpoint,
        }
    }

    fn relieve(&mut self, log: &Log, pressure: Pressure) -> Option<Step> {
        let is_waited_for = log.need().is_some();
        // Orphaned chunks may be all that is left to free, and a read that failed may succeed now.
        if is_waited_for && self.evictor.fruitless.steps % GENTLE_STEPS == GENTLE_STEPS - 1 {
            self.skipped.remove(&Task::Reaping);
        }
        if let Some(step) = self.reaping(log, is_waited_for && self.urgent.steps >= GENTLE_STEPS) {
            return Some(step);
        }
        // Once the reserve is in use, the step must be sure to free a segment. The same holds when
        // two rounds have found nothing but the chunks of values that are being written.
        let is_all_chunks =
            self.evictor.fruitless.steps > 2 * log.usage_table().geometry().segment_count;
        if pressure.spare < 0 || is_all_chunks && log.need() == Some(Shortage::Segments) {
            match choose_victim(log.usage_table(), log.space(), true, |segment| {
                !self.skips(segment)
            }) {
                Victim::Segment(segment) => {
                    return Some(Step::Evict(segment, Eviction { moves_chunks: true, ..WHOLE }));
                }
                Victim::Checkpoint if !pressure.awaits_checkpoint || pressure.spare < -1 => {
                    return Some(Step::Checkpoint);
                }
                _ => {}
            }
        }
        // Room for keys comes before room for segments, unless no segment is spare.
        let wants_segment =
            pressure.lacks_segments && (pressure.excess_keys == 0 || pressure.spare <= 0);
        if wants_segment && let Some(step) = self.compaction(log, pressure) {
            return Some(step);
        }
        let may_free = |&segment: &SegmentId| {
            !wants_segment || !log.space().is_in_tail(log.usage_table(), segment)
        };
        let has_records = |&segment: &SegmentId| {
            log.space().is_occupied(log.usage_table(), segment) && !self.skips(segment)
        };
        let coldness = |&segment: &SegmentId| {
            let (row, recency) = (log.usage_table().segment(segment), recency(log));
            let since =
                row.last_commit.max(self.evictor.visits.get(&segment).copied().unwrap_or_default());
            // While reads can be spared one by one, a single hot key need not keep a whole segment.
            match pressure.is_pressed {
                true => (
                    since.max(recency.last_read(segment)),
                    recency.records_read(segment) > row.records / 2,
                    since,
                ),
                false => (since, false, since),
            }
        };
        let closed = log
            .space()
            .closed(log.usage_table())
            .filter(may_free)
            .filter(has_records)
            .min_by_key(coldness);
        let open = log
            .usage_table()
            .open_ends()
            .map(|at| at.segment)
            .filter(has_records)
            .min_by_key(coldness);
        let is_in_tail = |segment| log.space().is_in_tail(log.usage_table(), segment);
        let has_tail = wants_segment && log.space().closed(log.usage_table()).any(is_in_tail);
        // When a round of the closed segments has freed nothing, the open segments are candidates
        // too.
        let is_barren = self.evictor.fruitless.steps > log.usage_table().geometry().segment_count;
        let open =
            open.filter(|open| closed.is_none_or(|closed| coldness(open) < coldness(&closed)));
        let segment = match (closed, open) {
            (Some(segment), _) if !is_barren => segment,
            _ if has_tail => return Some(Step::Checkpoint),
            (_, Some(segment)) if is_waited_for || !wants_segment => {
                return Some(Step::Evict(
                    segment,
                    self.eviction(log, segment, Pressure { is_pressed: true, ..pressure }, false),
                ));
            }
            (Some(segment), _) => segment,
            // The skipped segments may be readable by now.
            _ if is_waited_for && !self.skipped.is_empty() => {
                self.skipped.clear();
                self.evictor.fruitless.steps += PATIENCE / 8;
                return Some(Step::Settle);
            }
            _ => return None,
        };
        Some(Step::Evict(segment, self.eviction(log, segment, pressure, wants_segment)))
    }

    fn eviction(
        &self,
        log: &Log,
        segment: SegmentId,
        pressure: Pressure,
        wants_segment: bool,
    ) -> Eviction {
        reached("a cache evicts for its limit of keys", || {
            !wants_segment && pressure.excess_keys > 0
        });
        let keys = if wants_segment || pressure.excess_keys == 0 {
            u64::MAX
        } else {
            pressure.excess_keys
        };
        // A record's read mark does not say when it was read. If nothing in the segment was read
        // while half of all segments were rewritten, all of its marks are old.
        let (rows, last_read) = (log.usage_table().segments(), recency(log).last_read(segment));
        let is_forsaken =
            rows.iter().filter(|row| row.generation > last_read).count() > rows.len() / 2;
        if pressure.is_pressed || wants_segment && is_forsaken {
            return Eviction { keys, ..WHOLE };
        }
        // The rescued records and the removal list of the others must fit one segment.
        let (geometry, records) =
            (log.usage_table().geometry(), log.usage_table().segment(segment).records as usize);
        let room =
            (geometry.segment_capacity() as usize).saturating_sub(records * RemovedEntry::BYTES);
        let credit = self.evictor.credit_bytes as usize + geometry.segment_bytes as usize / 2;
        Eviction { rescue_bytes: room.min(credit), keys, ..WHOLE }
    }

    /// A step that gains space and loses no key, if there is one that is worth its writes.
    fn compaction(&self, log: &Log, pressure: Pressure) -> Option<Step> {
        let (usage_table, geometry) = (log.usage_table(), log.usage_table().geometry());
        // A cache that is half empty has cheap victims, however busy it is.
        let is_roomy = log.accounts().used_bytes()
            < geometry.device_bytes().min(2 * geometry.usable_bytes()) / 2;
        let whole = geometry.segment_capacity();
        let share = match (is_roomy, pressure.is_pressed) {
            (true, _) => LIVE_SHARES[1],
            (false, true) => LIVE_SHARES[0],
            (false, false) => self.evictor.gauge.live_share(),
        };
        let most = (share * f64::from(whole)) as u32;
        let live_bytes = |segment: SegmentId| log.space().occupied_bytes(usage_table, segment);
        let cheap = || {
            log.space()
                .closed(usage_table)
                .filter(|&segment| live_bytes(segment) <= most && !self.skips(segment))
        };
        let is_in_tail = |&segment: &SegmentId| log.space().is_in_tail(usage_table, segment);
        if let Some(segment) = cheap()
            .filter(|segment| !is_in_tail(segment))
            .min_by_key(|&segment| live_bytes(segment))
        {
            reached("a cache copies in place of evicting", || true);
            return Some(Step::Clean(segment));
        }
        let gain: u64 =
            cheap().filter(is_in_tail).map(|segment| u64::from(whole - live_bytes(segment))).sum();
        let cost = u64::from(geometry.checkpoint_segments(log.checkpoint_bytes()));
        let is_worthwhile = gain > if is_roomy { 0 } else { 2 * cost * u64::from(whole) };
        // Writers cannot afford to wait for a long checkpoint.
        let is_in_time = !pressure.awaits_checkpoint
            || is_roomy
            || !pressure.is_pressed && (log.need().is_none() || cost <= 2);
        (is_worthwhile && is_in_time).then_some(Step::Checkpoint)
    }
}
