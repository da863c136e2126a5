//! The port at which peers connect.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::sync::{Mutex, mpsc};
use tokio::time::timeout;

use super::{Cluster, Purpose};
use crate::auth::GREETING_PATIENCE;
use crate::socket::{Accepted, Port, Reserved, Transport};
use crate::{Config, Endpoint, Error, Listener, Service, exposure};

/// The most connections that have yet to say what they are for, and the most that wait for the member.
pub(super) const MAX_STRANGERS: usize = 64;

/// The connections for the member's thread. They outlast one opening of the store.
pub(super) type Callers = Arc<Mutex<mpsc::Receiver<Accepted>>>;

pub(crate) struct PeerPort {
    port: Port,
    transport: Transport,
    sender: mpsc::Sender<Accepted>,
    pub(super) callers: Callers,
}

impl PeerPort {
    pub(crate) fn open(cluster: &Cluster, config: &Config) -> Result<Self, Error> {
        let address = cluster.check(config)?;
        exposure::check_peers(config, address, cluster.tls.is_some())?;
        let listener = Listener::new(Service::Native, Endpoint::Tcp(address));
        let port = Reserved::new(&listener, config)?.open(config.limits.backlog)?;
        tracing::info!("listening for peers on {}", port.endpoint());
        let (sender, callers) = mpsc::channel(MAX_STRANGERS);
        Ok(Self {
            port,
            transport: Transport::Peer(cluster.tls.clone().map(Box::new)),
            sender,
            callers: Arc::new(callers.into()),
        })
    }

    /// Passes each connection to the member's thread or, if it forwards requests, to `adopt`.
    pub(crate) async fn deal(&self, adopt: impl Fn(Accepted)) -> Infallible {
        let arrivals = stream::unfold((), async |()| Some((self.port.accept().await, ())));
        let sort = async |accepted: Accepted| {
            let Some((purpose, socket)) = read_purpose(accepted).await else { return };
            let accepted =
                Accepted { socket, transport: self.transport.clone(), service: Service::Native };
            match purpose {
                Purpose::Replication => drop(self.sender.try_send(accepted)),
                Purpose::Forwarding => adopt(accepted),
            }
        };
        arrivals.for_each_concurrent(MAX_STRANGERS, sort).await;
        unreachable!("connections never end")
    }
}

async fn read_purpose(accepted: Accepted) -> Option<(Purpose, socket2::Socket)> {
    let mut socket = TcpStream::from_std(accepted.socket.into()).ok()?;
    let purpose = Purpose::of(timeout(GREETING_PATIENCE, socket.read_u8()).await.ok()?.ok()?)?;
    Some((purpose, socket.into_std().ok()?.into()))
}
