//! What a binding adds to a GET. All values are in the read cache, since the device's own spread
//! would hide a microsecond.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use udepot_core::{Durability, Store};
use udepot_load::{Sample, dataset};

use super::usual::KIB;
use crate::bench::{Bench, Entrant};
use crate::peer::bindings::{RESIDENT_HEAP, built, source};
use crate::process::execute;
use crate::report::Target::AtMost;

const KEYS: u64 = 10_000;
const RUST: &str = "Rust, blocking handle";

/// One thread that never waits.
fn sample(operations: f64, seconds: f64) -> Sample {
    Sample { operations, seconds, cpu_seconds: seconds, ..Sample::default() }
}

/// As `peers/bindings/gets.c`.
fn in_rust(path: &Path, duration: Duration) -> Result<Sample> {
    let store = Store::builder(path).read_only(true).read_cache(64 << 20).open()?.blocking();
    let time = || {
        let (start, mut gets) = (Instant::now(), 0);
        while start.elapsed() < duration {
            for key in 0..KEYS {
                let value = store.get(key.to_be_bytes())?;
                ensure!(value.is_some_and(|value| value.len() == KIB), "a value is wrong");
            }
            gets += KEYS;
        }
        Ok(sample(gets as f64, start.elapsed().as_secs_f64()))
    };
    time().and_then(|_| time())
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let (scratch, value) = (bench.scratch()?, dataset::blank_value(KIB));
    let builder = Store::builder(scratch.file()).capacity(64 << 20).durability(Durability::Buffer);
    let store = builder.create()?.blocking();
    (0..KEYS).try_for_each(|key| store.put(key.to_be_bytes(), &value).map(drop))?;
    store.close()?;

    let time = |command: &mut Command| {
        let numbers = [KEYS as f64, KIB as f64, bench.options.seconds].map(|one| one.to_string());
        let printed = execute(command.arg(scratch.file()).args(numbers))?;
        let (gets, seconds) = printed.trim().split_once(' ').context("it printed no time")?;
        Ok(sample(gets.parse()?, seconds.parse()?))
    };
    let java = |is_direct: bool| {
        let jars = std::env::join_paths([built("java"), built("java/udepot-ycsb.jar")])?;
        time(
            Command::new("java")
                .args(RESIDENT_HEAP)
                .arg("-cp")
                .arg(jars)
                .args([&format!("-Ddirect={is_direct}"), "Gets"]),
        )
    };
    let entrants: [Entrant; 5] = [
        ("C", &|| time(&mut Command::new(built("gets")))),
        ("Java, byte[]", &|| java(false)),
        ("Java, direct buffer", &|| java(true)),
        ("Python", &|| time(Command::new(built("python/bin/python")).arg(source("gets.py")))),
        (RUST, &|| in_rust(&scratch.file(), bench.options.duration())),
    ];
    let race = bench.compare("GET from the read cache, 1024 bytes, by language", &entrants)?;
    for (name, _) in &entrants[..4] {
        let more = race.paired([name, RUST], |ours, rust| ours.cpu_us() - rust.cpu_us());
        bench.report().figure(&format!("{name}: µs more than in Rust"), more, AtMost(2.0));
    }
    Ok(())
}
