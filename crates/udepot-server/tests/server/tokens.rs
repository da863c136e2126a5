//! Tokens: the same rights in every protocol.

use anyhow::Result;
use tonic::{Code, Request};
use tonic_health::pb::health_check_response::ServingStatus;
use udepot_client::{
    Batch, BlockingClient, Condition, Error, Expiry, PluginOptions, PoolOptions, PutOptions,
};
use udepot_grpc::v1::store_client::StoreClient;
use udepot_grpc::v1::{BackupRequest, ClearRequest};
use xtask::client::Client;
use xtask::server::{Server, Signal};

use crate::fixture::{Fixture, converse, encode_packet, fails, native, packet, page, read_packet};
use crate::grpc::{channel, get, health, put, refusal};
use crate::plugins::APPEND;

const FILE: &str = "\u{feff}# Saved on Windows.\r
[root]\r\ntoken = 'root-secret'\r\nadmin = ['*']\r\n\r
[reader]\r\ntoken = 'reader-secret'\r\nread = '*'\r
[writer]\r\ntoken = 'writer-secret'\r\nwrite = ['']\r
[owner]\r\ntoken = 'owner-secret'\r\nadmin = ['p']\r\n";

fn start() -> Result<(Fixture, Server)> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&["--tokens", &fixture.write("tokens", FILE)?])?;
    let root = log_in(&server, "root")?;
    root.put_with("k", "v", PutOptions::new().stale(true))?;
    root.create_pool("p", PoolOptions::new())?.put("k", "v")?;
    Ok((fixture, server))
}

fn log_in(server: &Server, name: &str) -> udepot_client::Result<BlockingClient> {
    native(server).token(format!("{name}-secret\n")).connect_blocking()
}

/// Whether the calls are allowed, which must be so of all or none.
fn allowed<const N: usize>(results: [Option<Error>; N]) -> bool {
    let verdicts = results.map(|error| !matches!(error, Some(Error::Forbidden { .. })));
    assert!(verdicts == [verdicts[0]; N], "{verdicts:?}");
    verdicts[0]
}

#[test]
fn each_call_takes_its_right_on_its_pool() -> Result<()> {
    let (_fixture, server) = start()?;
    fails!(native(&server).connect_blocking(), Unauthenticated { .. });
    fails!(log_in(&server, "nobody"), Unauthenticated { .. });
    let mut hasty = Client::connect(server.address_of("native"))?;
    let get = [&[0xd7, 1, 0x10, 0, 6][..], &[0; 12], &[1, 0, 0, 0, b'k']].concat();
    hasty.send(get.repeat(2))?;
    assert!(hasty.rest()?.ends_with(b"this server asks for a token"));

    for (name, pool, expected, pools) in [
        ("reader", "p", "r", 2),
        ("writer", "", "rw", 1),
        ("writer", "p", "", 1),
        ("owner", "", "", 1),
        ("owner", "p", "rwa", 1),
        ("root", "", "rwa*", 2),
    ] {
        let client = log_in(&server, name)?.pool(pool)?;
        let reads = allowed([
            client.get("k").err(),
            client.reader("k").err(),
            client.pool_info().err(),
            client.plugins().err(),
            client.keys("").find_map(Result::err),
            client.entries("").find_map(Result::err),
        ]);
        let writes = allowed([
            client.put("x", "v").err(),
            client.put("x", vec![0; 2 << 20]).err(),
            client.touch("x", Expiry::Never).err(),
            client.put_range("x", 0, "v", Condition::Always).err(),
            client.apply(Batch::new().delete("x")).err(),
            client.invoke("x", "").err(),
            client.invoke_put("x", "", "").err(),
            client.delete("x").err(),
        ]);
        let manages = allowed([
            client.create_pool(pool, PoolOptions::new()).err(),
            client.set_quota(None).err(),
            client.clear_at(Expiry::Never).err(),
            client.clear().err(),
            client.attach_plugin("append", APPEND, PluginOptions::new()).err(),
            client.attach_native_plugin("native", PluginOptions::new()).err(),
            client.detach_plugin("append").err(),
        ]);
        let owns = allowed([
            client.backup().find_map(Result::err),
            client.grow(0).err(),
            client.drop_pool("other").err(),
        ]);
        let found: String = "rwa*"
            .chars()
            .zip([reads, writes, manages, owns])
            .filter_map(|(letter, has)| has.then_some(letter))
            .collect();
        assert_eq!((&*found, client.pools()?.len()), (expected, pools), "{name} on {pool:?}");
    }
    let log = server.close()?;
    assert!(log.contains("may be guessed") && !log.contains("-secret"), "{log}");
    Ok(())
}

