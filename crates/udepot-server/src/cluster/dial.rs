//! Connecting to a peer.

use std::io;

use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use udepot_replica::Connection;

use crate::Tls;
use crate::socket::KEEPALIVE;

/// The first byte of a connection, before any TLS. It tells the peer which thread takes the connection.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Replication = 0xd8,
    Forwarding = 0xd9,
}

impl Purpose {
    pub(super) fn of(byte: u8) -> Option<Self> {
        [Self::Replication, Self::Forwarding].into_iter().find(|&purpose| purpose as u8 == byte)
    }
}

pub(crate) async fn dial(
    address: &str,
    purpose: Purpose,
    tls: Option<&Tls>,
) -> io::Result<Box<dyn Connection>> {
    let mut socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
    socket.write_u8(purpose as u8).await?;
    let Some(tls) = tls else { return Ok(Box::new(socket)) };
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    Ok(Box::new(tls.connect(host, socket).await?))
}
