//! The index alone, with its hash and its locks, on keys of 8 bytes.

use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Instant;

use anyhow::{Result, ensure};
use udepot_core::KeyHash;
use udepot_index::{Index, Layout};
use udepot_load::{Latencies, Sample, Stopwatch, interrupt};
use udepot_log::Hasher;

use crate::bench::Bench;
use crate::peer::cuckoo;
use crate::report::Comparison;
use crate::report::Target::{AtLeast, AtMost};
use crate::statistics::Spread;

/// Those of a store of about 256 GiB.
const FINGERPRINT_BITS: u32 = 36;
const PAYLOAD_BITS: u32 = 41;
const BATCH: usize = 256;
const VARIANTS: [(&str, KeyHash, bool); 4] = [
    ("uDepot, SipHash, single", KeyHash::Sip13, false),
    ("uDepot, SipHash, batched", KeyHash::Sip13, true),
    ("uDepot, CityHash, single", KeyHash::City, false),
    ("uDepot, CityHash, batched", KeyHash::City, true),
];

/// The same function as in cuckoo.cpp.
#[inline]
fn scramble(number: u64) -> u64 {
    let number = number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let number = (number ^ number >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
    number ^ number >> 32
}

struct Keyed {
    index: Index,
    hasher: Hasher,
    keys: u64,
}

impl Keyed {
    fn new(function: KeyHash, keys: u64, room: u64) -> Result<Self> {
        let hasher = Hasher { function, key: [fastrand::u64(..), fastrand::u64(..)] };
        Ok(Self {
            index: Index::new(Layout::new(FINGERPRINT_BITS, PAYLOAD_BITS)?, room),
            hasher,
            keys,
        })
    }

    #[inline]
    fn fingerprint(&self, number: u64) -> u64 {
        self.hasher.hash(0, &scramble(number).to_le_bytes()) >> (64 - FINGERPRINT_BITS)
    }

    fn insert(&self, numbers: Range<u64>, is_batched: bool) -> Result<()> {
        let entry = |number| (self.fingerprint(number), number + 1);
        if !is_batched {
            numbers
                .map(entry)
                .for_each(|(fingerprint, payload)| self.index.insert(fingerprint, payload));
            return Ok(());
        }
        let mut entries = Vec::with_capacity(BATCH);
        for first in numbers.clone().step_by(BATCH) {
            entries.clear();
            entries.extend((first..numbers.end).take(BATCH).map(entry));
            self.index.insert_many(&entries);
        }
        Ok(())
    }

    /// Looks up a random key for each of `draws`.
    fn look_up(&self, draws: Range<u64>, is_batched: bool) -> Result<()> {
        let number =
            |draw: u64| ((u128::from(scramble(!draw)) * u128::from(self.keys)) >> 64) as u64;
        let mut lost = 0;
        let mut check =
            |draw, payloads: &[u64]| lost += u64::from(!payloads.contains(&(number(draw) + 1)));
        if is_batched {
            let mut fingerprints = Vec::with_capacity(BATCH);
            for first in draws.clone().step_by(BATCH) {
                fingerprints.clear();
                fingerprints.extend(
                    (first..draws.end).take(BATCH).map(|draw| self.fingerprint(number(draw))),
                );
                self.index.get_many(&fingerprints, |place, payloads| {
                    check(first + place as u64, payloads)
                });
            }
        } else {
            draws.for_each(|draw| check(draw, &self.index.get(self.fingerprint(number(draw)))));
        }
        ensure!(lost == 0, "the index has lost {lost} keys");
        Ok(())
    }
}

/// Shares `count` steps among a thread on each of `cores`.
fn timed(
    cores: &[usize],
    count: u64,
    work: impl Fn(Range<u64>) -> Result<()> + Sync,
) -> Result<Sample> {
    interrupt::check()?;
    let (bound, work) = (|part: usize| count * part as u64 / cores.len() as u64, &work);
    let stopwatch = Stopwatch::start();
    std::thread::scope(|scope| {
        let spawn = |(part, &core): (usize, &usize)| {
            let steps = bound(part)..bound(part + 1);
            scope.spawn(move || udepot_io::pin_to_core(core).map(|()| work(steps))?)
        };
        let threads: Vec<_> = cores.iter().enumerate().map(spawn).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))
    })?;
    Ok(stopwatch.count(count))
}

