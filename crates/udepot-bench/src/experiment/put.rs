//! PUTs into an empty store, beside fio writing as many commits, of the same size, as many at a time.
//!
//! A filesystem journals the first write to each part of a file. So a store's first pass over its
//! file is slower than the later ones, and both are measured.

use std::cell::Cell;

use anyhow::{Context, Result};
use udepot_core::{Durability, Stats};
use udepot_load::{Choice, Load, Sample, Work};

use super::usual::OURS;
use crate::bench::Bench;
use crate::disk::Disk;
use crate::peer::fio::{self, Job, Writes};
use crate::peer::rocksdb;
use crate::report::Target::{AtLeast, AtMost};
use crate::scratch::Scratch;
use crate::statistics::Spread;
use crate::subject::{Subject, WRITE_UNIT_BYTES, roomy_capacity};

pub(super) const DEPTH: u32 = 64;
const HOT: &str = "uDepot, one hot key";
/// Buffered PUTs do not wait for their commits, so the depth does not limit how many overlap.
const BUFFERED_COMMITS_IN_FLIGHT: u32 = 16;
/// Lone PUTs are measured in two stretches. The first pays for writing the few segments that the
/// second goes round.
const LONE_PUTS: [u64; 2] = [2000, 10_000];

pub(super) fn run(bench: &Bench) -> Result<()> {
    let options = bench.options;
    let subject = Subject { durability: options.durability.into(), ..bench.subject() };
    let depth = options.depth.unwrap_or(DEPTH);
    let load = Load {
        calls: options.keys / 3,
        ..bench.load(Work::INSERT, depth, 0..0, options.value_bytes())
    };
    let hot = Load { work: Work::overwrite(Choice::Uniform), keys: 0..1, ..load.clone() };
    let is_sync = subject.durability == Durability::Sync;
    for (file, is_used) in [("a new file", false), ("a used file", true)] {
        let (trial, last) = (Trial { bench, subject, is_used }, Cell::new(None));
        let ours = || {
            let (sample, stats) = trial.put(&load)?;
            last.set(Some((sample, stats)));
            Ok(sample)
        };
        let comparison = bench.compare(
            &format!(
                "{} PUT, {} bytes, depth {depth}, {file}",
                subject.durability, load.value_bytes
            ),
            &[
                (OURS, &ours),
                (HOT, &|| Ok(trial.put(&hot)?.0)),
                (rocksdb::NAME, &|| rocksdb::write(bench.scratch()?.directory(), &load, is_sync)),
                (fio::NAME, &|| trial.imitate(&load, last.take().expect("ours ran first"))),
            ],
        )?;
        for (name, ratio, target) in [
            // RocksDB's log is a new file either way.
            ("times RocksDB", comparison.ratio(OURS, rocksdb::NAME), (!is_used).then_some(6.0)),
            ("of fio", comparison.ratio(OURS, fio::NAME), Some(0.9)),
            ("one key, of distinct keys", comparison.ratio(HOT, OURS), Some(0.5)),
        ] {
            bench.report().figure(&format!("PUT into {file}: {name}"), ratio, target.map(AtLeast));
        }
    }
    bench.disk.as_ref().map_or(Ok(()), |disk| lone_puts(bench, disk))
}

/// Reports what the disk is given for a small sync PUT that has its commit to itself.
fn lone_puts(bench: &Bench, disk: &Disk) -> Result<()> {
    bench.say("lone PUTs");
    let load = |keys, calls| Load { depth: 1, ..Bench::chore(Work::INSERT, 0..keys, 100, calls) };
    let (subject, [early, later]) = (bench.subject(), LONE_PUTS);
    let round = |_| {
        let scratch = bench.scratch()?;
        let store = subject.create(&scratch.file(), roomy_capacity(&load(0, early + later)))?;
        // What creation leaves for the filesystem to write must not count.
        scratch.sync_filesystem()?;
        let kilobytes = |load: Load| -> Result<f64> {
            let before = disk.written_bytes()?;
            subject.run(&store, &load)?;
            Ok(disk.written_bytes()?.saturating_sub(before) as f64 / 1e3 / load.calls as f64)
        };
        let both = [kilobytes(load(0, early))?, kilobytes(load(early, later))?];
        store.blocking().close()?;
        Ok(both)
    };
    let rounds = (0..bench.slow_rounds()).map(round).collect::<Result<Vec<_>>>()?;
    for (place, which) in [format!("first {early}"), format!("next {later}")].iter().enumerate() {
        let name = format!(
            "KB that reach the disk for each of the {which} lone 100-byte sync PUTs to a new file"
        );
        let spread = Spread::of(rounds.iter().map(|round| round[place])).expect("it ran");
        bench.report().figure(&name, spread, AtMost(4.5));
    }
    Ok(())
}

pub(super) struct Trial<'a, 'b> {
    pub(super) bench: &'a Bench<'b>,
    pub(super) subject: Subject,
    /// Whether the file has been written before.
    pub(super) is_used: bool,
}

impl Trial<'_, '_> {
    pub(super) fn empty_store(&self, load: &Load) -> Result<Scratch> {
        let scratch = self.bench.scratch()?;
        self.subject.create(&scratch.file(), roomy_capacity(load))?.blocking().close()?;
        if self.is_used {
            scratch.fill_holes(scratch.segments()?)?;
        }
        Ok(scratch)
    }

    pub(super) fn put(&self, load: &Load) -> Result<(Sample, Stats)> {
        let scratch = self.empty_store(load)?;
        let store = self.subject.open(&scratch.file())?;
        let (sample, stats) = (self.subject.run(&store, load)?, store.stats());
        self.bench.observe(&stats);
        if stats.relocated_bytes > 0 {
            self.bench
                .report()
                .warn("The cleaner ran during PUTs, and its writes count as commits.");
        }
        store.blocking().close()?;
        Ok((sample, stats))
    }

    pub(super) fn imitate(&self, load: &Load, (ours, stats): (Sample, Stats)) -> Result<Sample> {
        let (scratch, puts_per_commit) =
            (self.empty_store(load)?, ours.operations / stats.commits as f64);
        let writes = Writes {
            mean_bytes: ours.io_bytes.context("the store counted no commit")?,
            alignment: WRITE_UNIT_BYTES,
            count: stats.commits,
            depth: match self.subject.durability {
                Durability::Buffer => BUFFERED_COMMITS_IN_FLIGHT,
                _ => (f64::from(load.depth) / puts_per_commit).round().max(1.0) as u32,
            },
            flush_each: self.subject.durability == Durability::Sync,
        };
        let theirs = Job::new(&scratch, scratch.segments()?, &stats)?.write(&writes)?;
        // Each of fio's writes stands for the PUTs of one commit.
        Ok(Sample { operations: theirs.operations * puts_per_commit, ..theirs })
    }
}
