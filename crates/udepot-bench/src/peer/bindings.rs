//! The C, Java and Python bindings, built for release.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result};

use super::paths;
use crate::process::{execute, require};

/// Java's options. A heap that still grows would count in the store's memory, and its page faults
/// in the store's time.
pub(crate) const RESIDENT_HEAP: [&str; 4] =
    ["-Xms256m", "-Xmx256m", "-XX:+AlwaysPreTouch", "-XX:+UseParallelGC"];

static DIRECTORY: OnceLock<PathBuf> = OnceLock::new();

/// Builds them once, and gives the versions of Java and Python.
pub(crate) fn build() -> Result<Vec<String>> {
    let java = require("java", "--version", "default-jdk-headless")?;
    let versions = vec![java, require("python3", "--version", "python3-venv")?];
    require("mvn", "--version", "maven")?;
    if DIRECTORY.get().is_none() {
        let mut cargo = Command::new("cargo");
        cargo.args(["xtask", "bindings", "--build"]).stderr(Stdio::inherit());
        let printed = execute(cargo.current_dir(env!("CARGO_MANIFEST_DIR")))?;
        let directory = Path::new(printed.lines().last().context("no directory was named")?);
        let mut cc = Command::new("cc");
        cc.current_dir(directory).args(["-O2", "-Ic/include", "-o", "gets"]).arg(source("gets.c"));
        execute(cc.args(["-Lc/lib", "-ludepot", "-Wl,-rpath,$ORIGIN/c/lib"]))?;
        let mut javac = Command::new("javac");
        javac.current_dir(directory).args(["-cp", "java/udepot-ycsb.jar", "-d", "java"]);
        execute(javac.arg(source("Gets.java")))?;
        DIRECTORY.get_or_init(|| directory.into());
    }
    Ok(versions)
}

pub(crate) fn source(name: &str) -> PathBuf {
    paths::source().join("bindings").join(name)
}

pub(crate) fn built(name: &str) -> PathBuf {
    DIRECTORY.get().expect("the experiment was prepared").join(name)
}
