//! Streams on libfabric itself. `UDEPOT_TEST_FABRIC` is `PROVIDER:IP`, as `cargo xtask fabric` sets it.
//! The `shm` provider needs two processes, so only the server's tests run on that.

use std::io::Write;
use std::net::IpAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::endpoint::Window;
use crate::handshake::{await_connection, start_connecting};
use crate::layout::{INBOUND, OUTBOUND};
use crate::link::{Operation, Transport};
use crate::{Provider, Stream, accept, await_greeting, connect};

/// Unlike `eprintln!`, this is not captured by the test harness.
fn not_tested(what: &str) {
    let notice = format!("NOT TESTED: {what}, for which there is `cargo xtask fabric`\n");
    std::io::stderr().write_all(notice.as_bytes()).unwrap();
}

fn fabric() -> Option<(Provider, IpAddr)> {
    let Ok(text) = std::env::var("UDEPOT_TEST_FABRIC") else {
        not_tested("streams on libfabric");
        return None;
    };
    let (provider, ip) = text.split_once(':').unwrap();
    Some((provider.parse().unwrap(), ip.parse().unwrap()))
}

async fn sockets(ip: IpAddr) -> [TcpStream; 2] {
    let listener = TcpListener::bind((ip, 0)).await.unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let sockets = [listener.accept().await.unwrap().0, client];
    sockets.iter().for_each(|socket| socket.set_nodelay(true).unwrap());
    sockets
}

/// The server's stream, and the client's.
async fn pair((provider, ip): (Provider, IpAddr)) -> (Stream, Stream) {
    let [mut server, client] = sockets(ip).await;
    let server = async {
        await_greeting(&mut server).await?;
        accept(server, Some(provider)).await
    };
    tokio::try_join!(server, connect(client)).unwrap()
}

async fn patiently<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("it hangs")
}

#[tokio::test]
async fn writes_of_any_length_come_back_whole_after_any_pause_and_then_the_stream_ends() {
    let Some(fabric) = fabric() else { return };
    let (mut server, mut client) = pair(fabric).await;
    let lengths = [1, 4000, 5000, 16_368, 16_369, 16_384, 100_000, 1, 3_000_001, 1];
    let echo = tokio::spawn(async move {
        for len in lengths {
            let mut bytes = vec![0; len];
            server.read_exact(&mut bytes).await.unwrap();
            server.write_all(&bytes).await.unwrap();
            server.flush().await.unwrap();
        }
        server.shutdown().await.unwrap();
    });
    patiently(async move {
        for len in lengths {
            let (mut bytes, mut back) = (vec![0; len], vec![0; len]);
            fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
            // The server has gone to sleep by then.
            tokio::time::sleep(Duration::from_millis(5)).await;
            client.write_all(&bytes).await.unwrap();
            client.read_exact(&mut back).await.unwrap();
            assert!(back == bytes, "{len}");
        }
        assert_eq!(client.read(&mut [0]).await.unwrap(), 0);
    })
    .await;
    patiently(echo).await.unwrap();
}

#[tokio::test]
async fn a_write_to_a_peer_that_has_gone_fails() {
    let Some(fabric) = fabric() else { return };
    for is_server_left in [true, false] {
        let (server, client) = pair(fabric).await;
        let (mut left, mut gone) = if is_server_left { (server, client) } else { (client, server) };
        let leave = tokio::spawn(async move { gone.read_exact(&mut [0; 20_000]).await.unwrap() });
        assert!(patiently(left.write_all(&vec![0; 4 << 20])).await.is_err());
        leave.await.unwrap();
    }
}

#[tokio::test]
async fn bytes_on_the_control_socket_end_the_connection() {
    let Some(fabric) = fabric() else { return };
    let (mut server, mut client) = pair(fabric).await;
    client.waiter.control.write_all(&[0; 1000]).await.unwrap();
    assert!(patiently(server.read(&mut [0])).await.is_err());
}