#[test]
fn the_memcached_port_and_the_metrics_ask_for_the_same_tokens() -> Result<()> {
    const NO: &str = "CLIENT_ERROR the token lacks the right|";
    let (_fixture, server) = start()?;
    let mut text = Client::connect(server.address())?;
    converse(&mut text, "get k|stats|", &"CLIENT_ERROR unauthenticated|".repeat(2));
    converse(&mut text, "set x 0 0 14|a owner-secret|", "CLIENT_ERROR authentication failure|");
    converse(&mut text, "set x 0 0 15|a reader-secret|mg k v|", "STORED|VA 1 X|v|");
    let writes = "set k 0 0 1|w|append k 0 0 1|w|delete k|incr k 1|touch k 1|gat 1 k|mg k T1|mg n N1|md k I|ma k|";
    converse(&mut text, writes, &NO.repeat(10));
    converse(&mut text, "set x 0 0 1 noreply|w|get x|", "END|");

    let mut text = Client::connect(server.address())?;
    converse(
        &mut text,
        "set x 0 0 15|a writer-secret|mg k|set n 0 0 1|w|",
        "STORED|HD X W|STORED|",
    );
    converse(
        &mut text,
        "flush_all|stats reset|stats detail on|shutdown|refresh_certs|",
        &NO.repeat(5),
    );
    let binary = Client::connect(server.address())?;
    assert_eq!(packet(&binary, 0x21, [b"", b"PLAIN", b"\0a\0wrong"])?.0, 0x20);
    assert_eq!(packet(&binary, 0x21, [b"", b"PLAIN", b"\0a\0reader-secret"])?.0, 0);
    assert_eq!(packet(&binary, 0x00, [b"", b"n", b""])?, (0, "\0\0\0\0w".into()));
    assert_eq!(
        [packet(&binary, 0x04, [b"", b"n", b""])?.0, packet(&binary, 0x08, [b""; 3])?.0],
        [0x20; 2]
    );

    let status = |path, token| page(&server, path, token).unwrap().0;
    assert_eq!(
        [
            status("/metrics", ""),
            status("/metrics", "wrong"),
            status("/metrics", "owner-secret"),
            status("/ready", "")
        ],
        [401, 401, 200, 200]
    );
    Ok(())
}

#[tokio::test]
async fn grpc_asks_for_them_too() -> Result<()> {
    fn with<T>(token: &str, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.metadata_mut().insert("authorization", format!("bearer {token}").parse().unwrap());
        request
    }
    let (_fixture, server) = start()?;
    let mut store = StoreClient::new(channel(&server).await?);
    assert_eq!(store.get(with("reader-secret", get("k"))).await?.get_ref().value, "v");
    refusal(store.get(get("k")).await, Code::Unauthenticated, "unauthenticated");
    refusal(store.get(with("reader", get("k"))).await, Code::Unauthenticated, "unauthenticated");
    refusal(
        store.put(with("reader-secret", put("k", ""))).await,
        Code::PermissionDenied,
        "forbidden",
    );
    refusal(
        store.clear(with("writer-secret", ClearRequest::default())).await,
        Code::PermissionDenied,
        "forbidden",
    );
    refusal(
        store.backup(with("owner-secret", BackupRequest {})).await,
        Code::PermissionDenied,
        "forbidden",
    );
    assert_eq!(health(&server).await?, ServingStatus::Serving);
    Ok(())
}

#[test]
fn sighup_withdraws_a_token_from_connections_and_streams_that_are_open() -> Result<()> {
    let (fixture, mut server) = start()?;
    let (writer, reader) = (log_in(&server, "writer")?, log_in(&server, "reader")?);
    let (open, mut text) = (reader.reader("k")?.unwrap(), Client::connect(server.address())?);
    converse(&mut text, "set x 0 0 15|a writer-secret|", "STORED|");
    fixture.write("tokens", "[broken")?;
    server.signal(Signal::HUP)?;
    server.await_line("the tokens stay as they were")?;
    writer.put("k", "w")?;

    fixture.write(
        "tokens",
        "[reader]\ntoken = 'reader-secret'\nread = ['p']\n[new]\ntoken = 'new-secret'",
    )?;
    server.signal(Signal::HUP)?;
    server.await_line("reloaded the tokens")?;
    fails!(writer.get("k"), Unauthenticated { .. });
    fails!(open.read_range(..), Forbidden { .. });
    converse(&mut text, "get k|", "CLIENT_ERROR unauthenticated|");
    assert!(reader.pool("p")?.get("k")?.is_some() && log_in(&server, "new")?.pools()?.is_empty());
    Ok(())
}

#[test]
fn a_second_login_changes_no_right_of_the_requests_before_it() -> Result<()> {
    let (_fixture, server) = start()?;
    let mut client = Client::connect(server.address())?;
    assert_eq!(packet(&client, 0x21, [b"", b"PLAIN", b"\0a\0writer-secret"])?.0, 0);
    let quiet_set = |value| encode_packet(0x11, [&[0; 8], b"k", value]);
    let login = encode_packet(0x21, [b"", b"PLAIN", b"\0a\0reader-secret"]);
    client.send([quiet_set(b"before"), login, quiet_set(b"after")].concat())?;
    assert_eq!([read_packet(&client)?.0, read_packet(&client)?.0], [0, 0x20]);
    assert_eq!(packet(&client, 0x00, [b"", b"k", b""])?.1, "\0\0\0\0before");
    Ok(())
}
