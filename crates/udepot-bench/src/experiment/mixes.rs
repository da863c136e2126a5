//! The mixes of the Yahoo! Cloud Serving Benchmark, from our own generator. E needs ordered scans.

use anyhow::Result;
use udepot_load::Choice::{Latest, Zipf};
use udepot_load::Work;
use udepot_load::Write::{Insert, Modify, Overwrite};

use super::usual::KIB;
use crate::bench::Bench;

/// The paper's number of clients.
const DEPTH: u32 = 256;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let (fixture, duration) = (bench.fixture(KIB)?, bench.options.duration());
    let mix = |reads, write, choice| {
        let load = fixture.load(Work::Mix { reads, write, choice }, DEPTH, duration);
        fixture.run(bench.subject(), &load)
    };
    bench.compare(
        "YCSB, 1024 bytes, sync, depth 256",
        &[
            ("uDepot, A: half updates", &|| mix(0.5, Overwrite, Zipf)),
            ("uDepot, B: 5% updates", &|| mix(0.95, Overwrite, Zipf)),
            ("uDepot, C: only reads", &|| mix(1.0, Overwrite, Zipf)),
            ("uDepot, D: the latest, 5% inserts", &|| mix(0.95, Insert, Latest)),
            ("uDepot, F: half read-modify-write", &|| mix(0.5, Modify, Zipf)),
            ("fio, uniform reads", &|| fixture.fio(DEPTH, duration)),
        ],
    )?;
    Ok(())
}
