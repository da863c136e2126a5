//! The commits in flight, from the reservation of their first group until they are retired.
//!
//! A commit is *deferred* if all of its groups [are](GroupSummary::defer), and otherwise *prompt*.

use std::collections::VecDeque;
use std::sync::Arc;

use udepot_log::commit::Commit;
use udepot_log::seal::Seal;
use udepot_log::{Geometry, SegmentId, Sequence, Stream, UsageDelta, earlier_expiry};

use super::jobs::JobBoard;
use super::notifier::WaitingRunners;
use super::{FilledGroup, GroupSummary, Job, Notifier, Outcome, Reply, Slot};
use crate::Result;
use crate::pending::Staged;
use crate::trace::reached;

/// Only so many of the oldest commits are looked at for applying, which bounds the time under the lock.
const MAX_PARALLEL_APPLIES: usize = 128;

/// How far a stage of the log has come.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    pub(super) sequence: Sequence,
    /// The latest of the store's times that was logged.
    pub(super) time_ms: u64,
    /// The bytes of all commits up to here, from the cut of the checkpoint that was loaded.
    pub(super) bytes: u64,
}

impl Mark {
    pub(super) fn advance_to(&mut self, other: Self) {
        self.sequence = self.sequence.max(other.sequence);
        self.time_ms = self.time_ms.max(other.time_ms);
        self.bytes = self.bytes.max(other.bytes);
    }
}

/// A commit's groups. They go with each of the commit's jobs, and come back with its result.
#[derive(Default)]
pub(crate) struct Contents(Vec<FilledGroup>);

impl Contents {
    /// Groups are filled in any order, and kept in the log's.
    fn insert(&mut self, mut group: FilledGroup) {
        let before = self.0.iter().rposition(|other| other.slot.first < group.slot.first);
        if !before.is_some_and(|before| self.0[before].absorb(&mut group)) {
            // Most commits have one group, and a vector would start with room for four.
            self.0.reserve_exact(self.0.is_empty().into());
            self.0.insert(before.map_or(0, |before| before + 1), group);
        }
    }

    pub(crate) fn groups(&mut self) -> &mut [FilledGroup] {
        &mut self.0
    }

    pub(crate) fn pieces(&self) -> impl Iterator<Item = &Staged> + Clone {
        self.0.iter().flat_map(|group| &group.pieces)
    }

    pub(super) fn deltas(&self) -> impl Iterator<Item = &UsageDelta> {
        self.0.iter().map(|group| &group.delta)
    }

    pub(super) fn take_replies(&mut self) -> impl Iterator<Item = (Reply, Result<Outcome>)> {
        self.0.iter_mut().flat_map(|group| group.replies.drain(..))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// The commit is open, has an unfilled slot, or waits for the one before it in its zone.
    Gathering,
    Writing,
    Written,
    Applying,
    InIndex,
}

pub(super) struct InFlight {
    pub(super) commit: Commit,
    pub(super) contents: Contents,
    /// Replies that wait for the commit, and belong to none of its groups.
    pub(super) other_replies: Vec<(Reply, Result<Outcome>)>,
    phase: Phase,
    unfilled: usize,
    changes: u64,
    order_bytes: u64,
    /// As [`GroupSummary::first_expiry_ms`].
    first_expiry_ms: u64,
    /// The commit is applied only once the log is applied up to here.
    after: Sequence,
    has_batch: bool,
    is_prompt: bool,
    runners: WaitingRunners,
    /// The segment that the commit's lane had before.
    leaves: Option<SegmentId>,
    /// The log's count of bytes, with this commit.
    end_bytes: u64,
}

struct Open {
    in_flight: InFlight,
    /// The most bytes that the commit may have.
    limit: usize,
    was_passed_over: bool,
}

pub(super) struct Commits {
    geometry: Geometry,
    open: Option<Open>,
    /// In the log's order.
    closed: VecDeque<InFlight>,
    /// The number of the last record that has a slot.
    last: Sequence,
    closed_bytes: u64,
    /// All commits up to here are written.
    written: Mark,
    /// The latest time in a seal that is written.
    sealed_ms: u64,
    /// The end of the last prompt commit that is closed.
    closed_prompt: Sequence,
    /// The ends of the last prompt and of the last deferred commit up to `written`.
    written_prompt: Sequence,
    written_deferred: Sequence,
    /// The end of the latest commit that was offered for applying.
    last_offered: Sequence,
    pending_changes: u64,
    pending_order_bytes: u64,
}

impl Commits {
    pub(super) fn new(geometry: Geometry, start: Mark) -> Self {
        Self {
            geometry,
            open: None,
            closed: VecDeque::new(),
            last: start.sequence,
            closed_bytes: start.bytes,
            written: start,
            sealed_ms: 0,
            closed_prompt: start.sequence,
            written_prompt: start.sequence,
            written_deferred: start.sequence,
            last_offered: start.sequence,
            pending_changes: 0,
            pending_order_bytes: 0,
        }
    }

