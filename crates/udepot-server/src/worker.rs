//! A pinned thread with its own runtime, its own handle on the store, and its connections.

use std::rc::Rc;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::net::{TcpStream, UnixStream};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinSet, LocalSet};
use udepot_core::Store;

use crate::command::Executor;
use crate::connection::{Host, Memory};
use crate::counters::{Counter, Counters};
use crate::memcached::{Session, Shared};
use crate::socket::{Accepted, Transport};
use crate::{Error, connection, downtime};

/// How long connections get to finish once the server is stopping.
const GRACE: Duration = Duration::from_secs(3);
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);

/// What all workers share.
pub(crate) struct Common {
    pub(crate) memcached: Shared,
    pub(crate) memory: Memory,
}

/// A connection's place in its worker's count, which is given up on drop.
struct Seat {
    counters: Arc<Counters>,
    worker: usize,
}

impl Seat {
    fn take(counters: &Arc<Counters>, worker: usize) -> Self {
        counters.of(worker).add(Counter::OpenConnections, 1);
        counters.of(worker).add(Counter::TotalConnections, 1);
        Self { counters: Arc::clone(counters), worker }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.counters.of(self.worker).subtract(Counter::OpenConnections, 1);
    }
}

type Client = (Accepted, Seat);

/// The accepting thread's handle on a worker.
pub(crate) struct Worker {
    number: usize,
    counters: Arc<Counters>,
    clients: mpsc::Sender<Client>,
    thread: JoinHandle<Result<(), Error>>,
}

impl Worker {
    /// Also gives a channel that yields once the worker can serve, and closes if it cannot.
    pub(crate) fn spawn(
        number: usize,
        core: usize,
        store: Store,
        counters: Arc<Counters>,
        common: Arc<Common>,
    ) -> Result<(Self, oneshot::Receiver<()>), Error> {
        let (clients, arrivals) = mpsc::channel(common.memcached.config.limits.connections.max(1));
        let (ready, readiness) = oneshot::channel();
        let thread = thread::Builder::new().name(format!("udepot-net-{number}")).spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let work = work([number, core], store, common, arrivals, ready);
            LocalSet::new().block_on(&runtime.map_err(Error::Spawn)?, work)
        });
        Ok((Self { number, counters, clients, thread: thread.map_err(Error::Spawn)? }, readiness))
    }

    pub(crate) fn connections(&self) -> u64 {
        self.counters.of(self.number).get(Counter::OpenConnections)
    }

    /// The queue has room for every connection there can be, so this fails only if the worker is
    /// [`lost`](Self::lost), and the client is then disconnected.
    pub(crate) fn adopt(&self, socket: Accepted) {
        _ = self.clients.try_send((socket, Seat::take(&self.counters, self.number)));
    }

    /// Finishes if the worker stops without being asked to.
    pub(crate) async fn lost(&self) {
        self.clients.closed().await;
    }

    /// Asks the worker to stop. It has let go of the store once its thread ends.
    pub(crate) fn stop(self) -> JoinHandle<Result<(), Error>> {
        self.thread
    }
}

async fn work(
    [number, core]: [usize; 2],
    store: Store,
    common: Arc<Common>,
    mut arrivals: mpsc::Receiver<Client>,
    ready: oneshot::Sender<()>,
) -> Result<(), Error> {
    // Threads that the back end starts while attaching are not confined to this core.
    let (local, driver) = store.local_on_tokio()?;
    if let Err(error) = udepot_io::pin_to_core(core) {
        tracing::warn!(core, %error, "cannot pin a worker; it runs on any core");
    }
    let mut driver = tokio::task::spawn_local(driver);
    let config = &common.memcached.config;
    let heartbeat =
        if number == 0 { downtime::check(&local, config.max_downtime).await? } else { None };
    let heartbeat = heartbeat.map(tokio::task::spawn_local);
    let executor = Rc::new(Executor::new(local, config.limits.value_bytes));
    let (stop, stopping) = watch::channel(());
    let mut connections = JoinSet::new();
    _ = ready.send(());

    loop {
        tokio::select! {
            client = arrivals.recv() => {
                let Some(client) = client else { break };
                let (executor, common) = (Rc::clone(&executor), Arc::clone(&common));
                connections.spawn_local(serve(client, executor, common, stopping.clone()));
            }
            Some(_) = connections.join_next() => {}
            _ = &mut driver => return Err(Error::WorkerLost),
        }
    }

    drop(stop);
    heartbeat.inspect(|task| task.abort());
    let finish = async { while connections.join_next().await.is_some() {} };
    if tokio::time::timeout(GRACE, finish).await.is_err() {
        tracing::warn!(
            connections = connections.len(),
            "disconnecting clients that did not finish"
        );
    }
    connections.shutdown().await;
    drop(executor);
    driver.await.map_err(|_| Error::WorkerLost)
}

async fn serve(
    (client, seat): Client,
    executor: Rc<Executor>,
    common: Arc<Common>,
    stopping: watch::Receiver<()>,
) {
    let config = &common.memcached.config;
    let session = Session::new(&executor, &seat.counters, &common.memcached, seat.worker);
    let (Accepted { socket, transport }, tally) = (client, seat.counters.of(seat.worker));
    let host =
        Host { executor: &executor, tally, memory: &common.memory, idle: config.limits.idle };
    let served = async {
        if transport == Transport::Unix {
            connection::serve(UnixStream::from_std(socket.into())?, session, host, stopping).await;
            return Ok(());
        }
        socket.set_tcp_nodelay(true)?;
        let socket = TcpStream::from_std(socket.into())?;
        match config.tls.as_ref().filter(|_| transport == Transport::Tls) {
            None => connection::serve(socket, session, host, stopping).await,
            // In a box, its state adds nothing to the size of a plain connection.
            Some(tls) => {
                Box::pin(async {
                    match tokio::time::timeout(HANDSHAKE_PATIENCE, tls.acceptor().accept(socket))
                        .await
                    {
                        Ok(Ok(socket)) => connection::serve(socket, session, host, stopping).await,
                        Ok(Err(error)) => tracing::debug!(%error, "a TLS handshake failed"),
                        Err(_) => tracing::debug!("a TLS handshake took too long"),
                    }
                })
                .await
            }
        }
        Ok::<_, std::io::Error>(())
    };
    if let Err(error) = served.await {
        tracing::warn!(%error, "cannot set up a connection");
    }
}
