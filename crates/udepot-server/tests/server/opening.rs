//! Starting on a file that is missing or of the wrong kind, and losing the one that is served.

use std::fs;
use std::process::Command;

use anyhow::Result;
use xtask::client::Client;
use xtask::server::Server;

use crate::fixture::{Fixture, binary, refusal};

#[test]
fn no_create_refuses_a_missing_or_empty_file() -> Result<()> {
    let fixture = Fixture::new()?;
    assert!(fixture.refusal(&["--no-create"], 1)?.contains("test.udepot"));
    assert!(fixture.start_memcached(&["-o", "no_create"]).is_err() && !fixture.data().exists());
    fs::write(fixture.data(), "")?;
    fixture.refusal(&["--no-create"], 1)?;
    assert_eq!(fixture.data().metadata()?.len(), 0);
    fixture.start(&[])?.1.set("k", "v")?;
    assert!(fixture.start(&["--no-create"])?.1.get("k")?.is_some());
    Ok(())
}

#[test]
fn the_shipped_unit_creates_its_store_only_once() -> Result<()> {
    let fixture = Fixture::new()?;
    let settings = fixture.write("udepot.toml", "size = '32M'\nmemcache = '127.0.0.1:0'")?;
    let unit = include_str!("../../../../examples/deploy/udepot.service")
        .replace("/usr/local/bin/udepot-server", binary().to_str().unwrap())
        .replace("/etc/udepot/", settings.trim_end_matches("udepot.toml"));
    let commands = unit.lines().filter(|line| line.starts_with("ExecStart"));
    let commands = commands.map(|line| line.split_once('=').unwrap().1.trim_start_matches('+'));
    let mut script: Vec<_> = commands.map(String::from).collect();
    script.last_mut().unwrap().insert_str(0, "exec ");
    let start = || {
        let mut command = Command::new("sh");
        command.arg("-ec").arg(script.join("\n")).env("UDEPOT_DATA", fixture.data());
        Server::launch(command)
    };
    for was_set in [false, true] {
        let server = start()?.listening()?;
        let mut client = Client::connect(server.address())?;
        assert_eq!(client.get("k")?.is_some(), was_set);
        client.set("k", "v")?;
    }
    fs::remove_file(fixture.data())?;
    refusal(start()?, 1)?;
    assert!(!fixture.data().exists());
    Ok(())
}
