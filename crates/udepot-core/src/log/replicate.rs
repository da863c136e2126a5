//! What the log does differently on a replica: it admits groups by the replica's role, and makes
//! [entries](super::entries) of their commits.

use std::task::Waker;

use udepot_log::record::{Header, Kind, Record};
use udepot_log::stamp::{EntryId, Horizon, Link, Stamp};
use udepot_log::{Geometry, Sequence, Stream};

use super::entries::{Entries, Logged, Progress, Recovered, Role, Unstamped};
use super::waiters::Reason;
use super::{Answer, Denial, FilledGroup, GroupSummary, Log, Origin, Reservation, Slot};
use crate::pending::Staged;
use crate::snapshot::Opening;
use crate::volume::Now;
use crate::{Error, Interruption, Result};

/// The records of a leader's entry, which follow its stamp.
pub(crate) struct Proposal {
    pub(crate) horizon: Horizon,
    pub(crate) slot: Slot,
    pub(crate) pieces: Vec<Staged>,
}

/// The record of a stamp that has this value.
pub(crate) fn stamp_record(value: &[u8]) -> Record<'static> {
    Record { header: Header::new(Kind::Stamp, value), key: &[] }
}

/// The room that a leader's stamp takes in its commit.
pub(crate) fn stamp_bytes(geometry: &Geometry) -> usize {
    let header = Header { value_bytes: Stamp::BYTES as u32, ..Header::empty(Kind::Stamp) };
    geometry.to_grains(header.record_bytes(0))
}

/// The steps of a reservation.
impl Log {
    /// Checks a group against the replica's role, and closes a commit that the group must not join.
    pub(super) fn admit_on_replica(&mut self, request: &Reservation<'_>) -> Result<(), Denial> {
        let Some(entries) = &self.entries else { return Ok(()) };
        let group = request.group;
        let is_open =
            self.pipeline.commits().open().is_some_and(|open| entries.is_open(open.sequence));
        match (group.origin(), entries.role) {
            (Origin::Local, _) => return Ok(()),
            (Origin::Entry, _) => {
                self.health.check_open().map_err(Denial::Refused)?;
                // The entry may need the room of keys that expired since the last one.
                self.limit_reclaiming_to(request.stamp.map_or(0, |stamp| stamp.horizon.time_ms));
            }
            (Origin::User, Role::Follower) => return Err(Denial::Refused(Error::NotLeader)),
            (Origin::User, Role::Paused) => return Err(self.wait(request, Reason::Paused)),
            // A follower takes an entry as one request: a batch, or one change to pools.
            (Origin::User, Role::Leader) if is_open && !group.changes_pools() => return Ok(()),
            (Origin::User, Role::Leader) => {}
        }
        self.pipeline.close_commit();
        Ok(())
    }

    /// Whether a group skips the waits that only applying could end. The entries before it may not
    /// be committed until the group is durable.
    pub(super) fn passes_gate(&self, group: &GroupSummary) -> bool {
        group.origin() == Origin::Entry && self.gate().is_some()
    }

    /// The room that a commit which starts with `group` needs before the group.
    pub(super) fn headroom(&self, group: &GroupSummary) -> usize {
        if group.origin() == Origin::User { self.most_headroom() } else { 0 }
    }

    pub(super) fn most_headroom(&self) -> usize {
        if self.entries.is_some() { stamp_bytes(&self.volume.geometry) } else { 0 }
    }

    /// Gives the commit that a leader has just opened the slot for its stamp.
    pub(super) fn open_entry(&mut self) {
        let mut summary = GroupSummary::new(Stream::Hot);
        summary.add_record(&stamp_record(&[0; Stamp::BYTES]), &self.volume.geometry);
        let first = self.draw();
        let slot = self.pipeline.append(&summary, first, self.accounts.last_pool_change());
        let upload = self.large_values.oldest_upload().map_or(first.0, u64::from);
        let horizon = Horizon { version: 0, upload, time_ms: self.volume.clock.now().store_ms };
        let entry = self.entry_of_open_commit(Stamp { horizon, ..Stamp::default() });
        self.entries_mut().push_unstamped(entry, slot);
        self.set_gate();
    }

