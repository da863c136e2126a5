//! What a read costs in the `vfio` back end: from the call to the driver until the buffer is back.
//!
//! The drive is an emulated controller, which runs on the same thread between the driver's turns, and
//! whose time is taken off. Its doorbells are plain memory, so the cost of a write to PCIe is missing.

use std::cell::Cell;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use udepot_io::{Buffer, Driver, EmulatedDrive};
use udepot_load::{Sample, Stopwatch, dataset, interrupt};

use crate::bench::Bench;
use crate::report::Target::AtMost;

const BLOCK_BYTES: usize = 4096;
/// Together they are far larger than the processor's nearer caches.
const BLOCKS: u64 = 1 << 16;
const DEPTHS: [(usize, &str); 3] = [(1, "depth 1"), (16, "depth 16"), (128, "depth 128")];

pub(super) fn run(bench: &Bench) -> Result<()> {
    let drive = EmulatedDrive::new(BLOCKS as usize * BLOCK_BYTES);
    let driver = Driver::new(&drive.device()?)?;
    for number in 0..BLOCKS {
        let mut block = Buffer::zeroed(BLOCK_BYTES);
        dataset::stamp(number, &mut block);
        let mut write = Box::pin(driver.write(number * BLOCK_BYTES as u64, block.into()));
        while write.as_mut().poll(&mut Context::from_waker(Waker::noop()))?.is_pending() {
            driver.turn(Waker::noop());
            drive.serve();
        }
    }
    let runs = DEPTHS.map(|(depth, _)| {
        let (drive, driver) = (&drive, &driver);
        move || measure(bench, drive, driver, depth)
    });
    let entrants: Vec<_> =
        DEPTHS.iter().zip(&runs).map(|((_, name), run)| (*name, run as _)).collect();
    let comparison = bench
        .compare("Reads of 4 KiB through the vfio driver, on an emulated controller", &entrants)?;
    for (_, name) in DEPTHS {
        let cpu_us = comparison.spread(name, Sample::cpu_us);
        bench.report().figure(
            &format!("The vfio driver's CPU for a read at {name}, µs"),
            cpu_us,
            AtMost(0.3),
        );
    }
    Ok(())
}

fn measure(bench: &Bench, drive: &EmulatedDrive, driver: &Driver, depth: usize) -> Result<Sample> {
    let (done, clock_cost) = (Cell::new(0), clock_cost());
    let mut slots: Vec<_> = (0..depth).map(|_| Box::pin(repeat(driver, &done))).collect();
    let (mut context, mut emulating) = (Context::from_waker(Waker::noop()), Duration::ZERO);
    let (deadline, stopwatch) = (Instant::now() + bench.options.duration(), Stopwatch::start());
    loop {
        interrupt::check()?;
        for slot in &mut slots {
            if let Poll::Ready(failure) = slot.as_mut().poll(&mut context) {
                failure?;
            }
        }
        // One turn submits the reads, and the other takes their completions.
        driver.turn(Waker::noop());
        let start = Instant::now();
        drive.serve();
        // The clock is read twice, and the time of one reading lies between the two.
        emulating += start.elapsed() + clock_cost;
        driver.turn(Waker::noop());
        if start >= deadline {
            break;
        }
    }
    let (sample, emulating) = (stopwatch.count(done.get()), emulating.as_secs_f64());
    Ok(Sample {
        seconds: sample.seconds - emulating,
        cpu_seconds: sample.cpu_seconds - emulating,
        ..sample
    })
}

/// How long one reading of the clock takes, at best.
fn clock_cost() -> Duration {
    const READINGS: u32 = 10_000;
    let round = |_| {
        let start = Instant::now();
        (0..READINGS).for_each(|_| _ = std::hint::black_box(Instant::now()));
        start.elapsed() / READINGS
    };
    (0..10).map(round).min().expect("there are rounds")
}

/// Ends only by failing.
async fn repeat(driver: &Driver, done: &Cell<u64>) -> Result<()> {
    let mut random = fastrand::Rng::new();
    loop {
        let number = random.u64(..BLOCKS);
        let block = driver.read(number * BLOCK_BYTES as u64, BLOCK_BYTES).await?;
        ensure!(
            dataset::is_stamped(number, &block),
            "the driver gave the wrong block for {number}"
        );
        done.set(done.get() + 1);
    }
}
