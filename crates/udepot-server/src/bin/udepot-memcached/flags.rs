//! memcached's command line. A value may come in one argument with its flag, after a space.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::{ArgAction, Args, Parser};

use crate::common::{MAX_CONNECTIONS, MAX_THREADS, value_size};

const AFTER: &str = "\
Extended options (-o):
  ext_path=FILE:SIZE   the file or block device of the items, and its size, such as /var/cache/items:100G
                       Repeat it for several of one size [default: a file in /var/tmp, of 1G or twice -m]
  durability=LEVEL     what an acknowledged write survives: sync (power loss), write (the death of
                       the process) or buffer [default: write, and with -M sync]
  max_downtime=SECONDS start empty after being down for longer than this, or with 0 never [default: 600]
  idle_timeout=SECONDS disconnect clients that are idle for this long
  admin=ADDR           serve /metrics, /live and /ready at HOST:PORT, or at the path of a Unix socket
  native=ADDR          serve the native protocol there, for the udepot command
  format_device        allow a block device at ext_path to be erased
  no_create            stop if there is nothing at ext_path, and do not create it
  pin_workers          pin the workers to cores, even if they do not cover all allowed cores
  ssl_chain_cert=FILE, ssl_key=FILE, ssl_ca_cert=FILE, ssl_verify_mode=0..3, ssl_min_version=0..3

memcached's options for slabs, LRU, UDP and other tuning are accepted with a warning.

Example:
  udepot-memcached -m 1024 -o ext_path=/var/cache/items:100G";

/// A memcached that keeps its items on disk, and is still warm after a crash.
#[derive(Parser)]
#[command(name = "udepot-memcached", version, after_help = AFTER)]
#[command(args_override_self = true, infer_long_args = true)]
pub(crate) struct Flags {
    /// The TCP port. 0 turns TCP off, and with -1 a free port is chosen and logged
    #[arg(short, long, default_value = "11211", allow_negative_numbers = true, value_parser = number(-1..=65535))]
    pub(crate) port: i64,
    /// Where to listen: HOST, HOST:PORT or notls:HOST:PORT, with commas between several
    #[arg(short, long, value_name = "ADDR", default_value = "127.0.0.1", value_delimiter = ',', value_parser = word)]
    pub(crate) listen: Vec<String>,
    /// Listen on this Unix socket, and not on TCP
    #[arg(short = 's', long, value_name = "FILE", value_parser = path)]
    pub(crate) unix_socket: Option<PathBuf>,
    /// Its permissions, in octal
    #[arg(short = 'a', long, value_name = "MASK", default_value = "700", value_parser = mask)]
    pub(crate) unix_mask: u32,
    /// The process's RAM, in megabytes. What the index and buffers leave of it is a read cache
    /// [default: as much as the index of the disk's items needs, within what the host allows]
    #[arg(short, long, value_name = "N", value_parser = megabytes)]
    pub(crate) memory_limit: Option<u64>,
    /// When full, refuse writes and evict nothing
    #[arg(short = 'M', long)]
    pub(crate) disable_evictions: bool,
    /// The most clients at a time
    #[arg(short, long, value_name = "N", default_value = "1024", value_parser = number(1..=MAX_CONNECTIONS as i64))]
    pub(crate) conn_limit: i64,
    /// The number of worker threads [default: one for each allowed core, within the CPU quota, up to 4]
    #[arg(short, long, value_name = "N", value_parser = number(1..=MAX_THREADS as i64))]
    pub(crate) threads: Option<i64>,
    /// The longest value, up to half of -m
    #[arg(short = 'I', long, value_name = "SIZE", default_value = "1m", value_parser = value_size)]
    pub(crate) max_item_size: usize,
    /// If started by root, run as this user
    #[arg(short, long, value_parser = word)]
    pub(crate) user: Option<String>,
    /// Go into the background once the port is open
    #[arg(short, long)]
    pub(crate) daemon: bool,
    /// Write the process id to this file
    #[arg(short = 'P', long, value_name = "FILE", value_parser = path)]
    pub(crate) pidfile: Option<PathBuf>,
    /// Go on logging in the background. Twice, log more
    #[arg(short, long, action = ArgAction::Count)]
    pub(crate) verbose: u8,
    /// The most connections that wait to be accepted
    #[arg(short = 'b', long, value_name = "N", default_value = "1024", value_parser = number(0..=i32::MAX as i64))]
    pub(crate) listen_backlog: i64,
    /// ascii, binary or auto
    #[arg(short = 'B', long, value_name = "NAME", default_value = "auto", value_parser = protocol)]
    pub(crate) protocol: Protocol,
    /// Give no CAS tokens, and let none match
    #[arg(short = 'C', long)]
    pub(crate) disable_cas: bool,
    /// Refuse flush_all
    #[arg(short = 'F', long)]
    pub(crate) disable_flush_all: bool,
    /// Allow the shutdown command
    #[arg(short = 'A', long)]
    pub(crate) enable_shutdown: bool,
    /// Have text clients authenticate, against this file of NAME:PASSWORD lines
    #[arg(short = 'Y', long, value_name = "FILE", value_parser = path)]
    pub(crate) auth_file: Option<PathBuf>,
    /// Have binary clients authenticate by SASL PLAIN, against such a file at $MEMCACHED_SASL_PWDB
    #[arg(short = 'S', long)]
    pub(crate) enable_sasl: bool,
    /// Use TLS on TCP. It needs -o ssl_chain_cert
    #[arg(short = 'Z', long)]
    pub(crate) enable_ssl: bool,
    /// Extended options, with commas between them
    #[arg(short = 'o', long, value_name = "OPTIONS", value_delimiter = ',', value_parser = word)]
    pub(crate) extended: Vec<String>,
    #[command(flatten)]
    pub(crate) others: Others,
}

