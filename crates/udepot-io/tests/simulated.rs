//! The simulated disk must be as harsh as the tests that stand on it assume.

use std::collections::BTreeSet;
use std::task::Waker;

use futures_util::FutureExt;
use udepot_io::simulated::{Disk, InFlight, Outcome, Shape};
use udepot_io::{Buffer, Driver, ZoneState, Zones};

fn write(disk: &Disk, driver: &Driver, sector: u64) {
    let mut ones = Buffer::new(512);
    ones.fill(1);
    let write = driver.write(sector * 512, ones.into());
    driver.turn(Waker::noop());
    disk.complete(disk.in_flight() - 1, Outcome::Success);
    driver.turn(Waker::noop());
    write.now_or_never().unwrap().unwrap();
}

#[test]
fn a_flush_saves_only_the_writes_that_completed_before_it() {
    let mut fates = BTreeSet::new();
    for seed in 0..200 {
        let disk = Disk::new(vec![0; 1024], 512, seed);
        let driver = Driver::new(&disk.device()).unwrap();
        write(&disk, &driver, 0);
        let _flush = driver.flush(0);
        write(&disk, &driver, 1);
        disk.complete(0, Outcome::Success);
        disk.kill();
        assert_eq!(disk.image(), [1; 1024]);
        disk.cut_power();
        let image = disk.image();
        assert_eq!(image[..512], [1; 512]);
        fates.insert((image[512..] == [1; 512], image[512..] == [0; 512]));
    }
    assert_eq!(fates.len(), 3, "kept, lost and garbled");
}

#[test]
fn a_short_read_is_resumed_or_fails() {
    let image: Vec<u8> = (0..4096).map(|offset| (offset / 512) as u8).collect();
    let mut succeeded = BTreeSet::new();
    for seed in 0..50 {
        let disk = Disk::new(image.clone(), 512, seed);
        let driver = Driver::new(&disk.device()).unwrap();
        let read = driver.read(0, 4096);
        for outcome in [Outcome::Short, Outcome::Success] {
            driver.turn(Waker::noop());
            (0..disk.in_flight()).for_each(|_| _ = disk.complete(0, outcome));
        }
        driver.turn(Waker::noop());
        let result = read.now_or_never().unwrap();
        succeeded.insert(result.map(|buffer| assert_eq!(*buffer, *image)).is_ok());
    }
    assert_eq!(succeeded.len(), 2);
}

#[test]
fn a_limited_read_goes_in_pieces_one_after_another() {
    let image: Vec<u8> = (0..8192).map(|place| (place / 100) as u8).collect();
    let disk = Disk::new(image.clone(), 512, 0);
    let driver = Driver::new(&disk.device()).unwrap();
    driver.limit_reads(Some(2048));
    let read = driver.read(512, 5120);
    for piece in [512..2560, 2560..4608, 4608..5632] {
        (0..2).for_each(|_| _ = driver.turn(Waker::noop()));
        assert_eq!(disk.in_flight(), 1);
        assert!(matches!(disk.describe(0), InFlight::Read(range) if range == piece));
        disk.complete(0, Outcome::Success);
    }
    assert_eq!(*driver.block_on(read).unwrap(), image[512..5632]);
}

fn finish<T>(disk: &Disk, driver: &Driver, request: impl Future<Output = T>) -> T {
    driver.turn(Waker::noop());
    disk.complete(0, Outcome::Success);
    driver.turn(Waker::noop());
    request.now_or_never().unwrap()
}

fn zoned(seed: u64) -> (Disk, Driver) {
    let zones = Some(Zones { size_bytes: 4096, capacity_bytes: 2048, max_open: 2 });
    let disk =
        Disk::shaped(vec![0; 4 * 4096], 512, Shape { devices: 1, zones, discards: false }, seed);
    let driver = Driver::new(&disk.device()).unwrap();
    (disk, driver)
}

