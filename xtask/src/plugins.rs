//! `cargo xtask plugins`: the example plugins as WebAssembly.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::toolchain::cargo_for;
use crate::workspace::{self, cargo, root, run};

const TARGET: &str = "wasm32-unknown-unknown";
const PLUGINS: [&str; 2] = ["--package=udepot-cdp", "--package=udepot-versions"];

/// Gives the directory that has the modules.
pub fn build() -> Result<PathBuf> {
    let target = workspace::target()?;
    let mut command = cargo_for(TARGET)?;
    command.args(["build", "--locked", "--profile=plugin", "--target", TARGET]).args(PLUGINS);
    run(command.arg("--target-dir").arg(target.join("plugins")))?;
    Ok(target.join("plugins").join(TARGET).join("plugin"))
}

/// Lints the SDK's side of a module, and runs the examples' own tests on the modules.
pub fn test(server: &Path) -> Result<()> {
    let (modules, target) = (build()?, workspace::target()?);
    let mut clippy = cargo_for(TARGET)?;
    clippy
        .args(["clippy", "--locked", "--target", TARGET, "--target-dir"])
        .arg(target.join("plugins"));
    run(clippy.args(PLUGINS).args(["--", "-D", "warnings"]))?;
    // With the whole workspace named, this is the build that `cargo test --workspace` made.
    let mut tests = cargo(root());
    tests.args(["test", "--workspace", "--test=cdp", "--test=versions"]);
    run(tests.env("UDEPOT_TEST_PLUGINS", modules).env("UDEPOT_TEST_SERVER", server))
}
