use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use udepot_core::simulation::{self, Setup};
use udepot_core::{Durability, Expiry, Mode, PutOptions};
use udepot_io::simulated::{Disk, InFlight, Shape};

use crate::rig::{EIO, GEOMETRY, Rig, UNIT_BYTES, complete_oldest, run};

const HOUR_MS: u64 = 3_600_000;

/// A disk, and the clocks of the host that it is in.
struct Host {
    disk: Disk,
    boot_id: u64,
    boot_ms: Arc<AtomicU64>,
    system_ms: Arc<AtomicU64>,
    mode: Mode,
    is_blank: bool,
}

impl Host {
    fn new(mode: Mode) -> Self {
        let disk = Disk::new(vec![0; GEOMETRY.device_bytes() as usize], UNIT_BYTES, 0);
        let (boot_ms, system_ms) = (Arc::default(), Arc::new(AtomicU64::new(1 << 40)));
        Self { disk, boot_id: 1, boot_ms, system_ms, mode, is_blank: true }
    }

    /// Dropping the rig kills the process.
    fn open(&mut self, durability: Durability) -> Rig {
        let (boot_ms, system_ms) = (self.boot_ms.clone(), self.system_ms.clone());
        let change = |setup| Setup {
            mode: self.mode,
            max_downtime: (self.mode == Mode::Cache).then_some(Duration::from_secs(600)),
            boot_id: self.boot_id,
            time: Arc::new(move || (boot_ms.load(Relaxed), system_ms.load(Relaxed))),
            ..setup
        };
        let format = std::mem::take(&mut self.is_blank);
        Rig::open_with(self.disk.devices(), self.disk.clone(), durability, change, format)
    }

    fn wait(&self, ms: u64) {
        self.boot_ms.fetch_add(ms, Relaxed);
        self.step_clock(ms as i64);
    }

    fn step_clock(&self, ms: i64) {
        self.system_ms.fetch_add(ms as u64, Relaxed);
    }

    fn cut_power(&mut self) {
        self.disk.cut_power();
        self.boot_id += 1;
        self.boot_ms.store(0, Relaxed);
    }
}

fn put(rig: &mut Rig, key: &str, expiry: Expiry) -> u64 {
    let store = rig.store.clone();
    rig.run(store.put_with(key, "v", PutOptions::new().expiry(expiry))).unwrap().into()
}

fn has(rig: &mut Rig, key: &str) -> bool {
    let store = rig.store.clone();
    rig.run(store.get(key)).unwrap().is_some()
}

fn after(ms: u64) -> Expiry {
    Expiry::After(Duration::from_millis(ms))
}

#[test]
fn downtime_ages_keys_after_an_opening_with_the_clock_a_day_ahead() {
    for reboots in [false, true] {
        let mut host = Host::new(Mode::Store);
        host.step_clock(24 * HOUR_MS as i64);
        put(&mut host.open(Durability::Sync), "first", Expiry::Never);
        host.step_clock(-24 * HOUR_MS as i64);
        let mut rig = host.open(Durability::Sync);
        put(&mut rig, "brief", after(2000));
        put(&mut rig, "long", after(HOUR_MS));
        drop(rig);
        if reboots {
            host.cut_power();
        }
        host.wait(10_000);
        let mut rig = host.open(Durability::Sync);
        assert!(!has(&mut rig, "brief") && has(&mut rig, "long"));
    }
}

#[test]
fn a_step_of_the_clock_changes_no_lifetime_and_shifts_the_times_that_users_see() {
    let mut host = Host::new(Mode::Store);
    let mut rig = host.open(Durability::Sync);
    let (store, system_ms) = (rig.store.clone(), host.system_ms.clone());
    let in_an_hour =
        || SystemTime::UNIX_EPOCH + Duration::from_millis(system_ms.load(Relaxed) + HOUR_MS);
    put(&mut rig, "before", after(HOUR_MS));
    host.step_clock(2 * HOUR_MS as i64);
    put(&mut rig, "during", Expiry::At(in_an_hour()));
    assert_eq!(rig.run(store.get("before")).unwrap().unwrap().expiry(), Some(in_an_hour()));

    // The step outlasts a power cut, without passing for downtime.
    rig.rest();
    drop((store, rig));
    host.cut_power();
    let mut rig = host.open(Durability::Sync);
    host.step_clock(-2 * HOUR_MS as i64);
    host.wait(HOUR_MS - 1);
    assert!(has(&mut rig, "before") && has(&mut rig, "during"));
    host.wait(1);
    assert!(!has(&mut rig, "before") && !has(&mut rig, "during"));
}

