//! `cargo xtask surroundings`: the real server, unprivileged, where things are not as it would like.
//!
//! Each family of cases has a file. `confine`, `host`, `keys` and `steps` are what they share.

mod backends;
mod confine;
mod damage;
mod expiry;
mod filesystems;
mod full_filesystem;
mod full_store;
mod host;
mod keys;
mod process;
mod refusals;
mod sectors;
mod steps;

use std::time::Instant;

use anyhow::{Result, ensure};

pub use self::confine::Confine;
use crate::sandbox::{Sandbox, Site, is_root};

const MIB: u64 = 1 << 20;

struct Case {
    name: &'static str,
    /// For its mounts or loop devices. The server is unprivileged all the same.
    needs_root: bool,
    /// Gives what it measured.
    check: fn(&Sandbox) -> Result<String>,
}

impl Case {
    const fn new(name: &'static str, check: fn(&Sandbox) -> Result<String>) -> Self {
        Self { name, needs_root: false, check }
    }

    const fn privileged(name: &'static str, check: fn(&Sandbox) -> Result<String>) -> Self {
        Self { name, needs_root: true, check }
    }
}

const FAMILIES: &[&[Case]] = &[
    process::CASES,
    backends::CASES,
    filesystems::CASES,
    sectors::CASES,
    refusals::CASES,
    full_filesystem::CASES,
    full_store::CASES,
    damage::CASES,
    expiry::CASES,
];

/// Which cases run.
#[derive(clap::Args)]
pub struct Options {
    /// Only the cases whose names start with one of these
    #[arg(value_name = "CASE")]
    cases: Vec<String>,
    /// Fail if a case cannot run, for want of root
    #[arg(long)]
    require_all: bool,
    #[command(flatten)]
    site: Site,
}

impl Options {
    /// Runs the cases, going on after one that fails.
    pub fn run(self) -> Result<()> {
        let names: Vec<_> = FAMILIES.iter().copied().flatten().map(|case| case.name).collect();
        for prefix in &self.cases {
            let is_known = names.iter().any(|name| name.starts_with(prefix));
            ensure!(is_known, "no case starts with {prefix:?}; there are {}", names.join(", "));
        }
        let is_chosen = |case: &&Case| {
            self.cases.is_empty() || self.cases.iter().any(|prefix| case.name.starts_with(prefix))
        };
        let (runnable, left_out): (Vec<&Case>, Vec<_>) = (FAMILIES.iter().copied().flatten())
            .filter(is_chosen)
            .partition(|case| is_root() || !case.needs_root);
        self.site.run(|sandbox| {
            let failures: Vec<_> =
                runnable.iter().filter_map(|case| failure(case, sandbox)).collect();
            let failed = failures.len();
            for case in &left_out {
                println!("NOT RUN {:<24} needs root, for a mount or a loop device", case.name);
            }
            let passed = runnable.len() - failed;
            println!("{passed} passed, {failed} failed, {} did not run", left_out.len());
            ensure!(failed == 0, "not every case passed:\n{}", failures.join("\n"));
            Ok(())
        })?;
        ensure!(left_out.is_empty() || !self.require_all, "not every case ran: run this as root");
        Ok(())
    }
}

/// Runs a case, and gives its name and the cause if it fails.
fn failure(case: &Case, sandbox: &Sandbox) -> Option<String> {
    let start = Instant::now();
    let result = sandbox.within(case.name, case.check);
    let (verdict, text) = match &result {
        Ok(measured) => ("ok", measured.clone()),
        Err(error) => ("FAILED", format!("{error:#}")),
    };
    println!("{verdict:<7} {:<24} {:>5.1} s  {text}", case.name, start.elapsed().as_secs_f64());
    result.err().map(|_| format!("{}: {text}", case.name))
}
