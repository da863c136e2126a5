//! From memcached's flags to the server's settings.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use udepot_core::Mode;
use udepot_server::{Config, Endpoint, Listener, Service, Tls, TlsOptions, Users};

use crate::extended::Extended;
use crate::flags::{Flags, Protocol};

const MIB: u64 = 1 << 20;
const USUAL_THREADS: usize = 4;
const USUAL_SIZE_BYTES: u64 = 1 << 30;
/// The program, its statistics and some connections' own memory, and each worker's ring and stack.
const PROCESS_BYTES: u64 = 11 * MIB;
const THREAD_BYTES: u64 = MIB / 4;
/// The most that a connection takes beside the memory that all share.
const CONNECTION_BYTES: u64 = 10 << 10;
/// The least that leaves the store room to work.
const LEAST_STORE_BYTES: u64 = 30 * MIB;
const BUFFER_BYTES: [u64; 2] = [8 * MIB, 1024 * MIB];
/// Without `-m`.
const USUAL_READ_CACHE_BYTES: u64 = 16 * MIB;
const PASSWORDS_VARIABLE: &str = "MEMCACHED_SASL_PWDB";

/// Its `data` is empty if the flags name no file.
pub(crate) fn config(flags: &Flags, extended: &Extended) -> Result<Config> {
    let mut config = Config::default();
    for option in flags.others.ignored().map(String::from).chain(extended.ignored.clone()) {
        tracing::warn!(
            "{option} is ignored: it tunes a part of memcached that uDepot does not have"
        );
    }
    config.mode = if flags.disable_evictions { Mode::Store } else { Mode::Cache };
    (config.durability, config.max_downtime) = (extended.durability, extended.max_downtime);
    config.limits.connections = flags.conn_limit as usize;
    config.limits.backlog = flags.listen_backlog.try_into().unwrap_or(u16::MAX);
    (config.limits.value_bytes, config.limits.idle) = (flags.max_item_size, extended.idle);
    let cores = udepot_io::usable_cores();
    config.threads =
        NonZeroUsize::new(flags.threads.map_or(cores.min(USUAL_THREADS), |count| count as usize));
    config.pin_workers = extended.pin_workers;
    let memory_bytes = flags.memory_limit.map(|megabytes| megabytes * MIB);
    match memory_bytes {
        Some(bytes) => share_memory(&mut config, bytes)?,
        // The index grows with the items, until the disk or the host's limit is full. The
        // connections' share follows that limit, and keeps the read cache small on a small host.
        None => {
            config.read_cache_bytes = USUAL_READ_CACHE_BYTES.min(config.limits.buffer_bytes / 4)
        }
    }

    let usual =
        extended.data.is_empty().then(|| USUAL_SIZE_BYTES.max(2 * memory_bytes.unwrap_or(0)));
    (config.data, config.size_bytes) = (extended.data.clone(), extended.size_bytes.or(usual));
    (config.grows, config.format_device) = (true, extended.format_device);
    config.create = !extended.no_create;

    // memcached listens wherever it is told to, with or without authentication.
    config.insecure = true;
    listen(&mut config, flags)?;
    guard(&mut config, flags)?;
    config.tls = tls(flags, extended)?;
    for listener in &extended.listeners {
        check_native(&config, listener, extended)?;
        config.listeners.push(listener.clone());
    }
    Ok(config)
}

/// The native protocol has no passwords, and can do more than memcached's. So it is served only
/// where its clients are trusted in another way.
fn check_native(config: &Config, listener: &Listener, extended: &Extended) -> Result<()> {
    let (Service::Native, Endpoint::Tcp(address)) = (listener.service, &listener.endpoint) else {
        return Ok(());
    };
    let has_passwords =
        config.memcached.text_users.is_some() || config.memcached.sasl_users.is_some();
    let has_certificates = config.tls.is_some() && extended.verify_mode > 1 && !listener.is_plain;
    let remedy =
        "give the path of a Unix socket, or require certificates by -Z and -o ssl_verify_mode=2";
    ensure!(
        has_certificates || !has_passwords,
        "-o native={address} would be a way around the passwords: {remedy}"
    );
    ensure!(
        has_certificates || address.ip().to_canonical().is_loopback(),
        "-o native={address} is beyond loopback, so anyone who can reach it could manage the store: {remedy}"
    );
    Ok(())
}

