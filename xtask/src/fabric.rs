//! `cargo xtask fabric`: the client's tests over libfabric's `tcp` or `shm` provider. The guest of
//! `cargo xtask nvme-vm` runs them over `verbs`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::server::Server;
use crate::workspace::{self, output, run};

/// The server's tests that go through the client.
const CLIENT_TESTS: [&str; 7] =
    ["client::", "fabric::", "reconnection::", "plugins::", "shards::", "tokens::", "views::"];
/// How many of them a brief run takes.
const BRIEF_TESTS: usize = 3;

/// The executables of the tests.
pub(crate) struct Suites {
    /// Those of `udepot-fabric`.
    pub(crate) streams: PathBuf,
    pub(crate) server: PathBuf,
}

impl Suites {
    /// Runs them over `fabric`, which is `PROVIDER:IP`.
    pub(crate) fn run(&self, fabric: &str, is_brief: bool) -> Result<()> {
        println!("== the client's tests over {fabric}");
        let suite = |executable: &Path| {
            let mut command = Command::new(executable);
            command.env("UDEPOT_TEST_FABRIC", fabric).arg("-q");
            command
        };
        // Those tests have both ends in one process, which the shm provider must refuse.
        let filter =
            if fabric.starts_with("shm") { ["--", "shared_memory"] } else { ["--skip", "link::"] };
        run(suite(&self.streams).args(filter))?;
        let count = if is_brief { BRIEF_TESTS } else { CLIENT_TESTS.len() };
        run(suite(&self.server).args(&CLIENT_TESTS[..count]))
    }
}

/// Needs libfabric, and for `shm` a newer release than Debian 12 has. `LD_LIBRARY_PATH` can name one.
pub fn on_host(provider: &str, is_brief: bool) -> Result<()> {
    let [streams, server] = workspace::test_executables(["udepot_fabric", "server"])?;
    Suites { streams, server }.run(&format!("{provider}:127.0.0.1"), is_brief)?;
    let directory = tempfile::tempdir_in(workspace::target()?)?;
    let programs = [workspace::release_server()?, workspace::release_binary("udepot")?];
    command(programs.each_ref().map(PathBuf::as_path), directory.path(), "127.0.0.1", "tcp")
}

/// Has the command use a server that has chosen its own provider for `ip`, which must be `expected`.
pub(crate) fn command(
    [server, command]: [&Path; 2],
    directory: &Path,
    ip: &str,
    expected: &str,
) -> Result<()> {
    println!("== the command over a fabric at {ip}");
    let flags = ["--size", "64M", "--insecure", "--fabric", &format!("{ip}:0")];
    let server = Server::start(server, &directory.join("fabric.udepot"), &flags)?;
    ensure!(server.log().contains(&format!("provider=\"{expected}\"")), "{}", server.log());
    let address = server.fabric_address().expect("the server has started");
    run(Command::new(command).args(["put", address, "k", "over the fabric"]))?;
    let value = output(Command::new(command).args(["get", address, "k"]))?;
    ensure!(value == "over the fabric", "the value is {value:?}");
    server.close().map(drop)
}
