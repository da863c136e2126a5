//! From a TCP connection to a connection over libfabric.
//!
//! ```text
//! client                                      server
//!   MAGIC                               ->
//!                                       <-    MAGIC, OFFER, the provider, a secret, a port
//!   the address and key of each ring    ->
//!   connects through libfabric, with the secret
//!                                       <-    MAGIC, READY
//! ```
//!
//! The server may send a refusal in place of either of its messages. Neither side ever reaches out to
//! an address that the other has named: the client connects to the host of its control socket, and the
//! names in shared memory follow from the secret.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::endpoint::{Endpoint, Route, Window};
use crate::libfabric::{self, Connector, Event, EventQueue, Fabric, Info, Peers, Place};
use crate::link::Link;
use crate::{Provider, Role, Stream};

/// The last character is the version of this crate's protocol. A native client's first frame is no
/// shorter, so a server can tell such a client that it has the wrong port.
const MAGIC: &[u8; 16] = b"uDepot fabric v1";
const OFFER: u8 = 1;
const READY: u8 = 2;
const REFUSAL: u8 = 3;
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// It admits one client to the server's port in libfabric.
type Secret = u128;

/// What a server sends to a client that it will not serve.
pub fn refusal(cause: &str) -> Vec<u8> {
    let cause = &cause.as_bytes()[..cause.len().min(u16::MAX.into())];
    [MAGIC, &[REFUSAL][..], &(cause.len() as u16).to_le_bytes(), cause].concat()
}

/// Reads what a client sends first. [`ErrorKind::InvalidData`] means that it is not a fabric's client.
pub async fn await_greeting(control: &mut TcpStream) -> io::Result<()> {
    let mut magic = [0; MAGIC.len()];
    control.read_exact(&mut magic).await?;
    let cause = "it is not the fabric port of a uDepot of this version";
    (magic == *MAGIC).then_some(()).ok_or_else(|| io::Error::new(ErrorKind::InvalidData, cause))
}

/// Serves a client that has [greeted](await_greeting). The caller must limit the time.
pub async fn accept(mut control: TcpStream, wanted: Option<Provider>) -> io::Result<Stream> {
    match accept_endpoint(&mut control, wanted).await {
        Ok((link, names)) => {
            control.write_all(&[&MAGIC[..], &[READY]].concat()).await?;
            Stream::new(link, control, names)
        }
        Err(error) => {
            // The client may have gone, which is then the error.
            _ = control.write_all(&refusal(&error.to_string())).await;
            Err(error)
        }
    }
}

type Opened = (Link<Endpoint>, Option<SharedMemoryNames>);

async fn accept_endpoint(control: &mut TcpStream, wanted: Option<Provider>) -> io::Result<Opened> {
    let local = control.local_addr()?.ip().to_canonical();
    let provider = wanted.map_or_else(|| Provider::choose(None, local), Ok)?;
    let mut secret = [0; size_of::<Secret>()];
    getrandom::fill(&mut secret)?;
    if provider == Provider::Shm {
        // The secret only names the regions, and tells the client which process has the other.
        secret[..4].copy_from_slice(&std::process::id().to_le_bytes());
        let (mut link, names) = open_shared_memory(Role::Server, Secret::from_le_bytes(secret))?;
        link.transport.windows = offer(control, provider, secret, 0).await?;
        return Ok((link, Some(names)));
    }
    let info = Info::find(provider, Place::Listening(local))?;
    let fabric = Fabric::open(&info)?;
    let events = fabric.event_queue()?;
    let listener = fabric.listen(&info, &events)?;
    let (port, mut connector) = (listener.port()?, Connector::new(events, Some(listener)));
    let windows = offer(control, provider, secret, port).await?;
    let request = loop {
        match next_event_unless_gone(&mut connector.events, control).await? {
            // Some providers pad the data.
            Event::Request(request, data) if data.starts_with(&secret) => break request,
            Event::Request(request, _) => connector.reject(&request),
            Event::Connected => {}
        }
    };
    connector.choose(&request);
    let endpoint = Endpoint::open(Role::Server, fabric, Route::Connector(connector), request)?;
    let mut link = Link::new(Role::Server, endpoint)?;
    link.transport.windows = windows;
    link.transport.raw.accept()?;
    let Peers::Connected(connector) = &mut link.transport.peers else { unreachable!("it has one") };
    while let Event::Request(request, _) =
        next_event_unless_gone(&mut connector.events, control).await?
    {
        connector.reject(&request);
    }
    connector.stop_listening();
    Ok((link, None))
}

/// Makes the offer, and returns the client's outbound and inbound rings.
async fn offer(
    control: &mut TcpStream,
    provider: Provider,
    secret: [u8; 16],
    port: u16,
) -> io::Result<[Window; 2]> {
    let number = Provider::ALL.iter().position(|&one| one == provider).expect("it is listed") as u8;
    control
        .write_all(&[&MAGIC[..], &[OFFER, number], &secret, &port.to_le_bytes()].concat())
        .await?;
    let mut windows = [Window::default(); 2];
    for window in &mut windows {
        *window =
            Window { address: control.read_u64_le().await?, key: control.read_u64_le().await? };
    }
    Ok(windows)
}

/// A client sends nothing while it connects, so anything on the control socket means its end.
async fn next_event_unless_gone(events: &mut EventQueue, control: &TcpStream) -> io::Result<Event> {
    loop {
        if let Some(event) = events.next()? {
            return Ok(event);
        }
        if tokio::time::timeout(POLL_INTERVAL, control.peek(&mut [0])).await.is_ok() {
            return Err(io::Error::new(ErrorKind::ConnectionAborted, "the client has gone"));
        }
    }
}

