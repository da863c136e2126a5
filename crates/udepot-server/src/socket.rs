//! Sockets, over TCP or in the filesystem.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream, UnixListener};

use crate::counters::Tally;
use crate::fabric::Gateway;
use crate::stream::Stream;
use crate::{Config, Endpoint, Error, Service, Tls};

/// Accepting fails when descriptors or memory run out, which trying again at once does not cure.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);

/// A client whose machine has gone sends no FIN. These probes free its place after two minutes.
pub(crate) const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(60))
    .with_interval(Duration::from_secs(10))
    .with_retries(6);

/// TLS and HTTP/2 write only when the kernel reports room, which by default takes a third of the
/// socket's buffer. With this limit on unsent bytes, a slow reader's progress shows in time.
#[cfg(target_os = "linux")]
fn limit_unsent_bytes(socket: &Socket) -> io::Result<()> {
    socket.set_tcp_notsent_lowat(64 << 10)
}

/// Elsewhere the socket's whole buffer fills, so a slow reader may be cut off sooner when memory is short.
#[cfg(not(target_os = "linux"))]
fn limit_unsent_bytes(_: &Socket) -> io::Result<()> {
    Ok(())
}

/// How an endpoint's clients are reached.
#[derive(Clone)]
pub(crate) enum Transport {
    Tcp,
    Tls,
    Unix,
    Fabric(Arc<Gateway>),
    /// From another member of the cluster, with the peers' own TLS if they have that.
    Peer(Option<Box<Tls>>),
}

/// A client's socket, which does not block.
pub(crate) struct Accepted {
    pub(crate) socket: Socket,
    pub(crate) transport: Transport,
    pub(crate) service: Service,
}

impl Accepted {
    /// Joins it to this thread's runtime. Gives `None` if that fails, or the handshake does.
    pub(crate) async fn establish(self, tls: Option<&Tls>, tally: &Tally) -> Option<Stream> {
        let Self { socket, transport, service } = self;
        let has_tls = matches!(transport, Transport::Tls);
        let stream = match transport {
            Transport::Unix => tokio::net::UnixStream::from_std(socket.into()).map(Stream::Unix),
            _ => socket
                .set_tcp_nodelay(true)
                .and_then(|()| socket.set_tcp_keepalive(&KEEPALIVE))
                .and_then(|()| match has_tls || service == Service::Grpc {
                    true => limit_unsent_bytes(&socket),
                    false => Ok(()),
                })
                .and_then(|()| TcpStream::from_std(socket.into()))
                .map(Stream::Tcp),
        };
        match (
            stream
                .inspect_err(|error| tracing::warn!(%error, "cannot set up a connection"))
                .ok()?,
            tls,
            transport,
        ) {
            // In a box, its state adds nothing to the size of a plain connection.
            (Stream::Tcp(socket), Some(tls), Transport::Tls) => {
                Box::pin(tls.accept(service, socket)).await.map(Box::new).map(Stream::Tls)
            }
            (Stream::Tcp(socket), _, Transport::Peer(Some(tls))) => {
                Box::pin(tls.accept(service, socket)).await.map(Box::new).map(Stream::Tls)
            }
            (Stream::Tcp(socket), _, Transport::Fabric(gateway)) => {
                Box::pin(gateway.admit(socket, tally)).await.map(Box::new).map(Stream::Fabric)
            }
            (stream, ..) => Some(stream),
        }
    }
}

/// An endpoint that is ours, but refuses connections until it is opened. One that is taken is so
/// found out before a store is created or recovered.
pub(crate) struct Reserved {
    socket: Socket,
    name: Name,
    transport: Transport,
    pub(crate) service: Service,
}

pub(crate) struct Port {
    listener: Listener,
    /// The listener's, to accept from without the runtime.
    socket: Socket,
    name: Name,
    pub(crate) transport: Transport,
    pub(crate) service: Service,
}

enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

/// It removes its file, if it has one.
struct Name(Endpoint);

impl Drop for Name {
    fn drop(&mut self) {
        if let Endpoint::Unix { path, .. } = &self.0 {
            _ = fs::remove_file(path);
        }
    }
}

