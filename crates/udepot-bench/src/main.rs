//! Measures uDepot beside fio and other stores.
//!
//! An experiment runs its contenders in turn, round after round, and each run gives a sample. A
//! contender in this process is a client of the load generator; any other is a peer that reports
//! its own sample. The report knows contenders and experiments only by name.
#![forbid(unsafe_code)]

mod bench;
mod catalog;
mod child;
mod disk;
mod experiment;
mod fixture;
mod group;
mod machine;
mod options;
mod peer;
mod process;
mod report;
mod role;
mod scratch;
mod statistics;
mod subject;
mod trace;
mod transport;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

use crate::bench::Bench;
use crate::options::Options;

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    if let Some(role) = &options.role {
        return child::play(role);
    }
    udepot_load::interrupt::install()?;
    if let Some(out) = &options.out {
        std::fs::create_dir_all(out).with_context(|| format!("cannot make {}", out.display()))?;
    }
    let experiments = options.experiments();
    let versions: Vec<_> =
        experiments.iter().map(|&one| experiment::prepare(one)).collect::<Result<_>>()?;
    let bench = Bench::new(options)?;
    versions.into_iter().flatten().for_each(|version| bench.report().note_version(version));
    // What was measured before a failure is reported all the same.
    let result = experiments
        .iter()
        .try_for_each(|&one| bench.step(&one.name(), || experiment::run(one, &bench)));
    let report = bench.into_report();
    let text = if options.json { report.json()? } else { report.markdown() };
    let saved = options.out.as_deref().map_or(Ok(()), |out| report.save(out));
    writeln!(std::io::stdout(), "{text}")?;
    result.and(saved)
}
