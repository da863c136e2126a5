//! Where to listen, as a command line gives it.

use std::net::ToSocketAddrs;

use udepot_server::{Endpoint, Listener, Service};

#[derive(Clone)]
pub(crate) enum Address {
    Off,
    On { endpoint: Endpoint, is_plain: bool },
}

/// Parses `HOST:PORT`, `notls:HOST:PORT`, the path of a Unix socket, or `off`.
pub(crate) fn address(text: &str) -> Result<Address, String> {
    let plain = text.trim().strip_prefix("notls:");
    let endpoint = match plain.unwrap_or(text.trim()) {
        text if text.eq_ignore_ascii_case("off") => return Ok(Address::Off),
        text if text.contains("://") => return Err("give HOST:PORT, with no scheme".into()),
        text if text.contains('/') => Endpoint::unix(text, 0o700),
        text => {
            let mut found =
                text.to_socket_addrs().map_err(|error| format!("{error}; give HOST:PORT"))?;
            found.next().map(Endpoint::Tcp).ok_or("the host has no address")?
        }
    };
    Ok(Address::On { endpoint, is_plain: plain.is_some() })
}

impl Address {
    pub(crate) fn listener(self, service: Service) -> Option<Listener> {
        let Self::On { endpoint, is_plain } = self else { return None };
        let mut listener = Listener::new(service, endpoint);
        listener.is_plain = is_plain;
        Some(listener)
    }
}
