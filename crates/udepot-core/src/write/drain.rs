//! Draining a write queue: deciding its requests in order, a group at a time.
//!
//! Each group takes three steps, of which only the second takes the log's lock:
//!
//! 1. [`gather`](Drain::gather) locks the keys of the first requests and checks their guards.
//! 2. [`reserve`](Drain::reserve) asks the log for their numbers and their space.
//! 3. [`publish`](Drain::publish) completes the records, unlocks the keys and sees to the replies.
//!
//! A group is one batch, one load, one change to pools, or a run of single writes to distinct keys of a pool.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use smallvec::SmallVec;
use udepot_log::catalog_record::CatalogRecord;
use udepot_log::record::{Kind, Record};
use udepot_log::{CHUNK_POOL, Sequence, Stream};

use super::check::{CheckedWrite, check};
use super::publish::{GroupWriter, add_catalog_record};
use super::queue::{Front, Request};
use super::request::{QueuedBatch, QueuedWrite, Work};
use super::{FromPeer, Guard, PanicGuard, PoolChange, WritePath, WriteQueue};
use crate::log::{
    Denial, FilledGroup, GroupSummary, Log, Logged, Notifier, Outcome, Refusal, Reply, Reservation,
    Slot, UploadStep, stamp_record,
};
use crate::pending::{Author, KeyClaim, KeyRecord, LockedKey};
use crate::trace::{LockTimer, reached};
use crate::volume::{Key, Stage};
use crate::{Durability, Error, Part, Result, Version};

/// The most single writes in a group. It bounds how long their keys are locked, and by how much one
/// group can exceed the backlog.
const MAX_GROUP_WRITES: usize = 1024;
/// As the number that something waits for: the end of the log, wherever that is by then.
const EVERYTHING: Sequence = Sequence(u64::MAX);
/// As the number that something waits for: no wait.
const NOTHING: Sequence = Sequence(0);

/// What a drain leaves for the log. It is handed over the next time that the log's lock is held.
#[derive(Default)]
pub(super) struct DrainOutput {
    groups: SmallVec<[FilledGroup; 1]>,
    /// Each waits until the log is applied up to its number.
    replies: Vec<(Sequence, Reply, Result<Outcome>)>,
}

impl DrainOutput {
    fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.replies.is_empty()
    }

    #[inline]
    pub(super) fn give_to(&mut self, log: &mut Log) {
        self.groups.drain(..).for_each(|group| log.fill(group));
        for (sequence, reply, result) in self.replies.drain(..) {
            log.reply_after(sequence, reply, result);
        }
    }
}

/// What is to become of one request of a group.
enum Decision {
    /// The request needs no record. Its reply reveals the log up to this number.
    Reply(Result<Outcome>, Sequence),
    Write(CheckedWrite),
    /// One for each member.
    Batch(Vec<CheckedWrite>),
    Load,
    /// The record of a change to pools.
    Pool(CatalogRecord),
    /// The clear at a deadline, which comes before the first request and leaves it in the queue.
    DueClear(CatalogRecord),
}

/// The first requests of a queue, with their keys locked.
pub(super) struct Group {
    summary: GroupSummary,
    decisions: SmallVec<[Decision; 1]>,
    upload: Option<UploadStep>,
    /// The entry that the group is, once the group has its slot.
    entry: Option<Box<Logged>>,
}

impl Group {
    #[inline]
    fn new(follows: Sequence) -> Self {
        let mut summary = GroupSummary::new(Stream::Hot);
        summary.follow(follows);
        Self { summary, decisions: SmallVec::new(), upload: None, entry: None }
    }

    /// Makes the group one that a peer has decided, and adds its stamp.
    #[cold]
    fn copy_from_peer(&mut self, path: &WritePath, FromPeer { stamp, .. }: &FromPeer) {
        self.summary.copy_from_peer(stamp.is_some());
        if let Some(stamp) = stamp {
            self.summary.add_record(&stamp_record(&stamp.encode()), &path.volume.geometry);
        }
    }

    #[inline]
    fn add(&mut self, path: &WritePath, claim: &KeyClaim, write: &QueuedWrite) {
        let record = Record { header: write.header, key: claim.key().bytes };
        self.summary.add_key_record(&record, &path.volume.geometry);
    }
}

