//! Opening and connecting, with options that are given by name.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use udepot_client::{BlockingClient, Client, Server};
use udepot_core::{Backend, BlockingStore, Durability, Mode};

use crate::{Error, Kind, Result, signals};

const FOR_OPENING: &str = "create, read_only, capacity, max_capacity, max_keys, device, \
    add_devices, format_device, durability, mode, max_downtime_ms, memory_limit, read_cache, \
    elastic_read_cache, io, threads, max_get_bytes";
const FOR_CONNECTING: &str = "token, timeout_ms, wait_for_server, hash_tag, tls_ca, tls_cert, \
    tls_key, tls_server_name, max_get_bytes";

const DURABILITIES: &[(&str, Durability)] =
    &[("sync", Durability::Sync), ("write", Durability::Write), ("buffer", Durability::Buffer)];
const MODES: &[(&str, Mode)] = &[("store", Mode::Store), ("cache", Mode::Cache)];
const TRUTHS: &[(&str, bool)] = &[("true", true), ("false", false), ("1", true), ("0", false)];
const BACKENDS: &[(&str, Option<Backend>)] = &[
    ("auto", None),
    ("uring", Some(Backend::Uring)),
    ("io_uring", Some(Backend::Uring)),
    ("aio", Some(Backend::Aio)),
    ("blocking", Some(Backend::Blocking)),
    ("polled", Some(Backend::Polled)),
    ("passthrough", Some(Backend::Passthrough)),
    ("mapped", Some(Backend::Mapped)),
];

/// One option.
#[derive(Clone)]
pub struct Setting {
    name: String,
    value: OsString,
}

impl Setting {
    /// Letter case and space around the name do not count, and a hyphen is an underscore.
    pub fn new(name: &str, value: impl AsRef<OsStr>) -> Self {
        let name = name.trim().to_ascii_lowercase().replace('-', "_");
        // With this, each binding's tests see what becomes of a panic.
        debug_assert_ne!(name, "panic");
        Self { name, value: value.as_ref().into() }
    }

    fn refuse(&self, expected: &str) -> Error {
        let Self { name, value } = self;
        Error::invalid(format!("the option {name} is {value:?}, and must be {expected}"))
    }

    fn unknown(&self, known: &str) -> Error {
        Error::invalid(format!("there is no option {:?} here; there are {known}", self.name))
    }

    fn text(&self) -> Result<&str> {
        self.value.to_str().map(str::trim).ok_or_else(|| self.refuse("UTF-8"))
    }

    fn path(&self) -> &OsStr {
        OsStr::from_bytes(self.value.as_bytes().trim_ascii())
    }

    fn number(&self) -> Result<u64> {
        self.text()?.parse().map_err(|_| self.refuse("a whole number that is not negative"))
    }

    fn milliseconds(&self) -> Result<Duration> {
        match self.number()? {
            0 => Err(self.refuse("above zero")),
            count => Ok(Duration::from_millis(count)),
        }
    }

    /// Its value as a number of bytes.
    pub fn size(&self) -> Result<u64> {
        let size = parse_size::Config::new().with_binary().parse_size(self.text()?);
        size.map_err(|_| self.refuse("a size, such as 4096 or 64M"))
    }

    fn one_of<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text()?;
        let choice = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        choice.map(|&(_, choice)| choice).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
            self.refuse(&format!("one of {}", names.join(", ")))
        })
    }
}

pub(crate) fn open(path: &Path, settings: &[Setting]) -> Result<BlockingStore> {
    let (mut builder, mut creates, mut reads_only) =
        (udepot_core::Store::builder(path), true, false);
    for setting in settings {
        match &*setting.name {
            "create" => creates = setting.one_of(TRUTHS)?,
            "read_only" => reads_only = setting.one_of(TRUTHS)?,
            "capacity" => builder = builder.capacity(setting.size()?),
            "max_capacity" => builder = builder.max_capacity(setting.size()?),
            "max_keys" => builder = builder.max_keys(setting.number()?),
            "device" => builder = builder.device(setting.path()),
            "add_devices" => builder = builder.add_devices(setting.one_of(TRUTHS)?),
            "format_device" => builder = builder.format_device(setting.one_of(TRUTHS)?),
            "durability" => builder = builder.durability(setting.one_of(DURABILITIES)?),
            "mode" => builder = builder.mode(setting.one_of(MODES)?),
            "max_downtime_ms" => builder = builder.max_downtime(setting.milliseconds()?),
            "memory_limit" => builder = builder.memory_limit(setting.size()?),
            "read_cache" => builder = builder.read_cache(setting.size()?),
            "elastic_read_cache" => builder = builder.elastic_read_cache(setting.one_of(TRUTHS)?),
            "io" => builder = setting.one_of(BACKENDS)?.into_iter().fold(builder, |b, io| b.io(io)),
            "threads" => builder = builder.threads(setting.number()? as usize),
            "max_get_bytes" => builder = builder.max_get_bytes(setting.size()?),
            _ => return Err(setting.unknown(FOR_OPENING)),
        }
    }
    let builder = builder.read_only(reads_only);
    signals::masked(|| {
        let store = if creates && !reads_only { builder.open_or_create() } else { builder.open() };
        let store = store.map_err(Error::of_opening)?.blocking();
        // The first get starts the workers. A later start would leave their signals unblocked.
        match store.get("k").map_err(Error::from) {
            Err(error) if error.kind == Kind::Overloaded => Err(error),
            _ => Ok(store),
        }
    })
}

pub(crate) fn connect(addresses: &str, settings: &[Setting]) -> Result<BlockingClient> {
    let (mut builder, mut chain, mut key) = (Client::sharded(Server::list(addresses)?), None, None);
    for setting in settings {
        match &*setting.name {
            "token" => builder = builder.token(setting.value.as_encoded_bytes()),
            "timeout_ms" => builder = builder.timeout(setting.milliseconds()?),
            "wait_for_server" => builder = builder.wait_for_server(setting.one_of(TRUTHS)?),
            "hash_tag" => {
                let tag = setting.text()?.as_bytes().try_into();
                builder = builder.hash_tag(tag.map_err(|_| setting.refuse("two characters"))?);
            }
            "tls_ca" => builder = builder.tls_authorities(setting.path()),
            "tls_cert" => chain = Some(setting.path()),
            "tls_key" => key = Some(setting.path()),
            "tls_server_name" => builder = builder.tls_server_name(setting.text()?),
            "max_get_bytes" => builder = builder.max_get_bytes(setting.size()?),
            _ => return Err(setting.unknown(FOR_CONNECTING)),
        }
    }
    match (chain, key) {
        (Some(chain), key) => builder = builder.tls_identity(chain, key.unwrap_or(chain)),
        (None, Some(_)) => return Err(Error::invalid("the option tls_key needs tls_cert")),
        (None, None) => {}
    }
    signals::masked(|| Ok(builder.connect_blocking()?))
}