#[test]
fn a_cache_stays_warm_exactly_if_its_durability_covers_the_crash() {
    use Durability::{Buffer, Sync, Write};
    for (durability, [after_kill, after_power_cut]) in
        [(Sync, [true, true]), (Write, [true, false]), (Buffer, [false, false])]
    {
        for (closes, cuts, is_warm) in
            [(false, false, after_kill), (false, true, after_power_cut), (true, true, true)]
        {
            let mut host = Host::new(Mode::Cache);
            let mut rig = host.open(durability);
            put(&mut rig, "k", Expiry::Never);
            rig.rest();
            if closes {
                rig.close(|_| {});
            }
            drop(rig);
            if cuts {
                host.cut_power();
            }
            assert_eq!(has(&mut host.open(Sync), "k"), is_warm, "{durability} {closes} {cuts}");
        }
    }
}

#[test]
fn a_cache_whose_flush_has_failed_starts_empty_in_the_same_boot() {
    let mut host = Host::new(Mode::Cache);
    let mut rig = host.open(Durability::Write);
    put(&mut rig, "k", Expiry::Never);
    rig.engine.tick();
    while rig.disk.in_flight() == 0 || !matches!(rig.disk.describe(0), InFlight::Flush) {
        rig.step();
    }
    rig.disk.complete(0, EIO);
    rig.rest();
    drop(rig);
    assert!(!has(&mut host.open(Durability::Write), "k"));
}

#[test]
fn a_device_whose_flush_failed_is_flushed_again_before_its_other_superblock_is_written() {
    let (bytes, shape) =
        (GEOMETRY.device_bytes(), Shape { devices: 2, zones: None, discards: false });
    let disk = Disk::shaped(vec![0; 2 * bytes as usize], UNIT_BYTES, shape, 0);
    let mut host = Host { disk: disk.clone(), ..Host::new(Mode::Cache) };
    let mut rig = host.open(Durability::Sync);
    rig.rest();
    // The store records a step of the clock in its superblock.
    host.step_clock(HOUR_MS as i64);
    rig.engine.tick();
    let (mut writes, mut has_failed) = (0, false);
    for _ in 0..100 {
        match (disk.in_flight() > 0).then(|| disk.describe(0)) {
            Some(InFlight::Write(range)) if [bytes, bytes + (128 << 10)].contains(&range.start) => {
                writes += 1;
                assert!(writes != 2 || !disk.has_unflushed_writes(), "both copies could tear");
            }
            Some(InFlight::Flush) if writes == 1 && !has_failed => {
                has_failed = disk.complete(0, EIO);
                rig.poll_driver();
                rig.poll_maintenance();
                continue;
            }
            _ => {}
        }
        rig.step();
    }
    assert_eq!(writes, 3, "the failed cache is marked as stale in both copies");
}

#[test]
fn the_time_for_which_a_cache_is_idle_is_not_downtime() {
    let mut host = Host::new(Mode::Cache);
    let mut rig = host.open(Durability::Write);
    put(&mut rig, "k", Expiry::Never);
    rig.rest();
    host.wait(HOUR_MS);
    rig.rest();
    drop(rig);
    host.wait(590_000);
    assert!(has(&mut host.open(Durability::Write), "k"));
    host.wait(610_000);
    assert!(!has(&mut host.open(Durability::Write), "k"));
}

#[test]
fn versions_keep_to_32_bits_through_a_thousand_crashes_and_never_repeat() {
    for mode in [Mode::Store, Mode::Cache] {
        let (mut host, mut last) = (Host::new(mode), 0);
        for _ in 0..1000 {
            let version = put(&mut host.open(Durability::Buffer), "k", Expiry::Never);
            assert!(last < version && version < 1 << 27, "{version}");
            last = version;
            host.cut_power();
        }
    }
}

#[test]
fn a_store_is_not_written_on_a_device_whose_blocks_exceed_its_write_unit() {
    let mut host = Host::new(Mode::Store);
    put(&mut host.open(Durability::Sync), "k", Expiry::Never);
    host.disk.set_block_bytes(4 * UNIT_BYTES);
    let image = host.disk.image();
    let opening = simulation::open(host.disk.devices(), Setup::new(GEOMETRY), false);
    let error = run(opening, || complete_oldest(&host.disk)).err().unwrap();
    assert!(error.to_string().contains("rewrites 2048 bytes at a time"), "{error}");
    assert!(host.disk.image() == image);
}
