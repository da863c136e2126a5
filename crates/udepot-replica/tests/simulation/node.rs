//! One simulated machine, which does for its member what the server does.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Notify, mpsc};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep, timeout};
use udepot_core::LocalStore;
use udepot_core::replica::{Replica, Resume};
use udepot_core::simulation::{self, Setup};
use udepot_io::simulated::{Disk, Outcome};
use udepot_log::{Geometry, Spread};
use udepot_replica::{Member, Settings};

use crate::Tally;
use crate::network::Network;

const GEOMETRY: Geometry = Geometry {
    segment_bytes: 32 << 10,
    segment_count: 40,
    max_segments: 64,
    write_unit_bytes: 512,
    grain_bytes: 8,
    block_bytes: 2048,
    max_keys: 2000,
    fingerprint_bits: 20,
    spread: Spread::ONE,
};

thread_local! {
    static OUTSIDE: RefCell<Option<mpsc::UnboundedSender<LocalBoxFuture<'static, ()>>>> = const { RefCell::new(None) };
}

/// Runs a task that does not end with the calling member.
pub(crate) fn spawn_outside(task: impl Future<Output = ()> + 'static) {
    OUTSIDE.with_borrow(|outside| drop(outside.as_ref().unwrap().send(Box::pin(task))));
}

/// What the machines of one run share.
pub(crate) struct World {
    pub(crate) network: Rc<Network>,
    pub(crate) dice: RefCell<fastrand::Rng>,
    pub(crate) tally: RefCell<Tally>,
    pub(crate) failure: RefCell<Option<String>>,
    pub(crate) start: Instant,
    pub(crate) founders: u64,
}

impl World {
    pub(crate) fn new(seed: u64, founders: u64) -> Rc<Self> {
        let (sender, mut tasks) = mpsc::unbounded_channel();
        OUTSIDE.set(Some(sender));
        spawn_local(async move {
            while let Some(task) = tasks.recv().await {
                spawn_local(task);
            }
        });
        let (tally, failure, dice) =
            (RefCell::default(), RefCell::default(), fastrand::Rng::with_seed(seed).into());
        Rc::new(Self {
            network: Network::new(seed),
            dice,
            tally,
            failure,
            start: Instant::now(),
            founders,
        })
    }

    pub(crate) fn roll(&self, end: u64) -> u64 {
        self.dice.borrow_mut().u64(..end)
    }

    pub(crate) fn count(&self, what: &'static str) {
        *self.tally.borrow_mut().entry(what).or_default() += 1;
    }

    pub(crate) fn fail(&self, cause: String) {
        self.failure.borrow_mut().get_or_insert(format!("at {:?}, {cause}", self.start.elapsed()));
    }
}

pub(crate) struct Node {
    pub(crate) number: u64,
    world: Rc<World>,
    disk: RefCell<Disk>,
    is_formatted: Cell<bool>,
    /// What a client of the node uses, while the store is open.
    serving: RefCell<Option<(Member, LocalStore)>>,
    running: RefCell<Option<JoinHandle<()>>>,
    stop: Notify,
    /// Tells that the store has been emptied for an image.
    pub(crate) emptied: Notify,
}

impl Node {
    pub(crate) fn new(world: &Rc<World>, number: u64) -> Rc<Self> {
        let (is_formatted, serving, running, stop, emptied) = Default::default();
        let disk = new_disk(world, vec![0; GEOMETRY.device_bytes() as usize]).into();
        Rc::new(Self {
            number,
            world: world.clone(),
            disk,
            is_formatted,
            serving,
            running,
            stop,
            emptied,
        })
    }

    pub(crate) fn serving(&self) -> Option<(Member, LocalStore)> {
        self.serving.borrow().clone()
    }

    pub(crate) fn start(self: &Rc<Self>) {
        let span = tracing::info_span!(target: "udepot_replica", "node", number = self.number);
        self.running.borrow_mut().get_or_insert_with(|| {
            spawn_local(tracing::Instrument::instrument(self.clone().live(), span))
        });
    }

    pub(crate) async fn cut_power(&self) {
        self.disk.borrow().cut_power();
        if let Some(task) = self.running.take() {
            task.abort();
            _ = task.await;
        }
        self.serving.take();
    }

    pub(crate) async fn shut_down(&self) {
        if let Some((member, _)) = self.serving() {
            member.resign().await;
        }
        if let Some(task) = self.running.take() {
            self.stop.notify_one();
            task.await.unwrap();
        }
    }

    pub(crate) fn image(&self) -> Vec<u8> {
        self.disk.borrow().image()
    }

