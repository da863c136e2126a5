//! What to serve, where, and how.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use udepot_core::{Backend, Durability, MAX_RECORD_VALUE_BYTES, Mode};

use crate::{Cluster, Tls, Tokens, Users, sizing};

/// Somewhere to listen.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Endpoint {
    /// A TCP port. For port 0 the system chooses one, which is logged and
    /// [announced](crate::serve_and_announce).
    Tcp(SocketAddr),
    /// A Unix socket. One that a dead server left at the path is replaced.
    #[non_exhaustive]
    Unix {
        /// Its file, which is removed when the server stops.
        path: PathBuf,
        /// That file's permissions.
        mode: u32,
    },
    /// A TCP port at which clients of the native protocol arrange a connection over libfabric. It has
    /// no TLS, and needs the `fabric` feature.
    #[non_exhaustive]
    Fabric {
        /// As for [`Tcp`](Self::Tcp).
        address: SocketAddr,
        /// `verbs`, `tcp` or `shm`. With none, it is `verbs` on the address of an RDMA device, and
        /// `tcp` on any other.
        provider: Option<String>,
    },
}

impl Endpoint {
    /// A [Unix socket](Self::Unix) whose file has these permissions, such as `0o700`.
    pub fn unix(path: impl Into<PathBuf>, mode: u32) -> Self {
        Self::Unix { path: path.into(), mode }
    }

    /// The port of a [fabric](Self::Fabric).
    pub fn fabric(address: SocketAddr, provider: Option<&str>) -> Self {
        Self::Fabric { address, provider: provider.map(String::from) }
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(formatter),
            Self::Unix { path, .. } => path.display().fmt(formatter),
            Self::Fabric { address, .. } => write!(formatter, "fabric://{address}"),
        }
    }
}

/// What a listener speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Service {
    /// memcached's text, meta and binary protocols.
    Memcached,
    /// uDepot's own protocol.
    Native,
    /// `udepot.v1.Store`, with health and reflection.
    Grpc,
    /// `/metrics`, `/live` and `/ready`, over HTTP.
    Admin,
}

impl Service {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Memcached => "memcached",
            Self::Native => "native",
            Self::Grpc => "grpc",
            Self::Admin => "admin",
        }
    }
}

/// A service, and where it listens.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listener {
    /// What it speaks.
    pub service: Service,
    /// Where.
    pub endpoint: Endpoint,
    /// Whether it does without TLS even if the server has that. A Unix socket or a fabric always does.
    pub is_plain: bool,
}

impl Listener {
    /// One that has TLS if the server does.
    pub fn new(service: Service, endpoint: Endpoint) -> Self {
        Self { service, endpoint, is_plain: false }
    }
}

impl Default for Listener {
    /// memcached's protocols on `127.0.0.1:11211`.
    fn default() -> Self {
        Self::new(Service::Memcached, Endpoint::Tcp((Ipv4Addr::LOCALHOST, 11211).into()))
    }
}

