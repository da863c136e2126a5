//! The C library, installed under a prefix and found by pkg-config.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::{Build, serve, source};
use crate::workspace::{output, run, tool};

const WARNINGS: [&str; 4] = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"];

#[derive(Clone, Copy)]
pub(super) enum Linking {
    Shared,
    Static,
}

fn make(build: &Build, goal: &str) -> Result<()> {
    let mut make = tool("make", &source("c"));
    make.args(["--silent", goal, &format!("PROFILE={}", build.profile)]);
    run(make.env("PREFIX", build.directory.join("c")).env("CARGO_TARGET_DIR", &build.target))
}

pub(super) fn install(build: &Build) -> Result<()> {
    make(build, "all").and_then(|()| make(build, "install"))
}

/// Builds a program with AddressSanitizer, which also finds leaks, and UBSan.
pub(super) fn compile(build: &Build, file: &str, linking: Linking) -> Result<PathBuf> {
    let (lib, program) =
        (build.directory.join("c/lib"), build.directory.join(file.replace(['/', '.'], "-")));
    let mut query = Command::new("pkg-config");
    query.env("PKG_CONFIG_PATH", lib.join("pkgconfig")).args(["--cflags", "--libs", "udepot"]);
    let flags = match linking {
        Linking::Shared => format!("{} -Wl,-rpath,{}", output(&mut query)?, lib.display()),
        Linking::Static => output(query.arg("--static"))?.replace("-ludepot", "-l:libudepot.a"),
    };
    let mut cc = tool("cc", &source("c"));
    cc.args(["-std=c11", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]);
    run(cc.args(WARNINGS).args([file, "-o"]).arg(&program).args(flags.split_whitespace()))?;
    Ok(program)
}

pub(super) fn test(build: &Build, server: &Path, scratch: &Path) -> Result<()> {
    make(build, "check-header")?;
    let checks =
        ["--quiet", "--error-exitcode=1", "--enable=warning,style,performance,portability"];
    run(tool("cppcheck", &source("c")).args(checks).args(["-Iinclude", "example.c", "tests"]))?;
    let as_cpp = ["-fsyntax-only", "-xc++", "include/udepot.h"];
    run(tool("c++", &source("c")).args(WARNINGS).args(as_cpp))?;
    install(build)?;

    let (server, address) = serve(server, &scratch.join("for-c"))?;
    let calls = compile(build, "tests/calls.c", Linking::Shared)?;
    run(Command::new(&calls).arg(scratch).arg(&address).env("RUST_BACKTRACE", "0"))?;
    // With a quarantine, a thread that allocates often holds the sanitizer's own locks. A child that
    // is forked at such a moment would wait for them for ever.
    let no_quarantine = "quarantine_size_mb=0:thread_local_quarantine_size_kb=0";
    run(Command::new(calls).arg(scratch).arg("--fork").env("ASAN_OPTIONS", no_quarantine))?;
    for (linking, expected) in [(Linking::Shared, "run 1\n"), (Linking::Static, "run 2\n")] {
        let example = compile(build, "example.c", linking)?;
        for place in ["example.udepot", &address] {
            let printed = output(Command::new(&example).current_dir(scratch).arg(place))?;
            ensure!(printed == expected, "on {place} the example printed {printed:?}");
        }
    }
    println!("C: the tests and the example pass under the sanitizers, shared and static");
    server.close().map(drop)
}
