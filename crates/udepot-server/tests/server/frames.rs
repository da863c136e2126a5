//! The native protocol in bytes, as `docs/protocol.md` has them, with no use of the codec.

use std::io::{Read, Write};

use anyhow::Result;
use xtask::client::Client;
use xtask::server::Server;

use crate::fixture::{Fixture, MIB, metric, native, noise};

const FAULT: u8 = 0xff;
pub(crate) const NO_OPTIONS: [u8; 31] = [0; 31];

fn header(kind: u8, bytes: u32, id: u64) -> Vec<u8> {
    [&[0xd7, 1, kind, 0][..], &bytes.to_le_bytes(), &id.to_le_bytes()].concat()
}

/// On the default pool.
pub(crate) fn frame(kind: u8, id: u64, fields: &[&[u8]]) -> Vec<u8> {
    let body = [&[0], &fields.concat()[..]].concat();
    [header(kind, body.len() as u32, id), body].concat()
}

pub(crate) fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
}

fn connect(server: &Server) -> Result<Client> {
    Client::connect(server.address_of("native"))
}

/// Its id, its kind and its body.
fn reply(client: &Client) -> Result<(u64, u8, Vec<u8>)> {
    let mut header = [0; 16];
    client.socket().read_exact(&mut header)?;
    let mut body = vec![0; u32::from_le_bytes(header[4..8].try_into()?) as usize];
    client.socket().read_exact(&mut body)?;
    assert_eq!([header[0], header[1], header[3]], [0xd7, 1, 0]);
    Ok((u64::from_le_bytes(header[8..].try_into()?), header[2], body))
}

#[track_caller]
fn expect_fault(client: &Client, id: u64, code: u8, words: &str) {
    let (found, kind, body) = reply(client).unwrap();
    let message = String::from_utf8_lossy(&body[17..]);
    assert!(
        (found, kind, body[0]) == (id, FAULT, code) && message.contains(words),
        "{found} {kind} {} {message}",
        body[0]
    );
}

#[test]
fn requests_may_come_in_any_pieces_and_are_answered_as_they_finish() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&[])?;
    let mut client = connect(&server)?;
    for byte in frame(0x01, 9, &[&sized(b"")]) {
        client.send([byte])?;
    }
    let (id, kind, welcome) = reply(&client)?;
    assert_eq!((id, kind, &welcome[..4], welcome[12]), (9, 0x82, &1024u32.to_le_bytes()[..], 1));

    // The put waits for the device, and the ping does not.
    client.send(
        [frame(0x11, 1, &[&sized(b"k"), &NO_OPTIONS, b"value"]), frame(0x02, 2, &[])].concat(),
    )?;
    assert_eq!(reply(&client)?, (2, 0x80, vec![]));
    let (id, kind, version) = reply(&client)?;
    assert_eq!((id, kind), (1, 0x84));
    client.send(frame(0x10, u64::MAX, &[&sized(b"k")]))?;
    assert_eq!(
        reply(&client)?,
        (u64::MAX, 0x83, [&5u64.to_le_bytes(), &version[..], &[0; 13], b"value"].concat())
    );

    let puts =
        (0..500u64).flat_map(|id| frame(0x11, id, &[&sized(b"k"), &NO_OPTIONS, &id.to_le_bytes()]));
    client.send(puts.collect::<Vec<_>>())?;
    client.socket().shutdown(std::net::Shutdown::Write)?;
    assert_eq!(client.rest()?.len(), 500 * 24);
    assert_eq!(*native(&server).connect_blocking()?.get("k")?.unwrap(), 499u64.to_le_bytes());
    Ok(())
}

#[test]
fn a_bad_body_spoils_one_request_and_a_bad_header_ends_the_connection() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&[])?;
    let (mut client, most) = (connect(&server)?, u32::MAX.to_le_bytes());
    for (request, code, words) in [
        (frame(0x7f, 1, &[]), 2, "no call 0x7f"),
        (header(0x10, 0, 1), 1, "pool is cut short"),
        (frame(0x10, 1, &[&most]), 1, "key is cut short"),
        (frame(0x10, 1, &[&sized(b"k"), b"?"]), 1, "goes on"),
        (frame(0x12, 1, &[&sized(b"k"), &[9; 9]]), 1, "condition"),
        (frame(0x15, 1, &[&most]), 1, "action is cut short"),
        (frame(0x15, 1, &[&most, &[[2].as_slice(), &[0; 13]].concat().repeat(30_000)]), 6, "batch"),
        (frame(0x10, 1, &[&sized(&[0; 70_000])]), 6, "key has 70000 bytes"),
        ([header(0x21, 2, 1), vec![1, 0xff]].concat(), 5, "UTF-8"),
        (frame(0x37, 1, &[&[0; 8]]), 14, "not open"),
        (frame(0x01, 1, &[&sized(b"")]), 5, "first"),
    ] {
        client.send(request)?;
        expect_fault(&client, 1, code, words);
    }
    for (request, id, code, words) in [
        (header(0x11, u32::MAX, 7), 7, 6, "the limit is 4194304"),
        ([&[0xd7, 2][..], &[0; 14]].concat(), 0, 2, "version 2"),
        (b"get k\r\n".to_vec(), 0, 1, "not uDepot's native protocol"),
    ] {
        let mut client = connect(&server)?;
        client.send(request)?;
        expect_fault(&client, id, code, words);
        assert_eq!(client.rest()?, b"");
    }
    Ok(())
}

