//! All that outlasts a life: the disk, the clock, and the model.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use udepot_core::simulation::{Setup, take_evicted, take_reached};
use udepot_core::{Durability, Mode, Version};
use udepot_io::Device;
use udepot_io::simulated::Disk;
use udepot_log::{Geometry, Salt, Spread};

use crate::catalog::Catalog;
use crate::checker::Register;
use crate::dice::Dice;
use crate::faults::{Damage, Mishap, Weather};
use crate::features::POOL_NAMES;
use crate::profile::Profile;
use crate::restarts::{Interval, MAX_DOWNTIME};
use crate::tally::Tally;
use crate::witness::Witness;

#[derive(Default)]
pub(crate) struct Clock {
    real_ms: AtomicU64,
    /// The real time of the last boot, and the number of boots before it.
    boot_ms: AtomicU64,
    reboots: AtomicU64,
    system_ms: AtomicU64,
}

impl Clock {
    pub(crate) fn system_ms(&self) -> u64 {
        self.system_ms.load(Relaxed)
    }

    pub(crate) fn real_ms(&self) -> u64 {
        self.real_ms.load(Relaxed)
    }

    pub(crate) fn reboot(&self) {
        self.boot_ms.store(self.real_ms(), Relaxed);
        self.reboots.fetch_add(1, Relaxed);
    }

    pub(crate) fn advance(&self, ms: u64) {
        self.real_ms.fetch_add(ms, Relaxed);
        self.system_ms.fetch_add(ms, Relaxed);
    }
}

pub(crate) struct World {
    pub(crate) dice: Dice,
    pub(crate) profile: Profile,
    pub(crate) disk: Disk,
    /// How many of its devices the store is given, and whether one has yet to finish joining.
    pub(crate) devices: usize,
    pub(crate) is_joining: bool,
    pub(crate) worn_zones: u32,
    pub(crate) clock: Arc<Clock>,
    random: [u64; 4],
    pub(crate) interval: Interval,
    /// The most keys that the memory limit of this life holds.
    pub(crate) max_keys: Option<u64>,

    pub(crate) catalog: Rc<RefCell<Catalog>>,
    pub(crate) registers: Vec<Register>,
    /// The version that clients last saw of each key.
    pub(crate) versions: Vec<Option<Version>>,

    /// Each pool's deadline and the capacity, as far as the next opening must find them.
    pub(crate) deadlines: [Option<u64>; POOL_NAMES.len()],
    pub(crate) capacity_bytes: u64,
    /// Since the store last opened.
    pub(crate) has_lost_power: bool,
    /// Since then too, where writes began that failed or that a kill met in flight.
    pub(crate) unfinished_writes: BTreeSet<u64>,
    pub(crate) damage: Damage,
    /// Whether the damage is so slight that the store must open by itself.
    pub(crate) must_open: bool,
    /// Whether something has happened that can leave an order out of the checkpoints.
    pub(crate) may_rebuild: bool,
    pub(crate) weather: Weather,
    /// How many I/Os have had their turn, and the one that a sweep has chosen.
    pub(crate) completions: u64,
    pub(crate) scripted: Option<(u64, Mishap)>,

    pub(crate) tally: Tally,
    pub(crate) witness: Witness,
    /// Whether each commit of this life is its own flush.
    pub(crate) writes_durably: bool,
    /// The engine's rare events.
    pub(crate) since_flush: BTreeSet<&'static str>,
    pub(crate) since_opening: BTreeSet<&'static str>,
}

impl World {
    pub(crate) fn new(mut dice: Dice, profile: Profile) -> Self {
        let image = vec![0; profile.disk_bytes() as usize];
        let clock = Clock { system_ms: AtomicU64::new(1 << 40), ..Clock::default() };
        take_reached();
        take_evicted();
        Self {
            disk: Disk::shaped(image, profile.sector_bytes, profile.layout.shape, dice.word()),
            devices: profile.layout.first_devices,
            is_joining: false,
            worn_zones: 0,
            clock: Arc::new(clock),
            random: [0; 4],
            interval: Interval::default(),
            max_keys: None,
            must_open: true,
            may_rebuild: false,
            catalog: Rc::default(),
            registers: Vec::new(),
            versions: Vec::new(),
            damage: Damage::Values(BTreeSet::new()),
            deadlines: Default::default(),
            capacity_bytes: 0,
            has_lost_power: false,
            unfinished_writes: BTreeSet::new(),
            weather: Weather::default(),
            completions: 0,
            scripted: None,
            tally: Tally::default(),
            witness: Witness::new(&profile, Salt(0)),
            writes_durably: false,
            since_flush: BTreeSet::new(),
            since_opening: BTreeSet::new(),
            dice,
            profile,
        }
    }

