//! `cargo xtask bindings`: each binding is built as its users build it, linted and tested.

mod c;
mod java;
mod python;
mod relay;

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::server::Server;
use crate::workspace;

/// One of Cargo's profiles, and where what is built with it is installed.
struct Build {
    profile: &'static str,
    target: PathBuf,
    directory: PathBuf,
}

impl Build {
    fn new(profile: &'static str) -> Result<Self> {
        let target = workspace::target()?;
        let directory = target.join("bindings").join(profile);
        std::fs::create_dir_all(&directory)?;
        Ok(Self { profile, target, directory })
    }
}

fn source(language: &str) -> PathBuf {
    workspace::root().join("bindings").join(language)
}

/// A server on a new store, and its native address.
fn serve(binary: &Path, data: &Path) -> Result<(Server, String)> {
    let server = Server::start(binary, data, &["--size", "64M", "--native", "127.0.0.1:0"])?;
    let address = format!("udepot://{}", server.address_of("native"));
    Ok((server, address))
}

/// The tests need debug assertions, with which the libraries can be made to panic.
pub fn test(server: &Path) -> Result<()> {
    let build = Build::new("dev")?;
    let scratch = tempfile::tempdir_in(&build.target)?;
    c::test(&build, server, scratch.path())?;
    java::test(&build, server, scratch.path())?;
    python::test(&build, server, scratch.path())?;
    relay::run(&build, server, scratch.path())
}

/// Builds all for release, and gives a directory with the C library's prefix in `c`, the jars in
/// `java`, and a Python environment in `python`.
pub fn build() -> Result<PathBuf> {
    let build = Build::new("release")?;
    c::install(&build)?;
    java::package(&build, &["-DskipTests"])?;
    python::install(&build)?;
    Ok(build.directory)
}