impl Reserved {
    pub(crate) fn new(listener: &crate::Listener, config: &Config) -> Result<Self, Error> {
        let crate::Listener { service, ref endpoint, is_plain } = *listener;
        let failed = |cause| Error::Listen { address: endpoint.clone(), cause };
        let transport = match endpoint {
            Endpoint::Tcp(_) if config.tls.is_some() && !is_plain => Transport::Tls,
            Endpoint::Tcp(_) => Transport::Tcp,
            Endpoint::Unix { .. } => Transport::Unix,
            Endpoint::Fabric { address, provider } if service == Service::Native => {
                let gateway = Gateway::new(*address, provider.as_deref(), &config.limits);
                Transport::Fabric(Arc::new(gateway.map_err(failed)?))
            }
            Endpoint::Fabric { .. } => {
                return Err(Error::settings("a fabric carries only the native protocol"));
            }
        };
        let (socket, bound) = bind(endpoint).map_err(failed)?;
        Ok(Self { socket, name: Name(bound), transport, service })
    }

    pub(crate) fn open(self, backlog: u16) -> Result<Port, Error> {
        let Self { socket, name, transport, service } = self;
        let listener = socket.listen(backlog.into()).and_then(|()| {
            let copy = socket.try_clone()?;
            match name.0 {
                Endpoint::Tcp(_) | Endpoint::Fabric { .. } => {
                    TcpListener::from_std(copy.into()).map(Listener::Tcp)
                }
                Endpoint::Unix { .. } => UnixListener::from_std(copy.into()).map(Listener::Unix),
            }
        });
        match listener {
            Ok(listener) => Ok(Port { listener, socket, name, transport, service }),
            Err(cause) => Err(Error::Listen { address: name.0.clone(), cause }),
        }
    }
}

impl Port {
    /// With the port that the system chose.
    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.name.0
    }

    pub(crate) fn describe(&self) -> crate::Listener {
        let (service, endpoint) = (self.service, self.endpoint().clone());
        crate::Listener { service, endpoint, is_plain: !matches!(self.transport, Transport::Tls) }
    }

    /// May be cancelled.
    pub(crate) async fn accept(&self) -> Accepted {
        loop {
            match self.try_accept().await {
                Ok(client) => return client,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
    }

    async fn try_accept(&self) -> io::Result<Accepted> {
        let socket = match &self.listener {
            Listener::Tcp(listener) => listener.accept().await?.0.into_std()?.into(),
            Listener::Unix(listener) => listener.accept().await?.0.into_std()?.into(),
        };
        Ok(Accepted { socket, transport: self.transport.clone(), service: self.service })
    }

    pub(crate) fn accept_now(&self) -> io::Result<Accepted> {
        let (socket, _) = self.socket.accept()?;
        socket.set_nonblocking(true)?;
        Ok(Accepted { socket, transport: self.transport.clone(), service: self.service })
    }
}

/// Whether the path is a socket that nobody listens on.
fn is_abandoned(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
        && UnixStream::connect(path)
            .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}

fn bind(endpoint: &Endpoint) -> io::Result<(Socket, Endpoint)> {
    let open = |domain| {
        let socket = Socket::new(domain, Type::STREAM, None)?;
        socket.set_nonblocking(true).map(|()| socket)
    };
    let mut bound = endpoint.clone();
    match &mut bound {
        Endpoint::Tcp(address) | Endpoint::Fabric { address, .. } => {
            let socket = open(Domain::for_address(*address))?;
            socket.set_reuse_address(true)?;
            if address.is_ipv6() {
                socket.set_only_v6(true)?;
            }
            socket.bind(&(*address).into())?;
            *address = socket.local_addr()?.as_socket().unwrap_or(*address);
            Ok((socket, bound))
        }
        Endpoint::Unix { path, mode } => {
            if is_abandoned(path) {
                fs::remove_file(&path)?;
            }
            let socket = open(Domain::UNIX)?;
            socket.bind(&SockAddr::unix(&path)?)?;
            fs::set_permissions(path, Permissions::from_mode(*mode))?;
            Ok((socket, bound))
        }
    }
}