/// Drains `queue` on the calling thread. Any I/O that follows is for the runner with `runner`.
pub(super) fn drain_now(path: &WritePath, queue: &Arc<WriteQueue>, runner: &Arc<Notifier>) {
    let (on_panic, mut output) = (PanicGuard(path), DrainOutput::default());
    if let Some(mut drain) = Drain::begin(path, queue, runner, &mut output, false) {
        while let Some(mut group) = drain.gather() {
            if let Some(slot) = drain.reserve(&mut group) {
                drain.publish(group, slot);
            }
        }
    }
    if !output.is_empty() {
        path.log.with(|log| output.give_to(log));
    }
    std::mem::forget(on_panic);
}

pub(super) struct Drain<'a> {
    path: &'a WritePath,
    queue: &'a Arc<WriteQueue>,
    /// Posts the queue again.
    waker: Waker,
    runner: &'a Arc<Notifier>,
    output: &'a mut DrainOutput,
    /// Whether the runner has nothing more to add to the open commit after this queue.
    is_last_queue: bool,
    front: Front,
    /// The log has asked for the next group to be no longer than this.
    room: Option<usize>,
    /// Whether space is short, so that the rest of the drain offers each write alone.
    goes_singly: bool,
    refusal: Option<Refusal>,
    /// How many requests have left the queue, and their cost.
    decided: (u64, u64),
    _timer: Option<LockTimer>,
}

impl<'a> Drain<'a> {
    /// `None` if another thread is draining the queue.
    #[inline]
    pub(super) fn begin(
        path: &'a WritePath,
        queue: &'a Arc<WriteQueue>,
        runner: &'a Arc<Notifier>,
        output: &'a mut DrainOutput,
        is_last_queue: bool,
    ) -> Option<Self> {
        let (front, waker) = (queue.begin_drain()?, Waker::from(queue.clone()));
        let (room, goes_singly, refusal, decided) = Default::default();
        Some(Self {
            path,
            queue,
            waker,
            runner,
            output,
            is_last_queue,
            front,
            room,
            goes_singly,
            refusal,
            decided,
            _timer: queue.drain_timer(),
        })
    }

    /// The next group that has records. Requests before it that need none are answered. `None` if
    /// the queue is empty, or has to wait until it is woken.
    pub(super) fn gather(&mut self) -> Option<Group> {
        loop {
            let first = self.front.requests.front()?;
            if let Err(error) = self.path.log.check_health() {
                // Closing still waits for the other queues, because it stops maintenance, which
                // may be their only runner.
                if matches!(first.work, Work::Pool(_, PoolChange::Close)) {
                    self.poll_first()?;
                }
                self.answer_first(Err(error), NOTHING);
                continue;
            }
            let Some(mut group) = self.try_gather() else {
                // A failure drops turns without passing them on. If it came before this queue's
                // waker was in place, nothing will wake the queue.
                self.path.log.check_health().err()?;
                continue;
            };
            if group.summary.records() > 0 {
                return Some(group);
            }
            let Some(Decision::Reply(result, reveals)) = group.decisions.pop() else {
                unreachable!("every other decision has a record")
            };
            self.answer_first(result, reveals);
        }
    }

    /// `None` if the first request has to wait.
    #[inline]
    fn try_gather(&mut self) -> Option<Group> {
        self.poll_first()?;
        let mut group = Group::new(self.front.follows);
        match &mut self.front.requests[0].work {
            Work::Write(..) => self.gather_writes(&mut group),
            Work::Batch(batch) => gather_batch(self.path, batch, &self.waker, &mut group),
            Work::Load(load) => {
                group.summary = load.summary(self.path);
                group.summary.follow(self.front.follows);
                let decision = match check_size(self.path, &group.summary) {
                    Ok(()) => Decision::Load,
                    Err(error) => {
                        group = Group::new(NOTHING);
                        Decision::Reply(Err(error), NOTHING)
                    }
                };
                group.decisions.push(decision);
            }
            Work::Pool(..) => self.gather_pool_change(&mut group),
            Work::Failure(error) => {
                let reveals = self.path.log.last_pool_change();
                group.decisions.push(Decision::Reply(Err(error.clone()), reveals));
            }
            Work::Conflict => group.decisions.push(Decision::Reply(Ok(Outcome::Conflict), NOTHING)),
        }
        (!group.decisions.is_empty()).then_some(group)
    }

