//! The background of an open store: cleaning, eviction, checkpoints, discards, growth, and closing.

mod checkpoint;
mod evacuate;
mod files;
mod grow;
mod plan;
mod reap;
mod recycle;
mod stale;
mod superblock;

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{join_all, join5};
use udepot_io::Driver;

use crate::Result;
use crate::engine::Engine;
use crate::recover::Anchor;
use crate::volume::{Count, Volume};
use crate::write::JobRunner;
use checkpoint::Checkpointer;
use evacuate::{Eviction, Purpose, evacuate};
pub(crate) use files::FileWatch;
use grow::Offload;
use plan::{Planner, Step, Task};
use recycle::{discard, recycle};
use stale::mark_stale;
use superblock::SuperblockWriter;

/// What the cleaner tells the other tasks. Each change is followed by an event of the log.
#[derive(Default)]
struct Signals {
    wants_checkpoint: Cell<bool>,
    has_stopped: Cell<bool>,
}

/// Maintains the store until it is told to close, closes it, and releases the device.
pub(crate) async fn maintain(
    engine: Arc<Engine>,
    driver: Driver,
    (anchor, files): (Anchor, FileWatch),
    offload: Offload,
) -> Result<()> {
    let mailbox = engine.writes().maintenance_mailbox().clone();
    let mut runner = JobRunner::new(engine.writes().clone(), driver.clone(), mailbox);
    let mut life = pin!(live(&engine, &driver, (anchor, files), offload));
    poll_fn(|context| {
        let result = life.as_mut().poll(context);
        runner.poll(context);
        result
    })
    .await
}

async fn live(
    engine: &Engine,
    driver: &Driver,
    (anchor, mut files): (Anchor, FileWatch),
    offload: Offload,
) -> Result<()> {
    if engine.is_read_only {
        engine.log().until(|log| log.is_drained().then_some(())).await;
        engine.volume.array.release();
        return Ok(());
    }
    let signals = Signals::default();
    let superblock = SuperblockWriter::new(engine, driver, anchor);
    let mut checkpointer = Checkpointer::new(engine, driver, &superblock, offload);
    let report = |result: Result<()>| {
        engine.log().with(|log| result.unwrap_or_else(|error| log.fail(error)));
    };
    let cleaner = async {
        report(clean(engine, driver, &signals).await);
        signals.has_stopped.set(true);
        engine.log().with(|log| log.notify());
    };
    let checkpoints = async { report(checkpointer.run(&signals).await) };
    let leases = async { report(superblock.run(&signals).await) };
    let watch = async { report(files.run((engine, driver), &superblock, &signals).await) };
    join5(cleaner, checkpoints, leases, watch, discard(engine, driver, &signals)).await;
    if engine.volume.budget.is_cache()
        && engine.log().with(|log| log.health().check_health().is_err())
        && let Err(error) = mark_stale(engine, driver, &superblock.current().await).await
    {
        tracing::error!("the cache cannot note that it is out of date, so clear it: {error}");
    }
    engine.log().until(|log| log.is_drained().then_some(())).await;
    report(checkpointer.close().await);
    let result = engine
        .log()
        .until(|log| {
            log.is_quiet().then(|| log.health().check_health().and(log.health().check_files()))
        })
        .await;
    engine.volume.array.release();
    result
}

async fn clean(engine: &Engine, driver: &Driver, signals: &Signals) -> Result<()> {
    let mut planner = Planner::default();
    loop {
        match engine.log().until(|log| planner.next(log, signals.wants_checkpoint.get())).await {
            Step::Stop => return Ok(()),
            Step::Settle => engine.barrier(false).await?,
            Step::Release(segments) => {
                // The writes that emptied them may be applied without being durable.
                engine.barrier(false).await?;
                recycle(engine, driver, &segments, |space| {
                    segments.iter().for_each(|&segment| space.release(segment));
                })
                .await?;
            }
            Step::Checkpoint => {
                signals.wants_checkpoint.set(true);
                engine.log().with(|log| log.notify());
            }
            Step::Clean(segment) => {
                let victims = engine.log().with(|log| planner.with_companions(log, segment));
                let passes =
                    victims.iter().map(|&one| evacuate(engine, driver, one, Purpose::Clean));
                for (ending, &victim) in join_all(passes).await.into_iter().zip(&victims) {
                    planner.note(Task::Segment(victim), ending?);
                }
            }
            Step::Evict(segment, eviction) => {
                let before = engine.volume.counters.total(Count::Evicted);
                let ending = evacuate(engine, driver, segment, Purpose::Evict(eviction)).await?;
                count_if_for_memory(&engine.volume, eviction, before);
                planner.note(Task::Segment(segment), ending);
            }
            Step::Sweep(segment) => {
                let ending = evacuate(engine, driver, segment, Purpose::Sweep).await?;
                planner.note(Task::Segment(segment), ending);
            }
            Step::Reap { despite_readers } => {
                planner.note(Task::Reaping, reap::reap(engine, driver, despite_readers).await?);
            }
            Step::Refused => {}
        }
    }
}

/// Counts the keys that went since [`Count::Evicted`] was `before`, if memory was the reason.
fn count_if_for_memory(volume: &Volume, eviction: Eviction, before: u64) {
    let Volume { path, counters, geometry, .. } = volume;
    let evicted = counters.total(Count::Evicted) - before;
    if evicted == 0 || eviction.keys == u64::MAX || volume.max_keys() >= geometry.max_keys {
        return;
    }
    if counters.total(Count::EvictedForMemory) == 0 {
        tracing::warn!(
            ?path,
            "the cache evicts because its memory holds only {} keys, although the device has \
             room: raise the memory limit (-m, --memory or Builder::memory_limit)",
            volume.max_keys()
        );
    }
    counters.add(Count::EvictedForMemory, evicted as usize);
}
