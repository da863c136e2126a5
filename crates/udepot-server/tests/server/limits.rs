//! Clients that send too much or send nonsense, and their neighbours.

use std::net::Shutdown;
use std::time::Instant;

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use xtask::client::{Client, set_request};
use xtask::server::{PATIENCE, Signal};

use crate::fixture::{Fixture, MIB, converse, noise, not_tested, stat};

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

#[test]
fn pipelined_sets_of_mixed_lengths_share_a_memory_that_holds_one() -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, _) = fixture.start(&["--connection-memory", "2M", "--mode", "cache"])?;
    let address = server.address();
    let work = |seed| {
        let (mut client, mut random) = (Client::connect(address)?, fastrand::Rng::with_seed(seed));
        let key = seed.to_string();
        let values: Vec<_> = (0..20).map(|turn| noise(turn, MIB >> random.usize(..6))).collect();
        let pair =
            |value| [set_request(&key, 0, value), format!("get {key}\r\n").into_bytes()].concat();
        let requests = values.iter().flat_map(|value| pair(value)).collect::<Vec<_>>();
        client.exchange(&requests, |client| {
            values.iter().try_for_each(|value| {
                client.expect("STORED")?;
                ensure!(client.items()?[0].value == *value);
                Ok(())
            })
        })
    };
    std::thread::scope(|scope| {
        [0, 1, 2, 3, 4]
            .map(|seed| scope.spawn(move || work(seed)))
            .map(|client| client.join().unwrap())
    })
    .into_iter()
    .collect()
}

#[test]
fn long_lines_and_long_values_share_a_memory_that_holds_neither() -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, _) = fixture.start(&["--connection-memory", "1M", "--threads", "1"])?;
    let address = server.address();
    let work = |seed: usize| {
        let (mut client, key, value) =
            (Client::connect(address)?, seed.to_string(), noise(seed, MIB));
        let get = format!("get {key}{}\r\n", format!(" {}", "x".repeat(200)).repeat(20 << seed));
        let requests = [set_request(&key, 0, &value), get.into_bytes()].concat().repeat(3);
        client.exchange(&requests, |client| {
            (0..3).try_for_each(|_| {
                client.expect("STORED")?;
                ensure!(client.items()?[0].value == value);
                Ok(())
            })
        })
    };
    std::thread::scope(|scope| {
        [0, 2, 4, 6]
            .map(|seed| scope.spawn(move || work(seed)))
            .map(|client| client.join().unwrap())
    })
    .into_iter()
    .collect()
}

/// The wins finish first, and hold memory while the get before them needs more than there is.
#[test]
fn wins_behind_a_long_value_wedge_nothing() -> Result<()> {
    let fixture = Fixture::new()?;
    let (_server, mut client) = fixture.start(&["--connection-memory", "1M"])?;
    client.set("long", noise(0, MIB))?;
    for key in 0..30 {
        client.set(&key.to_string(), [b'x'; 4000])?;
        converse(&mut client, &format!("md {key} I|"), "HD|");
    }
    let wins = String::from_iter((0..30).map(|key| format!("mg {key}\r\n")));
    client.send(format!("get long\r\n{wins}"))?;
    assert!(client.items()?[0].value == noise(0, MIB));
    (0..30).try_for_each(|_| client.expect("HD X W"))
}

#[test]
fn an_idle_client_is_disconnected() -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, mut idle) = fixture.start(&["--idle-timeout", "1s"])?;
    let started = Instant::now();
    idle.send("get ")?;
    assert_eq!(idle.rest()?, b"");
    assert!(started.elapsed().as_millis() >= 1000);
    assert_eq!(stat(&mut Client::connect(server.address())?, "idle_kicks")?, 1);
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
