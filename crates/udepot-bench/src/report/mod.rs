//! The results. Serialized, they are the output of `--json`.

mod comparison;
mod figure;
mod plot;
mod table;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use udepot_load::PERCENTILES;

pub(crate) use self::comparison::Comparison;
use self::comparison::Summary;
pub(crate) use self::figure::Target;
use self::figure::{Figure, Sweep};
use crate::options::Options;
use crate::statistics::Spread;

pub(crate) const NO_DIRECT_IO: &str =
    "The filesystem refuses direct I/O: this measures the page cache.";

#[derive(Serialize)]
pub(crate) struct Report<'a> {
    options: &'a Options,
    machine: String,
    versions: Vec<String>,
    /// What the entries of each `latency_us` stand for.
    latency_percentiles: [f64; PERCENTILES.len()],
    /// Medians that scripts look for by name.
    #[serde(flatten)]
    headlines: BTreeMap<String, f64>,
    figures: Vec<Figure>,
    comparisons: Vec<Summary>,
    sweeps: Vec<Sweep>,
    warnings: Vec<String>,
}

impl<'a> Report<'a> {
    pub(crate) fn new(options: &'a Options, machine: String) -> Self {
        let mut report = Self {
            options,
            machine,
            versions: Vec::new(),
            latency_percentiles: PERCENTILES,
            headlines: BTreeMap::new(),
            figures: Vec::new(),
            comparisons: Vec::new(),
            sweeps: Vec::new(),
            warnings: Vec::new(),
        };
        if cfg!(debug_assertions) {
            report.warn("This is a debug build: measure with --release.");
        }
        report
    }

    pub(crate) fn add(&mut self, comparison: &Comparison) {
        self.comparisons.push(comparison.summary());
    }

    pub(crate) fn add_sweep(&mut self, work: &str, points: &[(u32, Comparison)]) {
        let points = points.iter().map(|(depth, point)| (*depth, point.summary())).collect();
        self.sweeps.push(Sweep { work: work.to_owned(), points });
    }

    /// A target counts only at the settings that it is stated for.
    pub(crate) fn figure(
        &mut self,
        name: &str,
        measured: Spread,
        target: impl Into<Option<Target>>,
    ) {
        let counts =
            self.options.is_usual() && !self.warnings.iter().any(|one| one == NO_DIRECT_IO);
        let target = target.into().filter(|_| counts);
        let is_met = target.map(|target| match target {
            Target::AtLeast(bound) => measured.median >= bound,
            Target::AtMost(bound) => measured.median <= bound,
        });
        self.figures.push(Figure { name: name.to_owned(), measured, target, is_met });
    }

    pub(crate) fn headline(&mut self, name: String, measured: Spread) {
        self.headlines.insert(name, measured.median);
    }

    pub(crate) fn note_version(&mut self, version: String) {
        if version.contains("with assertions") {
            self.warn("A peer was built with assertions, which slow it.");
        }
        if !self.versions.contains(&version) {
            self.versions.push(version);
        }
    }

    /// Adds, once, a reason to doubt the figures.
    pub(crate) fn warn(&mut self, warning: impl Into<String>) {
        let warning = warning.into();
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub(crate) fn markdown(&self) -> String {
        let mut sections = vec![format!(
            "{}.\n{} keys, and up to {} rounds of {} s. Each figure is a median (least to most).",
            [&[self.machine.to_string()], &self.versions[..]].concat().join("; "),
            self.options.keys,
            self.options.rounds,
            self.options.seconds,
        )];
        if !self.figures.is_empty() {
            sections.push(table::figures(&self.figures));
        }
        sections.extend(self.comparisons.iter().map(table::comparison));
        sections.extend(self.sweeps.iter().map(table::sweep));
        sections.extend(self.warnings.iter().map(|warning| format!("Warning: {warning}")));
        sections.join("\n\n")
    }

    pub(crate) fn json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)?)
    }

    pub(crate) fn save(&self, directory: &Path) -> Result<()> {
        let mut files =
            vec![("report.md".into(), self.markdown()), ("report.json".into(), self.json()?)];
        for comparison in &self.comparisons {
            files.push((plot::file_name(&comparison.work), plot::bars(comparison)?));
        }
        for sweep in &self.sweeps {
            files.push((plot::file_name(&sweep.work), plot::lines(sweep)?));
        }
        files.into_iter().try_for_each(|(name, text): (String, String)| {
            let path = directory.join(name);
            std::fs::write(&path, text + "\n")
                .with_context(|| format!("cannot write {}", path.display()))
        })
    }
}