    /// Notes that the open commit is an entry from the leader, which has got `slot`.
    pub(super) fn add_entry(&mut self, stamp: &Stamp, slot: Slot) {
        let mut entry = self.entry_of_open_commit(stamp.clone());
        let (horizon, before) = (&mut entry.stamp.horizon, self.horizon());
        // The founder of a group may have given versions before its first entry.
        horizon.version = horizon.version.max(before.version).max(slot.last.0);
        horizon.upload = horizon.upload.max(before.upload);
        horizon.time_ms = horizon.time_ms.max(before.time_ms);
        self.entries_mut().push(entry);
        self.set_gate();
        self.limit_reclaiming();
    }

    fn entry_of_open_commit(&self, stamp: Stamp) -> Logged {
        let previous = self.entries().last().map_or(Link::default(), |last| last.link);
        let committed = self.entries().last_released().map_or(Sequence(0), |last| last.sequence);
        let commit = self.pipeline.commits().open().expect("the entry's commit is open");
        Logged::new(Stamp { previous, committed, ..stamp }, commit)
    }

    fn entries(&self) -> &Entries {
        self.entries.as_ref().expect("the store is a replica")
    }

    fn entries_mut(&mut self) -> &mut Entries {
        self.entries.as_mut().expect("the store is a replica")
    }

    /// The log may be applied up to here. `None` if every entry is released.
    pub(crate) fn gate(&self) -> Option<Sequence> {
        self.entries.as_ref()?.gate()
    }

    pub(super) fn set_gate(&mut self) {
        self.pipeline.set_gate(self.gate());
    }

    pub(super) fn limit_reclaiming(&self) {
        self.limit_reclaiming_to(0);
    }

    /// A follower goes by its leader's time, as of the last entry or of the one that is `coming_ms`.
    fn limit_reclaiming_to(&self, coming_ms: u64) {
        let leader_ms = self.horizon().time_ms.max(coming_ms);
        self.volume.clock.limit_reclaiming(if self.follows() { leader_ms } else { u64::MAX });
    }

    /// Whether the store is a replica that takes no writes from users.
    pub(super) fn follows(&self) -> bool {
        self.entries.as_ref().is_some_and(|entries| entries.role == Role::Follower)
    }

    /// Chunks with this id or a later one may yet get their head from the leader.
    pub(super) fn first_foreign_upload(&self) -> u64 {
        let released =
            || self.entries().last_released().map_or(0, |last| last.stamp.horizon.upload);
        if self.follows() { released() } else { u64::MAX }
    }

    /// Has a replica that is closing take no more writes. Closing would wait for entries that are not
    /// released, so with any of those the store stops as in a crash.
    pub(super) fn close_replica(&mut self) {
        if self.entries.is_some() {
            self.set_role(Role::Follower);
            self.gate().inspect(|_| self.fail(Error::InDoubt));
        }
    }

    /// Wakes whoever waits for entries, if those have come further.
    pub(super) fn wake_replica(&mut self) {
        let (durable, applied) = (self.pipeline.durable(), self.applied());
        let Some(entries) = &mut self.entries else { return };
        let next = entries.next_proposal().map(|next| next.slot.first);
        let progress = Progress {
            durable,
            applied,
            has_proposal: next
                .is_some_and(|stamp| self.pipeline.commits().lacks_only_stamp(stamp).is_some()),
            gate: entries.gate(),
            has_failed: self.health.has_failed(),
        };
        entries.note(progress).for_each(|waker| self.outbox.wake(waker));
    }
}

/// What the replica asks of the log.
impl Log {
    pub(crate) fn is_replica(&self) -> bool {
        self.entries.is_some()
    }

    /// Whether the store is a leader that has users' writes wait.
    pub(crate) fn is_paused(&self) -> bool {
        self.entries.as_ref().is_some_and(|entries| entries.role == Role::Paused)
    }

    /// Fails if the store is a replica that does not lead.
    pub(crate) fn check_leads(&self) -> Result<()> {
        if self.follows() { Err(Error::NotLeader) } else { Ok(()) }
    }

    pub(crate) fn recovered_entries(&self) -> Recovered {
        self.entries().recovered.clone()
    }

    /// The horizon of the last entry.
    pub(crate) fn horizon(&self) -> Horizon {
        self.entries().last().map(|last| last.stamp.horizon).unwrap_or_default()
    }

    /// The entry whose commit was reserved last.
    pub(crate) fn last_entry(&self) -> Option<&Logged> {
        self.entries().last()
    }

    /// The last entry that the usage table has.
    pub(crate) fn applied_entry(&self) -> Option<&Logged> {
        self.entries.as_ref()?.last_applied(self.applied())
    }

    /// The highest version that any leader has given.
    pub(crate) fn highest_version(&self) -> Sequence {
        Sequence(self.horizon().version)
    }

