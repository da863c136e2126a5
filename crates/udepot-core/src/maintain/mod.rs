//! The background of an open store: cleaning, eviction, checkpoints, growth, and closing.

mod checkpoint;
mod evacuate;
mod grow;
mod plan;
mod reap;

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::join;
use udepot_io::Driver;

use crate::Result;
use crate::engine::{Engine, Pump};
use crate::recover::Anchor;
use checkpoint::Checkpointer;
use evacuate::{Purpose, evacuate};
use grow::Offload;
use plan::{Chore, Planner, Step};

/// What the cleaner tells the checkpointer. Each change is followed by an event of the log.
#[derive(Default)]
struct Signals {
    wants_checkpoint: Cell<bool>,
    has_stopped: Cell<bool>,
}

/// Maintains the store until it is told to close, closes it, and releases the device.
pub(crate) async fn maintain(
    engine: Arc<Engine>,
    driver: Driver,
    anchor: Anchor,
    offload: Offload,
) -> Result<()> {
    let bell = engine.with_log(|log| log.maintenance_bell());
    let mut pump = Pump::new(engine.clone(), driver.clone(), bell);
    let mut life = pin!(live(&engine, &driver, anchor, offload));
    poll_fn(|context| {
        let result = life.as_mut().poll(context);
        pump.poll(context);
        result
    })
    .await
}

async fn live(engine: &Engine, driver: &Driver, anchor: Anchor, offload: Offload) -> Result<()> {
    if engine.is_read_only {
        engine.until(|log| log.is_drained().then_some(())).await;
        engine.volume.device.release();
        return Ok(());
    }
    let signals = Signals::default();
    let mut checkpointer = Checkpointer::new(engine, driver, anchor, offload);
    let report = |result: Result<()>| {
        engine.with_log(|log| result.unwrap_or_else(|error| log.fail(error)));
    };
    let cleaner = async {
        report(clean(engine, driver, &signals).await);
        signals.has_stopped.set(true);
        engine.with_log(|log| log.notify());
    };
    join(cleaner, async { report(checkpointer.run(&signals).await) }).await;
    engine.until(|log| log.is_drained().then_some(())).await;
    report(checkpointer.close().await);
    let result = engine.until(|log| log.is_quiet().then(|| log.check_health())).await;
    engine.volume.device.release();
    result
}

async fn clean(engine: &Engine, driver: &Driver, signals: &Signals) -> Result<()> {
    let mut planner = Planner::default();
    loop {
        match engine.until(|log| planner.next(log, signals.wants_checkpoint.get())).await {
            Step::Stop => return Ok(()),
            Step::Settle => engine.barrier(false).await?,
            Step::Release(segments) => {
                // The writes that emptied them may have landed without being durable.
                engine.barrier(false).await?;
                engine.with_log(|log| {
                    segments.into_iter().for_each(|segment| log.space.release(segment));
                    log.decide_queued();
                    log.notify();
                });
            }
            Step::Checkpoint => {
                signals.wants_checkpoint.set(true);
                engine.with_log(|log| log.notify());
            }
            Step::Clean(segment) => {
                let ending = evacuate(engine, driver, segment, Purpose::Clean).await?;
                planner.note(Chore::Segment(segment), ending);
            }
            Step::Evict(segment, eviction) => {
                let ending = evacuate(engine, driver, segment, Purpose::Evict(eviction)).await?;
                planner.note(Chore::Segment(segment), ending);
            }
            Step::Sweep(segment) => {
                let ending = evacuate(engine, driver, segment, Purpose::Sweep).await?;
                planner.note(Chore::Segment(segment), ending);
            }
            Step::Reap { despite_readers } => {
                planner.note(Chore::Reaping, reap::reap(engine, driver, despite_readers).await?);
            }
            Step::Refused => {}
        }
    }
}
