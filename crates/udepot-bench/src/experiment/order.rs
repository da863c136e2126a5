//! What an order costs a pool whose keys arrive at random, and what it saves a read by prefix.

use std::time::Duration;

use anyhow::{Result, ensure};
use udepot_core::{Durability, KeyRange, LocalStore, Stats, Store, Value};
use udepot_load::dataset::{self, KEY_BYTES};
use udepot_load::{Client, Load, Sample, Work, on_threads};

use super::usual::{DEPTH, KIB};
use crate::bench::Bench;
use crate::report::Target::{AtLeast, AtMost};
use crate::scratch::Scratch;
use crate::statistics::Spread;
use crate::subject::{Subject, roomy_capacity};

const ORDERED: &str = "ordered";
const UNORDERED: &str = "unordered";
const SMALL_BYTES: usize = 100;
const PREFIXES: u64 = 200;
const KEYS_OF_PREFIX: u64 = 20;

/// Replaces each of the generator's keys, which rise, with one that is as good as random.
struct Scattered(LocalStore);

fn scatter(number: u64) -> [u8; KEY_BYTES] {
    // Each step is a bijection, so no two keys meet.
    let mixed = (number ^ number >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    dataset::key((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9))
}

fn number_of(key: &[u8]) -> u64 {
    key.iter().fold(0, |number, letter| number << 4 | u64::from(letter - b'a'))
}

impl Client for Scattered {
    type Value = Value;

    async fn get(&self, key: &[u8]) -> Result<Option<Value>> {
        Ok(self.0.get(scatter(number_of(key))).await?)
    }

    async fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.0.put(scatter(number_of(key)), value).await.map(drop)?)
    }
}

/// The time includes making the load's writes durable.
fn drive(store: &Store, load: &Load) -> Result<Sample> {
    on_threads(1, async |_| {
        let (local, driver) = store.local_on_tokio()?;
        let driver = tokio::task::spawn_local(driver);
        let latencies = load.run(Scattered(local)).await;
        driver.await?;
        if load.work == Work::INSERT {
            store.flush().await?;
        }
        latencies
    })
}

fn fill(
    bench: &Bench,
    durability: Durability,
    inserts: &Load,
    is_ordered: bool,
) -> Result<(Scratch, Sample, Stats)> {
    let (scratch, subject) = (bench.scratch()?, Subject { durability, ..bench.subject() });
    let store = subject.create(&scratch.file(), roomy_capacity(inserts))?.blocking();
    store.set_ordered(is_ordered)?;
    store.close()?;
    let store = subject.open(&scratch.file())?;
    let (sample, stats) = (drive(&store, inserts)?, store.stats());
    store.blocking().close()?;
    Ok((scratch, sample, stats))
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let keys = bench.options.keys;
    for (durability, value_bytes, calls) in [
        (Durability::Sync, KIB, keys / 2),
        (Durability::Sync, SMALL_BYTES, keys),
        (Durability::Buffer, SMALL_BYTES, 2 * keys),
    ] {
        let inserts = Bench::chore(Work::INSERT, 0..0, value_bytes, calls);
        let work = format!("{calls} random {durability} inserts of {value_bytes} bytes");
        let run = |is_ordered| Ok(fill(bench, durability, &inserts, is_ordered)?.1);
        let race = bench.race(
            &work,
            bench.slow_rounds(),
            &[(ORDERED, &|| run(true)), (UNORDERED, &|| run(false))],
        )?;
        bench.report().add(&race);
        bench.report().figure(
            &format!("{work}: ordered, of unordered"),
            race.ratio(ORDERED, UNORDERED),
            AtLeast(0.6),
        );
    }
    [2 * keys, 20 * keys].into_iter().try_for_each(|keys| reads(bench, keys))
}

/// Reports the memory and the device reads of an ordered pool with so many keys.
fn reads(bench: &Bench, keys: u64) -> Result<()> {
    bench.say(format!("loading {keys} keys"));
    let inserts = Bench::chore(Work::INSERT, 0..0, SMALL_BYTES, keys);
    let (scratch, _, loaded) = fill(bench, Durability::Buffer, &inserts, true)?;
    let report = |name: &str, values: &[f64], most| {
        let spread = Spread::of(values.iter().copied()).expect("it ran");
        bench.report().figure(&format!("{keys} ordered keys: {name}"), spread, AtMost(most));
    };
    report(
        "bytes of memory for each, beyond the index",
        &[loaded.order_bytes as f64 / keys as f64],
        4.0,
    );

    let gets = Load {
        calls: 20_000,
        duration: Duration::MAX,
        ..bench.load(Work::GET, DEPTH, 0..keys, SMALL_BYTES)
    };
    // A store that is read-only does no upkeep, so each read is a call's own. It has no read cache.
    let store = bench.subject().builder(&scratch.file()).read_only(true).open()?;
    let (before, sample, after) = (store.stats(), drive(&store, &gets)?, store.stats());
    // Keys that share a fingerprint cost a few GETs a second read, as in any pool.
    report(
        "device reads for a GET",
        &[(after.device_reads - before.device_reads) as f64 / sample.operations],
        1.01,
    );

    let store = store.blocking();
    let letters = (keys / (2 * KEYS_OF_PREFIX)).ilog(16) as usize;
    let mut counts = Vec::new();
    for number in 0..PREFIXES {
        let (range, before) =
            (KeyRange::prefix(&scatter(number)[..letters]), store.stats().device_reads);
        let found: Vec<_> =
            store.range_keys(range.limit(KEYS_OF_PREFIX)).collect::<Result<_, _>>()?;
        ensure!(
            found.len() as u64 == KEYS_OF_PREFIX && found.is_sorted(),
            "a prefix gave the wrong keys"
        );
        counts.push((store.stats().device_reads - before) as f64);
    }
    report("device reads for the first 20 keys of a prefix", &counts, 3.0);
    Ok(store.close()?)
}
