//! The command line.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use clap::builder::{BoolishValueParser, RangedU64ValueParser};
use clap::{Parser, ValueEnum};
use udepot_ado::Options;
use udepot_core::{Durability, Mode};
use udepot_io::BackendChoice;
use udepot_server::{Cluster, Config, Endpoint, Listener, Service, TlsOptions, Tokens};

use crate::common::{Address, MAX_CONNECTIONS, MAX_THREADS, address, size, value_size};

const AFTER: &str = "\
An ADDR is HOST:PORT, or the path of a Unix socket, which has a slash. With port 0 a free port is
chosen and logged. notls:HOST:PORT does without TLS. A listener's flag may be repeated.

A flag overrides its environment variable, and that overrides the file.";

/// Serves a uDepot key-value store: over its native protocol, gRPC and memcached's protocols.
#[derive(Parser)]
#[command(name = "udepot-server", version, after_help = AFTER)]
pub(crate) struct Flags {
    /// A TOML file whose keys are these flags' names, such as max-connections = 100
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The store's file or drive. Repeat it for several, or put commas between, in any order
    #[arg(long, value_name = "PATH", default_value = "udepot.data", value_delimiter = ',')]
    data: Vec<PathBuf>,

    /// Stop if there is no store at --data, and do not create one
    #[arg(long, value_parser = BoolishValueParser::new())]
    no_create: bool,

    /// Create the store if there is none, and then stop without serving it
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub(crate) create_only: bool,

    /// The whole size of each new device, such as 128M or 4G. Units are powers of 1024
    /// [default: 1G for a file, or as the store's first; all of a drive]
    #[arg(long, value_parser = size)]
    size: Option<u64>,

    /// The most that a new store can grow to, by further devices too [default: 64 times its size up
    /// to 256G, and at least twice its size]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_size: Option<u64>,

    /// What happens when it is full
    #[arg(long, default_value = "store", ignore_case = true)]
    mode: Kind,

    /// A cache that was down for longer than this starts empty, or `off` [default: 10m]
    #[arg(long, value_name = "TIME", value_parser = time_or_off)]
    max_downtime: Option<Duration>,

    /// The most keys that a new store takes [default: at least one for each 128 bytes]
    #[arg(long, value_name = "N")]
    max_keys: Option<u64>,

    /// Format each drive at --data that holds no store, destroying what is on it
    #[arg(long, value_parser = BoolishValueParser::new())]
    format_device: bool,

    /// The most memory for the store's index, buffers and read cache. Connections take more
    /// [default: what they and plugins leave of the host's, the cgroup's and the rlimits' memory]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<u64>,

    /// Keep this much of what was read in memory
    #[arg(long, value_name = "SIZE", default_value = "0", value_parser = size)]
    read_cache: u64,

    /// Where to listen for memcached clients, or `off` [default: 127.0.0.1:11211, unless --native,
    /// --fabric or --grpc names an address]
    #[arg(long, value_name = "ADDR", value_parser = address, value_delimiter = ',')]
    memcache: Vec<Address>,

    /// Where to serve the native protocol [default: off]
    #[arg(long, value_name = "ADDR", value_parser = address, value_delimiter = ',')]
    native: Vec<Address>,

    /// Where to serve the native protocol over libfabric, in a build with the fabric feature. A prefix
    /// verbs:, tcp: or shm: names the provider [default: off]
    #[arg(long, value_name = "HOST:PORT", value_parser = fabric_address, value_delimiter = ',')]
    fabric: Vec<Address>,

    /// Where to serve gRPC [default: off]
    #[arg(long, value_name = "ADDR", value_parser = address, value_delimiter = ',')]
    grpc: Vec<Address>,

    /// Where to serve /metrics, /live and /ready [default: off]
    #[arg(long, value_name = "ADDR", value_parser = address, value_delimiter = ',')]
    admin: Vec<Address>,

    /// Use TLS on every TCP listener, with this certificate chain in PEM. SIGHUP reloads it
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// Its private key, in PEM [default: the file of --tls-cert]
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// Admit only clients that have a certificate from one of these authorities, in PEM
    #[arg(long, value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,

