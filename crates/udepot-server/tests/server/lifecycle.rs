//! Starting, failing to start, and stopping.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use anyhow::Result;
use udepot_core::Store;
use udepot_server::{Config, Endpoint, Listener, Ready, Service};
use xtask::client::Client;
use xtask::server::{Server, Signal};

use crate::fixture::{Fixture, MIB, binary, noise, stat};

#[test]
fn version() -> Result<()> {
    let output = Command::new(binary()).arg("--version").output()?;
    assert_eq!(output.stdout, format!("udepot-server {}\n", env!("CARGO_PKG_VERSION")).as_bytes());
    Ok(())
}

#[tokio::test]
async fn a_server_in_a_program_announces_the_port_that_the_system_chose() -> Result<()> {
    let (fixture, mut config) = (Fixture::new()?, Config::default());
    (config.data, config.size_bytes) = (vec![fixture.data()], Some(64 << 20));
    config.listeners = vec![Listener::new(Service::Native, Endpoint::Tcp("127.0.0.1:0".parse()?))];
    let (announce, announced) = tokio::sync::oneshot::channel::<Ready>();
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let serve =
        udepot_server::serve_and_announce(config, |ready| _ = announce.send(ready), async {
            _ = stopped.await
        });
    let visit = async move {
        let (_stop, address) = (stop, announced.await?.listeners[0].endpoint.to_string());
        anyhow::Ok(udepot_client::Client::connect(address).await?.get("k").await?)
    };
    let (served, value) = tokio::join!(serve, visit);
    assert!(value?.is_none());
    Ok(served?)
}

#[test]
fn the_size_is_the_whole_file_and_counts_only_at_first() -> Result<()> {
    let fixture = Fixture::new()?;
    for size in ["128M", "64M", "256M"] {
        let log = Server::start(binary(), &fixture.data(), &["--size", size])?.close()?;
        assert_eq!(log.contains("`udepot grow"), size == "256M", "{log}");
        assert_eq!(fs::metadata(fixture.data())?.len(), 128 << 20);
    }
    Ok(())
}

#[test]
fn the_default_size_is_one_gibibyte() -> Result<()> {
    let fixture = Fixture::new()?;
    let _server = Server::start(binary(), &fixture.data(), &[])?;
    assert_eq!(fs::metadata(fixture.data())?.len(), 1 << 30);
    Ok(())
}

#[test]
fn the_log_names_the_back_end_before_the_address() -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, mut client) = fixture.start(&["--io", "blocking"])?;
    assert_eq!(client.stats()?["udepot_backend"], "blocking");
    let address = server.address().to_string();
    let log = server.stop(Signal::TERM)?.log;
    let (before, _) = log.split_once(&address).unwrap();
    assert!(before.contains("backend=blocking") && !log.contains('\x1b'), "{log}");
    Ok(())
}

#[test]
fn a_signal_saves_all_that_was_received() -> Result<()> {
    for signal in [Signal::TERM, Signal::INT] {
        let fixture = Fixture::new()?;
        let (server, _idle) = fixture.start(&["--durability", "buffer"])?;
        let mut client = Client::connect(server.address())?;
        client.send((0..500).map(|n| format!("set k{n} 0 0 1\r\nx\r\n")).collect::<String>())?;
        let exit = server.stop(signal)?;
        exit.check()?;
        assert!(!exit.log.contains("did not finish"), "{}", exit.log);
        assert_eq!(client.rest()?, "STORED\r\n".repeat(500).as_bytes());
        assert_eq!(stat(&mut fixture.start(&[])?.1, "curr_items")?, 500);
    }
    Ok(())
}

#[test]
fn stuck_clients_do_not_hold_up_a_stop() -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, mut not_reading) = fixture.start(&[])?;
    not_reading.set("big", noise(0, MIB))?;
    not_reading.send("get big\r\n".repeat(500))?;
    let mut not_writing = Client::connect(server.address())?;
    not_writing.send("set k 0 0 100\r\nhalf")?;
    let exit = server.stop(Signal::TERM)?;
    assert!(exit.log.contains("did not finish"), "{}", exit.log);
    exit.check()
}

#[test]
fn a_file_that_is_no_store_is_refused_in_the_engines_words() -> Result<()> {
    let fixture = Fixture::new()?;
    fs::write(fixture.data(), noise(0, MIB))?;
    let message = Store::builder(fixture.data()).open_or_create().err().unwrap().to_string();
    let log = fixture.refusal(&[], 1)?;
    assert!(log.contains(&message), "{log}");
    assert!(fs::read(fixture.data())? == noise(0, MIB));
    Ok(())
}

#[test]
fn a_store_has_one_server() -> Result<()> {
    let fixture = Fixture::new()?;
    let (_server, mut client) = fixture.start(&[])?;
    assert!(fixture.refusal(&[], 1)?.contains("test.udepot"));
    client.set("k", "v")
}

#[test]
fn a_taken_port_or_a_bad_flag_creates_no_store() -> Result<()> {
    let fixture = Fixture::new()?;
    let taken = TcpListener::bind("127.0.0.1:0")?;
    let address = taken.local_addr()?.to_string();
    let log = fixture.refusal(&["--memcache", &address], 1)?;
    assert!(log.contains(&format!("cannot listen on {address}")), "{log}");
    for flags in [["--size", "lots"], ["--threads", "0"], ["--io", "x"], ["--memcache", "11211"]] {
        assert!(fixture.refusal(&flags, 2)?.contains(flags[0]));
    }
    assert!(!fixture.data().exists());
    Ok(())
}
