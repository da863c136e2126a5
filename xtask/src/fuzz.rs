//! Runs the targets in `fuzz/` with cargo-fuzz, one after the other.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::workspace::{self, cargo, root};

/// Each target, with its options for libFuzzer.
const TARGETS: [(&str, &[&str]); 7] = [
    ("backup", &["-max_len=256"]),
    ("index", &["-max_len=512"]),
    ("store", &["-max_len=4096"]),
    ("image", &["-max_len=128"]),
    ("native", &["-max_len=256"]),
    ("peers", &["-max_len=256"]),
    ("memcached", &["-max_len=512", "-dict=fuzz/fuzz_targets/memcached.dict"]),
];

/// A hang or a hunger for memory is a failure. Inputs may be long from the start, since a slow
/// target would otherwise spend a short run on the first few bytes.
const OPTIONS: [&str; 4] =
    ["-timeout=60", "-rss_limit_mb=1024", "-len_control=0", "-print_final_stats=1"];

/// Fuzzes each of `targets`, or each that there is, for `seconds`.
pub fn run(seconds: u32, targets: &[String]) -> Result<()> {
    let names = TARGETS.map(|(name, _)| name);
    for target in targets {
        ensure!(names.contains(&&**target), "{target:?} is none of {}", names.join(", "));
    }
    workspace::output(cargo(root()).args(["fuzz", "--version"]))
        .context("install cargo-fuzz with `cargo install --locked cargo-fuzz`")?;
    if targets.is_empty() {
        // One build links the targets side by side.
        workspace::run(&mut cargo_fuzz("build"))?;
    }
    for (name, options) in TARGETS {
        if targets.is_empty() || targets.iter().any(|target| target == name) {
            let mut command = cargo_fuzz("run");
            command.args([name, "--", &format!("-max_total_time={seconds}")]);
            workspace::run(command.args(OPTIONS).args(options))?;
        }
    }
    Ok(())
}

/// Without a sanitizer, stable Rust will do. `sanitize` checks the crates that have unsafe code.
fn cargo_fuzz(action: &str) -> Command {
    let mut command = cargo(root());
    command.args(["fuzz", action, "--sanitizer=none", "--codegen-units=16"]);
    command
}
