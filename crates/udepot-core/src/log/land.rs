//! What follows when I/O completes: commits land in order, and replies and barriers are released.

use udepot_log::catalog_record::CatalogRecord;
use udepot_log::{CatalogChange, Sequence, Stream};

use super::append::Submitted;
use super::{Answer, Log, Outcome, Reply};
use crate::sync::atomic::Ordering::SeqCst;
use crate::trace::reached;
use crate::{Durability, Result};

pub(super) struct Barrier {
    sequence: Sequence,
    time_ms: u64,
    flushes: u64,
    pub(super) reply: Reply,
}

impl Log {
    /// Answers once every write that was decided, and every expiry that was witnessed, is durable.
    /// With `device`, so is every write to the device that has completed outside the log.
    pub(crate) fn barrier(&mut self, device: bool) -> Result<Answer> {
        self.check_health()?;
        let (reply, answer) = oneshot::channel();
        let flushes = if device { self.jobs.flushes_started + 1 } else { 0 };
        self.jobs.flushes_wanted = self.jobs.flushes_wanted.max(flushes);
        self.jobs.urged = self.last;
        let time_ms = self.owe_time();
        self.barriers.push(Barrier { sequence: self.last, time_ms, flushes, reply });
        self.land();
        Ok(answer)
    }

    /// Answers once every write that was decided has landed.
    pub(crate) fn landing(&mut self) -> Result<Answer> {
        self.check_health()?;
        let (reply, answer) = oneshot::channel();
        if self.durability == Durability::Buffer {
            self.submit_draft();
        }
        self.awaiting.push_back((self.last, reply, Ok(Outcome::Passed)));
        self.land();
        Ok(answer)
    }

    pub(super) fn committed(&mut self, last: Sequence) {
        let position = self.submitted.partition_point(|other| other.commit.last < last);
        self.submitted[position].is_written = true;
        let commit = self.submitted[position].commit;
        self.lanes.written(&commit);
        let next = self
            .submitted
            .range_mut(position + 1..)
            .find(|next| next.commit.lane() == commit.lane());
        if let Some((job, takers)) =
            next.and_then(|next| Some((next.held.take()?, next.takers.clone())))
        {
            reached("a commit waits for the one before it in its zone", || true);
            self.offer(job, takers);
        }
        reached("a commit is written before an earlier one", || {
            self.submitted[position].commit.previous != self.written.sequence
        });
        for submitted in self.submitted.range(position..) {
            if !submitted.is_written || submitted.commit.previous != self.written.sequence {
                break;
            }
            self.written.advance_to(submitted.end);
            if self.writes_durably {
                self.durable.advance_to(submitted.end);
            }
        }
    }

    pub(super) fn land(&mut self) {
        let stage = if self.durability == Durability::Sync { self.durable } else { self.written };
        while self.submitted.front().is_some_and(|first| first.commit.last <= stage.sequence) {
            let submitted = self.submitted.pop_front().expect("just seen");
            self.land_commit(&submitted);
        }
        if self.is_settled() {
            // The two differ only by records whose size was lost to damage.
            self.usage = self.usage_table.usage();
        }
        while self
            .awaiting
            .front()
            .is_some_and(|&(sequence, ..)| sequence <= self.usage_table.last())
        {
            self.outbox
                .replies
                .extend(self.awaiting.pop_front().map(|(_, reply, result)| (reply, result)));
        }
        let (durable, flushes) = (self.durable, self.jobs.flushes_finished);
        let passed = self.barriers.extract_if(.., |barrier| {
            barrier.sequence <= durable.sequence
                && barrier.time_ms <= durable.time_ms
                && barrier.flushes <= flushes
        });
        self.outbox.replies.extend(passed.map(|barrier| (barrier.reply, Ok(Outcome::Passed))));
    }

    fn land_commit(&mut self, Submitted { commit, effects, has_batch, .. }: &Submitted) {
        self.usage_table.begin(commit);
        self.unlanded -= effects.len() as u64;
        if *has_batch {
            self.volume.is_landing_batch.store(true, SeqCst);
        }
        for (effect, flight) in effects {
            let is_shared = || {
                commit.stream == Stream::Hot
                    && self.volume.index.get(effect.fingerprint).len() > 1
                    && effect.removes.is_some()
            };
            reached("a key that shares its fingerprint is overwritten", || {
                is_shared() && effect.adds.is_some()
            });
            reached("a key that shares its fingerprint is deleted", || {
                is_shared() && effect.adds.is_none()
            });
            if !self.scans.is_empty() {
                self.follow(effect, *flight, commit.stream);
            }
            let was_found = self.volume.apply(&mut self.usage_table, effect);
            assert!(was_found || !self.volume.index.is_whole(), "a write replaced no entry");
            effect.catalog_change.as_deref().inspect(|more| self.land_more(more));
            flight.inspect(|&flight| self.flights.release(flight));
            if let Some(old) = effect.removes.filter(|old| old.footprint == 0 || flight.is_none()) {
                let removed = self.volume.geometry.location(old.address);
                self.condemned.retain(|&(_, at)| at != removed);
            }
        }
        if *has_batch {
            self.volume.is_landing_batch.store(false, SeqCst);
            self.last_batch = commit.last;
        }
        if let Err(error) = self.volume.check_index() {
            self.fail(error);
        }
        if commit.opens_segment() && commit.stream == Stream::Hot {
            self.notify();
        }
    }

    #[cold]
    fn land_more(&mut self, more: &CatalogChange) {
        match more {
            CatalogChange::Record(CatalogRecord::Pool(settings)) => self.cells.land(Some(settings)),
            CatalogChange::Record(CatalogRecord::Dropped(_)) => self.cells.land(None),
            CatalogChange::Grows(chunk) => return self.call_reaper(chunk.id),
            CatalogChange::Holds { releases: None, .. } => return,
            CatalogChange::Holds { .. } | CatalogChange::Record(CatalogRecord::Trimmed(_)) => {}
        }
        self.notify();
    }
}
