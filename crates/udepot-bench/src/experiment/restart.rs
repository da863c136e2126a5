//! How long opening takes: after a close, and after a kill just before a checkpoint falls due.
//!
//! The values are small, since that puts the most records into the tail that is replayed.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use udepot_core::{Stats, Store};
use udepot_load::{Load, Work, interrupt};

use crate::bench::Bench;
use crate::process::Running;
use crate::report::Target::AtMost;
use crate::role::Role;
use crate::statistics::Spread;
use crate::subject::{Subject, roomy_capacity};

const VALUE_BYTES: usize = 100;
const DEPTH: u32 = 1024;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let (keys, subject) = (10 * bench.options.keys, bench.subject());
    let inserts = Bench::chore(Work::INSERT, 0..0, VALUE_BYTES, keys);
    let scratch = bench.scratch()?;
    let path = scratch.file();
    bench.say(format!("loading {keys} keys"));
    let store = subject.create(&path, 4 * roomy_capacity(&inserts))?;
    subject.run(&store, &Load { depth: DEPTH, ..inserts })?;
    store.blocking().close()?;

    bench.say("finding how long the tail grows");
    let store = subject.open(&path)?;
    let tail_bytes = rewrite(&store, VALUE_BYTES, |stats| stats.checkpoints > 0)? / 100 * 93;
    store.blocking().close()?;

    let open = || -> Result<f64> {
        let start = Instant::now();
        let store = subject.open(&path)?;
        let seconds = start.elapsed().as_secs_f64();
        ensure!(store.stats().keys == keys, "the store has {} of {keys} keys", store.stats().keys);
        subject.run(&store, &Bench::chore(Work::GET, 0..keys, VALUE_BYTES, 10_000))?;
        store.blocking().close()?;
        Ok(seconds)
    };
    let (mut clean, mut killed) = (Vec::new(), Vec::new());
    for round in 1..=bench.slow_rounds() {
        bench.say(format!("round {round}"));
        clean.push(open()?);
        let role = Role::Churn { path: path.clone(), value_bytes: VALUE_BYTES, tail_bytes };
        let mut child = Running::start(role.command()?.stdout(Stdio::piped()))?;
        let mut said = BufReader::new(child.0.stdout.take().expect("piped")).lines();
        ensure!(said.next().is_some(), "the writer ended before it was killed");
        drop(child);
        killed.push(open()?);
    }
    let [clean, killed] = [clean, killed].map(|seconds| Spread::of(seconds).expect("it ran"));
    let mut report = bench.report();
    report.figure(&format!("Restart with {keys} keys, closed: seconds"), clean, AtMost(1.0));
    let name = format!("The same after a kill, with {} MiB of log to replay", tail_bytes >> 20);
    report.figure(&name, killed, AtMost(5.0));
    Ok(())
}

/// Overwrites keys in order until `is_done`, and gives the bytes that were written.
fn rewrite(store: &Store, value_bytes: usize, is_done: impl Fn(&Stats) -> bool) -> Result<u64> {
    let (keys, mut next) = (store.stats().keys, 0);
    while !is_done(&store.stats()) {
        interrupt::check()?;
        let calls = (keys / 200).min(keys - next);
        let load = Load { depth: DEPTH, ..Bench::chore(Work::INSERT, 0..next, value_bytes, calls) };
        Subject::default().run(store, &load)?;
        next = (next + calls) % keys;
    }
    Ok(store.stats().device_write_bytes)
}

/// The child: it writes a tail of this length, says so, and waits to be killed.
pub(crate) fn churn(path: &Path, value_bytes: usize, tail_bytes: u64) -> Result<()> {
    let store = Subject::default().open(path)?;
    rewrite(&store, value_bytes, |stats| stats.device_write_bytes >= tail_bytes)?;
    ensure!(store.stats().checkpoints == 0, "a checkpoint has cut the tail short");
    println!("ready");
    std::thread::sleep(Duration::from_secs(60));
    Ok(())
}
