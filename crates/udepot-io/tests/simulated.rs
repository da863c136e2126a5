//! The simulated disk must be as harsh as the tests that stand on it assume.

use std::collections::BTreeSet;
use std::task::Waker;

use futures_util::FutureExt;
use udepot_io::simulated::{Disk, Outcome};
use udepot_io::{Buffer, Driver};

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
        let _flush = driver.flush();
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
