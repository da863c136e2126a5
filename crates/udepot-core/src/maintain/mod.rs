//! The background of an open store: cleaning, eviction, checkpoints, discards, growth, orders, and closing.

mod background;
mod checkpoint;
mod cleaners;
mod evacuate;
mod files;
mod grow;
mod order;
mod pace;
mod pass;
mod plan;
mod reap;
mod recycle;
mod stale;
mod superblock;

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{join_all, join4, join5};
use udepot_io::Driver;

use crate::Result;
use crate::engine::Engine;
use crate::recover::Anchor;
use crate::volume::{Count, Volume};
use crate::write::JobRunner;
use checkpoint::Checkpointer;
use cleaners::Cleaners;
use evacuate::evacuate;
pub(crate) use files::FileWatch;
use order::{build_orders, cluster, fold_orders};
use pace::pace;
use pass::{Eviction, Purpose};
use plan::{Planner, Step, Task};
use recycle::{discard, recycle};
use stale::mark_stale;
use superblock::SuperblockWriter;

/// Starts a thread with this name. A simulation has no threads, and does all such work in place.
pub(crate) type Spawn = fn(&str, Box<dyn FnOnce() + Send>) -> std::io::Result<()>;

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
    spawn: Option<Spawn>,
) -> Result<()> {
    let mailbox = engine.writes().maintenance_mailbox().clone();
    let mut runner = JobRunner::new(engine.writes().clone(), driver.clone(), mailbox);
    let mut life = pin!(live(&engine, &driver, (anchor, files), spawn));
    poll_fn(|context| {
        let result = life.as_mut().poll(context);
        runner.poll(context);
        result
    })
    .await
}

async fn live(
    engine: &Arc<Engine>,
    driver: &Driver,
    (anchor, mut files): (Anchor, FileWatch),
    spawn: Option<Spawn>,
) -> Result<()> {
    if engine.is_read_only {
        engine.log().until(|log| log.has_no_requests_left().then_some(())).await;
        engine.volume.array.release();
        return Ok(());
    }
    let signals = Signals::default();
    let superblock = SuperblockWriter::new(engine, driver, anchor);
    let mut checkpointer = Checkpointer::new(engine, driver, &superblock, spawn);
    let report = |result: Result<()>| {
        engine.log().with(|log| result.unwrap_or_else(|error| log.fail(error)));
    };
    let cleaner = async {
        let cleaners = Cleaners::new(engine, driver, spawn);
        report(clean(&cleaners, driver, &signals).await);
        cleaners.stop().await;
        signals.has_stopped.set(true);
        engine.log().with(|log| log.notify());
    };
    let checkpoints = async { report(checkpointer.run(&signals).await) };
    let leases = async { report(superblock.run(&signals).await) };
    let watch = async { report(files.run((engine, driver), &superblock, &signals).await) };
    let others = join4(
        discard(engine, driver, &signals),
        pace(engine, driver, &signals),
        fold_orders(engine, driver, &signals),
        build_orders(engine, driver, &signals),
    );
    join5(cleaner, checkpoints, leases, watch, others).await;
    if engine.volume.budget.is_cache()
        && engine.log().with(|log| log.health().check_health().is_err())
        && let Err(error) = mark_stale(engine, driver, &superblock.current().await).await
    {
        tracing::error!("the cache cannot note that it is out of date, so clear it: {error}");
    }
    engine.log().until(|log| log.has_no_requests_left().then_some(())).await;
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

async fn clean(cleaners: &Cleaners<'_>, driver: &Driver, signals: &Signals) -> Result<()> {
    let (engine, mut planner) = (cleaners.engine(), Planner::default());
    let threads = engine.volume.budget.cleaner_threads;
    loop {
        match engine.log().until(|log| planner.next(log, signals.wants_checkpoint.get())).await {
            Step::Stop => return Ok(()),
            Step::Settle => engine.log().make_durable(false).await?,
            Step::Release(segments) => {
                // The writes that emptied them may be applied without being durable.
                engine.log().make_durable(false).await?;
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
                // The shares add up to the threads, so there are no more passes than were budgeted.
                let passes = victims.iter().zip(0..).map(|(&one, place)| {
                    let share = (threads + place) / victims.len() as u32;
                    evacuate(cleaners, share, one, Purpose::Clean)
                });
                for (ending, &victim) in join_all(passes).await.into_iter().zip(&victims) {
                    planner.note(Task::Segment(victim), ending?);
                }
            }
            Step::Reuse(segment) => {
                planner.note(
                    Task::Segment(segment),
                    evacuate(cleaners, 0, segment, Purpose::Clean).await?,
                );
            }
            Step::Evict(segment, eviction) => {
                let before = engine.volume.counters.total(Count::Evicted);
                let ending = evacuate(cleaners, threads, segment, Purpose::Evict(eviction)).await?;
                count_if_for_memory(&engine.volume, eviction, before);
                planner.note(Task::Segment(segment), ending);
            }
            Step::Sweep(segment) => {
                let ending = evacuate(cleaners, threads, segment, Purpose::Sweep).await?;
                planner.note(Task::Segment(segment), ending);
            }
            Step::Reap { despite_readers } => {
                planner.note(Task::Reaping, reap::reap(engine, driver, despite_readers).await?);
            }
            Step::Cluster => cluster(engine, driver).await?,
            Step::Refused | Step::EndedSnapshot | Step::GaveUpEntries => {}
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
