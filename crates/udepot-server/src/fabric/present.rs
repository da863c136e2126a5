//! Fabrics, in a build that has the feature.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use udepot_fabric::{CONNECTION_BYTES, Provider};

use crate::auth::GREETING_PATIENCE;
use crate::counters::{Counter, Tally};
use crate::linger::close_gently;
use crate::{Limits, native};

/// The connections that fit even the least memory.
const MIN_CONNECTIONS: usize = 8;

/// What the clients of one fabric listener pass through.
pub(crate) struct Gateway {
    /// With none, each connection takes the best for the address that its client has reached.
    provider: Option<Provider>,
    /// Each connection takes one permit for its registered memory.
    room: Arc<Semaphore>,
}

impl Gateway {
    /// Fails unless libfabric has the provider on that address.
    pub(crate) fn new(
        address: SocketAddr,
        provider: Option<&str>,
        limits: &Limits,
    ) -> io::Result<Self> {
        let (wanted, ip) = (provider.map(str::parse).transpose()?, address.ip().to_canonical());
        let chosen = Provider::choose(wanted, ip)?;
        if wanted.is_none() && chosen != Provider::Verbs {
            tracing::warn!(
                "{ip} is not the address of an RDMA device, so libfabric will use TCP there"
            );
        }
        let fitting =
            (limits.buffer_bytes / CONNECTION_BYTES as u64).min(limits.connections as u64);
        let connections = (fitting as usize).clamp(MIN_CONNECTIONS, Semaphore::MAX_PERMITS);
        tracing::info!(%address, provider = chosen.name(), connections, "libfabric is ready");
        let provider = wanted.or((!ip.is_unspecified()).then_some(chosen));
        Ok(Self { provider, room: Arc::new(Semaphore::new(connections)) })
    }

    /// What a client is sent when the server has all the connections that it may.
    pub(crate) fn rejection(&self) -> Vec<u8> {
        udepot_fabric::refusal("it has too many connections")
    }

    /// Gives `None` if the handshake fails, or takes too long.
    pub(crate) async fn admit(&self, socket: TcpStream, tally: &Tally) -> Option<FabricStream> {
        match tokio::time::timeout(GREETING_PATIENCE, self.shake_hands(socket, tally)).await {
            Ok(Ok(stream)) => return stream,
            Ok(Err(error))
                if matches!(
                    error.kind(),
                    ErrorKind::UnexpectedEof
                        | ErrorKind::ConnectionAborted
                        | ErrorKind::ConnectionReset
                ) =>
            {
                tracing::debug!(%error, "a fabric's client has left during its handshake");
            }
            Ok(Err(error)) => tracing::warn!(%error, "cannot set up a fabric connection"),
            Err(_) => tracing::debug!("a fabric's handshake took too long"),
        }
        None
    }

    async fn shake_hands(
        &self,
        mut socket: TcpStream,
        tally: &Tally,
    ) -> io::Result<Option<FabricStream>> {
        match udepot_fabric::await_greeting(&mut socket).await {
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                return refuse(socket, &native::wrong_port()).await.map(|()| None);
            }
            greeted => greeted?,
        }
        let Ok(_room) = Arc::clone(&self.room).try_acquire_owned() else {
            tally.add(Counter::RejectedConnections, 1);
            let cause =
                "it has no memory for another fabric connection: raise its --connection-memory";
            return refuse(socket, &udepot_fabric::refusal(cause)).await.map(|()| None);
        };
        Ok(Some(FabricStream {
            stream: udepot_fabric::accept(socket, self.provider).await?,
            _room,
        }))
    }
}

async fn refuse(mut socket: TcpStream, message: &[u8]) -> io::Result<()> {
    socket.write_all(message).await?;
    close_gently(&mut socket, false).await;
    Ok(())
}

pub(crate) struct FabricStream {
    stream: udepot_fabric::Stream,
    _room: OwnedSemaphorePermit,
}

impl FabricStream {
    pub(crate) fn io(&mut self) -> &mut (impl AsyncRead + AsyncWrite + Unpin + use<>) {
        &mut self.stream
    }

    pub(crate) fn stop_reading(&self) {
        self.stream.stop_reading();
    }

    pub(crate) fn abort(&self) {
        self.stream.abort();
    }
}