    /// `None` while the first request waits for the log or for another queue.
    #[inline]
    fn poll_first(&mut self) -> Option<()> {
        if let Some(wait) = &self.front.wait {
            self.refusal = wait.result()?.clone();
            self.front.wait = None;
        }
        let first = &mut self.front.requests[0];
        if let Some(positions) = &mut first.after {
            while positions.pop_if(|position| position.poll_decided(&self.waker)).is_some() {}
            positions.is_empty().then_some(())?;
            (first.after, self.front.follows) = (None, EVERYTHING);
        }
        Some(())
    }

    fn gather_writes(&mut self, group: &mut Group) {
        let (path, geometry) = (self.path, &self.path.volume.geometry);
        let room = self.room.unwrap_or(geometry.group_bytes() - geometry.commit_header_bytes());
        let most = if self.goes_singly { 1 } else { MAX_GROUP_WRITES };
        let (pool, count) = (self.front.requests[0].pool, self.front.requests.len().min(most));
        group.decisions.reserve(count);
        for request in self.front.requests.iter_mut().take(count) {
            let Work::Write(claim, write) = &mut request.work else { break };
            let is_first = group.decisions.is_empty();
            let starts_commit = write.staged.as_ref().is_some_and(|staged| staged.starts_commit());
            // The log checks each step of an upload by itself.
            let is_alone = write.header.pool == CHUNK_POOL || write.header.large.is_some();
            if !is_first
                && (is_alone || starts_commit || request.pool != pool || request.after.is_some())
            {
                break;
            }
            let Some(LockedKey { record, last }) = claim.try_lock(is_first.then_some(&self.waker))
            else {
                reached("a write waits for its key", || is_first);
                break;
            };
            let checked = match check(path, (claim, &record), write) {
                Ok(checked) if checked.has_record => checked,
                unlogged => {
                    let reply = unlogged.map_or_else(
                        |reply| reply,
                        |one| Ok(Outcome::Deleted { existed: one.exists }),
                    );
                    group.decisions.push(decide_to_reply(path, reply, last));
                    if is_first { break } else { continue }
                }
            };
            let bytes = write.header.record_bytes(claim.key().bytes.len());
            if !is_first && group.summary.bytes() + geometry.to_grains(bytes) > room {
                claim.unlock();
                break;
            }
            group.add(path, claim, write);
            group.summary.follow(last);
            group.summary.rely_until(checked.expiry_ms);
            group.decisions.push(Decision::Write(checked));
            if starts_commit {
                group.summary.start_commit();
            }
            if is_alone {
                group.upload = upload_step(write, &record);
            }
            if matches!(write.guard, Guard::Chunk(_)) {
                group.summary.defer();
            }
            if is_alone || group.summary.bytes() >= room {
                break;
            }
        }
        if group.decisions.len() > 1 {
            reached("several writes share a group", || true);
            group.summary.make_divisible();
        }
    }

    /// Pools' settings change only here, and a barrier lets one such request through at a time. So
    /// the catalog that this reads still holds when the record is reserved.
    #[cold]
    fn gather_pool_change(&self, group: &mut Group) {
        let work @ Work::Pool(pool, change) = &self.front.requests[0].work else { return };
        work.peer_terms().inspect(|terms| group.copy_from_peer(self.path, terms));
        let decision = self.path.log.peek(|log| {
            if let Some(clear) = log
                .due_clear(Stage::Decided)
                .filter(|_| !matches!(change, PoolChange::Close | PoolChange::Copy(_)))
            {
                return Decision::DueClear(clear);
            }
            match change.record(
                pool,
                log.catalog(Stage::Decided),
                self.path.volume.budget.max_pools,
            ) {
                Ok(Some(record)) => Decision::Pool(record),
                other => Decision::Reply(other.map(|_| Outcome::Passed), EVERYTHING),
            }
        });
        if let Decision::Pool(record) | Decision::DueClear(record) = &decision {
            add_catalog_record(&mut group.summary, record, &self.path.volume.geometry);
        }
        group.decisions.push(decision);
    }

