//! A thread with its own runtime, its own handle on the store, and its connections.

use std::rc::Rc;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinSet, LocalSet};
use udepot_ado::Plugins;
use udepot_core::Store;

use crate::auth::Pass;
use crate::command::{Caller, Executor, OutdatedKeys};
use crate::connection::{Host, Spares, in_order};
use crate::counters::{Counter, Counters};
use crate::memcached::{Session, Shared};
use crate::memory::Memory;
use crate::opening::drop_downtime_pool;
use crate::socket::Accepted;
use crate::{Config, Error, Service, connection, grpc, native};

/// How long connections get to finish once the server is stopping.
const GRACE: Duration = Duration::from_secs(3);

/// What all workers share.
pub(crate) struct Common {
    pub(crate) memcached: Shared,
    pub(crate) memory: Memory,
    pub(crate) config: Arc<Config>,
    pub(crate) counters: Arc<Counters>,
    /// A random number, by which clients can tell that the server has started again.
    pub(crate) run: u64,
    pub(crate) outdated: Arc<OutdatedKeys>,
}

/// What one worker's connections share.
struct Local {
    executor: Rc<Executor>,
    common: Arc<Common>,
    spares: Spares,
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
    /// Closes when the thread has nothing left to do.
    ended: oneshot::Receiver<()>,
}

impl Worker {
    /// Also gives a channel that yields once the worker can serve, and closes if it cannot.
    pub(crate) fn spawn(
        number: usize,
        core: Option<usize>,
        store: (Store, Plugins),
        common: Arc<Common>,
    ) -> Result<(Self, oneshot::Receiver<()>), Error> {
        let (clients, arrivals) = mpsc::channel(common.config.limits.connections.max(1));
        let counters = Arc::clone(&common.counters);
        let ((ready, readiness), (running, ended)) = (oneshot::channel(), oneshot::channel());
        let thread = thread::Builder::new().name(format!("udepot-net-{number}")).spawn(move || {
            let _running = running;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let work = work((number, core), store, common, arrivals, ready);
            LocalSet::new().block_on(&runtime.map_err(Error::spawn)?, work)
        });
        let thread = thread.map_err(Error::spawn)?;
        Ok((Self { number, counters, clients, thread, ended }, readiness))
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

    /// Asks the worker to stop, and waits until it has let go of the store.
    pub(crate) async fn stop(self) -> Result<(), Error> {
        drop(self.clients);
        _ = self.ended.await;
        self.thread.join().unwrap_or(Err(Error::WorkerLost))
    }
}

async fn work(
    (number, core): (usize, Option<usize>),
    (store, plugins): (Store, Plugins),
    common: Arc<Common>,
    mut arrivals: mpsc::Receiver<Client>,
    ready: oneshot::Sender<()>,
) -> Result<(), Error> {
    // Threads that the back end starts while attaching are not confined to this core.
    let (local, driver) = store.local_on_tokio()?;
    if let Some(core) = core
        && let Err(error) = udepot_io::pin_to_core(core)
    {
        tracing::warn!(core, %error, "cannot pin a worker; it runs on any core");
    }
    let mut driver = tokio::task::spawn_local(driver);
    let config = &common.config;
    if number == 0 {
        drop_downtime_pool(&local, config).await?;
    }
    let executor = Executor::new(
        (local, plugins),
        config.limits.value_bytes,
        Arc::clone(&common.counters),
        number,
        Arc::clone(&common.outdated),
    );
    let local = Rc::new(Local { executor: Rc::new(executor), common, spares: Spares::default() });
    let reclaimer = tokio::task::spawn_local(Rc::clone(&local.executor).reclaim_streams());
    let (stop, stopping) = watch::channel(());
    let mut connections = JoinSet::new();
    _ = ready.send(());

    loop {
        tokio::select! {
            client = arrivals.recv() => {
                let Some(client) = client else { break };
                connections.spawn_local(serve(client, Rc::clone(&local), stopping.clone()));
            }
            Some(_) = connections.join_next() => {}
            _ = &mut driver => return Err(Error::WorkerLost),
        }
    }

    drop(stop);
    reclaimer.abort();
    let finish = async { while connections.join_next().await.is_some() {} };
    if tokio::time::timeout(GRACE, finish).await.is_err() {
        tracing::warn!(
            connections = connections.len(),
            "disconnecting clients that did not finish"
        );
    }
    connections.shutdown().await;
    drop(local);
    driver.await.map_err(|_| Error::WorkerLost)
}

async fn serve((client, _seat): Client, local: Rc<Local>, stopping: watch::Receiver<()>) {
    let (Local { executor, common, spares }, service) = (&*local, client.service);
    let Common { config, memory, .. } = &**common;
    let Some(socket) = client.establish(config.tls.as_ref()).await else { return };
    let host = Host { executor, tally: executor.tally(), memory, spares, idle: config.limits.idle };
    // In boxes, no protocol adds to the size of another's connections.
    match service {
        Service::Memcached => {
            let session = in_order(Session::new(executor, &common.memcached), executor);
            Box::pin(connection::serve(socket, session, host, stopping)).await
        }
        Service::Native => {
            let caller =
                Caller::new(Rc::clone(executor), Pass::new(config.tokens.as_ref()), service);
            Box::pin(connection::serve(
                socket,
                native::conversation(&caller, common.run),
                host,
                stopping,
            ))
            .await
        }
        Service::Grpc => Box::pin(grpc::serve(socket, executor, config, memory, stopping)).await,
        Service::Admin => unreachable!("no worker serves it"),
    }
}