/// A request that nobody has taken must not keep its socket when the handshake ends.
#[tokio::test]
async fn a_client_that_leaves_its_handshake_is_rejected_on_the_fabric_too() {
    let Some((provider, ip)) = fabric() else { return };
    let [server, mut client] = sockets(ip).await;
    let leave = async move {
        client.read_exact(&mut [0; 18]).await.unwrap();
        let (secret, port) =
            (client.read_u128_le().await.unwrap(), client.read_u16_le().await.unwrap());
        let mut link = start_connecting(provider, (ip, port).into(), secret).unwrap();
        // The server still waits for the rings, while the request reaches it.
        let early =
            tokio::time::timeout(Duration::from_millis(200), await_connection(&mut link.transport));
        assert!(early.await.is_err());
        drop(client);
        await_connection(&mut link.transport).await
    };
    let (accepted, connected) =
        patiently(async { tokio::join!(accept(server, Some(provider)), leave) }).await;
    assert!(accepted.is_err());
    assert_eq!(connected.unwrap_err().kind(), std::io::ErrorKind::ConnectionRefused);
}

/// The client is given the true address and key of a ring, which it could otherwise only guess.
#[tokio::test]
async fn a_client_reaches_neither_the_server_nor_another_client_by_rma() {
    let Some(fabric) = fabric() else { return };
    for is_read in [true, false] {
        // The verbs provider caches registrations, and gives those every right. A client that guesses
        // the key then reaches the server's buffers of its own connection, which hold only its own data.
        for victim in usize::from(fabric.0 == Provider::Verbs)..3 {
            let ((mut server, mut client), mut others) = (pair(fabric).await, pair(fabric).await);
            let target =
                [&mut server, &mut others.0, &mut others.1].into_iter().nth(victim).unwrap();
            target.link.transport.memory_mut().write(OUTBOUND.start, b"secret");
            let windows: [Window; 2] = target.link.transport.own_windows();
            let endpoint = &mut client.link.transport;
            endpoint.windows = windows;
            endpoint.memory_mut().write(OUTBOUND.start, b"forged");
            let (operation, ring) = if is_read {
                (Operation::Read(0), INBOUND)
            } else {
                (Operation::Write(0), OUTBOUND)
            };
            let mut outcome = endpoint
                .post(operation, ring.start..ring.start + 6)
                .map(|is_posted| assert!(is_posted));
            let mut completed = Vec::new();
            patiently(async {
                while outcome.is_ok() && completed.is_empty() {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                    outcome = server.link.reap().and_then(|()| endpoint.reap(&mut completed));
                }
            })
            .await;
            assert!(outcome.is_err(), "{operation:?} of {victim} has succeeded");
            for stream in [&server, &client, &others.0, &others.1] {
                assert_eq!(
                    stream.link.transport.memory().bytes(INBOUND.start..INBOUND.start + 6),
                    [0; 6]
                );
            }
        }
    }
}

#[tokio::test]
async fn the_servers_port_admits_only_the_client_that_has_the_secret() {
    let Some((provider, ip)) = fabric() else {
        return;
    };
    let [server, mut client] = sockets(ip).await;
    let intrude = async {
        client.read_exact(&mut [0; 18]).await.unwrap();
        let (secret, port) =
            (client.read_u128_le().await.unwrap(), client.read_u16_le().await.unwrap());
        client.write_all(&[0; 32]).await.unwrap();
        let mut stranger = start_connecting(provider, (ip, port).into(), secret ^ 1).unwrap();
        assert!(await_connection(&mut stranger.transport).await.is_err());
        let mut owner = start_connecting(provider, (ip, port).into(), secret).unwrap();
        await_connection(&mut owner.transport).await.unwrap();
        owner
    };
    let (accepted, _owner) =
        patiently(async { tokio::join!(accept(server, Some(provider)), intrude) }).await;
    accepted.unwrap();
}

#[tokio::test]
async fn shared_memory_within_one_process_is_refused() {
    if fabric().is_none() || Provider::choose(Some(Provider::Shm), [127, 0, 0, 1].into()).is_err() {
        return not_tested("the shm provider");
    }
    let [mut server, client] = sockets([127, 0, 0, 1].into()).await;
    let server = async {
        await_greeting(&mut server).await?;
        accept(server, Some(Provider::Shm)).await
    };
    let (accepted, connected) = patiently(async { tokio::join!(server, connect(client)) }).await;
    assert!(accepted.is_err() && connected.err().unwrap().to_string().contains("another process"));
}
