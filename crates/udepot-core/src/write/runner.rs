//! The job runner: one thread's share of the write path, after the first poll of each write.
//!
//! A runner drains the queues in its mailbox, reads their keys' old headers, and carries out the
//! jobs that the log gives it. All of its I/O goes through its own thread's driver.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::future::{self, OptionFuture};
use futures_util::stream::{FuturesUnordered, StreamExt};
use udepot_io::Driver;
use udepot_log::commit::{Commit, encode_segment_header};
use udepot_log::seal::Seal;
use udepot_log::{SegmentId, Stream};

use super::apply::apply;
use super::drain::{Drain, DrainOutput};
use super::{Mailbox, PanicGuard, WritePath};
use crate::log::{Completion, Contents, Job};
use crate::pending::{KeyClaim, KeyRecord, assemble};
use crate::trace::preemption_point;
use crate::volume::{Extent, Volume};
use crate::{Error, Result};

/// A job that a runner has taken must be finished, or the log stops. So dropping the runner blocks
/// until then.
pub(crate) struct JobRunner {
    path: Arc<WritePath>,
    driver: Driver,
    mailbox: Arc<Mailbox>,
    /// `None` once the task has ended or panicked.
    task: Option<Pin<Box<dyn Future<Output = ()>>>>,
}

impl JobRunner {
    pub(crate) fn new(path: Arc<WritePath>, driver: Driver, mailbox: Arc<Mailbox>) -> Self {
        let task = Box::pin(run(path.clone(), driver.clone(), mailbox.clone()));
        Self { path, driver, mailbox, task: Some(task) }
    }

    /// Does one round of what is due. What falls due meanwhile wakes the task again, behind the
    /// callers that were answered.
    pub(crate) fn poll(&mut self, context: &mut Context<'_>) {
        let on_panic = PanicGuard(&self.path);
        let mut task = self.task.take();
        if task.as_mut().is_some_and(|task| task.as_mut().poll(context).is_pending()) {
            self.task = task;
        }
        std::mem::forget(on_panic);
    }
}

impl Drop for JobRunner {
    fn drop(&mut self) {
        self.path.log.with(|log| log.stop_runner(self.mailbox.notifier()));
        self.mailbox.pass_on();
        loop {
            self.poll(&mut Context::from_waker(Waker::noop()));
            if self.task.is_none() && !self.driver.is_busy() {
                return;
            }
            if !self.driver.turn(Waker::noop()) && self.driver.is_busy() {
                self.driver.wait();
            }
        }
    }
}

/// Ends once the runner is stopped and has finished all that it had begun.
async fn run(path: Arc<WritePath>, driver: Driver, mailbox: Arc<Mailbox>) {
    let (path, volume, notifier) = (&*path, &*path.volume, mailbox.notifier());
    let (mut probes, mut transfers) = (FuturesUnordered::new(), FuturesUnordered::new());
    let (mut queues, mut claims, mut jobs, mut completions) =
        <(Vec<_>, Vec<_>, Vec<_>, Vec<_>)>::default();
    let mut output = DrainOutput::default();
    loop {
        let mut has_yielded = false;
        let goes_on = poll_fn(|context| {
            while !probes.is_empty() && probes.poll_next_unpin(context).is_ready() {}
            while !transfers.is_empty()
                && let Poll::Ready(Some(completion)) = transfers.poll_next_unpin(context)
            {
                completions.push(completion);
            }
            notifier.register(context.waker());
            // Between two rounds the driver submits the I/O, and the callers get their turn.
            if !std::mem::replace(&mut has_yielded, true) {
                if notifier.is_notified() || !completions.is_empty() {
                    context.waker().wake_by_ref();
                }
                return Poll::Pending;
            }
            if notifier.take_notification() || !completions.is_empty() {
                return Poll::Ready(true);
            }
            let is_over = notifier.is_stopped() && probes.is_empty() && transfers.is_empty();
            if is_over { Poll::Ready(false) } else { Poll::Pending }
        });
        if !goes_on.await {
            return;
        }
        mailbox.take(&mut queues);
        let count = queues.len();
        for (place, queue) in queues.drain(..).enumerate() {
            queue.take_probes(&mut claims);
            probes.extend(claims.drain(..).map(|claim| probe(volume, &driver, claim)));
            // Callers who are about to be answered may write again at once, and can share the commit.
            let is_last = place + 1 == count && completions.is_empty();
            let Some(mut drain) = Drain::begin(path, &queue, notifier, &mut output, is_last) else {
                continue;
            };
            while let Some(mut group) = drain.gather() {
                preemption_point().await;
                if let Some(slot) = drain.reserve(&mut group) {
                    preemption_point().await;
                    drain.publish(group, slot);
                }
            }
        }
        loop {
            preemption_point().await;
            path.log.with(|log| {
                output.give_to(log);
                completions.drain(..).for_each(|completion| log.complete(completion));
                log.take_jobs(notifier, &mut jobs);
            });
            for job in jobs.drain(..) {
                let Job::Apply { commit, mut contents, has_batch, is_observed } = job else {
                    transfers.push(transfer(volume, &driver, job));
                    continue;
                };
                preemption_point().await;
                apply(path, (&commit, &mut contents), has_batch, is_observed);
                completions.push(Completion::Applied { last: commit.last, contents });
            }
            if completions.is_empty() {
                break;
            }
        }
    }
}

