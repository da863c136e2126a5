//! A tiny store whose every poll and completion the test orders. It never ticks by itself.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use udepot_core::simulation::{self, Setup, Simulated};
use udepot_core::{Durability, Error, Event, Finding, Harm, LocalDriver, LocalStore, Mode};
use udepot_io::Device;
use udepot_io::simulated::{Disk, Outcome};
use udepot_log::{Geometry, Spread};

pub(crate) const UNIT_BYTES: usize = 512;
pub(crate) const GEOMETRY: Geometry = Geometry {
    segment_bytes: 16384,
    segment_count: 20,
    max_segments: 64,
    write_unit_bytes: UNIT_BYTES as u32,
    grain_bytes: 8,
    block_bytes: 2048,
    max_keys: 1000,
    fingerprint_bits: 20,
    spread: Spread::ONE,
};
pub(crate) const EIO: Outcome = Outcome::Error(5);

pub(crate) fn setup(disk: &Disk, durability: Durability, time_ms: Arc<AtomicU64>) -> Setup {
    let spread = Spread { is_zoned: disk.device().zones().is_some(), ..Spread::ONE };
    Setup {
        durability,
        time: Arc::new(move || (time_ms.load(Relaxed), (1 << 40) + time_ms.load(Relaxed))),
        ..Setup::new(Geometry { spread, ..GEOMETRY })
    }
}

pub(crate) fn poll<T>(future: Pin<&mut (impl Future<Output = T> + ?Sized)>) -> Poll<T> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// Completes `future`, with a `step` after each poll.
pub(crate) fn run<T>(future: impl Future<Output = T>, mut step: impl FnMut()) -> T {
    let mut future = pin!(future);
    for _ in 0..1000 {
        if let Poll::Ready(result) = poll(future.as_mut()) {
            return result;
        }
        step();
    }
    panic!("the store hangs");
}

pub(crate) fn complete_oldest(disk: &Disk) {
    if disk.in_flight() > 0 {
        disk.complete(0, Outcome::Success);
    }
}

pub(crate) async fn opening(disk: &Disk) -> Result<(), Error> {
    simulation::open(disk.devices(), setup(disk, Durability::Sync, Arc::default()), false)
        .await
        .map(drop)
}

/// Opens the store with a time and random numbers of its own, and closes it.
pub(crate) async fn brief_life(disk: &Disk, random: u64) -> Result<(), Error> {
    let time_ms = Arc::new(AtomicU64::new(random));
    let setup = Setup { random: [random; 4], ..setup(disk, Durability::Sync, time_ms) };
    let (engine, maintenance) = simulation::open(disk.devices(), setup, false).await?;
    engine.begin_closing();
    maintenance.await
}

pub(crate) fn reopen(image: &[u8]) -> Result<(), Error> {
    let disk = Disk::new(image.to_vec(), UNIT_BYTES, 0);
    run(opening(&disk), || complete_oldest(&disk))
}

/// The harm that a check finds in a copy of the disk.
pub(crate) fn harm(disk: &Disk) -> Vec<Finding> {
    let (disk, mut found) = (disk.copy(), Vec::new());
    let mut listener = |event| match event {
        Event::Found(finding) if finding.harm != Harm::None => found.push(finding),
        _ => {}
    };
    let setup = setup(&disk, Durability::Sync, Arc::default());
    let check = simulation::inspect(disk.devices(), setup, &mut listener, None);
    run(check, || complete_oldest(&disk)).unwrap();
    found
}

pub(crate) struct Rig {
    pub(crate) disk: Disk,
    pub(crate) engine: Simulated,
    pub(crate) store: LocalStore,
    pub(crate) time_ms: Arc<AtomicU64>,
    /// How closing went, once it has ended.
    pub(crate) closed: Option<Result<(), Error>>,
    /// The first is that of `store`.
    drivers: Vec<LocalDriver>,
    maintenance: Pin<Box<dyn Future<Output = Result<(), Error>>>>,
}

