//! What every back end must do. By default it is tried on files. With `UDEPOT_TEST_DEVICE` set to
//! `BACKEND:PATH` it is tried on that device, which it erases, and then needs `--test-threads 1`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};
use udepot_io::{Backend, Buffer, Device, Driver, IS_PORTABLE, ZoneState, position};

/// They fit one zone.
const BLOCKS: u64 = 512;
const ON_FILES: [Backend; 4] = [Backend::Uring, Backend::Aio, Backend::Blocking, Backend::Mapped];

/// Unlike `eprintln!`, this is not captured by the test harness.
fn not_tested(why: impl std::fmt::Display) {
    let notice = format!("NOT TESTED: {why}\n");
    std::io::Write::write_all(&mut std::io::stderr(), notice.as_bytes()).unwrap();
}

fn named_device() -> Option<(Backend, PathBuf)> {
    let text = std::env::var("UDEPOT_TEST_DEVICE").ok()?;
    let (name, path) = text.split_once(':').unwrap();
    let mut all = [Backend::Polled, Backend::Passthrough, Backend::Spdk, Backend::Vfio]
        .into_iter()
        .chain(ON_FILES);
    Some((all.find(|backend| backend.to_string() == name).unwrap(), path.into()))
}

fn on_each_path(check: impl Fn(Backend, &Path, Device, Driver)) {
    let directory = tempfile::tempdir().unwrap();
    let built =
        ON_FILES.into_iter().filter(|&backend| !IS_PORTABLE || backend == Backend::Blocking);
    let files = built.map(|backend| (backend, directory.path().join(backend.to_string())));
    for (backend, path) in named_device().map_or(files.collect(), |named| vec![named]) {
        let device = Device::open(&path, true, Some(backend)).unwrap();
        device.allocate(4 * BLOCKS * 4096).unwrap();
        let driver = match Driver::new(&device) {
            Err(refusal) if matches!(backend, Backend::Uring | Backend::Aio) => {
                not_tested(refusal);
                continue;
            }
            driver => driver.unwrap(),
        };
        assert_eq!(device.backend(), backend);
        let write = |number| driver.write(number * 4096, block(number).into());
        if let Some(zones) = device.zones() {
            for zone in 0..3 {
                driver.block_on(driver.reset_zone(zone * zones.size_bytes)).unwrap();
            }
            (0..BLOCKS).for_each(|number| driver.block_on(write(number)).unwrap());
        } else {
            driver.block_on(try_join_all((0..BLOCKS).map(write))).unwrap();
        }
        driver.block_on(driver.flush(0)).unwrap();
        check(backend, &path, device, driver);
    }
}

fn on_each_backend(check: impl Fn(&Device, &Driver)) {
    on_each_path(|_, _, device, driver| check(&device, &driver));
}

/// Where nothing was written yet, and 2 MiB may be.
fn fresh_offset(device: &Device) -> u64 {
    device.zones().map_or(BLOCKS * 4096, |zones| zones.size_bytes)
}

fn block(number: u64) -> Buffer {
    let mut buffer = Buffer::new(4096);
    fastrand::Rng::with_seed(number).fill(&mut buffer);
    buffer
}

#[test]
fn more_requests_than_the_queue_holds_all_complete() {
    on_each_backend(|device, driver| {
        let reads = (0..BLOCKS).map(|number| driver.read(number * 4096, 4096));
        for (number, read) in driver.block_on(join_all(reads)).into_iter().enumerate() {
            assert_eq!(*read.unwrap(), *block(number as u64));
        }
        assert_eq!(*device.read_blocking(8192, 4096).unwrap(), *block(2));
    });
}

#[test]
fn a_read_past_the_end_is_an_error() {
    on_each_backend(|device, driver| {
        let last = device.size().unwrap() - 4096;
        assert!(driver.block_on(driver.read(last, 8192)).is_err());
        assert!(device.read_blocking(last, 8192).is_err());
        assert_eq!(*driver.block_on(driver.read(0, 4096)).unwrap(), *block(0));
    });
}

