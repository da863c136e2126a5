//! What each command answers, and that memcached answers the same.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::Instant;

use anyhow::{Result, ensure};
use xtask::server::{PATIENCE, Signal};

use crate::fixture::{Fixture, MIB, not_tested, stat};

/// Requests beside their replies, with `|` for CRLF. Each sees what those before it stored.
const TRANSCRIPT: &[(&str, &str)] = &[
    ("get a|", "END|"),
    ("set a 4294967295 0 3|one|get a|", "STORED|VALUE a 4294967295 3|one|END|"),
    ("add a 0 0 1|x|add b 2 0 0||", "NOT_STORED|STORED|"),
    ("replace c 0 0 1|x|replace a 1 0 4||||", "NOT_STORED|STORED|"),
    ("get b c a b|", "VALUE b 2 0||VALUE a 1 4||||VALUE b 2 0||END|"),
    ("cas c 0 0 1 0|x|cas a 0 0 1 0|x|", "NOT_FOUND|EXISTS|"),
    ("delete a|delete a|delete b 0|get a b|", "DELETED|NOT_FOUND|DELETED|END|"),
    ("set a 0 0 1 noreply|x|add a 0 0 1 noreply|y|get a|", "VALUE a 0 1|x|END|"),
    ("delete a noreply|delete a noreply|get a|", "END|"),
    ("set a 0 0 1 noreplY|x|", "STORED|"),
    ("set a 0 -1 1|y|get a|delete a|", "STORED|END|NOT_FOUND|"),
    ("set a 0 2592001 1|y|replace a 0 0 1|z|add a 0 0 1|z|", "STORED|NOT_STORED|STORED|"),
    ("set a 0 2592000 1|r|get a|", "STORED|VALUE a 0 1|r|END|"),
    ("set \x01\t\x7f 0 0 1|x|  get   \x01\t\x7f \n", "STORED|VALUE \x01\t\x7f 0 1|x|END|"),
    ("|bogus|get|stats nonsense|delete|set a 0 0|", "ERROR|ERROR|ERROR|ERROR|ERROR|ERROR|"),
    ("set a 0 0 -1|", "CLIENT_ERROR bad command line format|"),
    ("set z 0 0 1|xyz|get z|", "CLIENT_ERROR bad data chunk|ERROR|END|"),
    ("set n 5 0 20|18446744073709551615|incr n 2|decr n 9|", "STORED|1|0|"),
    (
        "set n 0 0 4| 12 |incr n 1|incr a 1|",
        "STORED|13|CLIENT_ERROR cannot increment or decrement non-numeric value|",
    ),
    (
        "set j 3 0 1|b|append j 9 0 1|c|prepend j 9 0 1|a|gat 99 j|",
        "STORED|STORED|STORED|VALUE j 3 3|abc|END|",
    ),
    ("mg m N30 v|mg m v|ms m 1|x|md m I|mg m k|mg m|", "VA 0 W||VA 0 Z||HD|HD|HD km X W|HD Z X|"),
    (
        "stats detail on|set p:1 0 0 0||get p:1 p:2|delete p:2|",
        "OK|STORED|VALUE p:1 0 0||END|NOT_FOUND|",
    ),
    (
        "stats detail dump|stats reset|stats detail dump|",
        "PREFIX p get 2 hit 1 set 1 del 1|END|RESET|END|",
    ),
    ("flush_all|get j|set j 0 0 0||flush_all 999|get j|", "OK|END|STORED|OK|VALUE j 0 0||END|"),
    ("delete a 5|", "CLIENT_ERROR bad command line format.  Usage: delete <key> [noreply]|"),
];

fn replay(mut socket: impl Read + Write) -> Result<()> {
    for (request, expected) in TRANSCRIPT {
        socket.write_all(request.replace('|', "\r\n").as_bytes())?;
        let mut reply = vec![0; expected.replace('|', "\r\n").len()];
        socket.read_exact(&mut reply)?;
        assert_eq!(String::from_utf8(reply)?.replace("\r\n", "|"), *expected, "to {request:?}");
    }
    socket.write_all(b"quit\r\n")?;
    assert_eq!(socket.read(&mut [0])?, 0, "more was said than expected");
    Ok(())
}

#[test]
fn transcript() -> Result<()> {
    let fixture = Fixture::new()?;
    let (_server, client) = fixture.start(&[])?;
    replay(client.socket())
}

struct Memcached(Child);

impl Drop for Memcached {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn memcached_gives_the_same_transcript() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("socket");
    // `-u` counts only for root, who must give it.
    let mut memcached =
        match Command::new("memcached").args(["-u", "root", "-s"]).arg(&path).spawn() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return not_tested("the replies against memcached's, which is not installed");
            }
            spawned => Memcached(spawned?),
        };
    let started = Instant::now();
    let socket = loop {
        if let Ok(socket) = UnixStream::connect(&path) {
            break socket;
        }
        ensure!(memcached.0.try_wait()?.is_none(), "memcached ended");
        ensure!(started.elapsed() < PATIENCE, "memcached does not listen");
        std::thread::yield_now();
    };
    socket.set_read_timeout(Some(PATIENCE))?;
    replay(socket)
}

#[test]
fn a_cas_token_works_once_and_outlives_a_restart() -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, mut client) = fixture.start(&[])?;
    client.set("k", "old")?;
    client.send("gets k\r\n")?;
    let token = client.items()?[0].cas.expect("gets gives a token");
    server.stop(Signal::KILL)?;

    let (_server, mut client) = fixture.start(&[])?;
    client.send(format!("cas k 0 0 3 {token}\r\nnew\r\ncas k 0 0 3 {token}\r\nbad\r\n"))?;
    client.expect("STORED")?;
    client.expect("EXISTS")?;
    assert_eq!(client.get("k")?.unwrap(), b"new");
    Ok(())
}

#[test]
fn a_distant_expiry_does_not_wrap() -> Result<()> {
    let fixture = Fixture::new()?;
    let (_server, mut client) = fixture.start(&[])?;
    for exptime in [1 << 33, 1 << 40, 1 << 55, i64::MAX] {
        client.send(format!("set k 0 {exptime} 1\r\nx\r\n"))?;
        client.expect("STORED")?;
        assert!(client.get("k")?.is_some(), "exptime {exptime}");
    }
    Ok(())
}

#[test]
fn stats_count_the_requests_before_them() -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, mut client) = fixture.start(&["--threads", "3", "--durability", "write"])?;
    client.send("version\r\n")?;
    client.expect("VERSION 1.6.18")?;
    client.send(format!("set big 0 0 {} noreply\r\n{}\r\n", MIB + 1, "x".repeat(MIB + 1)))?;
    client.send("set a 0 0 1 noreply\r\nx\r\ncas a 0 0 1 0 noreply\r\nx\r\n")?;
    client.send("delete b noreply\r\nget a b c\r\n")?;
    client.items()?;
    for (name, expected) in [
        ("pid", server.id().into()),
        ("threads", 3),
        ("curr_connections", 1),
        ("curr_items", 1),
        ("cmd_set", 2),
        ("cmd_get", 3),
        ("get_hits", 1),
        ("get_misses", 2),
        ("cas_badval", 1),
        ("delete_misses", 1),
        ("store_too_large", 1),
    ] {
        assert_eq!(stat(&mut client, name)?, expected, "{name}");
    }
    assert_eq!(client.stats()?["udepot_durability"], "write");
    Ok(())
}