    /// Ask for a token on every listener. The file is TOML, with a table for each token: [NAME],
    /// token = "SECRET", and read, write or admin = ["POOL", ...]. "*" is every pool, and "" the
    /// default one. SIGHUP reloads it
    #[arg(long, value_name = "FILE")]
    tokens: Option<PathBuf>,

    /// This server's number in a replicated cluster, from 1 to 65535
    #[arg(long, value_name = "N")]
    node: Option<u64>,

    /// Where the cluster's nodes reach each other, as 1=HOST:PORT,2=HOST:PORT,3=HOST:PORT. A node
    /// that joins later needs only its own
    #[arg(long, value_name = "N=HOST:PORT", value_parser = cluster_node, value_delimiter = ',')]
    cluster: Vec<(u64, String)>,

    /// Found the cluster if none of its nodes belongs to one. One of the stores may have data
    #[arg(long, value_parser = BoolishValueParser::new())]
    bootstrap: bool,

    /// Where to listen for the other nodes [default: this node's address in --cluster]
    #[arg(long, value_name = "IP:PORT")]
    peer_listen: Option<SocketAddr>,

    /// Use mutual TLS between nodes, which must have certificates from these authorities, in PEM
    #[arg(long, value_name = "FILE")]
    peer_ca: Option<PathBuf>,

    /// This node's certificate chain for its peers, in PEM. SIGHUP reloads it
    #[arg(long, value_name = "FILE")]
    peer_cert: Option<PathBuf>,

    /// Its private key, in PEM [default: the file of --peer-cert]
    #[arg(long, value_name = "FILE")]
    peer_key: Option<PathBuf>,

    /// Allow listeners beyond loopback that have no authentication, or take tokens without TLS
    #[arg(long, value_parser = BoolishValueParser::new())]
    insecure: bool,

    /// The most clients at a time
    #[arg(long, value_name = "N", default_value = "16384")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_CONNECTIONS))]
    max_connections: usize,

    /// The longest value that a memcached client may store
    #[arg(long, value_name = "SIZE", default_value = "1M", value_parser = value_size)]
    max_item_size: usize,

    /// The memory that connections share, for long requests and for values on their way out
    /// [default: an eighth of the allowed memory, up to 256M or 16M for each core]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    connection_memory: Option<u64>,

    /// Disconnect a client that neither sends nor receives for this long, such as 5m [default: never]
    #[arg(long, value_name = "TIME", value_parser = time)]
    idle_timeout: Option<Duration>,

    /// How long an invocation of a pool's plugins may take
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = time)]
    plugin_time: Duration,

    /// How long each piece of a plugin's background work may take
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = time)]
    plugin_work_time: Duration,

    /// The most memory for a plugin's module, and as much again for the values that one run holds
    /// [default: 64M, or less where memory is short]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    plugin_memory: Option<u64>,

    /// The most for all plugins together, beside --memory [default: 1G, or less where memory is short]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    plugin_total_memory: Option<u64>,

    /// The number of worker threads [default: one for each allowed core, within the CPU quota]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_THREADS))]
    threads: Option<usize>,

    /// Pin the workers to cores, even if they are too few to cover all allowed cores
    #[arg(long, value_parser = BoolishValueParser::new())]
    pin_workers: bool,

    /// What an acknowledged write survives [default: sync, and for a cache write]
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    durability: Option<Level>,

    /// How to reach the devices. `udepot info --probe PATH` tells which work
    #[arg(long, value_name = "BACKEND", default_value = "auto", ignore_case = true)]
    io: BackendChoice,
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

