//! PUTs into a fresh store, beside fio writing as many commits, of the same size, as many at a time.

use std::cell::Cell;

use anyhow::{Context, Result};
use udepot_core::{Durability, Stats};
use udepot_load::{Choice, Load, Sample, Work};

use super::OURS;
use crate::bench::Bench;
use crate::peer::fio::{self, Job, Writes};
use crate::peer::rocksdb;
use crate::report::Target::AtLeast;
use crate::subject::{Subject, WRITE_UNIT_BYTES, roomy_capacity};

const DEPTH: u32 = 64;
const HOT: &str = "uDepot, one hot key";
/// Buffered PUTs do not wait for their commits, so the depth does not limit how many overlap.
const BUFFERED_COMMITS_IN_FLIGHT: u32 = 16;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let options = bench.options;
    let subject = Subject { durability: options.durability.into(), ..bench.subject() };
    let depth = options.depth.unwrap_or(DEPTH);
    let load = Load {
        calls: options.keys,
        ..bench.load(Work::INSERT, depth, 0..0, options.value_bytes())
    };
    let hot = Load { work: Work::overwrite(Choice::Uniform), keys: 0..1, ..load.clone() };
    let is_sync = subject.durability == Durability::Sync;
    let last = Cell::new(None);
    let ours = || {
        let (sample, stats) = into_fresh_store(bench, subject, &load)?;
        last.set(Some((sample, stats)));
        Ok(sample)
    };
    let comparison = bench.compare(
        &format!("{} PUT, {} bytes, depth {depth}", subject.durability, load.value_bytes),
        &[
            (OURS, &ours),
            (HOT, &|| Ok(into_fresh_store(bench, subject, &hot)?.0)),
            (rocksdb::NAME, &|| rocksdb::write(bench.scratch()?.directory(), &load, is_sync)),
            (fio::NAME, &|| imitate(bench, subject, &load, last.take().expect("ours ran first"))),
        ],
    )?;
    let mut report = bench.report();
    report.figure("PUT: times RocksDB", comparison.ratio(OURS, rocksdb::NAME), AtLeast(5.0));
    report.figure("PUT: of fio", comparison.ratio(OURS, fio::NAME), AtLeast(0.8));
    report.figure("PUT to one key: of distinct keys", comparison.ratio(HOT, OURS), AtLeast(0.5));
    Ok(())
}

pub(super) fn into_fresh_store(
    bench: &Bench,
    subject: Subject,
    load: &Load,
) -> Result<(Sample, Stats)> {
    let scratch = bench.scratch()?;
    let store = subject.create(&scratch.file(), roomy_capacity(load))?;
    let sample = subject.run(&store, load)?;
    let stats = store.stats();
    if stats.relocated_bytes > 0 {
        bench.report().warn("The cleaner ran during PUTs, and its writes count as commits.");
    }
    store.blocking().close()?;
    Ok((sample, stats))
}

fn imitate(
    bench: &Bench,
    subject: Subject,
    load: &Load,
    (ours, stats): (Sample, Stats),
) -> Result<Sample> {
    bench.observe(&stats);
    // A first write to an extent costs more than a later one, so fio gets a fresh file too.
    let scratch = bench.scratch()?;
    subject.create(&scratch.file(), roomy_capacity(load))?.blocking().close()?;
    let puts_per_commit = ours.operations / stats.commits as f64;
    let writes = Writes {
        mean_bytes: ours.io_bytes.context("the store counted no commit")?,
        alignment: WRITE_UNIT_BYTES,
        count: stats.commits,
        depth: match subject.durability {
            Durability::Buffer => BUFFERED_COMMITS_IN_FLIGHT,
            _ => (f64::from(load.depth) / puts_per_commit).round().max(1.0) as u32,
        },
        flush_each: subject.durability == Durability::Sync,
    };
    let theirs = Job::new(&scratch, scratch.segments()?, &stats)?.write(&writes)?;
    // Each of fio's writes stands for the PUTs of one commit.
    Ok(Sample { operations: theirs.operations * puts_per_commit, ..theirs })
}