#[test]
fn each_rule_of_zones_is_enforced() {
    for (offset, len, rule) in [
        (0, 512, "write pointer"),
        (1024, 512, "write pointer"),
        (512, 2048, "capacity"),
        (8192, 512, "too many"),
    ] {
        let (disk, driver) = zoned(0);
        [0, 8].into_iter().for_each(|sector| write(&disk, &driver, sector));
        assert_eq!(disk.broken_rule(), None);
        assert!(finish(&disk, &driver, driver.write(offset, Buffer::zeroed(len).into())).is_err());
        assert!(disk.broken_rule().unwrap().contains(rule), "{offset}");
    }
}

#[test]
fn a_zone_keeps_a_prefix_of_what_was_not_flushed() {
    let mut kept = BTreeSet::new();
    for seed in 0..100 {
        let (disk, driver) = zoned(seed);
        (0..3).for_each(|sector| write(&disk, &driver, sector));
        disk.cut_power();
        let (ones, zone) = (
            disk.image().partition_point(|&byte| byte == 1),
            disk.device().report(0, 1).unwrap()[0],
        );
        assert!(disk.image()[ones..].iter().all(|&byte| byte == 0));
        assert!(zone.written_bytes == ones as u64 || zone.state == ZoneState::Full);
        kept.insert(ones);
    }
    assert_eq!(kept, [0, 512, 1024, 1536].into());
}

#[test]
fn a_flush_of_one_device_does_not_save_another() {
    let disk =
        Disk::shaped(vec![0; 1024], 512, Shape { devices: 2, zones: None, discards: false }, 0);
    let driver = Driver::over(&disk.devices()).unwrap();
    write(&disk, &driver, 0);
    for (device, is_left) in [(1, true), (0, false)] {
        finish(&disk, &driver, driver.flush(device)).unwrap();
        assert_eq!(disk.has_unflushed_writes(), is_left);
    }
}

#[test]
fn a_power_cut_can_destroy_all_of_a_block_that_was_being_written() {
    const BLOCK: usize = 16 << 10;
    let destroys = |seed| {
        let disk = Disk::new(vec![0; 2 * BLOCK], 512, seed);
        disk.set_block_bytes(BLOCK);
        assert_eq!(disk.device().block_bytes(), BLOCK);
        write(&disk, &Driver::new(&disk.device()).unwrap(), 1);
        disk.cut_power();
        let image = disk.image();
        assert_eq!(image[BLOCK..], [0; BLOCK]);
        image[..BLOCK].chunks(512).all(|sector| sector != [0; 512] && sector != [1; 512])
    };
    assert!((0..200).any(destroys));
}

#[test]
fn what_the_kernel_puts_off_is_tried_again_but_no_flush_that_may_have_run() {
    let disk = Disk::new(vec![0; 1024], 512, 0);
    let driver = Driver::new(&disk.device()).unwrap();
    let end_with = |outcomes: &[Outcome]| {
        for &outcome in outcomes {
            driver.turn(Waker::noop());
            while disk.in_flight() == 0 {
                assert!(driver.is_busy(), "the request has ended before {outcome:?}");
                std::thread::sleep(std::time::Duration::from_millis(5));
                driver.turn(Waker::noop());
            }
            disk.complete(0, outcome);
        }
        driver.turn(Waker::noop());
    };
    let [again, cancelled] = [libc::EAGAIN, libc::ECANCELED].map(Outcome::Error);
    let write = driver.write(0, Buffer::copy_of(&[1; 512]).into());
    end_with(&[again, cancelled, again, cancelled, Outcome::Success]);
    write.now_or_never().unwrap().unwrap();
    assert_eq!(disk.image()[..512], [1; 512]);
    for (outcomes, is_flushed) in [(&[cancelled, Outcome::Success][..], true), (&[again], false)] {
        let flush = driver.flush(0);
        end_with(outcomes);
        assert_eq!(flush.now_or_never().unwrap().is_ok(), is_flushed);
    }
}