impl Rig {
    pub(crate) fn new(durability: Durability, seed: u64) -> Self {
        let disk = Disk::new(vec![0; GEOMETRY.device_bytes() as usize], UNIT_BYTES, seed);
        Self::on(disk, durability, true)
    }

    pub(crate) fn cache() -> Self {
        let disk = Disk::new(vec![0; GEOMETRY.device_bytes() as usize], UNIT_BYTES, 0);
        Self::open(disk.devices(), disk, (Durability::Sync, Mode::Cache), true)
    }

    /// Under `buffer`, with values of over 100 bytes in chunks of 50.
    pub(crate) fn chunking() -> Self {
        let disk = Disk::new(vec![0; GEOMETRY.device_bytes() as usize], UNIT_BYTES, 0);
        let change = |setup| Setup { chunking: Some((100, 50)), ..setup };
        Self::open_with(disk.devices(), disk, Durability::Buffer, change, true)
    }

    pub(crate) fn on(disk: Disk, durability: Durability, format: bool) -> Self {
        Self::open(disk.devices(), disk, (durability, Mode::Store), format)
    }

    pub(crate) fn open(
        devices: Vec<Device>,
        disk: Disk,
        (durability, mode): (Durability, Mode),
        format: bool,
    ) -> Self {
        Self::open_with(devices, disk, durability, |setup| Setup { mode, ..setup }, format)
    }

    pub(crate) fn open_with(
        devices: Vec<Device>,
        disk: Disk,
        durability: Durability,
        change: impl FnOnce(Setup) -> Setup,
        format: bool,
    ) -> Self {
        let time_ms = Arc::<AtomicU64>::default();
        let setup = change(setup(&disk, durability, time_ms.clone()));
        let opening = simulation::open(devices, setup, format);
        let (engine, maintenance) = run(opening, || complete_oldest(&disk)).unwrap();
        let (store, driver) = engine.attach().unwrap();
        let maintenance = Box::pin(maintenance);
        Self { disk, engine, store, time_ms, closed: None, drivers: vec![driver], maintenance }
    }

    /// A further worker, whose driver is polled along with the first.
    pub(crate) fn attach(&mut self) -> LocalStore {
        let (store, driver) = self.engine.attach().unwrap();
        self.drivers.push(driver);
        store
    }

    pub(crate) fn poll_driver(&mut self) {
        (0..3).for_each(|_| self.turn_driver());
    }

    pub(crate) fn turn_driver(&mut self) {
        self.drivers.iter_mut().for_each(|driver| assert!(poll(Pin::new(driver)).is_pending()));
    }

    pub(crate) fn poll_maintenance(&mut self) {
        for _ in 0..3 {
            if self.closed.is_none()
                && let Poll::Ready(result) = poll(self.maintenance.as_mut())
            {
                self.closed = Some(result);
            }
        }
    }

    /// Completes the oldest I/O, and lets everything follow from that.
    pub(crate) fn step(&mut self) {
        complete_oldest(&self.disk);
        self.poll_driver();
        self.poll_maintenance();
    }

    /// Ticks until all that was written is durable and sealed.
    pub(crate) fn rest(&mut self) {
        for _ in 0..4 {
            self.engine.tick();
            (0..30).for_each(|_| self.step());
        }
    }

    /// Closes the store, and shows `watch` the disk after each I/O.
    pub(crate) fn close(&mut self, mut watch: impl FnMut(&Disk)) {
        self.engine.begin_closing();
        while self.closed.is_none() {
            self.step();
            watch(&self.disk);
        }
    }

    pub(crate) fn run<T>(&mut self, future: impl Future<Output = T>) -> T {
        run(future, || self.step())
    }
}

impl Drop for Rig {
    /// A driver that is dropped waits for its I/O.
    fn drop(&mut self) {
        self.disk.kill();
    }
}
