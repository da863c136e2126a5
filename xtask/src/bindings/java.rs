//! The jar, and YCSB through it.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::{Build, serve, source};
use crate::workspace::{output, run, tool};

const RECORDS: u32 = 2000;

/// Leaves `udepot-ycsb.jar`, and all that it needs in `lib`.
pub(super) fn package(build: &Build, arguments: &[&str]) -> Result<()> {
    let mut maven = tool("mvn", &source("java"));
    maven.args(["--batch-mode", "--quiet", "verify"]).args(arguments);
    maven.arg(format!("-Dcargo.profile={}", build.profile));
    maven.arg(format!("-Dcargo.target={}", build.target.display()));
    // Even when it is quiet it prints escape codes, which would run into the task's own output.
    output(maven.stdout(std::io::stderr()))?;
    let directory = build.directory.join("java");
    fs::create_dir_all(&directory)?;
    let products = ["-R", "target/udepot-ycsb.jar", "target/lib", "workloads"];
    run(tool("cp", &source("java/ycsb")).args(products).arg(directory))
}

pub(super) fn test(build: &Build, server: &Path, scratch: &Path) -> Result<()> {
    let (server, address) = serve(server, &scratch.join("for-java"))?;
    package(build, &["-Plint", &format!("-Dudepot.test.address={address}")])?;
    let file = format!("udepot.path={}", scratch.join("ycsb").display());
    for place in [file, format!("udepot.address={address}")] {
        ycsb(build, &place, "-load", "c", &format!("[INSERT], Return=OK, {RECORDS}\n"))?;
        for workload in ["a", "d", "f"] {
            ycsb(build, &place, "-t", workload, "[VERIFY], Return=OK")?;
        }
    }
    println!("Java: the tests pass, and YCSB verifies its records in a file and on a server");
    server.close().map(drop)
}

fn ycsb(build: &Build, place: &str, phase: &str, workload: &str, expected: &str) -> Result<()> {
    let mut java = Command::new("java");
    java.current_dir(build.directory.join("java")).args(["-jar", "udepot-ycsb.jar", phase]);
    java.args(["-db", "udepot.ycsb.UdepotDb", "-threads", "8", "-p", place]);
    for name in ["records", workload] {
        java.arg("-P").arg(format!("workloads/{name}.properties"));
    }
    for name in ["recordcount", "operationcount"] {
        java.arg("-p").arg(format!("{name}={RECORDS}"));
    }
    let output = java.output()?;
    let report = String::from_utf8([output.stdout, output.stderr].concat())?;
    let mut outcomes = report.lines().filter(|line| line.contains("Return="));
    let is_right = report.contains(expected) && outcomes.all(|line| line.contains("Return=OK"));
    ensure!(output.status.success() && is_right, "{java:?} gave:\n{report}");
    Ok(())
}