#[test]
fn transfers_of_one_sector_and_of_more_than_a_drive_takes_at_once_are_whole() {
    on_each_backend(|device, driver| {
        let (mut offset, sector) = (fresh_offset(device), device.alignment());
        for len in [sector, (2 << 20) - 3 * sector] {
            let mut bytes = Buffer::new(len);
            fastrand::Rng::with_seed(offset).fill(&mut bytes);
            driver.block_on(driver.write(offset, Buffer::copy_of(&bytes).into())).unwrap();
            assert!(*driver.block_on(driver.read(offset, len)).unwrap() == *bytes);
            assert!(*device.read_blocking(offset, len).unwrap() == *bytes);
            offset += len as u64;
        }
    });
}

/// Those come from the allocator, where a ring has not registered them and a target cannot reach.
#[test]
fn buffers_from_beyond_the_arena_serve_too() {
    on_each_backend(|device, driver| {
        let hoard: Vec<_> = [1 << 20, 4096]
            .map(|len| (0..300).map(move |_| Buffer::new(len)))
            .into_iter()
            .flatten()
            .collect();
        let mut bytes = Buffer::new(1 << 20);
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        let offset = fresh_offset(device);
        driver.block_on(driver.write(offset, Buffer::copy_of(&bytes).into())).unwrap();
        let reads = driver.block_on(join_all((0..20).map(|_| driver.read(offset, 1 << 20))));
        assert!(reads.into_iter().all(|read| *read.unwrap() == *bytes));
        drop(hoard);
    });
}

#[test]
fn many_threads_read_at_once() {
    on_each_backend(|device, _| {
        std::thread::scope(|scope| {
            for thread in 0..6 {
                scope.spawn(move || {
                    let driver = Driver::new(device).unwrap();
                    let numbers = || (thread..BLOCKS).step_by(6);
                    let reads = numbers().map(|number| driver.read(number * 4096, 4096));
                    for (number, read) in numbers().zip(driver.block_on(join_all(reads))) {
                        assert_eq!(*read.unwrap(), *block(number));
                    }
                });
            }
        });
    });
}

#[test]
fn one_driver_keeps_its_devices_apart() {
    on_each_backend(|device, _| {
        let directory = tempfile::tempdir().unwrap();
        let other = Device::open(&directory.path().join("other"), true, None).unwrap();
        other.allocate(8192).unwrap();
        let driver = Driver::over([&other, device]).unwrap();
        driver.block_on(driver.write(position(0, 4096), block(99).into())).unwrap();
        let reads = [0, 1].map(|device| driver.read(position(device, 4096), 4096));
        let reads = driver.block_on(try_join_all(reads)).unwrap();
        assert!(*reads[0] == *block(99) && *reads[1] == *block(1));
    });
}

#[test]
fn a_discard_spares_its_neighbours() {
    on_each_backend(|device, driver| {
        if !device.discards() {
            return assert!(
                device.zones().is_some() || !device.is_raw(),
                "the drive takes no discard"
            );
        }
        driver.block_on(driver.discard(256 << 10, 1 << 20)).unwrap();
        let read = |number: u64| device.read_blocking(number * 4096, 4096).unwrap();
        assert!(*read(63) == *block(63) && *read(320) == *block(320));
        // The drives that this is run on do forget.
        assert!(*read(64) != *block(64) && *read(319) != *block(319));
    });
}

#[test]
fn a_zone_is_written_in_order_finished_and_reset() {
    on_each_backend(|device, driver| {
        let Some(shape) = device.zones() else {
            return assert!(device.report(0, 1).is_err());
        };
        let (start, count) =
            (shape.size_bytes, (device.size().unwrap() / shape.size_bytes) as usize);
        let zone = || {
            device.report(start, 1).map(|zones| (zones[0].state, zones[0].written_bytes)).unwrap()
        };
        let write = |offset| driver.block_on(driver.write(start + offset, block(5).into()));
        assert_eq!(zone(), (ZoneState::Empty, 0));
        write(0).unwrap();
        assert!(write(0).is_err() && write(8192).is_err());
        assert_eq!(zone(), (ZoneState::Open, 4096));
        driver.block_on(driver.finish_zone(start)).unwrap();
        assert_eq!(zone(), (ZoneState::Full, shape.capacity_bytes));
        assert!(write(4096).is_err());
        let both = device.read_blocking(start, 8192).unwrap();
        assert!(both[..4096] == *block(5) && both[4096..] == [0; 4096]);
        driver.block_on(driver.reset_zone(start)).unwrap();
        let all = device.report(0, count).unwrap();
        assert_eq!(
            (all.len(), all[0].written_bytes, all[1].state),
            (count, BLOCKS * 4096, ZoneState::Empty)
        );
        assert!(device.report(start, count).is_err());
    });
}