    /// The group's slot. Without one, its keys are unlocked and the caller gathers again.
    pub(super) fn reserve(&mut self, group: &mut Group) -> Option<Slot> {
        let is_chunk = matches!(group.upload, Some(UploadStep::Chunk(..)));
        let keys = || written_keys(&self.front.requests, &group.decisions);
        let request = Reservation {
            group: &group.summary,
            pool: self.front.requests[0].pool,
            upload: group.upload,
            stamp: self.front.requests[0].work.peer_terms().and_then(|terms| terms.stamp.as_ref()),
            reads: match &self.front.requests[0].work {
                Work::Batch(batch) => batch.reads(),
                _ => None,
            },
            keys: &keys,
            refusal: self.refusal.as_ref(),
            runner: (self.path.durability != Durability::Buffer || is_chunk).then_some(self.runner),
            is_last: self.is_last_queue && group.decisions.len() == self.front.requests.len(),
            waker: &self.waker,
        };
        let denial = match self.path.log.with(|log| {
            self.output.give_to(log);
            let slot = log.reserve(&request)?;
            Ok((slot, request.stamp.and_then(|_| log.last_entry().cloned().map(Box::new))))
        }) {
            Ok((slot, entry)) => {
                (self.room, group.entry) = (None, entry);
                return Some(slot);
            }
            Err(denial) => denial,
        };
        let is_refused = matches!(denial, Denial::Refused(_) | Denial::Conflict);
        let locked = self.front.requests.iter_mut().take(group.decisions.len());
        group.decisions.clear();
        for request in locked.skip(is_refused.into()) {
            request.work.claims().iter_mut().for_each(KeyClaim::unlock);
        }
        match denial {
            Denial::Split(room) => self.room = Some(room),
            Denial::OneAtATime => self.goes_singly = true,
            Denial::Expired => {}
            Denial::Conflict => self.answer_first(Ok(Outcome::Conflict), NOTHING),
            Denial::Wait(wait) => self.front.wait = Some(wait),
            // After a failure the reply waits for nothing, or it would get the failure itself.
            Denial::Refused(
                error @ (Error::ReadOnly { .. } | Error::OpenedReadOnly | Error::NotLeader),
            ) => {
                self.answer_first(Err(error), NOTHING);
            }
            Denial::Refused(error) => self.answer_first(Err(error), EVERYTHING),
        }
        None
    }

    /// Completes the group's records in `slot`, and takes its requests out of the queue.
    pub(super) fn publish(
        &mut self,
        Group { summary, decisions, upload, mut entry }: Group,
        slot: Slot,
    ) {
        // A chunk's reply always waits, which bounds what a large value holds in memory.
        let is_chunk = matches!(upload, Some(UploadStep::Chunk(..)));
        let must_wait = self.path.durability != Durability::Buffer || is_chunk;
        self.front.follows = slot.last;
        let bytes = summary.bytes();
        let mut writer = GroupWriter::new(self.path, slot, summary);
        entry.iter().for_each(|entry| writer.stamp(&entry.stamp));
        let (mut waiting, mut ready) = (Vec::new(), SmallVec::<[_; 1]>::new());
        waiting.reserve_exact(if must_wait { decisions.len() } else { 0 });
        let mut ends_barrier = false;
        for decision in decisions {
            if let Decision::DueClear(record) = decision {
                reached("a pool is cleared at its deadline", || true);
                writer.pool_record(record);
                continue;
            }
            let Request { work, reply, .. } = self.pop();
            let (result, waits) = match (decision, work) {
                (Decision::Reply(result, reveals), mut work) => {
                    work.claims().iter_mut().for_each(KeyClaim::end_turn);
                    (result, self.must_wait_for(reveals))
                }
                (Decision::Write(checked), Work::Write(claim, write)) => {
                    let existed = checked.exists;
                    let outcome = match publish_write(&mut writer, claim, write, checked) {
                        _ if is_chunk => Outcome::Passed,
                        Some(version) => Outcome::Stored(version),
                        None => Outcome::Deleted { existed },
                    };
                    (Ok(outcome), must_wait)
                }
                (Decision::Batch(checked), Work::Batch(batch)) => {
                    (Ok(publish_batch(&mut writer, *batch, checked)), must_wait)
                }
                (Decision::Load, Work::Load(load)) => {
                    load.publish(&mut writer, bytes);
                    (Ok(Outcome::Passed), true)
                }
                (Decision::Pool(record), _) => {
                    ends_barrier = true;
                    (Ok(Outcome::Pool(writer.pool_record(record))), must_wait)
                }
                _ => unreachable!("a decision is made for its kind of request"),
            };
            let (result, waits) = match entry.take() {
                Some(entry) => (Ok(Outcome::Logged(entry)), false),
                None => (result, waits),
            };
            if waits { waiting.push((reply, result)) } else { ready.push((reply, result)) }
        }
        self.output.groups.push(writer.finish(waiting));
        // A caller may have dropped its future.
        ready.into_iter().for_each(|(reply, result)| drop(reply.send(result)));
        if ends_barrier {
            self.path.barriers.end(self.path);
        }
    }

