//! Where a server is, and its place among others.

use std::path::PathBuf;

use udepot_proto::placement::Shard;

use crate::{Error, Result};

/// twemproxy leaves this port out of a server's name.
const MEMCACHED_PORT: u16 = 11211;
const MAX_MEMBERS: usize = 16;

/// One server of [`Client::sharded`](crate::Client::sharded), or one replicated group. A string makes one too.
#[derive(Clone, Debug)]
#[must_use]
pub struct Server {
    /// One for each member of a group.
    pub(crate) addresses: Vec<String>,
    pub(crate) name: Option<String>,
    pub(crate) weight: u32,
}

impl Server {
    /// The address is `HOST:PORT`, `udepot://HOST:PORT`, `udepots://HOST:PORT` for TLS, or the path
    /// of a Unix socket, which has a slash. With the `fabric` feature it may be `fabric://HOST:PORT`.
    ///
    /// Network addresses that are joined by `+` are a [group](Self::group), as in
    /// `udepots://db1:7411+db2:7411+db3:7411`. A member with no scheme has that of the first.
    pub fn new(address: impl Into<String>) -> Self {
        let address = address.into();
        let first = address.split('+').next().unwrap_or_default();
        if !matches!(Address::parse(first), Ok(Address::Tcp { .. } | Address::Fabric { .. })) {
            return Self::group([address]);
        }
        let scheme = first.split_once("://").map(|(scheme, _)| scheme.trim());
        Self::group(address.split('+').map(|member| match scheme {
            Some(scheme) if !member.contains("://") => format!("{scheme}://{}", member.trim()),
            _ => member.to_owned(),
        }))
    }

    /// The native addresses of up to 16 members of one replicated store. The client uses the leader
    /// if it can, and any other member otherwise. The default [name](Self::name) is the first member's.
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_client::*;
    /// let builder = Client::sharded([Server::group(["db1:7411", "db2:7411", "db3:7411"])]);
    /// ```
    pub fn group(addresses: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { addresses: addresses.into_iter().map(Into::into).collect(), name: None, weight: 1 }
    }

    /// Reads a list of servers, with commas between them. Each is `ADDRESS`, `NAME=ADDRESS` or
    /// `NAME*WEIGHT=ADDRESS`, with an address as for [`new`](Self::new).
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if a weight is not a number.
    ///
    /// # Examples
    ///
    /// ```
    /// # use udepot_client::*;
    /// let builder = Client::sharded(Server::list("a=db1:7411,b*2=db2:7411+db3:7411+db4:7411")?);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn list(text: &str) -> Result<Vec<Self>> {
        let one = |text: &str| {
            // The path of a socket may have an equals sign.
            let Some((name, address)) =
                text.split_once('=').filter(|(name, _)| !name.contains('/'))
            else {
                return Ok(Self::new(text));
            };
            let (name, weight) = name.split_once('*').unwrap_or((name, "1"));
            let weight = weight.trim().parse().map_err(|_| {
                Error::invalid(format!("the weight of the server {name:?} is not a number"))
            })?;
            Ok(Self::new(address).name(name.trim()).weight(weight))
        };
        text.split(',').map(one).collect()
    }

    /// The server as an item of a placement.
    pub(crate) fn shard(&self) -> Result<Shard> {
        if !(1..=MAX_MEMBERS).contains(&self.addresses.len()) {
            return Err(Error::invalid(format!("a group has from 1 to {MAX_MEMBERS} addresses")));
        }
        let name = match &self.name {
            Some(name) => name.clone(),
            None => Address::parse(&self.addresses[0])?.usual_name(),
        };
        Ok(Shard { name, weight: self.weight, address: self.addresses.join("+") })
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

#[test]
fn a_list_has_names_weights_and_groups() {
    let list = Server::list("h:1, b*2=udepots://h:2+h:3+udepot://h:4,./a=b+c/s").unwrap();
    let shards: Vec<_> = list.iter().map(|server| server.shard().unwrap()).collect();
    let shares: Vec<_> = shards.iter().map(|shard| (&*shard.name, shard.weight)).collect();
    assert_eq!(shares, [("h:1", 1), ("b", 2), ("./a=b+c/s", 1)]);
    assert_eq!(list[1].addresses, ["udepots://h:2", "udepots://h:3", "udepot://h:4"]);
    assert_eq!(list[2].addresses.len(), 1);
    assert!(Server::list("a*x=h:1").is_err() && Server::group([""; 0]).shard().is_err());
}
