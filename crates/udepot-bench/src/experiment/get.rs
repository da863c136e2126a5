//! GETs of random keys, beside fio reading the same sectors' worth from the same data.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Bench;
use crate::load::{Load, Work};
use crate::peer::fio::{self, Job, Reads};
use crate::report::{Comparison, ReadCount, Rounds};
use crate::sample::Sample;
use crate::subject::{self, Subject};

/// The data's layout, and the time that loading takes, should not depend on `--depth`.
const LOADING_DEPTH: u32 = 128;
/// Fewer reads than this for each of fio's mean that something other than the disk served some.
const LEAST_DISK_SHARE: f64 = 0.98;

pub(super) fn run(bench: &mut Bench) -> Result<()> {
    let data = fill(bench)?;
    let alignment = bench.scratch.alignment()?;
    let load = bench.load(Work::Hit);
    let mut rounds = Rounds::default();
    for _ in 0..bench.options.rounds {
        let store = Subject::open(&bench.scratch, bench.options)?;
        let before = store.stats();
        let ours = bench.measure("GET: udepot", || store.run(load))?;
        let after = store.stats();
        store.close()?;
        bench.observe(&after);

        let bytes = after.device_read_bytes - before.device_read_bytes;
        ensure!(bytes > 0, "the store read nothing from its file: raise --keys");
        let mean_bytes = bytes as f64 / ours.operations;
        rounds.record(subject::NAME, Sample { io_bytes: Some(mean_bytes), ..ours });

        let reads = Reads { mean_bytes, alignment, depth: load.depth, duration: load.duration };
        let job = Job::new(&bench.scratch, data.clone(), &after)?;
        let theirs = bench.measure("GET: fio", || job.read(&reads))?;
        if theirs.disk_reads_per_operation().is_some_and(|share| share < LEAST_DISK_SHARE) {
            bench.report.warn("Some of fio's reads did not reach the disk.");
        }
        rounds.record(fio::NAME, theirs);
        bench.progress.inc(1);
    }
    bench.report.comparisons.push(Comparison::new("GET", rounds, fio::NAME));
    count_reads(bench)
}

/// Makes a store with every key, and returns the part of the file that fio may read.
fn fill(bench: &Bench) -> Result<Range<u64>> {
    bench.progress.set_message("GET: loading the keys");
    let load = Load { depth: LOADING_DEPTH, duration: Duration::MAX, ..bench.load(Work::Insert) };
    let store = Subject::create(&bench.scratch, bench.options, &load)?;
    store.run(load)?;
    let written_bytes = store.stats().device_write_bytes;
    store.close()?;

    // Segments are handed out in order, so the data is at the start.
    let segments = bench.scratch.segments()?;
    let data = segments.start..segments.end.min(segments.start + written_bytes);
    bench.scratch.fill_holes(data.clone())?;
    Ok(data)
}

/// A phase of hits alone, and one of misses alone.
fn count_reads(bench: &mut Bench) -> Result<()> {
    let store = Subject::open(&bench.scratch, bench.options)?;
    for (outcome, work) in [("hit", Work::Hit), ("miss", Work::Miss)] {
        let (load, before) = (bench.load(work), store.stats().device_reads);
        let sample = bench.measure("GET: counting reads", || store.run(load))?;
        let store_reads = store.stats().device_reads - before;
        bench.report.read_counts.push(ReadCount::new(outcome, &sample, store_reads));
    }
    store.close()
}