    pub(super) fn last(&self) -> Sequence {
        self.last
    }

    /// All that a flush would make durable: commits and seals.
    pub(super) fn written(&self) -> Mark {
        Mark { time_ms: self.written.time_ms.max(self.sealed_ms), ..self.written }
    }

    /// As [`written`](Self::written), without the seals.
    pub(super) fn written_commits(&self) -> Mark {
        self.written
    }

    pub(super) fn closed_prompt(&self) -> Sequence {
        self.closed_prompt
    }

    pub(super) fn written_prompt(&self) -> Sequence {
        self.written_prompt
    }

    pub(super) fn written_deferred(&self) -> Sequence {
        self.written_deferred
    }

    pub(super) fn last_offered(&self) -> Sequence {
        self.last_offered
    }

    pub(super) fn closed_count(&self) -> usize {
        self.closed.len()
    }

    pub(super) fn closed_bytes(&self) -> u64 {
        self.closed_bytes
    }

    /// The changes of all commits in flight.
    pub(super) fn pending_changes(&self) -> u64 {
        self.pending_changes
    }

    /// The most that the commits in flight add to the orders' deltas.
    pub(super) fn pending_order_bytes(&self) -> u64 {
        self.pending_order_bytes
    }

    /// The end of the last commit in flight that found a key present which has expired by `now_ms`.
    pub(super) fn last_ahead_of_expiry(&self, now_ms: u64) -> Option<Sequence> {
        let mut all = self.closed.iter().chain(self.open.as_ref().map(|open| &open.in_flight));
        all.rfind(|one| (1..=now_ms).contains(&one.first_expiry_ms)).map(|one| one.commit.last)
    }

    /// The header of the open commit, so far.
    pub(super) fn open(&self) -> Option<&Commit> {
        self.open.as_ref().map(|open| &open.in_flight.commit)
    }

    /// How many more bytes the open commit takes, if it is in `stream`.
    pub(super) fn open_room(&self, stream: Stream) -> Option<usize> {
        let Open { in_flight: InFlight { commit, .. }, limit, .. } = self.open.as_ref()?;
        (commit.stream == stream).then(|| limit - commit.bytes as usize)
    }

    /// Whether it is the end of its segment that limits the open commit.
    pub(super) fn open_ends_segment(&self) -> bool {
        let end = |open: &Open| open.in_flight.commit.at.offset + open.limit as u32;
        self.open.as_ref().is_some_and(|open| end(open) == self.geometry.segment_bytes)
    }

    pub(super) fn open_runners(&self) -> Option<&WaitingRunners> {
        self.open.as_ref().map(|open| &open.in_flight.runners)
    }

    /// Whether the thread that would write the open commit has no other commit in flight.
    pub(super) fn is_open_runner_idle(&self) -> bool {
        let is_idle =
            |runner| !self.closed.iter().rev().any(|other| other.runners.contains(runner));
        self.open_runners().and_then(WaitingRunners::latest).is_some_and(is_idle)
    }

    /// Whether the open commit may wait a turn for more writes. It may do so once.
    pub(super) fn pass_over_open(&mut self) -> bool {
        self.open.as_mut().is_some_and(|open| !std::mem::replace(&mut open.was_passed_over, true))
    }

    /// The waiting runners of the latest prompt commit that is written, and not durable by `durable`.
    pub(super) fn runners_of_written(&self, durable: Sequence) -> Option<&WaitingRunners> {
        let range = self.position(Sequence(durable.0 + 1))
            ..self.position(Sequence(self.written.sequence.0 + 1));
        let prompt = self.closed.range(range).filter(|one| one.is_prompt);
        prompt.map(|one| &one.runners).rfind(|runners| runners.latest().is_some())
    }

