//! A scratch store, and servers on it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::TempDir;
use xtask::client::Client;
use xtask::server::Server;

pub(crate) const MIB: usize = 1 << 20;

pub(crate) fn binary() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_udepot-server"))
}

/// Under the target directory, since `/tmp` may be memory, which has no direct I/O.
pub(crate) fn scratch() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR"))
}

pub(crate) struct Fixture(TempDir);

impl Fixture {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(tempfile::tempdir_in(scratch())?))
    }

    pub(crate) fn data(&self) -> PathBuf {
        self.0.path().join("test.udepot")
    }

    /// A server on a 64 MiB store, and a connection to it.
    pub(crate) fn start(&self, flags: &[&str]) -> Result<(Server, Client)> {
        let server = Server::start(binary(), &self.data(), &[&["--size", "64M"], flags].concat())?;
        let client = Client::connect(server.address())?;
        Ok((server, client))
    }
}

pub(crate) fn stat(client: &mut Client, name: &str) -> Result<u64> {
    Ok(client.stats()?[name].parse()?)
}

pub(crate) fn noise(seed: usize, bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(seed as u64).fill(&mut noise);
    noise
}

/// Says that a test could not run, past the harness's capture of `eprintln!`.
pub(crate) fn not_tested(reason: &str) -> Result<()> {
    let notice = format!("NOT TESTED: {reason}\n");
    Ok(std::io::Write::write_all(&mut std::io::stderr(), notice.as_bytes())?)
}
