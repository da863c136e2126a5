//! Whether an operation costs more in a store with ten times the keys.

use anyhow::Result;
use udepot_load::{Choice, Sample, Work};

use super::{DEPTH, KIB};
use crate::bench::Bench;
use crate::fixture::Fixture;

const LARGE: &str = "uDepot, ten times the keys";
const USUAL: &str = "uDepot, the usual keys";

pub(super) fn run(bench: &Bench) -> Result<()> {
    let (usual, large) = (bench.fixture(KIB)?, bench.new_fixture(10 * bench.options.keys, KIB)?);
    for (name, work) in [("GET", Work::GET), ("sync overwrite", Work::overwrite(Choice::Uniform))] {
        let run = |fixture: &Fixture| {
            fixture.run(bench.subject(), &fixture.load(work, DEPTH, bench.options.duration()))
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
