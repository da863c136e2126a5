//! memcaslap's default mix: nine GETs of keys that it has set for each SET of a new one.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use udepot_load::{PERCENTILES, Sample};

use crate::process::{Server, ServerTime, execute, require};

pub(crate) const VALUE_BYTES: u64 = 1024;
pub(crate) const OPERATIONS_PER_SET: u64 = 10;
const PROGRAM: &str = "memcaslap";

pub(crate) fn version() -> Result<String> {
    require(PROGRAM, "--version", "libmemcached-tools")
}

pub(crate) enum Length {
    Time(Duration),
    /// It makes this many sets, and a fifth more. The rate is that of the last part.
    AfterSets(u64),
}

pub(crate) struct Outcome {
    pub(crate) sample: Sample,
    /// The share of the counted GETs that missed.
    pub(crate) misses: f64,
}

/// 128 connections on one thread. The processor time is the server's.
pub(crate) fn run(
    server: &Server,
    directory: &Path,
    key_bytes: u64,
    length: &Length,
) -> Result<Outcome> {
    // Without a file of settings it would write one into the home directory.
    let settings = directory.join("memcaslap.cnf");
    let sizes = format!("key\n{key_bytes} {key_bytes} 1\nvalue\n{VALUE_BYTES} {VALUE_BYTES} 1\n");
    std::fs::write(&settings, sizes + "cmd\n0 0.1\n1 0.9\n")?;
    let (limit, skipped_sets) = match *length {
        Length::Time(duration) => (format!("--time={}s", duration.as_secs_f64().ceil()), 0),
        Length::AfterSets(sets) => {
            (format!("--execute_number={}", sets * OPERATIONS_PER_SET / 5 * 6), sets)
        }
    };
    let mut command = Command::new(PROGRAM);
    command.arg(format!("--servers={}", server.address)).arg("--cfg_cmd").arg(&settings);
    command.args(["--threads=1", "--concurrency=128", "--stat_freq=1s", &limit]);
    let (output, ServerTime { cpu_seconds, user_share }) = server.time(|| execute(&mut command))?;
    let outcome = parse(&output, skipped_sets as f64, cpu_seconds)
        .with_context(|| format!("cannot use the output of {command:?}"))?;
    Ok(Outcome { sample: Sample { user_share, ..outcome.sample }, ..outcome })
}

fn parse(output: &str, skipped_sets: f64, cpu_seconds: f64) -> Result<Outcome> {
    ensure!(!output.contains("SERVER_ERROR"), "the server refused a request");
    let numbers = |line: &str| -> Vec<f64> {
        line.split_whitespace()
            .filter_map(|word| word.trim_end_matches([':', 's']).parse().ok())
            .collect()
    };
    let after = |start: &str| {
        let line = output.lines().find_map(|line| line.strip_prefix(start));
        line.map(numbers)
            .filter(|found| !found.is_empty())
            .with_context(|| format!("it lacks {start:?}"))
    };
    let (whole, gets, misses) =
        (after("Run time:")?, after("cmd_get:")?[0], after("get_misses:")?[0]);
    let all_operations = gets + after("cmd_set:")?[0];
    let (mut seconds, mut operations, mut gets, mut misses) =
        (whole[0], all_operations, gets, misses);

    // Each second has a line for gets, one for sets and one for both: seconds, count, rate,
    // bandwidth, misses and latencies.
    let periods: Vec<_> =
        output.lines().filter(|line| line.starts_with("Period")).map(numbers).collect();
    let mut sets = 0.0;
    let late = periods.as_chunks().0.iter().skip_while(|[_, set, _]| {
        let is_early = sets < skipped_sets;
        sets += set[1];
        is_early
    });
    let late: Vec<_> = late.collect();
    // A run that is too small for that counts whole.
    if skipped_sets > 0.0 && !late.is_empty() {
        let sum = |line: usize, column: usize| late.iter().map(|lines| lines[line][column]).sum();
        (seconds, operations, gets, misses) = (sum(2, 0), sum(2, 1), sum(0, 1), sum(0, 4));
    }

    // Rows of counts, each after the power of two that bounds its first.
    let rows = output.rsplit("Log2 Dist:\n").next().unwrap_or_default().lines().map(numbers);
    let buckets: Vec<(f64, f64)> = rows
        .take_while(|row| row.len() > 1)
        .flat_map(|row| (1..row.len()).map(move |place| (row[0] + place as f64 - 1.0, row[place])))
        .collect();
    let total: f64 = buckets.iter().map(|(_, count)| count).sum();
    let latency_us = PERCENTILES.map(|rank| {
        let mut left = total * rank / 100.0;
        let bucket = buckets.iter().find(|(_, count)| {
            left -= count;
            left <= 0.0
        });
        bucket.map_or(f64::NAN, |(power, _)| power.exp2())
    });
    let cpu_seconds = cpu_seconds * operations / all_operations;
    let sample = Sample {
        operations,
        seconds,
        cpu_seconds,
        latency_us: Some(latency_us),
        ..Sample::default()
    };
    Ok(Outcome { sample, misses: misses / gets })
}

#[test]
fn only_the_seconds_after_the_skipped_sets_count() {
    let second = |gets: u32, misses: u32| {
        let line =
            |count, misses| format!("Period 1 {count} {count} 4.7 {misses} 25 29698\nGlobal 9 9\n");
        line(gets, misses) + &line(gets / 9, 0) + &line(gets + gets / 9, misses)
    };
    let output = second(900, 0)
        + &second(450, 45)
        + "Log2 Dist:\n 0: 1500\n\nLog2 Dist:\n \
        4: 0 1000 0 0\n 8: 490 10\n\ncmd_get: 1350\ncmd_set: 150\nget_misses: 45\n\n\
        Run time: 2.0s Ops: 1500 TPS: 750 Net_rate: 42.7M/s\n";
    let whole = parse(&output, 0.0, 3.0).unwrap().sample;
    assert_eq!((whole.rate(), whole.cpu_us()), (750.0, 2000.0));
    assert_eq!(whole.latency_us, Some([32.0, 256.0, 512.0, 512.0]));
    let late = parse(&output, 100.0, 3.0).unwrap();
    assert_eq!((late.sample.rate(), late.sample.cpu_us(), late.misses), (500.0, 2000.0, 0.1));
}
