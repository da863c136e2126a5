//! Clients that stop reading, stop sending or go away, and their neighbours.

use std::io::{Read, Write};
use std::time::Duration;

use anyhow::Result;
use socket2::SockRef;
use xtask::client::{Client, set_request};
use xtask::server::Server;

use crate::fixture::{Fixture, MIB, eventually, metric, native, noise, stat};
use crate::frames::{NO_OPTIONS, frame, sized};

const SMALL_MEMORY: [&str; 4] = ["--connection-memory", "1M", "--threads", "1"];

/// A client that has sent what its socket takes of `requests`.
fn stall(server: &Server, requests: &[u8]) -> Result<Client> {
    let client = Client::connect(server.address())?;
    client.socket().set_nonblocking(true)?;
    _ = client.socket().write_all(requests);
    client.socket().set_nonblocking(false)?;
    Ok(client)
}

#[test]
fn a_client_that_has_gone_gets_its_writes_done_and_no_more_reads() -> Result<()> {
    const GETS: usize = 2000;
    let fixture = Fixture::new()?;
    let server = fixture.serve(&[])?;
    let mut observer = Client::connect(server.address())?;
    observer.set("b", noise(0, MIB))?;
    let text = format!("get{}\r\nset memcached 0 0 0\r\n\r\n", " b".repeat(GETS)).into_bytes();
    let frames = [
        frame(0x10, 0, &[&sized(b"b")]).repeat(GETS / 2),
        frame(0x11, 1, &[&sized(b"native"), &NO_OPTIONS]),
    ];
    for (service, requests) in [("memcached", text), ("native", frames.concat())] {
        let (before, descriptors) =
            (stat(&mut observer, "udepot_device_reads")?, server.descriptors()?);
        let mut client = Client::connect(server.address_of(service))?;
        client.send(requests)?;
        client.socket().read_exact(&mut [0])?;
        SockRef::from(client.socket()).set_linger(Some(Duration::ZERO))?;
        drop(client);
        eventually("the connection's end", || Ok(stat(&mut observer, "curr_connections")? == 1))?;
        let reads = stat(&mut observer, "udepot_device_reads")? - before;
        assert!(reads < 50 && observer.get(service)?.is_some(), "{service}: {reads}");
        // A worker opens its ring for sockets when it gets its first client of a protocol.
        assert!(server.descriptors()? <= descriptors + 1);
    }
    Ok(())
}

#[test]
fn a_newcomer_does_not_wait_until_a_crowd_of_stalled_clients_has_been_disconnected() -> Result<()> {
    const CROWD: u64 = 100;
    let half = &set_request("half", 0, &noise(0, MIB))[..MIB / 2];
    for requests in [half, &b"get k\r\n".repeat(100)] {
        let fixture = Fixture::new()?;
        let (server, mut newcomer) =
            fixture.start(&["--connection-memory", "8M", "--threads", "1"])?;
        newcomer.set("k", noise(1, MIB))?;
        let _crowd = (0..CROWD).map(|_| stall(&server, requests)).collect::<Result<Vec<_>>>()?;
        eventually("a disconnection", || Ok(stat(&mut newcomer, "udepot_slow_kicks")? > 0))?;
        newcomer.set("new", noise(2, MIB))?;
        assert!(newcomer.get("new")? == Some(noise(2, MIB)) && newcomer.get("half")?.is_none());
        let kicks = stat(&mut newcomer, "udepot_slow_kicks")?;
        assert!(kicks < CROWD / 2, "{kicks}");
    }
    Ok(())
}

#[test]
fn a_client_may_pause_for_as_long_as_nobody_else_lacks_memory() -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, mut neighbour) = fixture.start(&SMALL_MEMORY)?;
    (0..20).try_for_each(|key| neighbour.set(&key.to_string(), noise(key, MIB)))?;
    let requests = String::from_iter((0..20).map(|key| format!("get {key}\r\ndelete {key}\r\n")));
    let mut client = stall(&server, requests.as_bytes())?;
    // Short requests need only their connection's own memory.
    for _ in 0..10 {
        neighbour.set("short", "v")?;
        assert_eq!(neighbour.get("short")?.unwrap(), b"v");
        std::thread::sleep(Duration::from_millis(100));
    }
    for key in 0..20 {
        assert!(client.items()?[0].value == noise(key, MIB));
        client.expect("DELETED")?;
    }
    Ok(())
}

#[test]
fn a_client_that_trickles_is_disconnected_once_another_needs_its_memory() -> Result<()> {
    // The faster client sends in nearly every turn of the server.
    [Duration::from_millis(10), Duration::from_micros(100)].into_iter().try_for_each(trickle)
}

fn trickle(pause: Duration) -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, mut neighbour) = fixture.start(&SMALL_MEMORY)?;
    let mut slow = stall(&server, &set_request("k", 0, &noise(0, MIB))[..50_000])?;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in (0..60_000_000 / pause.as_micros()).take_while(|_| slow.send("x").is_ok()) {
                std::thread::sleep(pause);
            }
        });
        while stat(&mut neighbour, "udepot_slow_kicks")? == 0 {
            neighbour.set("other", noise(1, MIB))?;
        }
        assert_eq!(neighbour.get("k")?, None);
        Ok(())
    })
}

#[test]
fn a_stalled_client_of_one_protocol_gives_way_to_a_client_of_another() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&SMALL_MEMORY)?;
    let (client, value) = (native(&server).connect_blocking()?, noise(0, MIB));
    client.put("k", &value)?;
    let mut deaf = Client::connect(server.address())?;
    deaf.send("get k\r\n".repeat(100) + "set after 0 0 0\r\n\r\n")?;
    while metric(&server, "udepot_slow_disconnections_total")? == 0.0 {
        assert!(*client.get("k")?.unwrap() == value);
    }
    eventually("the write of the disconnected client", || Ok(client.get("after")?.is_some()))
}
