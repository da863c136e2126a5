//! Two threads against one, each with a local handle and the usual depth.

use anyhow::Result;
use udepot_core::Store;
use udepot_load::{Load, Sample, Work, on_threads};

use super::DEPTH;
use crate::bench::Bench;
use crate::subject::roomy_capacity;

const TWO: &str = "uDepot, two threads";
const ONE: &str = "uDepot, one thread";

pub(super) fn run(bench: &Bench) -> Result<()> {
    let (fixture, subject) = (bench.fixture(bench.options.value_bytes())?, bench.subject());
    let gets = fixture.load(Work::GET, DEPTH, bench.options.duration());
    let get = |threads| {
        on_cores(bench, &subject.open(&fixture.scratch.file())?, threads, |_| gets.clone())
    };
    let put = |threads: usize| {
        let all = Load { work: Work::INSERT, calls: fixture.keys, ..gets.clone() };
        let (scratch, calls) = (bench.scratch()?, all.calls / threads as u64);
        let store = subject.create(&scratch.file(), roomy_capacity(&all))?;
        on_cores(bench, &store, threads, |thread| Load {
            keys: 0..calls * thread as u64,
            calls,
            ..all.clone()
        })
    };
    for (name, run) in [("GET", &get as &dyn Fn(usize) -> Result<Sample>), ("sync PUT", &put)] {
        let work = format!("{name}, {} bytes, depth {DEPTH} a thread", fixture.value_bytes);
        let comparison = bench.compare(&work, &[(TWO, &|| run(2)), (ONE, &|| run(1))])?;
        bench.report().figure(
            &format!("{name}: two threads, of one"),
            comparison.ratio(TWO, ONE),
            None,
        );
    }
    Ok(())
}

fn on_cores(
    bench: &Bench,
    store: &Store,
    threads: usize,
    load: impl Fn(usize) -> Load + Sync,
) -> Result<Sample> {
    let (cores, subject) = (bench.cores.both()?, bench.subject());
    on_threads(threads, async |thread| {
        udepot_io::pin_to_core(cores[thread])?;
        subject.drive(store, &load(thread)).await
    })
}
