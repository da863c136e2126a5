//! The listening socket, and the dealing of its connections to workers.

use std::convert::Infallible;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};

use crate::config::MAX_CONNECTIONS;
use crate::counters::{Counter, Counters};
use crate::memcached;
use crate::worker::Worker;

const BACKLOG: u32 = MAX_CONNECTIONS as u32;
/// Accepting fails when descriptors or memory run out, which trying again at once does not cure.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);

/// An address that is ours, but refuses connections until it is opened. One that is taken is so
/// found out before a store is created or recovered.
pub(crate) struct Reserved(TcpSocket);

impl Reserved {
    pub(crate) fn new(address: SocketAddr) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(Self(socket))
    }

    pub(crate) fn open(self) -> io::Result<Listener> {
        let socket = self.0.listen(BACKLOG)?;
        Ok(Listener { address: socket.local_addr()?, socket })
    }
}

pub(crate) struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listener {
    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Gives each new connection to the worker that has the fewest. May be cancelled.
    pub(crate) async fn deal(&self, workers: &[Worker], counters: &Counters) -> Infallible {
        loop {
            match self.socket.accept().await.and_then(|(socket, _)| socket.into_std()) {
                Ok(socket) => deal_one(socket, workers, counters),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
    }

    /// Deals the connections that the kernel has already accepted, since their clients may have
    /// sent requests, and closes the port.
    pub(crate) fn close(self, workers: &[Worker], counters: &Counters) {
        let Ok(socket) = self.socket.into_std() else { return };
        for socket in socket.incoming().take(BACKLOG as usize).map_while(Result::ok) {
            if socket.set_nonblocking(true).is_ok() {
                deal_one(socket, workers, counters);
            }
        }
    }
}

fn deal_one(mut socket: std::net::TcpStream, workers: &[Worker], counters: &Counters) {
    let has_room = counters.total(Counter::OpenConnections) < MAX_CONNECTIONS as u64;
    match workers.iter().min_by_key(|worker| worker.connections()) {
        Some(worker) if has_room => worker.adopt(socket),
        _ => {
            counters.of(0).add(Counter::RejectedConnections, 1);
            _ = socket.write_all(&memcached::rejection());
        }
    }
}

/// The usual soft limit, 1024, is below the connection limit.
pub(crate) fn raise_descriptor_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    if let Some(limit) = getrlimit(Resource::Nofile).current
        && limit <= MAX_CONNECTIONS as u64
    {
        tracing::warn!(limit, "too few open files for {MAX_CONNECTIONS} clients; see `ulimit -n`");
    }
}
