//! Runs a store on a simulated disk that never fails, and panics if it hangs.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use udepot_core::replica::Resume;
use udepot_core::simulation::{self, Setup, Simulated, Sink};
use udepot_core::{Event, Finding, LocalDriver, LocalStore, Result};
use udepot_io::simulated::{Disk, Outcome};
use udepot_log::Geometry;

pub const SECTOR_BYTES: usize = 512;
/// Far more rounds than the slowest request takes, with all the cleaning that it may wait for.
const PATIENCE: usize = 100_000;
/// A store that has done no I/O for this many rounds waits for a tick.
const IDLE_ROUNDS: usize = 8;

/// What the simulation must be told of a store.
#[derive(Clone, Copy)]
pub struct Shape {
    pub geometry: Geometry,
    pub bucket_bits: u32,
}

impl Shape {
    fn setup(self, start_ms: u64, clock: Arc<AtomicU64>) -> Setup {
        Setup {
            random: [0x5eed_0001, 2, 3, 4],
            bucket_bits: self.bucket_bits,
            time: Arc::new(move || (clock.load(Relaxed), start_ms + clock.load(Relaxed))),
            ..Setup::new(self.geometry)
        }
    }

    /// Checks the store in `image` or, given a `sink`, repairs it. Returns the findings.
    pub fn inspect(
        self,
        image: &[u8],
        now_ms: u64,
        sink: Option<&mut Sink<'_>>,
    ) -> Result<Vec<Finding>> {
        let (disk, mut findings) = (Disk::new(image.to_vec(), SECTOR_BYTES, 0), Vec::new());
        let mut listener = |event| {
            if let Event::Found(finding) = event {
                findings.push(finding);
            }
        };
        let setup = self.setup(now_ms, Arc::default());
        let mut work = Box::pin(simulation::inspect(disk.devices(), setup, &mut listener, sink));
        drive(&disk, |_| poll(work.as_mut()))?;
        drop(work);
        assert!(disk.image() == image, "checking or repairing changed the image");
        Ok(findings)
    }
}

pub struct Host {
    pub store: LocalStore,
    pub disk: Disk,
    engine: Simulated,
    driver: Pin<Box<LocalDriver>>,
    maintenance: Pin<Box<dyn Future<Output = Result<()>>>>,
    elapsed_ms: Arc<AtomicU64>,
}

impl Host {
    /// Opens the store when the system's clock shows `start_ms`.
    pub fn open(disk: &Disk, shape: Shape, start_ms: u64, format: bool) -> Result<Self> {
        let elapsed_ms = Arc::new(AtomicU64::new(0));
        Self::start(disk, shape.setup(start_ms, elapsed_ms.clone()), elapsed_ms, format)
    }

    /// Opens the store as that of a follower in a replicated group.
    pub fn open_replica(disk: &Disk, shape: Shape, format: bool) -> Result<Self> {
        let elapsed_ms = Arc::new(AtomicU64::new(0));
        let setup = Setup { replica: Some(Resume::Whole), ..shape.setup(1, elapsed_ms.clone()) };
        Self::start(disk, setup, elapsed_ms, format)
    }

    fn start(disk: &Disk, setup: Setup, elapsed_ms: Arc<AtomicU64>, format: bool) -> Result<Self> {
        let mut opening = pin!(simulation::open(disk.devices(), setup, format));
        let (engine, maintenance) = drive(disk, |_| poll(opening.as_mut()))?;
        let (store, driver) = engine.attach()?;
        let (driver, maintenance) = (Box::pin(driver), Box::pin(maintenance));
        Ok(Self { store, disk: disk.clone(), engine, driver, maintenance, elapsed_ms })
    }

    /// Runs the store until it has answered.
    pub fn ask<T>(&mut self, request: impl AsyncFnOnce(&LocalStore) -> T) -> T {
        let store = self.store.clone();
        let mut request = pin!(request(&store));
        drive(&self.disk.clone(), |idle_rounds| {
            if idle_rounds % IDLE_ROUNDS == IDLE_ROUNDS - 1 {
                self.tick();
            }
            let answer = poll(request.as_mut());
            assert!(self.serve().is_pending(), "the store closed by itself");
            answer
        })
    }

    /// Lets enough time pass for the store to finish its background work and write its seal.
    pub fn rest(&mut self) {
        for _ in 0..4 {
            self.tick();
            drive(&self.disk.clone(), |idle_rounds| {
                assert!(self.serve().is_pending(), "the store closed by itself");
                if idle_rounds < IDLE_ROUNDS { Poll::Pending } else { Poll::Ready(()) }
            });
        }
    }

    pub fn close(mut self) -> Result<()> {
        self.engine.begin_closing();
        drive(&self.disk.clone(), |_| self.serve())
    }

    /// Panics unless the index and the usage table agree.
    pub fn audit(&self) {
        self.engine.audit();
    }

    fn tick(&self) {
        self.elapsed_ms.fetch_add(50, Relaxed);
        self.engine.tick();
    }

    /// Ready once the store has closed.
    fn serve(&mut self) -> Poll<Result<()>> {
        assert!(poll(self.driver.as_mut()).is_pending(), "the driver ended before its handle");
        poll(self.maintenance.as_mut())
    }
}

/// Dropping a host that was not closed kills its process.
impl Drop for Host {
    fn drop(&mut self) {
        self.disk.kill();
    }
}

fn poll<T>(future: Pin<&mut (impl Future<Output = T> + ?Sized)>) -> Poll<T> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// Completes all I/O after each `round`, which is told how many in a row have started none.
fn drive<T>(disk: &Disk, mut round: impl FnMut(usize) -> Poll<T>) -> T {
    let mut idle_rounds = 0;
    for _ in 0..PATIENCE {
        if let Poll::Ready(result) = round(idle_rounds) {
            return result;
        }
        idle_rounds = if disk.in_flight() == 0 { idle_rounds + 1 } else { 0 };
        while disk.in_flight() > 0 {
            disk.complete(0, Outcome::Success);
        }
    }
    panic!("the store hangs");
}
