//! RocksDB, through its own `db_bench`, with direct I/O and its indexes and filters in memory.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use udepot_load::dataset::KEY_BYTES;
use udepot_load::{Load, PERCENTILES, Sample};

use crate::process::{children_cpu_seconds, execute, require};

pub(crate) const NAME: &str = "RocksDB";
const PROGRAM: &str = "db_bench";

pub(crate) fn version() -> Result<String> {
    let version = require(PROGRAM, "--version", "rocksdb-tools")?;
    let mut nothing = Command::new(PROGRAM);
    let directory = tempfile::tempdir()?;
    let header = execute(nothing.arg("--benchmarks=").arg("--db").arg(directory.path()))?;
    let checked = header.contains("Assertions are enabled");
    Ok(version + if checked { ", built with assertions" } else { "" })
}

/// Makes a store with the keys that `load` reads. Loaded in order, no two of its files overlap.
pub(crate) fn fill(directory: &Path, load: &Load) -> Result<()> {
    let benchmarks = "--benchmarks=fillseq,flush,waitforcompaction";
    execute(command(directory, load.keys.end, load).args([benchmarks, "--disable_wal=1"])).map(drop)
}

/// Random GETs, on a thread for each `batch` of the depth.
pub(crate) fn read(directory: &Path, load: &Load, batch: u32) -> Result<Sample> {
    let mut command = command(directory, load.keys.end, load);
    command.args(["--use_existing_db=1", "--readonly=1", "--multiread_batched=1"]);
    command.arg(format!("--batch_size={batch}"));
    let benchmark = if batch == 1 { "readrandom" } else { "multireadrandom" };
    timed(command, benchmark, load, load.depth.div_ceil(batch))
}

/// PUTs of keys that are new but for a rare repeat, on a thread each.
pub(crate) fn write(directory: &Path, load: &Load, sync: bool) -> Result<Sample> {
    let mut command = command(directory, 1 << 30, load);
    // With all threads on one core, spinning for the leader of a group only delays it.
    command.args(["--enable_write_thread_adaptive_yield=0", "--allow_concurrent_memtable_write=0"]);
    command.arg(format!("--sync={sync}"));
    timed(command, "fillrandom", load, load.depth)
}

fn command(directory: &Path, keys: u64, load: &Load) -> Command {
    let mut command = Command::new(PROGRAM);
    command.arg("--db").arg(directory).args([
        &format!("--num={keys}"),
        &format!("--key_size={KEY_BYTES}"),
        &format!("--value_size={}", load.value_bytes),
        "--compression_type=none",
        "--compression_ratio=1",
        "--bloom_bits=10",
        "--cache_size=67108864",
        "--use_direct_reads=1",
        "--use_direct_io_for_flush_and_compaction=1",
        "--progress_reports=0",
    ]);
    command
}

fn timed(mut command: Command, benchmark: &str, load: &Load, threads: u32) -> Result<Sample> {
    command.args([
        &format!("--benchmarks={benchmark}"),
        &format!("--threads={threads}"),
        &format!("--duration={}", load.duration.as_secs_f64().ceil()),
        "--ops_between_duration_checks=32",
        &format!("--seed={}", fastrand::u32(1..)),
        "--histogram=1",
    ]);
    let before = children_cpu_seconds()?;
    let output = execute(&mut command)?;
    let sample = parse(&output).with_context(|| format!("cannot use the output of {command:?}"))?;
    Ok(Sample { cpu_seconds: children_cpu_seconds()? - before, ..sample })
}

fn parse(output: &str) -> Result<Sample> {
    let words: Vec<_> = output.split([' ', '\n', '(']).filter(|word| !word.is_empty()).collect();
    let near = |word: &str, offset: isize| -> Result<f64> {
        let place = words.iter().rposition(|other| *other == word);
        let place = place.and_then(|place| words.get(place.checked_add_signed(offset)?));
        Ok(place.with_context(|| format!("it lacks {word:?}"))?.parse()?)
    };
    if words.contains(&"found)") {
        // It counts the keys of one thread.
        ensure!(near("found)", -3)? == near("found)", -1)?, "RocksDB did not find every key");
    }
    let mut latency_us = [0.0; PERCENTILES.len()];
    for (latency, rank) in latency_us.iter_mut().zip(PERCENTILES) {
        *latency = near(&format!("P{rank}:"), 1)?;
    }
    Ok(Sample {
        operations: near("operations;", -1)?,
        seconds: near("operations;", -3)?,
        latency_us: Some(latency_us),
        ..Sample::default()
    })
}

#[test]
fn a_run_counts_only_if_every_key_was_found() {
    let output = "readrandom   :  8.303 micros/op 5000 ops/sec 2.004 seconds 10020 operations;  \
        821.6 MB/s (5010 of 5010 found)\n\nMicroseconds per read:\n\
        Percentiles: P50: 2.10 P75: 2.97 P99: 9.66 P99.9: 870.00 P99.99: 9900.00\n";
    let sample = parse(output).unwrap();
    assert_eq!((sample.operations, sample.seconds), (10020.0, 2.004));
    assert_eq!(sample.latency_us, Some([2.1, 9.66, 870.0, 9900.0]));
    assert!(parse(&output.replace("(5010", "(5009")).is_err());
    assert!(parse("open error").is_err());
}
