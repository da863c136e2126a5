//! A client's options, and its start.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::runtime::{self, Handle};
use tokio_rustls::rustls::pki_types::ServerName;

use super::block_on::block_on;
use crate::calls::{Cluster, Target};
use crate::link::{Dialer, Link};
use crate::ring::Ring;
use crate::server::Address;
use crate::tls::TlsOptions;
use crate::{BlockingClient, Client, Error, Result, Server};

const MAX_SERVERS: usize = 4096;
const MAX_NAME_BYTES: usize = 64;
const MAX_TOKEN_BYTES: usize = 1024;
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

/// The options of a client. [`Client::builder`] and [`Client::sharded`] make one.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    servers: Vec<Server>,
    token: Bytes,
    timeout: Duration,
    waits: bool,
    max_get_bytes: u64,
    hash_tag: Option<[u8; 2]>,
    tls: TlsOptions,
}

impl Client {
    /// Connects to one server, with the default options. [`Server::new`] has the forms of an address.
    ///
    /// # Errors
    ///
    /// The errors of [`Builder::connect`].
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_client::*;
    /// # let server = udepot_server::TemporaryServer::start().unwrap();
    /// # let address = server.address();
    /// # pollster::block_on(async {
    /// let client = Client::connect(address).await?;
    /// client.put("k", "v").await?;
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    pub async fn connect(address: impl Into<String>) -> Result<Self> {
        Self::builder(address).connect().await
    }

    /// Returns the options with which to connect to one server, such as a token or a time-out.
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_client::*;
    /// # let server = udepot_server::TemporaryServer::start().unwrap();
    /// # let address = server.address();
    /// # pollster::block_on(async {
    /// let builder = Client::builder(address).timeout(std::time::Duration::from_secs(2));
    /// let client = builder.connect().await?;
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    pub fn builder(address: impl Into<String>) -> Builder {
        Self::sharded([address.into()])
    }

    /// Returns the options with which to spread keys over up to 4,096 servers.
    ///
    /// Every client of these servers must give the same names and weights, in any order. A key is on
    /// one server only, so calls on that key fail while its server is down.
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_client::*;
    /// # let server = udepot_server::TemporaryServer::start().unwrap();
    /// # let address = server.address();
    /// # pollster::block_on(async {
    /// # let other = udepot_server::TemporaryServer::start().unwrap();
    /// # let other_address = other.address();
    /// let servers = [Server::new(address).name("a"), Server::new(other_address).name("b")];
    /// let client = Client::sharded(servers).connect().await?;
    /// assert_eq!(client.servers().len(), 2);
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    pub fn sharded(servers: impl IntoIterator<Item = impl Into<Server>>) -> Builder {
        Builder {
            servers: servers.into_iter().map(Into::into).collect(),
            token: Bytes::new(),
            timeout: Duration::from_secs(10),
            waits: true,
            max_get_bytes: u64::MAX,
            hash_tag: None,
            tls: TlsOptions::default(),
        }
    }
}

impl BlockingClient {
    /// Connects to one server, with the default options. For other options, use [`Client::builder`]
    /// and [`Builder::connect_blocking`].
    ///
    /// # Errors
    ///
    /// The errors of [`Builder::connect`].
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_client::*;
    /// # let server = udepot_server::TemporaryServer::start().unwrap();
    /// # let address = server.address();
    /// let client = BlockingClient::connect(address)?;
    /// client.put("k", "v")?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn connect(address: impl Into<String>) -> Result<Self> {
        Client::builder(address).connect_blocking()
    }
}

impl Builder {
    /// Sets the token. Space around it, such as a file's line end, is left out.
    pub fn token(self, token: impl AsRef<[u8]>) -> Self {
        Self { token: Bytes::copy_from_slice(token.as_ref().trim_ascii()), ..self }
    }