/// The settings of a server. Start from [`Config::default`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The store's files or drives, in any order.
    pub data: Vec<PathBuf>,
    /// Whether a store is created if `data` holds none. Without this, a mistyped path or a volume
    /// that is not mounted is an error.
    pub create: bool,
    /// The whole size of each new device, or `None` for a 1 GiB file or all of a drive.
    pub size_bytes: Option<u64>,
    /// Whether a store on one device that is smaller than `size_bytes` is grown to that.
    pub grows: bool,
    /// What the store does when it is full. A file that records the other mode is refused.
    pub mode: Mode,
    /// A cache that was not served for this long starts empty. `None` stands for 10 minutes, and
    /// [`Duration::MAX`] for no limit.
    pub max_downtime: Option<Duration>,
    /// The most keys that a new store takes, or `None` for the default of its size.
    pub max_keys: Option<u64>,
    /// The most that a new store can grow to.
    pub max_size_bytes: Option<u64>,
    /// The most memory for the store's index, buffers and read cache. With `None` it follows the
    /// host's memory, the cgroup and the rlimits.
    pub memory_bytes: Option<u64>,
    /// The size of the read cache.
    pub read_cache_bytes: u64,
    /// Whether the read cache also takes what the index leaves of `memory_bytes`.
    pub elastic_read_cache: bool,
    /// Whether a drive that holds no store may be formatted.
    pub format_device: bool,
    /// What to serve, and where. If there are none, the [default](Listener::default) applies.
    pub listeners: Vec<Listener>,
    /// Whether a listener beyond loopback may do without authentication, or take tokens without TLS.
    pub insecure: bool,
    /// What memcached clients may do.
    pub memcached: MemcachedRules,
    /// TLS, for every TCP listener that is not plain.
    pub tls: Option<Tls>,
    /// Who may do what. With these, every listener asks for a token.
    pub tokens: Option<Tokens>,
    /// The replicated group that the server is a member of, if any.
    pub cluster: Option<Cluster>,
    /// What clients may take.
    pub limits: Limits,
    /// The limits of plugins, and those that are built in.
    pub plugins: udepot_ado::Options,
    /// The number of workers, or `None` for one for each core that the process's affinity and CPU
    /// quota allow.
    pub threads: Option<NonZeroUsize>,
    /// Whether workers are pinned to cores even if they are too few to cover all allowed cores.
    pub pin_workers: bool,
    /// What an acknowledged write survives, or `None` for the default of the mode.
    pub durability: Option<Durability>,
    /// The I/O back end, or `None` for the usual one of each device.
    pub io: Option<Backend>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            data: vec!["udepot.data".into()],
            create: true,
            size_bytes: None,
            grows: false,
            mode: Mode::Store,
            max_downtime: None,
            max_keys: None,
            max_size_bytes: None,
            memory_bytes: None,
            read_cache_bytes: 0,
            elastic_read_cache: false,
            format_device: false,
            listeners: Vec::new(),
            insecure: false,
            memcached: MemcachedRules::default(),
            tls: None,
            tokens: None,
            cluster: None,
            limits: Limits::default(),
            plugins: sizing::plugin_options(),
            threads: None,
            pin_workers: false,
            durability: None,
            io: None,
        }
    }
}

impl Config {
    /// Reads the files of certificates and tokens again, also for a server that runs on a clone of this.
    /// If one cannot be used, that is logged, and what it gave before stays.
    pub fn reload(&self) {
        let results = [
            ("certificates", self.tls.as_ref().map(Tls::reload)),
            (
                "peers' certificates",
                self.cluster.as_ref().and_then(|cluster| cluster.tls.as_ref()).map(Tls::reload),
            ),
            ("tokens", self.tokens.as_ref().map(Tokens::reload)),
        ];
        for (what, result) in results {
            match result {
                Some(Ok(())) => tracing::info!("reloaded the {what}"),
                Some(Err(error)) => tracing::warn!("the {what} stay as they were: {error}"),
                None => {}
            }
        }
    }
}

/// What clients may take. Start from [`Limits::default`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The most clients at a time. One more is told so and disconnected.
    pub connections: usize,
    /// The most connections that wait to be accepted, on each endpoint.
    pub backlog: u16,
    /// The longest value that a memcached client may store.
    pub value_bytes: usize,
    /// The memory that connections share, for requests on their way in and values on their way out.
    /// Each worker has an equal part. The default is an eighth of what the host allows, from 8 MiB
    /// up to 256 MiB, or to 16 MiB for each core if that is more. The clients of a fabric's listener
    /// may take as much again, at 1 MiB each.
    pub buffer_bytes: u64,
    /// A client that neither sends nor receives for this long is disconnected.
    pub idle: Option<Duration>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 16_384,
            backlog: 4096,
            value_bytes: MAX_RECORD_VALUE_BYTES,
            buffer_bytes: sizing::connection_bytes(),
            idle: None,
        }
    }
}

/// What memcached clients may do. Start from [`MemcachedRules::default`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MemcachedRules {
    /// Whether the text and meta protocols are served.
    pub text: bool,
    /// Whether the binary protocol is.
    pub binary: bool,
    /// Who may authenticate in text, by a `set`. If either list is given, every client must.
    pub text_users: Option<Users>,
    /// Who may authenticate in the binary protocol, by SASL PLAIN.
    pub sasl_users: Option<Users>,
    /// Without this, every CAS token reads as zero, and none matches.
    pub cas: bool,
    /// Whether `flush_all` is allowed.
    pub flush: bool,
    /// Whether `shutdown` is.
    pub shutdown: bool,
}

impl Default for MemcachedRules {
    fn default() -> Self {
        Self {
            text: true,
            binary: true,
            text_users: None,
            sasl_users: None,
            cas: true,
            flush: true,
            shutdown: false,
        }
    }
}

impl MemcachedRules {
    pub(crate) fn authenticates(&self) -> bool {
        self.text_users.is_some() || self.sasl_users.is_some()
    }
}
