//! Counts the allocations of a server in this process. It has an executable of its own, so that no
//! other test allocates meanwhile.

use std::alloc::System;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use udepot_server::{Config, Endpoint, Listener, Ready, Service};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const GETS: usize = 4000;

fn connect(ready: &Ready, service: Service) -> TcpStream {
    let listener = ready.listeners.iter().find(|listener| listener.service == service).unwrap();
    let Endpoint::Tcp(address) = listener.endpoint else { unreachable!() };
    TcpStream::connect(address).unwrap()
}

/// The allocations for `GETS` requests, which are sent `depth` at a time.
fn count(mut socket: TcpStream, request: &[u8], reply_bytes: usize, depth: usize) -> usize {
    let (requests, mut replies) = (request.repeat(depth), vec![0; reply_bytes * depth]);
    let mut exchange = |gets| {
        let region = Region::new(ALLOCATOR);
        for _ in 0..gets / depth {
            socket.write_all(&requests).unwrap();
            socket.read_exact(&mut replies).unwrap();
            assert!(replies.chunks(reply_bytes).all(|reply| reply == &replies[..reply_bytes]));
        }
        region.change().allocations + region.change().reallocations
    };
    exchange(GETS / 10);
    exchange(GETS)
}

/// How many allocations the store's timers make in a second.
fn idle_rate() -> f64 {
    let (region, start) = (Region::new(ALLOCATOR), Instant::now());
    std::thread::sleep(Duration::from_millis(500));
    (region.change().allocations + region.change().reallocations) as f64
        / start.elapsed().as_secs_f64()
}

fn check(ready: &Ready) {
    let idle_rate = idle_rate();
    for bytes in [1000, 5000] {
        let mut socket = connect(ready, Service::Memcached);
        write!(socket, "set k 0 0 {bytes}\r\n{}\r\n", "v".repeat(bytes)).unwrap();
        socket.read_exact(&mut [0; "STORED\r\n".len()]).unwrap();
        let binary = [&[0x80, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1][..], &[0; 12], b"k"].concat();
        let native = [&[0xd7, 1, 0x10, 0, 6][..], &[0; 12], &[1, 0, 0, 0], b"k"].concat();
        for (service, request, framing) in [
            (Service::Memcached, &b"get k\r\n"[..], "VALUE k 0 1000\r\n\r\nEND\r\n".len()),
            (Service::Memcached, b"mg k v\r\n", "VA 1000\r\n\r\n".len()),
            (Service::Memcached, &binary, 28),
            (Service::Native, &native, 45),
        ] {
            for depth in [1, 16] {
                let start = Instant::now();
                let allocations = count(connect(ready, service), request, bytes + framing, depth);
                let allocations = allocations
                    .saturating_sub((idle_rate * start.elapsed().as_secs_f64()) as usize);
                assert!(allocations < GETS / 50, "{allocations} for {request:?}, {bytes}, {depth}");
            }
        }
    }
}

#[tokio::test]
async fn a_get_allocates_nothing() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (mut config, endpoint) = (Config::default(), Endpoint::Tcp(([127, 0, 0, 1], 0).into()));
    (config.data, config.size_bytes) = (vec![directory.path().join("store")], Some(64 << 20));
    config.listeners = [Service::Memcached, Service::Native]
        .map(|one| Listener::new(one, endpoint.clone()))
        .into();
    config.threads = NonZeroUsize::new(1);
    let (announce, ready) = tokio::sync::oneshot::channel();
    let stop = async {
        let ready = ready.await.unwrap();
        tokio::task::spawn_blocking(move || check(&ready)).await.unwrap();
    };
    udepot_server::serve_and_announce(config, |ready| drop(announce.send(ready)), stop)
        .await
        .unwrap();
}
