//! GETs on two threads against one, each with a local handle and the usual depth.

use anyhow::Result;
use udepot_load::Work;

use super::usual::{DEPTH, ONE_THREAD, TWO_THREADS};
use crate::bench::Bench;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let (fixture, subject) = (bench.fixture(bench.options.value_bytes())?, bench.subject());
    let (cores, gets) =
        (bench.cores.both()?, fixture.load(Work::GET, DEPTH, bench.options.duration()));
    let get = |threads| {
        let store = subject.open(&fixture.scratch.file())?;
        subject.run_on_cores(&[&store], &cores[..threads], |_| gets.clone())
    };
    let work = format!("GET, {} bytes, depth {DEPTH} a thread", fixture.value_bytes);
    let comparison =
        bench.compare(&work, &[(TWO_THREADS, &|| get(2)), (ONE_THREAD, &|| get(1))])?;
    let ratio = comparison.ratio(TWO_THREADS, ONE_THREAD);
    bench.report().figure("GET: two threads, of one", ratio, None);
    Ok(())
}
