//! Measures uDepot beside fio on the same file.
//!
//! An experiment runs its contenders in turn, round after round, and each run gives a sample. A
//! contender in this process is a client of the load generator; any other is a peer that reports
//! its own sample. The report knows contenders and experiments only by name.
#![forbid(unsafe_code)]

mod dataset;
mod disk;
mod experiment;
mod interrupt;
mod load;
mod options;
mod peer;
mod report;
mod sample;
mod scratch;
mod statistics;
mod subject;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::experiment::Bench;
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
    interrupt::install()?;
    let core = pin(options.core)?;
    let report = Bench::new(options, core)?.run()?;
    let text = if options.json { serde_json::to_string_pretty(&report)? } else { report.table() };
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

/// The store's threads and fio start later, and so inherit this core.
fn pin(wanted: Option<usize>) -> Result<usize> {
    let allowed = udepot_io::allowed_cores()?;
    let core = wanted.unwrap_or(allowed[0]);
    ensure!(allowed.contains(&core), "--core is {core}, and must be one of {allowed:?}");
    udepot_io::pin_to_core(core).with_context(|| format!("cannot pin to core {core}"))?;
    Ok(core)
}