    /// Answers the first request, which gets no record.
    fn answer_first(&mut self, result: Result<Outcome>, reveals: Sequence) {
        let Request { mut work, reply, .. } = self.pop();
        work.claims().iter_mut().filter(|claim| claim.is_locked()).for_each(KeyClaim::end_turn);
        let is_entry = work.peer_terms().is_some_and(|terms| terms.stamp.is_some());
        if let Some(error) = result.as_ref().err().filter(|_| is_entry) {
            // The next entry is queued already, and must not follow a gap.
            let cause = if matches!(error, Error::Closed) { Error::InDoubt } else { error.clone() };
            self.path.log.with(|log| log.fail(cause));
        }
        match self.must_wait_for(reveals) && !is_entry {
            true => self.output.replies.push((reveals, reply, result)),
            false => drop(reply.send(result)),
        }
        match work {
            // This barrier stays, so that a write which was admitted just before cannot get in.
            Work::Pool(_, PoolChange::Close) => self.path.log.with(Log::finish_requests),
            Work::Pool(..) => self.path.barriers.end(self.path),
            _ => {}
        }
    }

    /// Whether a reply that reveals the log up to this number has to wait until that is applied.
    fn must_wait_for(&self, reveals: Sequence) -> bool {
        self.path.durability != Durability::Buffer && reveals > self.path.log.applied()
    }

    #[inline]
    fn pop(&mut self) -> Request {
        let request = self.front.requests.pop_front().expect("the request was gathered");
        self.decided = (self.decided.0 + 1, self.decided.1 + request.cost);
        self.refusal.iter_mut().for_each(Refusal::pass_on);
        request
    }
}

impl Drop for Drain<'_> {
    #[inline]
    fn drop(&mut self) {
        self.queue.end_drain(std::mem::take(&mut self.front), self.decided);
    }
}

/// The keys that get a record by `decisions`, which are those of the first `requests`.
fn written_keys<'a>(requests: &'a VecDeque<Request>, decisions: &[Decision]) -> Vec<Key<'a>> {
    let mut keys = Vec::new();
    for (request, decision) in requests.iter().zip(decisions) {
        match (&request.work, decision) {
            (Work::Write(claim, _), Decision::Write(_)) => keys.push(claim.key()),
            (Work::Batch(batch), Decision::Batch(checked)) => {
                let written = batch.members.iter().zip(checked).filter(|(_, one)| one.has_record);
                keys.extend(written.map(|((place, _), _)| batch.claims[*place].key()));
            }
            _ => {}
        }
    }
    keys
}

/// The decision for a request without a record, which has seen its keys as of number `last`.
fn decide_to_reply(path: &WritePath, result: Result<Outcome>, last: Sequence) -> Decision {
    // After a conflict the caller only tries again.
    let is_conflict = matches!(result, Ok(Outcome::Conflict));
    let reveals = if is_conflict { NOTHING } else { last.max(path.log.last_pool_change()) };
    reached("a refusal waits for the write that it reveals", || {
        matches!(result, Err(Error::ConditionFailed { .. })) && reveals > path.log.applied()
    });
    Decision::Reply(result, reveals)
}

/// What the log must check of a chunk, or of a head that the key's `old` record does not have.
fn upload_step(write: &QueuedWrite, old: &KeyRecord) -> Option<UploadStep> {
    if let Guard::Chunk(chunk) = write.guard {
        return Some(UploadStep::Chunk(chunk, write.header.value_bytes));
    }
    let new = write.header.large?;
    let is_kept = matches!(old, KeyRecord::Known(Some(old)) if old.header.large == Some(new));
    (!is_kept).then(|| UploadStep::Head(new.chunk(new.chunks())))
}

/// Fails if the records do not fit one commit. Only a very coarse grain can pad a batch of the stated
/// size that far.
fn check_size(path: &WritePath, summary: &GroupSummary) -> Result<()> {
    let (bytes, limit) =
        (summary.bytes() as u64, path.volume.geometry.largest_commit_records() as u64);
    if bytes > limit { Err(Error::TooLarge { part: Part::Batch, bytes, limit }) } else { Ok(()) }
}