/// Both tables are made large enough beforehand, as in the paper.
pub(super) fn rates(bench: &Bench) -> Result<()> {
    let (keys, lookups) = (50 * bench.options.keys, 20 * bench.options.keys);
    let both = bench.cores.both()?;
    for (threads, cores) in [("one thread", &both[..1]), ("two threads", &both[..])] {
        let names =
            ["inserts", "lookups"].map(|name| format!("Index {name}, {keys} keys, {threads}"));
        let mut comparisons = names.each_ref().map(|name| Comparison::new(name));
        let mut record = |name: &str, samples: [Sample; 2]| {
            comparisons.iter_mut().zip(samples).for_each(|(one, sample)| one.record(name, sample));
        };
        for round in 1..=bench.slow_rounds() {
            bench.say(format!("{threads}, round {round}"));
            for (name, hash, is_batched) in VARIANTS {
                let keyed = Keyed::new(hash, keys, keys)?;
                let inserts = timed(cores, keys, |steps| keyed.insert(steps, is_batched))?;
                record(
                    name,
                    [inserts, timed(cores, lookups, |steps| keyed.look_up(steps, is_batched))?],
                );
            }
            record("libcuckoo, small pages", cuckoo::run(keys, lookups, cores, false)?);
            record(cuckoo::NAME, cuckoo::run(keys, lookups, cores, true)?);
        }
        for (name, comparison) in names.iter().zip(&comparisons) {
            bench.report().add(comparison);
            // With the default hash. The comparison has the other.
            let targets = [("single", 1.0), ("batched", 4.0)];
            for ((calls, target), (variant, ..)) in targets.into_iter().zip(VARIANTS) {
                let ratio = comparison.ratio(variant, cuckoo::NAME);
                bench.report().figure(
                    &format!("{name}, {calls}: times libcuckoo"),
                    ratio,
                    AtLeast(target),
                );
            }
        }
    }
    Ok(())
}

/// Every insert is timed. As in a store, another thread allocates tables on each tick.
pub(super) fn growth(bench: &Bench) -> Result<()> {
    let keys = 500 * bench.options.keys;
    let keyed = &Keyed::new(KeyHash::Sip13, keys, 0)?;
    let (stop, stopped) = mpsc::channel::<()>();
    let (mut latencies, stopwatch) = (Latencies::default(), Stopwatch::start());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while stopped.recv_timeout(udepot_io::TICK) == Err(RecvTimeoutError::Timeout) {
                keyed.index.prepare_growth();
            }
        });
        let (_stop, mut began) = (stop, Instant::now());
        (0..keys).try_for_each(|number| {
            if number % (keys / 100) == 0 {
                interrupt::check()?;
                bench.say(format!("{number} keys"));
                began = Instant::now();
            }
            keyed.index.insert(keyed.fingerprint(number), number + 1);
            let ended = Instant::now();
            latencies.record(ended - std::mem::replace(&mut began, ended), 1);
            anyhow::Ok(())
        })
    })?;
    let sample = stopwatch.sample(&latencies);
    keyed.look_up(0..bench.options.keys, true)?;
    let mut comparison = Comparison::new(&format!("Index inserts while growing to {keys} keys"));
    comparison.record(VARIANTS[0].0, sample);
    let mut report = bench.report();
    report.add(&comparison);
    let tail = Spread::once(sample.latency_at(99.99));
    report.figure(
        &format!("Index insert while growing to {keys} keys: p99.99, µs"),
        tail,
        AtMost(200.0),
    );
    report.figure("The longest such insert, µs", Spread::once(latencies.longest_us()), None);
    let bytes = keyed.index.memory_bytes() as f64 / keys as f64;
    report.figure("Bytes of index for each of those keys", Spread::once(bytes), None);
    Ok(())
}