#[test]
fn a_writer_with_a_gap_stores_nothing() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&[])?;
    let (mut client, stream) = (connect(&server)?, [1; 8]);
    client.send(frame(0x32, 0, &[&stream, &sized(b"k"), &NO_OPTIONS]))?;
    assert_eq!(reply(&client)?.1, 0x80);
    client.send(frame(0x33, 1, &[&stream, &1u64.to_le_bytes(), b"late"]))?;
    expect_fault(&client, 1, 14, "0 bytes so far");
    client.send(frame(0x34, 2, &[&stream, &[0; 8]]))?;
    expect_fault(&client, 2, 14, "not open");
    assert!(native(&server).connect_blocking()?.get("k")?.is_none());
    Ok(())
}

#[test]
fn requests_past_the_window_are_refused_and_each_is_answered_once() -> Result<()> {
    const COUNT: u64 = 20_000;
    let fixture = Fixture::new()?;
    let server = fixture.serve(&[])?;
    let client = connect(&server)?;
    let puts: Vec<_> = (0..COUNT)
        .flat_map(|id| frame(0x11, id, &[&sized(&id.to_le_bytes()), &NO_OPTIONS]))
        .collect();
    let mut replies = std::thread::scope(|scope| {
        scope.spawn(|| client.socket().write_all(&puts).unwrap());
        (0..COUNT).map(|_| reply(&client)).collect::<Result<Vec<_>>>()
    })?;
    replies.sort();
    assert!(replies.iter().map(|reply| reply.0).eq(0..COUNT));
    let (stored, refused): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.1 == 0x84);
    assert!(
        stored.len() >= 1024 && !refused.is_empty() && refused.iter().all(|reply| reply.2[0] == 13)
    );
    assert_eq!(metric(&server, "udepot_keys")?, stored.len() as f64);
    Ok(())
}

#[test]
fn clients_that_stop_reading_or_sending_hold_up_nobody() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&[
        "--connection-memory",
        "16M",
        "--threads",
        "1",
        "--max-connections",
        "13",
    ])?;
    let (client, value) = (native(&server).connect_blocking()?, noise(0, MIB));
    client.put("k", &value)?;
    let stall =
        |request: &[u8]| connect(&server).and_then(|mut slow| slow.send(request).map(|()| slow));
    let deaf = frame(0x10, 0, &[&sized(b"k")]).repeat(1000);
    let _slow: Vec<_> = [&deaf[..], &header(0x11, 4 << 20, 0)]
        .repeat(6)
        .into_iter()
        .map(stall)
        .collect::<Result<_>>()?;
    expect_fault(&connect(&server)?, 0, 13, "too many connections");
    while metric(&server, "udepot_slow_disconnections_total")? < 4.0 {
        client.put("other", &value)?;
        assert!(*client.get("k")?.unwrap() == value);
    }
    Ok(())
}

#[test]
fn a_large_put_is_not_overtaken() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&[])?;
    let (mut client, other) = (connect(&server)?, native(&server).connect_blocking()?);
    let put = |id, value: &[u8]| frame(0x11, id, &[&sized(b"k"), &NO_OPTIONS, value]);
    for (later, left) in
        [(put(2, b"small"), Some(5)), (frame(0x12, 2, &[&sized(b"k"), &[0; 9]]), None)]
    {
        client.send([put(1, &noise(0, 2 * MIB)), later].concat())?;
        assert!(reply(&client)?.1 != FAULT && reply(&client)?.1 != FAULT);
        assert_eq!(other.get("k")?.map(|value| value.len()), left);
    }
    Ok(())
}

#[test]
fn an_unused_writer_gives_up_its_space_to_a_client_that_lacks_it() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&["--threads", "2"])?;
    let [hoarder, other] = [(); 2].map(|()| native(&server).connect_blocking().unwrap());
    let mut writer = hoarder.writer("hoard", Default::default())?;
    (0..60).try_for_each(|_| writer.append(noise(0, MIB)))?;
    let mut refusals = 0;
    for key in 0..70u8 {
        while other.put([key], noise(1, MIB)).is_err() {
            refusals += 1;
            assert!(refusals < 600, "the space never comes back");
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    }
    assert!(refusals > 0 && writer.finish().is_err());
    Ok(())
}
