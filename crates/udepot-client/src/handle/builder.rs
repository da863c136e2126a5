//! A client's options, and its start.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::runtime::Handle;

use super::block_on::block_on;
use crate::calls::{Cluster, Target};
use crate::link::{Connector, LinkOptions};
use crate::placement::Directory;
use crate::tls::TlsOptions;
use crate::{BlockingClient, Client, Error, Rebalancer, Result, Server};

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
    reads_locally: bool,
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
    /// The first client records its list in the stores. A client with another list then fails with
    /// [`Error::Misplaced`], unless a [rebalance](Rebalancer) has changed the list: it follows that. One
    /// server with no name is not a list, and is neither recorded nor followed.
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
            reads_locally: false,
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

    /// Sets whether a call waits, up to its time-out, for a server that refuses connections, or for
    /// a replicated group that has no leader. The default is that it does, and so outlasts a short restart.
    pub fn wait_for_server(self, waits: bool) -> Self {
        Self { waits, ..self }
    }

    /// Sets whether a member of a replicated group may answer reads from its own copy, without asking
    /// the leader. Such a read may miss acknowledged writes. The client then prefers a group's first
    /// address to its leader. The default is that reads are linearizable.
    pub fn local_reads(self, reads_locally: bool) -> Self {
        Self { reads_locally, ..self }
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
    /// - [`Error::Misplaced`] if the stores have recorded another list of servers.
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

    /// Returns the tool that changes this list of servers. It connects when it is first used, on a thread
    /// of its own.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] for a bad address, option or file of certificates.
    pub fn rebalancer(self) -> Result<Rebalancer> {
        let options = LinkOptions { reads_locally: false, ..self.link_options()? };
        Rebalancer::new(Connector::on_own_thread(options)?.0, &self.servers, self.hash_tag)
    }

    async fn start(self, runtime: Option<Handle>, may_block: bool) -> Result<Target> {
        let options = self.link_options()?;
        let (connector, mut thread_end) = match runtime {
            Some(runtime) => (Connector::on_runtime(options, runtime), None),
            None => {
                let (connector, end) = Connector::on_own_thread(options)?;
                (connector, may_block.then_some(end))
            }
        };
        let directory = Directory::connect(connector, &self.servers, self.hash_tag).await?;
        if let Some(end) = &mut thread_end {
            end.watch(directory.layout().links());
        }
        let cluster =
            Cluster { directory, max_get_bytes: self.max_get_bytes, _thread_end: thread_end };
        Ok(Target { view: None, pinned: None, cluster: Arc::new(cluster), pool: Bytes::new() })
    }

    fn link_options(&self) -> Result<LinkOptions> {
        if self.token.len() > MAX_TOKEN_BYTES {
            return Err(Error::invalid(format!("a token has at most {MAX_TOKEN_BYTES} bytes")));
        }
        let Self { timeout, waits, reads_locally, .. } = *self;
        Ok(LinkOptions {
            token: self.token.clone(),
            timeout,
            waits,
            reads_locally,
            tls: self.tls.clone(),
        })
    }
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Builder").field("servers", &self.servers).finish_non_exhaustive()
    }
}