/// Shares out `-m`, of which connections get an eighth. The process stays under 1.2 times `bytes`.
fn share_memory(config: &mut Config, bytes: u64) -> Result<()> {
    ensure!(config.limits.value_bytes as u64 <= bytes / 2, "-I may be at most half of -m");
    let buffer_bytes = (bytes / 8).clamp(BUFFER_BYTES[0], BUFFER_BYTES[1]);
    // Only in the worst case does every connection use all of its own memory. So that memory comes
    // out of the store's share only where it would take the process over `-m` by more than a sixth.
    let connection_bytes =
        (CONNECTION_BYTES * config.limits.connections as u64).saturating_sub(bytes / 6);
    let others = buffer_bytes
        + connection_bytes
        + PROCESS_BYTES
        + THREAD_BYTES * config.threads.map_or(0, NonZeroUsize::get) as u64;
    let store_bytes = bytes.saturating_sub(others).max(LEAST_STORE_BYTES);
    if store_bytes + others > bytes {
        tracing::warn!(
            "-m is too low for these -c and -t, and up to {} megabytes are used",
            (store_bytes + others).div_ceil(MIB)
        );
    }
    udepot_io::arena_bytes_within(store_bytes as usize / 5);
    (config.memory_bytes, config.elastic_read_cache) = (Some(store_bytes), true);
    config.limits.buffer_bytes = buffer_bytes;
    Ok(())
}

fn listen(config: &mut Config, flags: &Flags) -> Result<()> {
    if let Some(path) = &flags.unix_socket {
        ensure!(!flags.enable_ssl, "-Z is for TCP, which -s turns off");
        let endpoint = Endpoint::unix(path, flags.unix_mask);
        config.listeners.push(Listener::new(Service::Memcached, endpoint));
        return Ok(());
    }
    ensure!(
        flags.port != 0,
        "-p 0 turns TCP off, which leaves nowhere to listen: give a port, or -s"
    );
    for text in flags.listen.iter().filter(|text| !text.is_empty()) {
        let plain = text.strip_prefix("notls:");
        let address = address(plain.unwrap_or(text), flags.port.max(0) as u16)
            .with_context(|| format!("-l {text:?}"))?;
        let mut listener = Listener::new(Service::Memcached, Endpoint::Tcp(address));
        listener.is_plain = plain.is_some();
        match config.listeners.iter().find(|listed| listed.endpoint == listener.endpoint) {
            Some(listed) => {
                ensure!(*listed == listener, "-l gives {address} both with and without TLS")
            }
            None => config.listeners.push(listener),
        }
    }
    ensure!(!config.listeners.is_empty(), "-l names no address");
    Ok(())
}

/// Of a name's addresses it takes one, of IPv4 if there is one.
fn address(text: &str, port: u16) -> Result<SocketAddr> {
    if let Ok(ip) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Ok((ip, port).into());
    }
    let found =
        if text.contains(':') { text.to_socket_addrs() } else { (text, port).to_socket_addrs() };
    found?.min_by_key(SocketAddr::is_ipv6).context("the host has no address")
}

fn guard(config: &mut Config, flags: &Flags) -> Result<()> {
    let rules = &mut config.memcached;
    (rules.cas, rules.flush, rules.shutdown) =
        (!flags.disable_cas, !flags.disable_flush_all, flags.enable_shutdown);
    rules.text_users = flags.auth_file.as_deref().map(Users::load).transpose()?;
    if flags.enable_sasl {
        let path =
            std::env::var_os(PASSWORDS_VARIABLE).map(PathBuf::from).or(flags.auth_file.clone());
        let path = path.with_context(|| {
            format!("-S needs {PASSWORDS_VARIABLE} to name a file of NAME:PASSWORD lines; a sasldb is not read")
        })?;
        rules.sasl_users = Some(Users::load(&path)?);
    }
    // A protocol with no way to authenticate is not a way around the other's.
    let is_open = rules.text_users.is_none() && rules.sasl_users.is_none();
    rules.text = flags.protocol != Protocol::Binary && (is_open || rules.text_users.is_some());
    rules.binary = flags.protocol != Protocol::Ascii && (is_open || rules.sasl_users.is_some());
    ensure!(
        rules.text || rules.binary,
        "-Y is for the text protocol and -S for the binary one, and -B allows only the other"
    );
    Ok(())
}

