//! What a GET costs above the kernel: the hash, the index, the driver, both checksums and the buffer.
//!
//! The device is memory, and the time of its copying is taken off. No executor runs and no
//! operation is timed: a loop polls each slot in turn, and then the driver.

use std::cell::Cell;
use std::path::Path;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use anyhow::{Result, ensure};
use udepot_core::{KeyHash, LocalStore, Store, Value};
use udepot_io::Ram;
use udepot_load::{Sample, Stopwatch, Work, dataset, interrupt};

use super::usual::{DEPTH, OURS};
use crate::bench::Bench;
use crate::report::Target::AtMost;
use crate::subject::roomy_capacity;

const VALUE_BYTES: usize = 100;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let inserts = Bench::chore(Work::INSERT, 0..0, VALUE_BYTES, bench.options.keys);
    let make = |hash| -> Result<_> {
        let (ram, subject) = (Ram::new(roomy_capacity(&inserts) as usize), bench.subject());
        let store = subject
            .builder(Path::new("memory"))
            .hash(hash)
            .on_ram(std::slice::from_ref(&ram))
            .create()?;
        subject.run(&store, &inserts)?;
        Ok((store, ram))
    };
    let (sip, city) = (make(KeyHash::Sip13)?, make(KeyHash::City)?);
    let comparison = bench.compare(
        "GET, 100 bytes, on a device that costs nothing",
        &[
            ("uDepot, CityHash", &|| measure(bench, &city, 1)),
            ("uDepot, get_many", &|| measure(bench, &sip, DEPTH)),
            (OURS, &|| measure(bench, &sip, 1)),
        ],
    )?;
    let cpu_us = comparison.spread(OURS, Sample::cpu_us);
    bench.report().figure("The engine's own CPU for a GET, µs", cpu_us, AtMost(0.5));
    Ok(())
}

fn measure(bench: &Bench, (store, ram): &(Store, Ram), batch: u32) -> Result<Sample> {
    let ((local, driver), done) = (store.local()?, Cell::new(0));
    let slot = |_| Box::pin(repeat(&local, bench.options.keys, batch, &done));
    let (mut slots, mut driver): (Vec<_>, _) =
        ((0..DEPTH / batch).map(slot).collect(), pin!(driver));
    let mut context = Context::from_waker(Waker::noop());
    let deadline = Instant::now() + bench.options.duration();
    let (copying, stopwatch) = (ram.busy_time(), Stopwatch::start());
    while Instant::now() < deadline {
        interrupt::check()?;
        for slot in &mut slots {
            if let Poll::Ready(failure) = slot.as_mut().poll(&mut context) {
                failure?;
            }
        }
        ensure!(driver.as_mut().poll(&mut context).is_pending(), "the driver has stopped");
    }
    let (sample, copying) =
        (stopwatch.count(done.get()), (ram.busy_time() - copying).as_secs_f64());
    Ok(Sample {
        seconds: sample.seconds - copying,
        cpu_seconds: sample.cpu_seconds - copying,
        ..sample
    })
}

/// Ends only by failing.
async fn repeat(store: &LocalStore, keys: u64, batch: u32, done: &Cell<u64>) -> Result<()> {
    let mut random = fastrand::Rng::new();
    let check = |number: u64, value: Option<Value>| {
        let is_right = value.is_some_and(|value| dataset::is_stamped(number, &value));
        ensure!(is_right, "the store gave a wrong value for key {number}");
        done.set(done.get() + 1);
        Ok(())
    };
    loop {
        if batch == 1 {
            let number = random.u64(..keys);
            check(number, store.get(dataset::key(number)).await?)?;
        } else {
            let numbers: Vec<_> = (0..batch).map(|_| random.u64(..keys)).collect();
            let keys: Vec<_> = numbers.iter().copied().map(dataset::key).collect();
            let mut values = numbers.into_iter().zip(store.get_many(&keys).await?);
            values.try_for_each(|(number, value)| check(number, value?))?;
        }
    }
}
