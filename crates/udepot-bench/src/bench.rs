//! What the experiments share: the options, the stores that are loaded once, and the report.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use udepot_core::Stats;
use udepot_load::{Load, Sample, Work};

use crate::disk::Disk;
use crate::fixture::Fixture;
use crate::machine::{self, Cores};
use crate::options::Options;
use crate::report::{Comparison, NO_DIRECT_IO, Report};
use crate::scratch::Scratch;
use crate::subject::Subject;

/// fio times a run, and its CPU, to a few milliseconds.
const SHORTEST_RUN_SECONDS: f64 = 0.2;
const SLOW_ROUNDS: u32 = 3;

/// A name, and one run.
pub(crate) type Entrant<'a> = (&'a str, &'a dyn Fn() -> Result<Sample>);

pub(crate) struct Bench<'a> {
    pub(crate) options: &'a Options,
    pub(crate) cores: Cores,
    pub(crate) disk: Option<Disk>,
    progress: ProgressBar,
    /// By the size of their values.
    fixtures: RefCell<BTreeMap<usize, Rc<Fixture>>>,
    report: RefCell<Report<'a>>,
}

impl<'a> Bench<'a> {
    pub(crate) fn new(options: &'a Options) -> Result<Self> {
        let cores = Cores::take(options.core)?;
        let scratch = Scratch::new(&options.dir)?;
        let disk = Disk::under(scratch.directory())?;
        let machine = machine::describe(scratch.directory(), disk.as_ref())?;
        let style =
            ProgressStyle::with_template("{bar:20} {pos}/{len} {elapsed} {prefix}: {wide_msg}");
        let progress = ProgressBar::new(options.experiments().len() as u64)
            .with_style(style?)
            .with_finish(ProgressFinish::AndClear);
        let report = RefCell::new(Report::new(options, machine));
        Ok(Self { options, cores, disk, progress, fixtures: RefCell::default(), report })
    }

    /// Runs one experiment.
    pub(crate) fn step(&self, name: &str, run: impl FnOnce() -> Result<()>) -> Result<()> {
        self.progress.set_prefix(name.to_owned());
        run().with_context(|| format!("the experiment `{name}` failed"))?;
        self.progress.inc(1);
        Ok(())
    }

    pub(crate) fn say(&self, doing: impl Into<String>) {
        self.progress.set_message(doing.into());
    }

    pub(crate) fn report(&self) -> RefMut<'_, Report<'a>> {
        self.report.borrow_mut()
    }

    pub(crate) fn into_report(self) -> Report<'a> {
        self.report.into_inner()
    }

    /// A new directory, once the removal of earlier ones has left the disk.
    pub(crate) fn scratch(&self) -> Result<Scratch> {
        let scratch = Scratch::new(&self.options.dir)?;
        if self.disk.as_ref().map(Disk::settle).transpose()? == Some(false) {
            self.report().warn("Something else is using the disk.");
        }
        Ok(scratch)
    }

    /// The store as the command line has it.
    pub(crate) fn subject(&self) -> Subject {
        Subject { backend: self.options.io.backend(), ..Subject::default() }
    }

    /// A load that lasts one run.
    pub(crate) fn load(
        &self,
        work: Work,
        depth: u32,
        keys: Range<u64>,
        value_bytes: usize,
    ) -> Load {
        Load { work, depth, keys, value_bytes, duration: self.options.duration(), calls: u64::MAX }
    }

    /// A load that lasts `calls` calls.
    pub(crate) fn chore(work: Work, keys: Range<u64>, value_bytes: usize, calls: u64) -> Load {
        Load { work, depth: 128, keys, value_bytes, duration: Duration::MAX, calls }
    }

    /// A store with the usual number of keys.
    pub(crate) fn fixture(&self, value_bytes: usize) -> Result<Rc<Fixture>> {
        if let Some(fixture) = self.fixtures.borrow().get(&value_bytes) {
            return Ok(fixture.clone());
        }
        let fixture = Rc::new(self.new_fixture(self.options.keys, value_bytes)?);
        self.fixtures.borrow_mut().insert(value_bytes, fixture.clone());
        Ok(fixture)
    }

    pub(crate) fn new_fixture(&self, keys: u64, value_bytes: usize) -> Result<Fixture> {
        self.say(format!("loading {keys} keys"));
        let inserts = Self::chore(Work::INSERT, 0..0, value_bytes, keys);
        let fixture = Fixture::new(self.scratch()?, self.subject(), &inserts)?;
        self.observe(&fixture.stats);
        Ok(fixture)
    }

    /// Records how the store reached its file, which may not be the way that it tried first.
    pub(crate) fn observe(&self, stats: &Stats) {
        self.report().note_version(format!("uDepot on {}", stats.backend));
        if !stats.direct_io {
            self.report().warn(NO_DIRECT_IO);
        }
    }

    /// The rounds of an experiment in which a run takes much longer than `--seconds`.
    pub(crate) fn slow_rounds(&self) -> u32 {
        self.options.rounds.min(SLOW_ROUNDS)
    }

    /// Runs the entrants in turn, round after round. The last is the baseline.
    pub(crate) fn race(&self, work: &str, rounds: u32, entrants: &[Entrant]) -> Result<Comparison> {
        let mut comparison = Comparison::new(work);
        for round in 1..=rounds {
            for (name, run) in entrants {
                self.say(format!("{work}: {name}, round {round} of {rounds}"));
                comparison
                    .record(name, self.measure(run).with_context(|| format!("{name} failed"))?);
            }
        }
        Ok(comparison)
    }

    /// As [`race`](Self::race), for the usual rounds, and into the report.
    pub(crate) fn compare(&self, work: &str, entrants: &[Entrant]) -> Result<Comparison> {
        let comparison = self.race(work, self.options.rounds, entrants)?;
        self.report().add(&comparison);
        Ok(comparison)
    }

    /// Makes one run between two readings of the disk's counters, unless it has made its own.
    pub(crate) fn measure(&self, run: impl FnOnce() -> Result<Sample>) -> Result<Sample> {
        let reads = || self.disk.as_ref().map(Disk::reads).transpose();
        let (before, sample, after) = (reads()?, run()?, reads()?);
        let disk_reads = after.zip(before).and_then(|(after, before)| after.checked_sub(before));
        if sample.seconds < SHORTEST_RUN_SECONDS {
            self.report().warn("A run was too short to time well: raise --keys or --seconds.");
        }
        Ok(Sample { disk_reads: sample.disk_reads.or(disk_reads), ..sample })
    }
}
