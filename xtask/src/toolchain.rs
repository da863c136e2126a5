//! Cargo for a target other than the host's.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::workspace::{self, cargo, output, root, tool};

/// The Rust that is installed if the usual one lacks a target.
const CONDA_VERSION: &str = "1.96.0";

/// Cargo that can compile for `triple`: the usual one, or else conda-forge's, which is installed if need be.
pub(crate) fn cargo_for(triple: &str) -> Result<Command> {
    let libraries =
        output(tool("rustc", root()).args(["--print=target-libdir", "--target", triple]))?;
    if Path::new(libraries.trim()).exists() {
        return Ok(cargo(root()));
    }
    let prefix = workspace::target()?.join("cross-rust");
    if !prefix.join("lib/rustlib").join(triple).exists() {
        let action = if prefix.exists() { "install" } else { "create" };
        let mut micromamba = Command::new("micromamba");
        micromamba
            .args([action, "--yes", "--quiet", "--channel=conda-forge", "--prefix"])
            .arg(&prefix);
        let packages =
            [format!("rust={CONDA_VERSION}"), format!("rust-std-{triple}={CONDA_VERSION}")];
        output(micromamba.args(packages))
            .with_context(|| format!("run `rustup target add {triple}`, or install micromamba"))?;
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    let path = [prefix.join("bin")].into_iter().chain(std::env::split_paths(&path));
    let mut command = tool(prefix.join("bin/cargo"), root());
    command.env("PATH", std::env::join_paths(path)?);
    Ok(command)
}