/// Parses `HOST:PORT`, `PROVIDER:HOST:PORT` or `off`.
fn fabric_address(text: &str) -> Result<Address, String> {
    let is_provider =
        |word: &str| ["verbs", "tcp", "shm"].iter().any(|name| name.eq_ignore_ascii_case(word));
    let (provider, rest) = match text.trim().split_once(':') {
        Some((word, rest)) if is_provider(word) && rest.contains(':') => (Some(word), rest),
        _ => (None, text),
    };
    const FORM: &str = "give HOST:PORT, alone or after verbs:, tcp: or shm:";
    match address(rest) {
        Ok(Address::Off) => Ok(Address::Off),
        Ok(Address::On { endpoint: Endpoint::Tcp(address), .. }) => {
            Ok(Address::On { endpoint: Endpoint::fabric(address, provider), is_plain: true })
        }
        Ok(Address::On { .. }) => Err(FORM.into()),
        Err(cause) => Err(cause.replace("give HOST:PORT", FORM)),
    }
}

/// Parses `N=HOST:PORT`.
fn cluster_node(text: &str) -> Result<(u64, String), &'static str> {
    let parsed = text.split_once('=').and_then(|(node, address)| {
        Some((node.trim().parse().ok()?, address.trim().to_lowercase()))
    });
    parsed.ok_or("give N=HOST:PORT, such as 1=10.0.0.1:7600, with commas between the nodes")
}

/// Reads the files of the peers' certificates.
fn cluster(flags: &Flags) -> anyhow::Result<Option<Cluster>> {
    let Flags { node, cluster: list, bootstrap, peer_listen, peer_ca, peer_cert, peer_key, .. } =
        flags;
    let Some(node) = *node else {
        let has_files = peer_ca.is_some() || peer_cert.is_some() || peer_key.is_some();
        ensure!(
            list.is_empty() && !bootstrap && peer_listen.is_none() && !has_files,
            "--cluster, --bootstrap and the peers' flags need --node"
        );
        return Ok(None);
    };
    ensure!(!list.is_empty(), "--node needs --cluster");
    let mut cluster = Cluster::new(node, list.iter().cloned().collect());
    ensure!(cluster.nodes.len() == list.len(), "--cluster gives one number to two nodes");
    (cluster.bootstrap, cluster.listen) = (*bootstrap, *peer_listen);
    match (peer_cert, peer_ca) {
        (Some(chain), Some(authorities)) => cluster.use_tls(
            chain.clone(),
            peer_key.as_ref().unwrap_or(chain).clone(),
            authorities.clone(),
        )?,
        (None, None) if peer_key.is_none() => {}
        _ => anyhow::bail!("TLS between nodes needs both --peer-cert and --peer-ca"),
    }
    Ok(Some(cluster))
}

fn time(text: &str) -> anyhow::Result<Duration> {
    let time = humantime::parse_duration(text)?;
    ensure!(time >= Duration::from_millis(100), "it must be at least 100ms");
    Ok(time)
}

fn time_or_off(text: &str) -> anyhow::Result<Duration> {
    if text.trim().eq_ignore_ascii_case("off") { Ok(Duration::MAX) } else { time(text) }
}

impl TryFrom<Flags> for Config {
    type Error = anyhow::Error;

