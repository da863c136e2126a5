//! The experiments, a file each, and what they share.

mod get;
mod put;

use anyhow::Result;
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use udepot_core::Stats;

use crate::disk::Disk;
use crate::load::{Load, Work};
use crate::options::Options;
use crate::peer::fio;
use crate::report::Report;
use crate::sample::Sample;
use crate::scratch::Scratch;

/// fio times a run, and its CPU, to a few milliseconds.
const SHORTEST_RUN_SECONDS: f64 = 0.2;

#[derive(Clone, Copy, Debug, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Experiment {
    /// PUTs of new keys into an empty store
    Put,
    /// GETs of random keys, and the disk's reads for each hit and each miss
    Get,
}

pub(crate) struct Bench<'a> {
    options: &'a Options,
    scratch: Scratch,
    disk: Option<Disk>,
    progress: ProgressBar,
    report: Report<'a>,
}

impl<'a> Bench<'a> {
    pub(crate) fn new(options: &'a Options, core: usize) -> Result<Self> {
        let fio_version = fio::version()?;
        let scratch = Scratch::new(&options.dir)?;
        let disk = Disk::under(scratch.directory())?;
        let mut report = Report::new(options, core, fio_version, disk.as_ref().map(Disk::name));
        if disk.is_none() {
            report.warn(
                "The kernel has no counters for a block device under --dir, so the disk's reads \
                 are not measured.",
            );
        }
        let rounds = options.experiments.len() as u64 * u64::from(options.rounds);
        let progress = ProgressBar::new(rounds)
            .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} rounds  {msg}")?)
            .with_finish(ProgressFinish::AndClear);
        Ok(Self { options, scratch, disk, progress, report })
    }

    pub(crate) fn run(mut self) -> Result<Report<'a>> {
        for experiment in &self.options.experiments {
            match experiment {
                Experiment::Put => put::run(&mut self)?,
                Experiment::Get => get::run(&mut self)?,
            }
        }
        Ok(self.report)
    }

    /// The load that the command line asks for.
    fn load(&self, work: Work) -> Load {
        let Options { depth, keys, value_bytes, .. } = *self.options;
        Load { work, depth, keys, value_bytes, duration: self.options.duration() }
    }

    /// Runs one contender between two readings of the disk's counters.
    fn measure(&mut self, what: &str, run: impl FnOnce() -> Result<Sample>) -> Result<Sample> {
        self.progress.set_message(what.to_owned());
        let reads = || self.disk.as_ref().map(Disk::reads).transpose();
        let (before, sample, after) = (reads()?, run()?, reads()?);
        let disk_reads = after.zip(before).and_then(|(after, before)| after.checked_sub(before));
        if sample.seconds < SHORTEST_RUN_SECONDS {
            self.report.warn("A run was too short to time well: raise --keys or --seconds.");
        }
        Ok(Sample { disk_reads, ..sample })
    }

    /// Records how the store reached its file, which may not be the way that it tried first.
    fn observe(&mut self, stats: &Stats) {
        self.report.backend = stats.backend.to_string();
        self.report.direct_io = stats.direct_io;
        if !stats.direct_io {
            self.report.warn("The filesystem refuses direct I/O: this measures the page cache.");
        }
    }
}
