//! A backup and a scan of keys while the store takes overwrites, beside the same on a quiet store.
//!
//! Both cores are used. An operation is a key of the store.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use udepot_core::{BlockingStore, Durability};
use udepot_load::{Sample, Stopwatch, dataset};

use crate::bench::Bench;
use crate::report::Target::AtMost;
use crate::subject::Subject;

const OVERWRITES_PER_SECOND: u64 = 60_000;
const VALUE_BYTES: usize = 100;
/// A prime, so that steps of this size visit the keys in a scattered order.
const STRIDE: u64 = 2_654_435_761;
const BUSY: &str = "under overwrites";
const QUIET: &str = "quiet";

/// Overwrites keys at the fixed rate until `is_done`. It fails if it cannot keep that rate.
fn overwrite(store: &BlockingStore, keys: u64, is_done: &AtomicBool) -> Result<()> {
    let (start, mut value, mut count) = (Instant::now(), dataset::blank_value(VALUE_BYTES), 0);
    let due = || start.elapsed().as_micros() as u64 * OVERWRITES_PER_SECOND / 1_000_000;
    while !is_done.load(Relaxed) {
        let mut batch = udepot_core::Batch::new();
        let end = due().min(count + 1000);
        while count < end {
            let number = count % keys * STRIDE % keys;
            dataset::stamp(number, &mut value);
            batch.put(dataset::key(number), &value[..]);
            count += 1;
        }
        store.apply(&batch)?;
        std::thread::sleep(Duration::from_millis(1));
    }
    ensure!(count + OVERWRITES_PER_SECOND / 4 >= due() * 9 / 10, "the overwrites fell behind");
    Ok(())
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let fixture = bench.new_fixture(8 * bench.options.keys, VALUE_BYTES)?;
    let subject =
        Subject { durability: Durability::Buffer, spin: Some(Duration::ZERO), ..bench.subject() };
    bench.cores.on_both(|| {
        let store = subject.builder(&fixture.scratch.file()).threads(2).open()?.blocking();
        let backup = || {
            Ok(udepot_core::verify_backup(Frames(store.backup(), Default::default()), drop)?.keys)
        };
        let list = || Ok(store.keys("").map(|key| key.map(|_| 1)).sum::<Result<u64, _>>()?);
        for (name, pass) in
            [("A backup", &backup as &dyn Fn() -> Result<u64>), ("A scan of keys", &list)]
        {
            let timed = || -> Result<Sample> {
                let stopwatch = Stopwatch::start();
                ensure!(pass()? == fixture.keys, "some keys were missed or repeated");
                Ok(stopwatch.count(fixture.keys))
            };
            let busy = || {
                let is_done = AtomicBool::new(false);
                std::thread::scope(|scope| {
                    let writer = scope.spawn(|| overwrite(&store, fixture.keys, &is_done));
                    let sample = timed();
                    is_done.store(true, Relaxed);
                    writer.join().expect("the writer does not panic").and(sample)
                })
            };
            let work = format!("{name} of {} keys", fixture.keys);
            let race = bench.race(&work, bench.slow_rounds(), &[(BUSY, &busy), (QUIET, &timed)])?;
            bench.report().add(&race);
            let figure = format!(
                "{work}, under {OVERWRITES_PER_SECOND} overwrites a second: times its quiet time"
            );
            bench.report().figure(&figure, race.ratio(QUIET, BUSY), AtMost(3.0));
        }
        Ok(store.close()?)
    })
}

/// A backup's frames as a file.
struct Frames<I>(I, bytes::Bytes);

impl<I: Iterator<Item = udepot_core::Result<bytes::Bytes>>> std::io::Read for Frames<I> {
    fn read(&mut self, into: &mut [u8]) -> std::io::Result<usize> {
        if self.1.is_empty() {
            self.1 = self.0.next().transpose()?.unwrap_or_default();
        }
        bytes::Buf::reader(&mut self.1).read(into)
    }
}
