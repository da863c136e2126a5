//! Authentication and TLS.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use anyhow::Result;
use socket2::SockRef;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use xtask::client::{Client, set_request};
use xtask::server::Signal;

use crate::fixture::{Fixture, Identity, MIB, converse, fails, native, noise, packet, stat};
use crate::frames::{frame, sized};

const NO: &str = "CLIENT_ERROR unauthenticated|";

#[test]
fn a_text_client_does_nothing_until_it_has_authenticated() -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, mut client) =
        fixture.start_memcached(&["-Y", &fixture.write("users", "a:1\r\nb:2\r\n")?, "-A"])?;
    converse(&mut client, "set x 0 0 3|b 2|set k 0 0 1|v|", "STORED|STORED|");

    let mut stranger = Client::connect(server.address())?;
    let oversized = String::from_utf8(set_request("k", 0, &[b'x'; 2 * MIB]))?;
    converse(
        &mut stranger,
        &format!("get k|mg k v|md k|flush_all|stats|shutdown|add x 0 0 3|a 1|{oversized}"),
        &NO.repeat(8),
    );
    converse(
        &mut stranger,
        "set x 0 0 3|a 2|get k|",
        &format!("CLIENT_ERROR authentication failure|{NO}"),
    );
    converse(&mut stranger, "set x 0 0 1|a|", "CLIENT_ERROR bad authentication token format|");
    let mut binary = Client::connect(server.address())?;
    binary.send([&[0x80, 0x08][..], &[0; 22], b"\r\n"].concat())?;
    binary.expect(NO.trim_end_matches('|'))?;

    converse(&mut client, "get k x|", "VALUE k 0 1|v|END|");
    assert_eq!((stat(&mut client, "auth_cmds")?, stat(&mut client, "auth_errors")?), (2, 1));
    Ok(())
}

#[test]
fn a_binary_client_authenticates_by_sasl_plain_or_is_disconnected() -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, mut stranger) =
        fixture.start_memcached(&["-S", "-Y", &fixture.write("users", "a:1\n")?])?;
    let log_in =
        |client: &Client, message: &[u8]| packet(client, 0x21, [b"", b"PLAIN", message]).unwrap();
    assert_eq!(packet(&stranger, 0x20, [b""; 3])?, (0, "PLAIN".into()));
    for wrong in [&b"\0a\x002"[..], b"a\x001", b"\0a\x001\0", b""] {
        assert_eq!(log_in(&stranger, wrong), (0x20, "Auth failure.".into()));
    }
    assert_eq!(packet(&stranger, 0x01, [&[0; 8], b"k", b"v"])?.0, 0x20);
    assert_eq!(stranger.rest()?, b"");

    let client = Client::connect(server.address())?;
    assert_eq!(log_in(&client, b"\0a\x001"), (0, "Authenticated".into()));
    assert_eq!(packet(&client, 0x02, [&[0; 8], b"k", &[1; 100_000]])?.0, 0);
    Ok(())
}

fn connect_tls(
    address: SocketAddr,
    server: &Identity,
    own: Option<&Identity>,
) -> Result<StreamOwned<ClientConnection, TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add(server.cert.der().clone())?;
    #[allow(deprecated)]
    let builder = ClientConfig::builder().with_root_certificates(roots);
    let config = match own {
        Some(own) => builder.with_client_auth_cert(
            vec![own.cert.der().clone()],
            PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into()),
        )?,
        None => builder.with_no_client_auth(),
    };
    let socket = Client::connect(address)?.socket().try_clone()?;
    Ok(StreamOwned::new(ClientConnection::new(Arc::new(config), "localhost".try_into()?)?, socket))
}

/// All that the server says to `requests`.
fn over_tls(
    address: SocketAddr,
    server: &Identity,
    own: Option<&Identity>,
    requests: &[u8],
) -> Result<Vec<u8>> {
    let mut stream = connect_tls(address, server, own)?;
    stream.write_all(&[requests, b"quit\r\n"].concat())?;
    let mut replies = Vec::new();
    stream.read_to_end(&mut replies)?;
    Ok(replies)
}

#[test]
fn tls_carries_long_replies_and_takes_new_certificates_when_asked() -> Result<()> {
    let fixture = Fixture::new()?;
    let (first, path) = fixture.identity("server.pem")?;
    let (server, mut plain) =
        fixture.start_memcached(&["-Z", &format!("-ossl_chain_cert={path},ssl_key={path}")])?;
    plain.send("version\r\n")?;
    assert!(!plain.rest().unwrap_or_default().starts_with(b"VERSION"));

    let value = noise(1, MIB);
    let replies = over_tls(
        server.address(),
        &first,
        None,
        &[set_request("k", 0, &value), "get k\r\n".repeat(20).into()].concat(),
    )?;
    let item = [b"VALUE k 0 1048576\r\n", &value[..], b"\r\nEND\r\n"].concat();
    assert!(replies == [b"STORED\r\n", &item.repeat(20)[..]].concat());

    fixture.write("server.pem", "")?;
    assert!(over_tls(server.address(), &first, None, b"refresh_certs\r\n")?.starts_with(b"Error"));
    let (second, _) = fixture.identity("server.pem")?;
    assert_eq!(over_tls(server.address(), &first, None, b"refresh_certs\r\n")?, b"OK\r\n");
    assert_eq!(over_tls(server.address(), &second, None, b"mn\r\n")?, b"MN\r\n");
    Ok(())
}

