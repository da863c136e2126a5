//! One value of 4 GiB, written and read as a stream by a process of its own, beside fio. An
//! operation is 1 KiB.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use udepot_core::{MAX_VALUE_BYTES, PutOptions};
use udepot_load::{Sample, Stopwatch, dataset};

use super::memory::peak_bytes;
use super::usual::{KIB, OURS};
use crate::bench::Bench;
use crate::options::USUAL_KEYS;
use crate::peer::fio::{self, Job, Writes};
use crate::process::execute;
use crate::report::Comparison;
use crate::report::Target::{AtLeast, AtMost};
use crate::role::Role;
use crate::statistics::Spread;
use crate::subject::{Subject, WRITE_UNIT_BYTES};

const PIECE_BYTES: usize = 1 << 20;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let share = bench.options.keys.min(USUAL_KEYS) as f64 / USUAL_KEYS as f64;
    let pieces = (share * (MAX_VALUE_BYTES / PIECE_BYTES as u64) as f64) as u64;
    let bytes = pieces * PIECE_BYTES as u64;
    let names =
        ["Writing", "Reading"].map(|doing| format!("{doing} one value of {pieces} MiB, in KiB"));
    let (mut comparisons, mut peaks) =
        (names.each_ref().map(|name| Comparison::new(name)), Vec::new());
    for round in 1..=bench.slow_rounds() {
        bench.say(format!("round {round}"));
        let create = || -> Result<_> {
            let scratch = bench.scratch()?;
            let store = bench.subject().create(&scratch.file(), bytes / 4 * 5 + (64 << 20))?;
            store.blocking().close()?;
            Ok((scratch, store.stats()))
        };
        let (scratch, _) = create()?;
        let output = execute(&mut Role::Stream { path: scratch.file(), pieces }.command()?)?;
        let (ours, peak): ([Sample; 2], u64) = serde_json::from_str(&output)?;
        drop(scratch);
        let (scratch, stats) = create()?;
        let start = scratch.segments()?.start;
        let job = || Job::new(&scratch, start..start + bytes, &stats);
        let (mean_bytes, alignment) = (PIECE_BYTES as f64, WRITE_UNIT_BYTES);
        let written = job()?.write(&Writes {
            mean_bytes,
            alignment,
            count: pieces,
            depth: 4,
            flush_each: false,
        })?;
        let theirs = [
            Sample { operations: ours[0].operations, latency_us: None, ..written },
            job()?.read_in_order()?,
        ];
        for (comparison, (ours, theirs)) in comparisons.iter_mut().zip(ours.into_iter().zip(theirs))
        {
            comparison.record(OURS, ours);
            comparison.record(fio::NAME, theirs);
        }
        peaks.push(peak as f64 / f64::from(1 << 20));
    }
    let mut report = bench.report();
    let targets = [Some(AtLeast(0.8)), None];
    for ((name, comparison), target) in names.iter().zip(&comparisons).zip(targets) {
        report.add(comparison);
        report.figure(
            &name.replace(", in KiB", ": of fio"),
            comparison.ratio(OURS, fio::NAME),
            target,
        );
    }
    report.figure(
        "Peak RAM of that process: MiB",
        Spread::of(peaks).expect("it ran"),
        AtMost(64.0),
    );
    Ok(())
}

/// The child: it writes the value under `sync`, reads and compares all of it, and prints the
/// samples and its peak memory.
pub(crate) fn stream(path: &Path, pieces: u64) -> Result<()> {
    let store = Subject::default().open(path)?.blocking();
    let (mut piece, kib) = (dataset::blank_value(PIECE_BYTES), pieces * (PIECE_BYTES / KIB) as u64);
    let stopwatch = Stopwatch::start();
    let mut writer = store.writer("large", PutOptions::new())?;
    for number in 0..pieces {
        dataset::stamp(number, &mut piece);
        writer.append(&piece)?;
    }
    writer.finish()?;
    let (written, stopwatch) = (stopwatch.count(kib), Stopwatch::start());
    let mut position = 0;
    for part in store.reader("large")?.context("the value is absent")?.parts(..) {
        let mut part = &part?[..];
        while !part.is_empty() {
            dataset::stamp((position / PIECE_BYTES) as u64, &mut piece);
            let expected = &piece[position % PIECE_BYTES..];
            let some = part.split_off(..part.len().min(expected.len())).expect("measured");
            ensure!(expected.starts_with(some), "the value is wrong after byte {position}");
            position += some.len();
        }
    }
    ensure!((position / KIB) as u64 == kib, "the value ends at byte {position}");
    let read = stopwatch.count(kib);
    store.close()?;
    println!("{}", serde_json::to_string(&([written, read], peak_bytes()?))?);
    Ok(())
}
