//! The peak resident memory of a process of its own, all through a load.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use procfs::process::Process;
use udepot_load::Work;

use crate::bench::Bench;
use crate::process::execute;
use crate::report::Target::AtMost;
use crate::role::Role;
use crate::statistics::Spread;
use crate::subject::{Subject, roomy_capacity};

const VALUE_BYTES: usize = 100;
const BYTES_PER_KEY: u64 = 24;
const INTERVAL: Duration = Duration::from_millis(5);

/// A count of keys, and the highest that the resident size had been by just after it.
type Point = (u64, u64);

pub(super) fn run(bench: &Bench) -> Result<()> {
    let keys = 10 * bench.options.keys;
    let mut rounds = Vec::new();
    for round in 1..=bench.slow_rounds() {
        bench.say(format!("round {round}"));
        let scratch = bench.scratch()?;
        let output = execute(&mut Role::Weigh { path: scratch.file(), keys }.command()?)?;
        rounds.push(serde_json::from_str::<Vec<Point>>(&output)?);
    }
    let peak = |figure: &dyn Fn(Point, u64) -> f64| {
        let peak = |points: &Vec<Point>| {
            points.iter().map(|&point| figure(point, points[0].1)).fold(0.0, f64::max)
        };
        Spread::of(rounds.iter().map(peak)).expect("it ran")
    };
    let idle = peak(&|_, idle| idle as f64);
    let each = peak(&|(count, bytes), idle| {
        if count < keys / 10 { 0.0 } else { (bytes - idle) as f64 / count as f64 }
    });
    let beyond = peak(&|(count, bytes), _| bytes.saturating_sub(BYTES_PER_KEY * count) as f64);
    let (mut report, mib) = (bench.report(), 1.0 / f64::from(1 << 20));
    report.figure("RAM of an idle, empty store: MiB", idle.scaled(mib), AtMost(64.0));
    let name = format!("Peak RAM over that, from {} to {keys} keys: bytes a key", keys / 10);
    report.figure(&name, each, AtMost(BYTES_PER_KEY as f64));
    report.figure(
        "Peak RAM beyond 24 bytes a key, from no keys on: MiB",
        beyond.scaled(mib),
        AtMost(64.0),
    );
    Ok(())
}

/// The highest that this process's resident size has been.
pub(super) fn peak_bytes() -> Result<u64> {
    crate::process::peak_bytes(&Process::myself()?)
}

/// The child: it loads a store, and prints the points. The first is of the idle store.
pub(crate) fn weigh(path: &Path, keys: u64) -> Result<()> {
    let (inserts, subject) =
        (Bench::chore(Work::INSERT, 0..0, VALUE_BYTES, keys), Subject::default());
    let store = subject.create(path, roomy_capacity(&inserts))?;
    let point = || -> Result<Point> { Ok((store.stats().keys, peak_bytes()?)) };
    let mut points = vec![point()?];
    std::thread::scope(|scope| {
        let loader = scope.spawn(|| subject.run(&store, &inserts));
        while !loader.is_finished() {
            std::thread::sleep(INTERVAL);
            points.push(point()?);
        }
        loader.join().expect("the loader does not panic")
    })?;
    store.blocking().close()?;
    points.push(point()?);
    println!("{}", serde_json::to_string(&points)?);
    Ok(())
}