#[test]
fn a_client_certificate_is_asked_for_or_demanded() -> Result<()> {
    let fixture = Fixture::new()?;
    let [(ours, path), (known, authority), (unknown, _)] =
        ["server", "known", "unknown"].map(|name| fixture.identity(name).unwrap());
    for (mode, expected) in [(1, [true, false, true]), (2, [true, false, false])] {
        let options =
            format!("ssl_chain_cert={path},ssl_ca_cert={authority},ssl_verify_mode={mode}");
        let (server, _) = fixture.start_memcached(&["-Z", "-o", &options])?;
        let is_served = |own| {
            over_tls(server.address(), &ours, own, b"mn\r\n").is_ok_and(|reply| reply == b"MN\r\n")
        };
        assert_eq!([Some(&known), Some(&unknown), None].map(is_served), expected);
    }
    let mismatch = fixture.start_memcached(&[
        "-Z",
        "-o",
        &format!("ssl_chain_cert={path},ssl_key={authority}"),
    ]);
    assert!(mismatch.err().unwrap().to_string().contains("does not go with"));
    Ok(())
}

#[test]
fn every_listener_has_tls_demands_certificates_and_takes_new_ones_on_sighup() -> Result<()> {
    let fixture = Fixture::new()?;
    let [(first, path), (known, own), (_, unknown)] =
        ["server", "known", "unknown"].map(|name| fixture.identity(name).unwrap());
    let old = fixture.write("old", &first.cert.pem())?;
    let mut server = fixture.serve(&["--tls-cert", &path, "--tls-client-ca", &own])?;
    let builder = native(&server).tls_server_name("localhost");
    let connect = |trusted: &str, own: &str| {
        builder.clone().tls_authorities(trusted).tls_identity(own, own).connect_blocking()
    };
    let client = connect(&old, &own)?;
    let value = noise(1, 5 * MIB);
    client.put("large", &value)?;
    fails!(connect(&old, &unknown), Unauthenticated { .. });
    fails!(connect(&unknown, &own), Unauthenticated { .. });
    fails!(builder.clone().tls_authorities(&old).connect_blocking(), Unauthenticated { .. });
    fails!(native(&server).connect_blocking(), Protocol { .. });

    // HTTP/2 answers the preface with its settings, and what follows with GOAWAY.
    let preface = [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &[0; 9]].concat();
    for (service, request, place, expected) in [
        ("memcached", &b"mn\r\n"[..], 0, &b"MN"[..]),
        ("admin", b"GET /live HTTP/1.0\r\n\r\n", 9, b"200"),
        ("grpc", &preface, 3, &[4]),
    ] {
        let ask = |own| over_tls(server.address_of(service), &first, own, request);
        assert!(ask(Some(&known))?[place..].starts_with(expected), "{service}");
        assert!(ask(None).is_err(), "{service}");
    }

    fixture.write("server", "")?;
    server.signal(Signal::HUP)?;
    server.await_line("the certificates stay as they were")?;
    connect(&old, &own)?;
    fixture.identity("server")?;
    server.signal(Signal::HUP)?;
    server.await_line("reloaded the certificates")?;
    fails!(connect(&old, &own), Unauthenticated { .. });
    connect(&path, &own)?;
    assert!(*client.get("large")?.unwrap() == value);
    Ok(())
}

/// The pool can spare nothing, so each get starts only once rustls has let go of the reply before.
#[test]
fn gets_over_tls_go_on_when_a_slow_reader_has_taken_the_last_reply() -> Result<()> {
    const GETS: usize = 400;
    const VALUE_BYTES: usize = 40_000;
    let fixture = Fixture::new()?;
    let (identity, path) = fixture.identity("server")?;
    let server = fixture.serve(&[
        "--tls-cert",
        &path,
        "--memcache",
        "notls:127.0.0.1:0",
        "--connection-memory",
        "256K",
        "--threads",
        "1",
    ])?;
    Client::connect(server.address())?.set("k", noise(0, VALUE_BYTES))?;
    let mut stream = connect_tls(server.address_of("native"), &identity, None)?;
    SockRef::from(&stream.sock).set_recv_buffer_size(128 << 10)?;
    stream.write_all(&frame(0x10, 0, &[&sized(b"k")]).repeat(GETS))?;
    std::thread::sleep(std::time::Duration::from_millis(200));
    let mut reply = vec![0; 45 + VALUE_BYTES];
    for _ in 0..GETS {
        stream.read_exact(&mut reply)?;
        assert!(reply[45..] == noise(0, VALUE_BYTES));
    }
    Ok(())
}
