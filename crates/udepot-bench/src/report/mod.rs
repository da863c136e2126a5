//! The results. Serialized, they are the output of `--json`.

mod comparison;
mod table;

use serde::Serialize;

pub(crate) use self::comparison::{Comparison, Rounds};
use crate::options::Options;
use crate::sample::{PERCENTILES, Sample};

#[derive(Serialize)]
pub(crate) struct Report<'a> {
    options: &'a Options,
    core: usize,
    fio_version: String,
    disk: Option<String>,
    pub(crate) backend: String,
    pub(crate) direct_io: bool,
    /// What the entries of each `latency_us` stand for.
    latency_percentiles: [f64; PERCENTILES.len()],
    pub(crate) comparisons: Vec<Comparison>,
    pub(crate) read_counts: Vec<ReadCount>,
    warnings: Vec<&'static str>,
}

impl<'a> Report<'a> {
    pub(crate) fn new(
        options: &'a Options,
        core: usize,
        fio_version: String,
        disk: Option<String>,
    ) -> Self {
        let mut report = Self {
            options,
            core,
            fio_version,
            disk,
            backend: String::new(),
            direct_io: false,
            latency_percentiles: PERCENTILES,
            comparisons: Vec::new(),
            read_counts: Vec::new(),
            warnings: Vec::new(),
        };
        if cfg!(debug_assertions) {
            report.warn("This is a debug build: measure with --release.");
        }
        report
    }

    /// Adds, once, a reason to doubt the figures.
    pub(crate) fn warn(&mut self, warning: &'static str) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

/// The reads behind GETs that all had one outcome, by the disk's count and by the store's.
#[derive(Serialize)]
pub(crate) struct ReadCount {
    outcome: &'static str,
    gets: u64,
    disk_reads: Option<u64>,
    disk_reads_per_get: Option<f64>,
    store_reads: u64,
    store_reads_per_get: f64,
}

impl ReadCount {
    pub(crate) fn new(outcome: &'static str, sample: &Sample, store_reads: u64) -> Self {
        Self {
            outcome,
            gets: sample.operations as u64,
            disk_reads: sample.disk_reads,
            disk_reads_per_get: sample.disk_reads_per_operation(),
            store_reads,
            store_reads_per_get: store_reads as f64 / sample.operations,
        }
    }
}
