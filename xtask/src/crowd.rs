//! `cargo xtask crowd`: the memory of `udepot-memcached -m 64` under its worst clients.

use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::client::{Client, set_request};
use crate::server::{PATIENCE, Server};
use crate::workspace;

const CLIENTS: usize = 50;
/// As many stalled clients as the default of `-c` has room for.
const STALLED_CLIENTS: usize = 1000;
const VALUE_BYTES: usize = 1 << 20;
const LARGE_KEYS: usize = 1000;
const LIMIT_MIB: f64 = 1.2 * 64.0;
/// More than the index of that memory holds.
const SMALL_KEYS: usize = 3_000_000;
const STOP_PATIENCE: Duration = Duration::from_secs(10);

fn value(key: usize) -> Vec<u8> {
    let mut value = vec![key as u8; VALUE_BYTES];
    value[..8].copy_from_slice(&key.to_le_bytes());
    value
}

/// Each client asks for `gets` values.
pub fn run(binary: &Path, gets: usize) -> Result<()> {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let directory = tempfile::tempdir_in(workspace::target()?)?;
    let server =
        Server::start_memcached(binary, &directory.path().join("items"), "2G", &["-m", "64"])?;
    let address = server.address();
    let weigh = |after: &str| -> Result<()> {
        let (started, mut bystander) = (Instant::now(), Client::connect(address)?);
        bystander.set("small", "v")?;
        ensure!(bystander.get("small")?.is_some(), "a bystander misses");
        let small = started.elapsed();
        bystander.set("large", value(7))?;
        ensure!(bystander.get("large")? == Some(value(7)), "a bystander's value differs");
        let (large, peak) =
            (started.elapsed() - small, server.peak_bytes()? as f64 / f64::from(1 << 20));
        println!(
            "{peak:.1} MiB at most after {after}; a bystander's set and get take {small:.1?}, and of 1 MiB {large:.1?}"
        );
        ensure!(peak < LIMIT_MIB, "that is over {LIMIT_MIB:.1} MiB");
        Ok(())
    };
    let key_of = |client: usize, turn: usize| (client * 20 + turn) % LARGE_KEYS;
    let requests = |client| {
        (0..gets).map(|turn| format!("get {}\r\n", key_of(client, turn))).collect::<String>()
    };

    together(address, |number, client| {
        (number..LARGE_KEYS)
            .step_by(CLIENTS)
            .try_for_each(|key| client.set(&key.to_string(), value(key)))
    })?;
    set_small(address, "warm", 50_000, 1000)?;
    set_small(address, "middling", 1, 6000)?;
    weigh("50 clients set 1 MiB values, and the read cache is filled")?;

    together(address, |number, client| {
        client.exchange(requests(number).as_bytes(), |client| {
            (0..gets).try_for_each(|turn| {
                ensure!(
                    client
                        .items()?
                        .pop()
                        .is_some_and(|item| item.value == value(key_of(number, turn))),
                    "a value differs"
                );
                Ok(())
            })
        })
    })?;
    weigh(&format!("each reads {gets} of them"))?;

    let stuck = stall(address, |number| requests(number).into_bytes())?;
    weigh("1,000 more never read theirs")?;
    drop(stuck);
    for (key, bytes) in [("warm1", "1,000"), ("middling0", "6,000")] {
        let _stuck = stall(address, |_| format!("get {key}\r\n").repeat(10_000).into_bytes())?;
        weigh(&format!("1,000 never read values of {bytes} bytes"))?;
    }
    let half = set_request("half", 0, &value(0))[..VALUE_BYTES / 2].to_vec();
    let _stuck = stall(address, |_| half.clone())?;
    weigh("1,000 send half of a value")?;
    set_small(address, "tiny", SMALL_KEYS, 1)?;
    weigh("the index has taken the read cache's memory")?;
    ensure!(Client::connect(address)?.stat("evictions")? > 0, "the index never filled its memory");

    let started = Instant::now();
    server.close()?;
    println!("SIGTERM, with those clients still stuck, gave status 0 in {:.1?}", started.elapsed());
    ensure!(started.elapsed() < STOP_PATIENCE, "that is over {STOP_PATIENCE:?}");
    Ok(())
}

fn together(
    address: SocketAddr,
    work: impl Fn(usize, &mut Client) -> Result<()> + Sync,
) -> Result<()> {
    std::thread::scope(|scope| {
        let work = &work;
        let start = |number| scope.spawn(move || work(number, &mut Client::connect(address)?));
        let threads: Vec<_> = (0..CLIENTS).map(start).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a client does not panic"))
    })
}

/// Clients that send what their sockets take of `requests`, and do nothing more. They come once the
/// server has closed the connections of the crowd before.
fn stall(address: SocketAddr, requests: impl Fn(usize) -> Vec<u8>) -> Result<Vec<Client>> {
    let (mut observer, started) = (Client::connect(address)?, Instant::now());
    while observer.stat("curr_connections")? > 1 {
        ensure!(
            started.elapsed() < PATIENCE,
            "the connections of clients that have gone stay open"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
    let start = |number| {
        let client = Client::connect(address)?;
        client.socket().set_nonblocking(true)?;
        _ = client.socket().write_all(&requests(number));
        Ok(client)
    };
    let clients = (0..STALLED_CLIENTS).map(start).collect();
    std::thread::sleep(Duration::from_secs(5));
    clients
}

fn set_small(address: SocketAddr, prefix: &str, count: usize, bytes: usize) -> Result<()> {
    let sets: Vec<u8> = (0..count)
        .flat_map(|key| set_request(&format!("{prefix}{key}"), 0, &vec![b'v'; bytes]))
        .collect();
    Client::connect(address)?
        .exchange(&sets, |client| (0..count).try_for_each(|_| client.expect("STORED")))
}