/// Reads the header of the claimed key's record.
async fn probe(volume: &Volume, driver: &Driver, claim: KeyClaim) {
    let key = claim.key();
    let record = match volume.find(driver, key, Extent::Head).await {
        Ok(found) => KeyRecord::Known(found.map(|found| found.stored)),
        Err(error @ Error::Damaged { .. }) => Box::pin(volume.find_unreadable(driver, key))
            .await
            .map_or(KeyRecord::Failed(error), KeyRecord::Unreadable),
        Err(error) => KeyRecord::Failed(error),
    };
    claim.finish_probe(record);
}

/// Carries out a job that is I/O.
async fn transfer(volume: &Volume, driver: &Driver, job: Job) -> Completion {
    match job {
        Job::Write { commit, mut contents, is_durable, leaves } => {
            let result =
                write_commit((volume, driver), (&commit, &mut contents), is_durable, leaves).await;
            Completion::Written { last: commit.last, contents, result }
        }
        Job::Seal { offset, seal } => {
            Completion::Sealed(Box::pin(write_seal(volume, driver, offset, seal)).await)
        }
        Job::Flush => Completion::Flushed(volume.array.flush(driver).await),
        Job::Apply { .. } => unreachable!("applying needs no I/O"),
    }
}

/// `leaves` is the segment that the commit's lane had before.
async fn write_commit(
    (volume, driver): (&Volume, &Driver),
    (commit, contents): (&Commit, &mut Contents),
    is_durable: bool,
    leaves: Option<SegmentId>,
) -> Result<()> {
    let buffer = assemble(volume, commit, contents.pieces());
    contents.groups().iter_mut().for_each(|group| group.pieces.clear());
    if commit.stream == Stream::Hot {
        volume.cache_written(commit, &buffer);
    }
    let Volume { array, placement, .. } = volume;
    let segment = commit.at.segment;
    let header = OptionFuture::from(commit.opens_segment().then(|| {
        let unit = volume
            .unit(|into| encode_segment_header(volume.salt, segment, commit.generation, into));
        array.write_as(driver, placement.start(segment), unit, is_durable)
    }));
    let records = array.write_as(driver, placement.position(commit.at), buffer, is_durable);
    if volume.geometry.spread.is_zoned {
        if let Some(left) = leaves {
            array.finish(driver, placement.start(left)).await?;
        }
        header.await.transpose()?;
        return records.await;
    }
    // Both are awaited, so that the device is not released under a write.
    let (header, records) = future::join(header, records).await;
    header.transpose().and(records)
}

async fn write_seal(volume: &Volume, driver: &Driver, offset: u64, seal: Seal) -> Result<Seal> {
    let unit = volume.unit(|into| seal.encode(volume.salt, into));
    let write = |slot| volume.array.write_slot(driver, slot, unit.clone());
    let written = future::join_all(volume.seal_slots(offset).map(write)).await;
    written.into_iter().collect::<Result<()>>().map(|()| seal)
}
