//! The options of `-o`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use udepot_core::Durability;
use udepot_server::{Listener, Service};

use crate::common::{Address, address, size};

/// memcached's tuning of what uDepot does not have. Most may follow `no_`.
const TUNING: &[&str] = &[
    "chunked_items",
    "ext_compact_under",
    "ext_drop_under",
    "ext_drop_unread",
    "ext_io_depth",
    "ext_item_age",
    "ext_item_size",
    "ext_low_ttl",
    "ext_max_frag",
    "ext_max_sleep",
    "ext_page_size",
    "ext_recache_rate",
    "ext_threads",
    "ext_wbuf_size",
    "hash_algorithm",
    "hashexpand",
    "hashpower",
    "hot_lru_pct",
    "hot_max_factor",
    "inline_ascii_resp",
    "lru_crawler",
    "lru_crawler_sleep",
    "lru_crawler_tocrawl",
    "lru_maintainer",
    "maxconns_fast",
    "modern",
    "read_buf_mem_limit",
    "resp_obj_mem_limit",
    "slab_automove",
    "slab_automove_freeratio",
    "slab_automove_ratio",
    "slab_automove_window",
    "slab_chunk_max",
    "slab_reassign",
    "slab_sizes",
    "ssl_kernel_tls",
    "ssl_session_cache",
    "ssl_wbuf_size",
    "tail_repair_time",
    "temporary_ttl",
    "track_sizes",
    "warm_lru_pct",
    "warm_max_factor",
    "watcher_logbuf_size",
    "worker_logbuf_size",
];
/// An operator relies on these to be safe.
const SECURITY: &[&str] =
    &["drop_privileges", "relaxed_privileges", "sock_cookie_id", "ssl_ciphers"];

#[derive(Default)]
pub(crate) struct Extended {
    pub(crate) data: Vec<PathBuf>,
    /// That of each. A drive needs none, nor does a file that exists.
    pub(crate) size_bytes: Option<u64>,
    pub(crate) format_device: bool,
    pub(crate) no_create: bool,
    pub(crate) pin_workers: bool,
    pub(crate) durability: Option<Durability>,
    pub(crate) max_downtime: Option<Duration>,
    pub(crate) idle: Option<Duration>,
    /// Those of `admin` and `native`.
    pub(crate) listeners: Vec<Listener>,
    pub(crate) chain: Option<PathBuf>,
    pub(crate) key: Option<PathBuf>,
    pub(crate) authorities: Option<PathBuf>,
    /// OpenSSL's: none, request, require, once.
    pub(crate) verify_mode: u8,
    pub(crate) needs_tls13: bool,
    pub(crate) ignored: Vec<String>,
}

impl Extended {
    pub(crate) fn parse(options: &[String]) -> Result<Self> {
        let mut extended = Self::default();
        for option in options.iter().filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            extended
                .take(&name.trim().to_lowercase(), value.trim())
                .with_context(|| format!("-o {option:?}"))?;
        }
        Ok(extended)
    }

    fn take(&mut self, name: &str, value: &str) -> Result<()> {
        let file =
            |text: &str| (!text.is_empty()).then(|| PathBuf::from(text)).context("it needs a file");
        let seconds = || -> Result<_> {
            let seconds: u32 = value.parse().context("it needs a number of seconds")?;
            Ok((seconds > 0).then(|| Duration::from_secs(seconds.into())))
        };
        match name {
            "ext_path" => {
                let (path, bytes) = match value.rsplit_once(':') {
                    Some((path, bytes)) => (
                        file(path)?,
                        Some(size(bytes).context("give FILE:SIZE, such as items:64G")?),
                    ),
                    None => (file(value)?, None),
                };
                ensure!(
                    self.data.is_empty() || bytes == self.size_bytes,
                    "all files must have one size"
                );
                self.data.push(path);
                self.size_bytes = bytes;
            }
            "format_device" if value.is_empty() => self.format_device = true,
            "no_create" if value.is_empty() => self.no_create = true,
            "pin_workers" if value.is_empty() => self.pin_workers = true,
            "durability" => {
                let levels = [Durability::Sync, Durability::Write, Durability::Buffer];
                let level =
                    levels.into_iter().find(|level| value.eq_ignore_ascii_case(&level.to_string()));
                self.durability = Some(level.context("it must be sync, write or buffer")?);
            }
            "max_downtime" => self.max_downtime = Some(seconds()?.unwrap_or(Duration::MAX)),
            "idle_timeout" => self.idle = seconds()?,
            "admin" | "native" => {
                let service = if name == "admin" { Service::Admin } else { Service::Native };
                match address(value).map_err(anyhow::Error::msg)? {
                    Address::Off => self.listeners.retain(|listener| listener.service != service),
                    on => self.listeners.extend(on.listener(service)),
                }
            }
            "ssl_chain_cert" => self.chain = Some(file(value)?),
            "ssl_key" => self.key = Some(file(value)?),
            "ssl_ca_cert" => self.authorities = Some(file(value)?),
            "ssl_verify_mode" => {
                self.verify_mode = value
                    .parse()
                    .ok()
                    .filter(|&mode| mode <= 3)
                    .context("it must be from 0 to 3")?
            }
            "ssl_keyformat" => {
                ensure!(matches!(&*value.to_lowercase(), "1" | "pem"), "only PEM is supported")
            }
            "ssl_min_version" => match &*value.to_lowercase() {
                "0" | "1" | "tlsv1.0" | "tlsv1.1" => {
                    tracing::warn!("TLS before 1.2 is not offered")
                }
                "2" | "tlsv1.2" => self.needs_tls13 = false,
                "3" | "tlsv1.3" => self.needs_tls13 = true,
                _ => bail!("it must be from 0 to 3"),
            },
            "no_drop_privileges" => {}
            _ if TUNING.contains(&name.strip_prefix("no_").unwrap_or(name)) => {
                self.ignored.push(format!("-o {name}"))
            }
            _ if SECURITY.contains(&name) => bail!(
                "it is a security option that is not implemented, so it cannot be passed over"
            ),
            _ => bail!("there is no such option; see --help"),
        }
        Ok(())
    }
}
