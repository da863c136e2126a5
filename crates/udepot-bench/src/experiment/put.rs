//! PUTs of new keys, beside fio writing as many commits, of the same size, as many at a time.

use anyhow::{Result, ensure};

use super::Bench;
use crate::load::Work;
use crate::options::Durability;
use crate::peer::fio::{self, Job, Writes};
use crate::report::{Comparison, Rounds};
use crate::sample::Sample;
use crate::subject::{self, Subject, WRITE_UNIT_BYTES};

/// Buffered PUTs do not wait for their commits, so `--depth` does not limit how many overlap.
const BUFFERED_COMMITS_IN_FLIGHT: u32 = 16;

pub(super) fn run(bench: &mut Bench) -> Result<()> {
    let load = bench.load(Work::Insert);
    let mut rounds = Rounds::default();
    for _ in 0..bench.options.rounds {
        let store = Subject::create(&bench.scratch, bench.options, &load)?;
        let before = store.stats();
        let ours = bench.measure("PUT: udepot", || store.run(load))?;
        let after = store.stats();
        store.close()?;
        bench.observe(&after);
        if after.relocated_bytes > 0 {
            bench.report.warn("The cleaner ran during PUTs, and its writes count as commits.");
        }

        let commits = after.commits - before.commits;
        ensure!(commits > 0, "the store counted no commit for {} PUTs", ours.operations);
        let commit_bytes =
            (after.device_write_bytes - before.device_write_bytes) as f64 / commits as f64;
        rounds.record(subject::NAME, Sample { io_bytes: Some(commit_bytes), ..ours });

        // A first write to an extent costs more than a later one, so fio gets a fresh file too.
        Subject::create(&bench.scratch, bench.options, &load)?.close()?;
        let puts_per_commit = ours.operations / commits as f64;
        let writes = Writes {
            mean_bytes: commit_bytes,
            alignment: WRITE_UNIT_BYTES,
            count: commits,
            depth: match bench.options.durability {
                Durability::Buffer => BUFFERED_COMMITS_IN_FLIGHT,
                _ => (f64::from(load.depth) / puts_per_commit).round().max(1.0) as u32,
            },
            flush_each: bench.options.durability == Durability::Sync,
        };
        let job = Job::new(&bench.scratch, bench.scratch.segments()?, &after)?;
        let theirs = bench.measure("PUT: fio", || job.write(&writes))?;
        // Each of fio's writes stands for the PUTs of one commit.
        let operations = theirs.operations * puts_per_commit;
        rounds.record(fio::NAME, Sample { operations, ..theirs });
        bench.progress.inc(1);
    }
    bench.report.comparisons.push(Comparison::new("PUT", rounds, fio::NAME));
    Ok(())
}
