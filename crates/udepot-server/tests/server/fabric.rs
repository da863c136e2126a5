//! What is particular to `--fabric`. `cargo xtask fabric` runs these, and the client's other tests,
//! over libfabric.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use udepot_client::{BlockingClient, Client};
use xtask::server::{PATIENCE, Server, Signal};

use crate::fixture::{
    Fixture, MIB, eventually, fabric, fails, metric, native, native_address, noise, not_tested,
};

/// Runs `check` on a server with a fabric, if there is one to use.
fn on_fabric(flags: &[&str], check: impl FnOnce(Server) -> Result<()>) -> Result<()> {
    if fabric().is_none() {
        return not_tested("--fabric, which `cargo xtask fabric` tests");
    }
    let fixture = Fixture::new()?;
    check(fixture.serve(flags)?)
}

fn refusal<T>(result: udepot_client::Result<T>) -> String {
    format!("{:#}", anyhow::Error::from(result.err().expect("it is refused")))
}

#[test]
fn beyond_loopback_a_fabric_needs_insecure_and_a_client_never_drops_tls_for_it() -> Result<()> {
    let fixture = Fixture::new()?;
    let (_, pem) = fixture.identity("pem")?;
    let log = fixture
        .refusal(&["--fabric", "0.0.0.0:0", "--tls-cert", &pem, "--tls-client-ca", &pem], 1)?;
    assert!(
        log.contains("a fabric has no TLS, so give --insecure") && !fixture.data().exists(),
        "{log}"
    );
    let client = Client::builder("fabric://127.0.0.1:1").tls_authorities(pem);
    assert!(refusal(client.connect_blocking()).contains("has no TLS"));
    Ok(())
}

#[test]
fn a_client_at_the_wrong_port_is_told_so() -> Result<()> {
    on_fabric(&[], |server| {
        let without_scheme = native_address(&server).replace("fabric://", "");
        assert!(refusal(BlockingClient::connect(without_scheme)).contains("give it as fabric://"));
        let plain = format!("fabric://{}", server.address_of("native"));
        assert!(refusal(BlockingClient::connect(plain)).contains("not the fabric port"));
        Ok(())
    })
}

#[test]
fn the_limits_on_connections_and_on_their_memory_hold() -> Result<()> {
    for (flags, most, cause) in [
        (["--max-connections", "3"], 3, "too many connections"),
        (["--connection-memory", "9M"], 9, "--connection-memory"),
    ] {
        on_fabric(&flags, |server| {
            let connect = || native(&server).connect_blocking();
            let mut clients = (0..most).map(|_| connect()).collect::<Result<Vec<_>, _>>()?;
            assert!(refusal(connect()).contains(cause), "{cause}");
            clients.pop();
            eventually("room for a client", || Ok(connect().is_ok()))
        })?;
    }
    Ok(())
}

#[test]
fn a_silent_client_is_disconnected_and_connects_again() -> Result<()> {
    on_fabric(&["--idle-timeout", "500ms"], |server| {
        let client = native(&server).connect_blocking()?;
        let snapshot = client.snapshot()?;
        eventually("the snapshot to end", || Ok(metric(&server, "udepot_snapshots")? == 0.0))?;
        fails!(snapshot.get("k"), Interrupted { .. });
        assert!(client.get("k")?.is_none());
        Ok(())
    })
}

/// The client of the next test, which runs it in a process of its own.
#[tokio::test]
#[ignore = "another test runs it"]
async fn doomed_client() -> Result<()> {
    let Ok(address) = std::env::var("UDEPOT_TEST_SERVER") else { return Ok(()) };
    let (client, value) = (Client::connect(address).await?, noise(0, MIB));
    let _snapshot = client.snapshot().await?;
    client.put("k", &value).await?;
    println!("\nunder way");
    let load = async {
        loop {
            _ = tokio::join!(client.put("k", &value), join_all((0..8).map(|_| client.get("k"))));
        }
    };
    Ok(tokio::time::timeout(PATIENCE, load).await?)
}

#[test]
fn a_client_that_vanishes_at_any_point_frees_what_it_held() -> Result<()> {
    on_fabric(&["--threads", "1", "--durability", "buffer"], |server| {
        let neighbour = native(&server).connect_blocking()?;
        // The worker opens its ring for sockets at its first request.
        neighbour.put("neighbour", "v")?;
        let descriptors = server.descriptors()?;
        for delay_ms in [0, 7, 30] {
            let mut client = Command::new(std::env::current_exe()?)
                .args(["--ignored", "--nocapture", "--exact", "fabric::doomed_client"])
                .env("UDEPOT_TEST_SERVER", native_address(&server))
                .stdout(Stdio::piped())
                .spawn()?;
            let mut lines = BufReader::new(client.stdout.take().unwrap()).lines();
            assert!(lines.any(|line| line.unwrap() == "under way"));
            // The delay only picks a moment.
            std::thread::sleep(Duration::from_millis(delay_ms));
            client.kill()?;
            client.wait()?;
        }
        // This one leaves in the middle of its handshake.
        let mut hasty = TcpStream::connect(native_address(&server).replace("fabric://", ""))?;
        std::io::Write::write_all(&mut hasty, b"uDepot fabric v1")?;
        hasty.peek(&mut [0])?;
        drop(hasty);
        eventually("the snapshots to end", || Ok(metric(&server, "udepot_snapshots")? == 0.0))?;
        eventually("the descriptors to close", || Ok(server.descriptors()? <= descriptors))?;
        assert!(*neighbour.get("k")?.unwrap() == noise(0, MIB));
        Ok(())
    })
}

/// Loading libfabric can install handlers that would end the process at once.
#[test]
fn a_stop_closes_the_store_and_its_clients_in_good_order() -> Result<()> {
    for signal in [Signal::TERM, Signal::INT] {
        on_fabric(&[], |server| {
            let client = native(&server).wait_for_server(false).connect_blocking()?;
            client.put("k", "v")?;
            let exit = server.stop(signal)?;
            exit.check()?;
            assert!(
                exit.log.contains("closed the store") && !exit.log.contains("did not finish"),
                "{}",
                exit.log
            );
            fails!(client.get("k"), Unreachable { .. });
            Ok(())
        })?;
    }
    Ok(())
}
