//! The shipping engine with no thread and no clock of its own, for deterministic tests. The test
//! polls its tasks, ticks it, and completes its I/O.
//!
//! This module is for uDepot's own tests, and may change in any release.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use udepot_index::Cursor;
use udepot_io::{Device, Driver};
use udepot_log::superblock::KeyHash;
use udepot_log::{Address, Geometry, Room, SegmentId, Stream};

use crate::backup::Backup;
use crate::budget::{Allowance, Budget};
use crate::engine::Engine;
pub use crate::fill::{Fill, Name, Sink};
use crate::handle::{Reactor, attach};
use crate::inspect::{check, salvage};
use crate::log::Lease;
use crate::maintain::{FileWatch, maintain};
use crate::recover::{
    Anchor, Discovery, NewDevice, Resume, Settings, Strictness, choose_mode, join, recover,
};
use crate::volume::{Array, Drive, Stage, TimeSource};
use crate::write::WriteQueue;
use crate::{Durability, Error, Event, LocalDriver, LocalStore, Mode, Result, Summary};

/// All that a real store derives or fixes.
#[derive(Clone)]
pub struct Setup {
    /// The dimensions of a new store on one device. Each further one adds as many segments.
    pub geometry: Geometry,
    /// A new store's ids and hash key.
    pub random: [u64; 4],
    /// The index's tables have at most two to this power of buckets.
    pub bucket_bits: u32,
    /// What an acknowledged write survives.
    pub durability: Durability,
    /// What it does when it is full.
    pub mode: Mode,
    /// Writes are not decided while this much is not yet durable.
    pub backlog_bytes: u64,
    /// A longer value is cut into chunks, and the length of those. `None` is as in a real store.
    pub chunking: Option<(usize, u32)>,
    /// The size of the read cache.
    pub cache_bytes: u64,
    /// The most keys that the memory limit holds.
    pub max_keys: Option<u64>,
    /// The memory for snapshots. `None` is as in a real store.
    pub snapshot_bytes: Option<u64>,
    /// A cache that was down for longer starts empty.
    pub max_downtime: Option<Duration>,
    /// How many numbers an opening reserves at first.
    pub lease_length: u64,
    /// `None` unless the store is opened as a replica.
    pub replica: Option<Resume>,
    /// Names the boot of the host. Zero is unknown.
    pub boot_id: u64,
    /// Gives the milliseconds since that boot, and those of the system's clock.
    pub time: Arc<dyn Fn() -> (u64, u64) + Send + Sync>,
}

impl Setup {
    /// A store under `sync` with no special feature, whose clock stands still.
    pub fn new(geometry: Geometry) -> Self {
        Self {
            geometry,
            random: [1, 2, 3, 4],
            bucket_bits: 4,
            durability: Durability::Sync,
            mode: Mode::Store,
            backlog_bytes: geometry.segment_bytes.into(),
            chunking: None,
            cache_bytes: 0,
            max_keys: None,
            snapshot_bytes: None,
            max_downtime: None,
            lease_length: Lease::FIRST_LENGTH,
            replica: None,
            boot_id: 0,
            time: Arc::new(|| (0, 1)),
        }
    }

    fn settings(&self, array: &Array, anchor: &Anchor) -> Result<Settings> {
        let (superblock, layout) = (&anchor.superblock, anchor.layout(self.bucket_bits)?);
        let allowance = Allowance {
            cache_bytes: self.cache_bytes,
            mode: choose_mode((&array.drives[0].path, superblock), self.mode, false)?,
            limit_bytes: self.max_keys.map(|_| 1 << 40),
            ..Allowance::default()
        };
        let mut budget = Budget::new(allowance, superblock.geometry, layout);
        budget.backlog_bytes = self.backlog_bytes;
        // So few that they overflow.
        budget.claim_shards = 4;
        budget.cleaner_threads = 2;
        // So short that a few keys need several leaves.
        (budget.leaf_bytes, budget.delta_step_bytes) = (64, 96);
        self.snapshot_bytes.inspect(|&bytes| budget.snapshot_bytes = bytes);
        self.max_keys.inspect(|&keys| budget.max_keys = keys);
        self.chunking.inspect(|&sizes| (budget.record_bytes, budget.chunk_bytes) = sizes);
        Ok(Settings {
            durability: self.durability,
            is_read_only: false,
            is_serving: true,
            max_downtime: self.max_downtime,
            budget,
            reach_bytes: superblock.geometry.segment_bytes.into(),
            lease_length: self.lease_length,
            time: TimeSource { boot_id: self.boot_id, read: self.time.clone() },
            cache_mark: self.boot_id,
            random: self.random.map(|word| word.wrapping_add(superblock.revision + 1)),
            replica: self.replica.clone(),
        })
    }
}

