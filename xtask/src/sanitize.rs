//! Runs the tests of the crates that have unsafe code under AddressSanitizer.

use std::process::Command;

use anyhow::{Context, Result};

use crate::workspace::{self, root};

/// Needs rustup's nightly toolchain.
pub fn run() -> Result<()> {
    let host = workspace::output(nightly("rustc").args(["--print", "host-tuple"]))
        .context("install nightly Rust with `rustup toolchain install nightly`")?;
    let mut command = nightly("cargo");
    command.args(["test", "--locked", "--package=udepot-io", "--package=udepot-index"]);
    command.arg("--package=udepot-fabric").env("UDEPOT_TEST_FABRIC", "tcp:127.0.0.1");
    // With a target named, build scripts and macros are built without the sanitizer.
    command.args(["--target", host.trim(), "--target-dir"]);
    command.arg(workspace::target()?.join("sanitize"));
    // Cargo prefers the encoded variables to every other source of flags.
    for flags in ["CARGO_ENCODED_RUSTFLAGS", "CARGO_ENCODED_RUSTDOCFLAGS"] {
        command.env(flags, "-Zsanitizer=address");
    }
    workspace::run(&mut command)
}

fn nightly(tool: &str) -> Command {
    let mut command = Command::new("rustup");
    command.args(["run", "nightly", tool]).current_dir(root());
    command
}