fn tls(flags: &Flags, extended: &Extended) -> Result<Option<Tls>> {
    if !flags.enable_ssl {
        let is_asked =
            extended.chain.is_some() || extended.key.is_some() || extended.verify_mode > 0;
        ensure!(!is_asked, "the ssl_ options need -Z, without which nothing is encrypted");
        return Ok(None);
    }
    let chain = extended.chain.clone().context("-Z needs -o ssl_chain_cert=FILE")?;
    let mut options = TlsOptions::new(chain.clone(), extended.key.clone().unwrap_or(chain));
    if extended.verify_mode > 0 {
        let authorities =
            extended.authorities.clone().context("ssl_verify_mode needs -o ssl_ca_cert=FILE")?;
        (options.client_authorities, options.allows_anonymous) =
            (Some(authorities), extended.verify_mode == 1);
    }
    options.allows_tls12 = !extended.needs_tls13;
    Ok(Some(options.load()?))
}

/// A name that tells this server's items from those of others on the machine.
pub(crate) fn file_name(config: &Config) -> String {
    let endpoint = match &config.listeners[0].endpoint {
        Endpoint::Unix { path, .. } => {
            std::path::absolute(path).unwrap_or(path.clone()).display().to_string()
        }
        other => other.to_string(),
    };
    endpoint.replace('%', "%25").replace('/', "%2F") + ".udepot"
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn parse(arguments: &[&str]) -> Result<Config> {
        let flags = Flags::try_parse_from([&["udepot-memcached"], arguments].concat())?;
        config(&flags, &Extended::parse(&flags.extended)?)
    }

    fn endpoints(line: &str) -> Vec<String> {
        let config = parse(&line.split_whitespace().collect::<Vec<_>>()).unwrap();
        config.listeners.iter().map(|listener| listener.endpoint.to_string()).collect()
    }

    #[test]
    fn a_charts_arguments_may_hold_spaces() {
        let extended = "--extended=modern,track_sizes,ext_path=/data/file:100G,ext_wbuf_size=16";
        let config = parse(&["-m 8192", extended, "-I 5m", "-c 16384", "-v", "-u 11211"]).unwrap();
        assert_eq!(
            (config.data[0].to_str(), config.size_bytes),
            (Some("/data/file"), Some(100 << 30))
        );
        assert_eq!((config.limits.value_bytes, config.limits.connections), (5 << 20, 16384));
        let shared = config.memory_bytes.unwrap() + config.limits.buffer_bytes;
        assert!((8100 * MIB..8192 * MIB).contains(&shared) && config.mode == Mode::Cache);
    }

    #[test]
    fn addresses_take_the_port_unless_they_have_one() {
        assert_eq!(endpoints(""), ["127.0.0.1:11211"]);
        assert_eq!(
            endpoints("-p 1 -p2 -l 127.0.0.1,::1 -l [::1]:3 -l localhost"),
            ["127.0.0.1:2", "[::1]:2", "[::1]:3"]
        );
        assert_eq!(endpoints("-l 127.0.0.1 -s /run/items -a 660 -U 0"), ["/run/items"]);
        assert_eq!(
            endpoints("-o native=127.0.0.1:1,admin=/run/a -o native=off"),
            ["127.0.0.1:11211", "/run/a"]
        );
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for (line, cause) in [
            ("-o drop_privileges", "security option"),
            ("-Z -ossl_chain_cert=x,ssl_ciphers=y", "ssl_ciphers"),
            ("-o ssl_chain_cert=x", "need -Z"),
            ("-Z", "ssl_chain_cert"),
            ("-o hashpowr=20", "hashpowr"),
            ("-o ext_path=a:1G,ext_path=b:2G", "one size"),
            ("-o ext_path=a:big", "FILE:SIZE"),
            ("-m 2G", "megabytes"),
            ("-m 64 -I 33m", "half of -m"),
            ("-p 0", "nowhere"),
            ("-o admin=9100", "HOST:PORT"),
            ("-o native=0.0.0.0:7411", "beyond loopback"),
        ] {
            let error = parse(&line.split(' ').collect::<Vec<_>>()).unwrap_err();
            assert!(format!("{error:#}").contains(cause), "{line}: {error:#}");
        }
    }
}
