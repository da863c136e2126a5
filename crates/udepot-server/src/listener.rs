//! The dealing of new connections to workers.

use std::convert::Infallible;
use std::io::Write;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::counters::{Counter, Counters};
use crate::socket::{Accepted, Port, Transport};
use crate::worker::Worker;
use crate::{Service, memcached, native};

/// Gives each new connection to the worker that has the fewest. May be cancelled.
pub(crate) async fn deal(
    port: &Port,
    workers: &[Worker],
    counters: &Counters,
    limit: usize,
) -> Infallible {
    loop {
        deal_one(port.accept().await, workers, counters, limit);
    }
}

/// Deals the connections that the kernel has already accepted, since their clients may have sent
/// requests, and closes the port.
pub(crate) fn close(port: Port, workers: &[Worker], counters: &Counters, limit: usize) {
    let waiting = std::iter::from_fn(|| port.accept_now().ok()).take(limit);
    waiting.for_each(|client| deal_one(client, workers, counters, limit));
}

pub(crate) fn deal_one(
    mut client: Accepted,
    workers: &[Worker],
    counters: &Counters,
    limit: usize,
) {
    let has_room = counters.total(Counter::OpenConnections) < limit as u64;
    match workers.iter().min_by_key(|worker| worker.connections()) {
        Some(worker) if has_room => worker.adopt(client),
        _ => {
            counters.of(0).add(Counter::RejectedConnections, 1);
            match (&client.transport, client.service) {
                (Transport::Tls | Transport::Peer(_), _) | (_, Service::Grpc | Service::Admin) => {}
                (Transport::Fabric(gateway), _) => {
                    _ = client.socket.write_all(&gateway.rejection())
                }
                (_, Service::Memcached) => _ = client.socket.write_all(&memcached::rejection()),
                (_, Service::Native) => _ = client.socket.write_all(&native::rejection()),
            }
        }
    }
}

/// The usual soft limit, 1024, is below the connection limit.
pub(crate) fn raise_descriptor_limit(connections: usize) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raise = |current| setrlimit(Resource::Nofile, Rlimit { current, maximum });
    // macOS reports no hard limit, and may still refuse more than its `OPEN_MAX`.
    _ = raise(maximum).or_else(|_| raise(current.map(|limit| limit.max(10_240))));
    if let Some(limit) = getrlimit(Resource::Nofile).current
        && limit <= connections as u64
    {
        tracing::warn!(limit, "too few open files for {connections} clients; see `ulimit -n`");
    }
}
