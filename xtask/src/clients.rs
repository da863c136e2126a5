//! `cargo xtask clients`: an unmodified client stores real files, which outlive `kill -9`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::client::Client;
use crate::server::{Server, Signal};
use crate::workspace;

/// Runs the check on `tree`, or on the sources in Cargo's registry.
pub fn run(binary: &Path, tree: Option<PathBuf>) -> Result<()> {
    let tree = tree.map_or_else(registry_sources, Ok)?;
    let target = workspace::target()?;
    let assets = workspace::root().join("xtask/assets");
    let python = virtualenv(&target, &assets)?;
    let script = || {
        let mut command = Command::new(&python);
        command.arg(assets.join("tree.py"));
        command
    };

    // The list is fixed first, since Cargo may add to its registry meanwhile.
    let directory = tempfile::tempdir_in(&target)?;
    let list = directory.path().join("files.json");
    let bytes = workspace::output(script().arg("list").arg(&list).arg(&tree))?;
    let size = (2 * bytes.trim().parse::<u64>()?).max(1 << 30).next_multiple_of(1 << 20);
    let data = directory.path().join("clients.udepot");
    let start = || Server::start(binary, &data, &["--size", &size.to_string()]);
    let step = |action, server: &Server| {
        workspace::run(script().arg(action).arg(&list).arg(server.address().port().to_string()))
    };

    let server = start()?;
    println!("serving on {}", Client::connect(server.address())?.stats()?["udepot_backend"]);
    step("store", &server)?;
    server.stop(Signal::KILL)?;
    println!("killed the server with SIGKILL, and starting it again");
    let server = start()?;
    step("check", &server)?;
    server.stop(Signal::TERM)?.check()
}

fn registry_sources() -> Result<PathBuf> {
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    Ok(home.context("cannot find Cargo's home; give --tree")?.join("registry/src"))
}

/// Makes an environment with the clients in it, lints the scripts there, and gives its Python.
pub(crate) fn virtualenv(target: &Path, assets: &Path) -> Result<PathBuf> {
    let home = target.join("clients-venv");
    let python = home.join("bin/python");
    if !home.join("bin/pip").exists() {
        workspace::run(Command::new("python3").args(["-m", "venv"]).arg(&home))?;
    }
    let tool = |arguments: &[&str]| {
        workspace::run(Command::new(&python).current_dir(assets).arg("-m").args(arguments))
    };
    tool(&["pip", "install", "--quiet", "--requirement", "requirements.txt"])?;
    tool(&["ruff", "check", "--quiet", "--no-cache", "."])?;
    tool(&["mypy", "--strict", "--no-error-summary", "--cache-dir=/dev/null", "."])?;
    Ok(python)
}
