//! The ways in which the native client reaches a server on this host.

use std::net::{Ipv4Addr, SocketAddr};

use udepot_fabric::Provider;

use crate::bench::Bench;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Transport {
    Tcp,
    Fabric(Provider),
}

impl Transport {
    pub(crate) fn name(self) -> String {
        self.provider().map_or("TCP".to_owned(), |provider| format!("libfabric's {provider}"))
    }

    pub(crate) fn provider(self) -> Option<String> {
        match self {
            Self::Tcp => None,
            Self::Fabric(provider) => Some(provider.name().to_owned()),
        }
    }

    /// A server's address, as the client takes it.
    pub(crate) fn address(self, server: SocketAddr) -> String {
        format!("{}://{server}", if self == Self::Tcp { "udepot" } else { "fabric" })
    }

    /// If this host lacks it, the report says so.
    pub(crate) fn is_available(self, bench: &Bench) -> bool {
        let Self::Fabric(provider) = self else { return true };
        let found = Provider::choose(Some(provider), Ipv4Addr::LOCALHOST.into());
        let warn = |cause: &_| {
            bench.report().warn(format!("Nothing was measured over {}: {cause}.", self.name()))
        };
        found.inspect_err(warn).is_ok()
    }
}