    /// Gives a node that is not running another disk: an old copy, or else a blank one.
    pub(crate) fn replace_disk(&self, image: Option<Vec<u8>>) {
        self.is_formatted.set(image.is_some());
        self.disk.replace(new_disk(
            &self.world,
            image.unwrap_or_else(|| vec![0; GEOMETRY.device_bytes() as usize]),
        ));
    }

    async fn live(self: Rc<Self>) {
        let (world, disk) = (&self.world, self.disk.borrow().clone());
        let complete = async {
            loop {
                sleep(Duration::from_millis(1)).await;
                for _ in 0..disk.in_flight() {
                    disk.complete(world.roll(disk.in_flight() as u64) as usize, Outcome::Success);
                }
            }
        };
        let _kill = KillOnDrop(disk.clone());
        tokio::select! {
            biased;
            result = self.serve(&disk) => if let Err(cause) = result {
                world.fail(format!("node {} has stopped: {cause}", self.number));
            },
            () = complete => {}
        }
    }

    async fn serve(&self, disk: &Disk) -> Result<(), udepot_replica::Error> {
        let (world, (member, mut inbox)) = (&self.world, Member::new());
        let (transport, mut next) = (world.network.listen(self.number), Some(Resume::Whole));
        // The machines' system clocks are hours apart.
        let (start, boot, skew_ms) = (world.start, Instant::now(), self.number * 7 % 5 * 3_600_000);
        let time = Arc::new(move || {
            (
                boot.elapsed().as_millis() as u64,
                (1 << 40) + skew_ms + start.elapsed().as_millis() as u64,
            )
        });
        let boot_id = 1 + world.roll(u64::MAX - 1);
        // A member may ask for another opening while it stops.
        let is_stopping = Cell::new(false);
        while let Some(resume) = next.take().filter(|_| !is_stopping.get()) {
            if matches!(resume, Resume::Before(_)) {
                world.count("discarded entries");
            }
            let is_emptied = matches!(resume, Resume::Empty(_));
            let random = [(); 4].map(|()| world.roll(u64::MAX));
            let setup = Setup {
                replica: Some(resume),
                random,
                chunking: Some((300, 200)),
                lease_length: 256,
                boot_id,
                time: time.clone(),
                ..Setup::new(GEOMETRY)
            };
            let (engine, maintenance) =
                simulation::open(disk.devices(), setup, !self.is_formatted.get()).await?;
            self.is_formatted.set(true);
            if is_emptied {
                self.emptied.notify_waiters();
            }
            let ((own, own_driver), (served, served_driver)) = (engine.attach()?, engine.attach()?);
            self.serving.replace(Some((member.clone(), served)));
            let list = (1..=world.founders)
                .chain([self.number])
                .map(|node| (node, node.to_string()))
                .collect();
            let mut settings = Settings::new(self.number, list, [random[0], random[1]]);
            // openraft draws from a range by a generator that no seed fixes.
            let election_ms = 400 + world.roll(200);
            (settings.election_ms, settings.kept_entries) = (election_ms..election_ms + 1, 120);
            settings.cache_bytes = world.roll(50_000) as usize;
            settings.bootstrap = self.number <= world.founders;
            let run = async {
                let ending = udepot_replica::run(
                    Replica::new(own),
                    settings,
                    (transport.clone(), &mut inbox),
                    async {
                        self.stop.notified().await;
                        is_stopping.set(true);
                    },
                )
                .await;
                self.serving.take();
                engine.begin_closing();
                ending
            };
            let background = async {
                let mut drivers = FuturesUnordered::from_iter([own_driver, served_driver]);
                loop {
                    tokio::select! {
                        biased;
                        Some(()) = drivers.next() => {}
                        () = sleep(Duration::from_millis(50)) => engine.tick(),
                    }
                }
            };
            next = tokio::select! {
                biased;
                (ending, _) = futures_util::future::join(run, maintenance) => ending?,
                () = background => None,
            };
            // A read that began with this opening must not be told that the next one has caught up.
            _ = timeout(Duration::from_millis(1), inbox.refuse()).await;
        }
        Ok(())
    }
}

/// A driver that is dropped waits for its I/O, which nobody would complete.
struct KillOnDrop(Disk);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.kill();
    }
}

fn new_disk(world: &World, image: Vec<u8>) -> Disk {
    let disk = Disk::new(image, GEOMETRY.write_unit_bytes as usize, world.roll(u64::MAX));
    disk.offer_durable_writes(world.roll(2) == 0);
    disk
}
