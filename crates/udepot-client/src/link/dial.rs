//! Making a connection, up to the server's welcome.

use std::future::{poll_fn, ready};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{FuturesUnordered, StreamExt};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::{Semaphore, oneshot};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::{self, pki_types::ServerName};
use udepot_proto::command::{Answer, Command, Placed, Reply, Request, ShardCommand, Welcome};

use super::identity::Identity;
use super::wire::{Socket, Wire};
use crate::server::Address;
use crate::{Error, Result};

/// These probes find out within a minute, between calls, that a server's machine has gone.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(30))
    .with_interval(Duration::from_secs(10))
    .with_retries(3);

/// One try takes no longer, whatever the time-out.
const PATIENCE: Duration = Duration::from_secs(5);

/// How long a member that has answered waits for a better one to answer too.
const GRACE: Duration = Duration::from_millis(250);

/// Connects to one server, or to a member of one replicated group.
pub(crate) struct Dialer {
    /// The addresses as they were given.
    pub(crate) label: Arc<str>,
    pub(crate) members: Vec<Endpoint>,
    pub(crate) token: Bytes,
    pub(crate) reads_locally: bool,
    /// Only a sharded client checks its stores.
    pub(crate) identity: Option<Arc<Identity>>,
}

pub(crate) struct Endpoint {
    pub(crate) address: Address,
    pub(crate) tls: Option<(TlsConnector, ServerName<'static>)>,
}

pub(super) struct Connection {
    pub(super) wire: Wire,
    pub(super) welcome: Welcome,
    /// Its place among the dialer's members.
    pub(super) member: usize,
    /// The store's placement, if the dialer has an identity to check.
    pub(super) placed: Option<Placed>,
}

impl Dialer {
    /// Tries all members but `avoided` at once. Only after [`Error::Unreachable`] is another try likely
    /// to go otherwise.
    pub(super) async fn dial(
        &self,
        timeout: Duration,
        avoided: Option<usize>,
    ) -> Result<Connection> {
        let members = (0..self.members.len()).filter(|&member| Some(member) != avoided);
        let mut tries: FuturesUnordered<_> =
            members.map(|member| self.dial_member(member, timeout)).collect();
        let mut failure = None;
        let first = loop {
            match tries.next().await {
                Some(Ok(connection)) => break connection,
                Some(Err(error)) => {
                    failure = failure.filter(|old: &Error| !old.is_outage()).or(Some(error))
                }
                None => return Err(failure.expect("a member was tried")),
            }
        };
        if self.prefers(&first) {
            return Ok(first);
        }
        let mut better = tries.filter_map(|one| ready(one.ok().filter(|one| self.prefers(one))));
        Ok(tokio::time::timeout(GRACE, better.next()).await.ok().flatten().unwrap_or(first))
    }

    fn prefers(&self, connection: &Connection) -> bool {
        if self.reads_locally { connection.member == 0 } else { !connection.welcome.is_follower }
    }

    async fn dial_member(&self, member: usize, timeout: Duration) -> Result<Connection> {
        let greeting = tokio::time::timeout(timeout.min(PATIENCE), self.greet(member)).await;
        let silent =
            || io::Error::new(ErrorKind::TimedOut, "it did not answer; is this its native port?");
        match greeting.unwrap_or_else(|_| Err(silent())) {
            Ok(Err(error @ (Error::Overloaded { .. } | Error::Unavailable { .. }))) => {
                Err(self.unreachable(io::Error::other(error)))
            }
            Ok(greeted) => greeted,
            Err(cause) if cause.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()) => {
                Err(Error::Unauthenticated {
                    message: format!("TLS with {} has failed: {cause}", self.label),
                })
            }
            Err(cause) if cause.kind() == ErrorKind::InvalidData => {
                Err(Error::Protocol { message: format!("{}: {cause}", self.label) })
            }
            Err(cause) if cause.kind() == ErrorKind::Unsupported => {
                Err(Error::invalid(format!("{}: {cause}", self.label)))
            }
            Err(cause) => Err(self.unreachable(cause)),
        }
    }

    pub(super) fn unreachable(&self, cause: impl Into<Arc<io::Error>>) -> Error {
        Error::Unreachable { server: self.label.clone(), cause: cause.into() }
    }

    /// The inner error is the server's refusal.
    async fn greet(&self, member: usize) -> io::Result<Result<Connection>> {
        let mut wire = Wire::new(self.members[member].connect().await?);
        let welcome =
            match exchange(&mut wire, Command::Hello { token: self.token.clone() }).await? {
                Ok(Reply::Welcome(welcome)) => welcome,
                other => return Ok(Err(refusal(other))),
            };
        if self.reads_locally
            && let Err(fault) = exchange(&mut wire, Command::LocalReads(true)).await?
        {
            return Ok(Err(Error::of(fault)));
        }
        let mut placed = None;
        if self.identity.is_some() {
            placed =
                match exchange(&mut wire, Command::Shard(ShardCommand::Placement.into())).await? {
                    Ok(Reply::Placed(placed)) => Some(*placed),
                    other => return Ok(Err(refusal(other))),
                };
        }
        Ok(Ok(Connection { wire, welcome, member, placed }))
    }
}

async fn exchange(wire: &mut Wire, command: Command) -> io::Result<Answer> {
    wire.push(0, &Request { pool: Bytes::new(), command });
    // A server that has refused and closed has said why.
    _ = poll_fn(|context| wire.poll_send(context)).await;
    Ok(poll_fn(|context| wire.poll_receive(context)).await?.1)
}

fn refusal(answer: Answer) -> Error {
    answer.map_or_else(Error::of, |_| Error::unexpected())
}

impl Endpoint {
    async fn connect(&self) -> io::Result<Box<dyn Socket>> {
        let socket = match &self.address {
            Address::Unix(path) => return Ok(Box::new(UnixStream::connect(path).await?)),
            #[cfg(feature = "fabric")]
            Address::Fabric { host, port } => {
                return Ok(Box::new(
                    udepot_fabric::connect(connect_tcp(host, *port).await?).await?,
                ));
            }
            #[cfg(not(feature = "fabric"))]
            Address::Fabric { .. } => {
                let cause = "this build lacks the `fabric` feature";
                return Err(io::Error::new(ErrorKind::Unsupported, cause));
            }
            Address::Tcp { host, port, .. } => connect_tcp(host, *port).await?,
        };
        Ok(match &self.tls {
            Some((connector, name)) => Box::new(connector.connect(name.clone(), socket).await?),
            None => Box::new(socket),
        })
    }
}

async fn connect_tcp(host: &str, port: u16) -> io::Result<TcpStream> {
    let socket = TcpStream::connect(&*resolve(host, port).await?).await?;
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
    Ok(socket)
}

/// Looks a host up on a thread of its own. Tokio's lookup would panic if it could not start one.
async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    static LOOKUPS: Semaphore = Semaphore::const_new(64);
    if let Ok(ip) = host.parse::<IpAddr>() {
        return Ok(vec![(ip, port).into()]);
    }
    let permit = LOOKUPS.acquire().await.map_err(io::Error::other)?;
    let ((report, found), name) = (oneshot::channel(), (host.to_owned(), port));
    let look_up = move || drop((report.send(name.to_socket_addrs()), permit));
    std::thread::Builder::new().name("udepot-lookup".into()).spawn(look_up).map_err(|cause| {
        io::Error::new(cause.kind(), format!("cannot start a thread to look up {host}: {cause}"))
    })?;
    Ok(found.await.map_err(io::Error::other)??.collect())
}