    /// Opens a commit whose first group has `group_bytes`.
    pub(super) fn begin(&mut self, commit: Commit, group_bytes: usize) {
        let limit = self.geometry.to_units(commit.bytes as usize + group_bytes);
        let limit = limit.max(self.geometry.usual_commit_bytes());
        let limit = limit.min((self.geometry.segment_bytes - commit.at.offset) as usize);
        let in_flight = InFlight {
            commit,
            contents: Contents::default(),
            other_replies: Vec::new(),
            phase: Phase::Gathering,
            unfilled: 0,
            changes: 0,
            order_bytes: 0,
            first_expiry_ms: 0,
            after: Sequence(0),
            has_batch: false,
            is_prompt: false,
            runners: WaitingRunners::default(),
            leaves: None,
            end_bytes: 0,
        };
        self.open = Some(Open { in_flight, limit, was_passed_over: false });
    }

    /// Gives `group` a slot in the open commit. No reader may see the group before the change to
    /// pools numbered `last_pool_change`, which any caller may have made before it.
    pub(super) fn append(
        &mut self,
        group: &GroupSummary,
        first: Sequence,
        last_pool_change: Sequence,
    ) -> Slot {
        let open = &mut self.open.as_mut().expect("a commit is open").in_flight;
        let commit = &mut open.commit;
        let at = commit.at.plus(commit.bytes as usize);
        self.last = Sequence(first.0 + group.records() - 1);
        (commit.bytes, commit.last) = (commit.bytes + group.bytes() as u32, self.last);
        open.after = open.after.max(group.after().max(last_pool_change).min(commit.previous));
        open.has_batch |= group.is_atomic();
        open.is_prompt |= !group.is_deferred();
        open.unfilled += 1;
        open.changes += group.changes();
        self.pending_changes += group.changes();
        open.order_bytes += group.order_bytes();
        self.pending_order_bytes += group.order_bytes();
        open.first_expiry_ms = earlier_expiry(open.first_expiry_ms, group.first_expiry_ms());
        Slot { first, at, generation: commit.generation, last: self.last }
    }

    pub(super) fn add_runner(&mut self, runner: &Arc<Notifier>) {
        self.open.as_mut().expect("a commit is open").in_flight.runners.add(runner);
    }

    /// Closes the open commit, which will say `seal` of the log.
    pub(super) fn close(
        &mut self,
        seal: Seal,
        leaves: Option<SegmentId>,
        writes_durably: bool,
        jobs: &mut JobBoard,
    ) {
        let mut closed = self.open.take().expect("a commit is open").in_flight;
        (closed.commit.durable, closed.commit.time_ms) = (seal.durable, seal.time_ms);
        self.closed_bytes += self.geometry.to_units(closed.commit.bytes as usize) as u64;
        (closed.leaves, closed.end_bytes) = (leaves, self.closed_bytes);
        if closed.is_prompt {
            self.closed_prompt = closed.commit.last;
        }
        self.closed.push_back(closed);
        self.offer_write(self.closed.len() - 1, writes_durably, jobs);
    }

    pub(super) fn fill(&mut self, group: FilledGroup, writes_durably: bool, jobs: &mut JobBoard) {
        let first = group.slot.first;
        let in_flight = self.holder(first);
        in_flight.contents.insert(group);
        in_flight.unfilled -= 1;
        let position = self.position(first);
        if position < self.closed.len() {
            self.offer_write(position, writes_durably, jobs);
        }
    }

    /// The commit whose stamp has this number, if the commit is closed and its other slots are filled.
    pub(super) fn lacks_only_stamp(&self, stamp: Sequence) -> Option<(&Commit, &Contents)> {
        let one = self.closed.get(self.position(stamp)).filter(|one| one.unfilled == 1)?;
        Some((&one.commit, &one.contents))
    }

    /// Has `result` sent when the commit that holds `sequence` is retired.
    pub(super) fn add_reply(&mut self, sequence: Sequence, reply: Reply, result: Result<Outcome>) {
        self.holder(sequence).other_replies.push((reply, result));
    }

    /// The place among the closed commits of the first that ends at `sequence` or later.
    fn position(&self, sequence: Sequence) -> usize {
        self.closed.partition_point(|other| other.commit.last < sequence)
    }

    fn holder(&mut self, sequence: Sequence) -> &mut InFlight {
        let position = self.position(sequence);
        let open = self.open.as_mut().map(|open| &mut open.in_flight);
        self.closed.get_mut(position).or(open).expect("the record is in a commit in flight")
    }