#[test]
fn an_abandoned_read_keeps_its_buffer_until_it_completes() {
    on_each_backend(|_, driver| {
        let reads: Vec<_> = (0..200).map(|number| driver.read(number * 4096, 4096)).collect();
        driver.turn(std::task::Waker::noop());
        drop(reads);
        let fresh: Vec<_> = (0..400).map(|_| Buffer::zeroed(4096)).collect();
        while driver.is_busy() {
            driver.wait();
            driver.turn(std::task::Waker::noop());
        }
        assert!(fresh.iter().all(|buffer| buffer.iter().all(|&byte| byte == 0)));
    });
}

#[test]
fn other_threads_read_through_a_remote_until_the_driver_goes() {
    on_each_backend(|device, driver| {
        let (send, remote) = std::sync::mpsc::channel();
        let (stop, stopped) = oneshot::channel::<()>();
        let device = device.clone();
        let worker = std::thread::spawn(move || {
            let driver = Driver::new(&device).unwrap();
            send.send(driver.remote()).unwrap();
            driver.run(stopped.into_future(), Duration::from_micros(20), None).unwrap_err();
        });
        let remote = remote.recv().unwrap();
        for number in 0..500 {
            assert_eq!(*driver.block_on(remote.read(number * 4096, 4096)).unwrap(), *block(number));
        }
        drop(stop);
        worker.join().unwrap();
        assert!(remote.read(0, 4096).now_or_never().unwrap().is_err());
    });
}

#[test]
fn a_device_is_held_until_it_is_released_and_a_reader_cannot_write() {
    on_each_path(|backend, path, device, driver| {
        let directory = tempfile::tempdir().unwrap();
        let (link, offset) = (directory.path().join("link"), fresh_offset(&device));
        std::os::unix::fs::symlink(path, &link).unwrap();
        // A PCI address has other spellings, and no links.
        let link = match backend {
            Backend::Vfio => path.to_str().unwrap().to_uppercase().into(),
            _ => link,
        };
        let refusal = Device::open(&link, false, Some(backend)).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::ResourceBusy);
        drop(driver);
        device.release();
        let driver = Driver::new(&Device::open_read_only(&link, Some(backend)).unwrap()).unwrap();
        assert!(driver.block_on(driver.write(offset, block(9).into())).is_err());
        assert_eq!(*driver.block_on(driver.read(4096, 4096)).unwrap(), *block(1));
    });
}

#[test]
fn a_durable_write_is_read_back() {
    on_each_backend(|device, driver| {
        let offset = fresh_offset(device);
        driver.block_on(driver.write_durably(offset, block(7).into())).unwrap();
        assert_eq!(*driver.block_on(driver.read(offset, 4096)).unwrap(), *block(7));
    });
}

#[test]
fn a_back_end_that_cannot_work_on_a_path_says_why_and_touches_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("file");
    if IS_PORTABLE {
        let refusal = Device::open(&path, true, Some(Backend::Uring)).unwrap_err();
        return assert!(refusal.to_string().contains("needs Linux") && !path.exists(), "{refusal}");
    }
    for (name, backend, cause) in [
        (path.to_str().unwrap(), Some(Backend::Vfio), "needs an address such as vfio:"),
        ("vfio:ffff:ff:1f.7", Some(Backend::Passthrough), "not a PCI device"),
        ("vfio:ffff:ff:1f.7", None, "there is no PCI device ffff:ff:1f.7"),
        ("vfio:nvme0", None, "must be followed by a PCI address"),
    ] {
        let refusal = Device::open(Path::new(name), true, backend).unwrap_err();
        assert!(refusal.to_string().contains(cause) && !Path::new(name).exists(), "{refusal}");
    }
    for (backend, needs) in [
        (Backend::Polled, "block device"),
        (Backend::Passthrough, "NVMe"),
        (Backend::Spdk, "socket"),
    ] {
        let refusal = Device::open(&path, true, Some(backend)).unwrap_err();
        assert!(refusal.kind() == std::io::ErrorKind::NotFound && !path.exists(), "{refusal}");
        let file = tempfile::NamedTempFile::new_in(&directory).unwrap();
        let refusal = Device::open(file.path(), true, Some(backend)).unwrap_err();
        assert!(refusal.to_string().contains(needs), "{refusal}");
    }
}
