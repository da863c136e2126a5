//! `cargo xtask plugins`: the example plugins as WebAssembly.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::workspace::{self, cargo, output, root, run, tool};

const TARGET: &str = "wasm32-unknown-unknown";
/// For a Rust that lacks the target.
const CONDA_PACKAGES: [&str; 2] = ["rust=1.96.0", "rust-std-wasm32-unknown-unknown=1.96.0"];
const PLUGINS: [&str; 2] = ["--package=udepot-cdp", "--package=udepot-versions"];

/// Cargo with the target: the usual one, or else conda-forge's, which is installed if need be.
fn wasm_cargo(target: &Path) -> Result<Command> {
    let libraries =
        output(tool("rustc", root()).args(["--print=target-libdir", "--target", TARGET]))?;
    if Path::new(libraries.trim()).exists() {
        return Ok(cargo(root()));
    }
    let prefix = target.join("wasm-rust");
    if !prefix.join("lib/rustlib").join(TARGET).exists() {
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "--yes", "--quiet", "--channel=conda-forge", "--prefix"]);
        output(micromamba.arg(&prefix).args(CONDA_PACKAGES))
            .with_context(|| format!("run `rustup target add {TARGET}`, or install micromamba"))?;
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    let path = [prefix.join("bin")].into_iter().chain(std::env::split_paths(&path));
    let mut command = tool(prefix.join("bin/cargo"), root());
    command.env("PATH", std::env::join_paths(path)?);
    Ok(command)
}

/// Gives the directory that has the modules.
pub fn build() -> Result<PathBuf> {
    let target = workspace::target()?;
    let mut command = wasm_cargo(&target)?;
    command.args(["build", "--locked", "--profile=plugin", "--target", TARGET]).args(PLUGINS);
    run(command.arg("--target-dir").arg(target.join("plugins")))?;
    Ok(target.join("plugins").join(TARGET).join("plugin"))
}

/// Lints the SDK's side of a module, and runs the examples' own tests on the modules.
pub fn test(server: &Path) -> Result<()> {
    let (modules, target) = (build()?, workspace::target()?);
    let mut clippy = wasm_cargo(&target)?;
    clippy
        .args(["clippy", "--locked", "--target", TARGET, "--target-dir"])
        .arg(target.join("plugins"));
    run(clippy.args(PLUGINS).args(["--", "-D", "warnings"]))?;
    // With the whole workspace named, this is the build that `cargo test --workspace` made.
    let mut tests = cargo(root());
    tests.args(["test", "--workspace", "--test=cdp", "--test=versions"]);
    run(tests.env("UDEPOT_TEST_PLUGINS", modules).env("UDEPOT_TEST_SERVER", server))
}
