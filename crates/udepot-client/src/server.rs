//! Where a server is, and its place among others.

use std::path::PathBuf;

use crate::{Error, Result};

/// twemproxy leaves this port out of a server's name.
const MEMCACHED_PORT: u16 = 11211;

/// One server of [`Client::sharded`](crate::Client::sharded). A string makes one too.
#[derive(Clone, Debug)]
#[must_use]
pub struct Server {
    pub(crate) address: String,
    pub(crate) name: Option<String>,
    pub(crate) weight: u32,
}

impl Server {
    /// The address is `HOST:PORT`, `udepot://HOST:PORT`, `udepots://HOST:PORT` for TLS, or the path
    /// of a Unix socket, which has a slash. With the `fabric` feature it may be `fabric://HOST:PORT`.
    pub fn new(address: impl Into<String>) -> Self {
        Self { address: address.into(), name: None, weight: 1 }
    }

    /// Sets the name that decides which keys are its own, of up to 64 bytes. The default is its
    /// `HOST:PORT`. With a name it can move, and can have the keys that twemproxy gives its
    /// memcached port.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Sets its share of the keys, relative to the others'. The default is 1.
    pub fn weight(self, weight: u32) -> Self {
        Self { weight, ..self }
    }
}

impl<T: Into<String>> From<T> for Server {
    fn from(address: T) -> Self {
        Self::new(address)
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Address {
    Tcp { host: String, port: u16, wants_tls: bool },
    Fabric { host: String, port: u16 },
    Unix(PathBuf),
}

impl Address {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("udepot", text.trim()));
        let wants_tls = scheme.eq_ignore_ascii_case("udepots");
        let invalid = |cause| Error::invalid(format!("the address {text:?} {cause}"));
        let is_fabric = scheme.eq_ignore_ascii_case("fabric");
        if !wants_tls && !is_fabric && !scheme.eq_ignore_ascii_case("udepot") {
            return Err(invalid("starts with none of udepot://, udepots:// and fabric://"));
        }
        let rest = rest.trim_end_matches('/');
        match rest
            .rsplit_once(':')
            .map(|(host, port)| (host.trim_matches(['[', ']']), port.parse()))
        {
            _ if rest.contains('/') && wants_tls => {
                Err(invalid("is a Unix socket, which has no TLS"))
            }
            _ if rest.contains('/') && !is_fabric => Ok(Self::Unix(rest.into())),
            Some((host, Ok(port))) if !host.is_empty() && is_fabric => {
                Ok(Self::Fabric { host: host.into(), port })
            }
            Some((host, Ok(port))) if !host.is_empty() => {
                Ok(Self::Tcp { host: host.into(), port, wants_tls })
            }
            _ => Err(invalid("is not HOST:PORT")),
        }
    }

    pub(crate) fn usual_name(&self) -> String {
        match self {
            Self::Tcp { host, port: MEMCACHED_PORT, .. } => host.clone(),
            Self::Tcp { host, port, .. } | Self::Fabric { host, port } => format!("{host}:{port}"),
            Self::Unix(path) => path.display().to_string(),
        }
    }
}

#[test]
fn an_address_is_read_in_each_form() {
    let tcp = |host: &str, wants_tls| Address::Tcp { host: host.into(), port: 7, wants_tls };
    for (text, address) in [
        ("a:7", tcp("a", false)),
        (" UDEPOT://a:7/\n", tcp("a", false)),
        ("udepots://[::1]:7", tcp("::1", true)),
        ("udepot:///run/s", Address::Unix("/run/s".into())),
        ("Fabric://a:7", Address::Fabric { host: "a".into(), port: 7 }),
        ("./s", Address::Unix("./s".into())),
    ] {
        assert_eq!(Address::parse(text).unwrap(), address);
    }
    for text in ["", "a", ":7", "a:70000", "http://a:7", "udepots:///run/s", "fabric:///run/s"] {
        assert!(Address::parse(text).is_err(), "{text}");
    }
}