/// An open store, with the queue that its `Store` handles would share.
#[derive(Clone)]
pub struct Simulated(Arc<Engine>, Arc<WriteQueue>);

fn attach_to(devices: Vec<Device>) -> Result<(Arc<Array>, Driver)> {
    let drive = |(number, device)| Drive {
        path: Path::new(&format!("/simulated/{number}")).into(),
        device,
    };
    let array = Array::new(devices.into_iter().enumerate().map(drive).collect());
    array.driver().map(|driver| (array, driver))
}

/// Finds the store, or formats it if asked, and has blank devices join.
async fn assemble(array: &Array, driver: &Driver, setup: &Setup, format: bool) -> Result<Anchor> {
    let Setup { geometry, mode, random, .. } = *setup;
    let new_device = |drive: usize| {
        let zone_bytes = array.drives[drive].device.zones().map_or(0, |zones| zones.size_bytes);
        let room = Room { capacity_bytes: 0, zone_bytes };
        let segments = u64::from(geometry.segment_count) * room.stride(geometry.segment_bytes);
        let room = Room { capacity_bytes: room.data_offset() + segments, ..room };
        NewDevice {
            drive,
            room,
            id: random[1].wrapping_add(drive as u64) ^ (array.drives.len() as u64) << 32,
        }
    };
    let (mut anchor, blanks) = if format {
        let anchor = Anchor::blank(geometry, new_device(0), mode, KeyHash::Sip13, random);
        anchor.format(array, driver, 0).await?;
        (anchor, (1..array.drives.len()).collect())
    } else {
        let Discovery { anchor, blanks } =
            Discovery::take(array, driver, Strictness::Refuse).await?;
        (anchor.ok_or(Error::NotAStore { path: array.drives[0].path.clone() })?, blanks)
    };
    anchor.check_sizes(array)?;
    setup.settings(array, &anchor)?;
    let joined = anchor.joined(array, &blanks.into_iter().map(new_device).collect::<Vec<_>>())?;
    join((array, driver), &mut anchor, joined, || {}).await.map(|()| anchor)
}

/// Opens the store on `devices`, after formatting them if asked. Also returns the maintenance
/// task, which ends when the store has closed.
pub async fn open(
    devices: Vec<Device>,
    setup: Setup,
    format: bool,
) -> Result<(Simulated, impl Future<Output = Result<()>>)> {
    let (array, driver) = attach_to(devices)?;
    let opening = async {
        let mut anchor = assemble(&array, &driver, &setup, format).await?;
        anchor.mark(anchor.superblock.revision ^ (setup.time)().1);
        let settings = setup.settings(&array, &anchor)?;
        let engine = recover((&array, &driver), &mut anchor, settings).await?;
        Ok::<_, Error>((Arc::new(engine), anchor))
    };
    let (engine, anchor) = drive(driver.clone(), opening).await?;
    Ok((
        Simulated(engine.clone(), engine.writes().new_shared_queue()),
        drive(driver.clone(), maintain(engine, driver, (anchor, FileWatch::default()), None)),
    ))
}

/// Checks the store on `devices` or, given a `sink`, salvages it.
pub async fn inspect(
    devices: Vec<Device>,
    setup: Setup,
    listener: &mut dyn FnMut(Event),
    sink: Option<&mut Sink<'_>>,
) -> Result<Summary> {
    let (array, driver) = attach_to(devices)?;
    drive(driver.clone(), async {
        let anchor = Discovery::take(&array, &driver, Strictness::Refuse).await?.anchor;
        let anchor = anchor.ok_or(Error::NotAStore { path: array.drives[0].path.clone() })?;
        let volume = setup.settings(&array, &anchor)?.volume(array, &anchor)?;
        match sink {
            Some(sink) => {
                salvage(&volume, &driver, (&anchor.superblock, false), listener, sink).await
            }
            None => check(&volume, &driver, &anchor.superblock, listener).await,
        }
    })
    .await
}

