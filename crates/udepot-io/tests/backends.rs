//! What every back end must do, on a real file.

use std::io::ErrorKind;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};
use udepot_io::{Backend, Buffer, Device, Driver};

const BLOCKS: u64 = 1024;

fn on_each_backend(check: impl Fn(&Device, &Driver)) {
    for backend in [Backend::Uring, Backend::Aio, Backend::Blocking] {
        let directory = tempfile::tempdir().unwrap();
        let device = Device::open(&directory.path().join("device"), true, Some(backend)).unwrap();
        device.allocate(BLOCKS * 4096).unwrap();
        let driver = match Driver::new(&device) {
            Err(refusal) if backend != Backend::Blocking => {
                // Unlike `eprintln!`, this is not captured by the test harness.
                let notice = format!("NOT TESTED: {refusal}\n");
                std::io::Write::write_all(&mut std::io::stderr(), notice.as_bytes()).unwrap();
                continue;
            }
            driver => driver.unwrap(),
        };
        let writes = (0..BLOCKS).map(|number| driver.write(number * 4096, block(number).into()));
        driver.block_on(try_join_all(writes)).unwrap();
        driver.block_on(driver.flush()).unwrap();
        check(&device, &driver);
    }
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
    on_each_backend(|_, driver| {
        let error = driver.block_on(driver.read((BLOCKS - 1) * 4096, 8192)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::UnexpectedEof);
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
fn a_device_is_held_until_it_is_released() {
    let directory = tempfile::tempdir().unwrap();
    let (path, link) = (directory.path().join("device"), directory.path().join("link"));
    let device = Device::open(&path, true, None).unwrap();
    std::os::unix::fs::symlink(&path, &link).unwrap();
    assert_eq!(Device::open(&link, false, None).err().unwrap().kind(), ErrorKind::ResourceBusy);
    device.release();
    Device::open(&link, false, None).unwrap();
}

#[test]
fn a_durable_write_is_read_back() {
    on_each_backend(|_, driver| {
        driver.block_on(driver.write_durably(4096, block(7).into())).unwrap();
        assert_eq!(*driver.block_on(driver.read(4096, 4096)).unwrap(), *block(7));
    });
}
