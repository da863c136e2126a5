//! fjall, foyer and redb, which run in a program that is built apart.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use udepot_load::{Load, Sample};

use super::paths;
use crate::process::execute;

pub(crate) fn build() -> Result<()> {
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--release", "--locked", "--target-dir"]).arg(paths::built()?);
    let status = cargo.current_dir(paths::source()).status();
    let status =
        status.context("cannot run cargo on the peers' source, which this was built beside")?;
    ensure!(status.success(), "fjall, foyer and redb do not build");
    Ok(())
}

pub(crate) fn versions() -> Result<String> {
    let mut cargo = Command::new("cargo");
    cargo.args([
        "tree",
        "--locked",
        "--depth=0",
        "--package=fjall",
        "--package=foyer",
        "--package=redb",
    ]);
    Ok(execute(cargo.current_dir(paths::source()))?.trim().replace("\n\n", "; "))
}

/// Makes a store with the keys that `load` reads.
pub(crate) fn fill(peer: &str, directory: &Path, load: &Load) -> Result<()> {
    execute(&mut command(peer, directory, load)?).map(drop)
}

pub(crate) fn run(peer: &str, directory: &Path, load: &Load) -> Result<Sample> {
    let mut command = command(peer, directory, load)?;
    command.arg(format!("--milliseconds={}", load.duration.as_millis()));
    let output = execute(command.arg(format!("--depth={}", load.depth)))?;
    // foyer prints a line of its own first.
    Ok(serde_json::from_str(output.lines().last().unwrap_or_default())?)
}

fn command(peer: &str, directory: &Path, load: &Load) -> Result<Command> {
    let mut command = Command::new(paths::built()?.join("release/udepot-bench-peers"));
    command.arg(peer).arg(directory.canonicalize()?);
    command.args([load.keys.end.to_string(), load.value_bytes.to_string()]);
    Ok(command)
}
