//! The real YCSB, with data ten times the memory that a store is given. All have both cores.

use std::cell::RefCell;
use std::path::Path;

use anyhow::Result;
use udepot_load::Sample;

use super::usual::OURS;
use crate::bench::{Bench, Entrant};
use crate::peer::dialect::Protocol;
use crate::peer::ycsb::{Outcome, RECORD_BYTES, Ycsb};
use crate::peer::{memcached, page_cache};
use crate::process::Server;
use crate::report::Comparison;
use crate::report::Target::AtLeast;
use crate::role::ServeTask;
use crate::statistics::Spread;

/// D comes last, since it adds records.
const WORKLOADS: [&str; 5] = ["a", "b", "c", "f", "d"];
const THREADS: u32 = 64;
const LEAST_MEMORY_BYTES: u64 = 48 << 20;
const ROCKSDB: &str = "RocksDB";
const EXTSTORE: &str = "memcached with extstore";
const MIB: f64 = (1 << 20) as f64;

/// The memory, and a file with room for what D adds.
fn sizes(bench: &Bench) -> [u64; 2] {
    let data = bench.options.keys * RECORD_BYTES;
    [(data / 10).max(LEAST_MEMORY_BYTES), (5 * data / 2 + (128 << 20)).next_multiple_of(1 << 20)]
}

fn ycsb<'a>(bench: &'a Bench, driver: &'static str, properties: &[String]) -> Ycsb<'a> {
    let (records, threads) = (bench.options.keys, bench.options.depth.unwrap_or(THREADS));
    let (properties, disk) = (properties.into(), bench.disk.as_ref());
    Ycsb { driver, properties, records, threads, disk, server: None, may_miss: false }
}

/// Keeps what a sample has no place for.
#[derive(Default)]
struct Outcomes(RefCell<Vec<Outcome>>);

impl Outcomes {
    fn run(&self, bench: &Bench, ycsb: &Ycsb, workload: &str) -> Result<Sample> {
        let [warming, seconds] =
            [4.0, 2.5].map(|times| (times * bench.options.seconds).ceil() as u64);
        let outcome = bench.cores.on_both(|| ycsb.run(workload, warming, seconds))?;
        let sample = outcome.sample;
        self.0.borrow_mut().push(outcome);
        Ok(sample)
    }

    fn spread(&self, figure: impl Fn(&Outcome) -> f64) -> Spread {
        Spread::of(self.0.borrow().iter().map(figure)).expect("it ran")
    }
}

fn conclude(bench: &Bench, work: &str, race: &Comparison, theirs: &str, target: Option<f64>) {
    bench.report().add(race);
    let name = format!("{work}: times {theirs}");
    bench.report().figure(&name, race.ratio(OURS, theirs), target.map(AtLeast));
}

/// The drivers of the embedded store and of RocksDB, with their files in `directory`.
fn embedded_pair<'a>(bench: &'a Bench, directory: &Path) -> [Ycsb<'a>; 2] {
    let [memory, capacity] = sizes(bench);
    let path = |property: &str, name| format!("{property}={}", directory.join(name).display());
    let ours = [
        path("udepot.path", "udepot"),
        format!("udepot.capacity={capacity}"),
        format!("udepot.memory_limit={memory}"),
        "udepot.elastic_read_cache=true".into(),
        // YCSB's own threads need most of two cores.
        "udepot.threads=1".into(),
    ];
    let theirs = [path("rocksdb.path", "rocksdb"), format!("rocksdb.memory={memory}")];
    [ycsb(bench, "UdepotDb", &ours), ycsb(bench, "peers.RocksDb", &theirs)]
}

pub(super) fn ranges(bench: &Bench) -> Result<()> {
    let scratch = bench.scratch()?;
    let [mut ours, theirs] = embedded_pair(bench, &scratch.directory().canonicalize()?);
    ours.properties.push("udepot.ordered=true".into());
    bench.say("loading");
    bench.cores.on_both(|| ours.load(&[]).and_then(|()| theirs.load(&["rocksdb.compact=true"])))?;
    let ([of_ours, of_theirs], work) = (<[Outcomes; 2]>::default(), "YCSB E, embedded, sync");
    let entrants: [Entrant; 2] = [
        (OURS, &|| of_ours.run(bench, &ours, "e")),
        (ROCKSDB, &|| of_theirs.run(bench, &theirs, "e")),
    ];
    // RocksDB was compacted after loading. Our values are clustered only as ranges read them.
    let fresh = "YCSB E, embedded, sync, straight after loading";
    conclude(bench, fresh, &bench.race(fresh, 1, &entrants)?, ROCKSDB, None);
    bench.say("clustering");
    bench.cores.on_both(|| ours.run("e", 0, (30.0 * bench.options.seconds).ceil() as u64))?;
    conclude(bench, work, &bench.race(work, bench.slow_rounds(), &entrants)?, ROCKSDB, Some(1.5));
    Ok(())
}