/// Makes `group` of the batch, unless that has to wait for one of its keys.
fn gather_batch(path: &WritePath, batch: &mut QueuedBatch, waker: &Waker, group: &mut Group) {
    let QueuedBatch { claims, members, ready, reveals, premises, from_peer } = batch;
    // This runs after each probe, so it goes on from where it stopped.
    *ready += claims[*ready..].iter().take_while(|claim| claim.poll_ready(waker)).count();
    if *ready < claims.len() {
        return;
    }
    let keys: Option<Vec<_>> = claims.iter_mut().map(|claim| claim.try_lock(Some(waker))).collect();
    let Some(keys) = keys else { return claims.iter_mut().for_each(KeyClaim::unlock) };
    let last = keys.iter().map(|key| key.last).max().unwrap_or_default();
    let reads = premises.as_ref().and_then(|premises| premises.reads.as_ref());
    if reads.is_some_and(|reads| reads.is_outdated(&path.volume.clock)) {
        return group.decisions.push(decide_to_reply(path, Ok(Outcome::Conflict), last));
    }
    let mut checked = Vec::with_capacity(members.len());
    for (place, (claim, write)) in members.iter_mut().enumerate() {
        match check(path, (&claims[*claim], &keys[*claim].record), write) {
            Ok(one) => checked.push(one),
            Err(mut reply) => {
                if let Err(Error::ConditionFailed { position, .. }) = &mut reply {
                    *position = place;
                }
                return group.decisions.push(decide_to_reply(path, reply, last));
            }
        }
    }
    let mut whole = Group::new(last);
    for ((claim, write), _) in members.iter().zip(&checked).filter(|(_, one)| one.has_record) {
        whole.add(path, &claims[*claim], write);
    }
    checked.iter().for_each(|one| whole.summary.rely_until(one.expiry_ms));
    from_peer.iter().for_each(|terms| whole.copy_from_peer(path, terms));
    if let Err(error) = check_size(path, &whole.summary) {
        return group.decisions.push(decide_to_reply(path, Err(error), last));
    }
    if whole.summary.records() == 0 {
        let versions = Outcome::Batched(checked.iter().map(|one| one.version).collect());
        let last = if *reveals { EVERYTHING } else { last };
        return group.decisions.push(decide_to_reply(path, Ok(versions), last));
    }
    reached("a batch of several records is logged", || whole.summary.records() > 1);
    whole.summary.follow(group.summary.after());
    if whole.summary.records() > 1 {
        whole.summary.make_atomic();
    }
    whole.decisions.push(Decision::Batch(checked));
    *group = whole;
}

/// Returns the key's new version, unless the write is a delete.
#[inline]
fn publish_write(
    writer: &mut GroupWriter<'_>,
    claim: KeyClaim,
    write: QueuedWrite,
    checked: CheckedWrite,
) -> Option<Version> {
    let QueuedWrite { header, staged, is_cached, .. } = write;
    let staged = staged.expect("a write with a record is staged");
    let sequence = writer.key_record(claim, (header, staged), Author::User, is_cached);
    if let Some(quarantine) = checked.quarantine {
        reached("an unreadable record is replaced", || true);
        writer.quarantine(quarantine);
    }
    (header.kind == Kind::Value).then(|| Version::from(header.version.unwrap_or(sequence.0)))
}

fn publish_batch(
    writer: &mut GroupWriter<'_>,
    batch: QueuedBatch,
    checked: Vec<CheckedWrite>,
) -> Outcome {
    for ((place, _), _) in batch.members.iter().zip(&checked).filter(|(_, one)| one.has_record) {
        writer.announce(batch.claims[*place].key(), Author::User, None);
    }
    let mut versions = vec![None; batch.claims.len()];
    let mut claims: Vec<_> = batch.claims.into_iter().map(Some).collect();
    let places: Vec<_> = batch.members.iter().map(|&(place, _)| place).collect();
    for ((place, write), checked) in batch.members.into_iter().zip(checked) {
        if checked.has_record {
            let claim = claims[place].take().expect("a batch writes each key at most once");
            versions[place] = publish_write(writer, claim, write, checked);
        } else if claims[place].is_some() {
            versions[place] = checked.version;
        }
    }
    claims.iter_mut().flatten().for_each(KeyClaim::end_turn);
    Outcome::Batched(places.into_iter().map(|place| versions[place]).collect())
}
