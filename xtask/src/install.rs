//! `cargo xtask install`: the crate and the server work for someone who has only the git URL, or
//! only the packages.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::client::Client;
use crate::server::{Server, Signal};
use crate::workspace::{self, cargo, output};

/// By git URL it checks what is committed at `HEAD`. The packages are of the checkout as it is.
pub fn run() -> Result<()> {
    let git = |arguments: &[&str]| {
        output(Command::new("git").current_dir(workspace::root()).args(arguments))
    };
    let url = format!("file://{}", workspace::root().display());
    println!("checking commit {}", git(&["rev-parse", "--short", "HEAD"])?.trim());
    if !git(&["status", "--porcelain"])?.is_empty() {
        println!(
            "the checkout has changes that are not committed, and only the packages have them"
        );
    }
    let directory = tempfile::tempdir()?;
    ensure!(!directory.path().starts_with(workspace::root()), "TMPDIR is inside the checkout");
    use_the_crate(&url, &directory.path().join("program"))?;
    install_the_server("--git", &["--locked", "--git", &url, "udepot-server"], directory.path())?;
    install_from_packages(&directory.path().join("packages"))
}

/// No registry has them, so each is unpacked and put in the place of its registry's copy.
fn install_from_packages(directory: &Path) -> Result<()> {
    // `--workspace` would take the others too, which cannot be packaged if they need each other.
    let names = workspace::published()?;
    // Cargo takes a version of a package to be fixed, and would reuse what an earlier run has built of it.
    let target = directory.join("target");
    workspace::run(
        cargo(workspace::root())
            .args(["package", "--locked", "--allow-dirty", "--target-dir"])
            .arg(&target)
            .args(names.iter().map(|name| format!("--package={name}"))),
    )?;
    let (packages, suffix) = (target.join("package"), concat!("-", env!("CARGO_PKG_VERSION")));
    let mut arguments = vec!["--debug".to_owned(), format!("--path=udepot-server{suffix}")];
    for name in names {
        let package = format!("{name}{suffix}");
        let archive = packages.join(format!("{package}.crate"));
        workspace::run(Command::new("tar").current_dir(directory).arg("-xzf").arg(archive))?;
        for file in ["LICENSE-APACHE", "LICENSE-MIT", "README.md"] {
            ensure!(directory.join(&package).join(file).is_file(), "{package} lacks {file}");
        }
        arguments
            .push(format!("--config=patch.crates-io.{name}.path={:?}", directory.join(package)));
    }
    install_the_server("from the packages", &arguments, directory)
}

fn use_the_crate(url: &str, package: &Path) -> Result<()> {
    let manifest = format!(
        r#"[package]
name = "outside"
edition = "2024"

[workspace]

[dependencies]
tokio = {{ version = "1", features = ["macros", "rt"] }}
udepot-core = {{ git = {url:?}, features = ["serde"] }}
"#
    );
    fs::create_dir_all(package.join("src"))?;
    fs::write(package.join("Cargo.toml"), manifest)?;
    fs::write(package.join("src/main.rs"), include_str!("../assets/outside.rs"))?;
    let printed = output(cargo(package).args(["run", "--quiet", "--target-dir", "target"]))?;
    ensure!(printed == "v\n", "the program read {printed:?}, not what it had put");
    // The README gives this command.
    workspace::run(cargo(package).args([
        "doc",
        "--quiet",
        "-p",
        "udepot-core",
        "--target-dir",
        "target",
    ]))?;
    println!("a program outside the checkout used udepot-core by git URL");
    Ok(())
}

fn install_the_server(how: &str, arguments: &[impl AsRef<OsStr>], directory: &Path) -> Result<()> {
    workspace::run(cargo(directory).args(["install", "--quiet", "--root=."]).args(arguments))?;
    let binary = directory.join("bin/udepot-server");
    let version = output(Command::new(&binary).arg("--version"))?;

    let server =
        Server::start(binary.as_path(), &directory.join("udepot.data"), &["--size", "128M"])?;
    let mut client = Client::connect(server.address())?;
    client.set("k", "v")?;
    ensure!(client.get("k")? == Some(b"v".to_vec()), "the installed server lost a value");
    server.stop(Signal::TERM)?.check()?;
    println!("cargo install {how} gave {}, which serves", version.trim());
    Ok(())
}
