//! Making a connection, up to the server's welcome.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::{Semaphore, oneshot};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::{self, pki_types::ServerName};
use udepot_proto::command::{Answer, Code, Command, Reply, Request, Welcome};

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

pub(crate) struct Dialer {
    /// The address as it was given.
    pub(crate) label: Arc<str>,
    pub(crate) address: Address,
    pub(crate) tls: Option<(TlsConnector, ServerName<'static>)>,
    pub(crate) token: Bytes,
}

impl Dialer {
    /// Only after [`Error::Unreachable`] is another try likely to go otherwise.
    pub(super) async fn dial(&self, timeout: Duration) -> Result<(Wire, Welcome)> {
        let greeting = tokio::time::timeout(timeout.min(PATIENCE), self.greet()).await;
        let silent =
            || io::Error::new(ErrorKind::TimedOut, "it did not answer; is this its native port?");
        match greeting.unwrap_or_else(|_| Err(silent())) {
            Ok((wire, Ok(Reply::Welcome(welcome)))) => Ok((wire, welcome)),
            Ok((_, Ok(_))) => Err(Error::unexpected()),
            Ok((_, Err(fault))) if fault.code == Code::Overloaded => {
                Err(self.unreachable(io::Error::other(Error::of(fault))))
            }
            Ok((_, Err(fault))) => Err(Error::of(fault)),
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

    async fn greet(&self) -> io::Result<(Wire, Answer)> {
        let mut wire = Wire::new(self.connect().await?);
        wire.push(
            0,
            &Request { pool: Bytes::new(), command: Command::Hello { token: self.token.clone() } },
        );
        // A server that has refused and closed has said why.
        _ = poll_fn(|context| wire.poll_send(context)).await;
        let (_, answer) = poll_fn(|context| wire.poll_receive(context)).await?;
        Ok((wire, answer))
    }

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
