//! A full store, a damaged one, and one whose server is killed.

use std::fs;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use xtask::client::set_request;
use xtask::kills::{self, Plan};
use xtask::server::Signal;

use crate::fixture::{Fixture, MIB, binary, noise, stat};

#[test]
fn a_full_store_refuses_sets_until_something_is_deleted() -> Result<()> {
    let fixture = Fixture::new()?;
    let (_server, mut client) = fixture.start(&[])?;
    let value = noise(0, MIB / 8);
    let mut stored = 0;
    let refusal = loop {
        client.send(set_request(&format!("k{stored}"), 0, &value))?;
        match client.line()? {
            line if line == "STORED" && stored < 512 => stored += 1,
            line => break line,
        }
    };
    assert_eq!(refusal, "SERVER_ERROR out of memory storing object");
    assert_eq!(stat(&mut client, "store_no_memory")?, 1);
    assert!(client.get("k0")?.as_ref() == Some(&value));
    for n in 0..20 {
        client.send(format!("delete k{n}\r\n"))?;
        client.expect("DELETED")?;
    }
    client.set("again", value)
}

#[test]
fn a_damaged_value_is_an_error_that_ends_its_get() -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, mut client) = fixture.start(&[])?;
    let value = noise(0, 1000);
    client.set("secret", &value)?;
    client.set("sound", "v")?;
    server.stop(Signal::TERM)?.check()?;

    let image = fs::read(fixture.data())?;
    let place = image.windows(16).position(|bytes| bytes == &value[500..516]);
    let file = fs::File::options().write(true).open(fixture.data())?;
    file.write_all_at(b"damage", place.context("the value is not in the file")? as u64)?;
    file.sync_all()?;

    let (server, mut client) = fixture.start(&[])?;
    client.send("get secret sound\r\n")?;
    client.expect("VALUE sound 0 1")?;
    client.expect("v")?;
    client.expect("SERVER_ERROR stored data is damaged; see the server's log")?;
    assert_eq!(client.get("sound")?.unwrap(), b"v");
    let log = server.stop(Signal::TERM)?.log;
    assert!(log.contains("a request failed") && !log.contains("secret"), "{log}");
    Ok(())
}

#[test]
fn nothing_acknowledged_is_lost_across_kills() -> Result<()> {
    kills::run(
        binary(),
        &Fixture::new()?.data(),
        &Plan {
            seed: 1,
            kills: 6,
            capacity_bytes: 64 << 20,
            live_bytes: 32 << 20,
            turnovers: 4,
            // The portable build has no other back end.
            io: option_env!("UDEPOT_PORTABLE").map(|_| "blocking"),
        },
    )
}