    /// Sets how long a request may take, with its wait for a connection. A stream has this for
    /// each of its parts. The default is 10 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(MAX_TIMEOUT), ..self }
    }

    /// Sets whether a call waits, up to its time-out, for a server that refuses connections. The
    /// default is that it does, and so outlasts a short restart.
    pub fn wait_for_server(self, waits: bool) -> Self {
        Self { waits, ..self }
    }

    /// Sets the longest value that a get reads into memory. The default is any.
    pub fn max_get_bytes(self, max_get_bytes: u64) -> Self {
        Self { max_get_bytes, ..self }
    }

    /// Has a key's server chosen by its part between these two bytes, if it has one, as with
    /// twemproxy's `hash_tag`. With `*b"{}"`, `a{7}` and `b{7}` can be in one batch.
    pub fn hash_tag(self, tag: [u8; 2]) -> Self {
        Self { hash_tag: Some(tag), ..self }
    }

    /// Turns TLS on, and trusts the authorities in this PEM file in place of the system's.
    pub fn tls_authorities(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls.authorities = Some(path.into());
        self
    }

    /// Turns TLS on, and shows the server this certificate chain. Both files are in PEM.
    pub fn tls_identity(mut self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.tls.identity = Some([chain.into(), key.into()]);
        self
    }

    /// Turns TLS on, and expects this name in a server's certificate in place of its host.
    pub fn tls_server_name(mut self, name: impl Into<String>) -> Self {
        self.tls.server_name = Some(name.into());
        self
    }

    /// Connects to the servers, and returns an async handle for their default pool.
    ///
    /// The connections run on the caller's Tokio runtime, which needs I/O and timers. Outside
    /// Tokio they get a thread of their own.
    ///
    /// # Errors
    ///
    /// - [`Error::Unreachable`] or [`Error::TimedOut`] if no server can be reached.
    /// - [`Error::Unauthenticated`] if any server refuses the token or TLS.
    /// - [`Error::Protocol`] if an address is not a native port.
    /// - [`Error::InvalidArgument`] for a bad address, option or file of certificates.
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_client::*;
    /// # let server = udepot_server::TemporaryServer::start().unwrap();
    /// # let address = server.address();
    /// # pollster::block_on(async {
    /// let client = Client::builder(address).wait_for_server(false).connect().await?;
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    pub async fn connect(self) -> Result<Client> {
        Ok(Client { target: self.start(Handle::try_current().ok(), false).await? })
    }

    /// Connects to the servers, and returns a blocking handle for their default pool. The connections
    /// get a thread of their own.
    ///
    /// # Errors
    ///
    /// The errors of [`Builder::connect`].
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_client::*;
    /// # let server = udepot_server::TemporaryServer::start().unwrap();
    /// # let address = server.address();
    /// let client = Client::builder(address).wait_for_server(false).connect_blocking()?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn connect_blocking(self) -> Result<BlockingClient> {
        Ok(BlockingClient { target: block_on(self.start(None, true))? })
    }

    async fn start(self, runtime: Option<Handle>, may_block: bool) -> Result<Target> {
        let (names, dialers): (Vec<_>, Vec<_>) = self.dialers()?.into_iter().unzip();
        let (links, tasks): (Vec<_>, Vec<_>) =
            dialers.into_iter().map(|dialer| Link::new(dialer, self.timeout, self.waits)).unzip();
        let (running, ended) = std::sync::mpsc::channel();
        match runtime {
            Some(runtime) => tasks.into_iter().for_each(|task| drop(runtime.spawn(task))),
            None => {
                let started = runtime::Builder::new_current_thread().enable_all().build().and_then(
                    |runtime| {
                        let thread = std::thread::Builder::new().name("udepot-client".into());
                        thread.spawn(move || {
                            let tasks = tasks.into_iter().map(|task| runtime.spawn(task));
                            drop(runtime.block_on(join_all(tasks)));
                            drop((runtime, running));
                        })
                    },
                );
                started.map_err(|cause| Error::Io {
                    message: format!("cannot start the client's thread: {cause}"),
                })?;
            }
        }
        let mut errors: Vec<_> = join_all(links.iter().map(Link::probe))
            .await
            .into_iter()
            .filter_map(Result::err)
            .collect();
        let refusal = errors
            .iter()
            .position(|error| !matches!(error, Error::Unreachable { .. } | Error::TimedOut { .. }));
        if let Some(place) = refusal.or((errors.len() == links.len()).then_some(0)) {
            return Err(errors.swap_remove(place));
        }
        let ring = Ring::new(&names, self.hash_tag);
        let servers =
            names.into_iter().map(|(name, _)| name).zip(links.into_iter().map(Arc::new)).collect();
        let (max_get_bytes, ended) = (self.max_get_bytes, may_block.then(|| ended.into()));
        Ok(Target {
            view: None,
            cluster: Arc::new(Cluster { servers, ring, max_get_bytes, ended }),
            pool: Bytes::new(),
        })
    }

    /// Returns each server's dialer, with its name and weight.
    fn dialers(&self) -> Result<Vec<((String, u32), Dialer)>> {
        if !(1..=MAX_SERVERS).contains(&self.servers.len()) {
            return Err(Error::invalid(format!("a client has from 1 to {MAX_SERVERS} servers")));
        }
        if self.token.len() > MAX_TOKEN_BYTES {
            return Err(Error::invalid(format!("a token has at most {MAX_TOKEN_BYTES} bytes")));
        }
        let (mut names, mut connector, mut dialers) = (HashSet::new(), None, Vec::new());
        for Server { address: label, name, weight } in &self.servers {
            let address = Address::parse(label)?;
            let name = name.clone().unwrap_or_else(|| address.usual_name());
            if self.servers.len() > 1
                && (name.len() > MAX_NAME_BYTES || *weight == 0 || !names.insert(name.clone()))
            {
                return Err(Error::invalid(format!(
                    "the server {name:?} needs a name of its own, of up to {MAX_NAME_BYTES} bytes, and a weight above 0"
                )));
            }
            let tls = match &address {
                Address::Tcp { host, wants_tls, .. }
                    if *wants_tls || self.tls != TlsOptions::default() =>
                {
                    let expected = self.tls.server_name.as_ref().unwrap_or(host);
                    let expected = ServerName::try_from(expected.clone())
                        .map_err(|cause| Error::invalid(format!("{expected:?}: {cause}")))?;
                    let shared = connector.take().map_or_else(|| self.tls.connector(), Ok)?;
                    Some((connector.insert(shared).clone(), expected))
                }
                Address::Fabric { .. } if self.tls != TlsOptions::default() => {
                    return Err(Error::invalid(format!("{label:?} is a fabric, which has no TLS")));
                }
                _ => None,
            };
            dialers.push((
                (name, *weight),
                Dialer { label: label.trim().into(), address, tls, token: self.token.clone() },
            ));
        }
        Ok(dialers)
    }
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Builder").field("servers", &self.servers).finish_non_exhaustive()
    }
}
