//! Many requests in flight on one connection, and connections that end early.

use std::net::Shutdown;
use std::time::Instant;

use anyhow::{Result, ensure};
use xtask::client::{Client, set_request};
use xtask::server::PATIENCE;

use crate::fixture::{Fixture, MIB, noise, stat};

#[test]
fn a_get_sees_the_set_before_it_and_not_the_one_after() -> Result<()> {
    let fixture = Fixture::new()?;
    let (_server, mut client) = fixture.start(&[])?;
    let round =
        |n| format!("set k {n} 0 0\r\n\r\nget k\r\ndelete k\r\nget k\r\nadd k 0 0 0\r\n\r\n");
    client.send((1..=100).map(round).collect::<String>())?;
    for n in 1..=100 {
        client.expect("STORED")?;
        assert_eq!(client.items()?[0].flags, n);
        client.expect("DELETED")?;
        assert_eq!(client.items()?, []);
        client.expect("STORED")?;
    }
    Ok(())
}

#[test]
fn pipelined_sets_share_commits_and_keep_their_order() -> Result<()> {
    let fixture = Fixture::new()?;
    let (_server, mut client) = fixture.start(&[])?;
    let flushes = stat(&mut client, "udepot_flushes")?;
    let sets = (0..1000).map(|n| format!("set k{} 0 0 4 noreply\r\n{n:04}\r\n", n % 10));
    client.send(sets.collect::<String>())?;
    for n in 990..1000 {
        assert_eq!(client.get(&format!("k{}", n % 10))?.unwrap(), format!("{n:04}").as_bytes());
    }
    let flushes = stat(&mut client, "udepot_flushes")? - flushes;
    assert!((1..500).contains(&flushes), "1000 sets took {flushes} flushes");
    Ok(())
}

#[test]
fn a_long_get_answers_in_order() -> Result<()> {
    let fixture = Fixture::new()?;
    let (_server, mut client) = fixture.start(&[])?;
    let key = |n: usize| format!("{n:0100}");
    // A run of large values after many small ones overruns what the server expects to hold.
    let value = |n| noise(n, if (2000..2040).contains(&n) { MIB } else { n });
    let present = || (0..4000).step_by(2);
    present().try_for_each(|n| client.send(set_request(&key(n), 0, &value(n))))?;
    present().try_for_each(|_| client.expect("STORED"))?;

    client.send(format!("get {}\r\n", (0..4000).map(key).collect::<Vec<_>>().join(" ")))?;
    let items = client.items()?.into_iter().map(|item| (item.key, item.value));
    assert!(items.eq(present().map(|n| (key(n), value(n)))));
    Ok(())
}

#[test]
fn a_half_closed_connection_gets_its_replies() -> Result<()> {
    let fixture = Fixture::new()?;
    let (_server, mut client) = fixture.start(&[])?;
    let value = noise(0, MIB);
    client.send(set_request("k", 0, &value))?;
    client.send("get k\r\n".repeat(20) + "set unfinished 0 0 5\r\nab")?;
    client.socket().shutdown(Shutdown::Write)?;
    client.expect("STORED")?;
    for _ in 0..20 {
        assert!(client.items()?[0].value == value);
    }
    assert_eq!(client.rest()?, b"");
    Ok(())
}

#[test]
fn quit_comes_after_the_replies_before_it_and_ends_the_input() -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, mut client) = fixture.start(&[])?;
    client.send("set k 0 0 1\r\nx\r\nquit\r\n".to_owned() + &"delete k\r\n".repeat(20_000))?;
    assert_eq!(client.rest()?, b"STORED\r\n");
    assert!(Client::connect(server.address())?.get("k")?.is_some());
    Ok(())
}

#[test]
fn sets_are_carried_out_after_their_client_has_gone() -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, mut observer) = fixture.start(&[])?;
    observer.set("big", noise(0, MIB))?;
    // The second client leaves replies unread, so the server's writes to it fail.
    for (name, gets) in [("quiet", 0), ("reset", 200)] {
        let mut client = Client::connect(server.address())?;
        let sets = (0..300).map(|n| format!("set {name}{n} 0 0 1 noreply\r\nx\r\n"));
        client.send(
            "version\r\n".to_owned() + &"get big\r\n".repeat(gets) + &sets.collect::<String>(),
        )?;
        client.line()?;
    }
    let started = Instant::now();
    while stat(&mut observer, "curr_connections")? > 1 {
        ensure!(started.elapsed() < PATIENCE, "the connections never end");
    }
    assert_eq!(stat(&mut observer, "curr_items")?, 601);
    Ok(())
}
