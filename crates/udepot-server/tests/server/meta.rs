//! Commands that read and then write, from several clients and across restarts.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use xtask::client::Client;
use xtask::server::{PATIENCE, Signal};

use crate::fixture::{Fixture, converse, metric};

/// All that the server answers to `requests`, with `|` for CRLF.
fn talk(client: &mut Client, requests: &str) -> Result<String> {
    client.send(format!("{requests}quit|").replace('|', "\r\n"))?;
    Ok(String::from_utf8(client.rest()?)?.replace("\r\n", "|"))
}

#[test]
fn of_many_clients_exactly_one_wins_each_item_and_no_increment_is_lost() -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, mut first) = fixture.start(&["--threads", "4", "--durability", "write"])?;
    let each =
        |line: &str| (0..100).map(|key| line.replace('#', &key.to_string())).collect::<String>();
    talk(&mut first, &(each("ms stale# 1 q|x|md stale# I q|ms old# 1 q T50|x|") + "ms n 1|0|"))?;
    let (requests, address) =
        (each("mg new# N99 k|mg stale# k|mg old# R99 k|incr n 1 noreply|"), server.address());
    let replies = std::thread::scope(|scope| {
        let clients =
            [(); 8].map(|()| scope.spawn(|| talk(&mut Client::connect(address)?, &requests)));
        clients.into_iter().map(|client| client.join().unwrap()).collect::<Result<String>>()
    })?;
    let mut winners: Vec<_> = replies.split('|').filter(|line| line.ends_with(" W")).collect();
    assert_eq!((winners.len(), replies.matches(" Z").count()), (300, 2100));
    winners.sort();
    winners.dedup();
    assert_eq!(winners.len(), 300);
    assert_eq!(Client::connect(address)?.get("n")?.unwrap(), b"800");
    Ok(())
}

#[test]
fn marks_chosen_tokens_and_a_delayed_flush_outlive_a_kill() -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, mut client) = fixture.start(&[])?;
    let said =
        talk(&mut client, "ms a 1 E7 c|x|md a I E8|ms b 1 F3 T900|y|md b x E9|ma c N0 E10 c|")?;
    assert_eq!(said, "HD c7|HD|HD|HD|HD c10|");
    server.stop(Signal::KILL)?;
    let (server, mut client) = fixture.start(&[])?;
    let said = talk(&mut client, "mg a c v|mg b c f s|ma c C10 E11 c v|me a|flush_all 1|")?;
    let (before, after) = said.split_once(" la=").unwrap();
    assert_eq!(before, "VA 1 c8 X W|x|HD c9 f0 s0|VA 1 c11|1|ME a exp=-1");
    assert!(after.ends_with(" cas=8 fetch=yes cls=1 size=2|OK|"), "{after}");
    server.stop(Signal::KILL)?;
    let ((_server, mut client), start) = (fixture.start(&[])?, Instant::now());
    while client.get("a")?.is_some() {
        ensure!(start.elapsed() < PATIENCE, "the flush was forgotten");
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

#[test]
fn the_flags_of_memcached_1_6_45_create_by_appending_tell_the_size_and_spare_the_value()
-> Result<()> {
    let fixture = Fixture::new()?;
    let (_server, mut client) = fixture.start(&[])?;
    for (requests, replies) in [
        ("ms a 1 MA|x|ms a 2 MA N300 T9 F5 s|bc|mg a t f v|", "NS|HD s2|VA 2 t300 f5|bc|"),
        ("ms a 1 MP N9 F6 s E7|a|mg a t f v|", "HD s3|VA 3 t300 f5|abc|"),
        ("ms b 1 MP N0 C9|x|mg b t v|ms b 4 s|four|ms b 1 ME s|x|", "HD|VA 1 t-1|x|HD s4|NS|"),
        ("mg a v C7 s|mg a v C8|mg a v C7 T600 t|mg none v C7|", "HD s3|VA 3|abc|HD t600|EN|"),
    ] {
        converse(&mut client, requests, replies);
    }
    Ok(())
}

#[test]
fn a_unix_socket_is_private_and_replaces_only_a_dead_one() -> Result<()> {
    let (fixture, directory) = (Fixture::new()?, tempfile::tempdir()?);
    let path = directory.path().join("socket");
    let flags = ["--memcache", "127.0.0.1:0", "--memcache", path.to_str().unwrap()];
    for signal in [Signal::KILL, Signal::TERM] {
        let (server, mut client) = fixture.start(&flags)?;
        client.set("k", "v")?;
        let refusal = Fixture::new()?.start(&flags).err().expect("the socket is taken");
        assert!(refusal.to_string().contains("in use"), "{refusal}");
        let (mut socket, mut reply) = (UnixStream::connect(&path)?, String::new());
        socket.write_all(b"mg k v\r\nquit\r\n")?;
        socket.read_to_string(&mut reply)?;
        assert_eq!(
            (&*reply, path.metadata()?.permissions().mode() & 0o777),
            ("VA 1\r\nv\r\n", 0o700)
        );
        server.stop(signal)?;
        assert_eq!(path.exists(), signal == Signal::KILL);
    }
    std::fs::write(&path, "mine")?;
    assert!(fixture.start(&flags).is_err() && std::fs::read(&path)? == b"mine");
    Ok(())
}

#[test]
fn a_get_that_wins_a_stale_value_counts_once() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&[])?;
    let mut client = Client::connect(server.address())?;
    converse(&mut client, "ms k 1|v|md k I|", "HD|HD|");
    let before = metric(&server, "udepot_gets_total")?;
    converse(&mut client, "mg k|", "HD X W|");
    assert_eq!(metric(&server, "udepot_gets_total")? - before, 1.0);
    Ok(())
}