pub(super) fn embedded(bench: &Bench) -> Result<()> {
    let ([memory, _], scratch) = (sizes(bench), bench.scratch()?);
    let directory = scratch.directory().canonicalize()?;
    let [ours, theirs] = embedded_pair(bench, &directory);
    // With so few records the store's part is about a microsecond, and YCSB's own work is left.
    let alone = [
        format!("udepot.path={}", directory.join("alone").display()),
        "udepot.capacity=32M".into(),
        "udepot.read_cache=8M".into(),
    ];
    let alone = Ycsb { records: 1000, ..ycsb(bench, "UdepotDb", &alone) };
    bench.say("loading");
    bench.cores.on_both(|| {
        ours.load(&[])?;
        alone.load(&[])?;
        theirs.load(&["rocksdb.compact=true"])
    })?;

    let [of_ours, of_theirs, of_alone] = <[Outcomes; 3]>::default();
    for workload in WORKLOADS {
        let work = format!("YCSB {}, embedded, sync", workload.to_uppercase());
        let entrants: [Entrant; 3] = [
            ("YCSB alone", &|| of_alone.run(bench, &alone, workload)),
            (OURS, &|| of_ours.run(bench, &ours, workload)),
            (ROCKSDB, &|| of_theirs.run(bench, &theirs, workload)),
        ];
        let race =
            bench.race(&work, bench.slow_rounds(), &entrants[usize::from(workload != "c")..])?;
        conclude(bench, &work, &race, ROCKSDB, Some(2.0));
    }
    let base = of_alone.spread(|outcome| outcome.peak_bytes as f64).median;
    for (name, outcomes) in [(OURS, of_ours), (ROCKSDB, of_theirs)] {
        let peak = outcomes.spread(|outcome| (outcome.peak_bytes as f64 - base) / MIB);
        let name =
            format!("{name}, given {:.0} MiB: peak MiB beyond YCSB alone", memory as f64 / MIB);
        bench.report().figure(&name, peak, None);
    }
    Ok(())
}

pub(super) fn served(bench: &Bench) -> Result<()> {
    let ([memory, capacity], [our_files, their_files]) =
        (sizes(bench), [bench.scratch()?, bench.scratch()?]);
    let (our_server, their_server) = bench.cores.on_both(|| {
        let (path, size_bytes, memory_bytes) = (our_files.file(), Some(capacity), Some(memory));
        let ours = Server::start(|address| {
            ServeTask {
                size_bytes,
                memory_bytes,
                ..ServeTask::new(path, address, Protocol::Native)
            }
            .command()
        })?;
        // It keeps about 120 bytes in memory for each record, which alone is more than a tenth.
        let file = Some((their_files.directory(), capacity >> 20));
        Ok((ours, memcached::start((2 * memory) >> 20, file)?))
    })?;
    let ours = ycsb(bench, "UdepotDb", &[format!("udepot.address={}", our_server.address)]);
    let ours = Ycsb { server: Some(&our_server), ..ours };
    let theirs =
        ycsb(bench, "peers.MemcachedDb", &[format!("memcached.address={}", their_server.address)]);
    let theirs = Ycsb { server: Some(&their_server), may_miss: true, ..theirs };
    bench.say("loading");
    bench.cores.on_both(|| ours.load(&[]).and_then(|()| theirs.load(&[])))?;

    let [of_ours, of_theirs] = <[Outcomes; 2]>::default();
    for workload in WORKLOADS {
        let work = format!("YCSB {}, served", workload.to_uppercase());
        let uncached = || {
            let run = || of_theirs.run(bench, &theirs, workload);
            page_cache::without(their_files.directory(), bench.cores, run)
        };
        let race = bench.race(
            &work,
            bench.slow_rounds(),
            &[(OURS, &|| of_ours.run(bench, &ours, workload)), (EXTSTORE, &uncached)],
        )?;
        conclude(bench, &work, &race, EXTSTORE, None);
    }
    let misses = of_theirs.spread(|outcome| outcome.misses);
    bench.report().figure(
        "The share of reads that extstore missed, which count in its rate",
        misses,
        None,
    );
    for (name, outcomes) in [(OURS, of_ours), (EXTSTORE, of_theirs)] {
        let peak = outcomes.spread(|outcome| outcome.peak_bytes as f64 / MIB);
        bench.report().figure(&format!("{name}: the server's peak MiB"), peak, None);
    }
    Ok(())
}
