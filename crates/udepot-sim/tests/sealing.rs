//! One fault can hide a whole segment from recovery. Only a seal then shows that writes are missing.
#![cfg(not(shuttle))]

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use udepot_core::simulation::{self, Setup};
use udepot_core::{Durability, Error};
use udepot_io::simulated::{Disk, Outcome};
use udepot_log::{Geometry, Location};

const UNIT_BYTES: usize = 512;
const GEOMETRY: Geometry = Geometry {
    segment_bytes: 16384,
    segment_count: 20,
    max_segments: 64,
    write_unit_bytes: UNIT_BYTES as u32,
    grain_bytes: 8,
    block_bytes: 2048,
    max_keys: 1000,
};

fn setup() -> Setup {
    Setup {
        geometry: GEOMETRY,
        fingerprint_bits: 20,
        random: [1, 2, 3, 4],
        bucket_bits: 4,
        durability: Durability::Sync,
        backlog_bytes: 16384,
        time: Arc::new(|| (0, 1 << 40)),
    }
}

/// Completes `future`, with a turn for `background` and for the disk after each poll.
fn run<T>(
    disk: &Disk,
    future: impl Future<Output = T>,
    mut background: impl FnMut(&mut Context<'_>),
) -> T {
    let (mut future, mut context) = (pin!(future), Context::from_waker(Waker::noop()));
    for _ in 0..1000 {
        if let Poll::Ready(result) = future.as_mut().poll(&mut context) {
            return result;
        }
        background(&mut context);
        while disk.in_flight() > 0 {
            disk.complete(0, Outcome::Success);
        }
    }
    panic!("the store hangs");
}

fn reopen(image: &[u8]) -> Result<(), Error> {
    let disk = Disk::new(image.to_vec(), UNIT_BYTES, 0);
    run(&disk, simulation::open(disk.device(), setup(), false), |_| {}).map(drop)
}

#[test]
fn a_busy_store_that_loses_the_start_of_its_newest_segment_is_refused() {
    let disk = Disk::new(vec![0; GEOMETRY.device_bytes() as usize], UNIT_BYTES, 0);
    let (engine, maintenance) =
        run(&disk, simulation::open(disk.device(), setup(), true), |_| {}).unwrap();
    let (store, driver) = engine.attach().unwrap();
    let (mut maintenance, mut driver) = (pin!(maintenance), pin!(driver));
    // A commit lies between any two ticks, so the log is never quiet.
    for key in 0..8u8 {
        engine.tick();
        let put = run(&disk, store.put([key], "value"), |context| {
            assert!(driver.as_mut().poll(context).is_pending());
            assert!(maintenance.as_mut().poll(context).is_pending());
        });
        put.unwrap();
    }
    disk.kill();

    let mut image = disk.image();
    reopen(&image).unwrap();
    let start = Location { segment: engine.open_segment().unwrap(), offset: 0 };
    image[GEOMETRY.device_offset(start) as usize..][..2 * UNIT_BYTES].fill(0);
    let reopened = reopen(&image);
    assert!(matches!(reopened, Err(Error::Damaged { .. })), "{reopened:?}");
}
