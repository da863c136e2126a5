//! Going through a whole store, beside fio reading the same part of the file in order.
//!
//! Each run opens the store, as the command does. An operation is 1 KiB of the log. A backup and a
//! check use the cores that they are given, so each runs on two and on one.

use std::time::Duration;

use anyhow::{Result, ensure};
use udepot_core::BlockingStore;
use udepot_load::{Sample, Stopwatch};

use super::usual::KIB;
use crate::bench::Bench;
use crate::peer::fio;
use crate::report::Target::AtLeast;

pub(super) fn run(bench: &Bench) -> Result<()> {
    for value_bytes in [4 * KIB, KIB] {
        // A shared one may have been written to since it was loaded.
        let fixture = bench.new_fixture(bench.options.keys, value_bytes)?;
        let builder = || {
            bench.subject().builder(&fixture.scratch.file()).read_only(true).spin(Duration::ZERO)
        };
        let timed = |run: &dyn Fn() -> Result<u64>| -> Result<Sample> {
            let stopwatch = Stopwatch::start();
            ensure!(run()? >= fixture.keys, "some keys were missed");
            Ok(stopwatch.count(fixture.data_bytes() / KIB as u64))
        };
        let scan = |run: fn(BlockingStore) -> udepot_core::Result<u64>| {
            timed(&|| Ok(run(builder().open()?.blocking())?))
        };
        let backup = || {
            timed(&|| {
                let frames = builder().open()?.blocking().backup();
                let bytes = frames.map(|frame| Ok(frame?.len())).sum::<Result<usize>>()?;
                Ok((bytes / value_bytes) as u64)
            })
        };
        let check = || timed(&|| Ok(builder().check(drop)?.keys));
        let entrants: [(_, &dyn Fn() -> Result<Sample>); 7] = [
            ("backup on two cores", &|| bench.cores.on_both(backup)),
            ("check on two cores", &|| bench.cores.on_both(check)),
            ("backup", &backup),
            ("check", &check),
            ("scan of entries", &|| {
                scan(|store| store.entries("").map(|one| one.map(|_| 1)).sum())
            }),
            ("scan of keys", &|| scan(|store| store.keys("").map(|one| one.map(|_| 1)).sum())),
            (fio::NAME, &|| fixture.job()?.read_in_order()),
        ];
        let comparison =
            bench.compare(&format!("A whole store, {value_bytes} bytes, in KiB"), &entrants)?;
        for (place, (name, _)) in entrants[..6].iter().enumerate() {
            bench.report().figure(
                &format!("A {name}, values of {value_bytes} bytes: of fio reading in order"),
                comparison.ratio(name, fio::NAME),
                (place < 2).then_some(AtLeast(0.7)),
            );
        }
    }
    Ok(())
}
