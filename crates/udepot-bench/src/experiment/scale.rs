//! Whether an operation costs more in a store with ten times the keys.

use anyhow::Result;
use udepot_load::{Choice, Load, Sample, Work};

use super::usual::{DEPTH, KIB};
use crate::bench::Bench;
use crate::fixture::Fixture;

const LARGE: &str = "uDepot, ten times the keys";
const USUAL: &str = "uDepot, the usual keys";

pub(super) fn run(bench: &Bench) -> Result<()> {
    let (usual, large) = (bench.fixture(KIB)?, bench.new_fixture(10 * bench.options.keys, KIB)?);
    // So few that neither store cleans or takes a checkpoint, which would fall on the smaller alone.
    let overwrites = ("sync overwrite", Work::overwrite(Choice::Uniform), bench.options.keys / 8);
    for (name, work, calls) in [("GET", Work::GET, u64::MAX), overwrites] {
        let run = |fixture: &Fixture| {
            let load = fixture.load(work, DEPTH, bench.options.duration());
            fixture.run(bench.subject(), &Load { calls, ..load })
        };
        let comparison = bench.compare(
            &format!("{name}, 1024 bytes, depth {DEPTH}"),
            &[(LARGE, &|| run(&large)), (USUAL, &|| run(&usual))],
        )?;
        let ratio = comparison.ratio_of([LARGE, USUAL], Sample::cpu_us);
        bench.report().figure(
            &format!("{name} with ten times the keys: CPU, of the usual"),
            ratio,
            None,
        );
    }
    Ok(())
}