    /// Offers the write of a closed commit, unless the commit has to wait. A zone takes its writes
    /// in order, so there only one is in flight.
    fn offer_write(&mut self, position: usize, writes_durably: bool, jobs: &mut JobBoard) {
        let InFlight { commit, unfilled, phase, .. } = self.closed[position];
        let is_ahead =
            |other: &InFlight| other.phase < Phase::Written && other.commit.lane() == commit.lane();
        if unfilled > 0 || phase != Phase::Gathering {
            return;
        }
        if self.geometry.spread.is_zoned && self.closed.range(..position).any(is_ahead) {
            return reached("a commit waits for the one before it in its zone", || true);
        }
        let InFlight { contents, phase, runners, leaves, is_prompt, .. } =
            &mut self.closed[position];
        *phase = Phase::Writing;
        let (contents, leaves, is_durable) =
            (std::mem::take(contents), *leaves, writes_durably && *is_prompt);
        jobs.offer(Job::Write { commit, contents, is_durable, leaves }, runners.clone());
    }

    /// The header of the closed commit that ends at `last`.
    pub(super) fn header(&self, last: Sequence) -> &Commit {
        &self.closed[self.position(last)].commit
    }

    /// Takes back the contents that went with a job of the commit that ends at `last`.
    pub(super) fn take_back(&mut self, last: Sequence, contents: Contents) {
        self.holder(last).contents = contents;
    }

    /// Notes that the commit which ends at `last` is written.
    pub(super) fn mark_written(
        &mut self,
        last: Sequence,
        writes_durably: bool,
        jobs: &mut JobBoard,
    ) {
        let position = self.position(last);
        self.closed[position].phase = Phase::Written;
        let commit = self.closed[position].commit;
        reached("a commit is written before an earlier one", || {
            commit.previous != self.written.sequence
        });
        if self.geometry.spread.is_zoned {
            let is_in_lane = |&next: &usize| self.closed[next].commit.lane() == commit.lane();
            if let Some(next) = (position + 1..self.closed.len()).find(is_in_lane) {
                self.offer_write(next, writes_durably, jobs);
            }
        }
        for &InFlight { commit, phase, end_bytes, is_prompt, .. } in self.closed.range(position..) {
            if phase < Phase::Written || commit.previous != self.written.sequence {
                break;
            }
            let end = Mark { sequence: commit.last, time_ms: commit.time_ms, bytes: end_bytes };
            self.written.advance_to(end);
            match is_prompt {
                true => self.written_prompt = commit.last,
                false => self.written_deferred = commit.last,
            }
        }
    }

    /// Notes that a seal with this time is written.
    pub(super) fn count_time_as_written(&mut self, time_ms: u64) {
        self.sealed_ms = self.sealed_ms.max(time_ms);
    }

    /// Offers the applying of each commit up to `visible` that depends on nothing after `applied`.
    pub(super) fn offer_to_apply(
        &mut self,
        visible: Sequence,
        applied: Sequence,
        is_observed: bool,
        jobs: &mut JobBoard,
    ) {
        let candidates = self.closed.iter_mut().take(MAX_PARALLEL_APPLIES);
        for one in candidates.take_while(|one| one.commit.last <= visible) {
            let after = if is_observed { one.commit.previous } else { one.after };
            if one.phase != Phase::Written || after > applied {
                continue;
            }
            reached("commits are applied in parallel", || one.commit.previous > applied);
            one.phase = Phase::Applying;
            self.last_offered = self.last_offered.max(one.commit.last);
            let job = Job::Apply {
                commit: one.commit,
                contents: std::mem::take(&mut one.contents),
                has_batch: one.has_batch,
                is_observed,
            };
            jobs.offer(job, one.runners.clone());
        }
    }

    /// Notes that the index has the commit which ends at `last`.
    pub(super) fn applied(&mut self, last: Sequence) {
        self.holder(last).phase = Phase::InIndex;
    }

    /// The oldest commit, if the index has it.
    pub(super) fn pop_applied(&mut self) -> Option<InFlight> {
        self.closed.front().filter(|oldest| oldest.phase == Phase::InIndex)?;
        self.closed.pop_front().inspect(|retired| {
            self.pending_changes -= retired.changes;
            self.pending_order_bytes -= retired.order_bytes;
        })
    }

    /// The replies that wait for any commit. The commits stay.
    pub(super) fn take_replies(&mut self) -> impl Iterator<Item = Reply> {
        let all = self.closed.iter_mut().chain(self.open.as_mut().map(|open| &mut open.in_flight));
        all.flat_map(|one| one.contents.take_replies().chain(one.other_replies.drain(..)))
            .map(|(reply, _)| reply)
    }
}
