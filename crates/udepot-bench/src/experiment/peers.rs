//! GETs of random keys, beside other embedded stores that hold the same keys.

use anyhow::Result;
use udepot_load::{Load, Work};

use super::usual::{DEPTH, OURS};
use crate::bench::Bench;
use crate::peer::{crates, fio, page_cache, rocksdb};
use crate::report::Target::AtLeast;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let fixture = bench.fixture(bench.options.value_bytes())?;
    let load = fixture.load(Work::GET, DEPTH, bench.options.duration());
    let at = |depth| Load { depth, ..load.clone() };
    let scratches = [bench.scratch()?, bench.scratch()?, bench.scratch()?];
    let [rocks, fjall, foyer] = scratches.each_ref().map(|scratch| scratch.directory());
    bench.say("loading the peers");
    rocksdb::fill(rocks, &load)?;
    crates::fill("fjall", fjall, &load)?;
    crates::fill("foyer-threads", foyer, &load)?;
    bench.scratch()?;

    let read_fjall = |threads| {
        page_cache::without(fjall, bench.cores, || crates::run("fjall", fjall, &at(threads)))
    };
    let comparison = bench.compare(
        &format!("Random GETs of {} bytes on one core", fixture.value_bytes),
        &[
            (OURS, &|| fixture.run(bench.subject(), &load)),
            ("RocksDB, 16 threads", &|| rocksdb::read(rocks, &at(16), 1)),
            ("RocksDB, 64 threads", &|| rocksdb::read(rocks, &at(64), 1)),
            ("RocksDB, MultiGet, 16 threads", &|| rocksdb::read(rocks, &at(16 * 32), 32)),
            ("fjall, 16 threads", &|| read_fjall(16)),
            ("fjall, 64 threads", &|| read_fjall(64)),
            ("foyer, threads", &|| crates::run("foyer-threads", foyer, &at(64))),
            ("foyer, io_uring", &|| crates::run("foyer-uring", foyer, &at(1024))),
            (fio::NAME, &|| fixture.fio(DEPTH, load.duration)),
        ],
    )?;
    for (family, target) in [(rocksdb::NAME, 2.5), ("fjall", 1.0), ("foyer", 1.0)] {
        let ratio = comparison.ratio_to_best(OURS, family);
        bench.report().figure(&format!("GET: times {family} at its best"), ratio, AtLeast(target));
    }
    Ok(())
}
