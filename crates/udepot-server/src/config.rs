//! What to serve, where, and how.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use udepot_core::{Backend, Durability};

/// The most clients at a time. One more is told so and disconnected.
pub(crate) const MAX_CONNECTIONS: usize = 4096;

/// Somewhere to listen.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Endpoint {
    /// A TCP port. For port 0 the system chooses one, and it is logged.
    Tcp(SocketAddr),
    /// A Unix socket. One that a dead server left at the path is replaced.
    Unix {
        /// Its file, which is removed when the server stops.
        path: PathBuf,
        /// That file's permissions.
        mode: u32,
    },
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(formatter),
            Self::Unix { path, .. } => path.display().fmt(formatter),
        }
    }
}

/// The settings of a server. Start from [`Config::default`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The store's file or block device.
    pub data: PathBuf,
    /// The whole size of a new store, or `None` for a 1 GiB file or all of a block device.
    pub size_bytes: Option<u64>,
    /// The most keys that a new store takes, or `None` for the default of its size.
    pub max_keys: Option<u64>,
    /// The most memory for the store's index, buffers and read cache.
    pub memory_bytes: Option<u64>,
    /// The size of the read cache.
    pub read_cache_bytes: u64,
    /// Whether a raw block device that holds no store may be formatted.
    pub format_device: bool,
    /// Where to listen for memcached clients.
    pub memcache: Vec<Endpoint>,
    /// The number of workers, or `None` for one on each core that the process may use.
    pub threads: Option<NonZeroUsize>,
    /// What an acknowledged write survives.
    pub durability: Durability,
    /// The I/O back end, or `None` for the best that the kernel allows.
    pub io: Option<Backend>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            data: "udepot.data".into(),
            size_bytes: None,
            max_keys: None,
            memory_bytes: None,
            read_cache_bytes: 0,
            format_device: false,
            memcache: vec![Endpoint::Tcp((Ipv4Addr::LOCALHOST, 11211).into())],
            threads: None,
            durability: Durability::Sync,
            io: None,
        }
    }
}