/// Flags that change nothing here.
#[derive(Args)]
pub(crate) struct Others {
    #[arg(short = 'U', long, hide = true, value_parser = word)]
    udp_port: Option<String>,
    #[arg(short = 'f', long, hide = true)]
    slab_growth_factor: Option<String>,
    #[arg(short = 'n', long, hide = true)]
    slab_min_size: Option<String>,
    #[arg(short = 'R', long, hide = true)]
    max_reqs_per_event: Option<String>,
    #[arg(short = 'e', long, hide = true)]
    memory_file: Option<String>,
    #[arg(short = 'N', long, hide = true, alias = "napi_ids")]
    napi_ids: Option<String>,
    #[arg(short = 'D', hide = true)]
    delimiter: Option<String>,
    #[arg(short = 'L', long, hide = true)]
    enable_largepages: bool,
    #[arg(short = 'r', long, hide = true)]
    enable_coredumps: bool,
    #[arg(short = 'k', long, hide = true)]
    lock_memory: bool,
    /// These two forbid commands that are not served anyway.
    #[arg(short = 'X', long, hide = true)]
    disable_dumping: bool,
    #[arg(short = 'W', long, hide = true)]
    disable_watch: bool,
}

impl Others {
    pub(crate) fn ignored(&self) -> impl Iterator<Item = &'static str> {
        let given = [
            ("-U", self.udp_port.as_ref().is_some_and(|port| port != "0")),
            ("-f", self.slab_growth_factor.is_some()),
            ("-n", self.slab_min_size.is_some()),
            ("-R", self.max_reqs_per_event.is_some()),
            ("-e", self.memory_file.is_some()),
            ("-N", self.napi_ids.is_some()),
            ("-D", self.delimiter.is_some()),
            ("-L", self.enable_largepages),
            ("-r", self.enable_coredumps),
            ("-k", self.lock_memory),
        ];
        given.into_iter().filter_map(|(flag, is_given)| is_given.then_some(flag))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    Auto,
    Ascii,
    Binary,
}

fn word(text: &str) -> Result<String> {
    Ok(text.trim().into())
}

fn path(text: &str) -> Result<PathBuf> {
    ensure!(!text.trim().is_empty(), "it is empty");
    Ok(text.trim_start().into())
}

fn number(range: RangeInclusive<i64>) -> impl Fn(&str) -> Result<i64> + Clone {
    move |text| {
        let number = text.trim().parse()?;
        ensure!(range.contains(&number), "it must be from {} to {}", range.start(), range.end());
        Ok(number)
    }
}

/// Charts write the unit, which memcached does not look at.
fn megabytes(text: &str) -> Result<u64> {
    let digits = text.trim().trim_end_matches(['m', 'M']);
    Ok(number(1..=1 << 30)(digits).map_err(|error| anyhow::anyhow!("{error}; give megabytes"))?
        as u64)
}

fn mask(text: &str) -> Result<u32> {
    let mask = u32::from_str_radix(text.trim(), 8)?;
    ensure!(mask <= 0o777, "it must be at most 777");
    Ok(mask)
}

fn protocol(text: &str) -> Result<Protocol> {
    Ok(match &*text.trim().to_lowercase() {
        "auto" => Protocol::Auto,
        "ascii" => Protocol::Ascii,
        "binary" => Protocol::Binary,
        _ => bail!("it must be ascii, binary or auto"),
    })
}
