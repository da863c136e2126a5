//! `cargo xtask install`: the crate and the server work for someone who has only the git URL.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::client::Client;
use crate::server::{Server, Signal};
use crate::workspace::{self, cargo, output};

/// Checks what is committed at `HEAD`. Changes that are not committed play no part.
pub fn run() -> Result<()> {
    let git = |arguments: &[&str]| {
        output(Command::new("git").current_dir(workspace::root()).args(arguments))
    };
    let url = format!("file://{}", workspace::root().display());
    println!("checking commit {}", git(&["rev-parse", "--short", "HEAD"])?.trim());
    if !git(&["status", "--porcelain"])?.is_empty() {
        println!("the checkout has changes that are not committed, and they are not checked");
    }
    let directory = tempfile::tempdir()?;
    ensure!(!directory.path().starts_with(workspace::root()), "TMPDIR is inside the checkout");
    use_the_crate(&url, &directory.path().join("program"))?;
    install_the_server(&url, directory.path())
}

fn use_the_crate(url: &str, package: &Path) -> Result<()> {
    let manifest = format!(
        r#"[package]
name = "outside"
edition = "2024"

[workspace]

[dependencies]
tokio = {{ version = "1", features = ["macros", "rt"] }}
udepot-core = {{ git = {url:?} }}
"#
    );
    fs::create_dir_all(package.join("src"))?;
    fs::write(package.join("Cargo.toml"), manifest)?;
    fs::write(package.join("src/main.rs"), include_str!("../assets/outside.rs"))?;
    let printed = output(cargo(package).args(["run", "--quiet", "--target-dir", "target"]))?;
    ensure!(printed == "v\n", "the program read {printed:?}, not what it had put");
    println!("a program outside the checkout used udepot-core by git URL");
    Ok(())
}

fn install_the_server(url: &str, directory: &Path) -> Result<()> {
    let install = ["install", "--quiet", "--locked", "--git", url, "udepot-server", "--root"];
    workspace::run(cargo(directory).args(install).arg(directory))?;
    let binary = directory.join("bin/udepot-server");
    let version = output(Command::new(&binary).arg("--version"))?;

    let server =
        Server::start(binary.as_path(), &directory.join("udepot.data"), &["--size", "128M"])?;
    let mut client = Client::connect(server.address())?;
    client.set("k", "v")?;
    ensure!(client.get("k")? == Some(b"v".to_vec()), "the installed server lost a value");
    server.stop(Signal::TERM)?.check()?;
    println!("cargo install --locked --git gave {}, which serves", version.trim());
    Ok(())
}