    pub(crate) fn set_role(&mut self, role: Role) {
        self.entries_mut().role = if self.health.is_closing() { Role::Follower } else { role };
        self.pipeline.close_commit();
        self.limit_reclaiming();
        self.recheck_waiters();
        self.notify();
    }

    pub(crate) fn change_role(&mut self, from: Role, to: Role) {
        if self.entries().role == from {
            self.set_role(to);
        }
    }

    /// The number from which a peer still needs the entries, if any does.
    pub(crate) fn needed_from(&self) -> Option<Sequence> {
        self.entries.as_ref()?.needed_from
    }

    pub(crate) fn set_needed_from(&mut self, from: Option<Sequence>) {
        self.entries_mut().needed_from = from;
    }

    /// As [`Space::retain`](udepot_log::Space::retain).
    pub(crate) fn retain(&mut self, from: Option<Sequence>, most_garbage_bytes: u64) {
        self.accounts.retain(from, most_garbage_bytes);
    }

    /// How many of a leader's entries lack their ids.
    pub(crate) fn unstamped(&self) -> usize {
        self.entries().unstamped()
    }

    /// The next entry that is complete but for its stamp. Each is given once.
    pub(crate) fn take_proposal(&mut self) -> Option<Proposal> {
        let entries = self.entries.as_mut()?;
        let Unstamped { entry, slot } = entries.next_proposal()?;
        let (commit, contents) = self.pipeline.commits().lacks_only_stamp(slot.first)?;
        entry.stamp.horizon.version = commit.last.0;
        let pieces = contents.pieces().cloned().collect();
        let proposal = Proposal { horizon: entry.stamp.horizon, slot: *slot, pieces };
        entries.mark_proposed();
        Some(proposal)
    }

    /// Gives the oldest proposal its id, after which its commit is written.
    pub(crate) fn stamp(&mut self, id: EntryId) -> Result<Logged> {
        self.health.check_health()?;
        let Unstamped { mut entry, slot } =
            self.entries_mut().pop_proposed().ok_or(Error::NotLeader)?;
        entry.stamp.id = id;
        let (volume, value) = (&*self.volume, entry.stamp.encode());
        let mut record = stamp_record(&value);
        record.header.sequence = slot.first;
        let mut staged = Staged::alone(&volume.geometry, &record, &value);
        staged.complete(&volume.geometry, &record, |into| {
            record.encode_head(volume.salt, slot.generation, slot.at, into)
        });
        self.entries_mut().push(entry.clone());
        self.fill(FilledGroup { slot, pieces: [staged].into(), ..FilledGroup::default() });
        Ok(entry)
    }

    /// Lets `entry` and all before it be applied.
    pub(crate) fn release(&mut self, entry: &Logged) {
        let applied = self.applied();
        self.entries_mut().release(entry.sequence, applied);
        self.set_gate();
        self.advance();
    }

    pub(crate) fn is_durable(&self, entry: &Logged) -> bool {
        self.pipeline.durable() >= entry.sequence
    }

    pub(crate) fn is_applied(&self, entry: &Logged) -> bool {
        self.applied() >= entry.sequence
    }

    /// Has `waker` woken when an entry becomes a proposal, is durable, is released or is applied, or
    /// when the log fails.
    pub(crate) fn watch_entries(&mut self, waker: &Waker) {
        self.entries_mut().watch(waker);
    }

    pub(crate) fn set_time(&mut self, time_ms: u64) {
        self.volume.clock.set(time_ms);
        self.cuts.turn_back(time_ms);
        self.notify();
    }

    /// As [`cut`](Self::cut), for a snapshot in which nothing has expired. It waits for no entry,
    /// so it fails while another cut does.
    pub(crate) fn cut_at_gate(&mut self, opening: Opening) -> Result<(u64, Answer)> {
        let (now, place) =
            (Now { store_ms: 0, lead_ms: 0 }, self.pipeline.commits().last_offered());
        if self.cuts.is_beyond(place) {
            return Err(Error::Interrupted { cause: Interruption::Overtaken });
        }
        let (number, _) = self.cuts.add(opening, now, place);
        self.cuts.open_due(self.accounts.table());
        Ok((number, self.when_applied_up_to(place)))
    }

    /// Answers once every write that has completed outside the log is durable. It waits for no entry.
    pub(crate) fn flush_device(&mut self) -> Result<Answer> {
        self.health.check_health()?;
        Ok(self.pipeline.flush_device())
    }
}
