//! `udepot import --from-memcached`, from the real one.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::{Memcached, Peer};
use crate::client::{Client, storage_request};
use crate::server::Server;
use crate::workspace;

const KEYS: u32 = 20_000;
const HOUR_SECONDS: u64 = 3600;

fn value(number: u32) -> Vec<u8> {
    let mut value =
        vec![0; if number.is_multiple_of(1000) { 900_000 } else { number as usize % 700 }];
    fastrand::Rng::with_seed(number.into()).fill(&mut value);
    value
}

/// Fills a memcached, imports it, and serves the store.
pub fn import(command: &Path, server: &Path) -> Result<()> {
    let (sockets, directory) = (tempfile::tempdir()?, tempfile::tempdir_in(workspace::target()?)?);
    let (socket, data) = (sockets.path().join("theirs"), directory.path().join("store"));
    let _memcached = Memcached::start(&socket)?;
    let (mut peer, key) = (Peer::connect(&socket)?, |number| format!("k%\u{e9}{number}"));
    for number in 0..KEYS {
        let seconds = u64::from(number % 2) * HOUR_SECONDS;
        peer.text.get_mut().write_all(&storage_request(
            "set",
            &key(number),
            !number,
            seconds,
            &value(number),
        ))?;
        ensure!(
            peer.talk("")?.first().is_some_and(|line| line == "STORED"),
            "memcached refuses key {number}"
        );
    }
    peer.talk("ms AAEg 1 b\r\nx\r\n")?;

    workspace::run(Command::new(command).arg("format").arg(&data).args(["--size", "128M"]))?;
    workspace::run(
        Command::new(command).arg("import").arg(&data).arg("--from-memcached").arg(&socket),
    )?;
    workspace::run(Command::new(command).arg("convert").arg(&data).args(["--mode", "cache"]))?;
    let server = Server::start(server, &data, &["--mode", "cache"])?;
    let mut client = Client::connect(server.address())?;
    ensure!(client.stat("curr_items")? == u64::from(KEYS) + 2, "keys are missing");
    for number in 0..KEYS {
        client.send(format!("get {0}\r\nmg {0} t\r\n", key(number)))?;
        let (item, line) =
            (client.items()?.pop().map(|item| (item.flags, item.value)), client.line()?);
        let left: i64 = line.trim_start_matches("HD t").parse()?;
        let is_timely =
            if number % 2 == 0 { left == -1 } else { left.abs_diff(HOUR_SECONDS as i64) < 600 };
        ensure!(
            item == Some((!number, value(number))) && is_timely,
            "key {number} differs, with {line:?}"
        );
    }
    client.send("mg AAEg b s\r\n")?;
    client.expect("HD s1")?;
    println!("all were imported with their values, flags and expiry");
    server.close().map(drop)
}
