//! Runs the log's jobs on one thread's driver, so a write's I/O stays on the thread that caused it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::future::{self, OptionFuture};
use futures_util::stream::{FuturesUnordered, StreamExt};

use udepot_io::Driver;
use udepot_log::Stream;
use udepot_log::commit::encode_segment_header;

use super::Engine;
use crate::log::{Bell, Completion, Job, Knowledge};
use crate::volume::{Extent, Key, Volume};
use crate::{Error, Result};

type Running = Pin<Box<dyn Future<Output = Result<Completion>>>>;

/// A job that it has taken must be finished, or the log stops. So dropping it blocks until then.
pub(crate) struct Pump {
    engine: Arc<Engine>,
    driver: Driver,
    bell: Arc<Bell>,
    running: FuturesUnordered<Running>,
    jobs: Vec<Job>,
    completions: Vec<Result<Completion>>,
}

impl Pump {
    pub(crate) fn new(engine: Arc<Engine>, driver: Driver, bell: Arc<Bell>) -> Self {
        let running = FuturesUnordered::new();
        Self { engine, driver, bell, running, jobs: Vec::new(), completions: Vec::new() }
    }

    /// Reports the jobs that have finished, and starts those that are due. What falls due meanwhile
    /// wakes the task again, behind the callers that were answered.
    pub(crate) fn poll(&mut self, context: &mut Context<'_>) {
        self.collect(context);
        if !self.bell.listen(context.waker()) && self.completions.is_empty() {
            return;
        }
        self.engine.with_log(|log| {
            self.completions.drain(..).for_each(|completion| log.finish(completion));
            log.take_jobs(&self.bell, &mut self.jobs);
        });
        for job in self.jobs.drain(..) {
            let (volume, driver) = (self.engine.volume.clone(), self.driver.clone());
            self.running.push(Box::pin(async move { perform(&volume, &driver, job).await }));
        }
        self.collect(context);
        if !self.completions.is_empty() {
            context.waker().wake_by_ref();
        }
    }

    fn collect(&mut self, context: &mut Context<'_>) {
        while !self.running.is_empty()
            && let Poll::Ready(Some(completion)) = self.running.poll_next_unpin(context)
        {
            self.completions.push(completion);
        }
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.engine.with_log(|log| log.retire(&self.bell));
        loop {
            self.collect(&mut Context::from_waker(Waker::noop()));
            self.engine.with_log(|log| {
                self.completions.drain(..).for_each(|completion| log.finish(completion));
            });
            if self.running.is_empty() && !self.driver.is_busy() {
                return;
            }
            if !self.driver.turn(Waker::noop()) && self.driver.is_busy() {
                self.driver.wait();
            }
        }
    }
}

async fn perform(volume: &Volume, driver: &Driver, job: Job) -> Result<Completion> {
    let array = &volume.array;
    match job {
        Job::Probe { flight, pool, key, hash } => {
            let key = Key { pool, bytes: &key, hash };
            let knowledge = match volume.find(driver, key, Extent::Head).await {
                Ok(found) => Knowledge::Known(found.map(|found| found.stored)),
                Err(error @ Error::Damaged { .. }) => Box::pin(volume.find_unreadable(driver, key))
                    .await
                    .map_or(Knowledge::Failed(error), Knowledge::Unreadable),
                Err(error) => Knowledge::Failed(error),
            };
            Ok(Completion::Probed(flight, knowledge))
        }
        Job::Commit { commit, buffer, is_durable, leaves } => {
            if commit.stream == Stream::Hot {
                volume.cache_written(&commit, &buffer);
            }
            let (segment, placement) = (commit.at.segment, &volume.placement);
            let header = OptionFuture::from(commit.opens_segment().then(|| {
                let unit = volume.unit(|into| {
                    encode_segment_header(volume.salt, segment, commit.generation, into)
                });
                array.write_as(driver, placement.start(segment), unit, is_durable)
            }));
            let records = array.write_as(driver, placement.position(commit.at), buffer, is_durable);
            if volume.geometry.spread.is_zoned {
                if let Some(left) = leaves {
                    array.finish(driver, placement.start(left)).await?;
                }
                header.await.transpose()?;
                records.await?;
            } else {
                // Both are awaited: the device is not released under a write.
                let (header, records) = future::join(header, records).await;
                header.transpose().and(records)?;
            }
            Ok(Completion::Committed(commit.last))
        }
        Job::Seal { offset, seal } => {
            let unit = volume.unit(|into| seal.encode(volume.salt, into));
            let write = |slot| array.write_slot(driver, slot, unit.clone());
            let written = future::join_all(volume.seal_slots(offset).map(write)).await;
            written.into_iter().collect::<Result<()>>()?;
            Ok(Completion::Sealed(seal))
        }
        Job::Flush => array.flush(driver).await.map(|()| Completion::Flushed),
    }
}