/// Gives `sink` the content of a backup.
pub fn read_backup(bytes: &[u8], sink: &mut Sink<'_>) -> Result<()> {
    Backup::open(bytes)?.read(&mut drop, sink).map(drop)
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
    /// A further worker: a handle with a driver and a write queue of its own.
    pub fn attach(&self) -> Result<(LocalStore, LocalDriver)> {
        attach(&self.0, None, (self.0.default_pool(), self.0.writes().new_queue()), |_| {
            Ok(Reactor::None)
        })
    }

    /// A further worker that shares its write queue with others, as those of a `Store` do. Its driver
    /// must always be polled.
    pub fn attach_shared(&self) -> Result<(LocalStore, LocalDriver)> {
        attach(&self.0, None, (self.0.default_pool(), self.1.clone()), |_| Ok(Reactor::None))
    }

    /// What a real store does every 50 ms.
    pub fn tick(&self) {
        self.0.writes().tick();
    }

    /// Has the maintenance task close the store.
    pub fn begin_closing(&self) {
        self.0.begin_closing();
    }

    /// The store's time, in milliseconds.
    pub fn time_ms(&self) -> u64 {
        self.0.volume.clock.now().store_ms
    }

    /// The segment that users' writes were last applied in.
    pub fn open_segment(&self) -> Option<SegmentId> {
        self.0
            .log()
            .with(|log| log.usage_table().cursors()[Stream::Hot as usize].map(|at| at.segment))
    }

    /// The store's time at which the pool is to be cleared, even if that has passed. Zero is never.
    pub fn deadline_ms(&self, pool: &str) -> u64 {
        self.0.log().with(|log| {
            log.catalog(Stage::Decided).named(pool).map_or(0, |pool| pool.settings.clear_at_ms)
        })
    }

    /// How many entries the index has, by all that was decided.
    pub fn index_entries(&self) -> u64 {
        self.0.log().with(|log| log.usage().keys)
    }

    /// How many keys have a write in flight, or a read for one.
    pub fn claimed_keys(&self) -> usize {
        self.0.writes().claims().len()
    }

    /// How many tables the index has.
    pub fn index_tables(&self) -> usize {
        self.0.volume.index.table_count()
    }

    /// Panics unless the index and the usage table agree on how many records each segment has. They
    /// may differ while a commit is being applied, and nothing is checked then.
    pub fn audit(&self) {
        if self.0.log().peek(|log| log.is_applying()) {
            return;
        }
        let volume = &self.0.volume;
        let mut records = vec![0; self.0.log().with(|log| log.usage_table().segments().len())];
        let mut cursor = Some(Cursor::default());
        while let Some(table) = cursor {
            cursor = volume.index.visit(table, |_, address| {
                records[volume.geometry.location(Address(address)).segment.row()] += 1;
            });
        }
        let usage_table: Vec<u32> = self
            .0
            .log()
            .with(|log| log.usage_table().segments().iter().map(|row| row.records).collect());
        assert_eq!(records, usage_table, "the index and the usage table disagree");
    }
}

/// How often this thread has taken each of the engine's rare paths since the last call.
pub fn take_reached() -> BTreeMap<&'static str, u64> {
    crate::trace::REACHED.take()
}

/// The keys that this thread has set out to evict since the last call. `None` is an unreadable one.
pub fn take_evicted() -> Vec<Option<Vec<u8>>> {
    crate::trace::EVICTED.take()
}

/// Has this thread's tasks stop between the steps of a write that no lock joins, as if another
/// thread had got in between. Each bit, from the lowest, is for one such place that is reached.
pub fn preempt(places: u64) {
    crate::trace::PREEMPTIONS.set(places);
}

/// Whether a task of this thread has stopped in such a place. A real thread would go on, so the
/// task must be polled again even if nobody waits for it.
pub fn is_preempted() -> bool {
    crate::trace::PREEMPTED.with(std::rc::Rc::strong_count) > 1
}
