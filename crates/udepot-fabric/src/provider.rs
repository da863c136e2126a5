//! The providers of libfabric that uDepot runs on.

use std::io::{self, ErrorKind};
use std::net::IpAddr;

use crate::libfabric::{Info, Place};

/// What carries a connection's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Provider {
    /// RDMA, over InfiniBand or RoCE.
    Verbs,
    /// A second TCP connection, on which libfabric emulates RDMA.
    Tcp,
    /// Shared memory, between the processes of one user.
    Shm,
}

impl Provider {
    /// The handshake numbers them in this order.
    pub(crate) const ALL: [Self; 3] = [Self::Verbs, Self::Tcp, Self::Shm];

    /// libfabric's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Verbs => "verbs",
            Self::Tcp => "tcp",
            Self::Shm => "shm",
        }
    }

    /// The provider for clients that reach this host at `address`: the one that is `wanted`, or else
    /// `verbs` if the address is an RDMA device's and `tcp` if not. The first call loads libfabric,
    /// which can take half a second.
    pub fn choose(wanted: Option<Self>, address: IpAddr) -> io::Result<Self> {
        let check = |provider| Info::find(provider, Place::Listening(address)).map(|_| provider);
        match wanted {
            Some(Self::Shm) if !address.is_loopback() => {
                let cause = "libfabric's shm provider needs a loopback address";
                Err(io::Error::new(ErrorKind::InvalidInput, cause))
            }
            Some(Self::Shm) => Info::find(Self::Shm, Place::Named("udepot")).map(|_| Self::Shm),
            Some(provider) => check(provider),
            None => check(Self::Verbs).or_else(|_| check(Self::Tcp)),
        }
    }
}

impl std::str::FromStr for Provider {
    type Err = io::Error;

    fn from_str(name: &str) -> io::Result<Self> {
        Self::ALL.into_iter().find(|one| one.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let cause = format!("the provider {name:?} is not one of verbs, tcp and shm");
            io::Error::new(ErrorKind::InvalidInput, cause)
        })
    }
}
