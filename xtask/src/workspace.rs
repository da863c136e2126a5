//! Where the checkout and its build products are, and running tools on them.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The root of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// Cargo's target directory. Stores go here, since `/tmp` may be memory, which has no direct I/O.
pub fn target() -> Result<PathBuf> {
    Ok(metadata()?["target_directory"].as_str().context("cargo names no target directory")?.into())
}

/// The names of the packages that are meant for a registry.
pub fn published() -> Result<Vec<String>> {
    let metadata = metadata()?;
    let packages = metadata["packages"].as_array().context("cargo names no packages")?;
    let published = packages.iter().filter(|package| package["publish"].is_null());
    Ok(published.filter_map(|package| package["name"].as_str()).map(String::from).collect())
}

fn metadata() -> Result<serde_json::Value> {
    let text = output(cargo(root()).args(["metadata", "--format-version=1", "--no-deps"]))?;
    Ok(serde_json::from_str(&text)?)
}

/// Builds the server for release, and gives its path.
pub fn release_server() -> Result<PathBuf> {
    release_binary("udepot-server")
}

/// The same of `udepot-memcached` or `udepot`.
pub fn release_binary(name: &str) -> Result<PathBuf> {
    // Apart, each would want other features of what they share, and have it built again.
    let packages = ["--package=udepot-server", "--package=udepot-cli"];
    run(cargo(root()).args(["build", "--release", "--features=fabric,spdk,vfio"]).args(packages))?;
    Ok(target()?.join("release").join(name))
}

/// Builds the workspace's tests, and gives the executables of those with these names.
pub(crate) fn test_executables<const N: usize>(names: [&str; N]) -> Result<[PathBuf; N]> {
    // With the whole workspace named, these are what `cargo test --workspace` has built.
    let options = ["test", "--workspace", "--no-run", "--message-format=json"];
    let messages = output(cargo(root()).args(options))?;
    let messages: Vec<serde_json::Value> =
        messages.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let find = |name: &&str| {
        let is_it = |one: &&serde_json::Value| {
            one["target"]["name"] == **name && one["profile"]["test"] == true
        };
        let executable = messages.iter().find(is_it).and_then(|one| one["executable"].as_str());
        executable.map(PathBuf::from).with_context(|| format!("cargo built no test {name}"))
    };
    let found = names.iter().map(find).collect::<Result<Vec<_>>>()?;
    Ok(found.try_into().expect("there is one for each name"))
}

pub(crate) fn cargo(directory: &Path) -> Command {
    tool(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()), directory)
}

/// A program that may run Cargo.
pub(crate) fn tool(program: impl AsRef<OsStr>, directory: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(directory);
    // ring's build script watches these, and would run again after each plain `cargo`.
    let is_of_package =
        |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names.filter(is_of_package).for_each(|name| _ = command.env_remove(name));
    command
}

pub(crate) fn run(command: &mut Command) -> Result<()> {
    output(command.stdout(Stdio::inherit())).map(drop)
}

pub(crate) fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
