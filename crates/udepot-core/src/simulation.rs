//! The shipping engine with no thread and no clock of its own, for deterministic tests. The test
//! polls its tasks, ticks it, and completes its I/O.
//!
//! This module is for uDepot's own tests, and may change in any release.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use udepot_index::Cursor;
use udepot_io::{Device, Driver};
use udepot_log::superblock::KeyHash;
use udepot_log::{Address, Geometry, SegmentId, Stream};

use crate::engine::Engine;
use crate::handle::{Reactor, attach};
use crate::maintain::maintain;
use crate::recover::{Anchor, Settings, recover};
use crate::{Durability, Error, LocalDriver, LocalStore, Result};

/// All that a real store derives or fixes.
#[derive(Clone)]
pub struct Setup {
    /// The dimensions of a new store.
    pub geometry: Geometry,
    /// The width of a new store's fingerprints.
    pub fingerprint_bits: u32,
    /// A new store's ids and hash key.
    pub random: [u64; 4],
    /// The index's tables have at most two to this power of buckets.
    pub bucket_bits: u32,
    /// What an acknowledged write survives.
    pub durability: Durability,
    /// Writes are not decided while this much is not yet durable.
    pub backlog_bytes: u64,
    /// Gives the milliseconds of a monotonic clock, and of the system's.
    pub time: Arc<dyn Fn() -> (u64, u64) + Send + Sync>,
}

/// An open store.
#[derive(Clone)]
pub struct Simulated(Arc<Engine>);

/// Opens the store on `device`, after formatting it if asked. Also returns the maintenance task,
/// which ends when the store has closed.
pub async fn open(
    device: Device,
    setup: Setup,
    format: bool,
) -> Result<(Simulated, impl Future<Output = Result<()>>)> {
    let path: Arc<Path> = Arc::from(Path::new("simulated"));
    let failed = |cause| Error::io(&path, "open", cause);
    let (driver, size) = (Driver::new(&device).map_err(failed)?, device.size().map_err(failed)?);
    let opening = async {
        let Setup {
            geometry,
            fingerprint_bits,
            random,
            bucket_bits,
            durability,
            backlog_bytes,
            time,
        } = setup;
        let mut anchor = Anchor::blank(geometry, size, KeyHash::Sip13, fingerprint_bits, random);
        if format {
            anchor.format(&path, &driver).await?;
        } else {
            anchor = Anchor::read(&path, &driver, size).await?;
        }
        anchor.check_size(&path, size)?;
        let settings =
            Settings { durability, backlog_bytes, layout: anchor.layout(bucket_bits)?, time };
        let engine = recover((path.clone(), device, &driver), &mut anchor, settings).await?;
        Ok::<_, Error>((Arc::new(engine), anchor))
    };
    let (engine, anchor) = drive(driver.clone(), opening).await?;
    Ok((Simulated(engine.clone()), drive(driver.clone(), maintain(engine, driver, anchor))))
}

async fn drive<T>(driver: Driver, future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    poll_fn(|context| {
        let result = future.as_mut().poll(context);
        driver.turn(context.waker());
        result
    })
    .await
}

impl Simulated {
    /// A further worker: a handle with a driver of its own.
    pub fn attach(&self) -> Result<(LocalStore, LocalDriver)> {
        attach(&self.0, None, |_| Ok(Reactor::None))
    }

    /// What a real store does every 50 ms.
    pub fn tick(&self) {
        self.0.tick();
    }

    /// Has the maintenance task close the store.
    pub fn begin_closing(&self) {
        self.0.begin_closing();
    }

    /// The store's time, in milliseconds.
    pub fn time_ms(&self) -> u64 {
        self.0.volume.clock.now().store_ms
    }

    /// The segment that users' writes last landed in.
    pub fn open_segment(&self) -> Option<SegmentId> {
        self.0.with_log(|log| log.ledger.cursors()[Stream::Hot as usize].map(|at| at.segment))
    }

    /// How many tables the index has.
    pub fn index_tables(&self) -> usize {
        self.0.volume.index.table_count()
    }

    /// Panics unless the index and the ledger agree on how many records each segment has.
    pub fn audit(&self) {
        let volume = &self.0.volume;
        let mut records = vec![0; volume.geometry.segment_count as usize];
        let mut cursor = Some(Cursor::default());
        while let Some(table) = cursor {
            cursor = volume.index.visit(table, |_, address| {
                records[volume.geometry.location(Address(address)).segment.row()] += 1;
            });
        }
        let ledger: Vec<u32> =
            self.0.with_log(|log| log.ledger.segments().iter().map(|row| row.records).collect());
        assert_eq!(records, ledger, "the index and the ledger disagree");
    }
}

/// How often this thread has taken each of the engine's rare paths since the last call.
pub fn take_reached() -> BTreeMap<&'static str, u64> {
    crate::trace::REACHED.take()
}