    /// Reads the files of certificates and tokens.
    fn try_from(flags: Flags) -> anyhow::Result<Self> {
        let mut config = Self::default();
        config.cluster = cluster(&flags)?;
        config.data = flags.data;
        config.size_bytes = flags.size;
        config.max_size_bytes = flags.max_size;
        config.max_keys = flags.max_keys;
        config.memory_bytes = flags.memory;
        config.read_cache_bytes = flags.read_cache;
        config.format_device = flags.format_device;
        (config.create, config.insecure) = (!flags.no_create, flags.insecure);
        // The admin port serves no data, so it does not take the default listener's place.
        let mut others = flags.native.iter().chain(&flags.fabric).chain(&flags.grpc);
        if flags.memcache.is_empty() && others.all(|address| matches!(address, Address::Off)) {
            config.listeners.push(Listener::default());
        }
        for (service, addresses) in [
            (Service::Memcached, flags.memcache),
            (Service::Native, flags.native),
            (Service::Native, flags.fabric),
            (Service::Grpc, flags.grpc),
            (Service::Admin, flags.admin),
        ] {
            let is_off = addresses.iter().any(|address| matches!(address, Address::Off));
            ensure!(
                !is_off || addresses.len() == 1,
                "a listener is given both `off` and an address"
            );
            config.listeners.extend(addresses.into_iter().filter_map(|one| one.listener(service)));
        }
        ensure!(
            !config.listeners.is_empty(),
            "every listener is off: give --native, --grpc or --memcache"
        );
        if let Some(chain) = flags.tls_cert {
            let mut tls = TlsOptions::new(chain.clone(), flags.tls_key.unwrap_or(chain));
            tls.client_authorities = flags.tls_client_ca;
            config.tls = Some(tls.load()?);
        } else {
            ensure!(
                flags.tls_key.or(flags.tls_client_ca).is_none(),
                "--tls-key and --tls-client-ca need --tls-cert"
            );
        }
        config.tokens = flags.tokens.as_deref().map(Tokens::load).transpose()?;
        config.threads = flags.threads.and_then(NonZeroUsize::new);
        config.pin_workers = flags.pin_workers;
        config.mode = match flags.mode {
            Kind::Store => Mode::Store,
            Kind::Cache => Mode::Cache,
        };
        config.max_downtime = flags.max_downtime;
        config.limits.connections = flags.max_connections;
        config.limits.value_bytes = flags.max_item_size;
        config.limits.buffer_bytes = flags.connection_memory.unwrap_or(config.limits.buffer_bytes);
        config.limits.idle = flags.idle_timeout;
        // The two limits depend on each other, so they follow the host only if neither is given.
        if flags.plugin_memory.or(flags.plugin_total_memory).is_some() {
            let options =
                flags.plugin_memory.into_iter().fold(Options::new(), Options::memory_limit);
            config.plugins =
                flags.plugin_total_memory.into_iter().fold(options, Options::total_memory_limit);
        }
        config.plugins =
            config.plugins.time_limit(flags.plugin_time).work_time_limit(flags.plugin_work_time);
        config.durability = flags.durability.map(|level| match level {
            Level::Sync => Durability::Sync,
            Level::Write => Durability::Write,
            Level::Buffer => Durability::Buffer,
        });
        config.io = flags.io.backend();
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(arguments: &str) -> Config {
        Flags::parse_from(["udepot-server"].into_iter().chain(arguments.split_whitespace()))
            .try_into()
            .unwrap()
    }

    #[test]
    fn the_defaults_are_the_librarys() {
        let mut config = Config::default();
        config.listeners.push(Listener::default());
        assert_eq!(format!("{:?}", parse("")), format!("{config:?}"));
    }

    #[test]
    fn the_default_listener_applies_unless_another_serves_the_data() {
        for (flags, has_default) in [
            ("--admin /a", true),
            ("--native off", true),
            ("--native /a", false),
            ("--grpc /a", false),
            ("--fabric 127.0.0.1:1", false),
            ("--memcache /a", false),
            ("--memcache off --admin /a", false),
        ] {
            assert_eq!(
                parse(flags).listeners.contains(&Listener::default()),
                has_default,
                "{flags}"
            );
        }
    }

    #[test]
    fn a_fabric_has_an_address_and_perhaps_a_provider() {
        for (text, address, provider) in [
            ("127.0.0.1:7", "127.0.0.1:7", None),
            ("verbs:[::1]:7", "[::1]:7", Some("verbs")),
            ("SHM:127.0.0.1:7", "127.0.0.1:7", Some("SHM")),
        ] {
            let endpoint = Endpoint::fabric(address.parse().unwrap(), provider);
            assert_eq!(parse(&format!("--fabric {text}")).listeners[0].endpoint, endpoint);
        }
        for text in ["/run/socket", "tcp://127.0.0.1:7", "7"] {
            assert!(fabric_address(text).err().unwrap().contains("verbs:"), "{text}");
        }
    }

    #[test]
    fn sizes_are_binary() {
        for (text, bytes) in [("4G", 4 << 30), ("128m", 128 << 20), ("1.5GiB", 3 << 29), ("9", 9)] {
            assert_eq!(parse(&format!("--size {text}")).size_bytes, Some(bytes));
        }
    }
}
