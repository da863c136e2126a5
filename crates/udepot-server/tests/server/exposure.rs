//! Which listeners a server opens, and which it refuses to.

use std::process::Command;

use anyhow::Result;
use xtask::server::Server;

use crate::fixture::{Fixture, binary};

#[test]
fn a_server_that_is_given_a_unix_socket_opens_no_port() -> Result<()> {
    let (fixture, directory) = (Fixture::new()?, tempfile::tempdir()?);
    let mut command = Command::new(binary());
    command.args(["--size", "32M", "--data"]).arg(fixture.data());
    command.arg("--native").arg(directory.path().join("socket"));
    let log = Server::launch(command)?.listening()?.close()?;
    assert_eq!(log.matches("listening for").count(), 1, "{log}");
    Ok(())
}

#[test]
fn an_unprotected_listener_beyond_loopback_needs_insecure() -> Result<()> {
    let fixture = Fixture::new()?;
    let tokens = fixture.write("tokens", "[a]\ntoken = '0123456789abcdef'")?;
    // With this flag no port takes connections, even if it is not refused.
    let start = ["--create-only", "--size", "32M"];
    for (flags, cause) in [
        (&["--memcache", "0.0.0.0:0"][..], "no authentication"),
        (&["--grpc", "0.0.0.0:0"], "no authentication"),
        (&["--native", "0.0.0.0:0", "--tokens", &tokens], "no TLS"),
    ] {
        let log = fixture.refusal(&[&start, flags].concat(), 1)?;
        assert!(log.contains(cause) && log.contains("--insecure"), "{log}");
        let flags = [&start, flags, &["--insecure"]].concat();
        let exit = Server::spawn(binary(), &fixture.data(), &flags)?.wait()?;
        assert!(exit.status.success() && exit.log.contains(cause), "{}", exit.log);
    }
    Ok(())
}
