//! memcaslap on another core, against a fresh server for each run.

use std::cell::RefCell;
use std::time::Instant;

use anyhow::{Result, ensure};
use udepot_load::{Sample, Stopwatch};

use super::OURS;
use crate::bench::Bench;
use crate::child::Role;
use crate::options::USUAL_KEYS;
use crate::peer::dialect::Protocol;
use crate::peer::memcaslap::{self, Length, Outcome, VALUE_BYTES};
use crate::peer::{memcached, page_cache};
use crate::process::{Server, children_cpu_seconds};
use crate::report::Target::AtLeast;
use crate::statistics::Spread;

const HOT: &str = "uDepot as a cache, with all in its read cache";
const EXTSTORE: &str = "memcached with extstore";
const USUAL_KEY_BYTES: u64 = 64;
/// extstore keeps each key in memory. Only with memcaslap's shortest can it hold ten times that.
const SHORTEST_KEY_BYTES: u64 = 16;
/// More than any one core takes in a second.
const MIB_PER_SECOND: u64 = 64;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let duration = bench.options.duration() * 2;
    let (length, room_mib) = (Length::Time(duration), (duration.as_secs() + 2) * MIB_PER_SECOND);
    let in_memory = bench.compare(
        "memcaslap, 1024 bytes, 128 connections",
        &[
            (OURS, &|| ours(bench, [room_mib, 0], USUAL_KEY_BYTES, &length)),
            (HOT, &|| ours(bench, [room_mib; 2], USUAL_KEY_BYTES, &length)),
            (memcached::NAME, &|| {
                complete(slap(bench, &memcached::start(room_mib, None)?, USUAL_KEY_BYTES, &length)?)
            }),
        ],
    )?;
    let ratio = in_memory.ratio(OURS, memcached::NAME);
    bench.report().figure("memcaslap: of memcached in DRAM", ratio, AtLeast(0.9));
    let ratio = in_memory.ratio(HOT, memcached::NAME);
    bench.report().figure(
        "memcaslap, from the read cache: of memcached in DRAM",
        ratio,
        AtLeast(1.0),
    );

    let data_bytes = 10 * (memcached::LEAST_MEMORY_MIB << 20) * bench.options.keys / USUAL_KEYS;
    let memory_mib = ((data_bytes / 10) >> 20).max(memcached::LEAST_MEMORY_MIB);
    let length = Length::AfterSets(data_bytes / (SHORTEST_KEY_BYTES + VALUE_BYTES));
    let (room_mib, misses) = (40 * memory_mib, RefCell::new(Vec::new()));
    let evictor = RefCell::new(Vec::new());
    let extstore = || {
        let scratch = bench.scratch()?;
        let server = memcached::start(memory_mib, Some((scratch.directory(), room_mib)))?;
        let run = || slap(bench, &server, SHORTEST_KEY_BYTES, &length);
        let stopwatch = Stopwatch::start();
        let outcome = page_cache::without(scratch.directory(), bench.cores, run)?;
        let own = stopwatch.count(0);
        evictor.borrow_mut().push(own.cpu_seconds / own.seconds);
        misses.borrow_mut().push(outcome.misses);
        Ok(outcome.sample)
    };
    let on_disk = bench.race(
        "memcaslap, with data ten times extstore's RAM",
        bench.slow_rounds(),
        &[
            (OURS, &|| ours(bench, [room_mib, 0], SHORTEST_KEY_BYTES, &length)),
            (EXTSTORE, &extstore),
        ],
    )?;
    let mut report = bench.report();
    report.add(&on_disk);
    report.figure("memcaslap: times extstore", on_disk.ratio(OURS, EXTSTORE), AtLeast(2.0));
    let misses = Spread::of(misses.take()).expect("it ran");
    report.figure("The share of GETs that extstore missed, which count in its rate", misses, None);
    let evictor = Spread::of(evictor.take()).expect("it ran");
    report.figure("The share of its client's core that went to evicting its file", evictor, None);
    Ok(())
}

fn ours(
    bench: &Bench,
    [mib, cache_mib]: [u64; 2],
    key_bytes: u64,
    length: &Length,
) -> Result<Sample> {
    let scratch = bench.scratch()?;
    let (path, size_bytes) = (scratch.file(), Some(mib << 20));
    let server = Server::start(|address| {
        Role::Serve {
            is_sync: false,
            path,
            size_bytes,
            address,
            protocol: Protocol::Memcached,
            read_cache_bytes: cache_mib << 20,
            memory_bytes: None,
        }
        .command()
    })?;
    complete(slap(bench, &server, key_bytes, length)?)
}

fn slap(bench: &Bench, server: &Server, key_bytes: u64, length: &Length) -> Result<Outcome> {
    let scratch = bench.scratch()?;
    let (before, start) = (children_cpu_seconds()?, Instant::now());
    let outcome =
        bench.cores.on_second(|| memcaslap::run(server, scratch.directory(), key_bytes, length))?;
    if children_cpu_seconds()? - before > 0.9 * start.elapsed().as_secs_f64() {
        bench
            .report()
            .warn("In some runs memcaslap filled its own core, and held the server back.");
    }
    Ok(outcome)
}

fn complete(Outcome { sample, misses }: Outcome) -> Result<Sample> {
    ensure!(misses == 0.0, "{:.3}% of the GETs missed", 100.0 * misses);
    Ok(sample)
}
