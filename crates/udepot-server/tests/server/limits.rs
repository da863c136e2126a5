//! Clients that send too much, send nonsense or do not read, and their neighbours.

use std::net::Shutdown;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use xtask::client::{Client, set_request};
use xtask::server::{PATIENCE, Server, Signal};

use crate::fixture::{Fixture, MIB, noise, not_tested, stat};

#[test]
fn a_value_over_the_limit_changes_nothing() -> Result<()> {
    let fixture = Fixture::new()?;
    let (_server, mut client) = fixture.start(&[])?;
    let (key, largest) = ("k".repeat(250), noise(0, MIB));
    client.set(&key, &largest)?;
    client.send(set_request(&key, 0, &noise(1, MIB + 1)))?;
    client.expect("SERVER_ERROR object too large for cache")?;
    assert!(client.get(&key)? == Some(largest));
    Ok(())
}

#[test]
fn nonsense_harms_neither_the_store_nor_other_clients() -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, mut bystander) = fixture.start(&["--threads", "1"])?;
    bystander.set("k", "v")?;

    let mut client = Client::connect(server.address())?;
    client.send("set k bad 0 10\r\ndelete k\r\n\r\n")?;
    client.expect("CLIENT_ERROR bad command line format")?;
    client.send("x".repeat(2 * MIB))?;
    assert_eq!(client.rest()?, b"CLIENT_ERROR line too long\r\n");

    let mut client = Client::connect(server.address())?;
    client.send("POST / HTTP/1.1\r\n\r\ndelete k\r\n")?;
    assert_eq!(client.rest()?, b"");

    let mut client = Client::connect(server.address())?;
    let lines = [b"secret", &noise(0, MIB)[..]].concat();
    client.send(&lines)?;
    client.socket().shutdown(Shutdown::Write)?;
    let errors = "ERROR\r\n".repeat(lines.iter().filter(|&&byte| byte == b'\n').count());
    assert!(client.rest()? == errors.as_bytes());

    assert_eq!(bystander.get("k")?.unwrap(), b"v");
    let exit = server.stop(Signal::TERM)?;
    assert!(!exit.log.contains("secret"));
    exit.check()
}

fn resident_bytes(server: &Server) -> Result<usize> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.id()))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("no VmRSS")?;
    Ok(line.trim_end_matches("kB").trim().parse::<usize>()? << 10)
}

#[test]
fn a_client_that_does_not_read_costs_bounded_memory() -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, mut neighbour) = fixture.start(&["--threads", "1"])?;
    let value = noise(0, MIB);
    neighbour.set("big", &value)?;
    let before = resident_bytes(&server)?;

    let mut stuck = Client::connect(server.address())?;
    stuck.send("get big\r\n".repeat(300))?;
    // The two share a thread, so the stuck client has as many turns as its neighbour.
    for _ in 0..300 {
        assert!(neighbour.get("big")?.is_some());
    }
    let growth = resident_bytes(&server)?.saturating_sub(before);
    assert!(growth < 100 * MIB, "the server grew by {growth} bytes");

    for _ in 0..300 {
        assert!(stuck.items()?[0].value == value);
    }
    Ok(())
}

#[test]
fn connections_are_spread_evenly_up_to_the_limit() -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, mut first) = fixture.start(&["--threads", "4"])?;
    let limit = stat(&mut first, "max_connections")?;
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if maximum.is_some_and(|files| files < limit + 500) {
        return not_tested("the connection limit, which is above the hard limit on open files");
    }
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

    let connect = || {
        let mut client = Client::connect(server.address())?;
        client.get("k").map(|_| client)
    };
    let mut others = (1..limit).map(|_| connect()).collect::<Result<Vec<_>>>()?;
    let even = vec![(limit / 4).to_string(); 4].join(",");
    assert_eq!(first.stats()?["udepot_thread_connections"], even);
    assert_eq!(Client::connect(server.address())?.rest()?, b"ERROR Too many open connections\r\n");
    assert_eq!(stat(&mut first, "rejected_connections")?, 1);

    others.pop();
    let started = Instant::now();
    while stat(&mut first, "curr_connections")? == limit {
        ensure!(started.elapsed() < PATIENCE, "a closed connection keeps its place");
    }
    connect().map(drop)
}
