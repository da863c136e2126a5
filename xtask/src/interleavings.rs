//! The tests that run threads under shuttle, which need a build of their own.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::workspace;

/// Builds and runs them.
pub fn run() -> Result<()> {
    workspace::run(&mut command(workspace::root(), &workspace::target()?.join("shuttle")))
}

pub(crate) fn command(tree: &Path, target: &Path) -> Command {
    let mut command = workspace::cargo(tree);
    command.args(["test", "--profile=checked", "--package=udepot-sim", "--test=interleavings"]);
    command.env("RUSTFLAGS", "--cfg shuttle").env("CARGO_TARGET_DIR", target);
    command
}