/// Turns a TCP connection to a server's fabric port into a stream. The caller must limit the time.
///
/// [`ErrorKind::Unsupported`] means that this host lacks libfabric or the server's provider, and
/// [`ErrorKind::InvalidData`] that the port is not a fabric's.
pub async fn connect(mut control: TcpStream) -> io::Result<Stream> {
    load_in_background().await?;
    control.write_all(MAGIC).await?;
    expect(&mut control, OFFER).await?;
    let provider = Provider::ALL.get(usize::from(control.read_u8().await?)).copied();
    let provider = provider.ok_or_else(|| {
        io::Error::new(ErrorKind::Unsupported, "the server's provider is unknown")
    })?;
    let (secret, port) = (control.read_u128_le().await?, control.read_u16_le().await?);
    let server = control.peer_addr()?.ip().to_canonical();
    let (mut link, names) = match provider {
        // Whoever shares memory with this process can write all of it.
        Provider::Shm if !server.is_loopback() => {
            return Err(io::Error::new(
                ErrorKind::InvalidData,
                "a remote server offers shared memory",
            ));
        }
        // Within a process both endpoints use one mapping, which the first to close takes away.
        Provider::Shm if secret as u32 == std::process::id() => {
            let cause = "libfabric's shm provider needs the server to be another process";
            return Err(io::Error::new(ErrorKind::Unsupported, cause));
        }
        Provider::Shm => {
            let (link, names) = open_shared_memory(Role::Client, secret)?;
            (link, Some(names))
        }
        Provider::Verbs | Provider::Tcp => {
            (start_connecting(provider, (server, port).into(), secret)?, None)
        }
    };
    let numbers = link
        .transport
        .own_windows()
        .map(|window| [window.address, window.key].map(u64::to_le_bytes));
    control.write_all(numbers.as_flattened().as_flattened()).await?;
    tokio::try_join!(biased; expect(&mut control, READY), await_connection(&mut link.transport))?;
    Stream::new(link, control, names)
}

pub(crate) fn start_connecting(
    provider: Provider,
    server: SocketAddr,
    secret: Secret,
) -> io::Result<Link<Endpoint>> {
    let info = Info::find(provider, Place::Remote(server))?;
    let fabric = Fabric::open(&info)?;
    let connector = Connector::new(fabric.event_queue()?, None);
    let link = Link::new(
        Role::Client,
        Endpoint::open(Role::Client, fabric, Route::Connector(connector), info)?,
    )?;
    link.transport.raw.connect(&link.transport.info, &secret.to_le_bytes())?;
    Ok(link)
}

pub(crate) async fn await_connection(endpoint: &mut Endpoint) -> io::Result<()> {
    loop {
        match &endpoint.peers {
            Peers::Connected(connector)
                if !matches!(connector.events.next()?, Some(Event::Connected)) => {}
            _ => return Ok(()),
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Reads the start of the server's next message, which must be of this `kind`.
async fn expect(control: &mut TcpStream, kind: u8) -> io::Result<()> {
    await_greeting(control).await?;
    match control.read_u8().await? {
        found if found == kind => Ok(()),
        REFUSAL => {
            let mut cause = vec![0; control.read_u16_le().await?.into()];
            control.read_exact(&mut cause).await?;
            let cause =
                format!("the server refuses: {}", String::from_utf8_lossy(&cause).escape_debug());
            Err(io::Error::new(ErrorKind::ConnectionRefused, cause))
        }
        _ => Err(io::Error::new(ErrorKind::InvalidData, "the server's handshake is garbled")),
    }
}

/// Loads libfabric without holding up the runtime's other tasks.
async fn load_in_background() -> io::Result<()> {
    if !libfabric::is_loaded() {
        let (report, loaded) = tokio::sync::oneshot::channel();
        std::thread::Builder::new()
            .name("udepot-fabric".into())
            .spawn(|| report.send(libfabric::load().is_ok()))?;
        _ = loaded.await;
    }
    libfabric::load().map(drop)
}

fn open_shared_memory(
    role: Role,
    secret: Secret,
) -> io::Result<(Link<Endpoint>, SharedMemoryNames)> {
    let names = SharedMemoryNames { role, secret };
    let info = Info::find(Provider::Shm, Place::Named(&names.of(role)))?;
    let peer = if role == Role::Server { Role::Client } else { Role::Server };
    // The provider adds a scheme and a port to each name.
    let route = Route::Address(format!("fi_ns://{}:0", names.of(peer)));
    Ok((Link::new(role, Endpoint::open(role, Fabric::open(&info)?, route, info)?)?, names))
}

/// The names of both sides' regions in `/dev/shm`. Dropping them removes both, so that a process that
/// is killed leaves nothing there.
pub(crate) struct SharedMemoryNames {
    role: Role,
    secret: Secret,
}

impl SharedMemoryNames {
    fn of(&self, role: Role) -> String {
        format!("udepot-{:032x}-{role:?}", self.secret)
    }

    /// A client that has had a reply knows that each side has mapped the other's region.
    pub(crate) fn are_the_clients(&self) -> bool {
        self.role == Role::Client
    }
}

impl Drop for SharedMemoryNames {
    fn drop(&mut self) {
        for role in [Role::Server, Role::Client] {
            // The peer may have removed it.
            _ = std::fs::remove_file(format!("/dev/shm/{}:0", self.of(role)));
        }
    }
}
