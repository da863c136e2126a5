//! The command line.

use std::net::ToSocketAddrs;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Parser, ValueEnum};
use udepot_core::{Backend, Durability, Mode};
use udepot_server::{Config, Endpoint};

use crate::shared::{MAX_CONNECTIONS, MAX_THREADS, size, value_size};

/// Serves a uDepot key-value store over memcached's protocols.
#[derive(Parser)]
#[command(name = "udepot-server", version)]
pub(crate) struct Flags {
    /// The store's file or block device. A missing file is created
    #[arg(long, value_name = "PATH", default_value = "udepot.data")]
    data: PathBuf,

    /// The whole size of a new store, such as 128M or 4G. Units are powers of 1024
    /// [default: 1G, or all of a block device]
    #[arg(long, value_parser = size)]
    size: Option<u64>,

    /// What happens when it is full
    #[arg(long, default_value = "store", ignore_case = true)]
    mode: Kind,

    /// Start a cache empty if it was down for longer than this, such as 10m
    #[arg(long, value_name = "TIME", value_parser = time)]
    max_downtime: Option<Duration>,

    /// The most keys that a new store takes. On a device of terabytes, a lower number saves memory
    /// [default: at least one for each 128 bytes]
    #[arg(long, value_name = "N")]
    max_keys: Option<u64>,

    /// Format the block device at --data if it holds no store, destroying what is on it
    #[arg(long)]
    format_device: bool,

    /// The most memory for the store's index, buffers and read cache. Connections take more
    /// [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<u64>,

    /// Keep this much of what was read in memory
    #[arg(long, value_name = "SIZE", default_value = "0", value_parser = size)]
    read_cache: u64,

    /// Where to listen for memcached clients: HOST:PORT, or the path of a Unix socket, which has a
    /// slash. It may be repeated. With port 0 a free port is chosen and logged
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:11211", value_parser = address)]
    memcache: Vec<Endpoint>,

    /// The most clients at a time
    #[arg(long, value_name = "N", default_value = "4096")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_CONNECTIONS))]
    max_connections: usize,

    /// The longest value that a client may store
    #[arg(long, value_name = "SIZE", default_value = "1M", value_parser = value_size)]
    max_item_size: usize,

    /// The memory that connections share, for long requests and for values on their way out
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = size)]
    connection_memory: u64,

    /// Disconnect a client that neither sends nor receives for this long, such as 5m [default: never]
    #[arg(long, value_name = "TIME", value_parser = time)]
    idle_timeout: Option<Duration>,

    /// The number of worker threads [default: one for each allowed core]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_THREADS))]
    threads: Option<usize>,

    /// What an acknowledged write survives [default: sync, and for a cache write]
    #[arg(long, value_name = "LEVEL")]
    durability: Option<Level>,

    /// How to reach the device
    #[arg(long, value_name = "BACKEND", default_value = "auto")]
    io: Io,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// Writes are refused
    Store,
    /// Keys that were not read lately are evicted
    Cache,
}

#[derive(Clone, Copy, ValueEnum)]
enum Level {
    /// Power loss
    Sync,
    /// The death of the process
    Write,
    /// Only a clean stop, until it is flushed in the background
    Buffer,
}

#[derive(Clone, Copy, ValueEnum)]
enum Io {
    /// The first of the others that the kernel allows
    Auto,
    /// io_uring
    Uring,
    /// Linux AIO
    Aio,
    /// Blocking calls on a pool of threads
    Blocking,
}

fn time(text: &str) -> anyhow::Result<Duration> {
    let time = humantime::parse_duration(text)?;
    anyhow::ensure!(time >= Duration::from_millis(100), "it must be at least 100ms");
    Ok(time)
}

fn address(text: &str) -> Result<Endpoint, String> {
    if text.contains('/') {
        return Ok(Endpoint::Unix { path: text.into(), mode: 0o700 });
    }
    let mut found = text.to_socket_addrs().map_err(|error| format!("{error}; give HOST:PORT"))?;
    found.next().map(Endpoint::Tcp).ok_or_else(|| "the host has no address".to_owned())
}

impl From<Flags> for Config {
    fn from(flags: Flags) -> Self {
        let mut config = Self::default();
        config.data = flags.data;
        config.size_bytes = flags.size;
        config.max_keys = flags.max_keys;
        config.memory_bytes = flags.memory;
        config.read_cache_bytes = flags.read_cache;
        config.format_device = flags.format_device;
        config.memcache = flags.memcache;
        config.threads = flags.threads.and_then(NonZeroUsize::new);
        config.mode = match flags.mode {
            Kind::Store => Mode::Store,
            Kind::Cache => Mode::Cache,
        };
        config.max_downtime = flags.max_downtime;
        config.limits.connections = flags.max_connections;
        config.limits.value_bytes = flags.max_item_size;
        config.limits.buffer_bytes = flags.connection_memory;
        config.limits.idle = flags.idle_timeout;
        config.durability = flags.durability.map(|level| match level {
            Level::Sync => Durability::Sync,
            Level::Write => Durability::Write,
            Level::Buffer => Durability::Buffer,
        });
        config.io = match flags.io {
            Io::Auto => None,
            Io::Uring => Some(Backend::Uring),
            Io::Aio => Some(Backend::Aio),
            Io::Blocking => Some(Backend::Blocking),
        };
        config
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(arguments: &str) -> Config {
        Flags::parse_from(["udepot-server"].into_iter().chain(arguments.split_whitespace())).into()
    }

    #[test]
    fn the_defaults_are_the_librarys() {
        assert_eq!(format!("{:?}", parse("")), format!("{:?}", Config::default()));
    }

    #[test]
    fn sizes_are_binary() {
        for (text, bytes) in [("4G", 4 << 30), ("128m", 128 << 20), ("1.5GiB", 3 << 29), ("9", 9)] {
            assert_eq!(parse(&format!("--size {text}")).size_bytes, Some(bytes));
        }
    }
}
