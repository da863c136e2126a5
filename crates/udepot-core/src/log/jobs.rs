//! The work that the log asks for, and which thread gets it.
//!
//! A job goes to a thread with a caller who waits for it, and otherwise to maintenance. So an
//! application's thread holds no job once its calls have returned, and may stop driving its I/O.
//! What a thread has not come for by the next tick, maintenance takes too.

use std::sync::Arc;

use udepot_log::commit::Commit;
use udepot_log::seal::Seal;
use udepot_log::{SegmentId, Sequence};

use super::notifier::WaitingRunners;
use super::outbox::Outbox;
use super::{Contents, Notifier};
use crate::Result;

pub(crate) enum Job {
    Write {
        commit: Commit,
        contents: Contents,
        is_durable: bool,
        /// The segment that the commit's lane had before.
        leaves: Option<SegmentId>,
    },
    /// Make the commit's changes to the index.
    Apply {
        commit: Commit,
        contents: Contents,
        has_batch: bool,
        is_observed: bool,
    },
    Seal {
        offset: u64,
        seal: Seal,
    },
    Flush,
}

/// The result of a [`Job`]. A commit is named by its last number.
pub(crate) enum Completion {
    Written { last: Sequence, contents: Contents, result: Result<()> },
    Applied { last: Sequence, contents: Contents },
    Sealed(Result<Seal>),
    Flushed(Result<()>),
}

#[derive(Default)]
pub(super) struct JobBoard {
    offered: Vec<(Job, WaitingRunners)>,
    /// Whether some of the offered jobs have waiting runners that were not yet told.
    has_unannounced: bool,
    running: usize,
    maintenance: Arc<Notifier>,
    /// Whether maintenance is to take everything.
    is_overdue: bool,
}

impl JobBoard {
    pub(super) fn maintenance(&self) -> &Arc<Notifier> {
        &self.maintenance
    }

    /// Lets maintenance take every job that is due, whoever it was meant for.
    pub(super) fn call_maintenance(&mut self) {
        self.is_overdue = true;
    }

    pub(super) fn offer(&mut self, job: Job, runners: WaitingRunners) {
        self.offered.push((job, runners));
        self.has_unannounced = true;
    }

    /// Whether the runner with `notifier` may take a job that has `runners`.
    pub(super) fn allows(
        &self,
        notifier: &Arc<Notifier>,
        runners: Option<&WaitingRunners>,
    ) -> bool {
        runners.is_some_and(|runners| runners.contains(notifier))
            || Arc::ptr_eq(notifier, &self.maintenance)
                && (self.is_overdue || runners.and_then(WaitingRunners::latest).is_none())
    }

    /// The runner to wake for a job that has `runners`.
    pub(super) fn runner_for<'a>(
        &'a self,
        runners: Option<&'a WaitingRunners>,
    ) -> &'a Arc<Notifier> {
        runners.and_then(WaitingRunners::latest).unwrap_or(&self.maintenance)
    }

    /// Wakes a runner for each job that is still on offer.
    #[inline]
    pub(super) fn announce_offers(&mut self, outbox: &mut Outbox) {
        if std::mem::take(&mut self.has_unannounced) {
            self.offered
                .iter()
                .for_each(|(_, runners)| outbox.wake_runner(self.runner_for(Some(runners))));
        }
        if self.is_overdue {
            outbox.wake_runner(&self.maintenance);
        }
    }

    /// Whether the runner with `notifier` is about to be given a commit to apply.
    pub(super) fn has_apply_for(&self, notifier: &Arc<Notifier>) -> bool {
        let mut applies = self.offered.iter().filter(|(job, _)| matches!(job, Job::Apply { .. }));
        applies.any(|(_, runners)| self.allows(notifier, Some(runners)))
    }

    /// Hands out a job that was never on offer.
    pub(super) fn start(&mut self, job: Job, into: &mut Vec<Job>) {
        self.running += 1;
        into.push(job);
    }

    /// Hands out the offered jobs that the runner with `notifier` may take. It `comes_again` if it
    /// has left a job that is due.
    pub(super) fn take(
        &mut self,
        notifier: &Arc<Notifier>,
        comes_again: bool,
        into: &mut Vec<Job>,
    ) {
        let (mut offered, before) = (std::mem::take(&mut self.offered), into.len());
        let taken = offered.extract_if(.., |(_, runners)| self.allows(notifier, Some(runners)));
        into.extend(taken.map(|(job, _)| job));
        self.offered = offered;
        self.running += into.len() - before;
        self.is_overdue &= comes_again || !Arc::ptr_eq(notifier, &self.maintenance);
    }

    pub(super) fn finish(&mut self) {
        self.running = self.running.saturating_sub(1);
    }

    /// Whether no job is running or on offer.
    pub(super) fn is_idle(&self) -> bool {
        self.running == 0 && self.offered.is_empty()
    }

    /// Takes back the writes that have not started. Gives each commit's last number and contents.
    pub(super) fn withdraw_writes(&mut self) -> impl Iterator<Item = (Sequence, Contents)> {
        let writes = self.offered.extract_if(.., |(job, _)| matches!(job, Job::Write { .. }));
        writes.map(|(job, _)| match job {
            Job::Write { commit, contents, .. } => (commit.last, contents),
            _ => unreachable!("only writes were taken out"),
        })
    }

    /// Stops waiting for the jobs that are running.
    pub(super) fn abandon(&mut self) {
        self.running = 0;
    }
}
