//! memcaslap, and a lone client, on another core. Each run has a fresh server.

use std::cell::RefCell;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use anyhow::{Result, ensure};
use udepot_load::{Latencies, Sample, Stopwatch, interrupt};

use super::usual::OURS;
use crate::bench::Bench;
use crate::options::USUAL_KEYS;
use crate::peer::dialect::Protocol;
use crate::peer::memcaslap::{self, Length, Outcome, VALUE_BYTES};
use crate::peer::pipelined::PATIENCE;
use crate::peer::{memcached, page_cache, write_through};
use crate::process::{Server, ServerTime, children_cpu_seconds};
use crate::report::Target::{AtLeast, AtMost};
use crate::role::{Role, ServeTask};
use crate::statistics::Spread;

const HOT: &str = "uDepot as a cache, with all in its read cache";
const EXTSTORE: &str = "memcached with extstore";
const USUAL_KEY_BYTES: u64 = 64;
/// extstore keeps each key in memory. Only with memcaslap's shortest can it hold ten times that.
const SHORTEST_KEY_BYTES: u64 = 16;
/// More than any one core takes in a second.
const MIB_PER_SECOND: u64 = 64;
const LONE_VALUE_BYTES: usize = 100;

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
    bench.report().figure("memcaslap: of memcached in DRAM", ratio, AtLeast(0.8));
    let ratio =
        in_memory.ratio_of([OURS, memcached::NAME], |one| one.user_us().unwrap_or(f64::NAN));
    bench.report().figure("memcaslap: user-space time, times memcached's", ratio, AtMost(1.0));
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
    report.figure("memcaslap: times extstore", on_disk.ratio(OURS, EXTSTORE), AtLeast(3.0));
    let misses = Spread::of(misses.take()).expect("it ran");
    report.figure("The share of GETs that extstore missed, which count in its rate", misses, None);
    let evictor = Spread::of(evictor.take()).expect("it ran");
    report.figure("The share of its client's core that went to evicting its file", evictor, None);
    Ok(())
}

/// One client sets small values of new keys in a cache, one at a time.
pub(super) fn lone_sets(bench: &Bench) -> Result<()> {
    let mib = (bench.options.duration().as_secs() + 2) * 4 * MIB_PER_SECOND;
    let run = |server: &Server| {
        let sets = || bench.cores.on_second(|| set_one_by_one(bench, server));
        let (sample, ServerTime { cpu_seconds, user_share }) = server.time(sets)?;
        Ok(Sample { cpu_seconds, user_share, ..sample })
    };
    let bare = || {
        let scratch = bench.scratch()?;
        let path = scratch.file();
        run(&Server::start(|address| Role::WriteThrough { address, path }.command())?)
    };
    let comparison = bench.compare(
        "A lone client's set, 100 bytes",
        &[
            (OURS, &|| with_ours(bench, [mib, memcached::LEAST_MEMORY_MIB], run)),
            (memcached::NAME, &|| run(&memcached::start(mib, None)?)),
            (write_through::NAME, &bare),
        ],
    )?;
    let ratio = |name| comparison.ratio_of([name, memcached::NAME], |one| one.latency_at(50.0));
    let mut report = bench.report();
    report.figure("A lone set: median, times memcached's", ratio(OURS), AtMost(2.0));
    report.figure("A lone set: the same for the bare server", ratio(write_through::NAME), None);
    Ok(())
}

fn set_one_by_one(bench: &Bench, server: &Server) -> Result<Sample> {
    let mut socket = TcpStream::connect(server.address)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    let (value, mut reply) = ("v".repeat(LONE_VALUE_BYTES), [0; b"STORED\r\n".len()]);
    let (mut latencies, stopwatch) = (Latencies::default(), Stopwatch::start());
    let deadline = Instant::now() + bench.options.duration();
    for key in (0_u64..).take_while(|_| Instant::now() < deadline) {
        interrupt::check()?;
        let (request, start) =
            (format!("set {key} 0 0 {LONE_VALUE_BYTES}\r\n{value}\r\n"), Instant::now());
        socket.write_all(request.as_bytes())?;
        socket.read_exact(&mut reply)?;
        latencies.record(start.elapsed(), 1);
        ensure!(reply == *b"STORED\r\n", "the server refused a set");
    }
    Ok(stopwatch.sample(&latencies))
}

fn ours(bench: &Bench, sizes_mib: [u64; 2], key_bytes: u64, length: &Length) -> Result<Sample> {
    with_ours(bench, sizes_mib, |server| complete(slap(bench, server, key_bytes, length)?))
}

/// Runs `client` against a new store. With a read cache, the store is a cache.
fn with_ours(
    bench: &Bench,
    [mib, cache_mib]: [u64; 2],
    client: impl FnOnce(&Server) -> Result<Sample>,
) -> Result<Sample> {
    let scratch = bench.scratch()?;
    let (path, size_bytes) = (scratch.file(), Some(mib << 20));
    let server = Server::start(|address| {
        ServeTask {
            size_bytes,
            read_cache_bytes: cache_mib << 20,
            ..ServeTask::new(path, address, Protocol::Memcached)
        }
        .command()
    })?;
    client(&server)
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