    /// Forgets the store on the disk, which is about to be formatted.
    pub(crate) fn start_afresh(&mut self) {
        self.random = [(); 4].map(|()| self.dice.word());
        self.witness = Witness::new(&self.profile, Salt(self.random[0]));
        self.catalog = Rc::default();
        self.registers = vec![Register::default(); self.profile.keys];
        self.versions = vec![None; self.profile.keys];
        (self.deadlines, self.capacity_bytes) = Default::default();
        (self.damage, self.must_open) = (Damage::Values(BTreeSet::new()), true);
        self.interval = Interval::default();
    }

    /// The store's devices on `disk`, in any order.
    pub(crate) fn attach(&mut self, disk: &Disk) -> Vec<Device> {
        let mut devices = disk.devices();
        devices.truncate(self.devices);
        devices.rotate_left(self.dice.below(self.devices));
        devices
    }

    pub(crate) fn setup(&mut self, durability: Durability) -> Setup {
        let Profile { geometry, features, bucket_bits, .. } = self.profile;
        let (clock, boot_ms) = (self.clock.clone(), self.clock.boot_ms.load(Relaxed));
        Setup {
            replica: None,
            geometry: Geometry { spread: Spread { retired: 0, ..geometry.spread }, ..geometry },
            random: self.random,
            bucket_bits,
            durability,
            mode: features.mode,
            // Recovery wipes twice this, which must cover whatever an earlier life's backlog was.
            backlog_bytes: u64::from(geometry.segment_bytes) * self.dice.pick(&[1, 8]) / 2,
            chunking: features.chunking,
            cache_bytes: features.cache_bytes,
            max_keys: None,
            snapshot_bytes: features.snapshot_bytes,
            max_downtime: (features.mode == Mode::Cache).then_some(MAX_DOWNTIME),
            lease_length: self.dice.pick(&[4, 16, 1 << 16]),
            boot_id: 1 + clock.reboots.load(Relaxed),
            time: Arc::new(move || (clock.real_ms() - boot_ms, clock.system_ms())),
        }
    }

    pub(crate) fn maybe_step_clock(&mut self) {
        if self.dice.one_in(self.profile.clock_step_odds) {
            let step_ms = self.dice.pick(&[100, 3000, 1 << 30]);
            self.interval.has_stepped = true;
            if self.dice.one_in(2) {
                self.clock.system_ms.fetch_add(step_ms, Relaxed);
                self.tally.add("the clock steps forward", 1);
            } else {
                self.clock.system_ms.fetch_sub(step_ms, Relaxed);
                self.tally.add("the clock steps back", 1);
            }
        }
    }

    /// Panics if an order has proved wrong, or has not survived a crash, without cause.
    fn check_orders(&mut self, event: &str) {
        let is_damaged = matches!(self.damage, Damage::Anywhere);
        self.may_rebuild |=
            event == "a checkpoint has no room for the orders" || self.weather.has_failed_read;
        let is_excused = match event {
            "a leaf contradicts its order" | "a range meets a damaged leaf" => is_damaged,
            "a fold meets a damaged leaf" => is_damaged || self.weather.has_failed_read,
            "an order is built again" => {
                is_damaged || self.may_rebuild || self.profile.features.mode == Mode::Cache
            }
            _ => true,
        };
        assert!(is_excused, "P1, P5: {event}");
    }

    /// Takes in the engine's rare events. Returns whether one is the first of its kind in this life.
    pub(crate) fn gather_events(&mut self) -> bool {
        let mut is_new = false;
        for (event, count) in take_reached() {
            self.tally.add(event, count);
            self.catalog.borrow_mut().twins_may_differ |=
                event == "an unreadable record is replaced";
            self.check_orders(event);
            self.since_flush.insert(event);
            is_new |= self.since_opening.insert(event);
        }
        is_new
    }
}
