//! The package, installed by pip into an environment of its own.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{Build, source};
use crate::workspace::{self, run, tool};

pub(super) fn interpreter(build: &Build) -> PathBuf {
    build.directory.join("python/bin/python")
}

fn module(build: &Build, arguments: &[&str]) -> Command {
    let mut python = tool(interpreter(build), &source("python"));
    python.arg("-m").args(arguments).env("PYTHONDONTWRITEBYTECODE", "1");
    python
}

pub(super) fn install(build: &Build) -> Result<()> {
    if !build.directory.join("python/bin/pip").exists() {
        run(Command::new("python3").args(["-m", "venv"]).arg(build.directory.join("python")))?;
    }
    let mut pip = module(build, &["pip", "install", "--quiet", "--force-reinstall", "."]);
    pip.env("MATURIN_PEP517_ARGS", format!("--profile {}", build.profile));
    run(pip.env("CARGO_TARGET_DIR", &build.target))
}

pub(super) fn test(build: &Build, server: &Path, scratch: &Path) -> Result<()> {
    install(build)?;
    let mut pip =
        module(build, &["pip", "install", "--quiet", "mypy", "pytest", "ruff", "--constraint"]);
    run(pip.arg(workspace::root().join("xtask/assets/requirements.txt")))?;
    let benchmarks = workspace::root().join("crates/udepot-bench/peers/bindings");
    run(module(build, &["ruff", "check", "--quiet", "--no-cache", "."]).arg(&benchmarks))?;
    let types = ["mypy", "--strict", "--no-error-summary", "--cache-dir=/dev/null", "python"];
    run(module(build, &types).arg(&benchmarks))?;
    let mut pytest = module(build, &["pytest", "--quiet", "-p", "no:cacheprovider", "--basetemp"]);
    run(pytest.arg(scratch.join("py")).env("UDEPOT_TEST_SERVER", server))
}
